//! Record locks, locks of open files, and flock: the host's, so that they count outside the sandbox, or else PID 1's.

use crate::coordination;
use crate::errno::Result;
use crate::file::{File, OpenFlags};
use crate::host::{self, pal};
use crate::ipc::cell::Cell;
use crate::ipc::locks::{self, FileId};
use crate::task::Task;
use libos_protocol::{Call, Pid};
use pal_abi::{Capabilities, Change, Extent, Handle, Lock, LockKind, LockOwner, Query};

enum Table<'a> {
    Host(&'a Handle),
    Leader(FileId, Cell),
}

fn identity(task: &Task, file: &File) -> Result<FileId> {
    file.metadata(task).map(|metadata| FileId { device: metadata.device, inode: metadata.inode })
}

/// The stream on which the host holds the file's locks, if it does.
fn locked_stream(file: &File) -> Result<Option<&Handle>> {
    let stream = host::has(Capabilities::LOCKS).then(|| file.ops().host_stream()).transpose()?.flatten();
    Ok(stream.filter(|stream| !crate::vaults::is_ours(stream)))
}

fn table_of<'a>(task: &Task, file: &'a File) -> Result<Table<'a>> {
    match locked_stream(file)? {
        Some(stream) => Ok(Table::Host(stream)),
        None => Ok(Table::Leader(identity(task, file)?, file.lock_holder())),
    }
}

/// Takes, changes or drops a lock. `EAGAIN` if another is in the way, unless it `waits`.
pub fn set(task: &Task, file: &File, lock: Lock, waits: bool) -> Result<()> {
    if lock.owner == LockOwner::Process && lock.kind != LockKind::Unlocked {
        task.files.note_lock(file, |identity| task.memory.lock().files_held(identity));
    }
    match table_of(task, file)? {
        Table::Host(stream) if waits => {
            task.wait_in_host(|| pal().stream_attr_set_by_handle(stream, &Change::LockWaiting(lock))).map(drop)
        }
        Table::Host(stream) => host::change(stream, &Change::Lock(lock)).map(drop),
        Table::Leader(id, holder) => locks::set(task, id, &holder, lock, waits),
    }
}

/// A lock that is in the way of `lock`, and the process that holds it: 0 for one outside the sandbox.
pub fn conflict(task: &Task, file: &File, mut lock: Lock) -> Result<Option<(Lock, i32)>> {
    let holder = match table_of(task, file)? {
        Table::Host(stream) => host::query(stream, Query::LockConflict(&mut lock))?,
        Table::Leader(id, holder) => return locks::conflict(task, id, &holder, lock),
    };
    let identify = || coordination::call::<Pid>(task, Call::Identify(holder)).unwrap_or(0) as i32;
    Ok((lock.kind != LockKind::Unlocked).then(|| (lock, if holder == 0 { 0 } else { identify() })))
}

/// Closing any descriptor of a file drops all of the process's record locks on it.
pub(super) fn drop_process_locks(task: &Task, file: &File) -> Result<()> {
    if file.flags().contains(OpenFlags::O_PATH) {
        return Ok(());
    }
    if locks::holds_any(task) {
        locks::closed(task, identity(task, file)?);
    }
    if task.files.forget_locks(file)
        && let Some(stream) = locked_stream(file)?
    {
        let unlock = Lock { owner: LockOwner::Process, kind: LockKind::Unlocked, extent: Extent::default() };
        host::change(stream, &Change::Lock(unlock))?;
    }
    Ok(())
}
