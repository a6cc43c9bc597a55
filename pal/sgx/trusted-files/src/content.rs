//! A file's bytes, verified by the chunk.

use crate::{Fault, Store, fetch_verified};
use alloc::vec::Vec;
use core::ops::Range;
use serde::{Deserialize, Serialize};
use sgx_manifest::{Hash, Link};

/// The bytes under one hash.
pub const CHUNK: usize = 16 << 10;
/// The hashes under one hash.
pub const GROUP: usize = 128;

/// The most chunks that the host is asked for at once.
const BATCH: u64 = 16;

/// What a file must hold.
///
/// Level 0 has the hash of each chunk, and each further level that of each group of the level below, until one hash is
/// left. The size fixes that shape, so a group can't pass for a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    /// Its length.
    pub size: u64,
    /// The last level's hash.
    pub root: Hash,
    /// Where the tree has the other levels, one after another from level 0.
    pub levels: u64,
}

/// Reads one file, and keeps what it last verified.
pub struct Reader {
    content: Content,
    /// A group of each level, by its number.
    groups: Vec<Option<(u64, Vec<u8>)>>,
    /// A chunk, by its offset.
    chunk: (u64, Vec<u8>),
}

impl Reader {
    /// One that has read nothing.
    pub fn new(content: Content) -> Self {
        Self { content, groups: Vec::new(), chunk: (0, Vec::new()) }
    }

    /// Hands the file's bytes in `range` to `deliver`, in order, while that gives true.
    ///
    /// `host` copies the host's bytes at an offset, and gives their number. It is believed in nothing.
    pub fn read<S: Store>(
        &mut self,
        store: &S,
        range: Range<u64>,
        mut host: impl FnMut(u64, &mut [u8]) -> Result<usize, Fault<S::Error>>,
        mut deliver: impl FnMut(&[u8]) -> bool,
    ) -> Result<(), Fault<S::Error>> {
        let Range { start: mut next, end } = range.start..range.end.min(self.content.size);
        let mut hand_over = |next: &mut u64, offset: u64, bytes: &[u8]| {
            let part = &bytes[(*next - offset) as usize..bytes.len().min((end - offset) as usize)];
            *next += part.len() as u64;
            deliver(part)
        };
        let (offset, kept) = &self.chunk;
        if next < end && (*offset..offset + kept.len() as u64).contains(&next) && !hand_over(&mut next, *offset, kept) {
            return Ok(());
        }
        let mut batch = Vec::new();
        while next < end {
            let first = next / CHUNK as u64;
            let offset = first * CHUNK as u64;
            let stop = (end.div_ceil(CHUNK as u64).min(first + BATCH) * CHUNK as u64).min(self.content.size);
            let len = (stop - offset) as usize;
            // One byte more shows a file that has grown.
            batch.resize(len + usize::from(stop == self.content.size), 0);
            if host(offset, &mut batch)? != len {
                return Err(Fault::File);
            }
            for (number, chunk) in (first..).zip(batch[..len].chunks(CHUNK)) {
                if store.digest(chunk) != self.hash(store, 0, number)? {
                    return Err(Fault::File);
                }
            }
            if !hand_over(&mut next, offset, &batch[..len]) {
                break;
            }
            if next == end && end < stop {
                let last = (len - 1) / CHUNK * CHUNK;
                self.chunk = (offset + last as u64, batch[last..len].into());
            }
        }
        Ok(())
    }

    /// The verified hash at `index` of `level`.
    fn hash<S: Store>(&mut self, store: &S, level: usize, index: u64) -> Result<Hash, Fault<S::Error>> {
        const HASH: u64 = size_of::<Hash>() as u64;
        let (mut start, mut count) = (self.content.levels, self.content.size.div_ceil(CHUNK as u64));
        for _ in 0..level {
            (start, count) = (start + count * HASH, count.div_ceil(GROUP as u64));
        }
        if count == 1 {
            return Ok(self.content.root);
        }
        let (number, within) = (index / GROUP as u64, index as usize % GROUP);
        self.groups.resize(self.groups.len().max(level + 1), None);
        let group = match self.groups[level].take() {
            Some((kept, group)) if kept == number => group,
            _ => {
                let first = number * GROUP as u64;
                let len = ((count - first).min(GROUP as u64) * HASH) as u32;
                let hash = self.hash(store, level + 1, number)?;
                fetch_verified(store, &Link { offset: start + first * HASH, len, hash })?
            }
        };
        Ok(self.groups[level].insert((number, group)).1.as_chunks().0[within])
    }
}
