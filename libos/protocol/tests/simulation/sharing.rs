//! What the simulated processes share: a counter in a cell, locks, a semaphore, queues and a segment.

use crate::guest::Purpose;
use crate::host::{FIRST, World};
use crate::memory::{Mapping, WAKES};
use libos_protocol::ipc::*;
use libos_protocol::{Call, Errno, Pid, Reply, Result};
use pal_abi::LockKind;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

/// Every picoprocess holds these two.
pub const COUNTER: CellId = CellId(1);
pub const MAILBOX: CellId = CellId(2);
/// Any but the first may let go of this one.
pub const ATTACHMENT: CellId = CellId(3);
/// The first object of each kind. The semaphore is a mutex, taken with `SEM_UNDO`.
pub const MUTEX: ObjectId = ObjectId { kind: Kind::Semaphores, number: 0 };
pub const QUEUE: ObjectId = ObjectId { kind: Kind::Messages, number: 0 };
pub const SEGMENT: ObjectId = ObjectId { kind: Kind::Segment, number: 0 };
pub const LOCKED_BYTES: u64 = 3;

#[derive(Default)]
pub struct Holdings {
    pub bytes: BTreeSet<u64>,
    pub mutex: bool,
    pub watches_counter: bool,
    pub has_spoilt_queue: bool,
    pub replicas: BTreeMap<ObjectId, (Mapping, Replica)>,
    pub sleep: Option<Sleep>,
}

/// A wait in shared memory.
pub struct Sleep {
    pub id: ObjectId,
    pub op: Op,
    waiter: WaiterId,
    bell: Word,
    is_woken: bool,
}

#[derive(Clone, Debug)]
pub enum Use {
    /// From this value.
    Count(u64),
    Lock(u64),
    Object(ObjectId, Op),
    Mailbox(Op),
}

pub fn byte_lock(pid: Pid, byte: u64, kind: LockKind) -> Lock {
    Lock { file: FileId { device: 1, inode: byte % 2 }, owner: Owner::Process(pid), kind, start: byte, end: byte + 1 }
}

impl World {
    pub fn create_shared_things(&mut self) {
        [COUNTER, MAILBOX, ATTACHMENT]
            .into_iter()
            .for_each(|cell| self.member(FIRST).hold_cell(cell, CellState::default()));
        let get = |kind| {
            Request::Get(
                Caller::default(),
                Lookup { kind, key: 7, size: 1, mode: 0o600, create: true, exclusive: true },
            )
        };
        let create = Some(NewMailbox { mode: 0o600, max_messages: 2, max_size: 8, allowance: u64::MAX });
        let lookup = MailboxLookup { name: b"box".into(), access: READ | WRITE, create, exclusive: true };
        let small = Op::Configure { uid: 0, gid: 0, mode: 0o600, capacity: 3 };
        let mut requests =
            vec![get(Kind::Semaphores), get(Kind::Messages), Request::Perform(Caller::default(), QUEUE, small)];
        requests.push(Request::OpenMailbox(Caller::default(), lookup, MAILBOX));
        if self.has_shared_memory {
            requests.extend([get(Kind::Segment), Request::Attach(Caller::default(), SEGMENT, READ, ATTACHMENT)]);
        }
        requests.into_iter().for_each(|request| drop(self.inspect::<Reply>(Call::Ipc(request)).unwrap()));
        self.inspect_object(MUTEX, Op::SetValue(0, 1)).unwrap();
    }

    fn request(&mut self, pid: Pid, request: Request, purpose: Use) {
        self.start_call(pid, Call::Ipc(request), Purpose::Share(purpose));
    }

