//! Fills a container's new tmpfs with what the image has at its place.

use rustix::fs::{self, AtFlags, Dir, FileType, Gid, Mode, OFlags, Uid};
use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

const MAX_DEPTH: usize = 64;

/// Copies directories, regular files and links. A name that `to` has leads to another mount, and is left alone.
pub fn copy(from: &OwnedFd, to: &OwnedFd, depth: usize) -> io::Result<()> {
    if depth > MAX_DEPTH {
        return Err(io::Error::other(format!("it is more than {MAX_DEPTH} directories deep")));
    }
    let locate = |directory: &OwnedFd, name: &CStr| {
        fs::openat(directory, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
    };
    for entry in Dir::new(fs::openat(from, c".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)? {
        let name = entry?.file_name().to_owned();
        if locate(to, &name).is_ok() {
            continue;
        }
        // What is examined is what is read, whoever changes the image meanwhile.
        let file = locate(from, &name)?;
        let found = fs::fstat(&file)?;
        let mode = Mode::from(found.st_mode & 0o1777);
        match FileType::from_raw_mode(found.st_mode) {
            FileType::Directory => {
                fs::mkdirat(to, &name, mode)?;
                copy(&file, &locate(to, &name)?, depth + 1)?;
            }
            FileType::RegularFile => {
                let new =
                    fs::openat(to, &name, OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC, mode)?;
                io::copy(&mut File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))?, &mut File::from(new))?;
            }
            FileType::Symlink => fs::symlinkat(fs::readlinkat(&file, c"", [])?, to, &name)?,
            _ => continue,
        }
        // A user namespace may not have the owner.
        let (user, group) = (Uid::from_raw(found.st_uid), Gid::from_raw(found.st_gid));
        let _ = fs::chownat(to, &name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW);
    }
    Ok(())
}
