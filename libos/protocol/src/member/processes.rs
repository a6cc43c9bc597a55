//! The lives of the processes that a member hosts. Nothing here waits for the leader.

use super::children::Children;
use crate::record::{SIGCHLD, total};
use crate::wire::{Spare, Up};
use crate::*;
use alloc::collections::BTreeSet;
use alloc::vec;
use alloc::vec::Vec;
use linux_raw_sys::general::WNOWAIT;
use pal_abi::Usage;
use serde::{Deserialize, Serialize};

/// How many ended processes a member remembers for a new leader.
const ENDINGS_KEPT: usize = 8;

/// A new process. It inherits its group, session, terminal, credentials and name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Birth {
    /// The process that calls fork.
    pub creator: Pid,
    /// The new ID, from [`Member::take_id`].
    pub pid: Pid,
    /// See [`Record::exit_signal`].
    pub exit_signal: u8,
    /// `CLONE_PARENT`. Follow it with a [`Call::Flush`], so that the parent knows of the child when clone returns.
    /// A sibling of [`INIT`] has its parent outside the sandbox.
    pub sibling: bool,
    /// See [`Record::started`].
    pub started: u64,
}

/// The leader's end of a new picoprocess's stream.
pub enum LeadersEnd<H> {
    /// It is still to be sent, and the process goes with it.
    Unsent(H),
    /// The leader has it.
    Deposited {
        /// Its place in the last [`Member::deposit`].
        index: usize,
        /// The host's name for the picoprocess.
        identity: u64,
    },
}

impl<H> From<H> for LeadersEnd<H> {
    fn from(stream: H) -> Self {
        Self::Unsent(stream)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Process {
    pub record: Record,
    pub children: Children,
    pub reaps_at_once: bool,
    pub watches: BTreeSet<Pin>,
    /// The foreground group of its terminal, once the leader keeps it informed.
    pub foreground: Option<Pid>,
    /// How many notices it has had from this leader.
    pub seen: u64,
}

impl Process {
    pub fn new(record: Record) -> Self {
        let (children, watches) = Default::default();
        Self { record, children, reaps_at_once: false, watches, foreground: None, seen: 0 }
    }
}

impl<H: Clone> Member<H> {
    /// The processes that live here.
    pub fn hosted(&self) -> impl ExactSizeIterator<Item = Pid> {
        self.processes.keys().copied()
    }

    /// The record of a process that lives here.
    pub fn record(&self, pid: Pid) -> Option<&Record> {
        self.processes.get(&pid).map(|process| &process.record)
    }

    /// The record of one of its children, as far as wait4 needs it.
    pub fn child(&self, pid: Pid, child: Pid) -> Option<&Record> {
        self.processes.get(&pid)?.children.get(child)
    }

    /// What the children that it has reaped used: `RUSAGE_CHILDREN`.
    pub fn children_usage(&self, pid: Pid) -> Usage {
        self.processes.get(&pid).map(|process| process.children.usage).unwrap_or_default()
    }

    /// The foreground group of its controlling terminal, if known here. Else make a [`Call::DescribeTerminal`].
    pub fn foreground(&self, pid: Pid) -> Option<Pid> {
        self.processes.get(&pid)?.foreground
    }

    /// Takes an ID for a new thread or child of `pid`. After `None`, wait for [`Event::Ids`] and try again.
    pub fn take_id(&mut self, pid: Pid) -> Result<Option<Pid>> {
        let id = self.ids.take(pid)?;
        let Some(request) = self.ids.request(id.is_none()) else { return Ok(id) };
        self.send(request);
        // A lone leader has answered already.
        if id.is_none() { self.ids.take(pid) } else { Ok(id) }
    }

    /// Gives up the ID of a thread that has ended, or of a fork that failed.
    pub fn release_id(&mut self, id: Pid) {
        self.ids.release(id);
    }

    /// The member for a fork's child. It changes nothing here, so it can be called on either side of a copy.
    ///
    /// Nothing else may be done with this member until [`announce`](Self::announce), or until the fork has failed.
    /// The child must keep no handle to its parent's stream, nor to the leader's end of its own.
    pub fn derive(&self, birth: &Birth) -> Result<Self> {
        Ok(self.offshoot(self.newborn(birth)?))
    }

    /// Drops the parent's member in a copy of its picoprocess. The processes' records, which hold no handle, stay on
    /// pages that the two share: freeing them would copy those, at a cost that grows with the number of children.
    pub fn abandon(self) {
        core::mem::forget(self.processes);
    }

    /// Gives the leader its ends of up to [`MAX_HANDLES`] streams, for later children: it can cost the host much more
    /// to send handles than bytes. Any that are left of the last deposit are closed.
    pub fn deposit(&mut self, streams: Vec<H>) {
        self.send_with(Up::Deposit, streams);
    }

    /// What stands for a new picoprocess in its announcement.
    fn introduce(&mut self, stream: LeadersEnd<H>, process: H) -> (Option<Spare>, Vec<H>) {
        self.unannounced.push(process.clone());
        match stream {
            LeadersEnd::Unsent(stream) => (None, vec![stream, process]),
            LeadersEnd::Deposited { index, identity } => (Some(Spare { index, identity }), Vec::new()),
        }
    }

    /// Completes a fork, in the parent. `stream` is the leader's end of the child's, and `process` is the child.
    pub fn announce(&mut self, birth: &Birth, stream: impl Into<LeadersEnd<H>>, process: H) -> Result<()> {
        let record = self.newborn(birth)?.record;
        let (spare, handles) = self.introduce(stream.into(), process);
        self.send_birth(birth, record, spare, handles);
        Ok(())
    }

    /// Makes a child that lives in this member: vfork, or `CLONE_VM`.
    pub fn lodge(&mut self, birth: &Birth) -> Result<()> {
        let process = self.newborn(birth)?;
        let record = process.record;
        self.processes.insert(birth.pid, process.into());
        self.send_birth(birth, record, None, Vec::new());
        Ok(())
    }

    fn newborn(&self, birth: &Birth) -> Result<Process> {
        let creator = self.processes.get(&birth.creator).ok_or(Errno::ESRCH)?;
        let batch = self.ids.owner(birth.pid).and(self.ids.batch_of(birth.pid)).ok_or(Errno::EINVAL)?;
        let from = creator.record;
        let record = Record {
            pid: birth.pid,
            lap: batch.lap,
            parent: if birth.sibling { from.parent } else { from.pid },
            exit_signal: if birth.sibling { from.exit_signal } else { birth.exit_signal },
            execed: false,
            started: birth.started,
            profile: Profile { subreaper: false, ..from.profile },
            state: State::Running,
            usage: Usage::default(),
            ..from
        };
        Ok(Process { reaps_at_once: creator.reaps_at_once, ..Process::new(record) })
    }

    fn send_birth(&mut self, birth: &Birth, record: Record, spare: Option<Spare>, handles: Vec<H>) {
        let Birth { creator, sibling, .. } = *birth;
        let Some(process) = self.processes.get_mut(&creator) else { return };
        if !sibling {
            process.children.add(record);
        }
        let message = Up::Born { creator, seen: process.seen, sibling, record, edition: self.bulletin.edition, spare };
        self.ids.release(birth.pid);
        self.send_with(message, handles);
    }

    /// Notes an execve that can no longer fail, and releases the IDs of the process's threads.
    pub fn exec(&mut self, pid: Pid, profile: Profile) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.record = Record { profile, execed: true, exit_signal: SIGCHLD, ..process.record };
        process.children.parent_execed();
        self.ids.release_all_of(pid);
        self.send(Up::Updated { pid, profile, execed: true });
    }

    /// The member for a process that is leaving this one. Act on all events first.
    ///
    /// The rules of [`derive`](Self::derive) hold, until [`announce_move`](Self::announce_move).
    pub fn derive_moved(&self, pid: Pid) -> Result<Self> {
        Ok(self.offshoot(Process::clone(self.processes.get(&pid).ok_or(Errno::ESRCH)?)))
    }

    /// Completes a move, in the old member. What is on its way to the process follows it.
    pub fn announce_move(&mut self, pid: Pid, stream: impl Into<LeadersEnd<H>>, process: H) {
        if let Some(Process { seen, .. }) = self.evict(pid) {
            let (spare, handles) = self.introduce(stream.into(), process);
            self.send_with(Up::Moved { pid, seen, edition: self.bulletin.edition, spare }, handles);
        }
    }

    fn evict(&mut self, pid: Pid) -> Option<Process> {
        self.ids.release_all_of(pid);
        self.give_back_all(pid);
        self.ipc.evict(pid);
        self.calls.retain(|_, call| call.pid != pid);
        self.processes.remove(&pid).map(|process| *process)
    }

    /// Publishes new credentials, a new name or the subreaper flag. A [`Call::Flush`] waits until others see them.
    pub fn set_profile(&mut self, pid: Pid, profile: Profile) {
        if let Some(process) = self.processes.get_mut(&pid).filter(|process| process.record.profile != profile) {
            process.record.profile = profile;
            self.send(Up::Updated { pid, profile, execed: false });
        }
    }

    /// Says whether children leave no zombies: SIGCHLD is ignored, or has `SA_NOCLDWAIT`. Children inherit it.
    pub fn set_reaps_at_once(&mut self, pid: Pid, on: bool) {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.reaps_at_once = on;
        }
    }