    pub fn share(&mut self, pid: Pid) {
        let (byte, wait) = (self.random.u64(..LOCKED_BYTES), self.random.bool());
        let transfer = self.transfer(wait);
        match self.random.u8(..33) {
            0..5 => {
                let state = self.member(pid).cell(COUNTER).unwrap();
                let count = state.value[0];
                self.request(pid, Request::Swap(COUNTER, state.version, Some([count + 1, 0, 0, 0])), Use::Count(count));
            }
            5..13 if self.process(pid).holdings.bytes.remove(&byte) => {
                let request = Request::Lock { lock: byte_lock(pid, byte, LockKind::Unlocked), wait: false };
                self.start_call(pid, Call::Ipc(request), Purpose::Any);
            }
            5..13 => self.request(
                pid,
                Request::Lock { lock: byte_lock(pid, byte, LockKind::Exclusive), wait },
                Use::Lock(byte),
            ),
            13..20 => self.toggle_mutex(pid, wait),
            20..24 => self.operate(pid, QUEUE, transfer),
            24..28 => self.request(pid, Request::UseMailbox(MAILBOX, transfer.clone()), Use::Mailbox(transfer)),
            28 if self.process(pid).home != 0 => self.member(pid).release_cell(ATTACHMENT),
            29..31 => self.earn_lease(pid, wait),
            _ => {
                self.process(pid).holdings.watches_counter |= wait;
                self.member(pid).watch_cell(if wait { COUNTER } else { MAILBOX });
            }
        }
    }

    fn transfer(&mut self, wait: bool) -> Op {
        match self.random.bool() {
            true => Op::Send { message: Message { tag: self.random.u64(1..), text: vec![0] }, wait },
            false => Op::Receive { selector: Selector::Any, limit: 8, wait },
        }
    }

    fn toggle_mutex(&mut self, pid: Pid, wait: bool) {
        let change = if self.process(pid).holdings.mutex { 1 } else { -1 };
        self.operate(pid, MUTEX, Op::Adjust([Adjustment { index: 0, change, wait, undo: true }][..].into()));
    }

    /// Uses the mutex or the queue many times in a row, and may be killed with it.
    fn earn_lease(&mut self, pid: Pid, is_mutex: bool) {
        let (home, turns) = (self.process(pid).home, self.random.u8(15..25));
        let is_waiting = |world: &Self| world.processes.get(&pid).is_some_and(|process| process.call.is_some());
        for _ in 0..if self.has_shared_memory { 1 } else { turns } {
            let transfer = self.transfer(false);
            if is_mutex {
                self.toggle_mutex(pid, false)
            } else {
                self.operate(pid, QUEUE, transfer)
            }
            self.settle(home);
            while is_waiting(self) && self.deliver() {}
            if is_waiting(self) || !self.processes.contains_key(&pid) {
                return;
            }
        }
        if self.faults.members && home != 0 && self.random.u8(..8) == 0 {
            self.kill(home);
        }
    }

    fn operate(&mut self, pid: Pid, id: ObjectId, op: Op) {
        if matches!(&op, Op::Adjust(list) if list[0].change > 0) {
            self.process(pid).holdings.mutex = false;
        }
        if self.process(pid).holdings.replicas.contains_key(&id) {
            self.attempt(pid, id, &op, op.clone());
        } else if let Some(outcome) =
            self.member(pid).perform_on_lease(id, &Caller::default(), Stamp { pid, time: 1 }, &op)
        {
            self.log(format_args!("{pid} does {op:?} on a lease: {outcome:?}"));
            self.process(pid).holdings.has_spoilt_queue |= id == QUEUE && outcome.is_ok();
            self.operated(pid, &op, outcome);
        } else {
            self.request(pid, Request::Perform(Caller::default(), id, op.clone()), Use::Object(id, op));
        }
    }

    /// Does `step`, which is `op` or ends the wait of `op`. Gives false if the lock was taken.
    fn attempt(&mut self, pid: Pid, id: ObjectId, step: &Op, op: Op) -> bool {
        let home = self.process(pid).home;
        let dies = self.faults.members && home != 0 && self.random.u8(..25) == 0;
        let (pages, replica) = self.processes.get_mut(&pid).unwrap().holdings.replicas.get_mut(&id).unwrap();
        let earlier_wakes = WAKES.with_borrow(Vec::len);
        let attempt = replica.perform(pages, &Caller::default(), Stamp { pid, time: 1 }, step);
        let dies = dies && !matches!(attempt, Attempt::Busy(_));
        if dies {
            // It has committed, but woken nobody, and it may still have the lock, which is the first word.
            WAKES.with_borrow_mut(|wakes| wakes.truncate(earlier_wakes));
            pages.words()[0].store(if self.random.bool() { pid } else { 0 }, Relaxed);
        }
        self.log(format_args!("{pid} does {step:?} directly: {attempt:?}"));
        match attempt {
            _ if dies => self.kill(home),
            Attempt::Busy(_) => {
                self.process(pid).holdings.mutex |= matches!(step, Op::Adjust(list) if list[0].change > 0);
                return false;
            }
            Attempt::Done(outcome) => self.operated(pid, &op, outcome),
            Attempt::Waiting(waiter, bell) => {
                self.note_wakes();
                self.process(pid).holdings.sleep = Some(Sleep { id, op, waiter, bell, is_woken: false });
            }
        }
        true
    }

