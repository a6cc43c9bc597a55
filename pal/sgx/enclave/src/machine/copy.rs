//! Accesses to memory that may be unmapped or changing: the guest's, and the host's.

use core::arch::global_asm;
use pal_abi::Context;

global_asm!(
    ".pushsection .text.sgx_copy, \"ax\", @progbits",
    ".globl sgx_copy, sgx_copying, sgx_copied, sgx_load, sgx_not_loaded",
    ".hidden sgx_copy, sgx_copying, sgx_copied, sgx_load, sgx_not_loaded",
    "sgx_copy:",
    "  mov rcx, rdx",
    "sgx_copying:",
    "  rep movsb",
    "sgx_copied:",
    "  mov rax, rdx",
    "  sub rax, rcx",
    "  ret",
    "sgx_load:",
    "  mov eax, [rdi]",
    "  ret",
    "sgx_not_loaded:",
    "  mov rax, -1",
    "  ret",
    ".popsection",
);

unsafe extern "C" {
    fn sgx_copy(to: usize, from: usize, len: usize) -> usize;
    fn sgx_copying();
    fn sgx_copied();
    safe fn sgx_load(address: usize) -> i64;
    fn sgx_not_loaded();
}

/// Copies up to the first fault, and gives the number of bytes.
///
/// # Safety
/// Any bytes must be a valid value for what lies at `to`, and nothing else may borrow it.
#[inline]
pub unsafe fn copy(to: usize, from: usize, len: usize) -> usize {
    // SAFETY: the caller's promise, and `recover` deals with a fault.
    unsafe { sgx_copy(to, from, len) }
}

/// Reads an aligned word in one step. `None` if that faults.
pub fn load_word(address: usize) -> Option<u32> {
    sgx_load(address).try_into().ok()
}

/// If a fault was in one of the two, ends it there, and gives true.
pub(super) fn recover(context: &mut Context) -> bool {
    let exits = [(sgx_copying as *const (), sgx_copied as *const ()), (sgx_load as _, sgx_not_loaded as _)];
    let exit = exits.iter().find(|(access, _)| *access as u64 == context.rip);
    exit.inspect(|(_, exit)| context.rip = *exit as u64).is_some()
}
