//! Copies between files.

use super::transfer::position;
use crate::errno::{Errno, Result, ensure};
use crate::file::{Fd, File, OpenFlags};
use crate::guest::{GuestPtr, IoVec, MAX_TRANSFER, Sinks};
use crate::io::copy::{End, copy, duplicate, fill_pipe};
use crate::io::pipe::Pipe;
use crate::io::wait_until_ready;
use crate::syscall::{Flags, linux_flags};
use crate::task::Task;
use alloc::sync::Arc;
use pal_abi::{Deadline, FileKind, Metadata, Position, Readiness, Whence};

linux_flags! {
    pub struct SpliceFlags: u32 { SPLICE_F_MOVE, SPLICE_F_NONBLOCK, SPLICE_F_MORE, SPLICE_F_GIFT }
}

/// The side of a copy that starts at the guest's offset, or with a null pointer at the file's cursor.
fn end(file: Arc<File>, offset: GuestPtr<i64>) -> Result<End> {
    ensure!(offset.is_null() || Pipe::of(&file).is_none(), ESPIPE);
    Ok(End { file, position: offset.read_optional()?.map_or(Ok(Position::Next), |offset| position(offset, 0))? })
}

fn store_offset(end: &End, offset: GuestPtr<i64>) -> Result<()> {
    if let Position::At(reached) = end.position { offset.write(&(reached as i64)) } else { Ok(()) }
}

fn open_ends(task: &Task, from: Fd, to: Fd) -> Result<(Arc<File>, Arc<File>)> {
    let (from, to) = (task.files.get(from)?, task.files.get(to)?);
    ensure!(from.flags().can_read() && to.flags().can_write(), EBADF);
    Ok((from, to))
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.device, metadata.inode)
}

/// Refuses files that hold no stream of bytes, and a target that only appends.
fn check_splicable(task: &Task, from: &File, to: &File) -> Result<()> {
    let kinds = [from.metadata(task)?.kind, to.metadata(task)?.kind];
    ensure!(!kinds.iter().any(|kind| matches!(kind, FileKind::Other | FileKind::Directory)), EINVAL);
    ensure!(kinds[1] == FileKind::Fifo || !to.flags().contains(OpenFlags::O_APPEND), EINVAL);
    Ok(())
}

pub fn sendfile(task: &Task, to: Fd, from: Fd, offset: GuestPtr<i64>, len: usize) -> Result<usize> {
    let (from, to) = open_ends(task, from, to)?;
    let (mut from, mut to) = (end(from, offset)?, End { file: to, position: Position::Next });
    ensure!(len as isize >= 0 && Pipe::of(&from.file).is_none(), EINVAL);
    ensure!(Pipe::of(&to.file).is_some() || from.file.ops().seek(task, Whence::Current, 0).is_ok(), EINVAL);
    check_splicable(task, &from.file, &to.file)?;
    store_offset(&from, offset)?;
    let done = copy(task, &mut from, &mut to, len.min(MAX_TRANSFER), false)?;
    store_offset(&from, offset).map(|()| done)
}

pub fn splice(
    task: &Task,
    from: Fd,
    from_offset: GuestPtr<i64>,
    to: Fd,
    to_offset: GuestPtr<i64>,
    len: usize,
    flags: SpliceFlags,
) -> Result<usize> {
    if len == 0 {
        return Ok(0);
    }
    let no_wait = flags.known()?.contains(SpliceFlags::SPLICE_F_NONBLOCK);
    let (from, to) = open_ends(task, from, to)?;
    let (mut from, mut to) = (end(from, from_offset)?, end(to, to_offset)?);
    match (Pipe::of(&from.file), Pipe::of(&to.file)) {
        (None, None) => return Err(Errno::EINVAL),
        (Some(_), Some(_)) => {
            ensure!(identity(&from.file.metadata(task)?) != identity(&to.file.metadata(task)?), EINVAL)
        }
        _ => check_splicable(task, &from.file, &to.file)?,
    }
    let done = copy(task, &mut from, &mut to, len.min(MAX_TRANSFER), no_wait)?;
    store_offset(&from, from_offset).and(store_offset(&to, to_offset)).map(|()| done)
}

pub fn tee(task: &Task, from: Fd, to: Fd, len: usize, flags: SpliceFlags) -> Result<usize> {
    let no_wait = flags.known()?.contains(SpliceFlags::SPLICE_F_NONBLOCK);
    if len == 0 {
        return Ok(0);
    }
    let (from, to) = open_ends(task, from, to)?;
    ensure!(Pipe::of(&from).is_some() && Pipe::of(&to).is_some(), EINVAL);
    ensure!(identity(&from.metadata(task)?) != identity(&to.metadata(task)?), EINVAL);
    duplicate(task, &from, &mut End { file: to, position: Position::Next }, len, no_wait)
}

pub fn vmsplice(task: &Task, fd: Fd, vectors: GuestPtr<IoVec>, count: usize, flags: SpliceFlags) -> Result<usize> {
    let no_wait = flags.known()?.contains(SpliceFlags::SPLICE_F_NONBLOCK);
    let file = task.files.get(fd)?;
    if file.flags().can_write() {
        return fill_pipe(task, &file, &vectors.sources(count)?, no_wait);
    }
    let buffers = vectors.sinks(count)?;
    ensure!(Pipe::of(&file).is_some(), EBADF);
    if no_wait && buffers.total() > 0 {
        wait_until_ready(task, &file, Readiness::READ, Deadline::NOW)?;
    }
    file.read(task, Position::Next, &buffers)
}

pub fn copy_file_range(
    task: &Task,
    from: Fd,
    from_offset: GuestPtr<i64>,
    to: Fd,
    to_offset: GuestPtr<i64>,
    len: usize,
    flags: u32,
) -> Result<usize> {
    let (source, target) = (task.files.get(from)?.metadata(task)?, task.files.get(to)?.metadata(task)?);
    let offsets = [from_offset.read_optional()?, to_offset.read_optional()?];
    ensure!(flags == 0, EINVAL);
    ensure!(source.kind != FileKind::Directory && target.kind != FileKind::Directory, EISDIR);
    ensure!(source.kind == FileKind::Regular && target.kind == FileKind::Regular, EINVAL);
    let (from, to) = open_ends(task, from, to)?;
    ensure!(!to.flags().contains(OpenFlags::O_APPEND), EBADF);
    let start = |file: &File, offset: Option<i64>| {
        let start = offset.map_or_else(|| file.ops().seek(task, Whence::Current, 0), |offset| Ok(offset as u64))?;
        start.checked_add(len as u64).map(|_| start).ok_or(Errno::EOVERFLOW)
    };
    let (read_at, write_at) = (start(&from, offsets[0])?, start(&to, offsets[1])?);
    let len = len.min(source.size.saturating_sub(read_at) as usize).min(MAX_TRANSFER);
    ensure!(identity(&source) != identity(&target) || read_at.abs_diff(write_at) >= len as u64, EINVAL);
    let (mut from, mut to) = (end(from, from_offset)?, end(to, to_offset)?);
    ensure!(write_at < i64::MAX as u64, EFBIG);
    let done = copy(task, &mut from, &mut to, len, false)?;
    store_offset(&from, from_offset).and(store_offset(&to, to_offset)).map(|()| done)
}
