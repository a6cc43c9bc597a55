//! Reading directories, and the task's own: its working directory, its root and its umask.

use crate::errno::{Errno, Result, ensure};
use crate::file::Fd;
use crate::fs::{self, Target};
use crate::guest::{GuestStr, OutBytes, PATH_MAX};
use crate::syscall::Mode;
use crate::task::Task;
use alloc::vec;
use pal_abi::EntryHeader;
use zerocopy::FromBytes;

pub fn getdents64(task: &Task, fd: Fd, out: OutBytes, len: u32) -> Result<usize> {
    let file = task.files.get(fd)?;
    file.ops().read_directory(task, &file, out.sink(len as usize)?)
}

/// The old record is as long as the new, but has the kind in its last byte and not before the name.
pub fn getdents(task: &Task, fd: Fd, out: OutBytes, len: u32) -> Result<usize> {
    const KIND: usize = size_of::<EntryHeader>() - 1;
    let file = task.files.get(fd)?;
    let mut records = vec![0; len.min(32 << 10) as usize];
    let filled = file.ops().read_directory(task, &file, records.as_mut_slice().into())?;
    records.truncate(filled);
    let mut start = 0;
    while let Ok((header, _)) = EntryHeader::read_from_prefix(&records[start..]) {
        let end = start + usize::from(header.len).max(KIND + 1);
        records.get_mut(start + KIND..end).ok_or(Errno::EIO)?.rotate_left(1);
        start = end;
    }
    out.write(&records).map(|()| records.len())
}

pub fn getcwd(task: &Task, out: OutBytes, len: usize) -> Result<usize> {
    let mut path = task.fs.cwd().path(task)?;
    path.push(0);
    ensure!(path.len() <= PATH_MAX, ENAMETOOLONG);
    ensure!(path.len() <= len, ERANGE);
    out.write(&path).map(|()| path.len())
}

pub fn chdir(task: &Task, path: GuestStr) -> Result<()> {
    path.with_path(|path| fs::change_directory(task, path))
}

pub fn fchdir(task: &Task, fd: Fd) -> Result<()> {
    fs::enter_directory(task, &Target::File(task.files.get_any(fd)?))
}

pub fn chroot(task: &Task, path: GuestStr) -> Result<()> {
    path.with_path(|path| fs::change_root(task, path))
}

pub fn umask(task: &Task, mask: Mode) -> Result<u32> {
    Ok(task.fs.set_umask(mask.0))
}
