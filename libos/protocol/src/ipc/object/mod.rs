//! Semaphore sets, queues and segments, and what they have in common: an owner, and operations that wait.
//!
//! An object is an array of words with no address in it. So it is the same in shared memory, where processes change
//! it in place, in the leader's heap, and in a message. As on Linux, whoever makes a change also carries out the waiting
//! operations that it allows; so no waiter misses a state, however brief.

mod checkpoint;
mod heap;
mod queue;
mod semaphores;
mod waiters;

use super::limits::{MSGMNB, SEMOPM};
use super::*;
use crate::errno::require;
use alloc::collections::BTreeSet;
use core::cell::RefCell;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use heap::{BLOCK, HEADER, Heap, TOP, blocks_for};
use linux_raw_sys::general::{CAP_IPC_LOCK, CAP_IPC_OWNER, CAP_SYS_ADMIN, CAP_SYS_RESOURCE};

// The words of every object. A time takes two.
const KIND: usize = HEADER;
const NUMBER: usize = HEADER + 1;
const KEY: usize = HEADER + 2;
const OWNERSHIP: usize = HEADER + 3;
const CHANGED: usize = HEADER + 8;
const REMOVED: usize = HEADER + 10;
const WAITERS: usize = HEADER + 11;
const LAST_SERIAL: usize = HEADER + 12;
const FINISHED: usize = HEADER + 13;
const BY_PROCESS: usize = HEADER + 14;
/// Where the words that depend on the kind start. The blocks follow those.
const BODY: usize = BY_PROCESS + waiters::BUCKETS;

const SEGMENT_FIELDS: usize = 6;
/// The most words in an object outside shared memory.
const MAX_WORDS: usize = 1 << 30;

/// What a new object starts as.
pub(crate) enum Body {
    Semaphores(usize),
    Queue { capacity: u64, max_size: u32 },
    Segment(Segment),
}

/// What became of an operation.
pub(crate) enum Progress {
    Done(Result<Answer>),
    Waiting(WaiterId),
}

/// An object that one picoprocess has to itself.
#[derive(Debug, Deserialize)]
#[serde(from = "Vec<u32>")]
pub struct Object(Vec<AtomicU32>);

impl Object {
    pub(crate) fn new(id: ObjectId, key: i32, ownership: Ownership, time: u64, body: Body) -> Self {
        let len = match body {
            Body::Semaphores(count) => semaphores::place(count),
            Body::Queue { .. } => queue::END,
            Body::Segment(_) => BODY + 2 * SEGMENT_FIELDS,
        };
        let object = Self::from(alloc::vec![0; len]);
        let view = object.view();
        for (index, value) in [(TOP, len as u32), (KIND, id.kind as u32), (NUMBER, id.number), (KEY, key as u32)] {
            view.heap.set(index, value);
        }
        view.heap.set_wide(CHANGED, time);
        view.set_ownership(ownership);
        match body {
            Body::Semaphores(count) => view.heap.set(semaphores::COUNT, count as u32),
            Body::Queue { capacity, max_size } => {
                view.heap.set_wide(queue::CAPACITY, capacity);
                view.heap.set(queue::MAX_SIZE, max_size);
            }
            Body::Segment(segment) => view.set_segment(segment),
        }
        object
    }

    pub(crate) fn view(&self) -> View<'_> {
        View::new(&self.0, &[])
    }

    /// The words that are in use.
    pub(crate) fn words(&self) -> impl ExactSizeIterator<Item = u32> {
        self.0.iter().take(self.view().heap.index(TOP)).map(|word| word.load(Relaxed))
    }

    /// Grows it by as much as `op` can need, if it can. If not, `op` may give `ENOMEM`.
    pub(crate) fn make_room(&mut self, op: &Op) {
        let blocks = match op {
            Op::Adjust(list) => 2 * list.len().min(SEMOPM as usize) + 1,
            Op::Send { message, .. } => blocks_for(message.text.len()) + 1,
            Op::Receive { .. } => 2,
            _ => return,
        };
        let len = (self.words().len() + blocks * BLOCK).min(MAX_WORDS);
        if len > self.0.len() && self.0.try_reserve(len - self.0.len()).is_ok() {
            self.0.resize_with(len, AtomicU32::default);
        }
    }
}

impl From<Vec<u32>> for Object {
    fn from(words: Vec<u32>) -> Self {
        Self(words.into_iter().map(AtomicU32::new).collect())
    }
}

