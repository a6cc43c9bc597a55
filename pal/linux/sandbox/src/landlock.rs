//! Landlock: a second guard on paths, around the monitor and every picoprocess, and a wall for their signals.

use crate::{os, view};
use linux_raw_sys::landlock::*;
use rustix::io::{Errno, Result};
use std::os::fd::{AsFd, OwnedFd};

/// The first version that lets a file move to another directory.
pub const FIRST_WITH_MOVES: usize = 2;
/// The first that keeps signals in.
pub const FIRST_WITH_SCOPES: usize = 6;

pub const LIST: u32 = LANDLOCK_ACCESS_FS_READ_DIR;
pub const READ: u32 = LANDLOCK_ACCESS_FS_READ_FILE | LIST;
pub const WRITE: u32 = LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_TRUNCATE;
pub const CONTROL_DEVICE: u32 = LANDLOCK_ACCESS_FS_IOCTL_DEV;
pub const REMOVE_DIRECTORY: u32 = LANDLOCK_ACCESS_FS_REMOVE_DIR;
/// All but making devices, and running programs on the host.
pub const CHANGE: u32 = READ
    | WRITE
    | REMOVE_DIRECTORY
    | LANDLOCK_ACCESS_FS_REMOVE_FILE
    | LANDLOCK_ACCESS_FS_MAKE_DIR
    | LANDLOCK_ACCESS_FS_MAKE_REG
    | LANDLOCK_ACCESS_FS_MAKE_SOCK
    | LANDLOCK_ACCESS_FS_MAKE_FIFO
    | LANDLOCK_ACCESS_FS_MAKE_SYM
    | LANDLOCK_ACCESS_FS_REFER;
const OF_FILES: u32 = LANDLOCK_ACCESS_FS_READ_FILE | WRITE | CONTROL_DEVICE;

/// Rights being gathered.
pub struct Rules {
    ruleset: OwnedFd,
    /// The rights that this version knows.
    known: u32,
}

impl Rules {
    pub fn new(version: usize) -> Result<Self> {
        let newest = match version {
            ..=1 => LANDLOCK_ACCESS_FS_MAKE_SYM,
            2 => LANDLOCK_ACCESS_FS_REFER,
            3 | 4 => LANDLOCK_ACCESS_FS_TRUNCATE,
            5.. => LANDLOCK_ACCESS_FS_IOCTL_DEV,
        };
        let known = newest | (newest - 1);
        let scopes =
            if version >= FIRST_WITH_SCOPES { LANDLOCK_SCOPE_SIGNAL | LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET } else { 0 };
        Ok(Self { ruleset: os::landlock_ruleset(known, scopes)?, known })
    }

    /// Allows `rights` at and beneath `root`.
    pub fn allow(&self, root: impl AsFd, rights: u32) -> Result<()> {
        let rights = rights & self.known & if view::is_directory(&root)? { !0 } else { OF_FILES };
        match os::landlock_allow(&self.ruleset, root.as_fd(), rights) {
            // A pipe or a socket has no path, and Landlock leaves it alone. Nor does it take a rule without rights.
            Err(Errno::BADFD | Errno::NOMSG) => Ok(()),
            result => result,
        }
    }

    /// Puts this process, and all that it starts, under the rules.
    pub fn enforce(&self) -> Result<()> {
        os::landlock_enforce(&self.ruleset)
    }
}
