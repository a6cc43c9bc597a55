//! The data of regular files.
//!
//! An *extent* is whole blocks that are sealed together, within one *window* of the file. What no extent covers is zeros,
//! and so is what one covers past the file's end.

use super::names::BATCH;
use super::{Inode, KEY_PREFIX, Kind, MAX_SIZE, Vault, Work, key, number, work_on};
use crate::format::{MAX_RUN, Pointer};
use crate::seal::Purpose;
use crate::store::Store;
use crate::{BLOCK, Disk, Error, Result};
use alloc::vec::Vec;
use core::ops::Range;
use pal_abi::Error::{FileTooLarge, NothingThere};
use zerocopy::IntoBytes;

const WINDOW: u64 = MAX_RUN as u64;
/// The most of a write that is one transaction. Its bytes stay in the processor's cache from the copy to the host.
const STRIDE: u64 = 4 * WINDOW;
const BLOCK_LEN: u64 = BLOCK as u64;

/// Fills a buffer with the caller's bytes, from an offset in those.
pub type Supply<'a> = &'a mut dyn FnMut(usize, &mut [u8]) -> pal_abi::Result<()>;

#[derive(Clone, Copy)]
struct Extent {
    start: u64,
    pointer: Pointer,
}

impl Extent {
    fn end(&self) -> u64 {
        self.start + self.pointer.len() as u64
    }
}

#[derive(Default)]
pub struct Buffers {
    /// The extent that was read last, in the clear. A pointer has one content for good, so this is never stale.
    last: Option<Pointer>,
    content: Vec<u8>,
    outgoing: Vec<u8>,
}

impl Buffers {
    fn content_of(&mut self, store: &mut Store<impl Disk>, pointer: &Pointer) -> Result<&[u8]> {
        if self.last.take() != Some(*pointer) {
            self.content.resize(pointer.len(), 0);
            store.blocks.read(pointer, Purpose::Data, &mut self.content)?;
        }
        self.last = Some(*pointer);
        Ok(&self.content)
    }
}

fn floor(offset: u64, unit: u64) -> u64 {
    offset - offset % unit
}

fn extent_key(inode: u64, start: u64) -> Vec<u8> {
    key(inode, Kind::Extent, &start.to_be_bytes())
}

/// The first of the extents that overlap `range`. There are fewer than `BATCH` only if those are all.
fn extents(store: &mut Store<impl Disk>, inode: u64, range: Range<u64>) -> Result<Vec<Extent>> {
    let (from, to) = (extent_key(inode, floor(range.start, WINDOW)), extent_key(inode, range.end));
    let (mut extents, mut last_end) = (Vec::new(), 0);
    for (key, value) in store.scan(&from, &to, BATCH + (WINDOW / BLOCK_LEN) as usize)? {
        let extent = Extent { start: number(&key[KEY_PREFIX..])?, pointer: Pointer::parse(&value)? };
        if !(last_end..MAX_SIZE).contains(&extent.start) || extent.end() > floor(extent.start, WINDOW) + WINDOW {
            return Err(Error::Damaged);
        }
        last_end = extent.end();
        extents.extend((extent.end() > range.start).then_some(extent));
    }
    Ok(extents)
}

