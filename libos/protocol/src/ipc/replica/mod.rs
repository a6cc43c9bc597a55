//! An object in shared memory, in a form that no death can leave half changed.
//!
//! The memory holds a snapshot and a log of the operations since. Each process keeps the object in its own heap.
//! To act, it takes the lock, replays what it has missed, applies its operation, and appends it. One store commits
//! that. A log that has outgrown its snapshot gives way to a new snapshot, which is written to the
//! other half of the memory and committed by one store too. So whoever takes the lock from a dead holder has nothing
//! to repair.

use super::*;
use crate::PID_MAX;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use serde::de::DeserializeOwned;

/// The size of an object's memory, nearly all of which stays untouched.
pub const LOG_BYTES: usize = 4 * (HALVES + 2 * HALF);

// The memory, in words.
/// 0, or the holder's ID, perhaps with `CONTENDED`.
const LOCK: usize = 0;
/// Which half counts.
const CURRENT: usize = 1;
/// Waiters sleep on these, spread by their names.
const BELLS: core::ops::Range<usize> = 16..HALVES;
const HALVES: usize = 1024;
const HALF: usize = 2 << 20;

// A half. A record is its length in bytes, and then postcard. The first is the snapshot.
const GENERATION: usize = 0;
const END: usize = 2;
const RECORDS: usize = 3;

const CONTENDED: u32 = 1 << 31;
/// The leader's name in the lock.
const LEADER: Pid = PID_MAX;
/// How often the leader waits for the lock before it turns to other things.
const LEADER_PATIENCE: usize = 8;
/// However small the snapshot, the log may have this many words.
const MIN_LOG: usize = 512;
/// With a snapshot of more words, an object takes nothing more in.
const MAX_SNAPSHOT: usize = HALF / 3;

/// A mapping of an object's memory.
pub trait Pages: Send + Sync {
    /// All [`LOG_BYTES`] of it.
    fn words(&self) -> &[AtomicU32];

    /// Wakes all that sleep on a word, in any picoprocess.
    fn wake(&self, index: usize);

    /// Sleeps on a word, for a few milliseconds at most.
    fn nap(&self, word: Word);
}

/// A word of [`Pages::words`] to sleep on, as long as it holds a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word {
    /// Which.
    pub index: usize,
    /// The value.
    pub expected: u32,
}

/// What became of [`Replica::perform`].
#[derive(Debug, PartialEq, Eq)]
pub enum Attempt {
    /// It is over.
    Done(Result<Answer>),
    /// It waits in the object. Sleep, and then [`Op::Collect`] or [`Op::Withdraw`] it.
    Waiting(WaiterId, Word),
    /// Another process has the lock. Sleep, and try again.
    Busy(Word),
}

/// One process's copy of an object in shared memory.
#[derive(Default)]
pub struct Replica {
    object: Option<Object>,
    /// How far `object` has followed the log.
    generation: u64,
    end: usize,
    /// Where the snapshot ends, and the log starts.
    snapshot: usize,
    bytes: Vec<u8>,
    /// Whom the present operation has served, and whom to wake once the lock is free.
    woken: Vec<Woken>,
    to_wake: Vec<WaiterId>,
}

fn current_half(words: &[AtomicU32], flip: bool) -> &[AtomicU32] {
    let half = usize::from((words[CURRENT].load(Acquire) != 0) != flip);
    &words[HALVES + half * HALF..][..HALF]
}

fn bell(waiter: WaiterId) -> usize {
    BELLS.start + (waiter.0 % BELLS.len() as u64) as usize
}

/// Takes the lock, if it is free or its holder is dead.
#[inline]
fn lock(words: &[AtomicU32], pid: Pid, is_dead: impl Fn(Pid) -> bool) -> Result<(), Word> {
    let mut seen = 0;
    loop {
        let can_take = seen == 0 || is_dead(seen & !CONTENDED);
        let new = if can_take { pid | seen & CONTENDED } else { seen | CONTENDED };
        match words[LOCK].compare_exchange(seen, new, Acquire, Relaxed) {
            Ok(_) if can_take => return Ok(()),
            Ok(_) => return Err(Word { index: LOCK, expected: new }),
            Err(other) => seen = other,
        }
    }
}

