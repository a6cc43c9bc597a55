//! The hash tree over an image's blocks, as they are stored.
//!
//! Each *level* is blocks in a row, and holds the SHA-256 of each block of the level before. The first is the image's
//! body, and the last is one block.

use super::read_blocks;
use crate::{BLOCK, Disk, Error, Result};
use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use ring::digest::{SHA256, digest};
use zerocopy::FromBytes;

pub type Hash = [u8; 32];

const FAN_OUT: u64 = (BLOCK / size_of::<Hash>()) as u64;
/// They vouch for half a gigabyte.
const BLOCKS_KEPT: usize = 1024;

pub fn hash(bytes: &[u8]) -> Hash {
    Hash::read_from_bytes(digest(&SHA256, bytes).as_ref()).expect("it has 256 bits")
}

fn levels(blocks: u64) -> Vec<Range<u64>> {
    let above = |level: &Range<u64>| {
        let len = level.end - level.start;
        (len > 1).then(|| level.end..level.end + len.div_ceil(FAN_OUT))
    };
    core::iter::successors(Some(1..1 + blocks), above).collect()
}

/// Writes the levels above a body of so many blocks, and gives the hash of the last.
pub fn write(disk: &impl Disk, blocks: u64, progress: &dyn Fn(u64)) -> Result<Hash> {
    let (levels, mut below, mut hashes) = (levels(blocks), vec![0; FAN_OUT as usize * BLOCK], Vec::new());
    for (level, above) in levels.iter().zip(&levels[1..]) {
        for (first, place) in level.clone().step_by(FAN_OUT as usize).zip(above.clone()) {
            let below = &mut below[..FAN_OUT.min(level.end - first) as usize * BLOCK];
            read_blocks(disk, first, below)?;
            hashes = below.chunks(BLOCK).flat_map(hash).collect();
            hashes.resize(BLOCK, 0);
            disk.write(place * BLOCK as u64, &hashes)?;
            progress(below.len() as u64);
        }
    }
    Ok(hash(&hashes))
}

pub struct Hashes {
    levels: Vec<Range<u64>>,
    root: Hash,
    /// Blocks of hashes that have been checked, by their numbers.
    checked: BTreeMap<u64, Vec<u8>>,
}

impl Hashes {
    pub fn new(blocks: u64, root: Hash) -> Self {
        Self { levels: levels(blocks), root, checked: BTreeMap::new() }
    }

    /// The number of blocks in the file.
    pub fn end(&self) -> u64 {
        self.levels.last().map_or(1, |level| level.end)
    }

    /// Reads whole blocks, and checks the copy that it gives.
    pub fn read(&mut self, disk: &impl Disk, first: u64, buffer: &mut [u8]) -> Result<()> {
        read_blocks(disk, first, buffer)?;
        for (block, bytes) in (first..).zip(buffer.chunks(BLOCK)) {
            if hash(bytes) != self.expected(disk, block)? {
                return Err(Error::Damaged);
            }
        }
        Ok(())
    }

    fn expected(&mut self, disk: &impl Disk, block: u64) -> Result<Hash> {
        let level = self.levels.iter().position(|level| level.contains(&block)).ok_or(Error::Damaged)?;
        let Some(above) = self.levels.get(level + 1) else { return Ok(self.root) };
        let index = block - self.levels[level].start;
        let parent = above.start + index / FAN_OUT;
        if !self.checked.contains_key(&parent) {
            let mut bytes = vec![0; BLOCK];
            self.read(disk, parent, &mut bytes)?;
            if self.checked.len() >= BLOCKS_KEPT {
                self.checked.clear();
            }
            self.checked.insert(parent, bytes);
        }
        Ok(self.checked[&parent].as_chunks().0[(index % FAN_OUT) as usize])
    }
}
