//! Robust futexes: the locks that a thread holds as it ends are marked, and their waiters woken.

use crate::errno::Result;
use crate::guest::{self, GuestPtr};
use crate::task::Task;
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::general::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS, ROBUST_LIST_LIMIT};

/// Like Linux, it stops in silence where the list can't be read.
pub fn release_robust_list(task: &Task) {
    if let head @ 1.. = task.thread.robust_list.swap(0, Relaxed) {
        let _ = walk(task, head as usize);
    }
    let contended = core::mem::take(&mut *task.thread.contended.lock());
    contended.into_iter().for_each(|address| _ = abandon(task, address));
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
            abandon(task, entry.wrapping_add(offset))?;
        }
        entry = next? & !1;
    }
    if in_progress != 0 {
        abandon(task, in_progress.wrapping_add(offset))?;
    }
    Ok(())
}

fn abandon(task: &Task, address: usize) -> Result<()> {
    crate::errno::ensure!(address.is_multiple_of(4), EINVAL);
    let is_ours = |word: u32| word & FUTEX_TID_MASK == task.thread.tid;
    let old = guest::update_word(address, |word| is_ours(word).then_some(word & FUTEX_WAITERS | FUTEX_OWNER_DIED))?;
    // A free lock was being released, and its waiter may not have been woken yet.
    if old == 0 || is_ours(old) && old & FUTEX_WAITERS != 0 {
        super::wake_one(task, address);
    }
    Ok(())
}
