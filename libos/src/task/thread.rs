//! The part of a thread that other threads can see.

use super::{Carrier, Credentials, Pid, Scheduling};
use crate::signal::{Pending, Signal, SignalSet};
use crate::snapshot::saved_fields;
use crate::sync::Mutex;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

pub struct Thread {
    pub tid: Pid,
    pub carrier: Arc<Carrier>,
    /// Its `comm`, padded with zeros.
    pub name: Mutex<[u8; 16]>,
    pub scheduling: Mutex<Scheduling>,
    /// The signals that only this thread may take.
    pub pending: Pending,
    /// The address of the guest's `robust_list_head`.
    pub robust_list: AtomicU64,
    /// The futex that it is queued on, or 0.
    pub futex: AtomicUsize,
    /// The priority-inheriting futexes on which others wait for it, once for each waiter.
    pub contended: Mutex<Vec<usize>>,
    /// The signals that it is in `sigtimedwait` for.
    pub awaited: AtomicU64,
    /// It is waiting for a `vfork` child.
    pub is_lending: AtomicBool,
    /// What it had used when it was restored.
    pub cpu_time_before: u64,
    credentials: Mutex<Arc<Credentials>>,
    /// Only the thread itself changes it.
    blocked: AtomicU64,
    sleeping: AtomicBool,
    dismissed: AtomicBool,
}

saved_fields!(Thread { tid, name, scheduling, pending, robust_list, credentials, blocked } skip {
    carrier, futex, contended, awaited, is_lending, cpu_time_before, sleeping, dismissed,
});

impl Thread {
    pub fn new(tid: Pid, credentials: Arc<Credentials>, blocked: SignalSet) -> Self {
        Self {
            tid,
            carrier: Arc::default(),
            name: Mutex::default(),
            scheduling: Mutex::default(),
            pending: Pending::default(),
            robust_list: AtomicU64::new(0),
            futex: AtomicUsize::new(0),
            contended: Mutex::default(),
            awaited: AtomicU64::new(0),
            is_lending: AtomicBool::new(false),
            cpu_time_before: 0,
            credentials: Mutex::new(credentials),
            blocked: AtomicU64::new(blocked.blockable().0),
            sleeping: AtomicBool::new(false),
            dismissed: AtomicBool::new(false),
        }
    }

    /// A thread that inherits what `clone` passes on.
    pub fn heir(&self, tid: Pid, carrier: Arc<Carrier>) -> Self {
        let (name, scheduling) = (*self.name.lock(), self.scheduling.lock().inherited());
        let new = Self::new(tid, self.credentials(), self.blocked());
        Self { carrier, name: Mutex::new(name), scheduling: Mutex::new(scheduling), ..new }
    }

    /// Only the first 15 bytes are kept.
    pub fn set_name(&self, name: &[u8]) {
        *self.name.lock() = core::array::from_fn(|index| name.get(index).filter(|_| index < 15).copied().unwrap_or(0));
    }

    pub fn credentials(&self) -> Arc<Credentials> {
        self.credentials.lock().clone()
    }

    pub(super) fn set_credentials(&self, credentials: Arc<Credentials>) {
        *self.credentials.lock() = credentials;
    }

    #[inline]
    pub fn blocked(&self) -> SignalSet {
        SignalSet(self.blocked.load(SeqCst))
    }

    /// Whether it would take `signal` if it looked.
    pub fn wants(&self, signal: Signal) -> bool {
        (!self.blocked() | SignalSet(self.awaited.load(SeqCst))).contains(signal)
    }

    /// A sender queues and then reads the mask, and the thread stores it and then reads the queues: one sees the other.
    #[inline]
    pub fn store_blocked(&self, blocked: SignalSet) {
        self.blocked.store(blocked.0, SeqCst);
    }

    /// Whether it is waiting in a system call.
    pub fn is_sleeping(&self) -> bool {
        self.sleeping.load(SeqCst)
    }

    /// Waking is a full barrier, so that `membarrier` can leave sleepers alone.
    #[inline]
    pub fn set_sleeping(&self, sleeping: bool) {
        match sleeping || crate::host::has_one_thread() {
            true => self.sleeping.store(sleeping, Release),
            false => self.sleeping.store(sleeping, SeqCst),
        }
    }

    /// Makes it end before it runs the guest again.
    pub fn dismiss(&self) {
        self.dismissed.store(true, SeqCst);
        self.carrier.interrupt();
    }

    pub fn is_dismissed(&self) -> bool {
        self.dismissed.load(SeqCst)
    }
}
