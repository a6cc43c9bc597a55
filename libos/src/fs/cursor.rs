//! The offset of an open file, on a host that keeps none.

use crate::errno::{Errno, Result, ensure};
use crate::ipc::cell::Cell;
use crate::snapshot::saved_fields;
use crate::task::Task;
use pal_abi::{Position, Whence};

/// The offset is the cell's first word.
pub(super) struct Cursor(Cell);

/// The offset after a seek from `current`, in a file with no holes.
pub(super) fn moved(current: u64, whence: Whence, offset: i64, length: impl FnOnce() -> Result<u64>) -> Result<u64> {
    let from = match whence {
        Whence::Start => 0,
        Whence::Current => current,
        Whence::End => length()?,
        Whence::Data | Whence::Hole => {
            let length = length()?;
            ensure!((offset as u64) < length, ENXIO);
            return Ok(if whence == Whence::Data { offset as u64 } else { length });
        }
    };
    from.checked_add_signed(offset).filter(|new| i64::try_from(*new).is_ok()).ok_or(Errno::EINVAL)
}

impl Cursor {
    pub fn new() -> Self {
        Self(Cell::new([0; 4]))
    }

    /// Reads at the offset, and moves past what was read. If another process moved it meanwhile, the read is repeated.
    pub fn read(&self, task: &Task, read: impl Fn(Position) -> Result<usize>) -> Result<usize> {
        self.0.update(task, |[offset, ..]| read(Position::At(*offset)).inspect(|len| *offset += *len as u64))
    }

    /// A write can't be repeated, so its `len` bytes are claimed first, and what it didn't use is given back.
    pub fn write(&self, task: &Task, len: usize, write: impl FnOnce(Position) -> Result<usize>) -> Result<usize> {
        let end = self.seek(task, Whence::Current, len as i64, || Ok(0))?;
        let start = end - len as u64;
        let outcome = write(Position::At(start));
        let reached = start + outcome.unwrap_or(0) as u64;
        if reached != end {
            self.0.update(task, |[offset, ..]| {
                *offset = if *offset == end { reached } else { *offset };
                Ok(())
            })?;
        }
        outcome
    }

    pub fn seek(&self, task: &Task, whence: Whence, by: i64, length: impl Fn() -> Result<u64>) -> Result<u64> {
        self.0.update(task, |[offset, ..]| moved(*offset, whence, by, &length).inspect(|new| *offset = *new))
    }

    pub fn cell(&self) -> &Cell {
        &self.0
    }
}

saved_fields!(Cursor { 0 });
