//! Locking memory.

use crate::errno::{Errno, Result, ensure};
use crate::memory::{Advice, Label, Traits, page_floor, pages};
use crate::syscall::{Address, Flags, linux_flags};
use crate::task::{Task, UNLIMITED};
use alloc::vec::Vec;
use linux_raw_sys::general::{CAP_IPC_LOCK, MLOCK_ONFAULT, RLIMIT_MEMLOCK};
use pal_abi::{PAGE_SIZE, Range};

linux_flags! {
    pub struct LockAllFlags: u32 { MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT }
}

/// The most bytes that may be locked, or `EPERM` if none may.
pub(super) fn lock_limit(task: &Task) -> Result<u64> {
    let limit = if task.credentials.can(CAP_IPC_LOCK) { UNLIMITED } else { task.process.limits.soft(RLIMIT_MEMLOCK) };
    if limit == 0 { Err(Errno::EPERM) } else { Ok(limit) }
}

fn touched_pages(Address(start): Address, len: usize) -> Result<Range> {
    len.checked_add(start % PAGE_SIZE).and_then(|len| pages(page_floor(start), len)).ok_or(Errno::ENOMEM)
}

pub fn mlock(task: &Task, start: Address, len: usize) -> Result<()> {
    mlock2(task, start, len, 0)
}

pub fn mlock2(task: &Task, start: Address, len: usize, flags: u32) -> Result<()> {
    ensure!(flags & !MLOCK_ONFAULT == 0, EINVAL);
    task.memory.lock().lock_pages(touched_pages(start, len)?, lock_limit(task)?, flags == 0)
}

pub fn munlock(task: &Task, start: Address, len: usize) -> Result<()> {
    task.memory.lock().advise(touched_pages(start, len)?, Advice::Clear(Traits::LOCKED))
}

pub fn mlockall(task: &Task, flags: LockAllFlags) -> Result<()> {
    ensure!(flags.known()?.intersects(LockAllFlags::MCL_CURRENT | LockAllFlags::MCL_FUTURE), EINVAL);
    let (limit, mut space) = (lock_limit(task)?, task.memory.lock());
    if flags.contains(LockAllFlags::MCL_CURRENT) {
        // Linux maps a stack only as far as it has been used.
        ensure!(space.regions.measure(|region| !region.has_label(Label::Stack)) as u64 <= limit, ENOMEM);
        let regions = space.regions.iter().map(|region| (region.range, region.has_label(Label::Stack)));
        for (range, is_stack) in regions.collect::<Vec<_>>() {
            let _ = space.lock_pages(range, UNLIMITED, !is_stack && !flags.contains(LockAllFlags::MCL_ONFAULT));
        }
    }
    space.future_traits.set(Traits::LOCKED, flags.contains(LockAllFlags::MCL_FUTURE));
    Ok(())
}

pub fn munlockall(task: &Task) -> Result<()> {
    let mut space = task.memory.lock();
    space.future_traits.remove(Traits::LOCKED);
    let ranges: Vec<_> = space.regions.iter().map(|region| region.range).collect();
    ranges.into_iter().try_for_each(|range| space.advise(range, Advice::Clear(Traits::LOCKED)))
}
