//! Tells a signal for the caller's whole process group from one for the launcher alone.
//!
//! The kernel doesn't say which it was, so another member of the group is asked whether it got the signal too.

use crate::channel::{self, NO_FDS};
use crate::os::{self, SignalQueue};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Result;
use rustix::process::{self, Pid};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

/// The witness never waits for anything else, but it can be stopped.
const PATIENCE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// Gives the set of signals that the witness has got since it was last asked.
pub fn ask(witness: &OwnedFd) -> u64 {
    if channel::send(witness, [b"?"], NO_FDS).is_ok() {
        let _ = poll(&mut [PollFd::new(witness, PollFlags::IN)], Some(&PATIENCE));
    }
    let next = || Some(u64::from_ne_bytes(channel::receive(witness, &mut [0; 8], false).ok()?.bytes.try_into().ok()?));
    std::iter::from_fn(next).fold(0, |all, some| all | some)
}

/// The side that answers, in a process that blocks every signal.
pub struct Witness<'a> {
    pub launcher: BorrowedFd<'a>,
    signals: SignalQueue,
}

impl<'a> Witness<'a> {
    pub fn new(launcher: BorrowedFd<'a>) -> Result<Self> {
        Ok(Self { launcher, signals: SignalQueue::new(!os::only(libc::SIGCHLD))? })
    }

    /// Waits for a question, and answers it. Says whether the launcher is still there.
    pub fn answer(&self) -> bool {
        if !channel::receive(self.launcher, &mut [0], true).is_ok_and(|question| !question.bytes.is_empty()) {
            return false;
        }
        let seen =
            std::iter::from_fn(|| self.signals.take()).fold(0, |all, info| all | os::only(info.ssi_signo as i32));
        channel::send(self.launcher, [&seen.to_ne_bytes()], NO_FDS).is_ok()
    }

    /// For a process that has left `group`: starts a child that answers from there.
    pub fn delegate(&self, group: Pid) -> Result<()> {
        let serve = || while self.answer() {};
        let child = os::fork(libc::SIGCHLD as u32, || {
            os::finish_with_only(&[self.launcher.as_raw_fd(), self.signals.as_fd().as_raw_fd()], serve);
        })?;
        process::setpgid(Some(child.id), Some(group))
    }
}
