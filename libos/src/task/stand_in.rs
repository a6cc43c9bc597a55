//! What is left of a process that has gone to a split sandbox: it passes signals on, and ends as its worker does.

use super::Task;
use super::run::clear_attention;
use crate::host::pal;
use crate::signal::{Info, Signal, SignalSet};
use crate::snapshot::stream;
use crate::{coordination, cpu, errand, time};
use core::sync::atomic::Ordering::SeqCst;
use libos_protocol::State;
use linux_raw_sys::general::SI_KERNEL;
use pal_abi::launch::Order;
use pal_abi::split::Fate;
use pal_abi::{Deadline, Error, Handle, Readiness, Transfer, TransferFlags, Wait, WaitItem};

/// What the terminal raises is for the worker's children too, and so is the SIGCONT after it has stopped them.
fn order_for(info: &Info, is_suspended: &mut bool) -> Order {
    use Signal as S;
    let signal = info.signal();
    let is_for_all = match signal {
        S::SIGINT | S::SIGQUIT | S::SIGTSTP | S::SIGWINCH | S::SIGHUP => info.code == SI_KERNEL as i32,
        S::SIGCONT => core::mem::take(is_suspended),
        _ => false,
    };
    *is_suspended |= is_for_all && signal == S::SIGTSTP;
    if is_for_all { Order::TerminalSignal(signal.number()) } else { Order::Signal(signal.number()) }
}

impl Task {
    /// Returns once the process has ended. Dropping `worker` ends that too.
    pub fn stand_in_for(&self, worker: &Handle) {
        // A blocked signal is queued whatever its action is, and only the worker knows that.
        self.set_blocked(SignalSet::ALL);
        *self.process.timers.lock() = Default::default();
        time::rearm();
        let arena = self.memory.lock().regions.arena();
        let _ = self.memory.reset(arena);
        let mut is_suspended = false;
        while !self.thread.is_dismissed() {
            clear_attention();
            errand::run_as_stand_in(self);
            while let Some(info) = self.take_signal(SignalSet::ALL) {
                let order = postcard::to_allocvec(&order_for(&info, &mut is_suspended));
                let _ = order.map(|order| stream::try_write(worker, &order, &[]));
            }
            match self.next_fate(worker) {
                Ok(Fate::Stopped(signal)) => self.stop_with_worker(signal),
                Ok(Fate::Exited(code)) => self.process.end(State::Exited(code)),
                Ok(Fate::Killed(signal)) => self.process.end(State::Killed(signal)),
                Err(Error::Interrupted) => {}
                Err(_) => self.process.end(State::Killed(Signal::SIGKILL.number())),
            }
        }
        cpu::request_attention();
    }

    fn next_fate(&self, worker: &Handle) -> pal_abi::Result<Fate> {
        let readable = pal().stream_get_event(worker, Readiness::READ)?;
        let wait = Wait { deadline: Deadline::NEVER, interruptible: true };
        self.thread.set_sleeping(true);
        let waited = pal().objects_wait_any([WaitItem::new(&readable)].as_mut_slice().into(), &wait);
        self.thread.set_sleeping(false);
        waited?;
        let (mut message, how) = ([0; 8], Transfer::next(TransferFlags::empty()));
        let len = pal().stream_read(worker, &how, [message.as_mut_slice().into()].as_slice().into())?;
        postcard::from_bytes(&message[..len]).map_err(|_| Error::Io)
    }

    /// The worker chose `number`.
    fn stop_with_worker(&self, number: u8) {
        let process = &self.process;
        let _life = process.life.lock();
        if Signal::new(number.into()).is_ok_and(|signal| SignalSet::STOPS.contains(signal))
            && !process.stopped.swap(true, SeqCst)
        {
            coordination::with_member(|member| member.report(process.pid, State::Stopped(number), process.usage()));
        }
    }
}
