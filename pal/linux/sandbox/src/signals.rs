//! Makes the launcher stand in for the program: it passes signals on, and stops when the program does.

use crate::channel::{self, NO_FDS};
use crate::os::{self, SignalQueue};
use libc::{SI_KERNEL, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH};
use pal_abi::launch::Order;
use rustix::process::{self, Signal};
use std::os::fd::{BorrowedFd, OwnedFd};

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
    stream: BorrowedFd<'a>,
    first_process: OwnedFd,
    /// The terminal stopped a whole group of the guest's, so the next SIGCONT is for that group.
    suspended: bool,
}

impl<'a> Relay<'a> {
    pub fn new(stream: BorrowedFd<'a>, first_process: OwnedFd) -> Self {
        Self { stream, first_process, suspended: false }
    }

    pub fn forward(&mut self, info: &libc::signalfd_siginfo) {
        match (info.ssi_signo as i32, info.ssi_code) {
            // The kernel has stopped the picoprocesses, for using the terminal from the background.
            (signal @ (SIGTTIN | SIGTTOU), SI_KERNEL) => drop(stop_self(signal)),
            (signal @ (SIGINT | SIGQUIT | SIGTSTP | SIGWINCH | SIGHUP), SI_KERNEL) => {
                self.suspended |= signal == SIGTSTP;
                self.order(Order::TerminalSignal(signal as u8));
            }
            (SIGCONT, _) => self.resume(),
            // These are about the launcher itself.
            (SIGCHLD, 1..) => {}
            _ if info.ssi_pid == std::process::id() => {}
            (signal, _) => self.order(Order::Signal(signal as u8)),
        }
    }

    /// Stops as the program has. The guest chose `signal`.
    pub fn stop(&mut self, signal: u8) {
        let signal = [SIGTSTP, SIGTTIN, SIGTTOU].into_iter().find(|&stop| stop == signal.into()).unwrap_or(SIGSTOP);
        if !stop_self(signal) {
            self.resume();
        }
    }

    fn resume(&mut self) {
        let order = if std::mem::take(&mut self.suspended) { Order::TerminalSignal } else { Order::Signal };
        self.order(order(SIGCONT as u8));
    }

    /// A guest that doesn't read its orders loses them, as it could ignore the signals.
    fn order(&self, order: Order) {
        if let Ok(bytes) = postcard::to_slice(&order, &mut [0; 8]) {
            let _ = channel::send(self.stream, [bytes], NO_FDS);
            let _ = process::pidfd_send_signal(&self.first_process, Signal::URG);
        }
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