impl Clone for Object {
    fn clone(&self) -> Self {
        Self(self.words().map(AtomicU32::new).collect())
    }
}

impl Serialize for Object {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.words())
    }
}

/// Access to an object, wherever it is, for the one thread that may have that now.
pub(crate) struct View<'a> {
    heap: Heap<'a>,
    /// The waiters that have got their outcome through this view.
    pub woken: RefCell<smallvec::SmallVec<[WaiterId; 2]>>,
}

impl<'a> View<'a> {
    /// It first undoes any step that is in the journal.
    #[inline]
    pub fn new(words: &'a [AtomicU32], journal: &'a [AtomicU32]) -> Self {
        let heap = Heap::new(words, journal);
        heap.roll_back();
        Self { heap, woken: RefCell::default() }
    }

    #[inline]
    fn kind(&self) -> Result<Kind> {
        let kind = [Kind::Semaphores, Kind::Messages, Kind::Segment, Kind::Mailbox].get(self.heap.index(KIND)).copied();
        self.heap.check().and(kind.ok_or(Errno::EIO))
    }

    #[inline]
    pub fn is_removed(&self) -> bool {
        self.heap.get(REMOVED) != 0
    }

    #[inline]
    fn ownership(&self) -> Ownership {
        let [uid, gid, creator_uid, creator_gid, mode] = core::array::from_fn(|field| self.heap.get(OWNERSHIP + field));
        Ownership { uid, gid, creator_uid, creator_gid, mode: mode as u16 }
    }

    fn set_ownership(&self, Ownership { uid, gid, creator_uid, creator_gid, mode }: Ownership) {
        let fields = [uid, gid, creator_uid, creator_gid, mode.into()];
        fields.into_iter().zip(OWNERSHIP..).for_each(|(field, index)| self.heap.set(index, field));
    }

    /// `None` for another kind of object.
    pub fn segment(&self) -> Option<Segment> {
        self.kind().ok().filter(|kind| *kind == Kind::Segment)?;
        let [size, creator, last_user, attached, detached, attachments] =
            core::array::from_fn::<_, SEGMENT_FIELDS, _>(|field| self.heap.wide(BODY + 2 * field));
        Some(Segment { size, creator: creator as Pid, last_user: last_user as Pid, attached, detached, attachments })
    }

    pub fn set_segment(&self, Segment { size, creator, last_user, attached, detached, attachments }: Segment) {
        let fields = [size, creator.into(), last_user.into(), attached, detached, attachments];
        fields.into_iter().enumerate().for_each(|(field, value)| self.heap.set_wide(BODY + 2 * field, value));
    }

    pub fn status(&self) -> Result<Status> {
        let id = ObjectId { kind: self.kind()?, number: self.heap.get(NUMBER) };
        let detail = match self.segment() {
            Some(segment) => Detail::Segment(segment),
            None if id.kind == Kind::Semaphores => {
                Detail::Semaphores { count: self.count() as u32, operated: self.heap.wide(semaphores::OPERATED) }
            }
            None => Detail::Queue(self.queue_status()),
        };
        let (key, changed) = (self.heap.get(KEY) as i32, self.heap.wide(CHANGED));
        self.heap.check().map(|()| Status { id, key, ownership: self.ownership(), changed, detail })
    }

    /// Checks that the caller may do `op`.
    #[inline]
    pub fn admit(&self, caller: &Caller<'_>, op: &Op) -> Result<()> {
        let ownership = self.ownership();
        let wanted = match (op, self.kind()?) {
            (Op::Collect(_) | Op::Withdraw(_), _) => return Ok(()),
            _ if self.is_removed() => return Err(Errno::EINVAL),
            // A POSIX queue checks permissions when it is opened.
            (Op::Send { .. } | Op::Receive { .. } | Op::Status, Kind::Mailbox) => return Ok(()),
            (_, Kind::Mailbox) | (Op::Forget(_), _) => return Err(Errno::EINVAL),
            (Op::Remove, _) => return ownership.check_owner(caller, CAP_SYS_ADMIN),
            (Op::SetLocked(_), _) => return ownership.check_owner(caller, CAP_IPC_LOCK),
            (&Op::Configure { capacity, .. }, _) => {
                require(capacity <= MSGMNB.into() || caller.can(CAP_SYS_RESOURCE), Errno::EPERM)?;
                return ownership.check_owner(caller, CAP_SYS_ADMIN);
            }
            (Op::Adjust(list), Kind::Semaphores) => {
                require(list.len() <= SEMOPM as usize, Errno::E2BIG)?;
                require(list.iter().all(|adjustment| usize::from(adjustment.index) < self.count()), Errno::EFBIG)?;
                if op.only_awaits_zero() { READ } else { WRITE }
            }
            (Op::SetValue(..) | Op::Count | Op::SetValues(_) | Op::Send { .. }, _) => WRITE,
            _ => READ,
        };
        ownership.check_access(caller, wanted, CAP_IPC_OWNER)
    }

