//! Faults, traps and interrupts.

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Runs on the thread that took the exception, on a stack of the PAL's with at least 4 KiB free.
///
/// The thread may have been anywhere: in the guest, the libOS or the PAL. So a handler takes no lock, doesn't
/// fault, and makes one call only, the [`Host::exception_return`](crate::Host::exception_return) that ends it.
/// The PAL may run it for an interrupt while it is running already, with the context of the outer handler.
pub type ExceptionHandler = unsafe extern "C" fn(&Exception, &mut Context) -> !;

/// The general registers of a thread.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[allow(missing_docs, reason = "the fields are the registers of the same names")]
pub struct Context {
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    pub r11: u64,
    pub r12: u64,
    pub r13: u64,
    pub r14: u64,
    pub r15: u64,
    pub rdi: u64,
    pub rsi: u64,
    pub rbp: u64,
    pub rbx: u64,
    pub rdx: u64,
    pub rax: u64,
    pub rcx: u64,
    pub rsp: u64,
    pub rip: u64,
    pub rflags: u64,
}

/// What stopped a thread.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Exception {
    /// Its kind.
    pub cause: Cause,
    /// The processor's exception number, for a fault.
    pub vector: u32,
    /// The processor's error code, for a fault that has one.
    pub error_code: u32,
    /// The address that couldn't be used, for a memory fault.
    pub address: usize,
}

/// The kind of an [`Exception`]. After a fault `rip` is at the instruction, and after a trap it is past it.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A trap: the `syscall` instruction. `rax` still holds the call's number.
    Syscall,
    /// A trap: a 32-bit system call, such as `int 0x80`.
    ForeignSyscall,
    /// A bit was set in the thread's attention word.
    Interrupt,
    /// The page isn't mapped.
    Unmapped,
    /// The page's rights don't allow the access.
    Protection,
    /// The page is past the end of its file, or its storage failed.
    BeyondFile,
    /// An unaligned access, with alignment checks on.
    Misaligned,
    /// A privileged instruction, a non-canonical address, or another general protection fault.
    General,
    /// An instruction that the processor lacks.
    IllegalInstruction,
    /// An integer division by zero, or one that overflowed.
    Divide,
    /// An unmasked floating-point exception; the x87 status word or MXCSR says which.
    FloatingPoint,
    /// A trap: `int3`.
    Breakpoint,
    /// A trap: one instruction ran with the trap flag set.
    Step,
}
