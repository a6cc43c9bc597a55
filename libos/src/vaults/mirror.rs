//! Files that are mapped shared.
//!
//! Such a file has a *mirror*: all its data, in the clear, in the ledger's memory, which every picoprocess maps. Reads
//! come from the mirror and writes go to both. What a mapping has changed is found by comparing the two, at a flush and
//! when the file is last closed.

use super::disk::{read_at, write_at};
use super::ledger::{MAX_MIRRORS, MIRROR_SPAN, Mirror, PAST_THE_END};
use super::turn::Turn;
use crate::host::bare;
use alloc::vec;
use pal_abi::{Error, Extent, Resize};
use vault::{BLOCK, Result};

const STRIDE: usize = 256 << 10;

fn start_of(place: usize) -> u64 {
    (place as u64 + 1) * MIRROR_SPAN
}

impl Turn<'_> {
    fn place_of(&self, inode: u64) -> Option<usize> {
        self.mirrors.iter().position(|mirror| mirror.inode == inode)
    }

    /// Where in the ledger the file's mirror is, if it has one.
    pub fn mirror_of(&self, inode: u64) -> Option<u64> {
        self.place_of(inode).map(start_of)
    }

    /// Gives the file a mirror, unless it has one.
    pub fn make_mirror(&mut self, inode: u64, may_change: bool) -> Result<u64> {
        let place = self.place_of(inode).or_else(|| self.place_of(0)).unwrap_or(self.mirrors.len());
        if place >= MAX_MIRRORS || self.vault.inode(inode)?.size > MIRROR_SPAN {
            return Err(Error::NoMemory.into());
        }
        let old = self.mirrors.get(place).copied().filter(|mirror| mirror.inode == inode);
        if old.is_none() {
            bare().stream_set_length(self.ledger.file(), &Resize::To(PAST_THE_END))?;
            self.clear(start_of(place), 0, MIRROR_SPAN)?;
            self.fill(inode, start_of(place))?;
        }
        let may_differ = u64::from(may_change) | old.map_or(0, |mirror| mirror.may_differ);
        self.mirrors.resize(self.mirrors.len().max(place + 1), Mirror { inode: 0, may_differ: 0 });
        self.mirrors[place] = Mirror { inode, may_differ };
        self.ledger.set_mirrors(self.mirrors)?;
        Ok(start_of(place))
    }

    fn fill(&mut self, inode: u64, start: u64) -> Result<()> {
        let mut at = start;
        let mut take = |piece: &[u8]| {
            at += piece.len() as u64;
            // A hole needs no memory.
            if piece.iter().all(|byte| *byte == 0) {
                Ok(())
            } else {
                write_at(self.ledger.file(), at - piece.len() as u64, piece)
            }
        };
        self.vault.read(inode, 0, usize::MAX, &mut take).map(drop)
    }

    /// Makes a part of the mirror at `start` zeros.
    pub fn clear(&self, start: u64, from: u64, to: u64) -> Result<()> {
        let extent = Extent { offset: start + from.min(MIRROR_SPAN), len: to.min(MIRROR_SPAN).saturating_sub(from) };
        Ok(if extent.len == 0 { Ok(()) } else { bare().stream_set_length(self.ledger.file(), &Resize::Punch(extent)) }?)
    }

    /// Stores what mappings have changed of a file.
    pub fn write_back(&mut self, inode: u64) -> Result<()> {
        let Some(place) = self.place_of(inode).filter(|place| self.mirrors[*place].may_differ != 0) else {
            return Ok(());
        };
        let (size, mut mapped, mut stored) = (self.vault.inode(inode)?.size, vec![0; STRIDE], vec![]);
        for offset in (0..size).step_by(STRIDE) {
            stored.clear();
            let len = self.vault.read(inode, offset, STRIDE, &mut |piece| {
                stored.extend_from_slice(piece);
                Ok(())
            })?;
            read_at(self.ledger.file(), start_of(place) + offset, &mut mapped[..len])?;
            let differs = |at: &usize| mapped[*at..len.min(at + BLOCK)] != stored[*at..len.min(at + BLOCK)];
            let mut blocks = (0..len).step_by(BLOCK);
            while let Some(first) = blocks.find(differs) {
                let mut changed = &mapped[first..blocks.find(|at| !differs(at)).unwrap_or(len)];
                let end = offset + (first + changed.len()) as u64;
                while !changed.is_empty() {
                    let mut supply = |at, part: &mut [u8]| {
                        part.copy_from_slice(&changed[at..][..part.len()]);
                        Ok(())
                    };
                    changed =
                        &changed[self.vault.write(inode, end - changed.len() as u64, changed.len(), &mut supply)?..];
                }
            }
        }
        Ok(())
    }

    pub fn write_back_all(&mut self) -> Result<()> {
        self.mirrors
            .clone()
            .iter()
            .filter(|mirror| mirror.inode != 0)
            .try_for_each(|mirror| self.write_back(mirror.inode))
    }

    /// For a file that nobody has open or mapped.
    pub fn retire_mirror(&mut self, inode: u64) -> Result<()> {
        let Some(place) = self.place_of(inode) else { return Ok(()) };
        if self.vault.inode(inode)?.links != 0 {
            self.write_back(inode)?;
        }
        self.mirrors[place].inode = 0;
        self.ledger.set_mirrors(self.mirrors)?;
        self.clear(start_of(place), 0, MIRROR_SPAN)
    }
}
