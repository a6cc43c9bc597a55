//! A picoprocess's side of the protocol: the stream, calls, and rejoining.

mod checkpoint;
mod children;
mod ids;
mod ipc;
mod leases;
mod notices;
mod processes;

pub use children::{WaitOptions, Which};
pub use processes::{Birth, LeadersEnd};

use crate::frame::Inbox;
use crate::wire::{Bulletin, Down, Family, Memory, Up};
use crate::*;
use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec;
use alloc::vec::Vec;
use processes::Process;
use serde::{Deserialize, Serialize};

/// The most bytes in a [`Call::Ask`] or its answer.
const MAX_TEXT: usize = MAX_FRAME / 2;

/// One picoprocess's part in the sandbox. The crate's documentation shows how to drive it.
///
/// A method that is given the ID of a process that doesn't live here does nothing, or gives `ESRCH`.
#[derive(Serialize, Deserialize)]
pub struct Member<H> {
    /// Until PID 1 has a picoprocess, the leader runs in here.
    lone_leader: Option<Box<Leader<H>>>,
    inbox: Inbox<H>,
    outbox: Outbox<H>,
    /// The picoprocesses whose announcement may still be in the outbox.
    unannounced: Vec<H>,
    events: VecDeque<Event>,
    bulletin: Bulletin,
    ids: ids::Ids,
    processes: BTreeMap<Pid, Box<Process>>,
    /// See [`Memory::ended`].
    ended: VecDeque<Record>,
    calls: BTreeMap<Ticket, Outstanding>,
    next_ticket: u64,
    ipc: ipc::Ipc<H>,
}

#[derive(Serialize, Deserialize)]
struct Outstanding {
    pid: Pid,
    progress: Progress,
}

#[derive(Serialize, Deserialize)]
enum Progress {
    /// With the call itself, if it can be repeated; else with the error for when the leader dies.
    Sent(Result<Call>),
    Replied(Result<Reply>),
}

impl<H: Clone> Member<H> {
    /// The member of a new sandbox, alone. Its process leads group `pid` in session 1, in the foreground of
    /// terminal 0. `pid` is 2, or 1 for a program that is to adopt the orphans itself.
    pub fn first(pid: Pid, profile: Profile, started: u64) -> Self {
        let parent = if pid == INIT { 0 } else { INIT };
        let record = Record { pid, parent, group: pid, terminal: Some(0), started, profile, ..Record::init() };
        let leader = Leader::founded_by(record);
        let mut process = Process::new(record);
        process.foreground = Some(pid);
        let member = Self::hosting(process, leader.bulletin().clone());
        Self { lone_leader: Some(Box::new(leader)), ..member }
    }

    fn hosting(process: Process, bulletin: Bulletin) -> Self {
        Self {
            lone_leader: None,
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            unannounced: Vec::new(),
            events: VecDeque::new(),
            bulletin,
            ids: ids::Ids::default(),
            processes: BTreeMap::from([(process.record.pid, Box::new(process))]),
            ended: VecDeque::new(),
            calls: BTreeMap::new(),
            next_ticket: 0,
            ipc: ipc::Ipc::new(),
        }
    }

    /// The member of a picoprocess that this one makes.
    fn offshoot(&self, process: Process) -> Self {
        Self { ipc: self.ipc.inherited_by(process.record.pid), ..Self::hosting(process, self.bulletin.clone()) }
    }

    /// The leader, while it still runs inside this member. Every call that needn't wait is then answered at once.
    pub fn lone_leader(&self) -> Option<&Leader<H>> {
        self.lone_leader.as_deref()
    }

    /// Gives up the lone leader, for it to run as PID 1. From now on this member needs a stream.
    /// It must come before the first [`announce`](Self::announce) or [`announce_move`](Self::announce_move).
    pub fn take_leader(&mut self) -> Option<Leader<H>> {
        self.lone_leader.take().map(|leader| *leader)
    }

    /// Writes what is queued for the leader, as [`Outbox::flush`] does.
    pub fn flush<E>(&mut self, write: impl FnMut(&[u8], &[H]) -> Result<usize, E>) -> Result<(), E> {
        self.outbox.flush(write).map(|()| self.unannounced.clear())
    }

    /// Takes in what was read from the stream. After an error, treat the stream as ended.
    pub fn receive(&mut self, bytes: &[u8], handles: impl IntoIterator<Item = H>) -> Result<(), Malformed> {
        self.inbox.push(bytes, handles);
        while let Some((message, mut handles)) = self.inbox.next()? {
            match message {
                Down::Notice(pid, notice) => self.notice(pid, notice),
                Down::Reply(ticket, reply) => self.finish(ticket, reply),
                Down::Locate(question, id) => self.send(Up::Located(question, self.ids.owner(id))),
                Down::Bulletin(bulletin) => self.bulletin = bulletin,
                Down::Cell(cell, state) => self.cell_changed(cell, state, handles.pop()),
                Down::Locked(lock) => self.lock_changed(lock),
                Down::Memory(pid, id) => self.memory_given(pid, id, handles.pop()),
                Down::Outdated(cell) => _ = self.ipc.cells.entry(cell).and_modify(|held| held.is_current = false),
                Down::Lease(pid, id, object) => self.borrow(pid, id, object),
                Down::Recall(id) => self.give_back(id),
                Down::Ids(batch) => {
                    self.ids.grant(batch);
                    self.events.push_back(Event::Ids);
                }
            }
        }
        Ok(())
    }

