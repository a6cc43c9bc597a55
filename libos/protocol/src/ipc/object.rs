//! What semaphore sets, queues and segments have in common: an owner, and operations that wait.
//!
//! An object is deterministic, so that replicas which apply the same operations agree. As on Linux, whoever makes a
//! change also carries out the waiting operations that it allows; so no waiter misses a state, however brief.

use super::limits::MSGMNB;
use super::*;
use crate::errno::require;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use linux_raw_sys::general::{CAP_IPC_LOCK, CAP_IPC_OWNER, CAP_SYS_ADMIN, CAP_SYS_RESOURCE};

#[derive(Serialize, Deserialize)]
pub(crate) enum Body {
    Semaphores(Semaphores),
    Queue(Queue),
    Segment(Segment),
}

impl Body {
    /// Tries an operation that may have to wait, and then gives `None`. Only an answer comes with a change.
    fn attempt(&mut self, stamp: Stamp, op: &Op) -> Result<Option<Answer>> {
        let (answer, wait, error) = match (self, op) {
            (Self::Semaphores(set), Op::Adjust(list)) => return Ok(set.adjust(stamp, list)?.then_some(Answer::Done)),
            (Self::Queue(queue), Op::Send { message, wait }) => {
                (queue.send(stamp, message)?.then_some(Answer::Done), *wait, Errno::EAGAIN)
            }
            (Self::Queue(queue), &Op::Receive { selector, limit, wait }) => {
                (queue.receive(stamp, selector, limit)?.map(Answer::Message), wait, Errno::ENOMSG)
            }
            _ => return Err(Errno::EINVAL),
        };
        require(answer.is_some() || wait, error).map(|()| answer)
    }
}

/// A waiting operation that has got its outcome, and where it was among the waiters then.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Woken {
    pub waiter: WaiterId,
    position: usize,
}

/// What became of an operation.
pub(crate) enum Progress {
    Done(Result<Answer>),
    Waiting(WaiterId),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Object {
    pub id: ObjectId,
    pub key: i32,
    pub ownership: Ownership,
    changed: u64,
    pub removed: bool,
    pub body: Body,
    /// In the order in which they are tried: those that only wait for zeros, and then the oldest.
    waiting: VecDeque<(WaiterId, Pid, Op)>,
    finished: BTreeMap<WaiterId, (Pid, Result<Answer>)>,
    next_waiter: u64,
    /// Grows with each change.
    pub revision: u64,
}

impl Object {
    pub fn new(id: ObjectId, key: i32, ownership: Ownership, time: u64, body: Body) -> Self {
        let (waiting, finished) = Default::default();
        Self { id, key, ownership, changed: time, removed: false, body, waiting, finished, next_waiter: 0, revision: 0 }
    }

    pub fn status(&self) -> Status {
        let detail = match &self.body {
            Body::Semaphores(set) => Detail::Semaphores { count: set.all().len() as u32, operated: set.operated },
            Body::Queue(queue) => Detail::Queue(queue.status),
            Body::Segment(segment) => Detail::Segment(*segment),
        };
        Status { id: self.id, key: self.key, ownership: self.ownership, changed: self.changed, detail }
    }

    /// The waiters that have an outcome to collect.
    pub fn finished(&self) -> impl Iterator<Item = WaiterId> {
        self.finished.keys().copied()
    }

    /// The processes for which an [`Op::Forget`] would do something.
    pub fn participants(&self) -> BTreeSet<Pid> {
        let debtors = if let Body::Semaphores(set) = &self.body { Some(set.debtors()) } else { None };
        let waiters = self.waiting.iter().map(|(_, pid, _)| *pid).chain(self.finished.values().map(|(pid, _)| *pid));
        waiters.chain(debtors.into_iter().flatten()).collect()
    }

    /// Checks that the caller may do `op`.
    pub fn admit(&self, caller: &Caller<'_>, op: &Op) -> Result<()> {
        let wanted = match (op, &self.body) {
            (Op::Collect(_) | Op::Withdraw(_), _) => return Ok(()),
            _ if self.removed => return Err(Errno::EINVAL),
            // A POSIX queue checks permissions when it is opened.
            (Op::Send { .. } | Op::Receive { .. } | Op::Status, _) if self.id.kind == Kind::Mailbox => return Ok(()),
            _ if self.id.kind == Kind::Mailbox => return Err(Errno::EINVAL),
            (Op::Forget(_), _) => return Err(Errno::EINVAL),
            (Op::Remove, _) => return self.ownership.check_owner(caller, CAP_SYS_ADMIN),
            (Op::SetLocked(_), _) => return self.ownership.check_owner(caller, CAP_IPC_LOCK),
            (&Op::Configure { capacity, .. }, _) => {
                require(capacity <= MSGMNB.into() || caller.can(CAP_SYS_RESOURCE), Errno::EPERM)?;
                return self.ownership.check_owner(caller, CAP_SYS_ADMIN);
            }
            (Op::Adjust(list), Body::Semaphores(set)) => {
                require(list.iter().all(|adjustment| usize::from(adjustment.index) < set.all().len()), Errno::EFBIG)?;
                if op.only_awaits_zero() { READ } else { WRITE }
            }
            (Op::SetValue(..) | Op::Count | Op::SetValues(_) | Op::Send { .. }, _) => WRITE,
            _ => READ,
        };
        self.ownership.check_access(caller, wanted, CAP_IPC_OWNER)
    }

