//! The ways into and out of the guest.
//!
//! A rewritten site jumps through GS to `enter_rewritten`, with its return address in `rcx`, and the patched glibc
//! likewise to `enter_patched`. An exception's handler stores the registers and sends the thread to `save_vectors`,
//! which is the second half of the same path. None touches the guest's stack, and none calls or returns, which would
//! upset the guest's return predictions.
#![allow(unsafe_code)]

use super::{Cpu, rflags};
use crate::{guest, host};
use core::arch::{asm, global_asm};
use core::mem::offset_of;
use pal_abi::{Cause, Context, DOORBELL, Exception, INTERRUPT, ThreadBlock};

const fn slot(index: usize) -> usize {
    offset_of!(ThreadBlock, libos) + 8 * index
}

const ATTENTION: usize = offset_of!(ThreadBlock, attention);
/// The three entries are part of the gate's frozen layout: guest memory holds their offsets.
pub(super) const REWRITTEN_ENTRY: usize = slot(0);
pub(super) const VDSO_ENTRY: usize = slot(1);
pub(super) const PATCHED_ENTRY: usize = slot(13);
/// The `Cpu` being run.
const CPU: usize = slot(2);
/// A [`Stop`], or `RUNNING`.
const STATE: usize = slot(3);
const LIBOS_STACK: usize = slot(4);
const LIBOS_RESUME: usize = slot(5);
const SCRATCH: usize = slot(6);
/// No lock is held while the guest runs, and only the entries need `SCRATCH`.
const HELD_LOCKS: usize = SCRATCH;
/// Five words, for `iretq`.
const RETURN_FRAME: usize = slot(7);
const THREAD_KEY: usize = slot(12);

const RUNNING: u64 = 1;
const UD2_LEN: u64 = 2;

/// Why the guest stopped running.
#[repr(u64)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// A system call, from a rewritten site.
    Rewritten = 2,
    /// A system call, from the patched glibc.
    Patched,
    /// A system call that trapped.
    Trapped,
    /// A function of the vDSO, with the number of its system call.
    Vdso,
    /// A 32-bit system call.
    Foreign,
    /// [`Cpu::exception`] says what.
    Fault,
    /// The thread wants attention.
    Attention,
}

global_asm!(
    ".hidden enter_patched, enter_rewritten, enter_vdso, save_vectors, leave_libos, turn_back",
    ".globl enter_patched, enter_rewritten, enter_vdso, save_vectors, leave_libos, turn_back",
    "enter_patched:",
    "  mov r11d, {patched}",
    "  jmp 2f",
    "enter_vdso:",
    "  mov r11d, {vdso}",
    "  jmp 2f",
    ".p2align 4",
    "enter_rewritten:",
    "  mov r11d, {rewritten}",
    "2:",
    "  mov gs:[{STATE}], r11",
    "  mov gs:[{SCRATCH}], rsp",
    "  mov rsp, gs:[{CPU}]",
    "  lea rsp, [rsp + {REGISTERS} + {REGISTERS_LEN}]",
    "  pushfq",
    "  mov r11, [rsp]",
    "  push rcx",
    "  push qword ptr gs:[{SCRATCH}]",
    "  .irp register, rcx, rax, rdx, rbx, rbp, rsi, rdi, r15, r14, r13, r12, r11, r10, r9, r8",
    "  push \\register",
    "  .endr",
    "  test r11d, {UNUSUAL}",
    "  jz save_vectors",
    "  push {CLEAN}",
    "  popfq",
    "save_vectors:",
    "  mov rax, gs:[{CPU}]",
    "  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
    "  movaps [rax + 16 * \\n], xmm\\n",
    "  .endr",
    "  mov rsp, gs:[{LIBOS_STACK}]",
    "  jmp qword ptr gs:[{LIBOS_RESUME}]",
    // From here to `turn_back` the `Cpu` is only read, so an interrupt can abandon the attempt at any point.
    ".p2align 4",
    "leave_libos:",
    "  mov qword ptr gs:[{STATE}], {RUNNING}",
    "  cmp dword ptr gs:[{ATTENTION}], 0",
    "  jne turn_back",
    "  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
    "  movaps xmm\\n, [rdi + 16 * \\n]",
    "  .endr",
    "  lea rsp, [rdi + {REGISTERS}]",
    "  mov rax, [rsp + {RIP}]",
    "  mov gs:[{RETURN_FRAME}], rax",
    "  .irp register, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx",
    "  pop \\register",
    "  .endr",
    "  test dword ptr [rsp + 16], {UNUSUAL}",
    "  jnz 4f",
    // `popfq` is slow, and the arithmetic flags can be set without it: overflow by an addition, the rest by `sahf`.
    "  movzx eax, word ptr [rsp + 16]",
    "  xchg al, ah",
    "  and al, 8",
    "  add al, 0x7c",
    "  sahf",
    "  mov rax, [rsp - 16]",
    "  mov rsp, [rsp]",
    "  jmp qword ptr gs:[{RETURN_FRAME}]",
    "4:",
    "  test dword ptr [rsp + 16], {TRAP}",
    "  jnz 3f",
    "  add rsp, 16",
    "  popfq",
    "  mov rsp, [rsp - 24]",
    "  jmp qword ptr gs:[{RETURN_FRAME}]",
    // Only `iretq` sets the trap flag so that the guest's instruction is the first to be stepped.
    "3:",
    "  mov word ptr gs:[{RETURN_FRAME} + 8], cs",
    "  mov word ptr gs:[{RETURN_FRAME} + 32], ss",
    "  pop qword ptr gs:[{RETURN_FRAME} + 24]",
    "  add rsp, 8",
    "  pop qword ptr gs:[{RETURN_FRAME} + 16]",
    "  mov rsp, gs:[0]",
    "  add rsp, {RETURN_FRAME}",
    "  iretq",
    "turn_back:",
    "  mov qword ptr gs:[{STATE}], {attention}",
    "  mov rsp, gs:[{LIBOS_STACK}]",
    "  jmp qword ptr gs:[{LIBOS_RESUME}]",
    ".hidden debugger_trap",
    ".globl debugger_trap",
    "debugger_trap:",
    "  ud2",
    "  ret",
    rewritten = const Stop::Rewritten as u64,
    patched = const Stop::Patched as u64,
    vdso = const Stop::Vdso as u64,
    attention = const Stop::Attention as u64,
    RUNNING = const RUNNING,
    ATTENTION = const ATTENTION,
    CPU = const CPU,
    STATE = const STATE,
    LIBOS_STACK = const LIBOS_STACK,
    LIBOS_RESUME = const LIBOS_RESUME,
    SCRATCH = const SCRATCH,
    RETURN_FRAME = const RETURN_FRAME,
    REGISTERS = const offset_of!(Cpu, registers),
    REGISTERS_LEN = const size_of::<Context>(),
    RIP = const offset_of!(Context, rip),
    CLEAN = const rflags::CLEAN,
    TRAP = const rflags::TRAP,
    UNUSUAL = const !(rflags::CLEAN | rflags::ARITHMETIC) as u32,
);

