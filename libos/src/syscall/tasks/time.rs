//! Reading clocks, and sleeping.

use crate::errno::{Errno, Result, ensure};
use crate::guest::GuestPtr;
use crate::host;
use crate::task::Task;
use crate::time::{GuestClock, MILLISECOND, SECOND, Timespec, Timeval};
use linux_raw_sys::general::*;
use pal_abi::{Clock, Deadline};

pub fn clock_gettime(task: &Task, clock: i32, out: GuestPtr<Timespec>) -> Result<()> {
    out.write(&GuestClock::new(task, clock)?.read(task)?.into())
}

pub fn clock_getres(task: &Task, clock: i32, out: GuestPtr<Timespec>) -> Result<()> {
    GuestClock::new(task, clock)?;
    out.write_optional(&1.into())
}

pub fn gettimeofday(_task: &Task, out: GuestPtr<Timeval>, zone: GuestPtr<[i32; 2]>) -> Result<()> {
    out.write_optional(&host::now(Clock::Calendar).into())?;
    zone.write_optional(&[0; 2])
}

pub fn time(_task: &Task, out: GuestPtr<u64>) -> Result<u64> {
    let seconds = host::now(Clock::Calendar) / SECOND;
    out.write_optional(&seconds).map(|()| seconds)
}

pub fn nanosleep(task: &Task, span: GuestPtr<Timespec>, left: GuestPtr<Timespec>) -> Result<()> {
    clock_nanosleep(task, CLOCK_MONOTONIC as i32, 0, span, left)
}

pub fn clock_nanosleep(
    task: &Task,
    id: i32,
    flags: u32,
    time: GuestPtr<Timespec>,
    left: GuestPtr<Timespec>,
) -> Result<()> {
    let clock = GuestClock::new(task, id)?;
    ensure!(
        !matches!(
            id as u32,
            CLOCK_THREAD_CPUTIME_ID | CLOCK_MONOTONIC_RAW | CLOCK_REALTIME_COARSE | CLOCK_MONOTONIC_COARSE
        ),
        EOPNOTSUPP
    );
    let (time, is_absolute) = (time.read()?.nanoseconds()?, flags & TIMER_ABSTIME != 0);
    ensure!(clock != GuestClock::Thread(task.thread.tid), EINVAL);
    let (clock, due) = match clock {
        _ if is_absolute => (clock, time),
        GuestClock::Host(_) => (GuestClock::Host(Clock::Monotonic), task.deadline_after(time).time),
        _ => {
            let due = clock.read(task)?.saturating_add(time);
            (clock, task.first_deadline(|| Deadline::monotonic(due)).time)
        }
    };
    let outcome = sleep_until(task, clock, due);
    if outcome.is_err_and(Errno::is_restart) && !is_absolute {
        left.write_optional(&due.saturating_sub(clock.read(task)?).into())?;
    }
    outcome.map_err(Errno::ignoring_sa_restart)
}

fn sleep_until(task: &Task, clock: GuestClock, due: u64) -> Result<()> {
    loop {
        let deadline = match clock {
            GuestClock::Host(clock) => Deadline { clock, time: due },
            // CPU time can pass as fast as all the CPUs together, and no faster.
            _ => match due.saturating_sub(clock.read(task)?) / u64::from(host::start().cpu_count) {
                0 if clock.read(task)? >= due => return Ok(()),
                least => Deadline::monotonic(host::now(Clock::Monotonic).saturating_add(least.max(MILLISECOND))),
            },
        };
        match task.sleep(deadline) {
            Err(Errno::ETIMEDOUT) if matches!(clock, GuestClock::Host(_)) => return Ok(()),
            Ok(()) | Err(Errno::ETIMEDOUT) => task.check_interrupt()?,
            Err(reason) => return Err(reason),
        }
    }
}

/// `struct timex`, as words.
type Timex = GuestPtr<[u64; 26]>;

pub fn adjtimex(task: &Task, state: Timex) -> Result<u32> {
    clock_adjtime(task, CLOCK_REALTIME as i32, state)
}

/// The host's discipline of its clock is hidden, so the answer is that of a clock that has none.
pub fn clock_adjtime(task: &Task, clock: i32, state: Timex) -> Result<u32> {
    const READ_ONE_SHOT: u32 = 0xa001;
    const UNSYNCHRONIZED: u64 = 0x40;
    const TIME_ERROR: u32 = 5;
    const LARGEST_ERROR: u64 = 16_000_000;
    let modes = state.read()?[0] as u32;
    ensure!(GuestClock::new(task, clock)? == GuestClock::Host(Clock::Calendar), EOPNOTSUPP);
    ensure!(modes & 0x8001 != 0x8000, EINVAL);
    ensure!([0, READ_ONE_SHOT].contains(&modes), EPERM);
    let Timeval { seconds, fraction } = host::now(Clock::Calendar).into();
    let (constant, precision, tolerance, tick) = (2, 1, 500 << 16, 10_000);
    let known = [
        modes.into(),
        0,
        0,
        LARGEST_ERROR,
        LARGEST_ERROR,
        UNSYNCHRONIZED,
        constant,
        precision,
        tolerance,
        seconds as u64,
        fraction as u64,
        tick,
    ];
    state.write(&core::array::from_fn(|word| known.get(word).copied().unwrap_or(0))).map(|()| TIME_ERROR)
}