    /// Does `op`, and then the waiting operations that it allows, which it adds to `woken`.
    pub fn apply(&mut self, stamp: Stamp, op: &Op, woken: &mut Vec<Woken>) -> Progress {
        let progress = self.apply_alone(stamp, op);
        let can_help = !op.only_reads() && !matches!(op, Op::Collect(_) | Op::Withdraw(_));
        if can_help && matches!(progress, Progress::Done(Ok(_))) {
            while let Some(next) = (0..self.waiting.len()).find_map(|position| self.serve(stamp.time, position)) {
                woken.push(next);
            }
        }
        progress
    }

    /// Repeats what [`apply`](Self::apply) did to another replica, without searching the waiters.
    pub fn replay(&mut self, stamp: Stamp, op: &Op, woken: &[Woken]) {
        self.apply_alone(stamp, op);
        for next in woken {
            self.serve(stamp.time, next.position);
        }
    }

    fn apply_alone(&mut self, stamp: Stamp, op: &Op) -> Progress {
        let outcome = match *op {
            Op::Collect(waiter) | Op::Withdraw(waiter) => return self.collect(waiter, matches!(op, Op::Withdraw(_))),
            Op::Adjust(_) | Op::Send { .. } | Op::Receive { .. } => match self.body.attempt(stamp, op).transpose() {
                Some(outcome) => outcome,
                None => return self.park(stamp.pid, op),
            },
            _ if op.only_reads() => return Progress::Done(self.inspect(op)),
            _ => self.control(stamp, op).map(|()| Answer::Done),
        };
        self.revision = self.revision.wrapping_add(outcome.is_ok().into());
        Progress::Done(outcome)
    }

    fn park(&mut self, pid: Pid, op: &Op) -> Progress {
        let waiter = WaiterId(self.next_waiter);
        (self.next_waiter, self.revision) = (self.next_waiter.wrapping_add(1), self.revision.wrapping_add(1));
        self.waiting.insert(if op.only_awaits_zero() { 0 } else { self.waiting.len() }, (waiter, pid, op.clone()));
        Progress::Waiting(waiter)
    }

    /// Does an [`Op::Collect`] or an [`Op::Withdraw`].
    pub fn collect(&mut self, waiter: WaiterId, withdraw: bool) -> Progress {
        let outcome = match self.finished.remove(&waiter) {
            Some((_, outcome)) => outcome,
            None => match self.waiting.iter().position(|(other, ..)| *other == waiter) {
                None => return Progress::Done(Err(Errno::EIDRM)),
                Some(_) if !withdraw => return Progress::Waiting(waiter),
                Some(position) => {
                    self.waiting.remove(position);
                    Err(Errno::EINTR)
                }
            },
        };
        self.revision = self.revision.wrapping_add(1);
        Progress::Done(outcome)
    }

    /// Tries one waiting operation again.
    fn serve(&mut self, time: u64, position: usize) -> Option<Woken> {
        let &(waiter, pid, ref op) = self.waiting.get(position)?;
        let outcome = if self.removed { Err(Errno::EIDRM) } else { self.body.attempt(Stamp { pid, time }, op) };
        self.finished.insert(waiter, (pid, outcome.transpose()?));
        self.waiting.remove(position);
        Some(Woken { waiter, position })
    }

    fn inspect(&self, op: &Op) -> Result<Answer> {
        let (Body::Semaphores(set), false) = (&self.body, *op == Op::Status) else {
            return require(*op == Op::Status, Errno::EINVAL).map(|()| Answer::Status(self.status().into()));
        };
        Ok(Answer::Number(match *op {
            Op::Value(index) => set.get(index)?.value.into(),
            Op::LastUser(index) => set.get(index)?.last_user,
            Op::Count => set.all().len() as u32,
            Op::Waiting(index, for_zero) => {
                set.get(index)?;
                let obstacles = self.waiting.iter().filter_map(|(_, pid, op)| match op {
                    Op::Adjust(list) => set.obstacle(*pid, list).ok()?,
                    _ => None,
                });
                obstacles.filter(|at| u32::from(at.index) == index && (at.change == 0) == for_zero).count() as u32
            }
            _ => return Ok(Answer::Values(set.all().iter().map(|semaphore| semaphore.value).collect())),
        }))
    }

    fn control(&mut self, stamp: Stamp, op: &Op) -> Result<()> {
        match (op, &mut self.body) {
            (&Op::SetValue(index, value), Body::Semaphores(set)) => set.set(stamp.pid, index, &[value])?,
            (Op::SetValues(values), Body::Semaphores(set)) => set.set(stamp.pid, 0, values)?,
            (&Op::Configure { uid, gid, mode, capacity }, body) => {
                require(uid != u32::MAX && gid != u32::MAX, Errno::EINVAL)?;
                let mode = self.ownership.mode & !0o777 | mode & 0o777;
                self.ownership = Ownership { uid, gid, mode, ..self.ownership };
                if let Body::Queue(queue) = body {
                    queue.status.capacity = capacity;
                }
            }
            (&Op::SetLocked(on), Body::Segment(_)) => {
                self.ownership.mode = self.ownership.mode & !SHM_LOCKED | if on { SHM_LOCKED } else { 0 };
            }
            (Op::Remove, Body::Segment(_)) => (self.key, self.ownership.mode) = (0, self.ownership.mode | SHM_DEST),
            (Op::Remove, _) => self.removed = true,
            (&Op::Forget(pid), body) => {
                self.waiting.retain(|(_, waiter, _)| *waiter != pid);
                self.finished.retain(|_, (waiter, _)| *waiter != pid);
                if let Body::Semaphores(set) = body {
                    set.undo(Stamp { pid, ..stamp });
                }
            }
            _ => return Err(Errno::EINVAL),
        }
        if matches!(op, Op::SetValue(..) | Op::SetValues(_) | Op::Configure { .. }) {
            self.changed = stamp.time;
        }
        Ok(())
    }
}
