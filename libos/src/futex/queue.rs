//! The threads that wait on private futexes, hashed by address.
//!
//! A thread's `futex` says where it is queued, and changes only under that bucket's lock. Two buckets are locked in
//! the order of their indices.

use crate::errno::Result;
use crate::sync::{Mutex, MutexGuard};
use crate::task::{Task, Thread};
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use pal_abi::Deadline;

const BUCKET_BITS: u32 = 8;

pub(super) struct Waiter {
    address: usize,
    bitset: u32,
    pub thread: Arc<Thread>,
}

#[derive(Default)]
pub(super) struct Bucket(VecDeque<Waiter>);

static BUCKETS: [Mutex<Bucket>; 1 << BUCKET_BITS] = [const { Mutex::new(Bucket(VecDeque::new())) }; 1 << BUCKET_BITS];

fn index(address: usize) -> usize {
    address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - BUCKET_BITS)
}

pub(super) fn lock(address: usize) -> MutexGuard<'static, Bucket> {
    BUCKETS[index(address)].lock()
}

impl Bucket {
    pub fn first(&self, address: usize) -> Option<&Waiter> {
        self.0.iter().find(|waiter| waiter.address == address)
    }

    fn take(&mut self, address: usize, bitset: u32) -> Option<Waiter> {
        let position = self.0.iter().position(|waiter| waiter.address == address && waiter.bitset & bitset != 0)?;
        self.0.remove(position)
    }

    /// Takes the longest waiter off the queue. Its carrier is to be woken once the bucket is unlocked.
    pub fn release(&mut self, address: usize, bitset: u32) -> Option<Arc<Thread>> {
        let Waiter { thread, .. } = self.take(address, bitset)?;
        thread.futex.store(0, Release);
        Some(thread)
    }
}

/// Sleeps until released, if `should_sleep`, which runs with the bucket locked, says so.
pub(super) fn wait(
    task: &Task,
    address: usize,
    bitset: u32,
    deadline: Deadline,
    should_sleep: impl FnOnce() -> Result<bool>,
) -> Result<()> {
    let mut bucket = lock(address);
    if !should_sleep()? {
        return Ok(());
    }
    task.thread.futex.store(address, Relaxed);
    bucket.0.push_back(Waiter { address, bitset, thread: task.thread.clone() });
    drop(bucket);
    while task.thread.futex.load(Acquire) != 0 {
        if let Err(reason) = task.sleep(deadline)
            && withdraw(&task.thread)
        {
            return Err(reason);
        }
    }
    Ok(())
}

/// Takes a thread off whichever queue it is on. Gives false if it had been released.
fn withdraw(thread: &Thread) -> bool {
    while let address @ 1.. = thread.futex.load(Acquire) {
        let mut bucket = lock(address);
        if thread.futex.compare_exchange(address, 0, Relaxed, Relaxed).is_ok() {
            bucket.0.retain(|waiter| waiter.thread.tid != thread.tid);
            return true;
        }
    }
    false
}

pub(super) fn wake(address: usize, limit: u32, bitset: u32) -> u32 {
    let mut bucket = lock(address);
    // One that waits again at once must not be found again, so only the last is woken outside the lock.
    let (mut last, mut count) = (None, 0);
    while count < limit
        && let Some(thread) = bucket.release(address, bitset)
    {
        last.replace(thread).inspect(|earlier| earlier.carrier.wake());
        count += 1;
    }
    drop(bucket);
    last.inspect(|thread| thread.carrier.wake());
    count
}

pub(super) fn requeue(
    from: usize,
    to: usize,
    wake: u32,
    requeue: u32,
    check: impl FnOnce() -> Result<()>,
) -> Result<u32> {
    let (mut source, mut target) = match index(from).cmp(&index(to)) {
        core::cmp::Ordering::Equal => (lock(from), None),
        core::cmp::Ordering::Less => (lock(from), Some(lock(to))),
        core::cmp::Ordering::Greater => {
            let target = lock(to);
            (lock(from), Some(target))
        }
    };
    check()?;
    let woken = (0..wake).map_while(|_| source.release(from, super::ANY)).map(|thread| thread.carrier.wake()).count();
    let moved: VecDeque<_> = (0..requeue).map_while(|_| source.take(from, super::ANY)).collect();
    let count = woken + moved.len();
    for waiter in moved {
        waiter.thread.futex.store(to, Release);
        target.as_mut().unwrap_or(&mut source).0.push_back(Waiter { address: to, ..waiter });
    }
    Ok(count as u32)
}
