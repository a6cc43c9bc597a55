//! The free blocks.

use crate::format::{FROZEN, Pointer};
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// Blocks in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub start: u64,
    pub len: u64,
}

impl From<&Pointer> for Run {
    fn from(pointer: &Pointer) -> Self {
        Self { start: pointer.block.get(), len: pointer.blocks.get().into() }
    }
}

impl Run {
    /// An image's blocks are never used again.
    pub fn can_be_freed(&self) -> bool {
        self.len != 0 && self.start < FROZEN
    }
}

/// Holes, no two of which touch, and all from `end` on.
#[derive(Clone, Default)]
pub struct Space {
    by_start: BTreeMap<u64, u64>,
    by_len: BTreeSet<(u64, u64)>,
    in_holes: u64,
    pub end: u64,
}

impl Space {
    pub fn new(holes: impl IntoIterator<Item = Run>, end: u64) -> Self {
        let mut space = Self { end, ..Self::default() };
        holes.into_iter().for_each(|hole| space.give(hole));
        space
    }

    pub fn holes(&self) -> Vec<Run> {
        self.by_start.iter().map(|(&start, &len)| Run { start, len }).collect()
    }

    pub fn in_holes(&self) -> u64 {
        self.in_holes
    }

    pub fn hole_count(&self) -> usize {
        self.by_start.len()
    }

    fn insert(&mut self, start: u64, end: u64) {
        if start < end {
            self.by_start.insert(start, end - start);
            self.by_len.insert((end - start, start));
            self.in_holes += end - start;
        }
    }

    /// Takes out the hole that `block` is in, and gives its bounds.
    fn remove_around(&mut self, block: u64) -> Option<(u64, u64)> {
        let (&start, &len) = self.by_start.range(..=block).next_back().filter(|(start, len)| block < *start + *len)?;
        self.by_start.remove(&start);
        self.by_len.remove(&(len, start));
        self.in_holes -= len;
        Some((start, start + len))
    }

    pub fn give(&mut self, run: Run) {
        if run.can_be_freed() {
            let start = self.remove_around(run.start.saturating_sub(1)).map_or(run.start, |before| before.0);
            let end = self.remove_around(run.start + run.len).map_or(run.start + run.len, |after| after.1);
            self.insert(start, end);
        }
    }

    /// Marks a run that [`Self::allocate`] once gave.
    pub fn take(&mut self, run: Run) {
        if let Some((start, end)) = self.remove_around(run.start) {
            self.insert(start, run.start);
            self.insert(run.start + run.len, end);
        }
        self.end = self.end.max(run.start + run.len);
    }

    /// Uses the smallest hole that fits, unless that would leave fewer than `reserve` blocks in holes.
    pub fn allocate(&mut self, len: u64, reserve: u64) -> Run {
        let hole = self.by_len.range((len, 0)..).next().filter(|_| self.in_holes >= len + reserve);
        let run = Run { start: hole.map_or(self.end, |hole| hole.1), len };
        self.take(run);
        run
    }

    /// Gives up what is free at the end, but for `reserve` blocks.
    pub fn trim(&mut self, reserve: u64) {
        if let Some((start, end)) = self.remove_around(self.end.saturating_sub(1)) {
            self.end = end.min(start + reserve.saturating_sub(self.in_holes));
            self.insert(start, self.end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holes_join_and_the_reserve_stays() {
        let mut space = Space::new([Run { start: 10, len: 2 }], 20);
        assert_eq!([space.allocate(1, 2).start, space.allocate(1, 1).start, space.allocate(2, 0).start], [20, 10, 21]);
        [(21, 2), (12, 8), (20, 1)].into_iter().for_each(|(start, len)| space.give(Run { start, len }));
        assert_eq!(space.holes(), [Run { start: 11, len: 12 }]);
        space.trim(3);
        assert_eq!((space.end, space.in_holes()), (14, 3));
    }
}
