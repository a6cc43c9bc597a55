//! Sleeping, waking and being interrupted.

use super::Task;
use crate::cpu;
use crate::errno::{Errno, Result};
use crate::host::pal;
use crate::sync::{Mutex, wait_on_word, wake_word};
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
use pal_abi::{Deadline, Error, Handle, Readiness, Wait, WaitItem};

/// A host thread. It carries one guest thread, or for a while that thread's `vfork` child.
#[derive(Default)]
pub struct Carrier {
    /// `None` for the thread that the picoprocess started with.
    handle: Mutex<Option<Handle>>,
    state: AtomicU32,
    /// Counts the times that it has looked at its attention word.
    barriers: AtomicU32,
}

const AWAKE: u32 = 0;
/// The next sleep returns at once.
const WOKEN: u32 = 1;
const ASLEEP: u32 = 2;
/// Waiting for the host's streams, where only an interrupt reaches it.
const POLLING: u32 = 3;

impl Carrier {
    /// Ends its present sleep, or else its next.
    pub fn wake(&self) {
        match self.state.swap(WOKEN, SeqCst) {
            ASLEEP => wake_word(&self.state, 1),
            POLLING => self.interrupt(),
            _ => {}
        }
    }

    /// Makes it look at its signals, wherever it is.
    pub fn interrupt(&self) {
        if cpu::thread_key() == self.key() {
            cpu::request_attention();
        } else {
            let _ = self.with_handle(|thread| pal().thread_interrupt(thread));
        }
    }

    pub fn with_handle<T>(&self, body: impl FnOnce(&Handle) -> T) -> T {
        body(self.handle.lock().as_ref().unwrap_or(&crate::host::start().thread))
    }

    pub(super) fn note_barrier(&self) {
        self.barriers.fetch_add(1, SeqCst);
    }

    /// Tells it from every other living carrier.
    pub(super) fn key(&self) -> usize {
        core::ptr::from_ref(self) as usize
    }

    /// Whoever needs the handle waits until `create` has given it.
    pub(super) fn start(&self, create: impl FnOnce() -> Result<Handle>) -> Result<()> {
        let mut handle = self.handle.lock();
        *handle = Some(create()?);
        Ok(())
    }

    /// Sleeps until woken. It may return for no reason.
    #[inline(always)]
    pub(super) fn sleep(&self, wait: Wait) -> pal_abi::Result<()> {
        let outcome = match self.state.compare_exchange(AWAKE, ASLEEP, SeqCst, SeqCst) {
            Ok(_) => wait_on_word(&self.state, ASLEEP, wait),
            Err(_) => Ok(()),
        };
        self.state.swap(AWAKE, SeqCst);
        outcome
    }
}

/// Something that wants to hear of a file's events.
pub trait Observer: Send + Sync {
    /// Called with the queue locked.
    fn notify(&self, events: Readiness);
}

impl Observer for Carrier {
    fn notify(&self, _events: Readiness) {
        self.wake();
    }
}

#[derive(Default)]
struct Observers {
    by_ticket: BTreeMap<u64, Arc<dyn Observer>>,
    next_ticket: u64,
}

/// The observers of one source of events. Clones share them.
#[derive(Clone, Default)]
pub struct WaitQueue(Arc<Mutex<Observers>>);

/// Dropping it ends the observation.
pub struct Subscription {
    queue: WaitQueue,
    ticket: u64,
}

impl WaitQueue {
    pub fn subscribe(&self, observer: Arc<dyn Observer>) -> Subscription {
        let (mut observers, _together) = (self.0.lock(), crate::host::keep_together());
        let ticket = observers.next_ticket;
        observers.next_ticket += 1;
        observers.by_ticket.insert(ticket, observer);
        Subscription { queue: self.clone(), ticket }
    }

    pub fn notify(&self, events: Readiness) {
        self.0.lock().by_ticket.values().for_each(|observer| observer.notify(events));
    }

