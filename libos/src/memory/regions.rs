//! The record of what is mapped where. It never calls the host.

use crate::file::File;
use crate::fs::Location;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;
use bitflags::bitflags;
use pal_abi::{Protection, Range};

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
    pub struct Traits: u32 {
        const SHARED = 1;
        /// It can never be made writable.
        const READ_ONLY = 1 << 1;
        const GROWS_DOWN = 1 << 2;
        const LOCKED = 1 << 3;
        const SPARSE = 1 << 4;
        const SKIP_ON_FORK = 1 << 5;
        const WIPE_ON_FORK = 1 << 6;
        /// It is or was writable.
        const WRITTEN = 1 << 7;
        /// To the host, some of these zeros are a page store: it would discard or extend them as that.
        const STORED = 1 << 8;
    }
}

/// What private zeroed memory is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Label {
    None,
    Heap,
    Stack,
    Gate,
    /// Where rewritten sites jump to.
    Trampolines,
}

/// What mappings remember of a file, or of a piece of shared memory.
#[derive(Default)]
pub struct MappedFile {
    pub location: Option<Location>,
    pub device: u64,
    pub inode: u64,
    /// For shared zeros: tells them from all others. Else 0.
    pub serial: u64,
    /// Kept for shared mappings, and where a fork or a vault must map the file again. Else libraries hold no handle.
    pub open: Option<Arc<File>>,
    /// What holds shared zeros, where a fork must map them again.
    pub zeros: Option<crate::snapshot::Carried>,
}

#[derive(Clone)]
pub enum Origin {
    Zeros(Label),
    /// The file, and the offset of the region's first byte.
    File(Arc<MappedFile>, u64),
}

/// Neighbouring pages that are alike.
#[derive(Clone)]
pub struct Region {
    pub range: Range,
    pub protection: Protection,
    pub traits: Traits,
    pub origin: Origin,
}

impl Region {
    /// The same mapping over `range`, which starts inside it or at its end.
    pub fn over(&self, range: Range) -> Self {
        let mut part = Self { range, ..self.clone() };
        if let Origin::File(_, offset) = &mut part.origin {
            *offset += (range.start - self.range.start) as u64;
        }
        part
    }

    pub fn has_label(&self, label: Label) -> bool {
        matches!(self.origin, Origin::Zeros(own) if own == label)
    }

    fn is_continued_by(&self, next: &Self) -> bool {
        let same_origin = match (&self.origin, &next.origin) {
            (Origin::Zeros(label), Origin::Zeros(next)) => label == next,
            (Origin::File(file, offset), Origin::File(next_file, next_offset)) => {
                Arc::ptr_eq(file, next_file) && offset + self.range.len() as u64 == *next_offset
            }
            _ => false,
        };
        same_origin
            && (self.range.end, self.protection, self.traits) == (next.range.start, next.protection, next.traits)
    }
}

#[derive(Default)]
pub struct Regions {
    by_start: BTreeMap<usize, Region>,
    /// Where mappings go unless the guest says otherwise.
    arena: Range,
    /// The arena's free ranges, as length and start, so that finding room doesn't slow with many regions.
    gaps: BTreeSet<(usize, usize)>,
    total: usize,
}

impl Regions {
    pub fn new(arena: Range) -> Self {
        Self { arena, gaps: [(arena.len(), arena.start)].into(), ..Self::default() }
    }

    pub fn arena(&self) -> Range {
        self.arena
    }

    /// The bytes mapped.
    pub fn total(&self) -> usize {
        self.total
    }

    pub fn iter(&self) -> impl Iterator<Item = &Region> {
        self.by_start.values()
    }

    /// The bytes in the regions that pass `test`.
    pub fn measure(&self, test: impl Fn(&Region) -> bool) -> usize {
        self.iter().filter(|region| test(region)).map(|region| region.range.len()).sum()
    }

    /// The last region that starts below `address`.
    pub fn before(&self, address: usize) -> Option<&Region> {
        self.by_start.range(..address).next_back().map(|(_, region)| region)
    }

    /// The first region that starts at or above `address`.
    pub fn after(&self, address: usize) -> Option<&Region> {
        self.by_start.range(address..).next().map(|(_, region)| region)
    }

    pub fn at(&self, address: usize) -> Option<&Region> {
        self.before(address.saturating_add(1)).filter(|region| region.range.contains(address))
    }

    pub fn is_free(&self, range: Range) -> bool {
        self.before(range.end).is_none_or(|region| region.range.end <= range.start)
    }

    /// The regions that have pages in `range`, from the highest down.
    pub fn overlapping(&self, range: Range) -> impl Iterator<Item = &Region> {
        let below = self.by_start.range(..range.end).rev().map(|(_, region)| region);
        below.take_while(move |region| region.range.overlaps(range))
    }

    /// The regions in `range`, cut to it.
    pub fn parts(&self, range: Range) -> Vec<Region> {
        let mut parts: Vec<_> = self.overlapping(range).map(|it| it.over(it.range.intersection(range))).collect();
        parts.reverse();
        parts
    }

