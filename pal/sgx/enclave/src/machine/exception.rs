//! Exceptions, in two stages.
//!
//! The first runs on an entry of its own while the thread's state lies in the SSA. It copies that state, and points
//! the SSA at the second stage. That runs after ERESUME as ordinary code, which may take locks and make calls.
//!
//! What happened is read from the SSA alone. The host can start the first stage after any asynchronous exit, as often
//! as it likes, and gains an interrupt that finds no reason in the attention word.

use super::control::{Control, Fault, mode};
use super::{copy, emulate, enclu, gate, header, memory};
use crate::shield;
use core::arch::global_asm;
use core::mem::offset_of;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use pal_abi::{Cause, Context, Exception, ExceptionHandler, Protection};
use sgx_layout::arch::{SsaFrame, vector};
use sgx_layout::entry::{Event, Exit};
use sgx_layout::thread::{CONTROL, SECOND_STAGE_STACK, SSA};

const CLEAN_FLAGS: u64 = 0x202;
/// It has no effect in an enclave.
const TRAP_FLAG: u64 = 1 << 8;

static HANDLER: AtomicUsize = AtomicUsize::new(0);

global_asm!(
    ".pushsection .text.sgx_exception, \"ax\", @progbits",
    ".globl sgx_second_stage, sgx_restore, sgx_restore_end",
    ".hidden sgx_second_stage, sgx_restore, sgx_restore_end",
    // The PAL changes no other vector register.
    "sgx_second_stage:",
    "  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
    "  movaps gs:[{XMM} + 16 * \\n], xmm\\n",
    "  .endr",
    "  jmp 2f",
    // This only reads the saved state, so the first stage sends a thread that is interrupted here back to the top.
    // IRET would do it in one step, but faults in an enclave.
    "sgx_restore:",
    "  mov rax, gs:[{NEWS}]",
    "  mov eax, [rax]",
    "  or eax, gs:[{MISSED_NEWS}]",
    "  jnz sgx_restore_end",
    "  mov qword ptr gs:[{MODE}], {ORDINARY}",
    "  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
    "  movaps xmm\\n, gs:[{XMM} + 16 * \\n]",
    "  .endr",
    "  mov rsp, gs:[0]",
    "  add rsp, {CONTEXT}",
    "  .irp register, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx",
    "  pop \\register",
    "  .endr",
    "  add rsp, 16",
    "  popfq",
    "  mov rsp, gs:[{CONTEXT} + {RSP}]",
    "  jmp qword ptr gs:[{CONTEXT} + {RIP}]",
    "sgx_restore_end:",
    "  mov byte ptr gs:[{IS_FAULT}], 0",
    "2:",
    "  mov rsp, gs:[0]",
    "  sub rsp, {ABOVE_STACK}",
    "  call {second_stage}",
    ".popsection",
    XMM = const offset_of!(Control, xmm),
    NEWS = const offset_of!(Control, news),
    MISSED_NEWS = const offset_of!(Control, missed_news),
    MODE = const offset_of!(Control, mode),
    ORDINARY = const mode::ORDINARY,
    CONTEXT = const offset_of!(Control, context),
    RSP = const offset_of!(Context, rsp),
    RIP = const offset_of!(Context, rip),
    IS_FAULT = const offset_of!(Control, fault) + offset_of!(Fault, is_fault),
    ABOVE_STACK = const CONTROL - SECOND_STAGE_STACK.end,
    second_stage = sym second_stage,
);

unsafe extern "C" {
    fn sgx_second_stage();
    fn sgx_restore() -> !;
    fn sgx_restore_end();
}

pub fn set_handler(handler: ExceptionHandler) {
    HANDLER.store(handler as usize, SeqCst);
}

