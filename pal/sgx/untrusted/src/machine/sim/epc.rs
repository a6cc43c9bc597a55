//! What the processor and the kernel know of each page.
//!
//! The backing memory always has the rights that both the processor's map and the page tables allow.

use super::Backing;
use pal_abi::{Protection, Range};
use sgx_layout::Spans;
use sgx_layout::arch::leaf::{EACCEPT, EACCEPTCOPY};
use sgx_layout::arch::page::*;

const READ: u64 = 1;
const READ_WRITE: u64 = 3;

/// The leaves' own error codes.
pub const ATTRIBUTES_MISMATCH: u32 = 19;
pub const NOT_MODIFIABLE: u32 = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Page {
    /// Its entry in the EPCM, as SECINFO flags. 0 if there is no page.
    pub flags: u64,
    /// The most rights that the driver will map it with.
    pub ceiling: u64,
    /// The rights of the mapping that it lies in, if any.
    pub mapped: Option<u64>,
}

impl Page {
    /// A regular page with no change waiting to be accepted, but perhaps one of its rights.
    pub fn is_settled(self) -> bool {
        self.flags & (TYPE | PENDING | MODIFIED) == REGULAR
    }

    pub fn usable_rights(self) -> u64 {
        if self.is_settled() { self.flags & self.mapped.unwrap_or(0) } else { 0 }
    }
}

/// How a leaf can go wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// It gives this code.
    Code(u32),
    GeneralFault,
    PageFault,
}

pub struct Epc {
    pages: Spans<Page>,
    backing: &'static dyn Backing,
    edmm: bool,
}

impl Epc {
    pub fn new(backing: &'static dyn Backing, edmm: bool) -> Self {
        Self { pages: Spans::EMPTY, backing, edmm }
    }

    pub fn all(&self, range: Range, test: impl Fn(Page) -> bool) -> bool {
        self.pages.parts(range).into_iter().all(|(_, page)| test(page))
    }

    /// Applies `change` to each page in turn. If it fails, gives the address of that page too.
    pub fn change<E>(&mut self, range: Range, change: impl Fn(Page) -> Result<Page, E>) -> Result<(), (usize, E)> {
        for (part, old) in self.pages.parts(range) {
            let new = change(old).map_err(|error| (part.start, error))?;
            self.pages.set(part, new);
            if new.usable_rights() != old.usable_rights() {
                let rights = Protection::from_bits_truncate(new.usable_rights() as u32);
                self.backing.protect(part, rights).expect("the host has mappings to spare; raise vm.max_map_count");
            }
            if new.flags == 0 && old.flags != 0 {
                self.backing.discard(part).expect("the pages are mapped");
            }
        }
        Ok(())
    }

    /// EACCEPT, EMODPE or EACCEPTCOPY, with these SECINFO flags. The last is left to copy.
    pub fn apply(&mut self, leaf: u32, flags: u64, range: Range) -> Result<(), (usize, Failure)> {
        let is_legal = match leaf {
            EACCEPT => [REGULAR | PENDING, REGULAR | RESTRICTED, TRIMMED | MODIFIED].contains(&(flags & !RIGHTS)),
            EACCEPTCOPY => flags & !RIGHTS == REGULAR,
            _ => flags & !(RIGHTS | TYPE) == 0,
        };
        if !self.edmm || !is_legal || flags & READ_WRITE == READ_WRITE & !READ {
            return Err((range.start, Failure::GeneralFault));
        }
        self.change(range, |mut page| {
            if page.mapped.unwrap_or(0) == 0 {
                return Err(Failure::PageFault);
            }
            if page.flags == 0 {
                // The leaf faults, and the kernel answers with EAUG.
                page = Page { flags: REGULAR | PENDING | READ_WRITE, ceiling: RIGHTS, ..page };
            }
            let flags = match leaf {
                EACCEPT if (page.flags ^ flags) & !RESTRICTED == 0 => flags & (TYPE | RIGHTS),
                EACCEPTCOPY if page.flags & PENDING != 0 => flags,
                EACCEPT | EACCEPTCOPY => return Err(Failure::Code(ATTRIBUTES_MISMATCH)),
                _ if page.is_settled() => page.flags | flags & RIGHTS,
                _ => return Err(Failure::PageFault),
            };
            Ok(Page { flags, ..page })
        })
    }
}
