//! An object in shared memory, which each process changes in place under the object's lock.
//!
//! Only the leader takes the lock from a dead holder. The journal then lets it undo the step that was cut short, and
//! it serves the waiters that the holder hadn't come to.

use super::*;
use crate::PID_MAX;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The size of an object's memory, journal included. Nearly all of it stays untouched.
pub const LOG_BYTES: usize = 4 * (OBJECT.end + JOURNAL_WORDS);

// The memory, in words.
/// 0, or the holder's ID, perhaps with `CONTENDED`.
const LOCK: usize = 0;
const OBJECT: core::ops::Range<usize> = 16..3 << 20;
/// More than the longest step needs, which is a `SETALL` with the object full of accounts.
const JOURNAL_WORDS: usize = 1 << 20;

const CONTENDED: u32 = 1 << 31;
/// The leader's name in the lock.
const LEADER: Pid = PID_MAX;
/// How often the leader waits for the lock before it turns to other things.
const LEADER_PATIENCE: usize = 8;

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

/// What one process remembers of an object in shared memory.
#[derive(Default)]
pub struct Replica {
    is_removed: bool,
}

/// Takes the lock if it is free or its holder is dead, and gives whether there was a holder.
#[inline]
fn lock(words: &[AtomicU32], pid: Pid, is_dead: impl Fn(Pid) -> bool) -> Result<bool, Word> {
    let mut seen = 0;
    loop {
        let can_take = seen == 0 || is_dead(seen & !CONTENDED);
        let new = if can_take { pid | seen & CONTENDED } else { seen | CONTENDED };
        match words[LOCK].compare_exchange(seen, new, Acquire, Relaxed) {
            Ok(_) if can_take => return Ok(seen != 0),
            Ok(_) => return Err(Word { index: LOCK, expected: new }),
            Err(other) => seen = other,
        }
    }
}

#[inline]
fn view(words: &[AtomicU32]) -> View<'_> {
    View::new(&words[OBJECT], &words[OBJECT.end..])
}

fn bell(waiter: WaiterId) -> Word {
    let Word { index, expected } = waiter.bell();
    Word { index: OBJECT.start + index % OBJECT.len(), expected }
}

#[inline]
fn unlock(pages: &dyn Pages, words: &[AtomicU32], view: &View<'_>) {
    if words[LOCK].swap(0, Release) & CONTENDED != 0 {
        pages.wake(LOCK);
    }
    view.woken.borrow().iter().for_each(|&waiter| pages.wake(bell(waiter).index));
}

impl Replica {
    /// Does `op` for a process that the leader has given the memory to.
    #[inline]
    pub fn perform(&mut self, pages: &dyn Pages, caller: &Caller<'_>, stamp: Stamp, op: &Op) -> Attempt {
        let words = pages.words();
        if let Err(word) = lock(words, stamp.pid, |_| false) {
            return Attempt::Busy(word);
        }
        let view = view(words);
        let attempt = match view.admit(caller, op).map(|()| view.apply(stamp, op)) {
            Err(error) => Attempt::Done(Err(error)),
            Ok(Progress::Done(outcome)) => Attempt::Done(outcome),
            Ok(Progress::Waiting(waiter)) => Attempt::Waiting(waiter, bell(waiter)),
        };
        self.is_removed = view.is_removed();
        unlock(pages, words, &view);
        attempt
    }

    /// Whether the object had been removed when this process last looked.
    pub fn is_removed(&self) -> bool {
        self.is_removed
    }
}

/// Puts a new object into new memory.
pub(crate) fn publish(pages: &dyn Pages, object: &Object) {
    pages.words()[OBJECT].iter().zip(object.words()).for_each(|(word, value)| word.store(value, Release));
}

/// Lends the object to the leader, unless a living process keeps the lock for too long.
pub(crate) fn visit<T>(
    pages: &dyn Pages,
    time: u64,
    is_dead: impl Fn(Pid) -> bool,
    body: impl FnOnce(&View<'_>) -> T,
) -> Option<T> {
    let words = pages.words();
    let try_lock = |_| lock(words, LEADER, |it| it == LEADER || is_dead(it)).map_err(|word| pages.nap(word)).ok();
    let was_held = (0..LEADER_PATIENCE).find_map(try_lock)?;
    let view = view(words);
    if was_held {
        view.serve_all(time);
    }
    let outcome = body(&view);
    unlock(pages, words, &view);
    Some(outcome)
}
