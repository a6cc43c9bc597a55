//! Processes that work for the launcher, and end with it.

use crate::{audit, channel, layers, os};
use rustix::event::PollFlags;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Result;
use rustix::net::{self, Shutdown};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

/// Dropping it hangs up, and waits until the process is gone.
pub struct Helper {
    process: os::Child,
    /// Carries messages.
    pub line: OwnedFd,
}

impl Helper {
    /// Runs `body` in a copy of this thread, with the other end of the line. Of this process's descriptors it has only
    /// `kept`, and the way to the audit log.
    pub fn start(kept: &[RawFd], body: impl FnOnce(OwnedFd)) -> Result<Self> {
        let [line, helpers] = channel::pair()?;
        let nothing = fs::open("/dev/null", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let kept: Vec<_> =
            [0, 1, 2, helpers.as_raw_fd()].iter().chain(kept).copied().chain(audit::descriptors()).collect();
        let process = os::fork_among_threads(|| {
            os::set_signal_mask(!0);
            if (0..3).all(|number| os::replace_standard_stream(number, nothing.as_fd()).is_ok()) {
                os::finish_with_only(&kept, || body(helpers));
            }
        })?;
        Ok(Self { process, line })
    }

    pub fn has_hung_up(&self) -> bool {
        channel::is_ready(&self.line, PollFlags::RDHUP)
    }

    pub fn hang_up(&self) {
        let _ = net::shutdown(&self.line, Shutdown::Write);
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.hang_up();
        layers::wait_for(&self.process);
    }
}

/// In a helper that may be stuck in a call: has the kernel end it when the launcher hangs up.
pub fn die_on_hang_up(line: &OwnedFd) {
    if os::signal_on_input(line.as_fd(), libc::SIGKILL).is_err() || channel::is_ready(line, PollFlags::RDHUP) {
        os::exit(os::FAILURE);
    }
}
