//! File locks that PID 1 keeps, for hosts that have none. They count within the sandbox only.
//!
//! A lock of an open file description lasts as long as the [`Cell`] that stands for the description.

use super::cell::Cell;
use crate::coordination::{self, with_member};
use crate::errno::Result;
use crate::task::Task;
use alloc::vec::Vec;
use libos_protocol::Call;
use libos_protocol::ipc::{Lock, Owner, Request};
use pal_abi::{Deadline, Extent, LockOwner};

pub use libos_protocol::ipc::FileId;

/// A lock as the protocol has it.
pub fn ranged(file: FileId, owner: Owner, lock: pal_abi::Lock) -> Lock {
    let Extent { offset, len } = if lock.owner == LockOwner::WholeFile { Extent::default() } else { lock.extent };
    let (start, end) = (offset, if len == 0 { u64::MAX } else { offset.saturating_add(len) });
    // A range up to the last byte that a file can have is one to any end.
    Lock { file, owner, kind: lock.kind, start, end: if end > i64::MAX as u64 { u64::MAX } else { end } }
}

/// The same as the host has it.
pub fn plain(Lock { owner, kind, start, end, .. }: Lock) -> pal_abi::Lock {
    let owner = match owner {
        Owner::Process(_) => LockOwner::Process,
        Owner::Description(_) => LockOwner::Stream,
        Owner::Flock(_) => LockOwner::WholeFile,
    };
    let extent = Extent { offset: start, len: if end == u64::MAX { 0 } else { end.saturating_sub(start) } };
    pal_abi::Lock { owner, kind, extent }
}

fn translate(task: &Task, file: FileId, description: &Cell, lock: pal_abi::Lock) -> Lock {
    let owner = match lock.owner {
        LockOwner::Process => Owner::Process(task.process.pid),
        LockOwner::Stream => Owner::Description(description.share()),
        LockOwner::WholeFile => Owner::Flock(description.share()),
    };
    ranged(file, owner, lock)
}

/// The locks of a process or a cell of this picoprocess.
pub fn held_by(owner: Owner) -> Vec<(FileId, pal_abi::Lock)> {
    with_member(|member| member.locks_of(owner)).into_iter().map(|lock| (lock.file, plain(lock))).collect()
}

/// Takes, changes or drops a lock. `EAGAIN` if another is in the way and it may not wait.
pub fn set(task: &Task, file: FileId, description: &Cell, lock: pal_abi::Lock, wait: bool) -> Result<()> {
    let call = Call::Ipc(Request::Lock { lock: translate(task, file, description, lock), wait });
    if wait { coordination::call_interruptibly(task, call, Deadline::NEVER) } else { coordination::call(task, call) }
}

/// A lock that is in the way of this one, and its `l_pid`.
pub fn conflict(
    task: &Task,
    file: FileId,
    description: &Cell,
    lock: pal_abi::Lock,
) -> Result<Option<(pal_abi::Lock, i32)>> {
    let held: Option<Lock> = super::ask(task, Request::Conflict(translate(task, file, description, lock)))?;
    Ok(held.map(|lock| (plain(lock), if let Owner::Process(pid) = lock.owner { pid as i32 } else { -1 })))
}

/// Whether the process has record locks, so that [`closed`] may have something to do.
pub fn holds_any(task: &Task) -> bool {
    with_member(|member| member.locked_files(task.process.pid).next().is_some())
}

/// Closing any descriptor of a file drops the process's record locks on it.
pub fn closed(task: &Task, file: FileId) {
    let pid = task.process.pid;
    if with_member(|member| member.locked_files(pid).any(|locked| locked == file)) {
        // Dropping all of an owner's locks can't be refused.
        let _ = super::ask::<()>(task, Request::Lock { lock: Lock::release(file, Owner::Process(pid)), wait: false });
    }
}
