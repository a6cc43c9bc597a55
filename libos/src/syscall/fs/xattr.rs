//! Extended attributes.

use super::{At, find, find_to_change, opened};
use crate::errno::{Errno, Result, ensure};
use crate::file::{DirFd, Fd};
use crate::fs::Target;
use crate::guest::{GuestStr, InBytes, OutBytes};
use crate::syscall::{Flags, linux_flags};
use crate::task::Task;
use alloc::vec;
use alloc::vec::Vec;
use linux_raw_sys::general::{XATTR_NAME_MAX, XATTR_SIZE_MAX};
use pal_abi::Existing;

linux_flags! {
    pub struct SetFlags: u32 { XATTR_CREATE, XATTR_REPLACE }
}

const NO_FOLLOW: At = At::AT_SYMLINK_NOFOLLOW;

fn read_name(name: GuestStr) -> Result<Vec<u8>> {
    let name = name.read_prefix(XATTR_NAME_MAX as usize + 1)?;
    ensure!((1..=XATTR_NAME_MAX as usize).contains(&name.len()), ERANGE);
    Ok(name)
}

fn get(task: &Task, target: Result<Target>, name: GuestStr, out: OutBytes, room: usize) -> Result<usize> {
    let name = read_name(name)?;
    let mut value = vec![0; room.min(XATTR_SIZE_MAX as usize)];
    let len = target?.xattr(task, &name, &mut value)?;
    value.truncate(len);
    out.write(&value).map(|()| len)
}

fn list(target: &Target, out: OutBytes, room: usize) -> Result<usize> {
    let names = target.xattr_names()?;
    if room > 0 {
        ensure!(names.len() <= room, ERANGE);
        out.write(&names)?;
    }
    Ok(names.len())
}

fn set(task: &Task, target: Result<Target>, name: GuestStr, value: InBytes, len: usize, flags: SetFlags) -> Result<()> {
    let existing = match flags.known()? {
        SetFlags::XATTR_CREATE => Existing::Refuse,
        SetFlags::XATTR_REPLACE => Existing::Require,
        _ if flags.is_empty() => Existing::Replace,
        _ => return Err(Errno::EINVAL),
    };
    let name = read_name(name)?;
    ensure!(len <= XATTR_SIZE_MAX as usize, E2BIG);
    let value = value.read(len)?;
    target?.set_xattr(task, &name, &value, existing)
}

pub fn getxattr(task: &Task, path: GuestStr, name: GuestStr, out: OutBytes, room: usize) -> Result<usize> {
    get(task, find(task, DirFd::Cwd, path, At::empty()), name, out, room)
}

pub fn lgetxattr(task: &Task, path: GuestStr, name: GuestStr, out: OutBytes, room: usize) -> Result<usize> {
    get(task, find(task, DirFd::Cwd, path, NO_FOLLOW), name, out, room)
}

pub fn fgetxattr(task: &Task, fd: Fd, name: GuestStr, out: OutBytes, room: usize) -> Result<usize> {
    get(task, opened(task, fd), name, out, room)
}

pub fn listxattr(task: &Task, path: GuestStr, out: OutBytes, room: usize) -> Result<usize> {
    list(&find(task, DirFd::Cwd, path, At::empty())?, out, room)
}

pub fn llistxattr(task: &Task, path: GuestStr, out: OutBytes, room: usize) -> Result<usize> {
    list(&find(task, DirFd::Cwd, path, NO_FOLLOW)?, out, room)
}

pub fn flistxattr(task: &Task, fd: Fd, out: OutBytes, room: usize) -> Result<usize> {
    list(&opened(task, fd)?, out, room)
}

pub fn setxattr(
    task: &Task,
    path: GuestStr,
    name: GuestStr,
    value: InBytes,
    len: usize,
    flags: SetFlags,
) -> Result<()> {
    set(task, find_to_change(task, DirFd::Cwd, path, At::empty()), name, value, len, flags)
}

pub fn lsetxattr(
    task: &Task,
    path: GuestStr,
    name: GuestStr,
    value: InBytes,
    len: usize,
    flags: SetFlags,
) -> Result<()> {
    set(task, find_to_change(task, DirFd::Cwd, path, NO_FOLLOW), name, value, len, flags)
}

pub fn fsetxattr(task: &Task, fd: Fd, name: GuestStr, value: InBytes, len: usize, flags: SetFlags) -> Result<()> {
    set(task, opened(task, fd), name, value, len, flags)
}

pub fn removexattr(task: &Task, path: GuestStr, name: GuestStr) -> Result<()> {
    find_to_change(task, DirFd::Cwd, path, At::empty())?.remove_xattr(task, &read_name(name)?)
}

pub fn lremovexattr(task: &Task, path: GuestStr, name: GuestStr) -> Result<()> {
    find_to_change(task, DirFd::Cwd, path, NO_FOLLOW)?.remove_xattr(task, &read_name(name)?)
}

pub fn fremovexattr(task: &Task, fd: Fd, name: GuestStr) -> Result<()> {
    opened(task, fd)?.remove_xattr(task, &read_name(name)?)
}
