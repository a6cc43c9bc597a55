//! `__vdso_sgx_enter_enclave`, by its contract. A breakpoint, which is the cheapest trap, stands for its ENCLU.

use crate::machine::driver::Run;
use core::arch::global_asm;
use core::mem::offset_of;
use linux_raw_sys::errno::EINVAL;
use pal_abi::Context;
use sgx_layout::arch::leaf::{EENTER, EEXIT};

global_asm!(
    ".pushsection .text.sim_vdso, \"ax\", @progbits",
    ".globl sim_vdso, sim_vdso_exited, sim_vdso_faulted",
    ".hidden sim_vdso, sim_vdso_exited, sim_vdso_faulted",
    "sim_vdso:",
    "  push rbp",
    "  mov rbp, rsp",
    "  push rbx",
    "  mov eax, ecx",
    "2:",
    "  lea ecx, [rax - {EENTER}]",
    "  shr ecx, 1",
    "  mov rbx, [rbp + 16]",
    "  .set word, {RESERVED}",
    "  .rept ({RUN_SIZE} - {RESERVED}) / 8",
    "  or rcx, [rbx + word]",
    "  .set word, word + 8",
    "  .endr",
    "  jz 3f",
    "  mov eax, -{EINVAL}",
    "  jmp 6f",
    "3:",
    "  mov rbx, [rbx]",
    "  lea rcx, [rip + 4f]",
    "4:",
    "  int3",
    "sim_vdso_exited:",
    "  mov eax, {EEXIT}",
    "  mov rbx, [rbp + 16]",
    "  jmp 5f",
    "sim_vdso_faulted:",
    "  mov rbx, [rbp + 16]",
    "  mov [rbx + {VECTOR}], di",
    "  mov [rbx + {ERROR_CODE}], si",
    "  mov [rbx + {ADDRESS}], rdx",
    "5:",
    "  mov [rbx + {FUNCTION}], eax",
    "  mov rax, [rbx + {HANDLER}]",
    "  test rax, rax",
    "  jz 6f",
    "  mov rcx, rsp",
    "  cld",
    "  push rbx",
    "  call rax",
    "  pop rcx",
    "  test eax, eax",
    "  jg 2b",
    "6:",
    "  pop rbx",
    "  leave",
    "  ret",
    ".popsection",
    EENTER = const EENTER,
    EEXIT = const EEXIT,
    EINVAL = const EINVAL,
    RUN_SIZE = const size_of::<Run>(),
    RESERVED = const offset_of!(Run, reserved),
    FUNCTION = const offset_of!(Run, function),
    VECTOR = const offset_of!(Run, exception_vector),
    ERROR_CODE = const offset_of!(Run, exception_error_code),
    ADDRESS = const offset_of!(Run, exception_address),
    HANDLER = const offset_of!(Run, user_handler),
);

unsafe extern "C" {
    fn sim_vdso();
    fn sim_vdso_exited();
    fn sim_vdso_faulted();
}

pub fn entry() -> usize {
    sim_vdso as *const () as usize
}

/// Whether a breakpoint that has left the thread at `rip` stands for the ENCLU.
pub fn is_past_enclu(rip: u64) -> bool {
    rip == sim_vdso_exited as *const () as u64
}

/// What the kernel does with an exception at the vDSO's ENCLU.
pub fn report(context: &mut Context, vector: u8, error_code: u32, address: usize) {
    (context.rdi, context.rsi, context.rdx) = (vector.into(), error_code.into(), address as u64);
    context.rip = sim_vdso_faulted as *const () as u64;
}
