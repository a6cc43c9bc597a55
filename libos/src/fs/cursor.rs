//! The offset of an open file, on a host that keeps none.

use crate::errno::{Errno, Result, ensure};
use crate::sync::Mutex;
use crate::task::Task;
use pal_abi::{Position, Whence};

#[derive(Default)]
pub(super) struct Cursor(Mutex<u64>);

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
    /// Makes a transfer of at most `_len` bytes at the offset, and moves past what it moved.
    pub fn advance(
        &self,
        _task: &Task,
        _len: usize,
        transfer: impl FnOnce(Position) -> Result<usize>,
    ) -> Result<usize> {
        let mut offset = self.0.lock();
        let done = transfer(Position::At(*offset))?;
        *offset += done as u64;
        Ok(done)
    }

    pub fn set(&self, _task: &Task, offset: u64) -> Result<()> {
        *self.0.lock() = offset;
        Ok(())
    }

    pub fn seek(&self, _task: &Task, whence: Whence, offset: i64, length: impl FnOnce() -> Result<u64>) -> Result<u64> {
        let mut current = self.0.lock();
        *current = moved(*current, whence, offset, length)?;
        Ok(*current)
    }

    pub fn prepare_to_share(&self) -> Result<()> {
        Ok(())
    }
}

crate::snapshot::saved_fields!(Cursor { 0 });
