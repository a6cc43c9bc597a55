//! The storage behind an open file.

use crate::errno::{Errno, Result, ensure};
use crate::file::Fd;
use crate::io::pipe::Pipe;
use crate::syscall::{Flags, linux_flags};
use crate::task::Task;
use linux_raw_sys::general::POSIX_FADV_NOREUSE;
use pal_abi::{Extent, FileKind, Flush, Resize};

linux_flags! {
    pub struct Allocation: u32 {
        FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE, FALLOC_FL_COLLAPSE_RANGE, FALLOC_FL_ZERO_RANGE,
        FALLOC_FL_INSERT_RANGE,
    }
    pub struct WriteBack: u32 { SYNC_FILE_RANGE_WAIT_BEFORE, SYNC_FILE_RANGE_WRITE, SYNC_FILE_RANGE_WAIT_AFTER }
}

pub fn fsync(task: &Task, fd: Fd) -> Result<()> {
    task.files.get(fd)?.ops().flush(Flush::File)
}

pub fn fdatasync(task: &Task, fd: Fd) -> Result<()> {
    task.files.get(fd)?.ops().flush(Flush::Data)
}

pub fn sync(_task: &Task) -> Result<()> {
    crate::fs::flush_all();
    Ok(())
}

pub fn syncfs(task: &Task, fd: Fd) -> Result<()> {
    match task.files.get(fd)?.ops().flush(Flush::FileSystem) {
        // The file has no storage.
        Err(Errno::EINVAL) => Ok(()),
        other => other,
    }
}

/// The call promises nothing unless it waits, so only then is the file flushed.
pub fn sync_file_range(task: &Task, fd: Fd, offset: i64, len: i64, steps: WriteBack) -> Result<()> {
    let file = task.files.get(fd)?;
    steps.known()?;
    ensure!(offset >= 0 && len >= 0 && offset.checked_add(len).is_some(), EINVAL);
    ensure!(matches!(file.metadata(task)?.kind, FileKind::Regular | FileKind::Directory), ESPIPE);
    if (steps - WriteBack::SYNC_FILE_RANGE_WRITE).is_empty() { Ok(()) } else { file.ops().flush(Flush::Data) }
}

pub fn ftruncate(task: &Task, fd: Fd, len: i64) -> Result<()> {
    ensure!(len >= 0, EINVAL);
    let file = task.files.get(fd)?;
    ensure!(file.flags().can_write(), EINVAL);
    file.ops().resize(task, Resize::To(len as u64))
}

pub fn fallocate(task: &Task, fd: Fd, mode: Allocation, offset: i64, len: i64) -> Result<()> {
    use Allocation as A;
    let file = task.files.get(fd)?;
    ensure!(offset >= 0 && len > 0, EINVAL);
    let extent = Extent { offset: offset as u64, len: len as u64 };
    let keeps_size = mode.contains(A::FALLOC_FL_KEEP_SIZE);
    let allocate = if keeps_size { Resize::Reserve(extent) } else { Resize::Allocate(extent) };
    let steps: &[Resize] = match (mode - A::FALLOC_FL_KEEP_SIZE, keeps_size) {
        (rest, _) if rest.is_empty() => &[allocate],
        (A::FALLOC_FL_ZERO_RANGE, _) => &[Resize::Punch(extent), allocate],
        (A::FALLOC_FL_PUNCH_HOLE, true) => &[Resize::Punch(extent)],
        (A::FALLOC_FL_COLLAPSE_RANGE, false) => &[Resize::Collapse(extent)],
        (A::FALLOC_FL_INSERT_RANGE, false) => &[Resize::Insert(extent)],
        _ => return Err(Errno::EOPNOTSUPP),
    };
    ensure!(file.flags().can_write(), EBADF);
    ensure!(Pipe::of(&file).is_none(), ESPIPE);
    ensure!(file.metadata(task)?.kind == FileKind::Regular, ENODEV);
    ensure!(offset.checked_add(len).is_some(), EFBIG);
    steps.iter().try_for_each(|step| file.ops().resize(task, *step))
}

pub fn fadvise64(task: &Task, fd: Fd, _offset: i64, len: i64, advice: u32) -> Result<()> {
    ensure!(Pipe::of(&*task.files.get(fd)?).is_none(), ESPIPE);
    ensure!(len >= 0 && advice <= POSIX_FADV_NOREUSE, EINVAL);
    Ok(())
}

pub fn readahead(task: &Task, fd: Fd, _offset: i64, len: i64) -> Result<()> {
    let file = task.files.get(fd)?;
    ensure!(file.flags().can_read(), EBADF);
    ensure!(len >= 0 && file.metadata(task)?.kind == FileKind::Regular, EINVAL);
    Ok(())
}
