//! Mutexes and events, on futexes.

use crate::handle::{self, Kind};
use crate::{clock, interruptible, sandbox};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};
use linux_common::{arguments, syscall};
use linux_raw_sys::general::*;
use pal_abi::{Capabilities, Clock, Deadline, Error, EventState, Handle, Result, Wait};

// The states of a word of the PAL's. An unlocked mutex is a synchronization event that is set.
const CLEAR: u32 = 0;
const SET: u32 = 1;
/// Clear, and a thread may be asleep on it.
const AWAITED: u32 = 2;

const MAX_WORDS: usize = 1 << 18;
static WORDS: [AtomicU32; MAX_WORDS] = [const { AtomicU32::new(CLEAR) }; MAX_WORDS];
/// A bit for each word that is in use.
static TAKEN: [AtomicU64; MAX_WORDS / 64] = [const { AtomicU64::new(0) }; MAX_WORDS / 64];

fn with_own_word(kind: Kind, state: u32) -> Result<Handle> {
    extern "C" fn release(value: u64) {
        let index = value as usize % MAX_WORDS;
        TAKEN[index / 64].fetch_and(!(1 << (index % 64)), Release);
    }
    let take_lowest = |bits: u64| bits.checked_add(1).map(|next| bits | next);
    let index = (TAKEN.iter().enumerate())
        .find_map(|(at, bits)| {
            Some(at * 64 + bits.fetch_update(Acquire, Relaxed, take_lowest).ok()?.trailing_ones() as usize)
        })
        .ok_or(Error::TooManyHandles)?;
    WORDS[index].store(state, Relaxed);
    Ok(handle::new(kind, index as u64, Some(release)))
}

fn own_word(index: u64) -> &'static AtomicU32 {
    &WORDS[index as usize % MAX_WORDS]
}

pub fn mutex() -> Result<Handle> {
    with_own_word(Kind::Mutex, SET)
}

pub fn notification() -> Result<Handle> {
    with_own_word(Kind::NotificationEvent, CLEAR)
}

#[inline]
pub fn synchronization(state: EventState) -> Result<Handle> {
    let (kind, address) = match state {
        EventState::Own => return with_own_word(Kind::SynchronizationEvent, CLEAR),
        EventState::Word(address) => (Kind::Word, address),
        EventState::SharedWord(address) => {
            sandbox::require(Capabilities::SHARED_MEMORY)?;
            (Kind::SharedWord, address)
        }
    };
    if !address.is_multiple_of(4) {
        return Err(Error::Invalid);
    }
    // An address too large for a handle becomes another that is just as unmapped.
    Ok(handle::new(kind, (address as u64).min(handle::CONTENT - 3), None))
}

#[inline]
fn wake(address: usize, scope: u32, limit: u32) -> Result<u32> {
    // Linux would wake one waiter for a limit of 0.
    if limit == 0 {
        return Ok(0);
    }
    // SAFETY: the kernel writes no memory.
    Ok(unsafe { syscall!(__NR_futex, address, FUTEX_WAKE | scope, limit.min(i32::MAX as u32)) }? as u32)
}

/// Sets a word of the PAL's, and says whether it was clear.
fn set_own(index: u64, limit: u32) -> Result<bool> {
    let word = own_word(index);
    let before = word.swap(SET, SeqCst);
    if before == AWAITED {
        wake(word.as_ptr() as usize, FUTEX_PRIVATE_FLAG, limit)?;
    }
    Ok(before != SET)
}

pub fn unlock(mutex: &Handle) -> Result<()> {
    match handle::parts(mutex)? {
        (Kind::Mutex, index) => set_own(index, 1)?.then_some(()).ok_or(Error::Invalid),
        _ => Err(Error::BadHandle),
    }
}

