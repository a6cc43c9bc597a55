//! File operations that the PAL does itself in namespaces, and that the monitor does for it without them.

use crate::sys::{self, Fd};
use crate::syscall;
use core::ffi::CStr;
use core::mem::MaybeUninit;
use linux_raw_sys::general::*;
use pal_abi::{Access, FileKind, Metadata, OpenFlags, StreamMode, Timestamp};
use serde::{Deserialize, Serialize};

/// The permissions that a guest may give a file: never a set-user-ID or set-group-ID bit.
pub const SAFE_PERMISSIONS: u32 = 0o1777;

/// How to open a file.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Opening {
    pub access: Access,
    pub mode: StreamMode,
    pub flags: OpenFlags,
    pub new: NewFile,
}

/// What an [`Opening`] may make, with its permissions.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum NewFile {
    No,
    Named(u32),
    Unnamed(u32),
}

impl Opening {
    /// The flags and the mode for `openat`, less `O_NOFOLLOW`.
    #[inline]
    pub fn host_flags(&self) -> (u32, u32) {
        let option = |ours, hosts| if self.flags.contains(ours) { hosts } else { 0 };
        let access = match self.access {
            Access::Locate if self.new == NewFile::No => O_PATH,
            Access::Locate | Access::Read => O_RDONLY,
            Access::Write => O_WRONLY,
            Access::ReadWrite => O_RDWR,
        };
        let (create, permissions) = match self.new {
            NewFile::No => (0, 0),
            NewFile::Named(permissions) => (O_CREAT | option(OpenFlags::EXCLUSIVE, O_EXCL), permissions),
            NewFile::Unnamed(permissions) => (O_TMPFILE | option(OpenFlags::EXCLUSIVE, O_EXCL), permissions),
        };
        let options = option(OpenFlags::DIRECTORY, O_DIRECTORY)
            | option(OpenFlags::TRUNCATE, O_TRUNC)
            | option(OpenFlags::SYNC_DATA, O_DSYNC)
            | option(OpenFlags::SYNC_FILE, O_SYNC)
            | option(OpenFlags::KEEP_ACCESS_TIME, O_NOATIME);
        (access | create | options | mode_flags(self.mode) | O_NOCTTY | O_CLOEXEC, permissions & SAFE_PERMISSIONS)
    }
}

const MODES: [(StreamMode, u32); 3] =
    [(StreamMode::NONBLOCKING, O_NONBLOCK), (StreamMode::APPEND, O_APPEND), (StreamMode::DIRECT, O_DIRECT)];

/// The status flags that stand for `mode`.
#[inline]
pub fn mode_flags(mode: StreamMode) -> u32 {
    MODES.iter().filter(|(ours, _)| mode.contains(*ours)).map(|(_, hosts)| hosts).sum()
}

/// How a descriptor is open.
pub fn open_mode(fd: Fd) -> sys::Result<(Access, StreamMode)> {
    // SAFETY: no memory is involved.
    let flags = unsafe { syscall!(__NR_fcntl, fd, F_GETFL) }? as u32;
    let access = match flags & (O_ACCMODE | O_PATH) {
        O_RDONLY => Access::Read,
        O_WRONLY => Access::Write,
        O_RDWR => Access::ReadWrite,
        _ => Access::Locate,
    };
    Ok((access, MODES.iter().filter(|(_, hosts)| flags & hosts != 0).map(|(ours, _)| *ours).collect()))
}

/// Changes the mode of an open stream.
pub fn set_mode(fd: Fd, mode: StreamMode) -> sys::Result<()> {
    // SAFETY: no memory is involved.
    unsafe { syscall!(__NR_fcntl, fd, F_SETFL, mode_flags(mode)) }.map(drop)
}

/// `statx`. Since Linux 6.11, `AT_EMPTY_PATH` needs no path at all.
#[inline(always)]
pub fn metadata(base: Fd, path: Option<&CStr>, flags: u32) -> sys::Result<Metadata> {
    let mut info = MaybeUninit::<statx>::uninit();
    let path = path.map_or(core::ptr::null(), CStr::as_ptr);
    // SAFETY: the kernel fills all of `info` if it succeeds.
    let info = unsafe {
        syscall!(__NR_statx, base, path, flags | AT_NO_AUTOMOUNT, STATX_BASIC_STATS | STATX_BTIME, info.as_mut_ptr())?;
        info.assume_init_ref()
    };
    let time = |time: statx_timestamp| Timestamp { seconds: time.tv_sec, nanoseconds: time.tv_nsec };
    let device = |major, minor| u64::from(major) << 32 | u64::from(minor);
    Ok(Metadata {
        device: device(info.stx_dev_major, info.stx_dev_minor),
        inode: info.stx_ino,
        kind: match u32::from(info.stx_mode) & S_IFMT {
            S_IFREG => FileKind::Regular,
            S_IFDIR => FileKind::Directory,
            S_IFLNK => FileKind::Symlink,
            S_IFIFO => FileKind::Fifo,
            S_IFSOCK => FileKind::Socket,
            S_IFCHR => FileKind::CharDevice,
            S_IFBLK => FileKind::BlockDevice,
            _ => FileKind::Other,
        },
        permissions: u32::from(info.stx_mode) & 0o7777,
        links: info.stx_nlink,
        user: info.stx_uid,
        group: info.stx_gid,
        special: device(info.stx_rdev_major, info.stx_rdev_minor),
        size: info.stx_size,
        blocks: info.stx_blocks,
        block_size: info.stx_blksize,
        accessed: time(info.stx_atime),
        modified: time(info.stx_mtime),
        changed: time(info.stx_ctime),
        born: time(info.stx_btime),
    })
}

/// Puts the text of a symbolic link in `text`, cut to fit, and gives its length. An empty path means `base`.
pub fn link_target(base: Fd, path: &CStr, text: &mut [u8]) -> sys::Result<usize> {
    use linux_raw_sys::errno::{EINVAL, ENOENT};
    // SAFETY: the kernel writes within `text`.
    match unsafe { syscall!(__NR_readlinkat, base, path.as_ptr(), text.as_mut_ptr(), text.len().min(4096)) } {
        Err(sys::Errno(ENOENT)) if path.is_empty() => Err(sys::Errno(EINVAL)),
        result => result,
    }
}

/// Removes an entry that is, or isn't, a directory.
pub fn remove(directory: Fd, name: &CStr, is_directory: bool) -> sys::Result<()> {
    // SAFETY: the kernel only reads.
    unsafe { syscall!(__NR_unlinkat, directory, name.as_ptr(), if is_directory { AT_REMOVEDIR } else { 0 }) }.map(drop)
}

/// Splits a path before its last name, which keeps any slashes after it.
pub fn split_last(path: &[u8]) -> (&[u8], &[u8]) {
    let end = path.iter().rposition(|&byte| byte != b'/').unwrap_or(path.len());
    path.split_at(path[..end].iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_last_name_keeps_its_slashes() {
        for (path, parent) in [("a", ""), ("a/b", "a/"), ("/a//", "/"), ("a/b/c/", "a/b/"), ("/", "/"), ("", "")] {
            assert_eq!(super::split_last(path.as_bytes()), path.as_bytes().split_at(parent.len()));
        }
    }
}
