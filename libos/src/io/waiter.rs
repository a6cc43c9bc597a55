//! One wait for several things: the host's streams, the libOS's queues, and a time.

use crate::errno::{Errno, Result};
use crate::file::File;
use crate::host::{self, pal};
use crate::task::{Carrier, Observer, Subscription, Task, WaitQueue};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use pal_abi::{Clock, Deadline, Error, Handle, Readiness, Wait, WaitItem};

/// What is reported whether it was asked for or not.
pub const ALWAYS_REPORTED: Readiness = Readiness::ERROR.union(Readiness::HANG_UP);

/// A list with an item for each file of a wait. Most waits are for few, and then allocate nothing.
pub type Few<T> = smallvec::SmallVec<[T; 4]>;

struct Watched {
    event: Handle,
    outcome: Readiness,
    /// The event means nothing once its stream is closed.
    _file: Arc<File>,
    /// If it is the outlet of the file before it in the list.
    outlet: Option<Arc<Handle>>,
}

/// Remembers an event, since a call to PID 1 before the wait would use up the carrier's own wake-up.
struct Bell {
    carrier: Arc<Carrier>,
    has_rung: AtomicBool,
}

impl Observer for Bell {
    fn notify(&self, _events: Readiness) {
        self.has_rung.store(true, SeqCst);
        self.carrier.wake();
    }
}

pub struct Waiter<'a> {
    pub task: &'a Task,
    streams: Few<Watched>,
    bell: Option<Arc<Bell>>,
    subscriptions: Vec<Subscription>,
    /// When to look again, on the monotonic clock, though nothing has happened.
    alarm: u64,
}

/// Names a stream within a [`Waiter`].
#[derive(Clone, Copy)]
pub struct Slot(usize);

impl<'a> Waiter<'a> {
    pub fn new(task: &'a Task) -> Self {
        Self { task, streams: Few::new(), bell: None, subscriptions: Vec::new(), alarm: u64::MAX }
    }

    /// `stream` must belong to `file`.
    pub fn watch_stream(&mut self, file: &Arc<File>, stream: &Handle, interest: Readiness) -> Result<Slot> {
        let slot = Slot(self.streams.len());
        let watched = |event, outlet| Watched { event, outcome: Readiness::empty(), _file: file.clone(), outlet };
        match interest.contains(Readiness::WRITE).then(|| file.ops().outlet()).flatten() {
            None => self.streams.push(watched(pal().stream_get_event(stream, interest)?, None)),
            Some(outlet) => self.streams.extend([
                watched(pal().stream_get_event(stream, interest - Readiness::WRITE)?, None),
                watched(pal().stream_get_event(&outlet, Readiness::WRITE)?, Some(outlet)),
            ]),
        }
        Ok(slot)
    }

    /// An event from now on ends the wait, so look at the queue's file only after this.
    pub fn watch_queue(&mut self, queue: &WaitQueue) {
        let new_bell = || Arc::new(Bell { carrier: self.task.thread.carrier.clone(), has_rung: false.into() });
        self.subscriptions.push(queue.subscribe(self.bell.get_or_insert_with(new_bell).clone()));
    }

    pub fn wake_at(&mut self, time: u64) {
        self.alarm = self.alarm.min(time);
    }

    /// What the last wait or sample found.
    pub fn outcome(&self, slot: Slot) -> Readiness {
        // Whatever has happened to an outlet, a write to it wouldn't wait.
        let has_room =
            self.streams.get(slot.0 + 1).is_some_and(|next| next.outlet.is_some() && !next.outcome.is_empty());
        self.streams[slot.0].outcome | if has_room { Readiness::WRITE } else { Readiness::empty() }
    }

    fn with_items<T>(&mut self, body: impl FnOnce(&mut [WaitItem<'_>]) -> T) -> T {
        let (mut items, outcomes): (Few<_>, Few<_>) =
            self.streams.iter_mut().map(|stream| (WaitItem::new(&stream.event), &mut stream.outcome)).unzip();
        let value = body(&mut items);
        outcomes.into_iter().zip(&items).for_each(|(outcome, item)| *outcome = item.outcome);
        value
    }

    /// Looks at the streams, and doesn't wait.
    pub fn sample(&mut self) -> Result<()> {
        if self.streams.is_empty() {
            return Ok(());
        }
        let wait = Wait { deadline: Deadline::NOW, interruptible: false };
        match self.with_items(|items| pal().objects_wait_any(items.into(), &wait)) {
            Ok(_) | Err(Error::TimedOut) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Sleeps until something may have happened. Gives `false` if `deadline`, which is monotonic, came first.
    pub fn sleep(&mut self, deadline: Deadline) -> Result<bool> {
        let (task, until) = (self.task, Deadline::monotonic(self.alarm.min(deadline.time)));
        while !self.bell.as_ref().is_some_and(|bell| bell.has_rung.load(SeqCst)) {
            match self.with_items(|items| task.sleep_on(items, until)) {
                Ok(0) => {}
                Ok(_) => return Ok(true),
                Err(Errno::ETIMEDOUT) => return Ok(until != deadline),
                Err(error) => return Err(error),
            }
        }
        task.check_interrupt().map(|()| !has_passed(deadline))
    }
}

pub fn has_passed(deadline: Deadline) -> bool {
    deadline != Deadline::NEVER && (deadline == Deadline::NOW || deadline.time <= host::now(Clock::Monotonic))
}
