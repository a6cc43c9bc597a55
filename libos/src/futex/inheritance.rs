//! Priority-inheriting futexes: locks whose word holds the owner's ID. No priority changes, since the host's
//! scheduler knows of none.

use super::{ANY, Futex, queue, robust};
use crate::errno::{Errno, Result, ensure};
use crate::guest;
use crate::task::{Pid, Task, Thread};
use linux_raw_sys::general::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS};
use pal_abi::Deadline;

fn owner(word: u32) -> Pid {
    word & FUTEX_TID_MASK
}

impl Futex {
    /// Takes the lock. With no deadline it gives `EAGAIN`, and doesn't wait.
    pub fn lock(self, task: &Task, deadline: Option<Deadline>) -> Result<()> {
        let tid = task.thread.tid;
        ensure!(owner(guest::load_word(self.address)?) != tid, EDEADLK);
        // Others may be waiting where we can't see them.
        let mut flags = 0;
        loop {
            let old = guest::update_word(self.address, |word| match owner(word) {
                0 => Some(word & (FUTEX_OWNER_DIED | FUTEX_WAITERS) | flags | tid),
                holder => (holder != tid).then_some(word | FUTEX_WAITERS),
            })?;
            if [0, tid].contains(&owner(old)) {
                return Ok(());
            }
            let holder = task.process.thread(owner(old));
            if holder.is_none() && robust::is_gone(task, owner(old)) {
                let is_released =
                    robust::is_being_taken(task, self.address) && robust::release_if_orphaned(task, self.address, old);
                ensure!(is_released || owner(guest::load_word(self.address)?) != owner(old), ESRCH);
                continue;
            }
            match self.wait_for_owner(task, holder.as_deref(), old | FUTEX_WAITERS, deadline.ok_or(Errno::EAGAIN)?) {
                Ok(()) => flags = FUTEX_WAITERS,
                Err(Errno::EAGAIN) => {}
                Err(reason) if reason.is_restart() => return Err(Errno::RESTART_ALWAYS),
                Err(error) => return Err(error),
            }
        }
    }

    /// An owner in this process is told, so that it gives the lock up if it ends, robust or not.
    fn wait_for_owner(self, task: &Task, owner: Option<&Thread>, word: u32, deadline: Deadline) -> Result<()> {
        let Some(owner) = owner else { return self.wait(task, word, ANY, deadline) };
        owner.contended.lock().push(self.address);
        let outcome = match owner.is_dismissed() {
            // It may have looked already. It will soon be gone.
            true => task.check_interrupt().and(Err(Errno::EAGAIN)),
            false => self.wait(task, word, ANY, deadline),
        };
        let mut contended = owner.contended.lock();
        if let Some(index) = contended.iter().position(|address| *address == self.address) {
            contended.swap_remove(index);
        }
        outcome
    }

    /// Hands the lock to the longest waiter. A shared one is freed for its waiters to take.
    pub fn unlock(self, task: &Task) -> Result<()> {
        ensure!(owner(guest::load_word(self.address)?) == task.thread.tid, EPERM);
        if self.is_shared {
            return self.update(|_| 0).and_then(|_| self.wake(1, ANY)).map(drop);
        }
        let mut bucket = queue::lock(self.address);
        let word = bucket.first(self.address).map_or(0, |next| next.thread.tid | FUTEX_WAITERS);
        self.update(|_| word)?;
        let next = bucket.release(self.address, ANY);
        drop(bucket);
        next.inspect(|thread| thread.carrier.wake());
        Ok(())
    }
}
