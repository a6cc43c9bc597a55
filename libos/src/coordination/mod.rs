//! This picoprocess's part in the sandbox: the driver of the protocol's [`Member`].
//!
//! No thread is set aside for it. The leader rings the doorbell when it has sent news, and whichever thread hears
//! it reads the stream and acts on the events. A thread that waits for a reply watches the stream itself.

mod events;
pub mod leader;
mod link;
mod poller;
mod spares;

pub use events::{Topic, act_on_events, answer_doorbell, events_so_far, hand_over};

use crate::errno::{Errno, Result};
use crate::host::{self, pal};
use crate::snapshot::{Carried, Restorer, Save, Saver};
use crate::sync::Mutex;
use crate::task::{Pid, Task, WaitQueue};
use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use libos_protocol::{Call, Event, FromReply, Record, Ticket};
use once_cell::race::OnceBox;
use pal_abi::{Deadline, Handle, Readiness, WaitItem};
use spares::{FarEnd, Spares};

pub type Member = libos_protocol::Member<Carried>;

pub struct Membership {
    member: Member,
    /// To the leader; `None` while that runs inside the member.
    stream: Option<Carried>,
    events: VecDeque<Event>,
    spares: Spares,
    /// The stream was a spare, and nothing has come on it yet to show that the leader knows of this member.
    is_unconfirmed: bool,
}

static MEMBERSHIP: Mutex<Option<Box<Membership>>> = Mutex::new(None);

/// Notified when a reply or a batch of IDs has come, and when the stream has changed.
fn news() -> &'static WaitQueue {
    static NEWS: OnceBox<WaitQueue> = OnceBox::new();
    NEWS.get_or_init(Box::default)
}

impl Membership {
    pub fn alone(member: Member) -> Self {
        Self { member, stream: None, events: VecDeque::new(), spares: Spares::default(), is_unconfirmed: false }
    }

    /// Makes it this picoprocess's, which has none yet or is a copy.
    pub fn take_up(self) {
        let old = MEMBERSHIP.lock().replace(Box::new(self));
        old.into_iter().for_each(|parents| parents.member.abandon());
    }
}

impl Save for Membership {
    fn save(&self, out: &mut Saver) -> Result<()> {
        out.put_carrying(&(&self.member, &self.stream))
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        let (member, stream) = input.take_carrying()?;
        Ok(Self { stream, ..Self::alone(member) })
    }
}

/// Lends the membership, and then sends what that queued. Gives whether there are events to act on.
fn with_membership<T>(body: impl FnOnce(&mut Membership) -> T) -> (T, bool) {
    let mut guard = MEMBERSHIP.lock();
    let membership = guard.as_mut().expect("the leader's picoprocess has no member");
    let _together = host::keep_together();
    let value = body(membership);
    membership.settle();
    (value, !membership.events.is_empty())
}

/// Lends the member. Any events are left for the doorbell, so this may be called under any lock.
pub fn with_member<T>(body: impl FnOnce(&mut Member) -> T) -> T {
    let (value, has_events) = with_membership(|membership| body(&mut membership.member));
    if has_events {
        crate::cpu::ring_own_doorbell();
    }
    value
}

/// The public record of the task's process.
pub fn record(task: &Task) -> Record {
    with_member(|member| member.record(task.process.pid).copied()).expect("a running process has no record")
}

/// The record of the process that has this ID, or a thread with it. 0 is the caller.
pub fn describe(task: &Task, id: i32) -> Result<Record> {
    match Pid::try_from(id).map_err(|_| Errno::ESRCH)? {
        id if [0, task.process.pid].contains(&id) => Ok(record(task)),
        id => call(task, Call::Describe(id)),
    }
}

