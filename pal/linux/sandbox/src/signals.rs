//! Makes the launcher stand in for the program: it passes signals on, and stops when the program does.

use crate::control::Remote;
use crate::os::{self, SignalQueue};
use crate::witness;
use libc::{
    SI_KERNEL, SI_TKILL, SI_USER, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU,
    SIGWINCH,
};
use pal_abi::launch::Order;
use rustix::process::{self, Signal};
use std::os::fd::OwnedFd;
use std::time::Duration;

/// How long a signal is held, in case its sender goes on to signal the whole group, as `timeout` does.
const GRACE: Duration = Duration::from_millis(10);
/// A flood of signals holds up the first for no more questions than this.
const MOST_QUESTIONS: usize = 4;
/// From here on, each signal counts, and two of a kind can't be merged.
const FIRST_REALTIME: u32 = 32;

/// While this lives, signals wait in its queue.
pub struct Held {
    pub queue: SignalQueue,
    callers_mask: u64,
}

impl Held {
    pub fn new() -> rustix::io::Result<Self> {
        Ok(Self { queue: SignalQueue::new(!0)?, callers_mask: os::set_signal_mask(!0) })
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // These were meant for a program that has ended.
        while self.queue.take().is_some() {}
        os::set_signal_mask(self.callers_mask);
    }
}

/// The way to a running program.
pub struct Relay<'a> {
    remote: &'a Remote,
    witness: OwnedFd,
    /// The terminal stopped a whole group of the guest's, so the next SIGCONT is for that group.
    suspended: bool,
}

impl<'a> Relay<'a> {
    pub fn new(remote: &'a Remote, witness: OwnedFd) -> Self {
        Self { remote, witness, suspended: false }
    }

    /// Passes on the signals that have come, each to the program or to its group.
    pub fn forward_all(&mut self, queue: &SignalQueue) {
        let take = || std::iter::from_fn(|| queue.take());
        let mut arrived: Vec<_> = take().collect();
        if arrived.iter().any(|info| info.ssi_code == SI_USER && info.ssi_signo < FIRST_REALTIME) {
            std::thread::sleep(GRACE);
        }
        // What comes during one question may not be in its answer.
        let (mut for_group, mut covered) = (0, 0);
        for _ in 0..MOST_QUESTIONS {
            if covered < arrived.len() {
                covered = arrived.len();
                for_group |= witness::ask(&self.witness);
                arrived.extend(take());
            }
        }
        for (index, info) in arrived.iter().enumerate() {
            let is_for_group = for_group & os::only(info.ssi_signo as i32) != 0;
            let comes_again = || arrived[index + 1..].iter().any(|later| later.ssi_signo == info.ssi_signo);
            if !(is_for_group && info.ssi_signo < FIRST_REALTIME && comes_again()) {
                self.forward(info, if is_for_group { Order::GroupSignal } else { Order::Signal });
            }
        }
    }

    fn forward(&mut self, info: &libc::signalfd_siginfo, order: fn(u8) -> Order) {
        match (info.ssi_signo as i32, info.ssi_code) {
            // The kernel has stopped the picoprocesses, for using the terminal from the background.
            (signal @ (SIGTTIN | SIGTTOU), SI_KERNEL) => drop(stop_self(signal)),
            (signal @ (SIGINT | SIGQUIT | SIGTSTP | SIGWINCH | SIGHUP), SI_KERNEL) => {
                self.suspended |= signal == SIGTSTP;
                self.order(Order::TerminalSignal(signal as u8));
            }
            // A command needs the launcher, and leaves the program stopped.
            (SIGCONT, SI_TKILL) => {}
            (SIGCONT, _) => self.resume(order),
            // These are about the launcher itself.
            (SIGCHLD, 1..) => {}
            _ if info.ssi_pid == std::process::id() => {}
            (signal, _) => self.order(order(signal as u8)),
        }
    }

    /// Stops as the program has. The guest chose `signal`.
    pub fn stop(&mut self, signal: u8) {
        let signal = [SIGTSTP, SIGTTIN, SIGTTOU].into_iter().find(|&stop| stop == signal.into()).unwrap_or(SIGSTOP);
        if !stop_self(signal) {
            self.resume(Order::Signal);
        }
    }

    fn resume(&mut self, order: fn(u8) -> Order) {
        let order = if std::mem::take(&mut self.suspended) { Order::TerminalSignal } else { order };
        self.order(order(SIGCONT as u8));
    }

    /// A guest that doesn't read its orders loses them, as it could ignore the signals.
    fn order(&self, order: Order) {
        let _ = self.remote.order(order);
    }
}

/// Says whether the process did stop: in an orphaned group, only SIGSTOP works.
fn stop_self(signal: i32) -> bool {
    os::restore_default_action(signal);
    let mask = os::set_signal_mask(!os::only(signal));
    if let Some(signal) = Signal::from_named_raw(signal) {
        let _ = process::kill_process(process::getpid(), signal);
    }
    os::set_signal_mask(mask);
    os::pending_signals() & os::only(SIGCONT) != 0
}
