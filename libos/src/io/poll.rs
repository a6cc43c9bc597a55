//! Waiting for any of a list of files: the heart of poll and select.

use super::epoll::Epoll;
use super::waiter::{ALWAYS_REPORTED, Few, Slot, Waiter};
use crate::errno::{Errno, Result, ensure};
use crate::file::{File, Io, Pollable, is_nonblocking};
use crate::task::Task;
use alloc::sync::Arc;
use pal_abi::{Deadline, Readiness};

pub struct Request {
    pub file: Arc<File>,
    /// What ends the wait. Failure and hang-up do only if they are here.
    pub interest: Readiness,
    /// Filled in: the part of `interest` that the file is ready for.
    pub outcome: Readiness,
    /// The host reports a failure or hang-up that isn't of interest, and would do so for ever.
    is_muted: bool,
}

impl Request {
    pub fn new(file: Arc<File>, interest: Readiness) -> Self {
        Self { file, interest, outcome: Readiness::empty(), is_muted: false }
    }

    /// Notes what the libOS knows of the file, and gives the slot that will hold what the host knows.
    fn enlist(&mut self, waiter: &mut Waiter<'_>, will_sleep: bool) -> Result<Option<Slot>> {
        let (task, ops) = (waiter.task, self.file.ops());
        let own_events = match self.file.downcast::<Epoll>() {
            Some(epoll) => epoll.own_readiness(waiter)?,
            None => Readiness::empty(),
        };
        let (mut known, mut slot) = (Readiness::empty(), None);
        match ops.pollable(task) {
            Pollable::Always => known = Readiness::READ | Readiness::WRITE,
            Pollable::Host(_) if self.is_muted => {}
            Pollable::Host(stream) => slot = Some(waiter.watch_stream(&self.file, stream, self.interest)?),
            Pollable::Local(ready, _) if !will_sleep || ready.intersects(self.interest) => known = ready,
            Pollable::Local(_, queue) => {
                waiter.watch_queue(queue);
                match ops.pollable(task) {
                    Pollable::Local(ready, _) => known = ready,
                    _ => waiter.wake_at(0),
                }
                ops.next_event()
                    .filter(|_| self.interest.contains(Readiness::READ))
                    .inspect(|time| waiter.wake_at(*time));
            }
        }
        self.outcome = (known | own_events) & self.interest;
        Ok(slot)
    }
}

/// Waits until a request has an outcome, or else until the deadline.
pub fn wait(task: &Task, requests: &mut [Request], deadline: Deadline) -> Result<()> {
    let any_ready = |requests: &[Request]| requests.iter().any(|request| !request.outcome.is_empty());
    loop {
        let mut waiter = Waiter::new(task);
        let slots = requests.iter_mut().map(|request| request.enlist(&mut waiter, deadline != Deadline::NOW));
        let slots: Few<_> = slots.collect::<Result<_>>()?;
        let goes_on = if any_ready(requests) { waiter.sample().map(|()| false) } else { waiter.sleep(deadline) }?;
        for (request, slot) in requests.iter_mut().zip(slots) {
            let found = slot.map_or(Readiness::empty(), |slot| waiter.outcome(slot));
            request.outcome |= found & request.interest;
            request.is_muted |= !found.is_empty() && request.outcome.is_empty();
        }
        if !goes_on || any_ready(requests) {
            return Ok(());
        }
    }
}

/// Waits until `file` is ready for any of `interest`, or has failed or hung up. `EAGAIN` at the deadline.
pub fn wait_until_ready(task: &Task, file: &Arc<File>, interest: Readiness, deadline: Deadline) -> Result<Readiness> {
    let mut requests = [Request::new(file.clone(), interest | ALWAYS_REPORTED)];
    wait(task, &mut requests, deadline)?;
    ensure!(!requests[0].outcome.is_empty(), EAGAIN);
    Ok(requests[0].outcome)
}

/// Makes a transfer on a file that lives in a cell: again after each event, for as long as it gives `EAGAIN` and the
/// file blocks. `ETIMEDOUT` at the deadline.
pub(super) fn retry<T>(io: Io<'_>, deadline: Deadline, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let ops = io.file.ops();
    loop {
        let mut waiter = Waiter::new(io.task);
        if let Pollable::Local(_, queue) = ops.pollable(io.task) {
            waiter.watch_queue(queue);
        }
        let blocks = || ops.description().is_some_and(|cell| !is_nonblocking(&cell.last_known()));
        match attempt() {
            Err(Errno::EAGAIN) if blocks() => ops.next_event().inspect(|time| waiter.wake_at(*time)),
            other => return other,
        };
        ensure!(waiter.sleep(deadline)?, ETIMEDOUT);
    }
}
