//! Priority-inheriting futexes: locks whose word holds the owner's ID. No priority changes, since the host's
//! scheduler knows of none.

use super::{ANY, Futex, queue};
use crate::coordination;
use crate::errno::{Errno, Result, ensure};
use crate::guest;
use crate::task::{Pid, Task};
use libos_protocol::{Call, Record};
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
            if task.process.thread(owner(old)).is_none()
                && !coordination::call(task, Call::Describe(owner(old))).is_ok_and(|own: Record| !own.state.has_ended())
            {
                ensure!(owner(guest::load_word(self.address)?) != owner(old), ESRCH);
                continue;
            }
            match self.wait(task, old | FUTEX_WAITERS, ANY, deadline.ok_or(Errno::EAGAIN)?) {
                Ok(()) => flags = FUTEX_WAITERS,
                Err(Errno::EAGAIN) => {}
                Err(reason) if reason.is_restart() => return Err(Errno::RESTART_ALWAYS),
                Err(error) => return Err(error),
            }
        }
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
