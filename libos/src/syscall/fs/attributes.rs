//! Changing a file's mode, owner, times and length.

use super::{At, find_to_change, opened};
use crate::errno::{Errno, Result, ensure};
use crate::file::{DirFd, Fd};
use crate::guest::{GuestPtr, GuestStr};
use crate::syscall::Mode;
use crate::task::Task;
use crate::time::{MICROSECOND, SECOND, Timespec, Timeval};
use linux_raw_sys::general::{UTIME_NOW, UTIME_OMIT};
use pal_abi::{NewTime, Timestamp};

pub fn chmod(task: &Task, path: GuestStr, mode: Mode) -> Result<()> {
    fchmodat(task, DirFd::Cwd, path, mode)
}

pub fn fchmodat(task: &Task, base: DirFd, path: GuestStr, mode: Mode) -> Result<()> {
    fchmodat2(task, base, path, mode, At::empty())
}

pub fn fchmodat2(task: &Task, base: DirFd, path: GuestStr, mode: Mode, flags: At) -> Result<()> {
    find_to_change(task, base, path, flags.only(At::PATH)?)?.set_mode(task, mode.0)
}

pub fn fchmod(task: &Task, fd: Fd, mode: Mode) -> Result<()> {
    opened(task, fd)?.set_mode(task, mode.0)
}

/// -1 leaves an ID as it is.
fn new_id(id: i32) -> Option<u32> {
    (id != -1).then_some(id as u32)
}

pub fn chown(task: &Task, path: GuestStr, user: i32, group: i32) -> Result<()> {
    fchownat(task, DirFd::Cwd, path, user, group, At::empty())
}

pub fn lchown(task: &Task, path: GuestStr, user: i32, group: i32) -> Result<()> {
    fchownat(task, DirFd::Cwd, path, user, group, At::AT_SYMLINK_NOFOLLOW)
}

pub fn fchownat(task: &Task, base: DirFd, path: GuestStr, user: i32, group: i32, flags: At) -> Result<()> {
    find_to_change(task, base, path, flags.only(At::PATH)?)?.set_owner(task, new_id(user), new_id(group))
}

pub fn fchown(task: &Task, fd: Fd, user: i32, group: i32) -> Result<()> {
    opened(task, fd)?.set_owner(task, new_id(user), new_id(group))
}

pub fn truncate(task: &Task, path: GuestStr, length: i64) -> Result<()> {
    ensure!(length >= 0, EINVAL);
    find_to_change(task, DirFd::Cwd, path, At::empty())?.set_length(task, length as u64)
}

fn moment(seconds: i64, fraction: i64, unit: u64) -> Result<NewTime> {
    ensure!((fraction as u64) < SECOND / unit, EINVAL);
    Ok(NewTime::At(Timestamp { seconds, nanoseconds: (fraction as u64 * unit) as u32 }))
}

/// Reads the times of access and of modification. A null pointer means now.
fn read_times<T>(times: Option<[T; 2]>, decode: impl Fn(T) -> Result<NewTime>) -> Result<[NewTime; 2]> {
    let Some([accessed, modified]) = times else { return Ok([NewTime::Now; 2]) };
    Ok([decode(accessed)?, decode(modified)?])
}

/// A null path means the descriptor itself.
fn set_times(task: &Task, base: DirFd, path: GuestStr, times: [NewTime; 2], flags: At) -> Result<()> {
    let target = match base {
        DirFd::Fd(fd) if path.is_null() => flags.only(At::empty()).and_then(|_| opened(task, fd))?,
        DirFd::Cwd if path.is_null() => return Err(Errno::EFAULT),
        _ => find_to_change(task, base, path, flags.only(At::PATH)?)?,
    };
    target.set_times(task, times[0], times[1])
}

pub fn utime(task: &Task, path: GuestStr, times: GuestPtr<[i64; 2]>) -> Result<()> {
    let times = read_times(times.read_optional()?, |seconds| moment(seconds, 0, 1))?;
    set_times(task, DirFd::Cwd, path, times, At::empty())
}

pub fn utimes(task: &Task, path: GuestStr, times: GuestPtr<[Timeval; 2]>) -> Result<()> {
    futimesat(task, DirFd::Cwd, path, times)
}

pub fn futimesat(task: &Task, base: DirFd, path: GuestStr, times: GuestPtr<[Timeval; 2]>) -> Result<()> {
    let times = read_times(times.read_optional()?, |time| moment(time.seconds, time.fraction, MICROSECOND))?;
    set_times(task, base, path, times, At::empty())
}

pub fn utimensat(task: &Task, base: DirFd, path: GuestStr, times: GuestPtr<[Timespec; 2]>, flags: At) -> Result<()> {
    let times = read_times(times.read_optional()?, |time| match u32::try_from(time.fraction) {
        Ok(UTIME_NOW) => Ok(NewTime::Now),
        Ok(UTIME_OMIT) => Ok(NewTime::Keep),
        _ => moment(time.seconds, time.fraction, 1),
    })?;
    // Linux doesn't even look the path up.
    if times == [NewTime::Keep; 2] { Ok(()) } else { set_times(task, base, path, times, flags) }
}
