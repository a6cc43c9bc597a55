//! The libOS's lock.
//!
//! None is held while a thread sleeps or asks whether it was interrupted, since answering the doorbell takes locks of
//! its own.
#![allow(unsafe_code)]

use crate::host::pal;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use pal_abi::{Deadline, EventState, Wait, WaitItem};

pub type Mutex<T> = lock_api::Mutex<RawMutex, T>;
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawMutex, T>;

pub struct RawMutex(AtomicU32);

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;

// SAFETY: only a swap that finds `FREE` takes the lock, and only `unlock` stores `FREE`.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self(AtomicU32::new(FREE));
    type GuardMarker = lock_api::GuardSend;

    #[inline]
    fn lock(&self) {
        if !self.try_lock() {
            self.lock_contended();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.0.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
    }

    #[inline]
    unsafe fn unlock(&self) {
        if self.0.swap(FREE, Release) == CONTENDED {
            wake_word(&self.0, 1);
        }
    }
}

impl RawMutex {
    #[cold]
    fn lock_contended(&self) {
        for _ in 0..64 {
            if self.0.load(Relaxed) == FREE && lock_api::RawMutex::try_lock(self) {
                return;
            }
            core::hint::spin_loop();
        }
        while self.0.swap(CONTENDED, Acquire) != FREE {
            let _ = wait_on_word(&self.0, CONTENDED, Wait { deadline: Deadline::NEVER, interruptible: false });
        }
    }
}

/// Sleeps while `word` holds `expected`. It may return for no reason.
pub fn wait_on_word(word: &AtomicU32, expected: u32, wait: Wait) -> pal_abi::Result<()> {
    let event = pal().synchronization_event_create(EventState::Word(word.as_ptr() as usize))?;
    let mut items = [WaitItem { expected, ..WaitItem::new(&event) }];
    pal().objects_wait_any(items.as_mut_slice().into(), &wait).map(drop)
}

#[cold]
pub fn wake_word(word: &AtomicU32, limit: u32) {
    if let Ok(event) = pal().synchronization_event_create(EventState::Word(word.as_ptr() as usize)) {
        let _ = pal().event_set(&event, limit);
    }
}
