//! futex(2) and robust lists.

use crate::errno::{Errno, Result, ensure};
use crate::futex::{ANY, Futex};
use crate::guest::GuestPtr;
use crate::syscall::Address;
use crate::task::{Task, remote::Request};
use crate::time::Timespec;
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::general::*;
use pal_abi::{Clock, Deadline};

const ROBUST_HEAD_LEN: usize = 24;

/// For some operations `timeout` is a second count.
pub fn futex(
    task: &Task,
    word: Address,
    operation: u32,
    value: u32,
    timeout: GuestPtr<Timespec>,
    other: Address,
    value3: u32,
) -> Result<u32> {
    let command = operation & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME);
    let is_calendar = operation & FUTEX_CLOCK_REALTIME != 0;
    ensure!(!is_calendar || matches!(command, FUTEX_WAIT_BITSET | FUTEX_WAIT_REQUEUE_PI | FUTEX_LOCK_PI2), ENOSYS);
    let open = |Address(address)| Futex::new(task, address, operation & FUTEX_PRIVATE_FLAG != 0);
    let until = |is_calendar: bool| -> Result<Deadline> {
        let clock = if is_calendar { Clock::Calendar } else { Clock::Monotonic };
        timeout.read_optional()?.map_or(Ok(Deadline::NEVER), |time| Ok(Deadline { clock, time: time.nanoseconds()? }))
    };
    let wait = |deadline, bitset| {
        let outcome = open(word)?.wait(task, value, bitset, deadline);
        outcome.map(|()| 0).map_err(|reason| if timeout.is_null() { reason } else { reason.ignoring_sa_restart() })
    };
    // Linux wakes one even when asked for none.
    let at_least_one = |count: u32| (count as i32).max(1) as u32;
    let second_count = timeout.address() as u32;
    match command {
        FUTEX_WAIT => wait(task.deadline_of(timeout)?, ANY),
        FUTEX_WAKE => open(word)?.wake(at_least_one(value), ANY),
        FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET if value3 == 0 => Err(Errno::EINVAL),
        FUTEX_WAIT_BITSET => wait(until(is_calendar)?, value3),
        FUTEX_WAKE_BITSET => open(word)?.wake(at_least_one(value), value3),
        FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => {
            ensure!(value as i32 >= 0 && second_count as i32 >= 0, EINVAL);
            open(word)?.requeue(open(other)?, value, second_count, (command == FUTEX_CMP_REQUEUE).then_some(value3))
        }
        FUTEX_WAKE_OP => {
            let (first, second) = (open(word)?, open(other)?);
            let wakes_second = operate(second, value3)?;
            Ok(first.wake(at_least_one(value), ANY)?
                + if wakes_second { second.wake(at_least_one(second_count), ANY)? } else { 0 })
        }
        FUTEX_LOCK_PI | FUTEX_LOCK_PI2 => {
            let deadline = until(is_calendar || command == FUTEX_LOCK_PI)?;
            open(word)?.lock(task, Some(deadline)).map(|()| 0)
        }
        FUTEX_TRYLOCK_PI => open(word)?.lock(task, None).map(|()| 0),
        FUTEX_UNLOCK_PI => open(word)?.unlock(task).map(|()| 0),
        FUTEX_WAIT_REQUEUE_PI | FUTEX_CMP_REQUEUE_PI if word.0 == other.0 => Err(Errno::EINVAL),
        // The waiters are woken, and then queue for the lock by themselves.
        FUTEX_WAIT_REQUEUE_PI => {
            let (deadline, lock) = (until(is_calendar)?, open(other)?);
            let unwind_as = |error| move |reason: Errno| if reason.is_restart() { error } else { reason };
            open(word)?.wait(task, value, ANY, deadline).map_err(unwind_as(Errno::RESTART_ALWAYS))?;
            lock.lock(task, Some(deadline)).map(|()| 0).map_err(unwind_as(Errno::EAGAIN))
        }
        FUTEX_CMP_REQUEUE_PI => {
            ensure!(value == 1 && second_count as i32 >= 0, EINVAL);
            open(word)?.requeue(open(other)?, second_count + 1, 0, Some(value3))
        }
        _ => Err(Errno::ENOSYS),
    }
}

/// Carries out `FUTEX_WAKE_OP`'s change, and gives the outcome of its comparison.
fn operate(futex: Futex, code: u32) -> Result<bool> {
    let twelve_bits = |shift: u32| (code << shift) as i32 >> 20;
    let (operand, reference) = (twelve_bits(8) as u32, twelve_bits(20));
    let operand = if code >> 28 & FUTEX_OP_OPARG_SHIFT != 0 { 1 << (operand & 31) } else { operand };
    let change: fn(u32, u32) -> u32 = match code >> 28 & 7 {
        FUTEX_OP_SET => |_, operand| operand,
        FUTEX_OP_ADD => u32::wrapping_add,
        FUTEX_OP_OR => |old, operand| old | operand,
        FUTEX_OP_ANDN => |old, operand| old & !operand,
        FUTEX_OP_XOR => |old, operand| old ^ operand,
        _ => return Err(Errno::ENOSYS),
    };
    let order = (futex.update(|old| change(old, operand))? as i32).cmp(&reference);
    match code >> 24 & 15 {
        FUTEX_OP_CMP_EQ => Ok(order.is_eq()),
        FUTEX_OP_CMP_NE => Ok(order.is_ne()),
        FUTEX_OP_CMP_LT => Ok(order.is_lt()),
        FUTEX_OP_CMP_LE => Ok(order.is_le()),
        FUTEX_OP_CMP_GT => Ok(order.is_gt()),
        FUTEX_OP_CMP_GE => Ok(order.is_ge()),
        _ => Err(Errno::ENOSYS),
    }
}

pub fn set_robust_list(task: &Task, head: Address, len: usize) -> Result<()> {
    ensure!(len == ROBUST_HEAD_LEN, EINVAL);
    task.thread.robust_list.store(head.0 as u64, Relaxed);
    Ok(())
}

pub fn get_robust_list(task: &Task, tid: i32, head: GuestPtr<u64>, len: GuestPtr<usize>) -> Result<()> {
    let address = task.request(tid, Request::RobustList)?;
    len.write(&ROBUST_HEAD_LEN)?;
    head.write(&address)
}
