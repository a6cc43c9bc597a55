//! What must hold: at every moment, whenever all is at rest, and at the end.

use crate::guest::Purpose;
use crate::host::{FIRST, World};
use crate::sharing::*;
use libos_protocol::ipc::*;
use libos_protocol::*;
use pal_abi::LockKind;
use std::collections::{BTreeMap, BTreeSet};

/// The bytes of a leader's saved form, once only the first process is left.
const IDLE_LEADER: usize = 3500;

#[derive(Default)]
pub struct History {
    pub ids: BTreeSet<Pid>,
    /// The processes that the leader was seen to know.
    pub announced: BTreeSet<Pid>,
    /// Those that were sent SIGKILL.
    pub sentenced: BTreeSet<Pid>,
    ends: BTreeMap<Pid, State>,
    reaped: BTreeSet<Pid>,
    pub leaders_killed: u32,
    /// A leader has died before it could write all that it had sent.
    pub has_lost_backlog: bool,
    /// A process that had changed the queue on a lease has died.
    pub may_lose_queue: bool,
    /// Target and serial number.
    pub signals_sent: Vec<(Pid, u32)>,
    pub signals_received: BTreeSet<u32>,
    /// Who took the counter on from each value.
    counted: BTreeMap<u64, Pid>,
    pub messages: BTreeSet<u64>,
}

impl World {
    pub fn note_end(&mut self, pid: Pid, state: State) {
        let is_abrupt = state == State::Killed(9) || self.is_as_good_as_dead(pid);
        let process = self.processes.remove(&pid);
        self.history.may_lose_queue |= is_abrupt && process.is_some_and(|process| process.holdings.has_spoilt_queue);
        self.history.ends.insert(pid, state);
    }

    /// Whether it has ended, or the sandbox has a reason to have given it up.
    pub fn is_as_good_as_dead(&self, pid: Pid) -> bool {
        self.processes.get(&pid).is_none_or(|process| self.picoprocesses[&process.home].is_condemned)
    }

    pub fn check_kill(&self, home: usize) {
        let mut victims = self.processes.iter().filter(|(_, process)| process.home == home).map(|(&pid, _)| pid);
        let is_due = |pid| self.is_as_good_as_dead(pid) || self.history.sentenced.contains(&pid);
        // Children that it was making at that moment go with it.
        assert!(
            victims.clone().count() == 0 || victims.any(is_due),
            "the leader kills picoprocess {home} for no reason"
        );
    }

    pub fn check_missing(&self, pid: Pid) {
        assert!(!self.history.announced.contains(&pid) || self.is_as_good_as_dead(pid), "{pid} lives, but isn't found");
    }

    pub fn check_reaped(&mut self, child: &Record) {
        assert!(self.is_as_good_as_dead(child.pid), "{} is reaped, but lives", child.pid);
        let is_exact = self.history.leaders_killed == 0 && !self.faults.garbage;
        let is_true = self.history.ends.get(&child.pid) == Some(&child.state);
        assert!(is_true || (!is_exact && child.state == State::Killed(9)), "{child:?} ended otherwise");
        assert!(self.history.reaped.insert(child.pid), "{} is reaped twice", child.pid);
    }

    /// The counter never goes back, unless the news that a copy was outdated has died in a backlog.
    pub fn check_count(&mut self, pid: Pid, count: u64) {
        if let Some(other) = self.history.counted.insert(count, pid) {
            let is_lost = self.history.has_lost_backlog && self.is_as_good_as_dead(other);
            assert!(is_lost || self.is_as_good_as_dead(pid), "{pid} and {other} both counted on from {count}");
        }
    }

    /// The counter has every confirmed step, or else gives an error. Its watchers know which.
    fn check_counter(&mut self) {
        let outcome = self.inspect::<bool>(Call::Ipc(Request::Swap(COUNTER, u64::MAX, None)));
        let state = self.member(FIRST).cell(COUNTER).unwrap();
        assert_eq!(outcome, if state.is_lost() { Err(Errno::EIO) } else { Ok(false) });
        assert!(!state.is_lost() || self.history.leaders_killed > 0, "the counter is lost");
        let is_whole = self.history.counted.keys().all(|&count| count < state.value[0]);
        assert!(is_whole || state.is_lost() || self.history.has_lost_backlog, "the counter has gone back");
        for (pid, process) in self.processes.iter().filter(|(_, process)| process.holdings.watches_counter) {
            assert_eq!(self.picoprocesses[&process.home].member.cell(COUNTER), Some(state), "{pid} waits in vain");
        }
    }

