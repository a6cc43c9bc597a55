//! Deciding how a site can be rewritten safely, from the bytes round it.

use alloc::vec::Vec;
use pal_abi::Range;
use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::long_mode::{InstDecoder, Instruction, Opcode, Operand, RegSpec};

/// How much code to look at, before and after the site.
pub const BEFORE: usize = 160;
pub const AFTER: usize = 160;
/// The length of `jmp rel32`.
pub const JUMP_LEN: usize = 5;
const SHORT_JUMP_LEN: usize = 2;
const LONGEST_INSTRUCTION: usize = 15;
/// The most code that a trampoline copies.
const MAX_COPIED: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    /// The instruction that becomes a jump. It and the rest up to the site can run at any address.
    pub replaced: Range,
    /// If it has room for a short jump only: dead bytes nearby, for the long one.
    pub padding: Option<Range>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// It falls through, and means the same at any address.
    Movable,
    /// What assemblers align with.
    Filler,
    /// It never falls through.
    Exit,
    Syscall,
    Other,
}

fn classify(instruction: &Instruction, len: usize) -> Kind {
    use Opcode::*;
    let uses_rip = |index| match instruction.operand(index) {
        Operand::MemDeref { base } | Operand::Disp { base, .. } => base == RegSpec::rip() || base == RegSpec::eip(),
        _ => false,
    };
    match instruction.opcode() {
        SYSCALL => Kind::Syscall,
        RETURN | JMP | UD2 => Kind::Exit,
        // A compiler may put a label on a one-byte `nop`.
        NOP if len > 1 => Kind::Filler,
        INT if len == 1 => Kind::Filler,
        MOV | MOVZX | MOVSX | MOVSXD | LEA | XOR | OR | AND | ADD | SUB | TEST | CMP
            if !(0..instruction.operand_count()).any(uses_rip) =>
        {
            Kind::Movable
        }
        _ => Kind::Other,
    }
}

/// The instructions round `site` whose bounds are certain, in order.
///
/// x86 can't be decoded backwards. But any 15 bytes of code hold the start of an instruction, so one of the
/// decodings that begin in the first 15 bytes is the true one, and it reaches the site. Where all that reach it have
/// merged, they are right.
fn certain_instructions(code: &[u8], base: usize, site: usize) -> Vec<(Range, Kind)> {
    let decoder = InstDecoder::default();
    let decode = |address: usize| {
        let instruction = decoder.decode_slice(code.get(address - base..)?).ok()?;
        let len = instruction.len().to_const() as usize;
        Some((Range::at(address, len), classify(&instruction, len)))
    };
    let decode_from = |start: usize| core::iter::successors(decode(start), |(range, _)| decode(range.end));
    let mut starts = base..base + LONGEST_INSTRUCTION;
    let plausible = |start| {
        Some(decode_from(start).collect::<Vec<_>>()).filter(|all| all.contains(&(Range::at(site, 2), Kind::Syscall)))
    };
    let mut certain = starts.find_map(plausible).unwrap_or_default();
    for start in starts {
        // One that reaches the site merges there at the latest, and goes on alike.
        let mut others = decode_from(start).map(|(range, _)| range.start).take_while(|address| *address <= site);
        let merged = others.find_map(|address| certain.binary_search_by_key(&address, |(range, _)| range.start).ok());
        certain.drain(..merged.unwrap_or(0));
    }
    certain
}

/// Filler after an exit, up to an aligned address, is never run.
fn paddings(instructions: &[(Range, Kind)]) -> impl Iterator<Item = Range> {
    let exits = instructions.iter().enumerate().filter(|(_, (_, kind))| *kind == Kind::Exit);
    exits.filter_map(|(index, (exit, _))| {
        let mut filler = instructions[index + 1..].iter().take_while(|(_, kind)| *kind == Kind::Filler);
        let (last, _) = filler.find(|(range, _)| range.end.is_multiple_of(16) && range.end - exit.end >= JUMP_LEN)?;
        Some(Range { start: exit.end, end: last.end })
    })
}

/// `code` is the memory at `base`, and has a `syscall` at `site`.
pub fn plan(code: &[u8], base: usize, site: usize, is_unused: impl Fn(Range) -> bool) -> Option<Plan> {
    let instructions = certain_instructions(code, base, site);
    let before = instructions.iter().rev().skip_while(|(range, _)| range.start >= site);
    // The nearer the instruction, the fewer ways there are to reach the site without passing it.
    let mut candidates = before.take_while(|(range, kind)| *kind == Kind::Movable && site - range.start <= MAX_COPIED);
    candidates.find_map(|&(replaced, _)| {
        if replaced.len() >= JUMP_LEN {
            return Some(Plan { replaced, padding: None });
        }
        let in_reach =
            |to: &Range| i8::try_from(to.start.wrapping_sub(replaced.start + SHORT_JUMP_LEN) as isize).is_ok();
        let padding = paddings(&instructions).filter(in_reach).find(|padding| is_unused(*padding))?;
        (replaced.len() >= SHORT_JUMP_LEN).then_some(Plan { replaced, padding: Some(padding) })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: usize = 0x1000;
    const START: usize = BASE + 64;

    /// Plans for `before; syscall; after`, which follow 64 bytes of other code.
    fn plan_for(before: &[u8], after: &[u8]) -> Option<Plan> {
        let code = [&[0x50; 64], before, &[0x0f, 0x05], after].concat();
        plan(&code, BASE, START + before.len(), |_| true)
    }

    #[test]
    fn a_long_instruction_holds_the_jump() {
        let plan = plan_for(&[0xb8, 110, 0, 0, 0], &[0xc3]);
        assert_eq!(plan, Some(Plan { replaced: Range::at(START, 5), padding: None }));
    }

    #[test]
    fn a_short_instruction_hops_through_padding() {
        let plan = plan_for(&[0x31, 0xc0], &[[0xc3].as_slice(), &[0xcc; 11]].concat());
        assert_eq!(plan, Some(Plan { replaced: Range::at(START, 2), padding: Some(Range::at(START + 5, 11)) }));
    }

    #[test]
    fn filler_that_runs_is_no_padding() {
        assert_eq!(plan_for(&[0x31, 0xc0], &[[0x0f, 0x1f, 0x40, 0].repeat(3), [0xc3].into()].concat()), None);
    }

    #[test]
    fn the_tail_of_an_instruction_is_not_taken_for_one() {
        // `movabs rax, ...`, whose last five bytes read as `mov eax, 39`.
        let plan = plan_for(&[0x48, 0xb8, 0x50, 0x50, 0x50, 0xb8, 39, 0, 0, 0], &[0xc3]);
        assert_eq!(plan.map(|plan| plan.replaced), Some(Range::at(START, 10)));
    }

    #[test]
    fn nothing_that_depends_on_its_address_is_copied() {
        assert_eq!(plan_for(&[0x48, 0x8d, 0x35, 1, 0, 0, 0], &[0xc3]), None);
        assert_eq!(plan_for(&[0x48, 0x8d, 0x35, 0, 0, 0, 0], &[0xc3]), None);
        assert_eq!(plan_for(&[0xe8, 1, 0, 0, 0], &[0xc3]), None);
    }
}
