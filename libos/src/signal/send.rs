//! Sending a signal to a process of this picoprocess, and what a signal does at once.

use super::{Info, Signal, SignalSet};
use crate::coordination;
use crate::errno::Result;
use crate::task::{Process, Task, Thread, WaitQueue};
use alloc::boxed::Box;
use core::sync::atomic::Ordering::SeqCst;
use libos_protocol::{Record, State};
use linux_raw_sys::general::{RLIMIT_SIGPENDING, SA_NOCLDSTOP, SI_USER};
use once_cell::race::OnceBox;
use pal_abi::Readiness;

/// Notified when a signal is queued that its target may have blocked, for `sigtimedwait` and signalfds.
pub fn arrivals() -> &'static WaitQueue {
    static ARRIVALS: OnceBox<WaitQueue> = OnceBox::new();
    ARRIVALS.get_or_init(Box::default)
}

/// Makes a signal pending for `thread`, or for any thread of `process`. Permission has been checked.
pub fn send(process: &Process, thread: Option<&Thread>, info: Info) -> Result<()> {
    let signal = info.signal();
    match signal {
        // Only the outside, which has no process ID here, can force these on it.
        Signal::SIGKILL | Signal::SIGSTOP if process.is_init() && info.origin[0] != 0 => return Ok(()),
        Signal::SIGKILL => process.end(State::Killed(signal.number())),
        Signal::SIGCONT => resume(process),
        _ if SignalSet::STOPS.contains(signal) => discard(process, Signal::SIGCONT.into()),
        _ => {}
    }
    // A blocked signal is kept, since its action may have changed by the time that it is unblocked.
    let blocks = |thread: &Thread| thread.blocked().contains(signal);
    if process.actions.discarded().contains(signal)
        && !thread.map_or_else(|| process.find_thread(blocks).is_some(), blocks)
    {
        return Ok(());
    }
    thread.map_or(&process.pending, |thread| &thread.pending).push(info, process.limits.soft(RLIMIT_SIGPENDING))?;
    let found_taker = match thread {
        Some(thread) => (!blocks(thread)).then(|| thread.carrier.interrupt()).is_some(),
        None => process.interrupt_taker(signal),
    };
    if !found_taker {
        arrivals().notify(Readiness::READ);
    }
    Ok(())
}

/// Drops every pending signal of these kinds.
pub(super) fn discard(process: &Process, signals: SignalSet) {
    let threads = process.threads();
    let queues = threads.iter().map(|thread| &thread.pending).chain([&process.pending]);
    for pending in queues.filter(|pending| !(pending.set() & signals).is_empty()) {
        pending.retain(|info| !signals.contains(info.signal()));
    }
}

fn resume(process: &Process) {
    let _life = process.life.lock();
    discard(process, SignalSet::STOPS);
    process.continuations.fetch_add(1, SeqCst);
    if process.stopped.swap(false, SeqCst) {
        process.threads().iter().for_each(|thread| thread.carrier.wake());
        coordination::with_member(|member| member.report(process.pid, State::Continued, process.usage()));
    }
}

/// Sends the signal that tells a parent of a child's change, unless it has asked not to hear.
pub fn tell_of_child(parent: &Process, signal: Signal, child: &Record) {
    let action = parent.actions.get(Signal::SIGCHLD);
    let is_unwanted = action.is_ignore() || action.has(SA_NOCLDSTOP) && !child.state.has_ended();
    if signal != Signal::SIGCHLD || !is_unwanted {
        let _ = send(parent, None, Info::from_child(signal, child));
    }
}

impl Task {
    /// Sends the calling thread a signal that its own call has earned, such as SIGPIPE.
    pub fn raise(&self, signal: Signal) {
        let info = Info::from_process(signal, SI_USER as i32, self.process.pid, self.credentials.user.real);
        let _ = send(&self.process, Some(&self.thread), info);
    }

    /// Sends a signal that the thread can neither block nor ignore, since it can't go on.
    pub fn force(&self, info: Info) {
        let signal = info.signal();
        if self.blocks_or_ignores(signal) {
            self.process.actions.reset(signal);
            self.set_blocked(self.thread.blocked() & !SignalSet::from(signal));
        }
        if self.process.is_init() && self.process.actions.get(signal).is_default() {
            return self.process.end(State::Killed(signal.number()));
        }
        let _ = send(&self.process, Some(&self.thread), info);
    }

    pub fn blocks_or_ignores(&self, signal: Signal) -> bool {
        self.thread.blocked().contains(signal) || self.process.actions.get(signal).is_ignore()
    }
}