    fn note_wakes(&mut self) {
        let wakes = WAKES.take();
        for Holdings { sleep, replicas, .. } in self.processes.values_mut().map(|process| &mut process.holdings) {
            if let Some(sleep) = sleep {
                let pages = &replicas[&sleep.id].0;
                let has_rung = pages.words()[sleep.bell.index].load(Relaxed) != sleep.bell.expected;
                sleep.is_woken |= has_rung && wakes.contains(&(pages.number, sleep.bell.index));
            }
        }
    }

    pub fn wake_a_sleeper(&mut self) -> bool {
        self.note_wakes();
        let woken =
            self.processes.iter().filter(|(_, it)| it.holdings.sleep.as_ref().is_some_and(|sleep| sleep.is_woken));
        let pid = self.pick(woken.map(|(&pid, _)| pid).collect::<Vec<_>>());
        pid.is_some_and(|pid| self.end_sleep(pid, false))
    }

    /// Gives whether anything happened.
    pub fn end_sleep(&mut self, pid: Pid, withdraw: bool) -> bool {
        let Some(sleep) = self.process(pid).holdings.sleep.take() else { return false };
        let step = if withdraw { Op::Withdraw(sleep.waiter) } else { Op::Collect(sleep.waiter) };
        let is_done = self.attempt(pid, sleep.id, &step, sleep.op.clone());
        if !is_done {
            self.process(pid).holdings.sleep = Some(sleep);
        }
        is_done
    }

    pub fn map(&mut self, pid: Pid, id: ObjectId) {
        let pages = Mapping::of(self.member(pid).memory(pid, id).expect("a direct answer comes with the memory"));
        self.process(pid).holdings.replicas.entry(id).or_insert((pages, Replica::default()));
    }

    pub fn shared(&mut self, pid: Pid, purpose: Use, reply: Result<Reply>) {
        let answer = |reply| if let Reply::Answer(answer) = reply { answer } else { panic!("{reply:?} is no answer") };
        match (purpose, reply) {
            (Use::Count(_), Ok(Reply::Flag(false))) => {}
            (Use::Count(_), Err(Errno::EIO)) if self.history.leaders_killed > 0 => {}
            (Use::Count(count), Ok(Reply::Flag(true))) => self.check_count(pid, count),
            (Use::Lock(byte), Ok(_)) => {
                self.check_exclusion(pid, |other| other.bytes.contains(&byte));
                self.process(pid).holdings.bytes.insert(byte);
            }
            (Use::Lock(_), Err(Errno::EAGAIN | Errno::EINTR | Errno::EDEADLK)) => {}
            (Use::Object(id, op), Ok(Reply::Answer(Answer::Direct))) => {
                self.map(pid, id);
                self.attempt(pid, id, &op, op.clone());
            }
            (Use::Object(_, op) | Use::Mailbox(op), reply) => self.operated(pid, &op, reply.map(answer)),
            unexpected => panic!("{pid} got {unexpected:?}"),
        }
    }

    fn operated(&mut self, pid: Pid, op: &Op, outcome: Result<Answer>) {
        match (op, outcome) {
            (Op::Adjust(list), Ok(_)) if list[0].change < 0 => {
                self.check_exclusion(pid, |other| other.mutex);
                self.process(pid).holdings.mutex = true;
            }
            (_, Ok(Answer::Message(message))) if !self.is_as_good_as_dead(pid) => {
                assert!(self.history.messages.insert(message.tag), "a message came twice")
            }
            (_, Ok(_) | Err(Errno::EAGAIN | Errno::ENOMSG | Errno::EINTR)) => {}
            (Op::Send { .. } | Op::Receive { .. }, Err(Errno::EIDRM)) if self.history.may_lose_queue => {}
            (_, Err(Errno::EIDRM)) if self.history.leaders_killed > 0 => {}
            unexpected => panic!("{pid} got {unexpected:?}"),
        }
    }
}