#[inline]
pub fn set(event: &Handle, limit: u32) -> Result<u32> {
    match handle::parts(event)? {
        (Kind::Word, address) => wake(address as usize, FUTEX_PRIVATE_FLAG, limit),
        (Kind::SharedWord, address) => wake(address as usize, 0, limit),
        (Kind::SynchronizationEvent, index) => set_own(index, 1).map(|_| 0),
        (Kind::NotificationEvent, index) => set_own(index, u32::MAX).map(|_| 0),
        _ => Err(Error::BadHandle),
    }
}

pub fn clear(event: &Handle) -> Result<()> {
    let (Kind::SynchronizationEvent | Kind::NotificationEvent, index) = handle::parts(event)? else {
        return Err(Error::BadHandle);
    };
    // The thread that the set woke finds it clear, and marks it as awaited again.
    let _ = own_word(index).compare_exchange(SET, CLEAR, SeqCst, Relaxed);
    Ok(())
}

/// Sleeps on the word at `address` while it holds `expected`.
#[inline(always)]
fn sleep(address: usize, scope: u32, expected: u32, wait: &Wait) -> Result<()> {
    let attempt = |interruptible, deadline: Deadline| {
        let time = clock::timespec(clock::for_host(deadline.clock, deadline.time));
        let time = if deadline.time == u64::MAX { core::ptr::null() } else { &raw const time };
        let clock = if deadline.clock == Clock::Calendar { FUTEX_CLOCK_REALTIME } else { 0 };
        let arguments =
            arguments![address, FUTEX_WAIT_BITSET | scope | clock, expected, time, 0, FUTEX_BITSET_MATCH_ANY];
        // SAFETY: the kernel writes no memory.
        unsafe { interruptible::call(interruptible, __NR_futex, arguments) }.map(drop).map_err(Error::from)
    };
    match attempt(wait.interruptible, wait.deadline) {
        // A word that has changed wins over the interrupt.
        Err(Error::Preempted) => match attempt(false, Deadline::NOW) {
            Err(Error::TimedOut) if clock::remaining(wait.deadline)? != Some(0) => Err(Error::Interrupted),
            result => result,
        },
        result => result,
    }
}

/// Waits for a mutex or an event. `None` if the object is neither.
#[inline]
pub fn wait(object: &Handle, expected: u32, wait: &Wait) -> Option<Result<()>> {
    Some(match handle::parts(object).ok()? {
        (Kind::Word, address) => sleep(address as usize, FUTEX_PRIVATE_FLAG, expected, wait),
        (Kind::SharedWord, address) => sleep(address as usize, 0, expected, wait),
        (Kind::Mutex | Kind::SynchronizationEvent, index) => take(own_word(index), wait),
        (Kind::NotificationEvent, index) => observe(own_word(index), wait),
        _ => return None,
    })
}

fn take(word: &AtomicU32, wait: &Wait) -> Result<()> {
    if word.compare_exchange(SET, CLEAR, Acquire, Relaxed).is_ok() {
        return Ok(());
    }
    while word.swap(AWAITED, Acquire) != SET {
        match sleep(word.as_ptr() as usize, FUTEX_PRIVATE_FLAG, AWAITED, wait) {
            Ok(()) | Err(Error::WouldBlock) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn observe(word: &AtomicU32, wait: &Wait) -> Result<()> {
    while word.compare_exchange(CLEAR, AWAITED, Acquire, Acquire) != Err(SET) {
        // Only a set wakes this word, and it counts even if the event has been cleared since.
        match sleep(word.as_ptr() as usize, FUTEX_PRIVATE_FLAG, AWAITED, wait) {
            Err(Error::WouldBlock) => {}
            result => return result,
        }
    }
    Ok(())
}

pub fn delay(deadline: Deadline) -> Result<()> {
    let never_set = 0u32;
    loop {
        match sleep(&raw const never_set as usize, FUTEX_PRIVATE_FLAG, 0, &Wait { deadline, interruptible: true }) {
            Ok(()) => {}
            Err(Error::TimedOut) => return Ok(()),
            Err(error) => return Err(error),
        }
    }
}
