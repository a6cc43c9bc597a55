//! The monitor's part in a split: it vouches for the files that a request names, and refers it to the launcher.

use super::policy::Policy;
use super::reply::Reply;
use crate::audit;
use crate::split::{Inode, Petition};
use pal_abi::split::{MAX_KEPT, MAX_TERMS, Terms};
use rustix::fs::{self, FileType};
use rustix::io::{Errno, Result};
use std::os::fd::OwnedFd;

pub struct Splits<'a> {
    pub plan: &'a crate::Plan,
    /// Takes a [`Petition`].
    pub launcher: &'a OwnedFd,
    /// The root of each mount that has one.
    pub roots: &'a [Option<OwnedFd>],
}

impl Splits<'_> {
    /// `fds` are the files that `terms` name, and then the streams to take along.
    pub fn refer(&self, policy: &Policy, terms: &[u8], fds: &[OwnedFd]) -> Result<Reply> {
        let fitting = Some(terms).filter(|terms| terms.len() <= MAX_TERMS).ok_or(Errno::INVAL)?;
        let terms: Terms = postcard::from_bytes(fitting).map_err(|_| Errno::INVAL)?;
        let named = terms.paths.iter().filter(|kept| kept.has_file);
        let (files, streams) = fds.split_at_checked(named.clone().count()).ok_or(Errno::INVAL)?;
        if terms.paths.len() > MAX_KEPT || streams.len() > MAX_KEPT {
            return Err(Errno::INVAL);
        }
        for (kept, file) in named.zip(files) {
            // A socket that is a mount by itself can be connected to, and one inside a mount can't.
            let kind = FileType::from_raw_mode(fs::fstat(file)?.st_mode);
            let is_root = self.roots.iter().flatten().any(|root| Inode::of(root) == Inode::of(file));
            if !(kind.is_dir() || kind.is_file() || is_root) || !policy.shows(file)? {
                audit::record("split", &kept.path, "not a file or directory of the sandbox's");
                return Err(Errno::ACCESS);
            }
        }
        let petition = Petition {
            terms,
            files: files.iter().map(Inode::of).collect::<Result<_>>()?,
            roots: self.roots.iter().map(|root| root.as_ref().map(Inode::of).transpose()).collect::<Result<_>>()?,
        };
        Reply::referred(self.launcher, postcard::to_allocvec(&petition).map_err(|_| Errno::INVAL)?, streams)
    }
}