impl<D: Disk> Work<'_, D> {
    fn drop_extent(&mut self, inode: u64, file: &mut Inode, extent: &Extent) {
        self.change.remove(extent_key(inode, extent.start));
        self.change.freed.push((&extent.pointer).into());
        file.stored = file.stored.saturating_sub(extent.pointer.len() as u64);
    }

    /// Puts new bytes in `range`, which is within one stride. All extents that it touches are written anew.
    fn overwrite(&mut self, buffers: &mut Buffers, inode: u64, range: Range<u64>, supply: Supply<'_>) -> Result<Inode> {
        let mut file = self.inode(inode)?;
        let blocks = floor(range.start, BLOCK_LEN)..range.end.next_multiple_of(BLOCK_LEN);
        let old = extents(self.store, inode, blocks.clone())?;
        let start = old.first().map_or(blocks.start, |first| first.start.min(blocks.start));
        let end = old.last().map_or(blocks.end, |last| last.end().max(blocks.end));
        let within = |range: Range<u64>| (range.start - start) as usize..(range.end - start) as usize;
        let mut outgoing = core::mem::take(&mut buffers.outgoing);
        outgoing.resize(outgoing.len().max(within(start..end).end), 0);
        [start..range.start, range.end..end].into_iter().for_each(|edge| outgoing[within(edge)].fill(0));
        for extent in &old {
            if extent.start < range.start || extent.end() > range.end {
                outgoing[within(extent.start..extent.end())]
                    .copy_from_slice(buffers.content_of(self.store, &extent.pointer)?);
            }
            self.drop_extent(inode, &mut file, extent);
        }
        supply(0, &mut outgoing[within(range)])?;

        // What was only in the way is cut off, so that the next write to these blocks is no larger than this one.
        let windows = (floor(blocks.start, WINDOW) + WINDOW..blocks.end).step_by(WINDOW as usize);
        let mut cuts: Vec<_> = [start, blocks.start].into_iter().chain(windows).chain([blocks.end, end]).collect();
        cuts.dedup();
        let lengths: Vec<_> = cuts.windows(2).map(|piece| (piece[1] - piece[0]) as usize).collect();
        for (start, pointer) in cuts.iter().zip(self.store.write_data(self.change, &mut outgoing, &lengths)?) {
            self.change.put(extent_key(inode, *start), pointer.as_bytes());
        }
        buffers.outgoing = outgoing;
        Ok(Inode { stored: file.stored + (end - start), modified: self.now, ..file })
    }

    /// Makes the bytes from `range.start` zeros, as far as the extent that is there goes.
    fn clear(&mut self, buffers: &mut Buffers, inode: u64, range: Range<u64>) -> Result<Inode> {
        match extents(self.store, inode, range.start..range.start + 1)?.first() {
            Some(extent) if extent.start < range.start || extent.end() > range.end => {
                let part = range.start..range.end.min(extent.end());
                self.overwrite(buffers, inode, part, &mut |_, bytes| {
                    bytes.fill(0);
                    Ok(())
                })
            }
            _ => self.inode(inode),
        }
    }
}

impl<D: Disk> Vault<D> {
    /// Shows `take` up to `len` bytes from `offset`, in pieces and in order. Gives their number.
    pub fn read(
        &mut self,
        inode: u64,
        offset: u64,
        len: usize,
        take: &mut dyn FnMut(&[u8]) -> pal_abi::Result<()>,
    ) -> Result<usize> {
        static ZEROS: [u8; BLOCK] = [0; BLOCK];
        let (mut at, end) = (offset, offset.saturating_add(len as u64).min(self.inode(inode)?.size));
        while at < end {
            let extents = extents(&mut self.store, inode, at..end)?;
            for extent in extents.iter().map(Some).chain((extents.len() < BATCH).then_some(None)) {
                let hole_end = extent.map_or(end, |extent| extent.start);
                while at < hole_end {
                    let len = (hole_end - at).min(BLOCK_LEN);
                    take(&ZEROS[..len as usize])?;
                    at += len;
                }
                if let Some(extent) = extent {
                    let part = (at - extent.start) as usize..(end.min(extent.end()) - extent.start) as usize;
                    at += part.len() as u64;
                    take(&self.buffers.content_of(&mut self.store, &extent.pointer)?[part])?;
                }
            }
        }
        Ok((at - offset) as usize)
    }

