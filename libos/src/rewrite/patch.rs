//! The bytes of a rewrite, and the way back from them.

use super::plan::{self, JUMP_LEN, Plan};
use crate::cpu::{SYSCALL_LEN, gate};
use crate::errno::Result;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use pal_abi::Range;

pub const TRAMPOLINE_LEN: usize = 64;

const INT3: u8 = 0xcc;
/// `mov rax, 15`, as every C library starts its return from a signal handler.
const LOAD_SIGRETURN: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0];

/// Bytes, and their address.
pub type Edit = (usize, Vec<u8>);

#[derive(Clone)]
pub struct Patch {
    /// The instructions that the trampoline has a copy of.
    copied: Range,
    /// The guest's own bytes of those.
    original: Vec<u8>,
    plan: Plan,
    /// What the padding held.
    filler: Vec<u8>,
}

/// The code that the plan for `site` needs, within `text`.
pub fn window(text: Range, site: usize) -> Range {
    text.intersection(Range { start: site - plan::BEFORE, end: site + plan::AFTER })
}

pub fn shifted(range: Range, by: usize) -> Range {
    Range::at(range.start.wrapping_add(by), range.len())
}

impl Patch {
    /// `code` is the memory at `base`. `None` if no patch is safe there, beside those in `others`.
    pub fn plan(code: &[u8], base: usize, site: usize, others: &PatchSet) -> Option<Self> {
        let plan = plan::plan(code, base, site, |padding| !others.0.values().any(|patch| patch.writes(padding)))?;
        let bytes = |range: Range| Vec::from(&code[range.start - base..range.end - base]);
        let copied = Range { start: plan.replaced.start, end: site };
        let (original, filler) = (bytes(copied), plan.padding.map(bytes).unwrap_or_default());
        // musl's unaligned signal return has no unwinding tables, so unwinders know it by its bytes.
        (original != LOAD_SIGRETURN || copied.start.is_multiple_of(16)).then_some(Self {
            copied,
            original,
            plan,
            filler,
        })
    }

    pub fn site(&self) -> usize {
        self.copied.end
    }

    fn writes(&self, range: Range) -> bool {
        self.plan.padding.into_iter().chain([self.plan.replaced]).any(|written| written.overlaps(range))
    }

    /// What to write, in an order in which the code is whole after each step.
    pub fn edits(&self, trampoline: usize) -> Vec<Edit> {
        let distance = |from: usize, to: usize| to.wrapping_sub(from) as i32;
        let filled = |range: Range, start: &[u8]| {
            let mut bytes = Vec::from(start);
            bytes.resize(range.len(), INT3);
            (range.start, bytes)
        };
        let jump =
            |at: Range| filled(at, &[&[0xe9], &distance(at.start + JUMP_LEN, trampoline).to_le_bytes()[..]].concat());
        let end = trampoline + self.original.len() + gate::ENTER_LEN;
        let enter = gate::enter(distance(end, self.site() + SYSCALL_LEN as usize));
        let Plan { replaced, padding } = self.plan;
        let mut edits =
            alloc::vec![(trampoline, [&self.original[..], &enter].concat()), jump(padding.unwrap_or(replaced))];
        edits.extend(padding.map(|hop| filled(replaced, &[0xeb, distance(replaced.start + 2, hop.start) as u8])));
        edits
    }

    /// What puts the guest's code back, likewise.
    pub fn undoing(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let Plan { replaced, padding } = self.plan;
        [(replaced.start, &self.original[..replaced.len()])]
            .into_iter()
            .chain(padding.map(|hop| (hop.start, &*self.filler)))
    }
}

/// Patches, by the addresses of their trampolines.
#[derive(Default)]
pub struct PatchSet(BTreeMap<usize, Patch>);

impl PatchSet {
    pub fn insert(&mut self, trampoline: usize, patch: Patch) {
        self.0.insert(trampoline, patch);
    }

    /// Adds the patches of the same code at other addresses.
    pub fn add_shifted(&mut self, others: &Self, by: usize) {
        for (trampoline, patch) in &others.0 {
            let Plan { replaced, padding } = patch.plan;
            let plan = Plan { replaced: shifted(replaced, by), padding: padding.map(|hop| shifted(hop, by)) };
            self.insert(
                trampoline.wrapping_add(by),
                Patch { copied: shifted(patch.copied, by), plan, ..patch.clone() },
            );
        }
    }

    /// Where a thread at `address` would be without these patches, if one of them has led it there.
    pub fn original_address(&self, address: usize) -> Option<usize> {
        let offset = address % TRAMPOLINE_LEN;
        match self.0.get(&(address - offset)) {
            Some(Patch { copied, .. }) => Some(copied.end.min(copied.start + offset)),
            None => {
                let hops_here = |patch: &&Patch| patch.plan.padding.is_some_and(|hop| hop.start == address);
                self.0.values().find(hops_here).map(|patch| patch.copied.start)
            }
        }
    }

    /// Takes out those that depend on what is in `range`, each once `undo` has succeeded for it.
    pub fn remove_depending_on(&mut self, range: Range, mut undo: impl FnMut(&Patch) -> Result<()>) -> Result<()> {
        let mut outcome = Ok(());
        self.0.retain(|trampoline, patch| {
            let depends = range.contains(*trampoline) || range.overlaps(patch.copied) || patch.writes(range);
            !depends || undo(patch).inspect_err(|errno| outcome = Err(*errno)).is_err()
        });
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: usize = 0x1000;
    const START: usize = BASE + 64;
    const TRAMPOLINE: usize = BASE + 128;

    /// `xor eax, eax; syscall; ret`, and padding. The trampoline's place follows.
    fn short_site() -> (Vec<u8>, Patch) {
        let code = [&[0x50; 64][..], &[0x31, 0xc0, 0x0f, 0x05, 0xc3], &[INT3; 11], &[0x50; 112]].concat();
        let patch = Patch::plan(&code, BASE, START + 2, &PatchSet::default()).unwrap();
        (code, patch)
    }

    #[test]
    fn a_thread_at_any_step_of_the_way_has_an_original_address() {
        let mut set = PatchSet::default();
        set.insert(TRAMPOLINE, short_site().1);
        let steps = [START + 5, TRAMPOLINE, TRAMPOLINE + 2, TRAMPOLINE + 9, START + 4];
        let expected = [Some(START), Some(START), Some(START + 2), Some(START + 2), None];
        assert_eq!(steps.map(|address| set.original_address(address)), expected);
    }

    #[test]
    fn undoing_gives_the_code_back() {
        let (original, patch) = short_site();
        let mut code = original.clone();
        let write = |code: &mut [u8], (at, bytes): Edit| code[at - BASE..][..bytes.len()].copy_from_slice(&bytes);
        patch.edits(TRAMPOLINE).into_iter().for_each(|edit| write(&mut code, edit));
        assert_eq!(code[64..74], [0xeb, 3, 0x0f, 0x05, 0xc3, 0xe9, 54, 0, 0, 0]);
        patch.undoing().for_each(|(at, bytes)| write(&mut code, (at, bytes.into())));
        assert_eq!(code[..128], original[..128]);
    }
}
