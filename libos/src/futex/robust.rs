//! Robust futexes: the locks that a thread holds as it ends are marked, and their waiters woken.
//!
//! A thread that is killed from the host can't do that, so those who wait for its locks do it themselves.

use crate::coordination;
use crate::errno::{Errno, Result};
use crate::guest::{self, GuestPtr};
use crate::task::{Pid, Task};
use core::sync::atomic::Ordering::Relaxed;
use libos_protocol::{Call, Record};
use linux_raw_sys::general::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS, ROBUST_LIST_LIMIT};

/// Like Linux, it stops in silence where the list can't be read.
pub fn release_robust_list(task: &Task) {
    if let head @ 1.. = task.thread.robust_list.swap(0, Relaxed) {
        let _ = walk(task, head as usize);
    }
    let contended = core::mem::take(&mut *task.thread.contended.lock());
    contended.into_iter().for_each(|address| _ = abandon(task, address, task.thread.tid));
}

fn walk(task: &Task, head: usize) -> Result<()> {
    // The low bit of a link only says that the lock inherits priority.
    let [first, offset, in_progress] = GuestPtr::<[usize; 3]>::new(head).read()?;
    let (mut entry, in_progress) = (first & !1, in_progress & !1);
    for _ in 0..ROBUST_LIST_LIMIT {
        if entry == head {
            break;
        }
        let next = GuestPtr::<usize>::new(entry).read();
        if entry != in_progress {
            abandon(task, entry.wrapping_add(offset), task.thread.tid)?;
        }
        entry = next? & !1;
    }
    if in_progress != 0 {
        abandon(task, in_progress.wrapping_add(offset), task.thread.tid)?;
    }
    Ok(())
}

/// Whether the thread has said that it is about to take a robust lock at `address`.
pub(super) fn is_being_taken(task: &Task, address: usize) -> bool {
    let head = GuestPtr::<[usize; 3]>::new(task.thread.robust_list.load(Relaxed) as usize);
    matches!(head.read_optional(), Ok(Some([_, offset, entry @ (1..)])) if (entry & !1).wrapping_add(offset) == address)
}

/// Marks the lock, which held `word`, if its owner is no more. Gives whether it was so.
pub(super) fn release_if_orphaned(task: &Task, address: usize, word: u32) -> bool {
    let owner = word & FUTEX_TID_MASK;
    // An owner outside the sandbox would seem dead.
    let can_tell = owner != 0 && !task.memory.is_shared_with_host(address);
    can_tell && is_gone(task, owner) && abandon(task, address, owner).is_ok()
}

/// A thread whose process doesn't answer may well live.
pub(super) fn is_gone(task: &Task, thread: Pid) -> bool {
    let record = coordination::call::<Record>(task, Call::Describe(thread));
    record.map_or_else(|error| error == Errno::ESRCH, |record| record.state.has_ended())
}

fn abandon(task: &Task, address: usize, owner: Pid) -> Result<()> {
    crate::errno::ensure!(address.is_multiple_of(4), EINVAL);
    let is_ours = |word: u32| word & FUTEX_TID_MASK == owner;
    let old = guest::update_word(address, |word| is_ours(word).then_some(word & FUTEX_WAITERS | FUTEX_OWNER_DIED))?;
    // A free lock was being released, and its waiter may not have been woken yet.
    if old == 0 || is_ours(old) && old & FUTEX_WAITERS != 0 {
        super::wake_one(task, address);
    }
    Ok(())
}
