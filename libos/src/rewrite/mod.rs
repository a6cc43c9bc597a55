//! Rewriting system call sites that trap often, so that they jump to the libOS.
//!
//! One instruction before the `syscall` becomes a jump to a trampoline. That runs a copy of the instructions up to
//! the `syscall`, and enters the libOS with the address after it. The `syscall` stays, so a jump straight to it
//! still traps, and since only one instruction changes, no thread can be in the middle of the patch.

mod plan;

use crate::cpu::{SYSCALL_LEN, gate};
use crate::errno::{Errno, Result, ensure};
use crate::guest::{self, GuestPtr};
use crate::host;
use crate::memory::{Label, Origin, Placement, Request, Space, Traits, page_floor};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use pal_abi::{PAGE_SIZE, PageChange, Protection, Range};
use plan::{JUMP_LEN, Plan};

/// A rewrite costs about as much as this many traps.
const TRAPS_BEFORE_REWRITE: u8 = 16;
/// Code that is generated anew could otherwise fill the table of counts.
const MAX_SITES: usize = 1 << 14;
const TRAMPOLINE_LEN: usize = 64;
/// How far a trampoline may be from its site: well within the reach of a 32-bit displacement.
const REACH: usize = 1 << 30;
const CODE: Protection = Protection::READ.union(Protection::EXECUTE);

const INT3: u8 = 0xcc;
/// `mov rax, 15`, as every C library starts its return from a signal handler.
const LOAD_SIGRETURN: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0];

struct Patch {
    /// The instructions that the trampoline has a copy of.
    copied: Range,
    /// Each address that was written, and what it held.
    replaced: Vec<(usize, Vec<u8>)>,
}

impl Patch {
    fn has_written(&self, range: Range) -> bool {
        self.replaced.iter().any(|(address, bytes)| range.overlaps(Range::at(*address, bytes.len())))
    }
}

#[derive(Default)]
pub struct Patches {
    traps: BTreeMap<usize, u8>,
    by_trampoline: BTreeMap<usize, Patch>,
    /// The unused end of each page of trampolines.
    spare: Vec<Range>,
}

impl Patches {
    /// Where a thread at `address` would be if nothing were rewritten. It can be resumed there.
    pub fn original_address(&self, address: usize) -> usize {
        let offset = address % TRAMPOLINE_LEN;
        self.by_trampoline
            .get(&(address - offset))
            .map_or(address, |Patch { copied, .. }| copied.end.min(copied.start + offset))
    }

    fn has_written(&self, range: Range) -> bool {
        self.by_trampoline.values().any(|patch| patch.has_written(range))
    }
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
        let region = self.regions.at(site).ok_or(Errno::EFAULT)?;
        // Generated code may be read back, moved or changed by its generator at any time.
        let is_fixed_code = matches!(region.origin, Origin::File(..)) && region.protection == CODE;
        ensure!(is_fixed_code && !region.traits.contains(Traits::SHARED), EPERM);
        let window = region.range.intersection(Range { start: site - plan::BEFORE, end: site + plan::AFTER });
        let code: Vec<u8> = GuestPtr::new(window.start).read_array(window.len())?;
        let Plan { replaced, padding } =
            plan::plan(&code, window.start, site, |padding| !self.patches.has_written(padding))
                .ok_or(Errno::ENOEXEC)?;
        let copied = Range { start: replaced.start, end: site };
        let bytes = |range: Range| &code[range.start - window.start..range.end - window.start];
        // musl's unaligned signal return has no unwinding tables, so unwinders know it by its bytes.
        ensure!(bytes(copied) != LOAD_SIGRETURN || copied.start.is_multiple_of(16), EPERM);

        let trampoline = self.allocate_trampoline(site)?;
        let end = trampoline + copied.len() + gate::ENTER_LEN;
        write_code(trampoline, &[bytes(copied), &gate::enter(distance(end, site + SYSCALL_LEN as usize))].concat())?;

        let jump = |from: usize| [&[0xe9], &distance(from + JUMP_LEN, trampoline).to_le_bytes()[..]].concat();
        let edits = match padding {
            None => alloc::vec![(replaced, jump(replaced.start))],
            Some(padding) => {
                let short_jump = alloc::vec![0xeb, distance(replaced.start + 2, padding.start) as u8];
                alloc::vec![(padding, jump(padding.start)), (replaced, short_jump)]
            }
        };
        let replaced = edits.iter().map(|(range, _)| (range.start, bytes(*range).into())).collect();
        self.patches.by_trampoline.insert(trampoline, Patch { copied, replaced });
        edits.into_iter().try_for_each(|(range, mut new)| {
            new.resize(range.len(), INT3);
            write_code(range.start, &new)
        })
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
    pub fn undo_patches(&mut self, range: Range) {
        if !self.regions.parts(range).iter().any(|part| part.protection == CODE) {
            return;
        }
        let Patches { traps, by_trampoline, spare } = &mut self.patches;
        traps.retain(|site, _| !range.contains(*site));
        spare.retain(|spare| !range.contains(spare.end - 1));
        let depends = |trampoline: usize, patch: &Patch| {
            range.contains(trampoline) || range.overlaps(patch.copied) || patch.has_written(range)
        };
        let undone: Vec<_> =
            by_trampoline.iter().filter(|(at, patch)| depends(**at, patch)).map(|(at, _)| *at).collect();
        for patch in undone.iter().filter_map(|trampoline| by_trampoline.remove(trampoline)) {
            traps.remove(&patch.copied.end);
            for (address, original) in patch.replaced.iter().rev() {
                let _ = write_code(*address, original);
            }
        }
    }
}

fn distance(from: usize, to: usize) -> i32 {
    to.wrapping_sub(from) as i32
}

/// The pages can't run while they change. A thread that tries faults, waits for the address space's lock, sees
/// that it had the right after all, and goes on with the new code.
fn write_code(address: usize, bytes: &[u8]) -> Result<()> {
    let pages = Range { start: page_floor(address), end: (address + bytes.len()).next_multiple_of(PAGE_SIZE) };
    host::change_pages(pages, PageChange::Protect(Protection::READ | Protection::WRITE))?;
    let written = guest::write_bytes(address, bytes);
    host::change_pages(pages, PageChange::Protect(CODE)).and(written)
}
