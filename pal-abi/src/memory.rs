//! Address ranges and what fills them.

use bitflags::bitflags;
use serde::{Deserialize, Serialize};

/// The unit of mapping and protection.
pub const PAGE_SIZE: usize = 4096;

/// The addresses from `start` up to, and not including, `end`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Range {
    /// The first address.
    pub start: usize,
    /// The address after the last.
    pub end: usize,
}

impl Range {
    /// `len` bytes from `start`.
    pub const fn at(start: usize, len: usize) -> Self {
        Self { start, end: start + len }
    }

    /// Its length in bytes.
    pub const fn len(&self) -> usize {
        self.end - self.start
    }

    /// Whether it has no bytes.
    pub const fn is_empty(&self) -> bool {
        self.start >= self.end
    }

    /// Whether `address` is in it.
    pub const fn contains(&self, address: usize) -> bool {
        self.start <= address && address < self.end
    }

    /// What it has in common with `other`, which may be empty.
    pub fn intersection(&self, other: Self) -> Self {
        let start = self.start.max(other.start);
        Self { start, end: self.end.min(other.end).max(start) }
    }

    /// Whether it has anything in common with `other`.
    pub fn overlaps(&self, other: Self) -> bool {
        !self.intersection(other).is_empty()
    }
}

bitflags! {
    /// What may be done with a page. One that can be written or run can also be read.
    #[repr(transparent)]
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
    pub struct Protection: u32 {
        /// Reading.
        const READ = 1;
        /// Writing.
        const WRITE = 1 << 1;
        /// Running.
        const EXECUTE = 1 << 2;
    }

    /// Options of a [`Mapping`].
    #[repr(transparent)]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct MapFlags: u32 {
        /// Writes reach the file, and the same memory in copies of this picoprocess. Needs
        /// [`Capabilities::SHARED_MEMORY`](crate::Capabilities::SHARED_MEMORY).
        const SHARED = 1;
        /// A hint: most of it will stay untouched, so set no memory aside.
        const SPARSE = 1 << 1;
        /// A hint: all of it will be touched soon.
        const POPULATE = 1 << 2;
    }
}

/// Where and how to map.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Mapping {
    /// The pages.
    pub range: Range,
    /// Their rights.
    pub protection: Protection,
    /// Options.
    pub flags: MapFlags,
}

/// A request to [`Host::virt_mem_alloc`](crate::Host::virt_mem_alloc).
#[repr(C, u32)]
#[derive(Clone, Copy, Debug)]
pub enum Allocation {
    /// Pages of zeros.
    Zeroed(Mapping),
    /// Move the pages of the first range, which are alike and of one origin, to the second. That starts at the
    /// same address or lies apart; if it is longer, the mapping goes on with more zeros or more of its file. An
    /// empty first range in a shared mapping makes a second view of it. Needs
    /// [`Capabilities::REMAP`](crate::Capabilities::REMAP).
    Move(Range, Range),
}

/// A request to [`Host::virt_mem_protect`](crate::Host::virt_mem_protect).
#[repr(C, u32)]
#[derive(Clone, Copy, Debug)]
pub enum PageChange {
    /// New rights. `Denied` for writing a shared mapping of a stream that can't write.
    Protect(Protection),
    /// Forget private changes: the pages read as zeros, or as their file, again.
    Discard,
    /// The host may forget private zeroed pages at any time before they are next written.
    MayDiscard,
    /// Make shared pages zeros for every user, and free their storage.
    Punch,
    /// A hint: the pages will be used soon.
    Prefetch,
    /// A hint: large pages would (true) or wouldn't (false) help.
    LargePages(bool),
}