unsafe extern "C" {
    fn enter_rewritten();
    fn enter_patched();
    fn enter_vdso();
    fn save_vectors();
    fn leave_libos();
    fn turn_back();
    fn debugger_trap();
}

fn address(label: unsafe extern "C" fn()) -> u64 {
    label as usize as u64
}

#[inline(always)]
fn load<const SLOT: usize>() -> u64 {
    let value;
    // SAFETY: GS points to this thread's block, which holds the slot.
    unsafe { asm!("mov {}, gs:[{}]", out(reg) value, const SLOT, options(nostack, preserves_flags)) };
    value
}

#[inline(always)]
fn store<const SLOT: usize>(value: u64) {
    // SAFETY: as in `load`, and the slot is the libOS's own.
    unsafe { asm!("mov gs:[{}], {}", const SLOT, in(reg) value, options(nostack, preserves_flags)) };
}

#[inline(always)]
pub fn wants_attention() -> bool {
    load::<ATTENTION>() as u32 != 0
}

/// Clears the calling thread's attention word, and gives what it held.
#[inline]
pub fn take_attention() -> u32 {
    let mut bits = 0u32;
    // SAFETY: the word is an atomic in this thread's block, and `xchg` is atomic.
    unsafe { asm!("xchg gs:[{}], {:e}", const ATTENTION, inout(reg) bits, options(nostack, preserves_flags)) };
    bits
}

/// Makes the calling thread look at its signals before the guest runs again.
#[inline]
pub fn request_attention() {
    raise::<INTERRUPT>();
}

/// Makes the calling thread answer the doorbell.
pub fn ring_own_doorbell() {
    raise::<DOORBELL>();
}

#[inline]
fn raise<const BIT: u32>() {
    // SAFETY: as in `take_attention`.
    unsafe { asm!("lock or dword ptr gs:[{}], {}", const ATTENTION, const BIT, options(nostack)) };
}

/// What the calling thread passed to [`Cpu::prepare_thread`].
#[inline]
pub fn thread_key() -> usize {
    load::<THREAD_KEY>() as usize
}

impl Cpu {
    /// Once on each host thread, before [`Cpu::resume`].
    pub fn prepare_thread(key: usize) {
        store::<THREAD_KEY>(key as u64);
        store::<REWRITTEN_ENTRY>(address(enter_rewritten));
        store::<PATCHED_ENTRY>(address(enter_patched));
        store::<VDSO_ENTRY>(address(enter_vdso));
    }