impl Replica {
    /// Does `op` for a process that the leader has given the memory to.
    #[inline]
    pub fn perform(&mut self, pages: &dyn Pages, caller: &Caller<'_>, stamp: Stamp, op: &Op) -> Attempt {
        let words = pages.words();
        if let Err(word) = lock(words, stamp.pid, |_| false) {
            return Attempt::Busy(word);
        }
        let admitted = self.catch_up(words).and_then(|object| object.admit(caller, op));
        let attempt = match admitted.and_then(|()| self.commit(words, stamp, op)) {
            Err(error) => Attempt::Done(Err(error)),
            Ok(Progress::Done(outcome)) => Attempt::Done(outcome),
            Ok(Progress::Waiting(waiter)) => {
                Attempt::Waiting(waiter, Word { index: bell(waiter), expected: words[bell(waiter)].load(Relaxed) })
            }
        };
        self.unlock(pages, words);
        attempt
    }

    /// Whether the object had been removed when this replica last looked.
    pub fn is_removed(&self) -> bool {
        self.object.as_ref().is_some_and(|object| object.removed)
    }

    /// Puts an object into new memory.
    pub(crate) fn publish(pages: &dyn Pages, object: &Object) -> Result<()> {
        write_snapshot(pages.words(), 1, object, HALF, &mut Vec::new()).map(drop)
    }

