//! A queue of signals that have been sent and not yet taken.

use super::{Info, Signal, SignalSet};
use crate::errno::{Result, ensure};
use crate::snapshot::{Restorer, Save, Saver};
use crate::sync::Mutex;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use linux_raw_sys::general::{SI_TIMER, SI_USER};

/// The most that one queue holds, whatever `RLIMIT_SIGPENDING` says.
const MAX_QUEUED: u64 = 1 << 20;

#[derive(Default)]
pub struct Pending {
    queue: Mutex<VecDeque<Info>>,
    /// The signals in `queue`, so that an empty one needn't be locked.
    set: AtomicU64,
}

impl Pending {
    #[inline]
    pub fn set(&self) -> SignalSet {
        SignalSet(self.set.load(SeqCst))
    }

    pub fn count(&self) -> usize {
        self.queue.lock().len()
    }

    /// Queues a signal, or merges it with one that waits. `limit` bounds the real-time ones.
    pub(super) fn push(&self, info: Info, limit: u64) -> Result<()> {
        let (signal, mut queue) = (info.signal(), self.queue.lock());
        let set = self.set();
        if info.is_from_timer() {
            let same_timer =
                |old: &&mut Info| (old.signal(), old.code, old.origin[0]) == (signal, SI_TIMER, info.origin[0]);
            if let Some(Info { origin: [_, overrun], .. }) = queue.iter_mut().find(same_timer) {
                *overrun = overrun.saturating_add(info.origin[1]).saturating_add(1).min(i32::MAX as u32);
                return Ok(());
            }
        } else if !signal.is_realtime() {
            if set.contains(signal) {
                return Ok(());
            }
        } else if queue.len() as u64 >= limit.min(MAX_QUEUED) {
            // kill(2) can't fail this way.
            ensure!(info.code == SI_USER as i32, EAGAIN);
            if set.contains(signal) {
                return Ok(());
            }
        }
        queue.push_back(info);
        self.set.store((set | signal.into()).0, SeqCst);
        Ok(())
    }

    /// Takes the first signal that is in `wanted`.
    pub(super) fn take(&self, wanted: SignalSet) -> Option<Info> {
        (self.set() & wanted).first()?;
        let mut queue = self.queue.lock();
        let signal = (self.set() & wanted).first()?;
        let index = queue.iter().position(|info| info.signal() == signal)?;
        let info = queue.remove(index);
        if queue.iter().skip(index).all(|info| info.signal() != signal) {
            self.set.store((self.set() & !SignalSet::from(signal)).0, Relaxed);
        }
        info
    }

    pub fn retain(&self, keep: impl Fn(&Info) -> bool) {
        let mut queue = self.queue.lock();
        queue.retain(keep);
        self.set.store(Self::set_of(&queue), SeqCst);
    }

    /// Moves everything to another queue.
    pub fn hand_over(&self, to: &Self) {
        core::iter::from_fn(|| self.take(SignalSet::ALL)).for_each(|info| _ = to.push(info, MAX_QUEUED));
    }

    pub fn to_stored(&self) -> Vec<stored::SignalInfo> {
        self.queue.lock().iter().map(|info| stored::SignalInfo(zerocopy::transmute!(*info))).collect()
    }

    pub fn extend_from_stored(&self, records: &[stored::SignalInfo]) -> Result<()> {
        records.iter().try_for_each(|record| {
            Signal::new(record.0[0] as i32).and_then(|_| self.push(zerocopy::transmute!(record.0), MAX_QUEUED))
        })
    }

    fn set_of(queue: &VecDeque<Info>) -> u64 {
        queue.iter().fold(SignalSet::default(), |set, info| set | info.signal().into()).0
    }
}

impl Save for Pending {
    fn save(&self, out: &mut Saver) -> Result<()> {
        out.put(&*self.queue.lock())
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        let queue = input.take()?;
        Ok(Self { set: Self::set_of(&queue).into(), queue: Mutex::new(queue) })
    }
}
