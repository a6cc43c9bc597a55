//! Lies in the registers with which the enclave is entered.
//!
//! The simulator's EENTER and ERESUME are breakpoints, so the liar puts an exception handler of its own before it.

use crate::{Form, Lie, chosen, confess};
use alloc::boxed::Box;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use once_cell::race::{OnceBox, OnceRef};
use pal_abi::{CALL_NAMES, Cause, Context, Exception, ExceptionHandler, Outcome, Pal};
use sgx_layout::arch::leaf::{EENTER, ERESUME};
use sgx_layout::entry::{Event, Hosting, Parcel};
use sgx_untrusted::machine::own_carrier;

/// An address in any enclave, which starts at 0.
const INSIDE: usize = 32 << 20;

static LINUX: OnceRef<'static, Pal> = OnceRef::new();
static HONEST: OnceBox<ExceptionHandler> = OnceBox::new();

/// The Linux PAL's table, with another `ExceptionSetHandler`.
pub fn host(linux: &'static Pal) -> &'static Pal {
    static mut TABLE: [usize; CALL_NAMES.len()] = [0; CALL_NAMES.len()];
    LINUX.get_or_init(|| linux);
    let index = CALL_NAMES.iter().position(|&name| name == "ExceptionSetHandler").expect("it is a call");
    // SAFETY: a table is a pointer for each call, the new one has the old one's type, and there is one thread yet.
    unsafe {
        TABLE = *core::ptr::from_ref(linux).cast();
        TABLE[index] = set_handler as *const () as usize;
        &*(&raw const TABLE).cast()
    }
}

extern "C" fn set_handler(honest: ExceptionHandler) -> Outcome<()> {
    HONEST.get_or_init(|| Box::new(honest));
    // It allocates, which a handler mustn't be the first to do.
    chosen();
    // SAFETY: it ends as the honest one does.
    unsafe { LINUX.get().expect("`host` came first").exception_set_handler(on_exception) }.into()
}

unsafe extern "C" fn on_exception(exception: &Exception, context: &mut Context) -> ! {
    if let Some(Lie { form: Form::Entry(tell), .. }) = chosen()
        && exception.cause == Cause::Breakpoint
        && tell(context)
    {
        confess();
    }
    // SAFETY: it is called as the host would call it.
    unsafe { HONEST.get().expect("it was set")(exception, context) }
}

/// Has `change` alter the arguments of the enclave's first entry.
fn at_first_entry(context: &mut Context, change: fn(&mut Context, &mut Hosting, &mut Parcel)) -> bool {
    static HAS_ENTERED: AtomicBool = AtomicBool::new(false);
    let is_first = !HAS_ENTERED.swap(true, SeqCst);
    if is_first {
        // SAFETY: the two registers hold these addresses, and the only thread is in this handler.
        let (hosting, parcel) = unsafe { (&mut *(context.rsi as *mut Hosting), &mut *(context.rdx as *mut Parcel)) };
        change(context, hosting, parcel);
    }
    is_first
}

pub fn put_hosting_inside(context: &mut Context) -> bool {
    at_first_entry(context, |context, _, _| context.rsi = INSIDE as u64)
}

pub fn put_frame_inside(context: &mut Context) -> bool {
    at_first_entry(context, |_, hosting, _| hosting.frames[1] = INSIDE)
}

pub fn put_frame_at_the_top(context: &mut Context) -> bool {
    at_first_entry(context, |_, hosting, _| hosting.frames[0] = 0usize.wrapping_sub(4096))
}

/// The clock gives each enclave of a sandbox another.
pub fn invent_a_user(context: &mut Context) -> bool {
    at_first_entry(context, |_, _, parcel| {
        let time = sgx_untrusted::host::pal().system_time_query(pal_abi::Clock::Monotonic);
        parcel.host_user = time.expect("there is a clock") as u32 >> 1;
    })
}

pub fn put_parcel_inside(context: &mut Context) -> bool {
    at_first_entry(context, |context, _, _| context.rdx = INSIDE as u64)
}

pub fn put_offer_inside(context: &mut Context) -> bool {
    at_first_entry(context, |_, _, parcel| parcel.offer[0] = INSIDE)
}

pub fn lengthen_offer(context: &mut Context) -> bool {
    at_first_entry(context, |_, _, parcel| parcel.offer[1] = usize::MAX)
}

/// Says that an interrupt was a fault.
pub fn claim_a_fault(context: &mut Context) -> bool {
    let is_interrupt = context.rax == EENTER.into() && context.rdi == Event::Interrupt as u64;
    if is_interrupt {
        context.rdi = Event::Fault as u64;
    }
    is_interrupt
}

/// Starts an exception in place of every other ERESUME, unless one is in its first stage: the processor would refuse.
pub fn enter_again(context: &mut Context) -> bool {
    static IS_TURN: AtomicBool = AtomicBool::new(true);
    let enters = context.rax == ERESUME.into()
        && IS_TURN.fetch_not(SeqCst)
        && own_carrier().is_some_and(|carrier| !carrier.is_in_first_stage.swap(true, SeqCst));
    if enters {
        (context.rax, context.rdi) = (EENTER.into(), Event::Interrupt as u64);
    }
    enters
}
