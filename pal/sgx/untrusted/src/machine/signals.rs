//! Signals that come while a thread is in the enclave, or about to be.
//!
//! The processor has then made an asynchronous exit, and the thread is at the vDSO's ENCLU, ready for ERESUME. Turning
//! that into an EENTER runs the first stage of the enclave's exception handling.

use super::{machine, threads};
use crate::host::{self, pal};
use crate::serve;
use core::sync::atomic::Ordering::SeqCst;
use pal_abi::{Cause, Context, DOORBELL, Exception, INTERRUPT};
use sgx_layout::arch::leaf::{EENTER, ERESUME};
use sgx_layout::cpuid;
use sgx_layout::entry::Event;

const CPUID: [u8; 2] = [0x0f, 0xa2];

pub fn catch() {
    // SAFETY: the handler ends with the return. It takes locks only where the thread was in the enclave or the vDSO,
    // and so holds none.
    unsafe { pal().exception_set_handler(on_exception) }.expect("the host takes a handler");
}

unsafe extern "C" fn on_exception(exception: &Exception, context: &mut Context) -> ! {
    let machine = machine();
    // SAFETY: the context is this handler's, and so is the area.
    let is_signal = machine.simulator.is_none_or(|simulator| unsafe {
        let vector_state = (machine.support.vector_state)(context);
        simulator.intercept(exception, context, vector_state)
    });
    if is_signal {
        on_signal(exception, context);
    }
    // SAFETY: the thread goes on where it was, or as the processor would have it.
    let _ = unsafe { pal().exception_return(context) };
    unreachable!("the host leaves a handler")
}

/// Copies the thread's interrupts to the enclave's news. Its own word stays set, to end its next wait.
pub fn pass_on_attention() {
    if let Some(carrier) = threads::own_carrier() {
        carrier.hosting.news.fetch_or(INTERRUPT, SeqCst);
    }
    if threads::have_started() && host::attention().load(SeqCst) & DOORBELL != 0 {
        host::attention().store(INTERRUPT, SeqCst);
        threads::ring_doorbell();
    }
}

fn on_signal(exception: &Exception, context: &mut Context) {
    let is_interrupt = exception.cause == Cause::Interrupt;
    if is_interrupt {
        pass_on_attention();
    }
    let is_at_resume = context.rax == u64::from(ERESUME) && context.rcx == context.rip;
    match threads::own_carrier().filter(|carrier| is_at_resume && context.rbx == carrier.tcs) {
        // In the first stage it is enough that the second will see the news.
        Some(carrier) if carrier.is_in_first_stage.swap(true, SeqCst) => {}
        // The vDSO reports the other faults itself, but a breakpoint comes as a signal.
        Some(_) => {
            serve::count_async_exit();
            context.rax = EENTER.into();
            context.rdi = if is_interrupt { Event::Interrupt } else { Event::Fault } as u64;
        }
        None if is_interrupt => {}
        // SAFETY: an instruction that faults in this way has been fetched.
        None if exception.cause == Cause::General && unsafe { *(context.rip as *const [u8; 2]) } == CPUID => {
            // The simulator makes it fault for the whole thread.
            let answer = cpuid::claimed(&machine().cpuid, context.rax as u32, context.rcx as u32);
            [context.rax, context.rbx, context.rcx, context.rdx] = answer.map(u64::from);
            context.rip += CPUID.len() as u64;
        }
        None => panic!("{exception:x?} at {:#x}", context.rip),
    }
}
