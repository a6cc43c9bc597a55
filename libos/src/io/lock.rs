//! Record locks, locks of open files, and flock.

use crate::coordination;
use crate::errno::{Errno, Result};
use crate::file::{File, OpenFlags};
use crate::host::{self, pal};
use crate::task::Task;
use libos_protocol::{Call, Pid};
use pal_abi::{Change, Extent, Handle, Lock, LockKind, LockOwner, Query};

fn stream_of(file: &File) -> Result<&Handle> {
    file.ops().host_stream()?.ok_or(Errno::ENOLCK)
}

/// Takes, changes or drops a lock. `EAGAIN` if another is in the way, unless it `waits`.
pub fn set(task: &Task, file: &File, lock: Lock, waits: bool) -> Result<()> {
    if lock.owner == LockOwner::Process && lock.kind != LockKind::Unlocked {
        task.files.note_lock();
    }
    let stream = stream_of(file)?;
    if waits {
        task.wait_in_host(|| pal().stream_attr_set_by_handle(stream, &Change::LockWaiting(lock))).map(drop)
    } else {
        host::change(stream, &Change::Lock(lock)).map(drop)
    }
}

/// A lock that is in the way of `lock`, and the process that holds it: 0 for one outside the sandbox.
pub fn conflict(task: &Task, file: &File, mut lock: Lock) -> Result<Option<(Lock, Pid)>> {
    let holder = host::query(stream_of(file)?, Query::LockConflict(&mut lock))?;
    let identify = || coordination::call::<Pid>(task, Call::Identify(holder)).unwrap_or(0);
    Ok((lock.kind != LockKind::Unlocked).then(|| (lock, if holder == 0 { 0 } else { identify() })))
}

/// Closing any descriptor of a file drops all of the process's record locks on it.
pub(super) fn drop_process_locks(task: &Task, file: &File) {
    if file.location().is_some() && !file.flags().contains(OpenFlags::O_PATH) {
        let unlock = Lock { owner: LockOwner::Process, kind: LockKind::Unlocked, extent: Extent::default() };
        let _ = set(task, file, unlock, false);
    }
}
