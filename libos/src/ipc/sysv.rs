//! Finding and using System V objects.

use super::{ask, caller, direct, stamp};
use crate::coordination;
use crate::errno::{Errno, Result};
use crate::task::Task;
use alloc::vec::Vec;
use libos_protocol::Call;
use libos_protocol::ipc::{Answer, Lookup, ObjectId, Op, Request, Status};
use pal_abi::Deadline;

pub use libos_protocol::ipc::Kind;

pub fn get(task: &Task, lookup: Lookup) -> Result<u32> {
    ask(task, Request::Get(caller(task).to_static(), lookup))
}

/// Gives `ETIMEDOUT` at the deadline. No signal handler restarts it.
#[inline]
pub fn perform(task: &Task, id: ObjectId, op: &Op, deadline: Deadline) -> Result<Answer> {
    loop {
        let outcome = match op.is_direct().then(|| direct::perform(task, id, op, deadline)).flatten() {
            // The ID may be that of a new object by now.
            Some(Err(Errno::EINVAL)) if direct::close_if_removed(task, id) => continue,
            Some(outcome) => outcome,
            None => on_lease(task, id, op).unwrap_or_else(|| through_leader(task, id, op, deadline)),
        };
        match outcome {
            Ok(Answer::Direct) => direct::open(task, id)?,
            Err(Errno::RESTART) => return Err(Errno::RESTART_UNHANDLED),
            outcome => return outcome,
        }
    }
}

/// `None` unless PID 1 has lent the object to the process.
#[inline(never)]
fn on_lease(task: &Task, id: ObjectId, op: &Op) -> Option<Result<Answer>> {
    let (caller, stamp) = (caller(task), stamp(task));
    Some(coordination::with_member(|member| member.perform_on_lease(id, &caller, stamp, op))?.map_err(Errno::from))
}

#[cold]
fn through_leader(task: &Task, id: ObjectId, op: &Op, deadline: Deadline) -> Result<Answer> {
    let call = Call::Ipc(Request::Perform(caller(task).to_static(), id, op.clone()));
    if matches!(op, Op::Adjust(_) | Op::Send { wait: true, .. } | Op::Receive { wait: true, .. }) {
        return coordination::call_interruptibly(task, call, deadline);
    }
    let outcome = coordination::call(task, call);
    if *op == Op::Remove {
        direct::close_if_removed(task, id);
    }
    outcome
}

pub(super) fn into_status(answer: Answer) -> Result<Status> {
    if let Answer::Status(status) = answer { Ok(*status) } else { Err(Errno::EIO) }
}

pub fn status(task: &Task, id: ObjectId) -> Result<Status> {
    into_status(perform(task, id, &Op::Status, Deadline::NEVER)?)
}

/// The status of the object at an index of its table, if the task may read it or `is_checked` is false.
pub fn status_at(task: &Task, kind: Kind, index: u32, is_checked: bool) -> Result<Status> {
    into_status(ask(task, Request::StatusAt(is_checked.then(|| caller(task).to_static()), kind, index))?)
}

/// All objects of a kind, by index.
pub fn list(task: &Task, kind: Kind) -> Result<Vec<Status>> {
    ask(task, Request::List(kind))
}