/// Makes the membership of a new picoprocess, and gives the leader's end of its stream. PID 1 starts on first need.
pub fn prepare(derive: impl FnOnce(&Member) -> libos_protocol::Result<Member>) -> Result<(Membership, FarEnd)> {
    with_membership(|own| {
        own.start_leader()?;
        own.spares.restock(&mut own.member);
        own.settle();
        let (member, (own_end, far_end)) = (derive(&own.member)?, own.spares.take()?);
        let is_unconfirmed = matches!(far_end, FarEnd::Deposited(_));
        Ok((Membership { stream: Some(own_end.into()), is_unconfirmed, ..Membership::alone(member) }, far_end))
    })
    .0
}

/// Sleeps until `attempt` gives a value, reading what the leader sends meanwhile.
pub fn wait_for<T>(task: &Task, deadline: Deadline, mut attempt: impl FnMut(&mut Member) -> Option<T>) -> Result<T> {
    let mut subscription = Some(news().subscribe(task.thread.carrier.clone()));
    loop {
        let ((value, stream), has_events) = with_membership(|own| (attempt(&mut own.member), own.stream.clone()));
        // If it woke itself, the caller's next sleep would return at once.
        subscription.take_if(|_| value.is_some());
        if has_events {
            act_on_events();
        }
        match (value, stream) {
            (Some(value), _) => return Ok(value),
            _ if has_events => {}
            (None, None) => task.sleep(deadline)?,
            (None, Some(stream)) => {
                let readable = pal().stream_get_event(&stream, Readiness::READ)?;
                if task.sleep_on(&mut [WaitItem::new(&readable)], deadline)? > 0 {
                    with_membership(Membership::drain);
                }
            }
        }
    }
}

/// Waits for a stream whatever signals come, and hears the leader meanwhile: the doorbell may ring on a parked thread.
pub fn await_readable(task: &Task, stream: &Handle, deadline: Deadline) -> Result<()> {
    let wanted = pal().stream_get_event(stream, Readiness::READ)?;
    task.uninterrupted(|| {
        loop {
            let (link, _) = with_membership(|own| own.stream.clone());
            let news = link.as_ref().map(|link| pal().stream_get_event(link, Readiness::READ)).transpose()?;
            let mut items: Vec<_> = [&wanted].into_iter().chain(&news).map(WaitItem::new).collect();
            task.sleep_on(&mut items, deadline)?;
            if !items[0].outcome.is_empty() {
                return Ok(());
            }
            with_membership(Membership::drain);
            act_on_events();
        }
    })
}

fn start_call(task: &Task, call: Call) -> Ticket {
    with_membership(|own| own.member.call(task.process.pid, call)).0
}

fn await_reply<T: FromReply>(task: &Task, ticket: Ticket) -> Result<T> {
    Ok(task.uninterrupted(|| wait_for(task, Deadline::NEVER, |member| member.reply(ticket)))??)
}

/// Makes a call that the leader answers promptly. No signal interrupts it, and no lock may be held.
pub fn call<T: FromReply>(task: &Task, call: Call) -> Result<T> {
    await_reply(task, start_call(task, call))
}

/// Makes a call that may wait. It gives `ETIMEDOUT` or [`Errno::RESTART`] only if it has had no effect.
pub fn call_interruptibly<T: FromReply>(task: &Task, call: Call, deadline: Deadline) -> Result<T> {
    let ticket = start_call(task, call);
    let reason = match wait_for(task, deadline, |member| member.reply(ticket)) {
        Ok(reply) => return Ok(reply?),
        Err(reason) => reason,
    };
    with_member(|member| member.cancel(ticket));
    await_reply(task, ticket).map_err(|error| if error == Errno::EINTR { reason } else { error })
}

/// Asks the process that has this ID, or a thread with it.
pub fn ask(task: &Task, id: Pid, topic: Topic, question: &[u8]) -> Result<Vec<u8>> {
    call(task, Call::Ask(id, [&[topic as u8], question].concat()))
}

/// An ID for a new thread or child.
pub fn take_id(task: &Task) -> Result<Pid> {
    let pid = task.process.pid;
    Ok(task.uninterrupted(|| wait_for(task, Deadline::NEVER, |member| member.take_id(pid).transpose()))??)
}
