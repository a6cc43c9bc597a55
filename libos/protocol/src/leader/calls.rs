//! Answers calls, some of which first need a word from another member.

use crate::errno::require;
use crate::wire::{Down, Notice};
use crate::*;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// How many ticks a member has to answer.
const PATIENCE: u8 = 20;
const MAX_VALUE: usize = 4096;

/// Where a call came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub link: LinkId,
    pub pid: Pid,
    pub ticket: Ticket,
}

/// A call that waits for another member.
#[derive(Serialize, Deserialize)]
pub struct Relay {
    origin: Origin,
    awaits: Awaited,
    age: u8,
}

#[derive(Serialize, Deserialize)]
enum Awaited {
    /// This process's answer to a [`Call::Ask`].
    Answer(Pid),
    /// This member's word on the ID that the call names.
    Location(LinkId, Call),
}

/// The process or thread that a call is about.
fn subject(call: &Call) -> Option<Pid> {
    match *call {
        Call::Kill(target, _) | Call::Raise(target, _) => match target {
            Target::Process(id) | Target::Thread { thread: id, .. } => Some(id),
            _ => None,
        },
        Call::Describe(id) | Call::Ask(id, _) | Call::SetGroup { pid: id, .. } => Some(id),
        _ => None,
    }
}

impl<H: Clone> Leader<H> {
    pub(super) fn call(&mut self, origin: Origin, call: Call) {
        let id = subject(&call);
        let named = id.and_then(|id| self.table.get(id));
        // The ID may be a thread's, or that of a child whose birth is still on its way here.
        match id.filter(|_| named.is_none()).and_then(|id| Some((id, self.ids.holder(id)?))) {
            Some((id, holder)) => {
                let question = self.relay(origin, Awaited::Location(holder, call));
                self.send(holder, &Down::Locate(question, id), true);
            }
            None => self.serve(origin, call, named),
        }
    }

    fn serve(&mut self, origin: Origin, call: Call, named: Option<Record>) {
        if let Some(reply) = self.outcome(origin, call, named).transpose() {
            self.reply(origin, reply);
        }
    }

    /// `named` is the call's subject. `None` means that the reply comes later.
    fn outcome(&mut self, origin: Origin, call: Call, named: Option<Record>) -> Result<Option<Reply>> {
        let caller = self.table.get(origin.pid).ok_or(Errno::ESRCH)?;
        let aim = |target| if target == Target::Group(0) { Target::Group(caller.group) } else { target };
        Ok(Some(match call {
            Call::Flush => Reply::Done(()),
            Call::Kill(target, signal) => Reply::Done(self.signal(Some(&caller), aim(target), named, &signal)?),
            Call::Raise(target, signal) => Reply::Done(self.signal(None, aim(target), named, &signal)?),
            Call::Describe(_) => named.ok_or(Errno::ESRCH)?.into(),
            Call::List(selection) => self.list(selection).into(),
            Call::Identify(identity) => {
                let link = self.identities.get(&identity).and_then(|link| self.links.get(link));
                link.and_then(|link| link.hosted.first().copied()).ok_or(Errno::ESRCH)?.into()
            }
            Call::Ask(thread, text) => {
                let pid = named.map(|record| record.pid).filter(|pid| self.homes.contains_key(pid));
                let pid = pid.ok_or(Errno::ESRCH)?;
                let question = self.relay(origin, Awaited::Answer(pid));
                self.tell(pid, Notice::Asked { thread, question, text });
                return Ok(None);
            }
            Call::SetGroup { pid: 0, group } => Reply::Done(self.set_group(&caller, caller, group)?),
            Call::SetGroup { pid, group } => {
                let target = named.ok_or(Errno::ESRCH)?;
                require(target.pid == pid, Errno::EINVAL)?;
                Reply::Done(self.set_group(&caller, target, group)?)
            }
            Call::NewSession => Reply::Done(self.new_session(caller)?),
            Call::IsOrphaned => self.is_orphaned(caller.group).into(),
            Call::AcquireTerminal { terminal, steal } => Reply::Done(self.acquire_terminal(caller, terminal, steal)?),
            Call::ReleaseTerminal(terminal) => Reply::Done(self.release_terminal(caller, terminal)?),
            Call::DescribeTerminal(terminal) => self.describe_terminal(&caller, terminal)?.into(),
            Call::SetForeground(terminal, group) => Reply::Done(self.set_foreground(&caller, terminal, group)?),
            Call::HangUp(terminal) => {
                self.hang_up(terminal);
                Reply::Done(())
            }
            Call::Ipc(request) => {
                self.serve_ipc(origin, request);
                return Ok(None);
            }
            Call::SetValue(key, value) => {
                require(value.len() <= MAX_VALUE, Errno::EINVAL)?;
                self.bulletin.values.insert(key, value);
                self.publish(true);
                Reply::Done(())
            }
        }))
    }

