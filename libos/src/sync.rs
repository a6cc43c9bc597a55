//! The libOS's lock.
//!
//! None is held while a thread sleeps or asks whether it was interrupted, since answering the doorbell takes locks of
//! its own.
#![allow(unsafe_code)]

use crate::host::{has_one_thread, pal};
use crate::lock_order::Class;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use pal_abi::{Deadline, EventState, Wait, WaitItem};

pub type Mutex<T> = lock_api::Mutex<RawMutex<T>, T>;
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawMutex<T>, T>;

/// `T` is what it guards.
pub struct RawMutex<T: ?Sized = ()>(AtomicU32, Class<T>);

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;

// SAFETY: only a swap that finds `FREE` takes the lock, and only `unlock` stores `FREE`. For a lone thread a load and a
// store are such a swap, since no exception handler takes a lock.
unsafe impl<T: ?Sized> lock_api::RawMutex for RawMutex<T> {
    const INIT: Self = Self(AtomicU32::new(FREE), Class::new());
    type GuardMarker = lock_api::GuardSend;

    #[inline]
    fn lock(&self) {
        self.1.check();
        if !take(&self.0) {
            lock_contended(&self.0);
        }
        self.1.note_taken();
    }

    #[inline]
    fn try_lock(&self) -> bool {
        take(&self.0).then(|| self.1.note_taken()).is_some()
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.1.note_released();
        if has_one_thread() {
            self.0.store(FREE, Release);
        } else if self.0.swap(FREE, Release) == CONTENDED {
            wake_contender(&self.0);
        }
    }
}

#[inline(always)]
fn take(lock: &AtomicU32) -> bool {
    if has_one_thread() && lock.load(Acquire) == FREE {
        lock.store(HELD, Relaxed);
        return true;
    }
    lock.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
}

#[cold]
fn lock_contended(lock: &AtomicU32) {
    for _ in 0..64 {
        if lock.load(Relaxed) == FREE && take(lock) {
            return;
        }
        core::hint::spin_loop();
    }
    while lock.swap(CONTENDED, Acquire) != FREE {
        let _ = wait_on_word(lock, CONTENDED, Wait { deadline: Deadline::NEVER, interruptible: false });
    }
}

#[cold]
fn wake_contender(lock: &AtomicU32) {
    wake_word(lock, 1);
}

/// Sleeps while `word` holds `expected`. It may return for no reason.
#[inline(always)]
pub fn wait_on_word(word: &AtomicU32, expected: u32, wait: Wait) -> pal_abi::Result<()> {
    let event = pal().synchronization_event_create(EventState::Word(word.as_ptr() as usize))?;
    let mut items = [WaitItem { expected, ..WaitItem::new(&event) }];
    pal().objects_wait_any(items.as_mut_slice().into(), &wait).map(drop)
}

#[inline(always)]
pub fn wake_word(word: &AtomicU32, limit: u32) {
    if let Ok(event) = pal().synchronization_event_create(EventState::Word(word.as_ptr() as usize)) {
        let _ = pal().event_set(&event, limit);
    }
}