    /// Room in the arena: the top of the smallest gap that is sure to do.
    pub fn find_room(&self, len: usize, alignment: usize) -> Option<usize> {
        let needed = len.checked_add(alignment - pal_abi::PAGE_SIZE)?;
        let (gap_len, start) = self.gaps.range((needed, 0)..).next()?;
        Some((start + gap_len - len) & !(alignment - 1))
    }

    /// The highest room in `window`.
    pub fn find_room_in(&self, len: usize, window: Range) -> Option<usize> {
        let mut top = window.end;
        for (_, region) in self.by_start.range(..window.end).rev() {
            if top.saturating_sub(region.range.end) >= len || top <= window.start {
                break;
            }
            top = region.range.start;
        }
        top.checked_sub(len).filter(|start| *start >= window.start)
    }

    /// Puts `region` in place of whatever is in its range.
    pub fn insert(&mut self, mut region: Region) {
        self.remove(region.range);
        self.note_gaps(region.range, true);
        self.total += region.range.len();
        if let Some(next) = self.by_start.get(&region.range.end).filter(|next| region.is_continued_by(next)) {
            let next = next.range;
            self.by_start.remove(&next.start);
            region.range.end = next.end;
        }
        match self.by_start.range_mut(..region.range.start).next_back() {
            Some((_, previous)) if previous.is_continued_by(&region) => previous.range.end = region.range.end,
            _ => drop(self.by_start.insert(region.range.start, region)),
        }
    }

    pub fn remove(&mut self, range: Range) {
        while let Some(whole) = self.before(range.end).map(|region| region.range).filter(|whole| whole.overlaps(range))
        {
            let Some(region) = self.by_start.remove(&whole.start) else { return };
            let cut = whole.intersection(range);
            for kept in [Range { end: cut.start, ..whole }, Range { start: cut.end, ..whole }] {
                if !kept.is_empty() {
                    self.by_start.insert(kept.start, region.over(kept));
                }
            }
            self.note_gaps(cut, false);
            self.total -= cut.len();
        }
    }

    /// Keeps `gaps` true as `range`, which no region now holds, is taken or given back.
    fn note_gaps(&mut self, range: Range, taken: bool) {
        let start = self.before(range.start).map_or(0, |region| region.range.end);
        let end = self.after(range.end).map_or(usize::MAX, |region| region.range.start);
        let whole = [Range { start, end }];
        let sides = [Range { start, end: range.start }, Range { start: range.end, end }];
        let (old, new): (&[Range], &[Range]) = if taken { (&whole, &sides) } else { (&sides, &whole) };
        let arena = self.arena;
        let key =
            |gap: &Range| Some(gap.intersection(arena)).filter(|gap| !gap.is_empty()).map(|gap| (gap.len(), gap.start));
        for gap in old.iter().filter_map(key) {
            self.gaps.remove(&gap);
        }
        self.gaps.extend(new.iter().filter_map(key));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use pal_abi::PAGE_SIZE;

    /// Random changes, against an array with one entry for each page.
    #[test]
    fn the_record_follows_a_simple_model() {
        const PAGES: usize = 64;
        let span = |start: usize, end: usize| Range { start: start * PAGE_SIZE, end: end * PAGE_SIZE };
        let mut regions = Regions::new(span(8, 56));
        let mut model = [None; PAGES];
        let mut seed = 1u64;
        let mut random = |limit: usize| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (seed >> 33) as usize % limit
        };
        for _ in 0..5000 {
            let start = random(PAGES);
            let end = PAGES.min(start + 1 + random(9));
            let protection = [None, Some(Protection::READ), Some(Protection::WRITE)][random(3)];
            let (range, origin) = (span(start, end), Origin::Zeros(Label::None));
            match protection {
                Some(protection) => regions.insert(Region { range, protection, traits: Traits::empty(), origin }),
                None => regions.remove(range),
            }
            model[start..end].fill(protection);

            assert!((0..PAGES).all(|page| regions.at(page * PAGE_SIZE).map(|region| region.protection) == model[page]));
            assert_eq!(regions.iter().count(), model.chunk_by(|a, b| a == b).filter(|run| run[0].is_some()).count());
            assert_eq!(regions.total(), model.iter().flatten().count() * PAGE_SIZE);
            let wanted = 1 + random(6);
            let highest = (8..=56 - wanted).rfind(|page| model[*page..page + wanted].iter().all(Option::is_none));
            assert_eq!(regions.find_room_in(wanted * PAGE_SIZE, span(8, 56)), highest.map(|page| page * PAGE_SIZE));
            let room = regions.find_room(wanted * PAGE_SIZE, PAGE_SIZE);
            assert_eq!(room.is_some(), highest.is_some());
            assert!(room.is_none_or(|start| regions.is_free(Range::at(start, wanted * PAGE_SIZE))));
        }
    }
}