    pub fn check_exclusion(&self, pid: Pid, holds: impl Fn(&Holdings) -> bool) {
        let rival = self.processes.iter().find(|(other, it)| holds(&it.holdings) && !self.is_as_good_as_dead(**other));
        assert!(rival.is_none() || self.is_as_good_as_dead(pid), "{pid} got what {} holds", rival.unwrap().0);
    }

    /// Makes a call beside whatever the first process is doing.
    pub fn inspect<T: FromReply>(&mut self, call: Call) -> Result<T> {
        let ticket = self.member(FIRST).call(FIRST, call);
        loop {
            self.picoprocesses.get_mut(&0).unwrap().doorbell = true;
            self.settle(0);
            if let Some(reply) = self.member(FIRST).reply(ticket) {
                return reply;
            }
            assert!(self.deliver(), "a call that needn't wait has no reply");
        }
    }

    pub fn inspect_object(&mut self, id: ObjectId, op: Op) -> Result<Answer> {
        let answer = self.inspect(Call::Ipc(Request::Perform(Caller::default(), id, op.clone())))?;
        if answer != Answer::Direct {
            return Ok(answer);
        }
        self.map(FIRST, id);
        let (pages, replica) = self.process(FIRST).holdings.replicas.get_mut(&id).unwrap();
        match replica.perform(pages, &Caller::default(), Stamp { pid: FIRST, time: 1 }, &op) {
            Attempt::Done(outcome) => outcome,
            other => panic!("an object at rest gives {other:?}"),
        }
    }

    pub fn check_at_rest(&mut self) {
        let faults = std::mem::take(&mut self.faults.leaders);
        self.come_to_rest();
        self.log(format_args!("at rest"));
        for picoprocess in self.picoprocesses.values_mut() {
            // A child whose birth was lost is taken in if it happens to meet a recovery.
            let was_condemned = std::mem::take(&mut picoprocess.is_condemned);
            assert!(!was_condemned || self.history.leaders_killed > 0, "a picoprocess that was given up still runs");
        }
        self.check_records();
        self.check_signals();
        self.check_locks();
        self.check_objects();
        self.check_counter();
        self.faults.leaders = faults;
    }

    /// The leader, each process and its parent agree on who lives, and on who is whose.
    fn check_records(&mut self) {
        let listed: Vec<Pid> = self.inspect(Call::List(Selection::All)).unwrap();
        let records: Vec<Record> = listed.iter().map(|&pid| self.inspect(Call::Describe(pid)).unwrap()).collect();
        let living = records.iter().filter(|record| record.pid != INIT && !record.state.has_ended());
        assert_eq!(
            living.map(|record| record.pid).collect::<Vec<_>>(),
            self.processes.keys().copied().collect::<Vec<_>>()
        );
        self.history.announced.extend(listed);
        let facts =
            |it: &Record| (it.pid, it.parent, it.group, it.state.is_stopped(), it.state.has_ended(), it.exit_signal);
        for record in records.iter().filter(|record| record.pid != INIT) {
            if !record.state.has_ended() {
                let own = *self.member(record.pid).record(record.pid).unwrap();
                assert_eq!((facts(&own), own.session, own.terminal), (facts(record), record.session, record.terminal));
            }
            match record.parent {
                INIT => assert!(!record.state.has_ended(), "PID 1 leaves {} a zombie", record.pid),
                parent => assert_eq!(self.member(parent).child(parent, record.pid).map(facts), Some(facts(record))),
            }
        }
        for (&pid, process) in &self.processes {
            let member = &self.picoprocesses[&process.home].member;
            for &child in self.history.ids.iter().filter(|&&child| member.child(pid, child).is_some()) {
                assert!(
                    records.iter().any(|it| (it.pid, it.parent) == (child, pid)),
                    "{pid} waits for {child} in vain"
                );
            }
            assert!(process.watches.iter().all(|pin| self.processes.contains_key(&pin.pid)), "{pid} missed an end");
            let may_wait = matches!(
                process.call,
                None | Some((_, Purpose::Share(Use::Lock(_) | Use::Object(..) | Use::Mailbox(_))))
            );
            assert!(may_wait && !process.wants_id, "{pid} hangs in {:?}", process.call);
        }
    }

    /// A leader that dies may take with it signals that it hadn't written yet.
    fn check_signals(&mut self) {
        if self.history.leaders_killed > 0 {
            return;
        }
        for (target, serial) in self.history.signals_sent.drain(..) {
            let has_come = self.history.signals_received.contains(&serial);
            assert!(has_come || !self.processes.contains_key(&target), "{target} missed a signal");
        }
        let survivor = self.history.sentenced.iter().find(|pid| self.processes.contains_key(pid));
        assert_eq!(survivor, None, "it survived SIGKILL");
    }

