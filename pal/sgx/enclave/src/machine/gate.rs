//! The one way into the enclave, and the one way out. [`sgx_layout::entry`] has the convention.
//!
//! Between `sgx_entry` and `sgx_gate_end` the stack pointer and the flags may be the host's, so the first stage of an
//! exception leaves a thread alone there. That loses no interrupt, since every path from here looks at the news.

use super::control::{Control, mode, state};
use super::{exception, thread};
use core::arch::global_asm;
use core::mem::offset_of;
use sgx_layout::arch::{self, leaf};
use sgx_layout::entry::Exit;
use sgx_layout::{Header, thread as span};

/// Every component in its first state, and the default MXCSR.
#[repr(C, align(64))]
struct CleanState([u32; 1024]);

static CLEAN_STATE: CleanState = {
    let mut words = [0; 1024];
    words[6] = 0x1f80;
    CleanState(words)
};

global_asm!(
    ".pushsection .text.sgx_gate, \"ax\", @progbits",
    ".globl sgx_entry, sgx_leave, sgx_depart, sgx_gate_end",
    ".hidden sgx_entry, sgx_leave, sgx_depart, sgx_gate_end",
    ".macro sgx_vectors instruction, area:vararg",
    "  mov eax, {XFRM}",
    "  xor edx, edx",
    "  \\instruction \\area",
    ".endm",

    // RAX is the number of SSA frames in use, RBX the TCS, and RCX where EEXIT is to go.
    "sgx_entry:",
    "  lea r10, [rip + __ehdr_start - 4096]",
    "  cmp r10, [r10 + {HEADER_ADDRESS}]",
    "  jne 8f",
    "  cmp rsp, [r10 + {HEADER_SIZE}]",
    "  jbe 8f",
    "  cmp rcx, [r10 + {HEADER_SIZE}]",
    "  jb 8f",
    "  lea r11, [rbx - {TCS} + {CONTROL}]",
    "  lea r8, [rax + 2 * rax]",
    "  lea r8, [r11 + 8 * r8 + {OUTSIDE}]",
    "  mov [r8], rsp",
    "  mov [r8 + 8], rbp",
    "  mov [r8 + 16], rcx",
    "  test eax, eax",
    "  jnz 4f",
    "  xchg rax, [r11 + {SAVED_RSP}]",
    "  test rax, rax",
    "  jz 2f",

    // A call returns.
    "  mov rsp, rax",
    "  push 2",
    "  popfq",
    "  sgx_vectors xrstor64, [rsp + 8]",
    "  pop rsp",
    "  pop rax",
    "  wrfsbase rax",
    "  .irp register, r15, r14, r13, r12, rbx, rbp",
    "  pop \\register",
    "  .endr",
    "  ret",

    // A thread starts. Only the first may do so unasked, and only once.
    "2:",
    "  mov eax, {ASSIGNED}",
    "  lea r8, [r11 - {CONTROL}]",
    "  cmp r8, [r10 + {HEADER_FIRST_THREAD}]",
    "  jne 3f",
    "  cmp dword ptr [r11 + {STATE}], {NEVER_USED}",
    "  jne 3f",
    "  mov eax, {NEVER_USED}",
    "3:",
    "  mov r9d, {RUNNING}",
    "  lock cmpxchg [r11 + {STATE}], r9d",
    "  jne 8f",
    "  mov [r11], r11",
    "  mov qword ptr [r11 + {MODE}], {HANDLING}",
    "  lea rsp, [r8 + {STACK_END}]",
    "  push 2",
    "  popfq",
    "  mov rdi, rsi",
    "  mov rsi, rdx",
    "  mov r8d, eax",
    "  sgx_vectors xrstor64, [rip + {clean}]",
    "  mov edx, r8d",
    "  xor ebp, ebp",
    "  call {begin}",

    // The first stage of an exception.
    "4:",
    "  lea rsp, [r11 - {CONTROL} + {FIRST_STAGE_STACK_END}]",
    "  push 2",
    "  popfq",
    "  sgx_vectors xrstor64, [rip + {clean}]",
    "  mov rsi, r11",
    "  mov rbx, r8",
    "  call {first_stage}",
    "  mov rdi, rax",
    "  jmp 6f",

    "sgx_leave:",
    "  .irp register, rbp, rbx, r12, r13, r14, r15",
    "  push \\register",
    "  .endr",
    "  rdfsbase rax",
    "  push rax",
    "  mov rbp, rsp",
    "  sub rsp, {XSAVE_SIZE}",
    "  and rsp, -64",
    "  xor eax, eax",
    "  .irp n, 0, 1, 2, 3, 4, 5, 6, 7",
    "  mov [rsp + 512 + 8 * \\n], rax",
    "  .endr",
    "  sgx_vectors xsave64, [rsp]",
    "  push rbp",
    "  mov gs:[{SAVED_RSP}], rsp",
    "sgx_depart:",
    "  mov rbx, gs:[0]",
    "  add rbx, {OUTSIDE}",

    // RBX points to what the host had, and RDI is the reason.
    "6:",
    "  sgx_vectors xrstor64, [rip + {clean}]",
    "  push 2",
    "  popfq",
    "  mov rsp, [rbx]",
    "  mov rbp, [rbx + 8]",
    "  mov rbx, [rbx + 16]",
    "7:",
    "  .irp register, ecx, edx, esi, r8d, r9d, r10d, r11d, r12d, r13d, r14d, r15d",
    "  xor \\register, \\register",
    "  .endr",
    "  mov eax, {EEXIT}",
    "  enclu",
    "  ud2",

    // No secret has been loaded yet.
    "8:",
    "  mov rbx, rcx",
    "  mov edi, {REFUSED}",
    "  jmp 7b",
    "sgx_gate_end:",
    ".purgem sgx_vectors",
    ".popsection",
    XFRM = const arch::XFRM,
    XSAVE_SIZE = const arch::xsave_size(arch::XFRM),
    EEXIT = const leaf::EEXIT,
    REFUSED = const Exit::Refused as u64,
    HEADER_ADDRESS = const offset_of!(Header, address),
    HEADER_SIZE = const offset_of!(Header, size),
    HEADER_FIRST_THREAD = const offset_of!(Header, first_thread),
    TCS = const span::TCS,
    CONTROL = const span::CONTROL,
    STACK_END = const span::STACK.end,
    FIRST_STAGE_STACK_END = const span::FIRST_STAGE_STACK.end,
    OUTSIDE = const offset_of!(Control, outside),
    SAVED_RSP = const offset_of!(Control, saved_rsp),
    STATE = const offset_of!(Control, state),
    MODE = const offset_of!(Control, mode),
    NEVER_USED = const state::NEVER_USED,
    ASSIGNED = const state::ASSIGNED,
    RUNNING = const state::RUNNING,
    HANDLING = const mode::HANDLING,
    clean = sym CLEAN_STATE,
    begin = sym thread::begin,
    first_stage = sym exception::first_stage,
);

unsafe extern "C" {
    fn sgx_entry();
    /// Leaves, and returns at the next entry with the thread's FS and vector state as they were.
    pub safe fn sgx_leave(why: Exit);
    /// Leaves for good.
    pub safe fn sgx_depart(why: Exit) -> !;
    fn sgx_gate_end();
}

pub fn contains(rip: u64) -> bool {
    (sgx_entry as *const () as u64..sgx_gate_end as *const () as u64).contains(&rip)
}
