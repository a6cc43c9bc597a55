//! Waiting, for objects in the enclave and for the host's streams at once.
//!
//! The host only puts a thread to sleep and wakes it. Whether a wait is over is decided in here, so a false wake-up
//! costs another look.

use crate::machine::thread;
use crate::object::{self, Object};
use crate::{events, hub, shield};
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU8, Ordering::SeqCst};
use pal_abi::{Deadline, Error, Handle, Readiness, Result, Wait, WaitItem};
use sgx_calls::Watch;

// The states of a wait.
const LOOKING: u8 = 0;
const WOKEN: u8 = 1;
const ASLEEP: u8 = 2;
const OVER: u8 = 3;

/// Makes one wait look again.
#[derive(Clone)]
pub struct Waker(Arc<Sleeper>);

struct Sleeper {
    thread: u32,
    state: AtomicU8,
}

impl PartialEq for Waker {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Waker {
    /// Leaves the enclave only if the thread is asleep.
    pub fn wake(&self) {
        if self.0.state.fetch_update(SeqCst, SeqCst, |state| (state != OVER).then_some(WOKEN)) == Ok(ASLEEP) {
            shield::wake(self.0.thread);
        }
    }

    /// Whether its wait has ended, so that it can be forgotten.
    pub fn is_over(&self) -> bool {
        self.0.state.load(SeqCst) == OVER
    }
}

/// The waits that an object should wake when it changes.
#[derive(Default)]
pub struct Waiters(Vec<Waker>);

impl Waiters {
    pub fn add(&mut self, waker: &Waker) {
        self.0.retain(|other| other != waker && !other.is_over());
        self.0.push(waker.clone());
    }