    /// A lock is held by the process that thinks so; nobody waits for a free one, or in a circle.
    fn check_locks(&mut self) {
        let mut holders = BTreeMap::new();
        for byte in 0..LOCKED_BYTES {
            let held: Option<Lock> =
                self.inspect(Call::Ipc(Request::Conflict(byte_lock(0, byte, LockKind::Shared)))).unwrap();
            let holder = self.processes.iter().find(|(_, it)| it.holdings.bytes.contains(&byte)).map(|(&pid, _)| pid);
            assert_eq!(held.map(|lock| lock.owner), holder.map(Owner::Process), "the holder of byte {byte}");
            holders.extend(holder.map(|pid| (byte, pid)));
        }
        let blocker = |pid: &Pid| match self.processes[pid].call {
            Some((_, Purpose::Share(Use::Lock(byte)))) => Some(*holders.get(&byte).expect("a wait for a free lock")),
            _ => None,
        };
        for &pid in self.processes.keys() {
            assert_eq!(
                std::iter::successors(Some(pid), blocker).nth(self.processes.len()),
                None,
                "{pid} is deadlocked"
            );
        }
    }

    /// The operations that wait in an object, or with `None` in the POSIX queue.
    fn waiting_in(&self, object: Option<ObjectId>) -> Vec<Op> {
        let waits = self.processes.values().filter_map(|process| match (&process.call, &process.holdings.sleep) {
            (Some((_, Purpose::Share(Use::Object(id, op)))), _) | (_, Some(Sleep { id, op, .. })) => {
                Some((Some(*id), op))
            }
            (Some((_, Purpose::Share(Use::Mailbox(op)))), _) => Some((None, op)),
            _ => None,
        });
        waits.filter(|(id, _)| *id == object).map(|(_, op)| op.clone()).collect()
    }

    /// Only the death of a leader, or of a holder that has spoilt its lease, loses an object; and none that is mapped.
    fn check_lost(&self, object: Option<ObjectId>, error: Errno) {
        let may_be_lost = self.history.leaders_killed > 0 || object == Some(QUEUE) && self.history.may_lose_queue;
        assert!(error == Errno::EIDRM && may_be_lost, "{object:?} gives {error:?}");
        assert!(self.processes.values().all(|it| object.is_none_or(|id| !it.holdings.replicas.contains_key(&id))));
        assert_eq!(self.waiting_in(object), []);
    }

    fn check_objects(&mut self) {
        let is_held = self.processes.values().any(|process| process.holdings.mutex);
        match self.inspect_object(MUTEX, Op::Value(0)) {
            Ok(value) => {
                assert_eq!(value, Answer::Number((!is_held).into()), "the semaphore's value");
                let waiters = self.waiting_in(Some(MUTEX)).len() as u32;
                assert_eq!(self.inspect_object(MUTEX, Op::Waiting(0, false)), Ok(Answer::Number(waiters)));
            }
            Err(error) => self.check_lost(Some(MUTEX), error),
        }
        let mailbox = self.inspect(Call::Ipc(Request::UseMailbox(MAILBOX, Op::Status)));
        for (object, answer) in [(Some(QUEUE), self.inspect_object(QUEUE, Op::Status)), (None, mailbox)] {
            match answer.map(detail) {
                Ok(Detail::Queue(queue)) => self.waiting_in(object).into_iter().for_each(|op| {
                    let stuck_at = if matches!(op, Op::Send { .. }) { queue.capacity } else { 0 };
                    assert_eq!(queue.messages, stuck_at, "{op:?} waits for no reason");
                }),
                other => self.check_lost(object, other.unwrap_err()),
            }
        }
        if let Ok(Detail::Segment(segment)) = self.inspect_object(SEGMENT, Op::Status).map(detail) {
            let attached = self.picoprocesses.values().filter(|it| it.member.cell(ATTACHMENT).is_some());
            assert_eq!(segment.attachments, attached.count() as u64);
        }
    }

    /// Once all but the first process have ended, the leader keeps nothing of them.
    pub fn wind_down(&mut self) {
        (self.faults.members, self.faults.leaders) = (false, false);
        self.check_at_rest();
        while let Some(&pid) = self.processes.keys().find(|&&pid| pid != FIRST) {
            self.exit(pid, State::Exited(0));
            self.deliver();
        }
        self.come_to_rest();
        self.reap(FIRST);
        self.check_at_rest();
        assert_eq!(self.inspect(Call::List(Selection::All)), Ok(vec![INIT, FIRST]));
        assert!(self.leader_size() < IDLE_LEADER, "an idle leader has {} bytes", self.leader_size());
    }
}

fn detail(answer: Answer) -> Detail {
    if let Answer::Status(status) = answer { status.detail } else { panic!("{answer:?} is no status") }
}
