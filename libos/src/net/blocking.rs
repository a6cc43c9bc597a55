//! When a socket's call waits, and for how long.

use super::options::{Options, Setting};
use super::{MessageFlags, Socket};
use crate::errno::{Errno, Result, ensure};
use crate::host::{self, pal};
use crate::task::Task;
use pal_abi::{Access, Deadline, Error, Handle, Query, Readiness, StreamMode, Transfer, TransferFlags, WaitItem};

/// The rules for waiting in one call.
pub struct Blocking<'a> {
    task: &'a Task,
    /// The socket's own stream, which holds `O_NONBLOCK` for every process that has the socket.
    own: &'a Handle,
    interest: Readiness,
    refuses: bool,
    /// From `SO_RCVTIMEO` or `SO_SNDTIMEO`.
    deadline: Option<Deadline>,
}

impl<'a> Blocking<'a> {
    #[inline]
    pub fn to_receive(task: &'a Task, socket: &'a impl Socket, flags: MessageFlags) -> Self {
        Self::new(task, socket, Readiness::READ, Setting::ReceiveTimeout, flags)
    }

    #[inline]
    pub fn to_send(task: &'a Task, socket: &'a impl Socket, flags: MessageFlags) -> Self {
        Self::new(task, socket, Readiness::WRITE, Setting::SendTimeout, flags)
    }

    #[inline]
    fn new(task: &'a Task, socket: &'a impl Socket, interest: Readiness, limit: Setting, flags: MessageFlags) -> Self {
        let timeout = socket.options().get(limit);
        let deadline = (timeout != Options::NO_TIMEOUT).then(|| task.deadline_after(timeout));
        Self { task, own: socket.stream(), interest, refuses: flags.contains(MessageFlags::MSG_DONTWAIT), deadline }
    }

    /// Makes a transfer on `stream`. In the common case that is one host call, which does the waiting too.
    #[inline(always)]
    pub fn transfer<T>(
        &self,
        stream: &Handle,
        options: TransferFlags,
        mut call: impl FnMut(&Transfer) -> pal_abi::Result<T>,
    ) -> Result<T> {
        if !self.refuses && self.deadline.is_none() && core::ptr::eq(stream, self.own) {
            return self.task.wait_in_host(
                #[inline(always)]
                || call(&Transfer::next(options | TransferFlags::INTERRUPTIBLE)),
            );
        }
        self.transfer_when_ready(stream, options, &mut call)
    }

    fn transfer_when_ready<T>(
        &self,
        stream: &Handle,
        options: TransferFlags,
        call: &mut dyn FnMut(&Transfer) -> pal_abi::Result<T>,
    ) -> Result<T> {
        let mut flags = options | TransferFlags::NO_WAIT;
        loop {
            match call(&Transfer::next(flags)) {
                Err(Error::WouldBlock) => {}
                outcome => return Ok(outcome?),
            }
            // A datagram socket that is shut down shows its end only to a call that would wait.
            if self.sleep(stream)?.contains(Readiness::READ_HANG_UP) {
                flags = options;
            }
        }
    }

    /// Repeats `attempt`, which never waits, each time that `stream` is ready, until it gives more than `EAGAIN`.
    pub fn retry<T>(&self, stream: &Handle, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match attempt() {
                Err(Errno::EAGAIN) => self.wait(stream)?,
                outcome => return outcome,
            }
        }
    }

    fn may_wait(&self) -> Result<bool> {
        let (mut access, mut mode) = (Access::ReadWrite, StreamMode::empty());
        if !self.refuses {
            host::query(self.own, Query::Mode(&mut access, &mut mode))?;
        }
        Ok(!self.refuses && !mode.contains(StreamMode::NONBLOCKING))
    }

    /// Comes before a call that knows the socket's mode but not its time-out.
    pub fn wait_if_blocking(&self, stream: &Handle) -> Result<()> {
        if self.may_wait()? { self.wait(stream) } else { Ok(()) }
    }

    /// Sleeps until `stream` is ready. `EAGAIN` if the call may not, or no longer.
    pub fn wait(&self, stream: &Handle) -> Result<()> {
        self.sleep(stream).map(drop)
    }

    /// The same, and gives what it is ready for.
    fn sleep(&self, stream: &Handle) -> Result<Readiness> {
        ensure!(self.may_wait()?, EAGAIN);
        let end = if self.interest == Readiness::READ { Readiness::READ_HANG_UP } else { Readiness::empty() };
        let event = pal().stream_get_event(stream, self.interest | end)?;
        let mut items = [WaitItem::new(&event)];
        match self.task.sleep_on(&mut items, self.deadline.unwrap_or(Deadline::NEVER)) {
            Err(Errno::ETIMEDOUT) => Err(Error::WouldBlock.into()),
            // signal(7): a call on a socket with a time-out is never restarted.
            Err(errno) if self.deadline.is_some() => Err(errno.ignoring_sa_restart()),
            // A socket that was shut down before it began to connect polls as hung up for as long as that takes.
            Ok(_) if self.interest == Readiness::WRITE && items[0].outcome == Readiness::HANG_UP => {
                self.task.check_interrupt().map(|()| Readiness::empty())
            }
            outcome => outcome.map(|_| items[0].outcome & (self.interest | end)),
        }
    }
}
