//! Rewriting system call sites that trap often, so that they jump to the libOS.
//!
//! One instruction before the `syscall` becomes a jump to a trampoline. That runs a copy of the instructions up to
//! the `syscall`, and enters the libOS with the address after it. The `syscall` stays, so a jump straight to it
//! still traps, and since only one instruction changes, no thread can be in the middle of the patch.

mod copies;
mod patch;
mod plan;

use crate::errno::{Errno, Result};
use crate::guest::{self, GuestPtr};
use crate::host;
use crate::memory::{Label, Origin, Placement, Region, Request, Space, Traits, page_floor};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use copies::MappedCopy;
use pal_abi::{PAGE_SIZE, PageChange, Protection, Range};
use patch::{Patch, PatchSet, TRAMPOLINE_LEN};

/// A rewrite costs about as much as this many traps.
const TRAPS_BEFORE_REWRITE: u8 = 16;
/// Code that is generated anew could otherwise fill the table of counts.
const MAX_SITES: usize = 1 << 14;
/// How far a trampoline may be from its site: well within the reach of a 32-bit displacement.
const REACH: usize = 1 << 30;
const CODE: Protection = Protection::READ.union(Protection::EXECUTE);

#[derive(Default)]
pub struct Patches {
    traps: BTreeMap<usize, u8>,
    /// Those that were written to this program's pages.
    own: PatchSet,
    /// The unused end of each page of trampolines.
    spare: Vec<Range>,
    copies: Vec<MappedCopy>,
    programs_of_children: u32,
}

impl Patches {
    /// Where a thread at `address` would be if nothing were rewritten. It can be resumed there.
    pub fn original_address(&self, address: usize) -> usize {
        let in_copy = || self.copies.iter().find_map(|copy| copy.original_address(address));
        self.own.original_address(address).or_else(in_copy).unwrap_or(address)
    }
}

/// Generated code may be read back, moved or changed by its generator at any time.
fn is_fixed_code(region: &Region) -> bool {
    matches!(region.origin, Origin::File(..)) && region.protection == CODE && !region.traits.contains(Traits::SHARED)
}

impl Space {
    /// Counts a trap of the `syscall` at `site`, and rewrites the site once that is worth it.
    pub fn note_trap(&mut self, site: usize) {
        if self.patches.traps.len() == MAX_SITES {
            self.patches.traps.clear();
        }
        let together = host::keep_together();
        let traps = self.patches.traps.entry(site).or_default();
        drop(together);
        *traps = traps.saturating_add(1);
        if *traps == TRAPS_BEFORE_REWRITE {
            // A site that can't be rewritten goes on trapping.
            let _ = self.rewrite(site);
        }
    }

    fn rewrite(&mut self, site: usize) -> Result<()> {
        let region = self.regions.at(site).filter(|region| is_fixed_code(region)).ok_or(Errno::EPERM)?;
        let window = patch::window(region.range, site);
        let code: Vec<u8> = GuestPtr::new(window.start).read_array(window.len())?;
        let patch = Patch::plan(&code, window.start, site, &self.patches.own).ok_or(Errno::ENOEXEC)?;
        let trampoline = self.allocate_trampoline(site)?;
        // Until the last edit, no thread can reach the others.
        patch.edits(trampoline).iter().try_for_each(|(address, bytes)| write_code(*address, bytes))?;
        self.patches.own.insert(trampoline, patch);
        Ok(())
    }

    fn allocate_trampoline(&mut self, site: usize) -> Result<usize> {
        let usable = |spare: &Range| !spare.is_empty() && spare.start.abs_diff(site) < REACH;
        if !self.patches.spare.iter().any(usable) {
            let below = Range { start: page_floor(site.saturating_sub(REACH / 2)), end: page_floor(site) };
            let page = self.regions.find_room_in(PAGE_SIZE, below.intersection(host::start().guest_range));
            let placement = Placement::Exactly(page.ok_or(Errno::ENOMEM)?);
            let page = self.map(Request::zeros(placement, PAGE_SIZE, CODE, Label::Trampolines))?;
            self.patches.spare.push(Range::at(page, PAGE_SIZE));
        }
        let spare = self.patches.spare.iter_mut().find(|spare| usable(spare)).ok_or(Errno::ENOMEM)?;
        spare.start += TRAMPOLINE_LEN;
        Ok(spare.start - TRAMPOLINE_LEN)
    }

    /// Puts the guest's own code back wherever a patch depends on `range`, which is about to change.
    pub fn undo_patches(&mut self, range: Range) -> Result<()> {
        if !self.regions.overlapping(range).any(|region| region.protection == CODE) {
            return Ok(());
        }
        let Patches { traps, own, spare, copies, .. } = &mut self.patches;
        copies.iter_mut().for_each(|copy| copy.hand_over(range, own));
        traps.retain(|site, _| !range.contains(*site));
        spare.retain(|spare| !range.contains(spare.end - 1));
        own.remove_depending_on(range, |patch| {
            traps.remove(&patch.site());
            patch.undoing().try_for_each(|(address, bytes)| write_code(address, bytes))
        })?;
        copies.iter_mut().try_for_each(|copy| copy.withdraw_from(range))?;
        copies.retain(|copy| !copy.is_withdrawn());
        Ok(())
    }
}

/// The pages can't run while they change. A thread that tries faults, waits for the address space's lock, sees
/// that it had the right after all, and goes on with the new code.
fn write_code(address: usize, bytes: &[u8]) -> Result<()> {
    let pages = Range { start: page_floor(address), end: (address + bytes.len()).next_multiple_of(PAGE_SIZE) };
    host::change_pages(pages, PageChange::Protect(Protection::READ | Protection::WRITE))?;
    let written = guest::write_bytes(address, bytes);
    host::change_pages(pages, PageChange::Protect(CODE)).and(written)
}
