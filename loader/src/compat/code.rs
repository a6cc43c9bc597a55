//! Finding system calls, and their numbers, in x86-64 code.

use std::io::BufRead;
use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::long_mode::{InstDecoder, Instruction, Opcode, Operand, register_class};

/// How far before a call its number is looked for. Decoding falls in step with the real instructions well within that.
const WINDOW: usize = 192;

pub const RAX: usize = 0;
pub const RDI: usize = 7;
const CALLER_SAVED: [usize; 9] = [0, 1, 2, 6, 7, 8, 9, 10, 11];

/// The constant in each general register, where it is known.
pub type Constants = [Option<u32>; 16];

/// Each offset in `code` that has `byte`.
pub fn offsets_of(byte: u8, code: &[u8]) -> impl Iterator<Item = usize> {
    let mut rest = code;
    std::iter::from_fn(move || {
        let skipped = rest.skip_until(byte).ok().filter(|&skipped| skipped > 0);
        skipped.map(|_| code.len() - rest.len() - 1).filter(|&offset| code[offset] == byte)
    })
}

/// The offsets of the bytes of `syscall`, which may be part of another instruction.
pub fn syscall_candidates(code: &[u8]) -> impl Iterator<Item = usize> {
    offsets_of(0x05, code).filter_map(|second| second.checked_sub(1)).filter(|&first| code[first] == 0x0f)
}

/// Where the 32-bit displacement at `offset` leads, as an offset from the same start.
pub fn target(code: &[u8], offset: usize) -> Option<u64> {
    let displacement = i32::from_le_bytes(*code.get(offset..)?.first_chunk()?);
    Some((offset as u64 + 4).wrapping_add_signed(displacement.into()))
}

/// What the straight run of code before `site` leaves in the registers, or `None` if no instruction starts there.
pub fn constants_at(code: &[u8], site: usize) -> Option<Constants> {
    let (decoder, mut constants, mut offset) =
        (InstDecoder::default(), Constants::default(), site.saturating_sub(WINDOW));
    while offset < site {
        match decoder.decode_slice(&code[offset..]) {
            Ok(instruction) => {
                apply(&instruction, &mut constants);
                offset += instruction.len().to_const() as usize;
            }
            Err(_) => offset += 1,
        }
    }
    (offset == site).then_some(constants)
}

fn apply(instruction: &Instruction, constants: &mut Constants) {
    let operand = |index| (index < instruction.operand_count()).then(|| instruction.operand(index));
    let register = |index| match operand(index)? {
        Operand::Register { reg } if [register_class::D, register_class::Q].contains(&reg.class()) => {
            Some(usize::from(reg.num()))
        }
        _ => None,
    };
    match (instruction.opcode(), register(0)) {
        (Opcode::CALL, _) => CALLER_SAVED.iter().for_each(|&register| constants[register] = None),
        // The next instruction is reached from elsewhere. A loop keeps its number in another register.
        (Opcode::SYSCALL | Opcode::RETURN | Opcode::JMP, _) => (constants[RAX], constants[RDI]) = (None, None),
        (Opcode::CMP | Opcode::TEST | Opcode::PUSH, _) | (_, None) => {}
        (Opcode::XOR, Some(to)) if register(1) == Some(to) => constants[to] = Some(0),
        (Opcode::MOV, Some(to)) => {
            constants[to] = match operand(1) {
                Some(Operand::ImmediateI32 { imm }) => imm.try_into().ok(),
                Some(Operand::ImmediateU32 { imm }) => Some(imm),
                Some(Operand::ImmediateI64 { imm }) => imm.try_into().ok(),
                _ => register(1).and_then(|from| constants[from]),
            }
        }
        (_, Some(to)) => constants[to] = None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(code: &[u8]) -> Vec<Option<u32>> {
        syscall_candidates(code).filter_map(|site| Some(constants_at(code, site)?[RAX])).collect()
    }

    #[test]
    fn a_number_is_followed_through_registers_and_operands_are_no_calls() {
        // mov eax, 39; syscall; syscall
        assert_eq!(numbers(b"\xb8\x27\0\0\0\x0f\x05\x0f\x05"), [Some(39), None]);
        // mov r9d, 202; mov eax, r9d; syscall; xor eax, eax; syscall
        assert_eq!(numbers(b"\x41\xb9\xca\0\0\0\x44\x89\xc8\x0f\x05\x31\xc0\x0f\x05"), [Some(202), Some(0)]);
        // mov eax, 1; add eax, ebx; syscall
        assert_eq!(numbers(b"\xb8\x01\0\0\0\x01\xd8\x0f\x05"), [None]);
        // mov eax, 0x50f
        assert_eq!(numbers(b"\xb8\x0f\x05\0\0"), []);
    }
}
