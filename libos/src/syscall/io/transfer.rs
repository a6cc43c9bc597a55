//! Reading, writing and seeking.

use crate::errno::{Errno, Result, ensure};
use crate::file::{Fd, File, Pollable};
use crate::guest::{GuestPtr, InBytes, IoVec, MAX_TRANSFER, OutBytes, Sinks, Sources};
use crate::io;
use crate::syscall::linux_flags;
use crate::task::Task;
use alloc::sync::Arc;
use linux_raw_sys::general::{SEEK_CUR, SEEK_DATA, SEEK_END, SEEK_HOLE, SEEK_SET};
use pal_abi::{Deadline, Flush, Position, Readiness, Sink, Source, Whence};

linux_flags! {
    pub struct TransferOptions: u32 { RWF_HIPRI, RWF_DSYNC, RWF_SYNC, RWF_NOWAIT }
}

/// The position for `len` bytes at `offset`, all of which must have an offset.
#[inline]
pub(super) fn position(offset: i64, len: usize) -> Result<Position> {
    ensure!(offset >= 0 && offset.checked_add(len.min(MAX_TRANSFER) as i64).is_some(), EINVAL);
    Ok(Position::At(offset as u64))
}

#[inline(always)]
fn read_into(task: &Task, fd: Fd, position: Position, buffer: OutBytes, len: usize) -> Result<usize> {
    let file = task.file_of_call(fd)?;
    ensure!(len as isize >= 0, EFAULT);
    let outcome = file.read(task, position, &[buffer.sink(len.min(MAX_TRANSFER))?]);
    task.keep_file(file, outcome)
}

#[inline(always)]
fn write_from(task: &Task, fd: Fd, position: Position, buffer: InBytes, len: usize) -> Result<usize> {
    let file = task.file_of_call(fd)?;
    ensure!(len as isize >= 0, EFAULT);
    let outcome = io::write(task, &file, position, &[buffer.source(len.min(MAX_TRANSFER))?]);
    task.keep_file(file, outcome)
}

#[inline(always)]
pub fn read(task: &Task, fd: Fd, buffer: OutBytes, len: usize) -> Result<usize> {
    read_into(task, fd, Position::Next, buffer, len)
}

#[inline(always)]
pub fn write(task: &Task, fd: Fd, buffer: InBytes, len: usize) -> Result<usize> {
    write_from(task, fd, Position::Next, buffer, len)
}

#[inline(always)]
pub fn pread64(task: &Task, fd: Fd, buffer: OutBytes, len: usize, offset: i64) -> Result<usize> {
    read_into(task, fd, position(offset, len)?, buffer, len)
}

#[inline(always)]
pub fn pwrite64(task: &Task, fd: Fd, buffer: InBytes, len: usize, offset: i64) -> Result<usize> {
    write_from(task, fd, position(offset, len)?, buffer, len)
}

pub fn readv(task: &Task, fd: Fd, vectors: GuestPtr<IoVec>, count: usize) -> Result<usize> {
    preadv2(task, fd, vectors, count, -1, 0, TransferOptions::empty())
}

pub fn writev(task: &Task, fd: Fd, vectors: GuestPtr<IoVec>, count: usize) -> Result<usize> {
    pwritev2(task, fd, vectors, count, -1, 0, TransferOptions::empty())
}

pub fn preadv(task: &Task, fd: Fd, vectors: GuestPtr<IoVec>, count: usize, offset: i64) -> Result<usize> {
    ensure!(offset >= 0, EINVAL);
    preadv2(task, fd, vectors, count, offset, 0, TransferOptions::empty())
}

pub fn pwritev(task: &Task, fd: Fd, vectors: GuestPtr<IoVec>, count: usize, offset: i64) -> Result<usize> {
    ensure!(offset >= 0, EINVAL);
    pwritev2(task, fd, vectors, count, offset, 0, TransferOptions::empty())
}

fn position_or_next(offset: i64, len: usize) -> Result<Position> {
    if offset == -1 { Ok(Position::Next) } else { position(offset, len) }
}

pub fn preadv2(
    task: &Task,
    fd: Fd,
    vectors: GuestPtr<IoVec>,
    count: usize,
    offset: i64,
    _offset_high: u64,
    options: TransferOptions,
) -> Result<usize> {
    let file = task.file_of_call(fd)?;
    let buffers = vectors.sinks(count)?;
    let outcome = read_with(task, &file, position_or_next(offset, buffers.total())?, &buffers, options);
    task.keep_file(file, outcome)
}

pub fn pwritev2(
    task: &Task,
    fd: Fd,
    vectors: GuestPtr<IoVec>,
    count: usize,
    offset: i64,
    _offset_high: u64,
    options: TransferOptions,
) -> Result<usize> {
    let file = task.file_of_call(fd)?;
    let buffers = vectors.sources(count)?;
    let outcome = write_with(task, &file, position_or_next(offset, buffers.total())?, &buffers, options);
    task.keep_file(file, outcome)
}

pub(super) fn read_with(
    task: &Task,
    file: &Arc<File>,
    position: Position,
    buffers: &[Sink<'_>],
    options: TransferOptions,
) -> Result<usize> {
    ensure!(TransferOptions::all().contains(options), EOPNOTSUPP);
    if options.contains(TransferOptions::RWF_NOWAIT) {
        ensure!(!matches!(file.ops().pollable(task), Pollable::Always), EOPNOTSUPP);
        io::wait_until_ready(task, file, Readiness::READ, Deadline::NOW)?;
    }
    file.read(task, position, buffers)
}

pub(super) fn write_with(
    task: &Task,
    file: &File,
    position: Position,
    buffers: &[Source<'_>],
    options: TransferOptions,
) -> Result<usize> {
    ensure!((TransferOptions::all() - TransferOptions::RWF_NOWAIT).contains(options), EOPNOTSUPP);
    let done = io::write(task, file, position, buffers)?;
    if options.intersects(TransferOptions::RWF_SYNC | TransferOptions::RWF_DSYNC) {
        match file.ops().flush(if options.contains(TransferOptions::RWF_SYNC) { Flush::File } else { Flush::Data }) {
            // The file has no storage.
            Err(Errno::EINVAL) => {}
            other => other?,
        }
    }
    Ok(done)
}

pub fn lseek(task: &Task, fd: Fd, offset: i64, whence: u32) -> Result<u64> {
    let file = task.files.get(fd)?;
    let whence = match whence {
        SEEK_SET => Whence::Start,
        SEEK_CUR => Whence::Current,
        SEEK_END => Whence::End,
        SEEK_DATA => Whence::Data,
        SEEK_HOLE => Whence::Hole,
        _ => return Err(Errno::EINVAL),
    };
    file.ops().seek(task, whence, offset)
}
