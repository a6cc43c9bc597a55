//! Futexes. One in private memory is a queue in the libOS; one that other processes can see is the host's event.

mod inheritance;
mod queue;
mod robust;

pub use robust::release_robust_list;

use crate::errno::{Errno, Result, ensure};
use crate::guest;
use crate::host::{self, pal};
use crate::task::Task;
use crate::time::MILLISECOND;
use pal_abi::{Clock, Deadline, EventState, Handle, Wait, WaitItem};

/// The bitset of a plain wait or wake.
pub const ANY: u32 = u32::MAX;

/// How often a thread that waits for a robust lock in shared memory asks whether the owner lives.
const OWNER_CHECK_PERIOD: u64 = 250 * MILLISECOND;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Futex {
    address: usize,
    is_shared: bool,
}

impl Futex {
    /// `private` is the guest's promise that no other process uses it.
    #[inline]
    pub fn new(task: &Task, address: usize, private: bool) -> Result<Self> {
        ensure!(address.is_multiple_of(4), EINVAL);
        if private {
            guest::source(address, 4)?;
        } else {
            guest::load_word(address)?;
        }
        Ok(Self { address, is_shared: !private && task.memory.is_shared(address) })
    }

    fn host_event(self) -> Result<Handle> {
        Ok(pal().synchronization_event_create(EventState::SharedWord(self.address))?)
    }

    /// Sleeps until woken, if the word holds `expected`.
    pub fn wait(self, task: &Task, expected: u32, bitset: u32, deadline: Deadline) -> Result<()> {
        if !self.is_shared {
            return queue::wait(task, self.address, bitset, deadline, || self.holds(expected).map(|()| true));
        }
        if robust::is_being_taken(task, self.address) {
            self.wait_for_living_owner(task, expected, deadline)
        } else {
            self.wait_in_host(task, expected, deadline)
        }
    }

    fn wait_for_living_owner(self, task: &Task, expected: u32, deadline: Deadline) -> Result<()> {
        loop {
            let clock = if deadline == Deadline::NEVER { Clock::Monotonic } else { deadline.clock };
            let time = host::now(clock).saturating_add(OWNER_CHECK_PERIOD).min(deadline.time);
            match self.wait_in_host(task, expected, Deadline { clock, time }) {
                Err(Errno::ETIMEDOUT) if robust::release_if_orphaned(task, self.address, expected) => return Ok(()),
                Err(Errno::ETIMEDOUT) if time < deadline.time => {}
                outcome => return outcome,
            }
        }
    }

    fn wait_in_host(self, task: &Task, expected: u32, deadline: Deadline) -> Result<()> {
        let event = self.host_event()?;
        let mut items = [WaitItem { expected, ..WaitItem::new(&event) }];
        let wait = Wait { deadline, interruptible: true };
        task.wait_in_host(|| pal().objects_wait_any(items.as_mut_slice().into(), &wait)).map(drop)
    }

    fn holds(self, expected: u32) -> Result<()> {
        if guest::load_word(self.address)? == expected { Ok(()) } else { Err(Errno::EAGAIN) }
    }

    /// Wakes at most `limit` waiters, and gives their number.
    pub fn wake(self, limit: u32, bitset: u32) -> Result<u32> {
        if !self.is_shared {
            return Ok(queue::wake(self.address, limit, bitset));
        }
        // The host knows no bitsets. Waking too many is allowed, and missing the right one isn't.
        Ok(pal().event_set(&self.host_event()?, if bitset == ANY { limit } else { i32::MAX as u32 })?)
    }

    /// Wakes `wake` waiters, and moves `requeue` more to `to`, if the word holds `expected`. Gives their sum.
    pub fn requeue(self, to: Self, wake: u32, requeue: u32, expected: Option<u32>) -> Result<u32> {
        let check = || expected.map_or(Ok(()), |expected| self.holds(expected));
        if self.is_shared || to.is_shared {
            return check().and_then(|()| self.wake(wake.saturating_add(requeue).min(i32::MAX as u32), ANY));
        }
        queue::requeue(self.address, to.address, wake, requeue, check)
    }

    /// Changes the word in one step, and gives what it held.
    pub fn update(self, change: impl Fn(u32) -> u32) -> Result<u32> {
        guest::update_word(self.address, |old| Some(change(old)))
    }
}

/// For a word whose owner is ending.
pub fn wake_one(task: &Task, address: usize) {
    let _ = Futex::new(task, address, false).and_then(|futex| futex.wake(1, ANY));
}
