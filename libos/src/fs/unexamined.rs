//! A file that the host has opened by path, and that the libOS knows nothing about yet.

use super::host_file::{self, HostFile, Opening};
use super::host_node::{HostNode, Regime, Stream, is_stand_in, metadata_of_stream};
use super::listing::Listing;
use super::{Location, ownership};
use crate::errno::Result;
use crate::file::Nature;
use crate::host;
use alloc::boxed::Box;
use alloc::vec::Vec;
use pal_abi::{FileKind, Metadata, Uri};

pub struct Unexamined {
    pub(super) stream: Stream,
    /// The path by which it was found, from the sandbox's root.
    pub(super) path: Vec<u8>,
}

impl Unexamined {
    /// Also gives the file as the guest sees it now, if that took no further call.
    ///
    /// The open has succeeded, so this can't fail: if the host says no more, it is used as a regular file.
    pub fn examine(&self) -> (Nature, Option<Metadata>) {
        let answer = metadata_of_stream(&self.stream).ok();
        let seen = answer.unwrap_or(Metadata { kind: FileKind::Regular, ..Metadata::default() });
        let place = |stream| Location::loose(self.path.clone(), None, HostNode::new(stream, seen, Regime::Viewed));
        let location = place(self.stream.clone());
        let special = match seen.kind {
            FileKind::Fifo => host::open(&Uri::Same(&self.stream)).and_then(|end| host_file::fifo(end, place)).ok(),
            FileKind::Directory if is_stand_in(&seen) => own_directory(&location).ok(),
            _ => None,
        };
        if let Some(nature) = special {
            return (nature, None);
        }
        let ops = Box::new(HostFile::new(Opening::Done(self.stream.clone()), seen.kind));
        (Nature { ops, location: Some(location) }, answer.map(ownership::as_seen_by_guest))
    }
}

fn own_directory(stand_in: &Location) -> Result<Nature> {
    Ok(Nature { ops: Box::new(Listing::new(None)), location: Some(stand_in.point_relative(b"")?) })
}
