//! Who may use an object.

use crate::errno::require;
use crate::{Errno, Result};
use alloc::borrow::Cow;
use serde::{Deserialize, Serialize};

/// The permission bit for reading.
pub const READ: u16 = 4;
/// The one for writing.
pub const WRITE: u16 = 2;

/// The credentials of a calling thread.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller<'a> {
    /// Its effective user.
    pub uid: u32,
    /// Its effective group.
    pub gid: u32,
    /// Its other groups.
    pub groups: Cow<'a, [u32]>,
    /// Its effective capabilities.
    pub capabilities: u64,
}

impl Caller<'_> {
    /// A copy that can be sent.
    pub fn to_static(&self) -> Caller<'static> {
        Caller { groups: self.groups.to_vec().into(), ..*self }
    }

    pub(crate) fn can(&self, capability: u32) -> bool {
        self.capabilities & 1 << capability != 0
    }

    fn is_in(&self, group: u32) -> bool {
        self.gid == group || self.groups.contains(&group)
    }
}

/// `struct ipc_perm`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ownership {
    /// The owner.
    pub uid: u32,
    /// The owner's group.
    pub gid: u32,
    /// The creator.
    pub creator_uid: u32,
    /// The creator's group.
    pub creator_gid: u32,
    /// Nine permission bits, and a segment's flags.
    pub mode: u16,
}

impl Ownership {
    pub(crate) fn new(creator: &Caller<'_>, mode: u16) -> Self {
        let Caller { uid, gid, .. } = *creator;
        Self { uid, gid, creator_uid: uid, creator_gid: gid, mode: mode & 0o777 }
    }

    fn is_owned_by(&self, caller: &Caller<'_>) -> bool {
        caller.uid == self.uid || caller.uid == self.creator_uid
    }

    /// `EACCES` unless the caller has each of the three bits in `wanted`, or the capability.
    pub(crate) fn check_access(&self, caller: &Caller<'_>, wanted: u16, capability: u32) -> Result<()> {
        let granted = match () {
            () if self.is_owned_by(caller) => self.mode >> 6,
            () if caller.is_in(self.gid) || caller.is_in(self.creator_gid) => self.mode >> 3,
            () => self.mode,
        };
        require(wanted & !granted & 0o7 == 0 || caller.can(capability), Errno::EACCES)
    }

    /// `EPERM` unless the caller is the owner or the creator, or has the capability.
    pub(crate) fn check_owner(&self, caller: &Caller<'_>, capability: u32) -> Result<()> {
        require(self.is_owned_by(caller) || caller.can(capability), Errno::EPERM)
    }
}
