//! `--gdb`: telling a debugger on the host what it can't see. loader/src/debugger/guest.py is the other half.

use crate::signal::{Info, Signal};
use crate::time::MILLISECOND;
use crate::{cpu, host};
use pal_abi::{Clock, Deadline};

/// In place of a signal's number.
const PROGRAM_LOADED: u8 = 0;

/// Holds the first program back until the debugger has attached.
pub fn await_arrival() {
    while host::config().debugger && !cpu::call_debugger(PROGRAM_LOADED) {
        let _ = host::pal().thread_delay_execution(Deadline::monotonic(host::now(Clock::Monotonic) + 10 * MILLISECOND));
    }
}

pub fn note_new_program() {
    if host::config().debugger {
        cpu::call_debugger(PROGRAM_LOADED);
    }
}

/// Shows the debugger a signal that is about to end the process, or a Ctrl-C. Gives whether it was the debugger's own.
#[cold]
pub fn takes(info: &Info, is_fatal: bool) -> bool {
    let signal = info.signal();
    // The host has shown it these already.
    let is_fault = info.code > 0 && [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGILL, Signal::SIGFPE].contains(&signal);
    let is_interrupt = signal == Signal::SIGINT;
    let was_shown = (is_interrupt || is_fatal && !is_fault) && cpu::call_debugger(signal.number());
    was_shown && is_interrupt
}
