//! Making, removing and moving names.

use super::{At, find, with_lookup};
use crate::errno::{Errno, Result};
use crate::file::DirFd;
use crate::fs::{self, Lookup};
use crate::guest::GuestStr;
use crate::syscall::{Flags, Mode, linux_flags};
use crate::task::Task;
use linux_raw_sys::general as linux;
use pal_abi::{Existing, FileKind};

linux_flags! {
    pub struct RemoveFlags: u32 { AT_REMOVEDIR }
    pub struct RenameFlags: u32 { RENAME_NOREPLACE, RENAME_EXCHANGE }
}

fn at<T>(task: &Task, base: DirFd, path: GuestStr, body: impl FnOnce(&Lookup<'_>) -> Result<T>) -> Result<T> {
    with_lookup(task, base, path, At::empty(), |lookup| body(&lookup))
}

pub fn mkdir(task: &Task, path: GuestStr, mode: Mode) -> Result<()> {
    mkdirat(task, DirFd::Cwd, path, mode)
}

pub fn mkdirat(task: &Task, base: DirFd, path: GuestStr, mode: Mode) -> Result<()> {
    at(task, base, path, |lookup| fs::make_directory(lookup, mode.0))
}

pub fn mknod(task: &Task, path: GuestStr, mode: Mode, device: u32) -> Result<()> {
    mknodat(task, DirFd::Cwd, path, mode, device)
}

pub fn mknodat(task: &Task, base: DirFd, path: GuestStr, mode: Mode, _device: u32) -> Result<()> {
    let kind = match mode.0 & linux::S_IFMT {
        0 | linux::S_IFREG => FileKind::Regular,
        linux::S_IFIFO => FileKind::Fifo,
        linux::S_IFSOCK => FileKind::Socket,
        linux::S_IFCHR => FileKind::CharDevice,
        linux::S_IFBLK => FileKind::BlockDevice,
        linux::S_IFDIR => return Err(Errno::EPERM),
        _ => return Err(Errno::EINVAL),
    };
    at(task, base, path, |lookup| fs::make_node(lookup, kind, mode.0))
}

pub fn symlink(task: &Task, text: GuestStr, path: GuestStr) -> Result<()> {
    symlinkat(task, text, DirFd::Cwd, path)
}

pub fn symlinkat(task: &Task, text: GuestStr, base: DirFd, path: GuestStr) -> Result<()> {
    text.with_path(|text| at(task, base, path, |lookup| fs::make_symlink(lookup, text)))
}

pub fn link(task: &Task, old: GuestStr, new: GuestStr) -> Result<()> {
    linkat(task, DirFd::Cwd, old, DirFd::Cwd, new, At::empty())
}

pub fn linkat(task: &Task, old_base: DirFd, old: GuestStr, new_base: DirFd, new: GuestStr, flags: At) -> Result<()> {
    let flags = flags.only(At::AT_SYMLINK_FOLLOW | At::AT_EMPTY_PATH)?.with_opt_in_follow();
    let source = find(task, old_base, old, flags)?;
    at(task, new_base, new, |lookup| fs::make_link(&source, lookup))
}

pub fn unlink(task: &Task, path: GuestStr) -> Result<()> {
    unlinkat(task, DirFd::Cwd, path, RemoveFlags::empty())
}

pub fn rmdir(task: &Task, path: GuestStr) -> Result<()> {
    unlinkat(task, DirFd::Cwd, path, RemoveFlags::AT_REMOVEDIR)
}

pub fn unlinkat(task: &Task, base: DirFd, path: GuestStr, flags: RemoveFlags) -> Result<()> {
    let is_directory = flags.known()?.contains(RemoveFlags::AT_REMOVEDIR);
    at(task, base, path, |lookup| fs::remove(lookup, is_directory))
}

pub fn rename(task: &Task, old: GuestStr, new: GuestStr) -> Result<()> {
    renameat(task, DirFd::Cwd, old, DirFd::Cwd, new)
}

pub fn renameat(task: &Task, old_base: DirFd, old: GuestStr, new_base: DirFd, new: GuestStr) -> Result<()> {
    renameat2(task, old_base, old, new_base, new, RenameFlags::empty())
}

pub fn renameat2(
    task: &Task,
    old_base: DirFd,
    old: GuestStr,
    new_base: DirFd,
    new: GuestStr,
    flags: RenameFlags,
) -> Result<()> {
    let existing = match flags {
        RenameFlags::RENAME_NOREPLACE => Existing::Refuse,
        RenameFlags::RENAME_EXCHANGE => Existing::Require,
        _ if flags.is_empty() => Existing::Replace,
        _ => return Err(Errno::EINVAL),
    };
    at(task, old_base, old, |from| at(task, new_base, new, |to| fs::rename(from, to, existing)))
}