    /// Does `op`, and then the waiting operations that it allows, each as a step of its own.
    #[inline]
    pub fn apply(&self, stamp: Stamp, op: &Op) -> Progress {
        let progress = self.kind().and_then(|kind| match (op, kind) {
            (Op::Adjust(list), Kind::Semaphores) => self.adjust(stamp, op, list),
            (Op::Send { message, wait }, Kind::Messages | Kind::Mailbox) => self.send(stamp, message, *wait),
            (&Op::Receive { selector, limit, wait }, Kind::Messages | Kind::Mailbox) => {
                self.receive(stamp, op, selector, limit, wait)
            }
            (&Op::Collect(waiter), _) => Ok(self.collect(waiter, false)),
            (&Op::Withdraw(waiter), _) => Ok(self.collect(waiter, true)),
            _ => Ok(Progress::Done(self.control(stamp, op, kind))),
        });
        self.heap.commit();
        self.heap.check().and(progress).unwrap_or_else(|error| Progress::Done(Err(error)))
    }

    fn control(&self, Stamp { pid, time }: Stamp, op: &Op, kind: Kind) -> Result<Answer> {
        let old = self.ownership();
        let set_values = |first, values| {
            let changed = self.set_values(pid, first, values)?;
            self.heap.set_wide(CHANGED, time);
            self.serve_adjusters(time, changed);
            Ok(())
        };
        match (op, kind) {
            (Op::Status, _) => return Ok(Answer::Status(self.status()?.into())),
            (_, Kind::Semaphores) if op.only_reads() => return self.inspect_set(op),
            (Op::SetValue(index, value), Kind::Semaphores) => set_values(*index, core::slice::from_ref(value))?,
            (Op::SetValues(values), Kind::Semaphores) => set_values(0, values)?,
            (&Op::Configure { uid, gid, mode, capacity }, _) => {
                require(uid != u32::MAX && gid != u32::MAX, Errno::EINVAL)?;
                self.set_ownership(Ownership { uid, gid, mode: old.mode & !0o777 | mode & 0o777, ..old });
                self.heap.set_wide(CHANGED, time);
                if kind == Kind::Messages {
                    self.heap.set_wide(queue::CAPACITY, capacity);
                    self.serve_senders(time);
                }
            }
            (&Op::SetLocked(on), Kind::Segment) => {
                self.set_ownership(Ownership { mode: old.mode & !SHM_LOCKED | if on { SHM_LOCKED } else { 0 }, ..old });
            }
            (Op::Remove, Kind::Segment) => {
                self.heap.set(KEY, 0);
                self.set_ownership(Ownership { mode: old.mode | SHM_DEST, ..old });
            }
            (Op::Remove, _) => {
                self.heap.set(REMOVED, 1);
                self.serve_all(time);
            }
            (&Op::Forget(pid), _) => {
                let changed = self.left_by(pid).filter_map(|node| {
                    let index = (!self.is_waiter(node)).then(|| self.settle_account(node, time)).flatten();
                    self.discard(node);
                    index
                });
                self.serve_adjusters(time, changed.collect());
            }
            _ => return Err(Errno::EINVAL),
        }
        Ok(Answer::Done)
    }

    /// Does every waiting operation that can be done, as after a process has died between two steps.
    pub fn serve_all(&self, time: u64) {
        match self.kind() {
            _ if !self.has_waiters() => {}
            _ if self.is_removed() => self.waiting().for_each(|node| self.finish(node, Err(Errno::EIDRM))),
            Ok(Kind::Semaphores) => self.serve_adjusters(time, (0..self.count() as u16).collect()),
            Ok(Kind::Messages | Kind::Mailbox) => self.serve_queue(time),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests;