    /// The next thing to act on.
    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Starts a call for process `pid`. Every call gets a [`reply`](Self::reply), unless `pid` ends first.
    pub fn call(&mut self, pid: Pid, call: Call) -> Ticket {
        let ticket = Ticket(self.next_ticket);
        self.next_ticket += 1;
        let again = if call.can_repeat() { Ok(call.clone()) } else { Err(Errno::EIO) };
        self.calls.insert(ticket, Outstanding { pid, progress: Progress::Sent(again) });
        // The leader may pass the lock on and die, and the next must not find it here too.
        if let Call::Ipc(crate::ipc::Request::Lock { lock, .. }) = call
            && lock.kind == pal_abi::LockKind::Unlocked
        {
            self.ipc.locks.set(lock);
        }
        match (self.record(pid), &call) {
            (None, _) => self.finish(ticket, Err(Errno::ESRCH)),
            // The leader can't tell this from a repeat of the call that made the session.
            (Some(record), Call::NewSession) if record.session == pid => self.finish(ticket, Err(Errno::EPERM)),
            (_, Call::Ask(_, text)) if text.len() > MAX_TEXT => self.finish(ticket, Err(Errno::E2BIG)),
            _ => self.send(Up::Call { pid, ticket, call }),
        }
        ticket
    }

    /// Makes a call whose outcome nobody waits for.
    pub fn notify(&mut self, pid: Pid, call: Call) {
        let ticket = self.call(pid, call);
        self.calls.remove(&ticket);
    }

    /// Takes the outcome of a call, if it has come. Asking for the wrong type gives `EIO`.
    pub fn reply<T: FromReply>(&mut self, ticket: Ticket) -> Option<Result<T>> {
        if let Progress::Sent(_) = self.calls.get(&ticket)?.progress {
            return None;
        }
        let Progress::Replied(reply) = self.calls.remove(&ticket)?.progress else { return None };
        Some(reply.and_then(|reply| T::from_reply(reply).ok_or(Errno::EIO)))
    }

    /// Asks for a call to stop waiting. Its reply still comes: `EINTR`, or the true outcome if that came first.
    pub fn cancel(&mut self, ticket: Ticket) {
        if let Some(Outstanding { progress: Progress::Sent(_), .. }) = self.calls.get(&ticket) {
            self.send(Up::Cancel(ticket));
        }
    }

    /// Answers an [`Event::Asked`], with at most 16 MiB.
    pub fn answer(&mut self, question: Question, answer: Result<Vec<u8>>) {
        let answer = answer.and_then(|text| if text.len() > MAX_TEXT { Err(Errno::E2BIG) } else { Ok(text) });
        self.send(Up::Answer(question, answer));
    }

    /// A small sandbox-wide value, such as the host name, if any process has made a [`Call::SetValue`] for it.
    pub fn value(&self, key: u8) -> Option<&[u8]> {
        self.bulletin.values.get(&key).map(Vec::as_slice)
    }

    /// Starts over on a new stream, after the old one has ended. `process` is this picoprocess.
    ///
    /// Outstanding calls are repeated, or fail. If the sandbox has given this member up, the leader kills it.
    /// The streams that it had deposited are dead.
    ///
    /// Gives the picoprocesses that it couldn't announce. Ring their doorbells: they were made after the host rang
    /// for the leader's death, and have to rejoin too.
    #[must_use]
    pub fn rejoin(&mut self, process: H) -> Vec<H> {
        (self.inbox, self.outbox) = Default::default();
        self.ipc.leases.clear();
        let (batches, was_asking) = self.ids.rejoin();
        let mut families = Vec::new();
        let mut repeats: Vec<Up> = self.ids.request(was_asking).into_iter().collect();
        for (&pid, process) in &mut self.processes {
            process.seen = 0;
            let children = process.children.records().collect();
            families.push(Family { record: process.record, children, foreground: process.foreground });
            repeats.extend(process.watches.iter().map(|&watched| Up::Watch { pid, watched, on: true }));
        }
        let mut failures = Vec::new();
        for (&ticket, Outstanding { pid, progress }) in &self.calls {
            match progress {
                Progress::Sent(Ok(call)) => repeats.push(Up::Call { pid: *pid, ticket, call: call.clone() }),
                Progress::Sent(Err(error)) => failures.push((ticket, *error)),
                Progress::Replied(_) => {}
            }
        }
        let (bulletin, ended) = (self.bulletin.clone(), self.ended.clone().into());
        let (cells, locks) = (self.ipc.cells.clone(), self.ipc.locks.all().collect());
        self.send_with(Up::Rejoin(Memory { bulletin, batches, families, ended, cells, locks }), vec![process]);
        self.offer_memories();
        repeats.into_iter().for_each(|message| self.send(message));
        failures.into_iter().for_each(|(ticket, error)| self.finish(ticket, Err(error)));
        core::mem::take(&mut self.unannounced)
    }

    fn finish(&mut self, ticket: Ticket, reply: Result<Reply>) {
        if let Some(call) = self.calls.get_mut(&ticket) {
            call.progress = Progress::Replied(reply);
            self.events.push_back(Event::Replied(ticket));
        }
    }

    fn send(&mut self, message: Up) {
        self.send_with(message, Vec::new());
    }

    fn send_with(&mut self, message: Up, handles: Vec<H>) {
        let Some(leader) = &mut self.lone_leader else {
            return self.outbox.push(Packet::new(&message, handles));
        };
        leader.handle(LinkId::FIRST, message, handles);
        while let Some(output) = self.lone_leader.as_mut().and_then(|leader| leader.next_output()) {
            // SIGKILL comes as a signal too, so nothing else needs doing.
            if let Output::Send { packet, .. } = output {
                let received = self.receive(&packet.bytes, packet.handles);
                debug_assert_eq!(received, Ok(()));
            }
        }
    }
}