    fn list(&self, selection: Selection) -> Vec<Pid> {
        let all = self.table.all();
        match selection {
            Selection::All => all.map(|record| record.pid).collect(),
            Selection::User(uid) => all.filter(|r| r.profile.credentials.uid == uid).map(|r| r.pid).collect(),
            Selection::Group(group) => self.table.groups.list(group),
            Selection::Children(parent) => self.table.children.list(parent),
        }
    }

    pub(super) fn reply(&mut self, origin: Origin, reply: Result<Reply>) {
        self.send(origin.link, &Down::Reply(origin.ticket, reply), false);
    }

    fn relay(&mut self, origin: Origin, awaits: Awaited) -> Question {
        self.next_question += 1;
        let question = Question { epoch: self.bulletin.edition.epoch, number: self.next_question };
        self.relays.insert(question, Relay { origin, awaits, age: 0 });
        question
    }

    pub(super) fn answered(&mut self, question: Question, answer: Result<Vec<u8>>) {
        if let Some(relay) = self.relays.remove(&question) {
            self.reply(relay.origin, answer.map(Reply::Bytes));
        }
    }

    pub(super) fn located(&mut self, question: Question, owner: Option<Pid>) {
        if let Some(relay) = self.relays.remove(&question) {
            self.resume(relay, owner);
        }
    }

    /// Goes on with a call whose subject is a thread of `owner`, a process by now, or nothing.
    fn resume(&mut self, relay: Relay, owner: Option<Pid>) {
        match relay.awaits {
            Awaited::Location(_, call) => {
                let named = subject(&call).into_iter().chain(owner).find_map(|pid| self.table.get(pid));
                self.serve(relay.origin, call, named);
            }
            Awaited::Answer(_) => self.reply(relay.origin, Err(Errno::ESRCH)),
        }
    }

    fn take_relays(&mut self, which: impl Fn(&Relay) -> bool) -> Vec<Relay> {
        let questions: Vec<Question> = self.relays.iter().filter(|(_, r)| which(r)).map(|(&q, _)| q).collect();
        questions.iter().filter_map(|question| self.relays.remove(question)).collect()
    }

    pub(super) fn cancel(&mut self, link: LinkId, ticket: Ticket) {
        self.cancel_ipc(link, ticket);
        for relay in self.take_relays(|relay| relay.origin.link == link && relay.origin.ticket == ticket) {
            self.reply(relay.origin, Err(Errno::EINTR));
        }
    }

    /// A process has ended: it neither answers nor waits any more.
    pub(super) fn abandon_relays_of(&mut self, pid: Pid) {
        self.relays.retain(|_, relay| relay.origin.pid != pid);
        for relay in self.take_relays(|relay| matches!(relay.awaits, Awaited::Answer(asked) if asked == pid)) {
            self.resume(relay, None);
        }
    }

    pub(super) fn abandon_relays_to(&mut self, link: LinkId) {
        for relay in self.take_relays(|relay| matches!(relay.awaits, Awaited::Location(asked, _) if asked == link)) {
            self.resume(relay, None);
        }
    }

    pub(super) fn age_relays(&mut self) {
        self.relays.values_mut().for_each(|relay| relay.age += 1);
        for relay in self.take_relays(|relay| relay.age > PATIENCE) {
            match &relay.awaits {
                Awaited::Location(_, call) if subject(call).is_some_and(|id| self.table.get(id).is_some()) => {
                    self.resume(relay, None)
                }
                // Silence doesn't show that a thread is gone.
                _ => self.reply(relay.origin, Err(Errno::EIO)),
            }
        }
    }
}
