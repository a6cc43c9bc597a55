//! Attributes of files. Most go by a descriptor's path in /proc, which works for one that only locates a file.

use super::policy::{host_path, identify, own_path};
use super::reply::Reply;
use linux_common::files::SAFE_PERMISSIONS;
use pal_abi::{Existing, FileSystemInfo, NewTime, Resize};
use rustix::buffer::spare_capacity;
use rustix::fs::{
    self, AtFlags, CWD, FallocateFlags, FileType, Mode, OFlags, ResolveFlags, Timespec, Timestamps, XattrFlags,
};
use rustix::io::{Errno, Result, fcntl_dupfd_cloexec};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The most that Linux gives as a value, or as a list of names.
const MAX_XATTR: usize = 64 << 10;
/// The other classes hold access lists, labels and capabilities.
const XATTR_CLASS: &[u8] = b"user.";

pub fn path_from(file: &OwnedFd, directory: &OwnedFd) -> Result<Reply> {
    let whole = host_path(file)?;
    let path = whole.strip_prefix(host_path(directory)?).map_err(|_| Errno::NOENT)?;
    // The kernel's text for a file that has lost its name could be another's name.
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let found = fs::openat2(directory, Path::new(".").join(path), flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    match found.and_then(|found| identify(&found)) {
        Ok(found) if found == identify(file)? => Ok(Reply::bytes(path.as_os_str().as_bytes().into())),
        _ => Err(Errno::NOENT),
    }
}

pub fn file_system(file: &OwnedFd) -> Result<Reply> {
    let info = fs::fstatfs(file)?;
    Reply::encoded(&FileSystemInfo {
        format: info.f_type as u64,
        block_size: info.f_frsize as u64,
        blocks: info.f_blocks,
        free_blocks: info.f_bfree,
        available_blocks: info.f_bavail,
        files: info.f_files,
        free_files: info.f_ffree,
        name_limit: info.f_namelen as u64,
    })
}

fn users(name: &[u8]) -> Result<&[u8]> {
    if is_for_guests(name) { Ok(name) } else { Err(Errno::OPNOTSUPP) }
}

/// The host would take a name only up to a NUL, but the call refuses such a name.
fn is_for_guests(name: &[u8]) -> bool {
    name.starts_with(XATTR_CLASS) && !name.starts_with(crate::SECRET_XATTR.as_bytes())
}

pub fn xattr(file: &OwnedFd, name: &[u8]) -> Result<Reply> {
    let mut value = Vec::with_capacity(MAX_XATTR);
    fs::getxattr(own_path(file), users(name)?, spare_capacity(&mut value))?;
    Ok(Reply::bytes(value))
}

pub fn xattr_names(file: &OwnedFd) -> Result<Reply> {
    let mut names = Vec::with_capacity(MAX_XATTR);
    fs::listxattr(own_path(file), spare_capacity(&mut names))?;
    let names = names.split_inclusive(|&byte| byte == 0).filter(|name| is_for_guests(name));
    Ok(Reply::bytes(names.flatten().copied().collect()))
}

pub fn set_xattr(file: &OwnedFd, name: &[u8], value: &[u8], existing: Existing) -> Result<Reply> {
    let flags = match existing {
        Existing::Replace => XattrFlags::empty(),
        Existing::Refuse => XattrFlags::CREATE,
        Existing::Require => XattrFlags::REPLACE,
    };
    fs::setxattr(own_path(file), users(name)?, value, flags).map(Reply::done)
}

pub fn remove_xattr(file: &OwnedFd, name: &[u8]) -> Result<Reply> {
    fs::removexattr(own_path(file), users(name)?).map(Reply::done)
}

/// A directory's set-ID bits lend no rights to a program, so it may keep those that it has.
pub fn set_permissions(file: &OwnedFd, permissions: u32) -> Result<Reply> {
    let old = fs::fstat(file)?.st_mode;
    let allowed = SAFE_PERMISSIONS | if FileType::from_raw_mode(old).is_dir() { old } else { 0 };
    fs::chmodat(CWD, own_path(file), Mode::from(permissions & allowed), AtFlags::empty()).map(Reply::done)
}

pub fn set_times(file: &OwnedFd, accessed: NewTime, modified: NewTime) -> Result<Reply> {
    let time = |time| match time {
        NewTime::Keep => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
        NewTime::Now => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW },
        NewTime::At(time) => Timespec { tv_sec: time.seconds, tv_nsec: time.nanoseconds.into() },
    };
    let times = Timestamps { last_access: time(accessed), last_modification: time(modified) };
    fs::utimensat(CWD, own_path(file), &times, AtFlags::empty()).map(Reply::done)
}

/// The kernel wants a descriptor that can write, so there is no policy to check.
pub fn resize(file: &OwnedFd, change: Resize) -> Result<Reply> {
    Ok(Reply::Later(fcntl_dupfd_cloexec(file, 0)?, Box::new(move |file| resize_now(file, change))))
}

fn resize_now(file: &OwnedFd, change: Resize) -> Result<Reply> {
    let (flags, extent) = match change {
        Resize::To(len) => return fs::ftruncate(file, len).map(Reply::done),
        Resize::Allocate(extent) => (FallocateFlags::empty(), extent),
        Resize::Reserve(extent) => (FallocateFlags::KEEP_SIZE, extent),
        Resize::Punch(extent) => (FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, extent),
        Resize::Collapse(extent) => (FallocateFlags::COLLAPSE_RANGE, extent),
        Resize::Insert(extent) => (FallocateFlags::INSERT_RANGE, extent),
    };
    fs::fallocate(file, flags, extent.offset, extent.len).map(Reply::done)
}

pub fn flush_file_system(file: &OwnedFd) -> Result<Reply> {
    let flush = |file: &OwnedFd| match fs::syncfs(file) {
        // The descriptor only locates the file.
        Err(Errno::BADF) => fs::syncfs(fs::openat(file, c".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?),
        result => result,
    };
    Ok(Reply::Later(fcntl_dupfd_cloexec(file, 0)?, Box::new(move |file| flush(file).map(Reply::done))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn space_is_allocated_by_a_helper() {
        let file = fs::memfd_create(c"file", fs::MemfdFlags::CLOEXEC).unwrap();
        let reply = resize(&file, Resize::Allocate(pal_abi::Extent { offset: 0, len: 5 }));
        let Ok(Reply::Later(copy, call)) = reply else { panic!("the monitor did it") };
        assert_eq!(fs::fstat(&file).unwrap().st_size, 0);
        assert!(call(&copy).is_ok());
        assert_eq!(fs::fstat(&file).unwrap().st_size, 5);
    }
}
