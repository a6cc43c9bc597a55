//! Mutexes and events. Their state, and that of their queues, is in the enclave.

use crate::machine::{copy::load_word, is_inside, sync::Mutex};
use crate::object::{self, Object};
use crate::wait::{self, Waiters, Waker};
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::{Error, EventState, Handle, Result, Wait};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A synchronization event that is set while it is unlocked.
    Mutex,
    Synchronization,
    Notification,
}

struct Event {
    kind: Kind,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_set: bool,
    /// A notification releases those who were waiting, even if it is cleared before they look.
    times_set: u64,
    waiters: Waiters,
}

impl Object for Event {}

impl Event {
    /// Says whether it was clear.
    fn set(&self) -> bool {
        let mut state = self.state.lock();
        state.times_set += 1;
        let (was_set, mut waiters) = (core::mem::replace(&mut state.is_set, true), core::mem::take(&mut state.waiters));
        drop(state);
        waiters.wake_all();
        !was_set
    }

    fn wait(&self, wait: &Wait) -> Result<()> {
        let mut first_seen = None;
        wait::until(wait, |waker| {
            let mut state = self.state.lock();
            let is_released = match self.kind {
                Kind::Notification => state.is_set || *first_seen.get_or_insert(state.times_set) != state.times_set,
                Kind::Mutex | Kind::Synchronization => core::mem::take(&mut state.is_set),
            };
            if !is_released {
                state.waiters.add(waker);
            }
            is_released.then_some(())
        })
    }
}

pub fn create(kind: Kind) -> Handle {
    let state = State { is_set: kind == Kind::Mutex, ..State::default() };
    object::handle(Arc::new(Event { kind, state: Mutex::new(state) }))
}

pub fn synchronization(state: EventState) -> Result<Handle> {
    match state {
        EventState::Own => Ok(create(Kind::Synchronization)),
        EventState::Word(address) if address.is_multiple_of(4) => Ok(object::word_handle(address)),
        EventState::Word(_) => Err(Error::Invalid),
        EventState::SharedWord(_) => Err(Error::Unsupported),
    }
}

pub fn is_event(handle: &Handle) -> bool {
    object::downcast::<Event>(handle).is_some()
}

fn event(handle: &Handle, is_mutex: bool) -> Result<&Event> {
    object::downcast::<Event>(handle).filter(|event| (event.kind == Kind::Mutex) == is_mutex).ok_or(Error::BadHandle)
}

pub fn unlock(mutex: &Handle) -> Result<()> {
    event(mutex, true)?.set().then_some(()).ok_or(Error::Invalid)
}

pub fn set(handle: &Handle, limit: u32) -> Result<u32> {
    if let Some(address) = object::word_of(handle) {
        return Ok(wake_word(address, limit));
    }
    event(handle, false)?.set();
    Ok(0)
}

pub fn clear(handle: &Handle) -> Result<()> {
    event(handle, false)?.state.lock().is_set = false;
    Ok(())
}

/// Waits for a mutex or an event. `None` if the object is neither.
pub fn wait(handle: &Handle, expected: u32, wait: &Wait) -> Option<Result<()>> {
    match object::word_of(handle) {
        Some(address) => Some(sleep_on_word(address, expected, wait)),
        None => Some(object::downcast::<Event>(handle)?.wait(wait)),
    }
}

/// Who sleeps on which word, oldest first. Leaving the queue is what releases a sleeper.
type Queue = Mutex<Vec<(usize, Waker)>>;

fn queue_of(address: usize) -> &'static Queue {
    static QUEUES: [Queue; 61] = [const { Mutex::new(Vec::new()) }; 61];
    &QUEUES[address % QUEUES.len()]
}

fn wake_word(address: usize, limit: u32) -> u32 {
    let mut queue = queue_of(address).lock();
    let woken: Vec<_> = queue.extract_if(.., |(word, _)| *word == address).take(limit as usize).collect();
    drop(queue);
    woken.iter().for_each(|(_, waker)| waker.wake());
    woken.len() as u32
}

fn holds(address: usize, expected: u32) -> Result<()> {
    let word = is_inside(address, size_of::<u32>()).then(|| load_word(address)).flatten().ok_or(Error::BadAddress)?;
    if word == expected { Ok(()) } else { Err(Error::WouldBlock) }
}

fn sleep_on_word(address: usize, expected: u32, wait: &Wait) -> Result<()> {
    let mut queued: Option<Waker> = None;
    let outcome = wait::until(wait, |waker| {
        let mut queue = queue_of(address).lock();
        if queued.is_some() {
            return queue.iter().all(|(_, other)| other != waker).then_some(Ok(()));
        }
        if let Err(error) = holds(address, expected) {
            return Some(Err(error));
        }
        queue.push((address, queued.insert(waker.clone()).clone()));
        None
    });
    outcome.unwrap_or_else(|error| {
        let mut queue = queue_of(address).lock();
        // One who was counted as woken must say so.
        let Some(index) = queue.iter().position(|(_, other)| Some(other) == queued.as_ref()) else { return Ok(()) };
        queue.remove(index);
        Err(error)
    })
}
