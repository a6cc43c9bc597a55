//! Lists of buffers. A [`Sink`] or a [`Source`] may be the guest's memory or the libOS's.

use super::{GuestPtr, copy, sink, sink_part, source};
use crate::errno::{Errno, Result, ensure};
use alloc::vec::Vec;
use pal_abi::{MAX_BUFFERS, Sink, Source};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most that one read or write moves, as on Linux.
pub const MAX_TRANSFER: usize = 0x7fff_f000;

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct IoVec {
    pub base: usize,
    pub len: usize,
}

impl GuestPtr<IoVec> {
    pub fn sinks(self, count: usize) -> Result<Vec<Sink<'static>>> {
        self.buffers(count, sink)
    }

    pub fn sources(self, count: usize) -> Result<Vec<Source<'static>>> {
        self.buffers(count, source)
    }

    fn buffers<T>(self, count: usize, make: fn(usize, usize) -> Result<T>) -> Result<Vec<T>> {
        ensure!(count <= MAX_BUFFERS, EINVAL);
        let vectors = self.read_array(count)?;
        ensure!(vectors.iter().all(|vector| isize::try_from(vector.len).is_ok()), EINVAL);
        let mut room = MAX_TRANSFER;
        let capped = vectors.iter().map(|vector| {
            let len = vector.len.min(room);
            room -= len;
            make(vector.base, len)
        });
        capped.collect()
    }
}

/// Where a read puts its bytes.
pub trait Sinks {
    fn total(&self) -> usize;

    /// At most `len` bytes of the list, from `offset` on.
    fn part(&self, offset: usize, len: usize) -> impl Iterator<Item = Sink<'_>>;

    /// Copies as much of `bytes` as fits after the first `offset` bytes, and gives that length.
    fn scatter(&self, offset: usize, bytes: &[u8]) -> Result<usize> {
        self.part(offset, bytes.len()).try_fold(0, |done, sink| Ok(done + copy(&sink, bytes[done..].into())?))
    }
}

/// Where a write takes its bytes from.
pub trait Sources {
    fn total(&self) -> usize;

    /// At most `len` bytes of the list, from `offset` on.
    fn part(&self, offset: usize, len: usize) -> impl Iterator<Item = Source<'_>>;

    /// Fills as much of `bytes` as there is after the first `offset` bytes, and gives that length.
    fn gather(&self, offset: usize, bytes: &mut [u8]) -> Result<usize> {
        let mut parts = self.part(offset, bytes.len());
        parts.try_fold(0, |done, source| Ok::<_, Errno>(done + copy(&(&mut bytes[done..]).into(), source)?))
    }
}

/// Given each buffer's length in turn, says which part of it lies in the window `offset..offset + len`.
fn window(mut offset: usize, mut len: usize) -> impl FnMut(usize) -> Option<(usize, usize)> {
    move |whole| {
        let skipped = offset.min(whole);
        let taken = len.min(whole - skipped);
        offset -= skipped;
        len -= taken;
        (taken > 0).then_some((skipped, taken))
    }
}

impl Sinks for [Sink<'_>] {
    fn total(&self) -> usize {
        self.iter().map(|sink| sink.parts().1).sum()
    }

    fn part(&self, offset: usize, len: usize) -> impl Iterator<Item = Sink<'_>> {
        let mut window = window(offset, len);
        self.iter().filter_map(move |sink| window(sink.parts().1).map(|(skip, len)| sink_part(sink, skip, len)))
    }
}

impl Sources for [Source<'_>] {
    fn total(&self) -> usize {
        self.iter().map(|source| source.parts().1).sum()
    }

    fn part(&self, offset: usize, len: usize) -> impl Iterator<Item = Source<'_>> {
        let mut window = window(offset, len);
        let parts = self.iter().map(Source::parts);
        parts.filter_map(move |(address, whole)| window(whole).map(|(skip, len)| Source::at(address + skip, len)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_cross_the_bounds_of_buffers() {
        let (mut first, mut second) = ([0u8; 3], [0u8; 40]);
        let sinks = [first.as_mut_slice().into(), second.as_mut_slice().into()];
        assert_eq!(Sinks::scatter(sinks.as_slice(), 1, b"abcdefghijklmnopqrstuvwxyz"), Ok(26));
        let sources = [first.as_slice().into(), second.as_slice().into()];
        let mut gathered = [0; 50];
        assert_eq!(Sources::gather(sources.as_slice(), 2, &mut gathered), Ok(41));
        assert_eq!(&gathered[..26], b"bcdefghijklmnopqrstuvwxyz\0");
    }
}
