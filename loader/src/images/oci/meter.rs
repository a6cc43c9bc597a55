//! Bounds on what is read of a tar archive.

use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};

/// Before each entry. The archive's reader keeps long names and attributes in memory.
pub const MAX_HEADERS: u64 = 4 << 20;
/// Of all layers' files together, and of the archive that holds them.
pub const MAX_DATA: u64 = 1 << 40;

/// Gives no more than is allowed.
pub struct Metered<'a, R> {
    pub source: R,
    pub allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.source.read(buffer)?;
        let rest = self.allowance.get().checked_sub(len as u64);
        self.allowance
            .set(rest.ok_or_else(|| io::Error::other(format!("a header has over {} MiB", MAX_HEADERS >> 20)))?);
        Ok(len)
    }
}

impl<R: Seek> Seek for Metered<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.source.seek(to)
    }
}
