//! Watching files.

use super::{At, find};
use crate::errno::{Errno, Result, ensure};
use crate::file::{DirFd, Fd, OpenFlags};
use crate::fs::{Inotify, Location};
use crate::guest::GuestStr;
use crate::syscall::{Flags, linux_flags};
use crate::task::Task;
use pal_abi::FileEvents;

linux_flags! {
    pub struct Mask: u32 {
        IN_ACCESS, IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE, IN_CLOSE_NOWRITE, IN_OPEN, IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE,
        IN_DELETE, IN_DELETE_SELF, IN_MOVE_SELF, IN_UNMOUNT, IN_Q_OVERFLOW, IN_IGNORED, IN_ONLYDIR, IN_DONT_FOLLOW,
        IN_EXCL_UNLINK, IN_MASK_CREATE, IN_MASK_ADD, IN_ISDIR, IN_ONESHOT,
    }
}

pub fn inotify_init(task: &Task) -> Result<Fd> {
    inotify_init1(task, OpenFlags::empty())
}

pub fn inotify_init1(task: &Task, flags: OpenFlags) -> Result<Fd> {
    ensure!((OpenFlags::O_NONBLOCK | OpenFlags::O_CLOEXEC).contains(flags), EINVAL);
    let slot = task.reserve_fd(0)?;
    Ok(slot.install(Inotify::open(flags)?, flags.contains(OpenFlags::O_CLOEXEC)))
}

pub fn inotify_add_watch(task: &Task, fd: Fd, path: GuestStr, mask: Mask) -> Result<u64> {
    ensure!(!mask.known()?.is_empty(), EINVAL);
    let file = task.files.get(fd)?;
    let inotify = file.downcast::<Inotify>().ok_or(Errno::EINVAL)?;
    ensure!(!mask.contains(Mask::IN_MASK_CREATE | Mask::IN_MASK_ADD), EINVAL);
    let flags = if mask.contains(Mask::IN_DONT_FOLLOW) { At::AT_SYMLINK_NOFOLLOW } else { At::empty() };
    let target = find(task, DirFd::Cwd, path, flags)?;
    ensure!(!mask.contains(Mask::IN_ONLYDIR) || target.location().is_some_and(Location::is_directory), ENOTDIR);
    // The host's events have Linux's numbers.
    inotify.watch(task, &target, FileEvents::from_bits_truncate(mask.bits()))
}

pub fn inotify_rm_watch(task: &Task, fd: Fd, number: i32) -> Result<()> {
    task.files.get(fd)?.downcast::<Inotify>().ok_or(Errno::EINVAL)?.unwatch(number)
}
