//! Host signals as exceptions.
//!
//! A fault or trap changes no signal mask, so its handler is left without the kernel: by XRSTOR and IRETQ. An
//! interrupt blocks further ones, or a storm of them would overflow the signal stack, and ends with `rt_sigreturn`.

use crate::{interruptible, sandbox, thread};
use core::arch::{asm, naked_asm};
use core::mem::offset_of;
use core::sync::atomic::{AtomicUsize, Ordering};
use linux_common::allowed::INTERRUPT_SIGNAL;
use linux_common::{sys, syscall};
use linux_raw_sys::general::*;
use pal_abi::{Cause, Context, DOORBELL, Exception, ExceptionHandler, Range};

const FAULTS: u64 = set_of(&[SIGSYS, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP]);
const INTERRUPTS: u64 = set_of(&[INTERRUPT_SIGNAL, SIGALRM, SIGPROF]);
/// A thread's signal mask. The launcher passes on what the terminal raises, but job control needs these two.
pub const RUNNING: u64 = !(FAULTS | INTERRUPTS | set_of(&[SIGTTIN, SIGTTOU]));
/// The mask of a thread that takes no more signals.
pub const DEAF: u64 = !0;

const CODE_SEGMENT: u16 = 0x33;
const STACK_SEGMENT: u16 = 0x2b;
const TRAP_FLAG: u64 = 1 << 8;
const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;

const fn set_of(signals: &[u32]) -> u64 {
    match signals {
        [] => 0,
        [first, rest @ ..] => 1 << (*first - 1) | set_of(rest),
    }
}

static HANDLER: AtomicUsize = AtomicUsize::new(0);

/// The kernel's `struct ucontext`.
#[repr(C)]
#[derive(Default)]
struct Frame {
    flags: u64,
    /// `uc_link`, which the kernel zeroes and never reads.
    mask_was_changed: u64,
    signal_stack: [usize; 3],
    context: Context,
    /// CS, GS, FS and SS.
    segments: [u16; 4],
    error_code: u64,
    vector: u64,
    old_mask: u64,
    fault_address: u64,
    vector_state: usize,
    reserved: [u64; 8],
    mask: u64,
}

/// The start of the kernel's `siginfo_t`, for faults and for SIGSYS.
#[repr(C)]
struct Info {
    signal_and_errno: [u32; 2],
    code: i32,
    address: usize,
    number: u32,
    architecture: u32,
}

/// Takes the signals that stand for exceptions.
pub fn install() -> sys::Result<()> {
    for signal in (1..=64).filter(|signal| (FAULTS | INTERRUPTS) >> (signal - 1) & 1 != 0) {
        let is_fault = FAULTS >> (signal - 1) & 1 != 0;
        let defer = if is_fault { SA_NODEFER } else { 0 };
        let mask = if is_fault && !sandbox::hosts_enclave() { 0 } else { INTERRUPTS };
        // The kernel insists on a restorer, though the handler never returns.
        let action = [entry as *const () as u64, (SA_SIGINFO | SA_ONSTACK | SA_RESTORER | defer).into(), 0, mask];
        // SAFETY: the array has the layout of a `struct sigaction`, and `entry` is fit to be a handler.
        unsafe { syscall!(__NR_rt_sigaction, signal, &raw const action, 0, size_of::<u64>()) }?;
    }
    Ok(())
}

pub fn set_handler(handler: ExceptionHandler) {
    HANDLER.store(handler as usize, Ordering::Release);
}

/// Clears the flags that a guest may have left on: alignment checks would break Rust, and a nested task IRETQ.
#[unsafe(naked)]
unsafe extern "C" fn entry() -> ! {
    naked_asm!("push 2", "popfq", "jmp {}", sym on_signal)
}

extern "C" fn on_signal(signal: u32, info: &Info, frame: &mut Frame) -> ! {
    let cause = if INTERRUPTS >> (signal - 1) & 1 != 0 {
        frame.mask_was_changed = 1;
        let block = thread::recover_block();
        // Who interrupts a thread sets the bit first. Anything else is meant for the process.
        if info.code != SI_TKILL {
            block.attention.fetch_or(DOORBELL, Ordering::SeqCst);
        }
        interruptible::turn_back(&mut frame.context);
        Cause::Interrupt
    } else if info.code <= 0 {
        // Somebody on the host sent it: nothing faulted.
        // SAFETY: the frame is as the kernel made it.
        unsafe { sigreturn(frame) }
    } else {
        if sandbox::hosts_enclave() {
            frame.mask_was_changed = 1;
            thread::recover_block();
        }
        cause_of_fault(signal, info, frame.vector)
    };
    let exception =
        Exception { cause, vector: frame.vector as u32, error_code: frame.error_code as u32, address: info.address };
    // SAFETY: `HANDLER` holds a handler or 0, and the context is part of the kernel's frame.
    unsafe {
        match core::mem::transmute::<usize, Option<ExceptionHandler>>(HANDLER.load(Ordering::Acquire)) {
            Some(handler) => handler(&exception, &mut frame.context),
            None if cause == Cause::Interrupt => sigreturn(frame),
            None => crash(),
        }
    }
}

