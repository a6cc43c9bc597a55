//! A lock whose state is all in the enclave. The host only lets a thread sleep, and may wake it for no reason.

use super::control::Control;
use super::thread;
use crate::shield;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use pal_abi::Deadline;

pub type Mutex<T> = lock_api::Mutex<RawMutex, T>;

const FREE: u32 = 0;
const HELD: u32 = 1;
/// Held, and a thread may be asleep on it.
const AWAITED: u32 = 2;
/// A sleep costs two exits, which is worth this much waiting.
const SPINS: u32 = 200;

pub struct RawMutex(AtomicU32);

// SAFETY: only the thread that changes the state from `FREE` holds the lock.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self(AtomicU32::new(FREE));
    type GuardMarker = lock_api::GuardSend;

    #[inline]
    fn lock(&self) {
        if !self.try_lock() {
            self.wait();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.0.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
    }

    #[inline]
    unsafe fn unlock(&self) {
        if self.0.swap(FREE, SeqCst) == AWAITED {
            wake_one(self.0.as_ptr() as usize);
        }
    }
}

impl RawMutex {
    #[cold]
    fn wait(&self) {
        for _ in 0..SPINS {
            core::hint::spin_loop();
            if self.0.load(Relaxed) == FREE && lock_api::RawMutex::try_lock(self) {
                return;
            }
        }
        let awaited = &Control::own().awaited_lock;
        loop {
            awaited.store(self.0.as_ptr() as usize, SeqCst);
            if self.0.swap(AWAITED, SeqCst) == FREE {
                return awaited.store(0, SeqCst);
            }
            shield::sleep(Deadline::NEVER);
        }
    }
}

/// The search starts after the calling thread, so that each gets its turn.
#[cold]
fn wake_one(lock: usize) {
    let own = thread::index() as usize;
    let mut others = thread::used().filter(|&index| index > own).chain(thread::used().filter(|&index| index < own));
    let claim = |word: &core::sync::atomic::AtomicUsize| {
        word.load(SeqCst) == lock && word.compare_exchange(lock, 0, SeqCst, Relaxed).is_ok()
    };
    if let Some(waiter) = others.find(|&index| claim(&Control::of(index).awaited_lock)) {
        shield::wake(waiter as u32);
    }
}
