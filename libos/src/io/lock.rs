//! Record locks, locks of open files, and flock: the host's, so that they count outside the sandbox, or else PID 1's.

use crate::checkpoint::{Explain, Outcome, Saving, refuse, shown};
use crate::coordination;
use crate::errno::{Errno, Result};
use crate::file::{File, OpenFlags};
use crate::fs::{Location, Target};
use crate::host::{self, pal};
use crate::ipc::cell::Cell;
use crate::ipc::locks::{self, FileId};
use crate::sync::Mutex;
use crate::task::{Process, Task};
use alloc::sync::Arc;
use alloc::vec::Vec;
use libos_protocol::ipc::{LockTable, Owner};
use libos_protocol::{Call, Pid};
use pal_abi::{Capabilities, Change, Extent, Handle, Holding, Lock, LockKind, LockOwner, Query};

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
        note_record_lock(task, file);
    }
    match table_of(task, file)? {
        Table::Host(stream) if waits => {
            task.wait_in_host(|| pal().stream_attr_set_by_handle(stream, &Change::LockWaiting(lock)))?
        }
        Table::Host(stream) => host::change(stream, &Change::Lock(lock))?,
        Table::Leader(id, holder) => return locks::set(task, id, &holder, lock, waits),
    };
    remember(task, file, lock);
    Ok(())
}

pub fn note_record_lock(task: &Task, file: &File) {
    task.files.note_lock(file, |identity| task.memory.lock().files_held(identity));
}

/// The record locks that this picoprocess has in the host, which can't be asked for them.
static IN_HOST: Mutex<Option<LockTable>> = Mutex::new(None);

fn remember(task: &Task, file: &File, lock: Lock) {
    if let (LockOwner::Process, Some((device, inode))) = (lock.owner, file.location().map(Location::identity)) {
        let lock = locks::ranged(FileId { device, inode }, Owner::Process(task.process.pid), lock);
        IN_HOST.lock().get_or_insert_default().set(lock);
    }
}

/// In a copy of the picoprocess.
pub fn forget_all() {
    IN_HOST.lock().take();
}

pub fn is_held_in_host((device, inode): (u64, u64)) -> bool {
    let (file, processes) = (FileId { device, inode }, Process::all_hosted());
    IN_HOST.lock().as_ref().is_some_and(|table| processes.iter().any(|it| table.has(file, Owner::Process(it.pid))))
}

/// Drops a file that the guest doesn't know of. If the host would drop record locks with it, it stays for good.
pub fn drop_sparing_locks(file: Arc<File>) {
    if file.location().is_some_and(|location| is_held_in_host(location.identity())) {
        core::mem::forget(file);
    }
}

fn to_stored(lock: Lock) -> stored::Lock {
    let kind = match lock.owner {
        LockOwner::Process => stored::LockKind::Record,
        LockOwner::Stream => stored::LockKind::OpenFile,
        LockOwner::WholeFile => stored::LockKind::Flock,
    };
    stored::Lock {
        kind,
        is_exclusive: lock.kind == LockKind::Exclusive,
        start: lock.extent.offset,
        len: lock.extent.len,
    }
}

/// The OFD and `flock` locks of an open file.
pub fn of_open_file(file: &File) -> Result<Vec<stored::Lock>> {
    let owners = file.lock_holder().name().into_iter().flat_map(Owner::both_of);
    let mut all: Vec<Lock> = owners.flat_map(locks::held_by).map(|(_, lock)| lock).collect();
    if host::has(Capabilities::LOCKS)
        && file.location().is_some()
        && let Some(stream) = file.ops().host_stream()?
    {
        let locks = host::holdings(stream)?.into_iter();
        all.extend(locks.filter_map(|holding| if let Holding::Lock(lock) = holding { Some(lock) } else { None }));
    }
    Ok(all.into_iter().map(to_stored).collect())
}

/// The record locks of the process, each with one of its open files that could take it.
pub fn of_process(saving: &mut Saving<'_>) -> Outcome<Vec<(stored::FileId, stored::Lock)>> {
    let (task, owner) = (saving.task, Owner::Process(saving.task.process.pid));
    let mut all = locks::held_by(owner);
    all.extend(
        IN_HOST.lock().iter().flat_map(|table| table.owned_by(owner)).map(|lock| (lock.file, locks::plain(lock))),
    );
    let mut records = Vec::new();
    for (id, lock) in all {
        let may =
            |flags: OpenFlags| if lock.kind == LockKind::Exclusive { flags.can_write() } else { flags.can_read() };
        let file = saving.held.iter().find(|file| may(file.flags()) && identity(task, file) == Ok(id)).cloned();
        let Some(file) = file else { refuse!("it has a lock on a file that it no longer has open") };
        crate::fs::checkpoint::save_locked(&file, saving)?;
        records.push((saving.file(&file)?, to_stored(lock)));
    }
    Ok(records)
}

pub fn take_again(task: &Task, file: &Arc<File>, record: &stored::Lock) -> Outcome<()> {
    let owner = match record.kind {
        stored::LockKind::Record => LockOwner::Process,
        stored::LockKind::OpenFile => LockOwner::Stream,
        stored::LockKind::Flock => LockOwner::WholeFile,
    };
    let kind = if record.is_exclusive { LockKind::Exclusive } else { LockKind::Shared };
    let name = || Target::File(file.clone()).describe(task);
    match set(task, file, Lock { owner, kind, extent: Extent { offset: record.start, len: record.len } }, false) {
        Err(Errno::EAGAIN | Errno::EACCES) => refuse!("another process has locked {}; end that one", shown(&name())),
        outcome => outcome.about("a lock"),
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
        remember(task, file, unlock);
    }
    Ok(())
}