    /// Runs the guest until it needs the libOS.
    #[inline(always)]
    pub fn resume(&mut self) -> Stop {
        // SAFETY: every way back from the guest restores the stack pointer and jumps to label 2, with the direction
        // flag clear, having written only to `self`. All other registers are saved here or declared as clobbered.
        // `STATE` then holds a `Stop`. A guest that writes outside its range is beyond any argument made in here.
        unsafe {
            asm!(
                "push rbx",
                "push rbp",
                "lea rax, [rip + 2f]",
                "mov gs:[{LIBOS_RESUME}], rax",
                "mov gs:[{LIBOS_STACK}], rsp",
                "mov gs:[{CPU}], rdi",
                "jmp {leave}",
                "2:",
                "pop rbp",
                "pop rbx",
                LIBOS_RESUME = const LIBOS_RESUME,
                LIBOS_STACK = const LIBOS_STACK,
                CPU = const CPU,
                leave = sym leave_libos,
                in("rdi") core::ptr::from_mut(self),
                out("r12") _, out("r13") _, out("r14") _, out("r15") _,
                clobber_abi("C"),
            );
            if crate::lock_order::IS_ON {
                set_held_locks(0);
            }
            core::mem::transmute::<u64, Stop>(load::<STATE>())
        }
    }
}

/// A byte for each lock that the thread holds, in a debug build.
pub fn held_locks() -> u64 {
    load::<HELD_LOCKS>()
}

pub fn set_held_locks(locks: u64) {
    store::<HELD_LOCKS>(locks);
}

/// Raises an exception that a debugger on the host sees first, with `event` and the way to the guest's registers in
/// its own. Gives whether one was there, which it shows by setting `rax`.
pub fn call_debugger(event: u8) -> bool {
    let mut answer = 0u64;
    // SAFETY: `on_exception` steps over the trap's one instruction, and it returns. It changes no register.
    unsafe {
        asm!(
            "call {}",
            sym debugger_trap,
            inout("rax") answer,
            in("rdi") u64::from(event),
            in("rsi") CPU,
            in("rdx") offset_of!(Cpu, registers),
            in("rcx") host::start().guest_range.end,
        );
    }
    answer != 0
}

pub fn catch_exceptions() {
    // SAFETY: `on_exception` takes no lock, and makes no call but the return, unless the libOS is broken.
    unsafe { host::pal().exception_set_handler(on_exception) }.expect("the host refused an exception handler");
}

unsafe extern "C" fn on_exception(exception: &Exception, context: &mut Context) -> ! {
    let leaving = (address(leave_libos)..address(turn_back)).contains(&context.rip);
    match exception.cause {
        Cause::Interrupt if leaving => redirect(context, turn_back),
        Cause::Interrupt if host::start().guest_range.contains(context.rip as usize) => {
            stop_guest(context, exception, Stop::Attention);
        }
        // The libOS looks at the attention word before it waits, and before it leaves.
        Cause::Interrupt => {}
        Cause::IllegalInstruction if context.rip == address(debugger_trap) => context.rip += UD2_LEN,
        _ if guest::recover(context) => {}
        _ if load::<STATE>() != RUNNING => panic!("{exception:x?} at {:#x}", context.rip),
        Cause::Syscall => stop_guest(context, exception, Stop::Trapped),
        Cause::ForeignSyscall => stop_guest(context, exception, Stop::Foreign),
        // A guest that steps itself has just jumped to an entry.
        Cause::Step if [address(enter_rewritten), address(enter_vdso)].contains(&context.rip) => {
            context.rip = context.rcx;
            stop_guest(context, exception, Stop::Rewritten);
        }
        Cause::Step if context.rip == address(enter_patched) => {
            context.rip = context.rcx;
            stop_guest(context, exception, Stop::Patched);
        }
        _ => {
            if leaving {
                // The last jump faulted, since the guest's address isn't canonical.
                context.rip = load::<RETURN_FRAME>();
            }
            stop_guest(context, exception, Stop::Fault);
        }
    }
    // SAFETY: the context is the handler's own, and goes on where it was or at one of this module's labels.
    let _ = unsafe { host::pal().exception_return(context) };
    unreachable!("the host didn't leave an exception handler")
}

fn stop_guest(context: &mut Context, exception: &Exception, stop: Stop) {
    // SAFETY: the guest was running, so `resume` has lent us the `Cpu`.
    let cpu = unsafe { &mut *(load::<CPU>() as *mut Cpu) };
    cpu.registers = *context;
    if stop == Stop::Fault {
        cpu.exception = *exception;
    }
    store::<STATE>(stop as u64);
    redirect(context, save_vectors);
}

fn redirect(context: &mut Context, label: unsafe extern "C" fn()) {
    context.rip = address(label);
    context.rsp = load::<LIBOS_STACK>();
    context.rflags = rflags::CLEAN;
}
