//! Calls that the guest's root is entitled to, and the host would refuse.
//!
//! The host knows only the sandbox's user, whom a file's mode can shut out. Then the mode is widened for the length of
//! the call. No lock covers that, since a process can be killed at any moment.

use super::host_node::{HostNode, Stream, metadata_of_stream};
use super::ownership::SET_ID;
use crate::errno::{Errno, Result};
use crate::host;
use alloc::vec::Vec;
use pal_abi::{Change, FileKind, Metadata};

/// Another process may narrow a mode again just before the call, which then fails like one that no mode would allow.
const MOST_TRIES: usize = 64;

/// A file whose owner may do anything, until this is dropped.
struct Widened {
    stream: Stream,
    old: u32,
    new: u32,
}

impl Widened {
    /// `None` if it is so already.
    fn new(node: &HostNode) -> Result<Option<Self>> {
        let stream = node.stream()?;
        let Metadata { permissions: old, kind, .. } = metadata_of_stream(&stream)?;
        let new = old | if kind == FileKind::Directory { 0o700 } else { 0o600 };
        // The host might not put set-ID bits back.
        if new == old || old & SET_ID != 0 {
            return Ok(None);
        }
        host::change(&stream, &Change::Permissions(new)).map_err(|_| Errno::EACCES)?;
        Ok(Some(Self { stream, old, new }))
    }
}

impl Drop for Widened {
    fn drop(&mut self) {
        // A mode that was set meanwhile stays.
        if metadata_of_stream(&self.stream).is_ok_and(|file| file.permissions == self.new) {
            let _ = host::change(&self.stream, &Change::Permissions(self.old));
        }
    }
}

/// Makes a call that the guest's user is entitled to, and that the modes of `nodes` may stand in the way of.
pub(super) fn insist<T>(nodes: &[&HostNode], mut call: impl FnMut() -> Result<T>) -> Result<T> {
    let ours = || nodes.iter().filter(|node| node.is_ours());
    let mut outcome = call();
    for _ in 0..MOST_TRIES {
        if !matches!(outcome, Err(Errno::EACCES)) || ours().next().is_none() {
            break;
        }
        let _widened = ours().map(|node| Widened::new(node)).collect::<Result<Vec<_>>>()?;
        outcome = call();
    }
    outcome
}
