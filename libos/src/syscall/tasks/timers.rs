//! Interval timers and POSIX timers.

use crate::errno::{Errno, Result, ensure};
use crate::guest::GuestPtr;
use crate::signal::Signal;
use crate::task::{Pid, Task};
use crate::time::{self, GuestClock, Interval, Notification, SECOND, Timer, TimerSpec, TimerVal, Timers};
use linux_raw_sys::general::*;
use zerocopy::{FromBytes, IntoBytes};

/// `struct sigevent`.
#[repr(C)]
#[derive(FromBytes, IntoBytes)]
pub struct GuestEvent {
    value: u64,
    signal: i32,
    kind: u32,
    thread: Pid,
    unused: [u32; 11],
}

fn setting<const UNIT: u64>(task: &Task, timer: &Timer) -> Interval<UNIT> {
    let (left, period) = timer.setting(&task.process);
    // What is armed never reads as zero.
    Interval { first: if left > 0 { left.max(UNIT) } else { 0 }.into(), period: period.into() }
}

/// Sets the timer that `find` picks, and gives its old setting.
fn set<const UNIT: u64>(
    task: &Task,
    find: impl FnOnce(&mut Timers) -> Result<&mut Timer>,
    new: Interval<UNIT>,
    absolute: bool,
) -> Result<Interval<UNIT>> {
    let (first, period) = (new.first.nanoseconds()?, new.period.nanoseconds()?);
    let mut timers = task.process.timers.lock();
    let timer = find(&mut timers)?;
    let old = setting(task, timer);
    timer.set(&task.process, first, period, absolute)?;
    drop(timers);
    time::rearm();
    // A time that has passed is due before the call returns.
    if absolute {
        time::expire_timers();
    }
    Ok(old)
}

fn interval_timer(which: u32) -> impl FnOnce(&mut Timers) -> Result<&mut Timer> {
    move |timers| timers.interval.get_mut(which as usize).ok_or(Errno::EINVAL)
}

pub fn alarm(task: &Task, seconds: u32) -> Result<u64> {
    let new = TimerVal { first: (u64::from(seconds) * SECOND).into(), ..TimerVal::default() };
    let left = set(task, interval_timer(ITIMER_REAL), new, false)?.first.nanoseconds()?;
    Ok((left.saturating_add(SECOND / 2) / SECOND).max((left > 0).into()))
}

pub fn getitimer(task: &Task, which: u32, out: GuestPtr<TimerVal>) -> Result<()> {
    let timer = *interval_timer(which)(&mut task.process.timers.lock())?;
    out.write(&setting(task, &timer))
}

pub fn setitimer(task: &Task, which: u32, new: GuestPtr<TimerVal>, old: GuestPtr<TimerVal>) -> Result<()> {
    old.write_optional(&set(task, interval_timer(which), new.read_optional()?.unwrap_or_default(), false)?)
}

pub fn timer_create(task: &Task, id: i32, event: GuestPtr<GuestEvent>, out: GuestPtr<u32>) -> Result<()> {
    let (event, clock) = (event.read_optional()?, GuestClock::new(task, id)?);
    let has_no_timers = matches!(id as u32, CLOCK_MONOTONIC_RAW | CLOCK_REALTIME_COARSE | CLOCK_MONOTONIC_COARSE);
    ensure!(!has_no_timers && !matches!(clock, GuestClock::Other(_)), EOPNOTSUPP);
    ensure!(
        !matches!(id as u32, CLOCK_REALTIME_ALARM | CLOCK_BOOTTIME_ALARM) || task.credentials.can(CAP_WAKE_ALARM),
        EPERM
    );
    task.process.timers.lock().create(&task.process, |id| {
        let notification = match event {
            None => Some(Notification { signal: Signal::SIGALRM, value: id.into(), thread: None }),
            Some(GuestEvent { kind: SIGEV_NONE, .. }) => None,
            Some(GuestEvent {
                kind: kind @ (SIGEV_SIGNAL | SIGEV_THREAD | SIGEV_THREAD_ID),
                value,
                signal,
                thread,
                ..
            }) => {
                let thread = (kind == SIGEV_THREAD_ID).then_some(thread);
                ensure!(thread.is_none_or(|tid| task.process.thread(tid).is_some()), EINVAL);
                Some(Notification { signal: Signal::new(signal)?, value, thread })
            }
            Some(_) => return Err(Errno::EINVAL),
        };
        out.write(&id).map(|()| Timer::new(clock, notification))
    })
}

pub fn timer_settime(
    task: &Task,
    id: u32,
    flags: u32,
    new: GuestPtr<TimerSpec>,
    old: GuestPtr<TimerSpec>,
) -> Result<()> {
    let new = new.read_optional()?.ok_or(Errno::EINVAL)?;
    old.write_optional(&set(task, |timers| timers.get(id), new, flags & TIMER_ABSTIME != 0)?)
}

pub fn timer_gettime(task: &Task, id: u32, out: GuestPtr<TimerSpec>) -> Result<()> {
    let timer = *task.process.timers.lock().get(id)?;
    out.write(&setting(task, &timer))
}

pub fn timer_getoverrun(task: &Task, id: u32) -> Result<u32> {
    Ok(task.process.timers.lock().get(id)?.overrun)
}

pub fn timer_delete(task: &Task, id: u32) -> Result<()> {
    task.process.timers.lock().delete(id)
}
