//! A thread's mask, and its taking of signals.

use super::{Info, Signal, SignalSet};
use crate::errno::Result;
use crate::guest::GuestPtr;
use crate::task::{Task, first_pid};
use crate::{coordination, cpu, debugger, host, syscall};
use core::sync::atomic::Ordering::SeqCst;
use libos_protocol::{Call, State, WaitOptions, Which};
use linux_raw_sys::general::{__WALL, SA_RESETHAND, SA_RESTART, WEXITED, WNOWAIT};
use pal_abi::Deadline;
use pal_abi::launch::Report;

impl Task {
    /// The signals that wait for this thread or its process.
    #[inline]
    pub fn pending(&self) -> SignalSet {
        self.thread.pending.set() | self.process.pending.set()
    }

    #[inline]
    pub fn deliverable(&self) -> SignalSet {
        self.pending() & !self.thread.blocked()
    }

    #[inline]
    pub fn set_blocked(&self, blocked: SignalSet) {
        let (old, new) = (self.thread.blocked(), blocked.blockable());
        if new != old {
            self.thread.store_blocked(new);
            if !self.pending().is_empty() {
                self.reconsider_pending(new & !old);
            }
        }
    }

    #[cold]
    fn reconsider_pending(&self, newly_blocked: SignalSet) {
        // This thread may have been the one chosen to take them.
        for signal in (self.process.pending.set() & newly_blocked).iter() {
            if !self.process.interrupt_taker(signal) {
                super::arrivals().notify(pal_abi::Readiness::READ);
            }
        }
        if !self.deliverable().is_empty() {
            cpu::request_attention();
        }
    }

    /// Blocks the guest's set, unless that is null, until the present call ends or its signal handler returns.
    pub fn use_temporary_mask(&self, mask: GuestPtr<SignalSet>, size: usize) -> Result<()> {
        if !mask.is_null() {
            let mask = SignalSet::read(mask, size)?;
            self.restart.saved_mask.set(Some(self.thread.blocked()));
            self.set_blocked(mask);
        }
        Ok(())
    }

    /// Takes the next of the `wanted` signals.
    pub fn take_signal(&self, wanted: SignalSet) -> Option<Info> {
        let info = self.thread.pending.take(wanted).or_else(|| self.process.pending.take(wanted))?;
        if info.is_from_timer() {
            self.process.timers.lock().note_delivery(info.origin[0], info.origin[1]);
        }
        Some(info)
    }

    /// Sleeps until it can take one of the `wanted` signals. They come to it as if it didn't block them.
    pub fn await_signal(&self, wanted: SignalSet, deadline: Deadline) -> Result<Info> {
        self.thread.awaited.store(wanted.0, SeqCst);
        let outcome = super::arrivals().wait_for(self, deadline, || self.take_signal(wanted));
        self.thread.awaited.store(0, SeqCst);
        self.reconsider_pending(wanted);
        outcome
    }

    /// Acts on one signal, and gives whether there was one.
    pub fn deliver_signal(&mut self) -> bool {
        let continuations = self.process.continuations.load(SeqCst);
        let Some(info) = self.take_signal(!self.thread.blocked()) else { return false };
        let signal = info.signal();
        syscall::trace_signal(self, &info);
        let action = self.process.actions.get(signal);
        let is_fatal = || action.is_default() && !(SignalSet::STOPS | SignalSet::IGNORED_BY_DEFAULT).contains(signal);
        if host::config().debugger && debugger::takes(&info, is_fatal()) {
            return true;
        }
        if action.is_handler() {
            if action.has(SA_RESETHAND) {
                self.process.actions.reset(signal);
            }
            self.abandon_call(action.has(SA_RESTART));
            if self.enter_handler(&action, info).is_err() {
                if signal == Signal::SIGSEGV {
                    self.process.actions.reset(signal);
                }
                self.force(Info::from_kernel(Signal::SIGSEGV));
            }
        } else if self.process.is_init() && signal != Signal::SIGSTOP {
            // It has no default actions.
        } else if action.is_default() && SignalSet::STOPS.contains(signal) {
            self.stop(&info, continuations);
        } else if is_fatal() {
            self.process.end(State::Killed(signal.number()));
        }
        true
    }

    /// Stops the process, unless it has had a SIGCONT since it had had `continuations` of them.
    fn stop(&self, info: &Info, continuations: u32) {
        let (signal, process) = (info.signal(), &self.process);
        // Nobody would be there to continue an orphaned group.
        if signal != Signal::SIGSTOP && coordination::call(self, Call::IsOrphaned) == Ok(true) {
            return;
        }
        let _life = process.life.lock();
        if process.continuations.load(SeqCst) != continuations || process.stopped.swap(true, SeqCst) {
            return;
        }
        process.threads().iter().for_each(|thread| thread.carrier.interrupt());
        coordination::with_member(|member| {
            member.report(process.pid, State::Stopped(signal.number()), process.usage())
        });
        // The launcher stops too, and only the host can continue it. So a SIGSTOP that another guest may undo is
        // left to the guests.
        let any_child = WaitOptions(WEXITED | WNOWAIT | __WALL);
        let is_childless =
            || coordination::with_member(|member| member.wait(process.pid, Which::Any, any_child)).is_err();
        let is_callers_job = process.pid == first_pid() && !process.is_init();
        if is_callers_job && (signal != Signal::SIGSTOP || info.origin[0] == 0 || is_childless()) {
            host::launcher::report(&Report::Stopped(signal.number()));
        }
    }
}