/// Runs on a stack of one page, while the thread is stopped at any instruction.
pub(super) extern "C" fn first_stage(claim: u64, control: &Control) -> Exit {
    // SAFETY: this entry comes after an asynchronous exit to the first frame, which nothing else uses until ERESUME.
    let ssa = unsafe { &mut *((control.span() + SSA.start) as *mut SsaFrame) };
    let is_said_to_fault = claim == Event::Fault as u64;
    // The kernel pages memory in behind the thread's back. If the fault is more than that, it will come again.
    let fault = ssa.exception().filter(|&vector| vector != vector::PAGE || is_said_to_fault);
    let is_restoring = (sgx_restore as *const () as u64..sgx_restore_end as *const () as u64).contains(&ssa.rip);
    let can_take = control.mode.get() == mode::ORDINARY && !is_restoring && !gate::contains(ssa.rip);
    if is_said_to_fault && !(can_take && fault.is_some()) {
        return Exit::Unhandled;
    }
    if can_take {
        // SAFETY: the context is in use only until the mode is ordinary and the restoring is over.
        unsafe { control.context.get().write(ssa.context()) };
        let has_details = matches!(fault, Some(vector::PAGE | vector::GENERAL));
        let (error_code, address) = if has_details { (ssa.error_code, ssa.fault_address as usize) } else { (0, 0) };
        control.fault.set(Fault { is_fault: fault.is_some(), vector: fault.unwrap_or(0), error_code, address });
        ssa.rip = sgx_second_stage as *const () as u64;
    } else if is_restoring {
        ssa.rip = sgx_restore as *const () as u64;
    } else {
        return Exit::Resume;
    }
    ssa.rflags = CLEAN_FLAGS;
    ssa.set_exception(None);
    control.mode.set(mode::HANDLING);
    Exit::Resume
}

extern "C" fn second_stage() -> ! {
    let control = Control::own();
    // SAFETY: the first stage leaves the context alone in this mode.
    let context = unsafe { &mut *control.context.get() };
    let Fault { is_fault, vector, error_code, address } = control.fault.get();
    let cause = if is_fault {
        cause_of_fault(control.fault.get(), context)
    } else {
        control.missed_news.set(0);
        control.take_news();
        let is_the_libos = control.index() < header().threads;
        (is_the_libos && control.attention().load(SeqCst) != 0).then_some(Cause::Interrupt)
    };
    // SAFETY: `HANDLER` holds a handler or 0, and the context is as the thread left it, or a step further.
    unsafe {
        match (cause, core::mem::transmute::<usize, Option<ExceptionHandler>>(HANDLER.load(SeqCst))) {
            (Some(cause), Some(handler)) => {
                handler(&Exception { cause, vector: vector.into(), error_code, address }, context)
            }
            (None | Some(Cause::Interrupt), _) => resume(context),
            (Some(cause), None) => panic!("{cause:?} at {:#x}, before any handler was set", context.rip),
        }
    }
}

/// `None` if the thread can simply go on.
fn cause_of_fault(fault: Fault, context: &mut Context) -> Option<Cause> {
    let cause = match fault.vector {
        vector::PAGE => cause_of_page_fault(fault, context.rip as usize)?,
        vector::INVALID_OPCODE => emulate::instruction(context)?,
        // Some processors give this for a jump to an address that can't exist, with RIP at that address.
        vector::GENERAL if (context.rip as usize) < header().size => emulate::forbidden(context)?,
        vector::BREAKPOINT => emulate::breakpoint(context),
        vector::DIVIDE => Cause::Divide,
        vector::DEBUG => Cause::Step,
        vector::X87 | vector::SIMD => Cause::FloatingPoint,
        vector::ALIGNMENT => Cause::Misaligned,
        _ => Cause::General,
    };
    if copy::recover(context) {
        return None;
    }
    assert!(!is_in_pal(context.rip as usize), "{cause:?} at {:#x}, in the trusted PAL", context.rip);
    Some(cause)
}

fn is_in_pal(address: usize) -> bool {
    (header().address..header().size).contains(&address)
}

/// The host owns the page tables, and can make any access fault. So the PAL's own map says whether it should have.
fn cause_of_page_fault(Fault { error_code, address, .. }: Fault, rip: usize) -> Option<Cause> {
    const WRITE: u32 = 1 << 1;
    const FETCH: u32 = 1 << 4;
    if enclu::is_changing_pages(rip) {
        shield::abort("it didn't add a page that the enclave needs, which also happens when it has no more");
    }
    if (header().libos_heap().end..header().size).contains(&address) {
        // The guest has no business here, but for a jump through its thread's block.
        let is_own_block = address & !0xfff == Control::own().span() + CONTROL;
        if !header().guest().contains(rip) || is_own_block {
            shield::abort("a fault in the enclave's own pages: it withheld one, or a stack has overflowed");
        }
        return Some(Cause::Protection);
    }
    let wanted = match error_code {
        _ if error_code & FETCH != 0 => Protection::EXECUTE,
        _ if error_code & WRITE != 0 => Protection::WRITE,
        _ => Protection::READ,
    };
    memory::resolve_fault(address, wanted)
}

/// # Safety
/// As for `Host::exception_return`.
pub unsafe fn resume(context: &mut Context) -> ! {
    context.rflags &= !TRAP_FLAG;
    // SAFETY: the context is the control page's, and the caller vouches for its registers.
    unsafe { sgx_restore() }
}
