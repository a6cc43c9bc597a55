//! The directories that lead from one mount to another.
//!
//! The kernel lets them move, and the inner mount moves along. Its old path on the host would then be the guest's to
//! fill, though that mount was read-only.

use super::policy::{Identity, identify, identify_entry};
use crate::view::{self, Roots};
use pal_abi::launch::{Mount, MountKind};
use rustix::io::{Errno, Result};
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

/// Each stays open, so that its number can't go to another file.
pub struct Pinned(BTreeMap<Identity, OwnedFd>);

impl Pinned {
    pub fn find(mounts: &[Mount], roots: &Roots) -> Result<Self> {
        let mut pinned = BTreeMap::new();
        for (index, mount) in mounts.iter().enumerate() {
            if !matches!(mount.kind, MountKind::Symlink(_))
                && let Some((parent, path)) = view::parent_of(&mounts[..index], mount)
                && let MountKind::Private { .. } | MountKind::Host { writable: true, .. } = mounts[parent].kind
                && let Some(base) = &roots.mounts[parent]
            {
                for above in view::directories_above(path) {
                    if let Some(directory) = view::locate_if_reachable(base, above)? {
                        pinned.insert(identify(&directory)?, directory);
                    }
                }
            }
        }
        Ok(Self(pinned))
    }

    /// Whether the entry `name` is one of them.
    pub fn contains(&self, directory: &OwnedFd, name: &[u8]) -> Result<bool> {
        if self.0.is_empty() {
            return Ok(false);
        }
        // A slash after the name would follow a link.
        match identify_entry(directory, name.split(|&byte| byte == b'/').next().unwrap_or(name)) {
            Err(Errno::NOENT) => Ok(false),
            entry => Ok(self.0.contains_key(&entry?)),
        }
    }
}