    /// Writes `len` bytes at `offset`. Gives how many, which is fewer only if the rest would fail.
    pub fn write(&mut self, inode: u64, offset: u64, len: usize, supply: Supply<'_>) -> Result<usize> {
        let end = offset.checked_add(len as u64).filter(|end| *end <= MAX_SIZE).ok_or(FileTooLarge)?;
        let mut at = offset;
        while at < end {
            let part = at..end.min(floor(at, WINDOW) + STRIDE);
            let outcome = work_on(&mut self.store, |work| {
                let mut supply = |_, bytes: &mut [u8]| supply((at - offset) as usize, bytes);
                let file = work.overwrite(&mut self.buffers, inode, part.clone(), &mut supply)?;
                work.put_inode(inode, Inode { size: file.size.max(part.end), ..file });
                Ok(())
            });
            match outcome {
                Ok(()) => at = part.end,
                Err(error) if at == offset => return Err(error),
                Err(_) => break,
            }
        }
        Ok((at - offset) as usize)
    }

    /// Frees the extents that lie wholly between two offsets.
    pub(super) fn punch_extents(&mut self, inode: u64, mut from: u64, to: u64) -> Result<()> {
        while from < to {
            from = self.work(|work| {
                let (mut file, found) = (work.inode(inode)?, extents(work.store, inode, from..to)?);
                for extent in found.iter().filter(|extent| extent.start >= from && extent.end() <= to) {
                    work.drop_extent(inode, &mut file, extent);
                    work.put_inode(inode, file);
                }
                Ok(found.last().filter(|_| found.len() >= BATCH).map_or(to, Extent::end))
            })?;
        }
        Ok(())
    }

    /// Makes a part of a file zeros, and frees what of it is whole blocks.
    pub fn punch(&mut self, inode: u64, from: u64, to: u64) -> Result<()> {
        // The extents at the two ends are cut in two by being cleared, unless they lie inside.
        let last =
            extents(&mut self.store, inode, to.saturating_sub(1)..to)?.first().map(|extent| extent.start.max(from));
        for start in [from].into_iter().chain(last).filter(|start| *start < to) {
            work_on(&mut self.store, |work| {
                let file = work.clear(&mut self.buffers, inode, start..to)?;
                work.put_inode(inode, Inode { modified: work.now, ..file });
                Ok(())
            })?;
        }
        self.punch_extents(inode, from, to)
    }

    /// A crash may leave the old length, with zeros past the new one.
    pub fn set_length(&mut self, inode: u64, size: u64) -> Result<()> {
        if size > MAX_SIZE {
            return Err(FileTooLarge.into());
        }
        if extents(&mut self.store, inode, size..u64::MAX)?.len() >= BATCH {
            self.punch_extents(inode, size, u64::MAX)?;
        }
        work_on(&mut self.store, |work| {
            let mut file = work.inode(inode)?;
            let mut found = extents(work.store, inode, size..u64::MAX)?;
            if let Some(cut) = found.first().copied().filter(|first| first.start < size) {
                found.remove(0);
                if size < file.size {
                    let mut kept =
                        self.buffers.content_of(work.store, &cut.pointer)?[..(size - cut.start) as usize].to_vec();
                    let len = kept.len().next_multiple_of(BLOCK);
                    kept.resize(len, 0);
                    work.drop_extent(inode, &mut file, &cut);
                    let pointers = work.store.write_data(work.change, &mut kept, &[len])?;
                    work.change.put(extent_key(inode, cut.start), pointers.as_bytes());
                    file.stored += len as u64;
                }
            }
            found.iter().for_each(|extent| work.drop_extent(inode, &mut file, extent));
            work.put_inode(inode, Inode { size, modified: work.now, ..file });
            Ok(())
        })
    }

    /// The first offset from `offset` on that is in data, or else in a hole. The end of a file is a hole.
    pub fn seek(&mut self, inode: u64, mut offset: u64, wants_data: bool) -> Result<u64> {
        let size = self.inode(inode)?.size;
        if offset >= size {
            return Err(NothingThere.into());
        }
        loop {
            let found = extents(&mut self.store, inode, offset..size)?;
            if wants_data {
                return Ok(found.first().ok_or(NothingThere)?.start.max(offset));
            }
            let start = offset;
            found.iter().for_each(|extent| offset = if extent.start <= offset { extent.end() } else { offset });
            if offset == start || offset >= size {
                return Ok(offset.min(size));
            }
        }
    }
}