fn cause_of_fault(signal: u32, info: &Info, vector: u64) -> Cause {
    match (signal, info.code as u32) {
        (SIGSYS, _) if info.architecture == AUDIT_ARCH_X86_64 => Cause::Syscall,
        (SIGSYS, _) => Cause::ForeignSyscall,
        (SIGSEGV | SIGBUS, SI_KERNEL) => Cause::General,
        (SIGSEGV, SEGV_MAPERR) => Cause::Unmapped,
        (SIGSEGV, _) => Cause::Protection,
        (SIGBUS, BUS_ADRALN) => Cause::Misaligned,
        (SIGBUS, _) => Cause::BeyondFile,
        (SIGFPE, FPE_INTDIV | FPE_INTOVF) => Cause::Divide,
        (SIGFPE, _) => Cause::FloatingPoint,
        (SIGTRAP, _) if vector == 3 => Cause::Breakpoint,
        (SIGTRAP, _) => Cause::Step,
        _ => Cause::IllegalInstruction,
    }
}

/// # Safety
/// The context must be that of a running handler.
pub unsafe extern "C" fn vector_state(context: *mut Context) -> *mut u8 {
    // SAFETY: such a context lies in a frame.
    unsafe { (*((context as usize - offset_of!(Frame, context)) as *const Frame)).vector_state as *mut u8 }
}

/// Leaves a handler.
///
/// # Safety
/// As for `Host::exception_return`.
pub unsafe fn resume(context: *mut Context) -> ! {
    // SAFETY: the context lies in the frame of the running handler, and the caller vouches for its registers.
    unsafe {
        let frame = &mut *((context as usize - offset_of!(Frame, context)) as *mut Frame);
        // The guest may have been in 32-bit mode, and the libOS never is.
        if frame.context.rip >> 32 != 0 {
            frame.segments[0] = CODE_SEGMENT;
        }
        let unusual = frame.context.rflags & TRAP_FLAG != 0 || frame.context.rip >> 47 != 0;
        if frame.mask_was_changed != 0 || unusual { sigreturn(frame) } else { restore(frame) }
    }
}

/// Loads a frame's registers. The stack pointer stays below the frame until IRETQ, so an interrupt may come anywhere.
#[unsafe(naked)]
unsafe extern "C" fn restore(frame: &Frame) -> ! {
    naked_asm!(
        "mov rcx, [rdi + {vector_state}]",
        // The kernel notes the components that it saved in the spare bytes of the legacy area.
        "mov eax, [rcx + 472]",
        "mov edx, [rcx + 476]",
        "xrstor64 [rcx]",
        "movzx eax, word ptr [rdi + {segments} + 6]",
        "movzx ecx, word ptr [rdi + {segments}]",
        "add rdi, {context}",
        "push rax",
        "push [rdi + 15 * 8]",
        "push [rdi + 17 * 8]",
        "push rcx",
        "push [rdi + 16 * 8]",
        ".irp n, 8, 9, 10, 11, 12, 13, 14, 15",
        "mov r\\n, [rdi + (\\n - 8) * 8]",
        ".endr",
        "mov rsi, [rdi + 9 * 8]",
        "mov rbp, [rdi + 10 * 8]",
        "mov rbx, [rdi + 11 * 8]",
        "mov rdx, [rdi + 12 * 8]",
        "mov rax, [rdi + 13 * 8]",
        "mov rcx, [rdi + 14 * 8]",
        "mov rdi, [rdi + 8 * 8]",
        "iretq",
        vector_state = const offset_of!(Frame, vector_state),
        segments = const offset_of!(Frame, segments),
        context = const offset_of!(Frame, context),
    )
}

/// # Safety
/// The frame must lie on the stack, and describe code that is sound to resume.
unsafe fn sigreturn(frame: &Frame) -> ! {
    // SAFETY: the caller's promise.
    unsafe { asm!("mov rsp, {}", "syscall", in(reg) frame, in("eax") __NR_rt_sigreturn, options(noreturn)) }
}

/// Calls `entry(argument)` on a stack that ends at `stack_top`, with this signal stack and mask.
///
/// `rt_sigreturn` sets all three at once, which saves the filter `sigaltstack` and `rt_sigprocmask`.
///
/// # Safety
/// Both stacks must be the thread's own, and nothing may borrow from them.
pub unsafe fn restart(
    entry: extern "C" fn(usize) -> !,
    argument: usize,
    stack_top: usize,
    signals: Range,
    mask: u64,
) -> ! {
    let (rip, rdi, rsp) = (entry as usize as u64, argument as u64, stack_top as u64 - 8);
    let frame = Frame {
        signal_stack: [signals.start, 0, signals.len()],
        context: Context { rip, rdi, rsp, ..Context::default() },
        segments: [CODE_SEGMENT, 0, 0, STACK_SEGMENT],
        mask,
        ..Frame::default()
    };
    // SAFETY: the caller's promise.
    unsafe { sigreturn(&frame) }
}

/// Dies of SIGSEGV, so that the monitor tells the other picoprocesses.
pub fn crash() -> ! {
    let frame = Frame { segments: [CODE_SEGMENT, 0, 0, STACK_SEGMENT], mask: DEAF, ..Frame::default() };
    // SAFETY: nothing runs again: the thread faults at address 0, and the kernel ends a process that blocks its fault.
    unsafe { sigreturn(&frame) }
}
