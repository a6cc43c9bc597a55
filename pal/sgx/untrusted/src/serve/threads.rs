//! Puts the enclave's threads to sleep, and wakes them.

use super::{counts, streams};
use crate::host::{Mutex, pal};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use once_cell::race::{OnceBox, OnceRef};
use pal_abi::{Deadline, Error, EventState, Handle, INTERRUPT, Result, Wait, WaitItem};
use sgx_calls::{Frame, Watch};
use zerocopy::FromBytes;

// The states of a seat.
const AWAKE: u32 = 0;
/// Its next wait ends at once.
const WOKEN: u32 = 1;
/// It sleeps on this word.
const ASLEEP: u32 = 2;
/// It waits for streams, so only an interrupt wakes it.
const WATCHING: u32 = 3;

/// The host's side of one of the enclave's threads.
pub struct Seat {
    state: AtomicU32,
    thread: Mutex<Option<Arc<Handle>>>,
    pub frame: OnceRef<'static, Frame>,
    /// Whether it sleeps until a worker has served it.
    pub awaits_worker: AtomicBool,
}

static SEATS: OnceBox<Vec<Seat>> = OnceBox::new();
/// One more than the highest index that has had a thread.
static USED: AtomicUsize = AtomicUsize::new(0);

pub fn init(threads: u32) {
    let seat = |_| Seat {
        state: AtomicU32::new(AWAKE),
        thread: Mutex::new(None),
        frame: OnceRef::new(),
        awaits_worker: AtomicBool::new(false),
    };
    SEATS.get_or_init(|| (0..threads).map(seat).collect::<Vec<_>>().into());
}

/// From now on `thread` is the one that runs the enclave's thread `index`, whose frame never changes.
pub fn attach(index: u32, frame: &'static Frame, thread: Arc<Handle>) {
    let Ok(seat) = seat(index) else { return };
    seat.frame.get_or_init(|| frame);
    *seat.thread.lock() = Some(thread);
    USED.fetch_max(index as usize + 1, SeqCst);
}

pub fn seat(index: u32) -> Result<&'static Seat> {
    SEATS.get().and_then(|seats| seats.get(index as usize)).ok_or(Error::Invalid)
}

/// Those that have had a thread, and any below them.
pub fn used_seats() -> &'static [Seat] {
    SEATS.get().map_or(&[], |seats| &seats[..USED.load(SeqCst)])
}

impl Seat {
    pub fn thread(&self) -> Result<Arc<Handle>> {
        self.thread.lock().clone().ok_or(Error::Gone)
    }
}

/// The attention word of the calling thread of the host.
pub fn attention() -> &'static AtomicU32 {
    crate::host::attention()
}

/// Sleeps while `word` holds `expected`, or for less.
pub fn sleep_on(word: &AtomicU32, expected: u32, wait: &Wait) -> Result<()> {
    let event = pal().synchronization_event_create(EventState::Word(word.as_ptr() as usize))?;
    match pal().objects_wait_any([WaitItem { expected, ..WaitItem::new(&event) }].as_mut_slice().into(), wait) {
        Ok(_) | Err(Error::WouldBlock) => Ok(()),
        Err(error) => Err(error),
    }
}

pub fn wake_on(word: &AtomicU32) -> Result<()> {
    pal().event_set(&pal().synchronization_event_create(EventState::Word(word.as_ptr() as usize))?, 1).map(drop)
}

pub fn wake(index: u32) -> Result<()> {
    let seat = seat(index)?;
    match seat.state.swap(WOKEN, SeqCst) {
        ASLEEP => wake_on(&seat.state),
        WATCHING => pal().thread_interrupt(&*seat.thread()?),
        _ => Ok(()),
    }
}

pub fn wait(index: u32, call: sgx_calls::Wait, data: &mut [u8]) -> Result<()> {
    let (watches, _) = <[Watch]>::mut_from_prefix_with_elems(data, call.watches as usize).or(Err(Error::Invalid))?;
    let (seat, deadline) = (seat(index)?, call.deadline);
    if deadline.time == 0 {
        return poll(watches, &Wait { deadline, interruptible: false });
    }
    counts::report_if_many();
    let outcome = match seat.state.swap(if watches.is_empty() { ASLEEP } else { WATCHING }, SeqCst) {
        WOKEN if watches.is_empty() => Ok(()),
        WOKEN => poll(watches, &Wait { deadline: Deadline::NOW, interruptible: false }).or(Ok(())),
        _ if watches.is_empty() => sleep_on(&seat.state, ASLEEP, &Wait { deadline, interruptible: call.interruptible }),
        _ => poll(watches, &Wait { deadline, interruptible: true }),
    };
    seat.state.store(AWAKE, SeqCst);
    if outcome != Err(Error::Interrupted) {
        return outcome;
    }
    // It may have been a wake-up. The enclave can tell.
    attention().fetch_and(!INTERRUPT, SeqCst);
    Ok(())
}

fn poll(watches: &mut [Watch], wait: &Wait) -> Result<()> {
    let event = |watch: &Watch| {
        let stream = streams::get(watch.stream)?;
        Ok((pal().stream_get_event(&stream, watch.interest)?, stream))
    };
    let events = watches.iter().map(event).collect::<Result<Vec<_>>>()?;
    let mut items: Vec<_> = events.iter().map(|(event, _)| WaitItem::new(event)).collect();
    let outcome = pal().objects_wait_any(items.as_mut_slice().into(), wait);
    watches.iter_mut().zip(items).for_each(|(watch, item)| watch.outcome = item.outcome);
    outcome.map(drop)
}
