//! `RLIMIT_FSIZE`, for regular files. `length` gives the file's own.

use super::{Io, OpenFlags};
use crate::errno::{Errno, Result};
use crate::guest::Sources;
use crate::signal::Signal;
use crate::task::{Task, UNLIMITED};
use alloc::vec::Vec;
use linux_raw_sys::general::RLIMIT_FSIZE;
use pal_abi::{Position, Resize, Source, Whence};

#[inline]
pub fn applies(task: &Task) -> bool {
    task.process.limits.soft(RLIMIT_FSIZE) != UNLIMITED
}

fn exceeded(task: &Task) -> Errno {
    task.raise(Signal::SIGXFSZ);
    Errno::EFBIG
}

/// The part of a write that is below the limit.
#[cold]
pub fn allowed_part<'a>(
    io: Io<'_>,
    buffers: &'a [Source<'_>],
    length: impl FnOnce() -> Result<u64>,
) -> Result<Vec<Source<'a>>> {
    let offset = match io.position {
        _ if io.file.flags().contains(OpenFlags::O_APPEND) => length()?,
        Position::At(offset) => offset,
        Position::Next => io.file.ops().seek(io.task, Whence::Current, 0)?,
    };
    let room = io.task.process.limits.soft(RLIMIT_FSIZE).saturating_sub(offset);
    if room == 0 && buffers.total() > 0 {
        return Err(exceeded(io.task));
    }
    Ok(buffers.part(0, room as usize).collect())
}

pub fn check_resize(task: &Task, change: Resize, length: impl FnOnce() -> Result<u64>) -> Result<()> {
    let new_length = match change {
        Resize::To(length) => length,
        Resize::Allocate(extent) => extent.offset.saturating_add(extent.len),
        _ => 0,
    };
    if new_length > task.process.limits.soft(RLIMIT_FSIZE) && new_length > length()? {
        Err(exceeded(task))
    } else {
        Ok(())
    }
}
