//! File locks, which are the host's own.

use crate::{interruptible, process, sandbox};
use linux_common::sys::Fd;
use linux_common::{arguments, syscall};
use linux_raw_sys::general::*;
use pal_abi::{Capabilities, Error, Extent, Lock, LockKind, LockOwner, Result};

fn record(lock: &Lock) -> flock {
    let kind = match lock.kind {
        LockKind::Unlocked => F_UNLCK,
        LockKind::Shared => F_RDLCK,
        LockKind::Exclusive => F_WRLCK,
    };
    let Extent { offset, len } = lock.extent;
    // A length that passes the largest offset reaches to any end.
    let len = if offset.saturating_add(len) > i64::MAX as u64 { 0 } else { len };
    flock { l_type: kind as i16, l_whence: SEEK_SET as i16, l_start: offset as i64, l_len: len as i64, l_pid: 0 }
}

#[inline(always)]
fn attempt(file: Fd, lock: &Lock, wait: bool) -> Result<()> {
    let record = record(lock);
    let by_record = |command: u32| (__NR_fcntl, arguments![file, command, &raw const record]);
    let (number, arguments) = match lock.owner {
        LockOwner::Process => by_record(if wait { F_SETLKW } else { F_SETLK }),
        LockOwner::Stream => by_record(if wait { F_OFD_SETLKW } else { F_OFD_SETLK }),
        LockOwner::WholeFile => {
            let operation = match lock.kind {
                LockKind::Unlocked => LOCK_UN,
                LockKind::Shared => LOCK_SH,
                LockKind::Exclusive => LOCK_EX,
            };
            (__NR_flock, arguments![file, operation | if wait { 0 } else { LOCK_NB }])
        }
    };
    // SAFETY: the kernel only reads.
    unsafe { interruptible::call(wait, number, arguments) }?;
    Ok(())
}

#[inline(always)]
pub fn set(file: Fd, lock: &Lock, wait: bool) -> Result<()> {
    sandbox::require(Capabilities::LOCKS)?;
    match attempt(file, lock, wait) {
        Err(Error::Preempted) => match attempt(file, lock, false) {
            Err(Error::WouldBlock) => Err(Error::Interrupted),
            result => result,
        },
        result => result,
    }
}

/// Gives the holder's identity, or 0.
pub fn conflict(file: Fd, lock: &mut Lock) -> Result<u64> {
    sandbox::require(Capabilities::LOCKS)?;
    let command = match lock.owner {
        LockOwner::Process => F_GETLK,
        LockOwner::Stream => F_OFD_GETLK,
        LockOwner::WholeFile => return Err(Error::Unsupported),
    };
    let mut record = record(lock);
    // SAFETY: the kernel writes to the record.
    unsafe { syscall!(__NR_fcntl, file, command, &raw mut record) }?;
    if record.l_type as u32 == F_UNLCK {
        lock.kind = LockKind::Unlocked;
        return Ok(0);
    }
    *lock = Lock {
        owner: if record.l_pid < 0 { LockOwner::Stream } else { LockOwner::Process },
        kind: if record.l_type as u32 == F_RDLCK { LockKind::Shared } else { LockKind::Exclusive },
        extent: Extent { offset: record.l_start as u64, len: record.l_len as u64 },
    };
    // A PID namespace reports a stranger as 0 by itself.
    let holder = record.l_pid.max(0) as u32;
    Ok(if sandbox::in_namespaces() || process::open(holder).is_ok() { holder.into() } else { 0 })
}