    /// Lends the object to the leader, unless a living process keeps the lock for too long.
    pub(crate) fn visit<T>(
        &mut self,
        pages: &dyn Pages,
        is_dead: impl Fn(Pid) -> bool,
        body: impl FnOnce(&mut Visit<'_>) -> Result<T>,
    ) -> Option<Result<T>> {
        let words = pages.words();
        let try_lock = || lock(words, LEADER, |holder| holder == LEADER || is_dead(holder));
        (0..LEADER_PATIENCE).find(|_| try_lock().map_err(|word| pages.nap(word)).is_ok())?;
        let outcome = self.catch_up(words).map(drop).and_then(|()| body(&mut Visit { replica: self, words }));
        self.unlock(pages, words);
        Some(outcome)
    }

    #[inline]
    fn unlock(&mut self, pages: &dyn Pages, words: &[AtomicU32]) {
        for &waiter in &self.to_wake {
            words[bell(waiter)].fetch_add(1, Relaxed);
        }
        if words[LOCK].swap(0, Release) & CONTENDED != 0 {
            pages.wake(LOCK);
        }
        while let Some(waiter) = self.to_wake.pop() {
            pages.wake(bell(waiter));
        }
    }

    #[inline]
    fn catch_up(&mut self, words: &[AtomicU32]) -> Result<&Object> {
        let half = current_half(words, false);
        let generation =
            u64::from(half[GENERATION].load(Relaxed)) | u64::from(half[GENERATION + 1].load(Relaxed)) << 32;
        let end = half[END].load(Acquire) as usize;
        if (generation, end) != (self.generation, self.end) && self.replay(half, generation, end).is_none() {
            *self = Self::default();
        }
        self.object.as_ref().ok_or(Errno::EIO)
    }

    /// `None` if a guest has written over the memory.
    fn replay(&mut self, half: &[AtomicU32], generation: u64, end: usize) -> Option<()> {
        let half = half.get(..end)?;
        if generation != self.generation || self.object.is_none() {
            (self.generation, self.end) = (generation, RECORDS);
            self.object = Some(self.read(half)?);
            self.snapshot = self.end;
        }
        while self.end != end {
            let (stamp, op, woken): (Stamp, Op, Vec<Woken>) = self.read(half)?;
            self.object.as_mut()?.replay(stamp, &op, &woken);
        }
        Some(())
    }

    fn read<T: DeserializeOwned>(&mut self, half: &[AtomicU32]) -> Option<T> {
        let (len, rest) = half.get(self.end..)?.split_first()?;
        let record = rest.get(..(len.load(Relaxed) as usize).div_ceil(4))?;
        self.end += 1 + record.len();
        self.bytes.resize(4 * record.len(), 0);
        for (bytes, word) in self.bytes.as_chunks_mut().0.iter_mut().zip(record) {
            *bytes = word.load(Relaxed).to_le_bytes();
        }
        postcard::from_bytes(&self.bytes).ok()
    }

    /// Applies `op`, and publishes it if it changed anything.
    #[inline]
    fn commit(&mut self, words: &[AtomicU32], stamp: Stamp, op: &Op) -> Result<Progress> {
        let object = self.object.as_mut().ok_or(Errno::EIO)?;
        let revision = object.revision;
        self.woken.clear();
        let progress = object.apply(stamp, op, &mut self.woken);
        if object.revision == revision {
            return Ok(progress);
        }
        let half = current_half(words, false);
        let may_grow = matches!(progress, Progress::Waiting(_)) || matches!(op, Op::Send { .. } | Op::Adjust(_));
        let is_cheap = self.end - self.snapshot < self.snapshot.max(MIN_LOG) && self.snapshot <= MAX_SNAPSHOT;
        match is_cheap.then(|| write(half, self.end, &(stamp, op, &self.woken), &mut self.bytes)).flatten() {
            Some(end) => {
                self.end = end;
                half[END].store(end as u32, Release);
            }
            None => self.compact(words, if may_grow { MAX_SNAPSHOT } else { HALF })?,
        }
        self.to_wake.extend(self.woken.iter().map(|woken| woken.waiter));
        Ok(progress)
    }

    /// If it doesn't fit in `limit` words, the change to the object is dropped.
    #[cold]
    fn compact(&mut self, words: &[AtomicU32], limit: usize) -> Result<()> {
        self.generation = self.generation.wrapping_add(1);
        let object = self.object.as_ref().ok_or(Errno::EIO)?;
        let end = write_snapshot(words, self.generation, object, limit, &mut self.bytes);
        let end = end.inspect_err(|_| *self = Self::default())?;
        (self.end, self.snapshot) = (end, end);
        Ok(())
    }
}

/// Starts the other half with `object`, makes it the current one, and gives its end.
fn write_snapshot(
    words: &[AtomicU32],
    generation: u64,
    object: &Object,
    limit: usize,
    bytes: &mut Vec<u8>,
) -> Result<usize> {
    let half = current_half(words, true);
    let end = write(&half[..limit], RECORDS, object, bytes).ok_or(Errno::ENOMEM)?;
    half[GENERATION].store(generation as u32, Relaxed);
    half[GENERATION + 1].store((generation >> 32) as u32, Relaxed);
    half[END].store(end as u32, Relaxed);
    words[CURRENT].store((words[CURRENT].load(Relaxed) == 0).into(), Release);
    Ok(end)
}

/// Writes a record at `start`, and gives its end, if it fits.
#[inline]
fn write(half: &[AtomicU32], start: usize, value: &impl Serialize, bytes: &mut Vec<u8>) -> Option<usize> {
    let len = loop {
        match postcard::to_slice(value, bytes).map(|used| used.len()) {
            Ok(len) => break len,
            Err(_) if bytes.len() > 4 * half.len() => return None,
            Err(_) => bytes.resize((2 * bytes.len()).max(256), 0),
        }
    };
    let (header, record) = half.get(start..start + 1 + len.div_ceil(4))?.split_first()?;
    header.store(len as u32, Relaxed);
    for (word, bytes) in record.iter().zip(bytes.as_chunks().0) {
        word.store(u32::from_le_bytes(*bytes), Relaxed);
    }
    Some(start + 1 + record.len())
}

/// The leader's access to an object, while it has the lock.
pub(crate) struct Visit<'a> {
    replica: &'a mut Replica,
    words: &'a [AtomicU32],
}

impl Visit<'_> {
    pub fn object(&self) -> Result<&Object> {
        self.replica.object.as_ref().ok_or(Errno::EIO)
    }

    pub fn apply(&mut self, stamp: Stamp, op: &Op) -> Result<Progress> {
        self.replica.commit(self.words, stamp, op)
    }

    /// Makes the wake-ups that a dead process may have owed.
    pub fn wake_all(&mut self) {
        self.words[LOCK].fetch_or(CONTENDED, Relaxed);
        self.replica.to_wake.extend(self.replica.object.iter().flat_map(Object::finished));
    }
}

#[cfg(test)]
mod tests;
