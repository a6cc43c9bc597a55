//! The buffers of a transfer. They may be the guest's, and so unmapped or changing: they are only ever copied.

use crate::machine::{copy::copy, is_inside};
use alloc::vec::Vec;
use core::marker::PhantomData;
use pal_abi::{Error, Result, Sink, Source};

/// What is left of a list of buffers.
struct Cursor<'a, T> {
    /// The address and the length of the rest of the present one.
    present: (usize, usize),
    later: &'a [T],
    left: usize,
    parts: fn(&T) -> (usize, usize),
}

impl<'a, T> Cursor<'a, T> {
    fn new(present: (usize, usize), later: &'a [T], parts: fn(&T) -> (usize, usize)) -> Self {
        let left = later.iter().fold(present.1, |sum, buffer| sum.saturating_add(parts(buffer).1));
        Self { present, later, left, parts }
    }

    /// The next piece that has bytes.
    fn piece(&mut self) -> Option<(usize, usize)> {
        while self.present.1 == 0 {
            let (next, later) = self.later.split_first()?;
            (self.present, self.later) = ((self.parts)(next), later);
        }
        Some(self.present)
    }

    /// Passes up to `limit` bytes, calling `step(address, bytes done so far, length)` for each piece, until it falls short.
    fn pass(&mut self, limit: usize, mut step: impl FnMut(usize, usize, usize) -> usize) -> Result<usize> {
        let mut done = 0;
        while let Some((address, len)) = self.piece().filter(|_| done < limit) {
            let wanted = len.min(limit - done);
            // What is outside the enclave is the host's, whoever points there.
            let copied = if is_inside(address, wanted) { step(address, done, wanted) } else { 0 };
            (self.present, self.left, done) = ((address + copied, len - copied), self.left - copied, done + copied);
            if copied < wanted {
                return if done == 0 { Err(Error::BadAddress) } else { Ok(done) };
            }
        }
        Ok(done)
    }
}

/// Memory to fill, in order. A fault gives a short count, or `BadAddress` if no byte was moved.
pub struct Sinks<'a>(Cursor<'a, Sink<'a>>, PhantomData<&'a mut [u8]>);

impl<'a> Sinks<'a> {
    pub fn new(sinks: &'a [Sink<'a>]) -> Self {
        Self(Cursor::new((0, 0), sinks, Sink::parts), PhantomData)
    }

    pub fn of(bytes: &'a mut [u8]) -> Self {
        Self(Cursor::new((bytes.as_mut_ptr() as usize, bytes.len()), &[], Sink::parts), PhantomData)
    }

    /// How many more bytes fit.
    pub fn room(&self) -> usize {
        self.0.left
    }

    /// Gives the number of bytes that were moved.
    pub fn fill(&mut self, bytes: &[u8]) -> Result<usize> {
        self.copy_from(bytes.as_ptr() as usize, bytes.len())
    }

    /// The same from memory that isn't a slice.
    pub fn copy_from(&mut self, from: usize, len: usize) -> Result<usize> {
        // SAFETY: a sink holds no Rust value, or is bytes that this borrows.
        self.0.pass(len, |to, done, len| unsafe { copy(to, from + done, len) })
    }

    /// Fails if not even the first byte can be written, so that a stream need not lose what it would have given.
    pub fn probe(&mut self) -> Result<()> {
        let Some((first, _)) = self.0.piece() else { return Ok(()) };
        // SAFETY: as for `copy_from`.
        let is_writable = is_inside(first, 1) && unsafe { copy(first, first, 1) } == 1;
        is_writable.then_some(()).ok_or(Error::BadAddress)
    }
}

/// Memory to read, in order, under the same rules.
pub struct Sources<'a>(Cursor<'a, Source<'a>>);

impl<'a> Sources<'a> {
    pub fn new(sources: &'a [Source<'a>]) -> Self {
        Self(Cursor::new((0, 0), sources, Source::parts))
    }

    pub fn of(bytes: &'a [u8]) -> Self {
        Self(Cursor::new((bytes.as_ptr() as usize, bytes.len()), &[], Source::parts))
    }

    /// How many bytes are left.
    pub fn len(&self) -> usize {
        self.0.left
    }

    /// Fills the start of `bytes`, and says how far.
    pub fn take(&mut self, bytes: &mut [u8]) -> Result<usize> {
        // SAFETY: they are bytes, and ours to change.
        unsafe { self.copy_to(bytes.as_mut_ptr() as usize, bytes.len()) }
    }

    /// The next bytes, up to `limit`.
    pub fn take_vec(&mut self, limit: usize) -> Result<Vec<u8>> {
        let (mut bytes, len) = (Vec::new(), self.len().min(limit));
        bytes.try_reserve_exact(len).map_err(|_| Error::NoMemory)?;
        bytes.resize(len, 0);
        let len = self.take(&mut bytes)?;
        bytes.truncate(len);
        Ok(bytes)
    }

    /// # Safety
    /// The `len` bytes at `to` must hold no Rust value but bytes that the caller may change.
    pub unsafe fn copy_to(&mut self, to: usize, len: usize) -> Result<usize> {
        // SAFETY: the caller's promise.
        self.0.pass(len, |from, done, len| unsafe { copy(to + done, from, len) })
    }
}