    /// Sleeps until `attempt` gives a value. It is tried first, after each event, and before giving up: a signal may
    /// have come with the very event, as SIGCHLD does.
    pub fn wait_for<T>(&self, task: &Task, deadline: Deadline, mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
        let mut subscription = None;
        loop {
            if let Some(value) = attempt() {
                return Ok(value);
            }
            match subscription {
                None => subscription = Some(self.subscribe(task.thread.carrier.clone())),
                Some(_) => {
                    if let Err(reason) = task.sleep(deadline) {
                        return attempt().ok_or(reason);
                    }
                }
            }
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let observer = self.queue.0.lock().by_ticket.remove(&self.ticket);
        drop(observer);
    }
}

impl Task {
    /// Sleeps until the carrier is woken, or for no reason. Gives `ETIMEDOUT` at the deadline, and
    /// [`Errno::RESTART`] if the call must unwind.
    pub fn sleep(&self, deadline: Deadline) -> Result<()> {
        self.thread.set_sleeping(true);
        let outcome = self.thread.carrier.sleep(Wait { deadline, interruptible: true });
        self.thread.set_sleeping(false);
        match outcome {
            Err(Error::TimedOut) => Err(Errno::ETIMEDOUT),
            Err(Error::Interrupted) => self.check_interrupt_asleep(),
            _ => Ok(()),
        }
    }

    /// The same, and also until one of the host's `objects` is ready. Gives the number that are.
    pub fn sleep_on(&self, objects: &mut [WaitItem<'_>], deadline: Deadline) -> Result<usize> {
        if objects.is_empty() {
            return self.sleep(deadline).map(|()| 0);
        }
        let state = &self.thread.carrier.state;
        let woken = state.compare_exchange(AWAKE, POLLING, SeqCst, SeqCst).is_err();
        let wait = Wait { deadline: if woken { Deadline::NOW } else { deadline }, interruptible: true };
        self.thread.set_sleeping(true);
        let outcome = pal().objects_wait_any(objects.into(), &wait);
        self.thread.set_sleeping(false);
        state.swap(AWAKE, SeqCst);
        match outcome {
            Err(Error::TimedOut) if woken => Ok(0),
            Err(Error::Interrupted) => self.check_interrupt_asleep().map(|()| 0),
            other => Ok(other?),
        }
    }

    /// Makes an interruptible call of the host, again if the interrupt was no reason to unwind.
    #[inline(always)]
    pub fn wait_in_host<T>(&self, mut call: impl FnMut() -> pal_abi::Result<T>) -> Result<T> {
        let mut unwind = Errno::RESTART_ALWAYS;
        loop {
            self.thread.set_sleeping(true);
            let outcome = call();
            self.thread.set_sleeping(false);
            match outcome {
                Err(Error::Interrupted) => unwind = Errno::RESTART,
                Err(Error::Preempted) => {}
                other => return Ok(other?),
            }
            self.check_interrupt_asleep().map_err(|_| unwind)?;
        }
    }

    /// Returns once every other thread of the process has passed a full barrier, or is asleep.
    pub fn await_barriers(&self) -> Result<()> {
        core::sync::atomic::fence(SeqCst);
        let mut awake = self.process.threads();
        awake.retain(|thread| thread.tid != self.thread.tid && !thread.is_sleeping());
        let counts: Vec<u32> = awake.iter().map(|thread| thread.carrier.barriers.load(SeqCst)).collect();
        awake.iter().for_each(|thread| thread.carrier.interrupt());
        for (thread, count) in awake.iter().zip(counts) {
            while thread.carrier.barriers.load(SeqCst) == count && !thread.is_sleeping() && !thread.is_dismissed() {
                self.check_interrupt().map_err(|_| Errno::RESTART_ALWAYS)?;
                pal().thread_yield_execution()?;
            }
        }
        Ok(())
    }

    /// The doorbell may bring a question about this very thread, which to the guest is still asleep.
    #[cold]
    fn check_interrupt_asleep(&self) -> Result<()> {
        self.thread.set_sleeping(true);
        let outcome = self.check_interrupt();
        self.thread.set_sleeping(false);
        outcome
    }

    /// Answers the doorbell, and gives [`Errno::RESTART`] if the call must unwind: for a signal, or because the
    /// world is stopping. No lock may be held.
    #[inline]
    pub fn check_interrupt(&self) -> Result<()> {
        if cpu::wants_attention() && self.must_unwind() { Err(Errno::RESTART) } else { Ok(()) }
    }
}
