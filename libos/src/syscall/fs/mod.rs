//! Calls on paths, directories and metadata.

pub mod attributes;
pub mod directory;
pub mod inotify;
pub mod names;
pub mod open;
pub mod stat;
pub mod storage;
pub mod xattr;

use super::linux_flags;
use crate::errno::{Result, ensure};
use crate::file::{DirFd, Fd};
use crate::fs::{Lookup, Purpose, Target};
use crate::guest::GuestStr;
use crate::task::Task;

linux_flags! {
    /// The flags of the `*at` calls. Each call takes only some.
    pub struct At: u32 {
        AT_SYMLINK_NOFOLLOW, AT_SYMLINK_FOLLOW, AT_NO_AUTOMOUNT, AT_EMPTY_PATH, AT_STATX_FORCE_SYNC, AT_STATX_DONT_SYNC,
    }
}

impl At {
    /// Those that say how to read a path.
    const PATH: Self = Self::AT_SYMLINK_NOFOLLOW.union(Self::AT_EMPTY_PATH);

    /// For the calls that follow a last link only when asked to.
    fn with_opt_in_follow(self) -> Self {
        if self.contains(Self::AT_SYMLINK_FOLLOW) { self } else { self | Self::AT_SYMLINK_NOFOLLOW }
    }

    fn only(self, allowed: Self) -> Result<Self> {
        ensure!(allowed.contains(self), EINVAL);
        Ok(self)
    }
}

/// Lends `body` the lookup that a call's arguments describe.
#[inline]
fn with_lookup<T>(
    task: &Task,
    base: DirFd,
    path: GuestStr,
    flags: At,
    body: impl FnOnce(Lookup<'_>) -> Result<T>,
) -> Result<T> {
    let (follow, may_be_empty) = (!flags.contains(At::AT_SYMLINK_NOFOLLOW), flags.contains(At::AT_EMPTY_PATH));
    path.with_path(|path| body(Lookup { follow, may_be_empty, ..Lookup::new(task, base, path) }))
}

fn find(task: &Task, base: DirFd, path: GuestStr, flags: At) -> Result<Target> {
    with_lookup(task, base, path, flags, |lookup| lookup.target())
}

fn find_to_change(task: &Task, base: DirFd, path: GuestStr, flags: At) -> Result<Target> {
    with_lookup(task, base, path, flags, |lookup| Lookup { purpose: Purpose::Change, ..lookup }.target())
}

/// The file of a descriptor that wasn't opened with `O_PATH`.
fn opened(task: &Task, fd: Fd) -> Result<Target> {
    task.files.get(fd).map(Target::File)
}