    pub fn wake_all(&mut self) {
        self.0.drain(..).for_each(|waker| waker.wake());
    }
}

/// Waits until `look` gives a value. Before it gives none, it hands the waker to whatever could change that.
pub fn until<T>(wait: &Wait, mut look: impl FnMut(&Waker) -> Option<T>) -> Result<T> {
    until_or_host(wait, &mut [], |waker, _| look(waker))
}

/// The same, and looks again when the host says that one of `watches` is ready. The first look comes before the host's.
pub fn until_or_host<T>(
    wait: &Wait,
    watches: &mut [Watch],
    mut look: impl FnMut(&Waker, &mut [Watch]) -> Option<T>,
) -> Result<T> {
    let waker = Waker(Arc::new(Sleeper { thread: thread::index(), state: AtomicU8::new(LOOKING) }));
    let mut end = None;
    let outcome = loop {
        if let Some(value) = look(&waker, watches) {
            break Ok(value);
        }
        match end {
            Some(error) => break Err(error),
            None => end = pause(&waker.0, wait, watches).err(),
        }
        waker.0.state.store(LOOKING, SeqCst);
    };
    waker.0.state.store(OVER, SeqCst);
    outcome
}

/// Sleeps if nothing is against it, and has the host fill in `watches`. An error leaves time for one more look.
fn pause(sleeper: &Sleeper, wait: &Wait, watches: &mut [Watch]) -> Result<()> {
    if wait.deadline.time == 0 || wait.interruptible && thread::wants_attention() {
        glance(watches)?;
        return Err(if has_passed(wait.deadline)? { Error::TimedOut } else { Error::Interrupted });
    }
    if sleeper.state.compare_exchange(LOOKING, ASLEEP, SeqCst, SeqCst).is_err() {
        return glance(watches);
    }
    match shield::watch(watches, wait.deadline, wait.interruptible) {
        Ok(()) | Err(Error::TimedOut | Error::Interrupted | Error::Preempted) => {}
        // With no stream involved, an honest host can't fail, and a lock mustn't.
        Err(_) if watches.is_empty() => {}
        Err(error) => return Err(error),
    }
    // Whatever the host says, the clock decides. Reading it is a call, which a wait that has news can do without.
    let has_news = sleeper.state.load(SeqCst) == WOKEN || watches.iter().any(|watch| !watch.outcome.is_empty());
    if !has_news && has_passed(wait.deadline)? { Err(Error::TimedOut) } else { Ok(()) }
}

/// Has the host fill in `watches` without waiting.
fn glance(watches: &mut [Watch]) -> Result<()> {
    match if watches.is_empty() { Ok(()) } else { shield::watch(watches, Deadline::NOW, false) } {
        Err(Error::TimedOut) => Ok(()),
        outcome => outcome,
    }
}

fn has_passed(deadline: Deadline) -> Result<bool> {
    Ok(deadline.time == 0 || deadline.time != u64::MAX && shield::now(deadline.clock)? >= deadline.time)
}

pub fn delay(deadline: Deadline) -> Result<()> {
    match until(&Wait { deadline, interruptible: true }, |_| None) {
        Err(Error::TimedOut) => Ok(()),
        outcome => outcome,
    }
}

/// What `StreamGetEvent` gives. It doesn't keep its stream open.
struct StreamEvent {
    stream: Weak<dyn Object>,
    interest: Readiness,
}

impl Object for StreamEvent {}

pub fn stream_event(stream: &Handle, interest: Readiness) -> Result<Handle> {
    let stream = Arc::downgrade(object::of(stream)?);
    Ok(object::handle(Arc::new(StreamEvent { stream, interest: interest & Readiness::all() })))
}

/// One of the objects of a wait.
enum Member {
    Inside(Arc<dyn Object>, Readiness),
    /// The index of its watch.
    Outside(usize),
    /// Its index among the hub's objects, which are asked about together.
    Shared(usize),
    Closed,
}

impl Member {
    fn of(handle: &Handle, watches: &mut Vec<Watch>, shared: &mut Vec<(hub::Id, Readiness)>) -> Result<Self> {
        let (object, interest) = match object::downcast::<StreamEvent>(handle) {
            Some(event) => (event.stream.upgrade(), event.interest),
            None if events::is_event(handle) => return Err(Error::BadHandle),
            None => (Some(object::of(handle)?.clone()), Readiness::READ),
        };
        let Some(object) = object else { return Ok(Self::Closed) };
        if let Some(id) = hub::watchable(&*object) {
            shared.push((id, interest));
            return Ok(Self::Shared(shared.len() - 1));
        }
        let Some(stream) = object.host_stream() else { return Ok(Self::Inside(object, interest)) };
        watches.push(Watch::new(stream, interest));
        Ok(Self::Outside(watches.len() - 1))
    }
}

/// Serves `ObjectsWaitAny`.
pub fn any(items: &mut [WaitItem<'_>], wait: &Wait) -> Result<usize> {
    items.iter_mut().for_each(|item| item.outcome = Readiness::empty());
    if let [item] = items
        && let Some(outcome) = events::wait(item.object, item.expected, wait)
    {
        outcome?;
        item.outcome = Readiness::READ;
        return Ok(1);
    }
    let (mut watches, mut shared) = (Vec::new(), Vec::new());
    let members = items.iter().map(|item| Member::of(item.object, &mut watches, &mut shared));
    let members = members.collect::<Result<Vec<_>>>()?;
    let count_ready = |items: &[WaitItem<'_>]| items.iter().filter(|item| !item.outcome.is_empty()).count();
    let mut is_first_look = true;
    hub::until_ready(&shared, wait, &mut watches, |waker, watches, shared| {
        let waker = Some(waker).filter(|_| wait.deadline.time != 0);
        for (item, member) in items.iter_mut().zip(&members) {
            item.outcome = match member {
                Member::Inside(object, interest) => {
                    object.poll(*interest, waker) & (*interest | Readiness::ERROR | Readiness::HANG_UP)
                }
                Member::Shared(index) => shared[*index],
                Member::Outside(_) => Readiness::empty(),
                Member::Closed => Readiness::ERROR,
            };
        }
        // A busy pipe mustn't keep the host's streams from being heard.
        if core::mem::take(&mut is_first_look)
            && count_ready(items) > 0
            && let Err(error) = glance(watches)
        {
            return Some(Err(error));
        }
        for (item, member) in items.iter_mut().zip(&members) {
            if let Member::Outside(index) = member {
                item.outcome = watches[*index].outcome;
            }
        }
        Some(count_ready(items)).filter(|&ready| ready > 0).map(Ok)
    })?
}
