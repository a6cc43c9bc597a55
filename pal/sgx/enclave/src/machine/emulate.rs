//! The instructions that fault in an enclave, and that programs use all the same.

use super::{header, processor};
use crate::shield;
use pal_abi::{Cause, Clock, Context};

const INT3: u8 = 0xcc;
const CPUID: &[u8] = &[0x0f, 0xa2];
const RDTSC: &[u8] = &[0x0f, 0x31];
const RDTSCP: &[u8] = &[0x0f, 0x01, 0xf9];

/// Only for a byte that the processor has fetched, so that it can be read.
fn code(address: u64) -> u8 {
    // SAFETY: whatever can be run in the enclave can be read.
    unsafe { (address as *const u8).read_volatile() }
}

fn is_at(rip: u64, bytes: &[u8]) -> bool {
    (rip..).zip(bytes).all(|(address, &byte)| code(address) == byte)
}

/// After a general protection fault, which these raise where the host's kernel has turned them off.
pub fn forbidden(context: &mut Context) -> Option<Cause> {
    let is_emulated = [CPUID, RDTSC, RDTSCP].iter().any(|bytes| is_at(context.rip, bytes));
    if is_emulated { instruction(context) } else { Some(Cause::General) }
}

/// After an invalid opcode: does what the instruction would, or says which exception it stands for.
pub fn instruction(context: &mut Context) -> Option<Cause> {
    let rip = context.rip;
    let is = |bytes: &[u8]| is_at(rip, bytes);
    let (len, cause) = if is(&[0x0f, 0x05]) {
        (context.rcx, context.r11) = (rip + 2, context.rflags);
        (2, Some(Cause::Syscall))
    } else if is(CPUID) {
        // The rest of the vector state is the guest's, and live while the libOS and the PAL run.
        let xfrm = if header().guest().contains(rip as usize) { processor::xfrm() } else { sgx_types::SGX_XFRM_LEGACY };
        let answer = processor::cpuid(context.rax as u32, context.rcx as u32, xfrm);
        [context.rax, context.rbx, context.rcx, context.rdx] = answer.map(u64::from);
        (2, None)
    } else if is(RDTSC) {
        read_time_stamp(context);
        (2, None)
    } else if is(RDTSCP) {
        read_time_stamp(context);
        context.rcx = 0;
        (3, None)
    } else if is(&[0xcd, 0x80]) {
        (2, Some(Cause::ForeignSyscall))
    } else if is(&[INT3]) {
        (1, Some(Cause::Breakpoint))
    } else {
        (0, Some(Cause::IllegalInstruction))
    };
    context.rip += len;
    cause
}

/// The counter runs at 1 GHz, on the host's clock.
fn read_time_stamp(context: &mut Context) {
    let time = shield::now(Clock::Monotonic).unwrap_or_else(|_| shield::abort("it wouldn't read its clock"));
    (context.rax, context.rdx) = (time & 0xffff_ffff, time >> 32);
}

/// A processor may report `int3` in an enclave as a fault, with RIP still at it.
pub fn breakpoint(context: &mut Context) -> Cause {
    let is_on_same_page = !context.rip.is_multiple_of(pal_abi::PAGE_SIZE as u64);
    if is_on_same_page && code(context.rip - 1) != INT3 && code(context.rip) == INT3 {
        context.rip += 1;
    }
    Cause::Breakpoint
}