    /// Tells the parent that the process has stopped, continued or ended. `usage` is the process's own.
    ///
    /// Close its files before reporting its end. Once the last process has ended, flush and exit.
    pub fn report(&mut self, pid: Pid, state: State, usage: Usage) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let usage = total(usage, process.children.usage);
        process.record = Record { state, usage, ..process.record };
        if state.has_ended() {
            self.ended.truncate(ENDINGS_KEPT - 1);
            self.ended.push_front(process.record);
            self.evict(pid);
        }
        self.send(Up::Changed { pid, state, usage });
    }

    /// One attempt at waitid. `None` means that a child may yet have something to report.
    pub fn wait(&mut self, pid: Pid, which: Which, options: WaitOptions) -> Result<Option<Record>> {
        let process = self.processes.get_mut(&pid).ok_or(Errno::ESRCH)?;
        let which = if which == Which::Group(0) { Which::Group(process.record.group) } else { which };
        let child = process.children.wait(which, options)?;
        if let Some(child) = child.filter(|child| child.state.has_ended() && options.0 & WNOWAIT == 0) {
            self.send(Up::Reaped { pid, child: child.pid });
        }
        Ok(child)
    }

    /// Asks for one [`Event::Ended`] when `watched` has ended, or takes that back. Children inherit no watches.
    ///
    /// If it has ended already, the event comes before the reply to a [`Call::Flush`].
    pub fn watch(&mut self, pid: Pid, watched: Pin, on: bool) {
        let Some(watches) = self.processes.get_mut(&pid).map(|process| &mut process.watches) else { return };
        if if on { watches.insert(watched) } else { watches.remove(&watched) } {
            self.send(Up::Watch { pid, watched, on });
        }
    }
}
