//! What processes leave in an object: operations that wait, and the accounts of `SEM_UNDO`.
//!
//! Each is a node in a table by process ID, so that a process's end costs only what it left. A waiter is also in the
//! ring of those that wait for the same thing, or else in that of the finished.

use super::heap::{FIELDS, LINKS, Ring};
use super::*;

/// The rings in the table by process ID.
pub const BUCKETS: usize = 256;

const OWNER: usize = FIELDS;
/// What tells a waiter from earlier ones in its node. It is 0 in an account.
const SERIAL: usize = FIELDS + 1;
/// [`WAITING`], [`SUCCEEDED`], or that plus an error. A waiter sleeps on this word.
const STATE: usize = FIELDS + 2;
/// The head of the ring that it is in.
const PLACE: usize = FIELDS + 3;
/// The node of the message that it is to send, or has received.
pub const MESSAGE: usize = FIELDS + 4;

const WAITING: u32 = 0;
const SUCCEEDED: u32 = 1 << 16;

/// The ring of waiters, or of messages, whose head is this word.
pub fn line(head: usize) -> Ring {
    Ring { head, links: LINKS[0] }
}

pub fn bucket(pid: Pid) -> Ring {
    Ring { head: BY_PROCESS + pid as usize % BUCKETS, links: LINKS[1] }
}

impl WaiterId {
    fn node(self) -> usize {
        self.0 as u32 as usize
    }

    /// The word of the object that changes when its wait is over.
    pub(in crate::ipc) fn bell(self) -> Word {
        Word { index: self.node() + STATE, expected: WAITING }
    }
}

impl View<'_> {
    fn name(&self, node: usize) -> WaiterId {
        WaiterId(u64::from(self.heap.get(node + SERIAL)) << 32 | node as u64)
    }

    pub(super) fn owner(&self, node: usize) -> Pid {
        self.heap.get(node + OWNER)
    }

    pub(super) fn is_waiter(&self, node: usize) -> bool {
        self.heap.get(node + SERIAL) != 0
    }

    pub(super) fn left_by(&self, pid: Pid) -> impl Iterator<Item = usize> {
        self.heap.nodes(bucket(pid)).filter(move |&node| self.owner(node) == pid)
    }

    pub(super) fn left_by_all(&self) -> impl Iterator<Item = usize> {
        (0..BUCKETS as Pid).flat_map(|pid| self.heap.nodes(bucket(pid)))
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = usize> {
        self.left_by_all().filter(|&node| self.is_waiter(node) && self.heap.get(node + STATE) == WAITING)
    }

    /// Whether any operation waits, or has an outcome to collect.
    #[inline]
    pub fn has_waiters(&self) -> bool {
        self.heap.get(WAITERS) != 0
    }

    /// The waiters that have an outcome to collect.
    pub fn finished(&self) -> impl Iterator<Item = WaiterId> {
        self.heap.nodes(line(FINISHED)).map(|node| self.name(node))
    }

    /// The processes for which an [`Op::Forget`] would do something.
    pub fn participants(&self) -> BTreeSet<Pid> {
        self.left_by_all().map(|node| self.owner(node)).collect()
    }

    /// Adds a waiter to the ring at `place`. It keeps `op`, or else the `message` that it is to send.
    pub(super) fn park(&self, pid: Pid, op: Option<&Op>, message: usize, place: usize) -> Result<Progress> {
        let text = op.map_or(Ok(Vec::new()), postcard::to_allocvec).map_err(|_| Errno::EINVAL)?;
        let serial = self.heap.get(LAST_SERIAL).wrapping_add(1).max(1);
        let node = self.heap.allocate([pid, serial, WAITING, 0, message as u32, 0], &text)?;
        self.heap.set(LAST_SERIAL, serial);
        self.heap.add(WAITERS, 1);
        self.heap.insert(bucket(pid), node, None);
        self.enter(node, place, op.is_some_and(Op::only_awaits_zero));
        Ok(Progress::Waiting(self.name(node)))
    }

    /// What a waiter is to do, unless that is to send.
    pub(super) fn operation(&self, node: usize) -> Option<Op> {
        postcard::from_bytes(&self.heap.text(node)).ok()
    }

    fn enter(&self, node: usize, place: usize, is_first: bool) {
        self.heap.set(node + PLACE, place as u32);
        self.heap.insert(line(place), node, self.heap.first(line(place)).filter(|_| is_first));
    }

    /// Moves a waiter to the ring at `place`, unless it is there.
    pub(super) fn requeue(&self, node: usize, place: usize, is_first: bool) {
        let old = self.heap.index(node + PLACE);
        if old != place {
            self.heap.remove(line(old), node);
            self.enter(node, place, is_first);
        }
    }

    /// Gives a waiter its outcome, which ends a step.
    pub(super) fn finish(&self, node: usize, outcome: Result<()>) {
        self.heap.set(node + STATE, SUCCEEDED | outcome.err().map_or(0, |error| error.0.into()));
        self.requeue(node, FINISHED, false);
        self.heap.commit();
        self.woken.borrow_mut().push(self.name(node));
    }

    /// Does an [`Op::Collect`] or an [`Op::Withdraw`].
    pub fn collect(&self, waiter: WaiterId, withdraw: bool) -> Progress {
        let node = waiter.node();
        let outcome = match self.heap.get(node + STATE) {
            _ if self.name(node) != waiter || !self.is_waiter(node) => return Progress::Done(Err(Errno::EIDRM)),
            WAITING if !withdraw => return Progress::Waiting(waiter),
            WAITING => Err(Errno::EINTR),
            SUCCEEDED => Ok(self.heap.first(line(node + MESSAGE)).map_or(Answer::Done, |it| self.message(it))),
            failed => Err(Errno(failed as u16)),
        };
        self.discard(node);
        Progress::Done(outcome)
    }

    /// Frees a waiter or an account, which ends a step.
    pub(super) fn discard(&self, node: usize) {
        if self.is_waiter(node) {
            self.heap.remove(line(self.heap.index(node + PLACE)), node);
            self.heap.first(line(node + MESSAGE)).inspect(|&message| self.heap.free(message));
            self.heap.set(node + SERIAL, 0);
            self.heap.add(WAITERS, -1);
        }
        self.heap.remove(bucket(self.owner(node)), node);
        self.heap.free(node);
        self.heap.commit();
    }
}
