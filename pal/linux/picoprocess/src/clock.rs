//! Clocks, timers and alarms.

use crate::{elf, sandbox};
use linux_common::sys::Fd;
use linux_common::syscall;
use linux_raw_sys::general::*;
use pal_abi::{Clock, Deadline, Error, Result, TimerSetting};

const BILLION: u64 = 1_000_000_000;

/// The host's vDSO, as far as it has these.
pub struct Vdso {
    clock_gettime: Option<unsafe extern "C" fn(u32, *mut __kernel_timespec) -> i32>,
    getcpu: Option<unsafe extern "C" fn(*mut u32, usize, usize) -> i32>,
}

impl Vdso {
    /// # Safety
    /// `base` must be the address of the kernel's vDSO, or 0.
    pub unsafe fn find(base: usize, has_clocks: bool) -> Self {
        // SAFETY: the caller's promise. The functions have these types, and 0 becomes `None`.
        unsafe {
            let address = |name| if base == 0 { 0 } else { elf::symbol(base, name).unwrap_or(0) };
            let functions = [if has_clocks { address(c"__vdso_clock_gettime") } else { 0 }, address(c"__vdso_getcpu")];
            Self { clock_gettime: *(&raw const functions[0]).cast(), getcpu: *(&raw const functions[1]).cast() }
        }
    }
}

pub fn timespec(nanoseconds: u64) -> __kernel_timespec {
    __kernel_timespec { tv_sec: (nanoseconds / BILLION) as i64, tv_nsec: (nanoseconds % BILLION) as i64 }
}

fn nanoseconds(time: __kernel_timespec) -> u64 {
    (time.tv_sec as u64).saturating_mul(BILLION).saturating_add(time.tv_nsec as u64)
}

#[inline]
pub fn now(clock: Clock) -> Result<u64> {
    hosts_now(clock).map(|time| time.saturating_add_signed(offset(clock)))
}

/// How far the sandbox's clock is ahead of the host's.
#[inline]
fn offset(clock: Clock) -> i64 {
    if clock == Clock::Monotonic { sandbox::get().boot.clock_offset } else { 0 }
}

/// A reading of the sandbox's clock, as one of the host's.
pub fn for_host(clock: Clock, time: u64) -> u64 {
    time.saturating_add_signed(offset(clock).saturating_neg())
}

#[inline]
fn hosts_now(clock: Clock) -> Result<u64> {
    let id = if clock == Clock::Calendar { CLOCK_REALTIME } else { CLOCK_MONOTONIC };
    let mut time = timespec(0);
    // SAFETY: the function only fills `time`.
    if sandbox::get().vdso.clock_gettime.is_some_and(|function| unsafe { function(id, &mut time) } == 0) {
        return Ok(nanoseconds(time));
    }
    read(id)
}

fn read(id: u32) -> Result<u64> {
    let mut time = timespec(0);
    // SAFETY: the kernel fills `time`.
    unsafe { syscall!(__NR_clock_gettime, id, &raw mut time) }?;
    Ok(nanoseconds(time))
}

/// The time until `deadline`, or `None` if it never comes.
#[inline]
pub fn remaining(deadline: Deadline) -> Result<Option<u64>> {
    Ok(match deadline.time {
        u64::MAX => None,
        0 => Some(0),
        time => Some(time.saturating_sub(now(deadline.clock)?)),
    })
}

pub fn process_cpu_time() -> Result<u64> {
    read(CLOCK_PROCESS_CPUTIME_ID)
}

pub fn thread_cpu_time(id: u32) -> Result<u64> {
    const PER_THREAD_SCHEDULER_CLOCK: u32 = 6;
    read(!id << 3 | PER_THREAD_SCHEDULER_CLOCK).map_err(|_| Error::Gone)
}

pub fn current_cpu() -> Result<u64> {
    let getcpu = sandbox::get().vdso.getcpu.ok_or(Error::Unsupported)?;
    let mut cpu = 0;
    // SAFETY: the function only fills `cpu`.
    unsafe { getcpu(&mut cpu, 0, 0) };
    Ok(cpu.into())
}

/// Gives the old setting.
pub fn set_timer(timer: Fd, setting: TimerSetting) -> Result<TimerSetting> {
    let new = [timespec(setting.period), timespec(setting.first)];
    let mut old = [timespec(0); 2];
    let flags = if setting.absolute { TFD_TIMER_ABSTIME } else { 0 };
    // SAFETY: both arrays have the layout of an `itimerspec`.
    unsafe { syscall!(__NR_timerfd_settime, timer, flags, &raw const new, &raw mut old) }?;
    Ok(TimerSetting { period: nanoseconds(old[0]), first: nanoseconds(old[1]), absolute: false })
}

/// Arms `ITIMER_REAL` or `ITIMER_PROF`, whose signal rings the doorbell.
pub fn set_alarm(which: u32, after: u64) -> Result<()> {
    let microseconds = after.div_ceil(1000);
    let setting = [0, 0, microseconds / 1_000_000, microseconds % 1_000_000];
    // SAFETY: the array has the layout of an `itimerval`, which the kernel only reads.
    unsafe { syscall!(__NR_setitimer, which, &raw const setting) }?;
    Ok(())
}
