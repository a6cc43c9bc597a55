//! The clocks that a guest can name.

use crate::errno::{Errno, Result, ensure};
use crate::host;
use crate::task::{Pid, Process, Task, remote::Request};
use alloc::vec::Vec;
use linux_raw_sys::general::*;
use pal_abi::{Clock, Query};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum GuestClock {
    Host(Clock),
    /// The CPU time of the process.
    Process,
    /// The part of it that was spent outside the host's kernel.
    User,
    /// The CPU time of one of its threads.
    Thread(Pid),
    /// The CPU time of another process.
    Other(Pid),
}

impl GuestClock {
    #[inline]
    pub fn new(task: &Task, id: i32) -> Result<Self> {
        Ok(match id as u32 {
            CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_REALTIME_ALARM | CLOCK_TAI => Self::Host(Clock::Calendar),
            CLOCK_MONOTONIC | CLOCK_MONOTONIC_COARSE | CLOCK_MONOTONIC_RAW | CLOCK_BOOTTIME | CLOCK_BOOTTIME_ALARM => {
                Self::Host(Clock::Monotonic)
            }
            CLOCK_PROCESS_CPUTIME_ID => Self::Process,
            CLOCK_THREAD_CPUTIME_ID => Self::Thread(task.thread.tid),
            _ => return Self::of_owner(task, id),
        })
    }

    /// A negative ID holds the complement of a thread's or process's ID, a bit for which it is, and a kind.
    fn of_owner(task: &Task, id: i32) -> Result<Self> {
        let (owner, is_thread, kind) = (!(id >> 3) as Pid, id & 4 != 0, id & 3);
        ensure!(id < 0 && kind != 3, EINVAL);
        let clock = match (is_thread, owner) {
            (true, 0) => Self::Thread(task.thread.tid),
            (true, _) => Self::Thread(owner),
            (false, _) if ![0, task.process.pid].contains(&owner) => Self::Other(owner),
            (false, _) => {
                if kind == 1 {
                    Self::User
                } else {
                    Self::Process
                }
            }
        };
        clock.read(task).map(|_| clock)
    }

    #[inline]
    pub fn read(self, task: &Task) -> Result<u64> {
        match self {
            Self::Other(pid) => task.request(pid as i32, Request::CpuTime).map_err(|_| Errno::EINVAL),
            _ => self.read_in(&task.process).ok_or(Errno::EINVAL),
        }
    }

    /// `None` for a thread that has ended, and for another process.
    #[inline]
    pub fn read_in(self, process: &Process) -> Option<u64> {
        match self {
            Self::Host(clock) => Some(host::now(clock)),
            Self::Process => host::query(&host::start().process, Query::CpuTime)
                .ok()
                .map(|time| time.saturating_add(process.used_before.1)),
            Self::User => Some(process.usage().user_time),
            Self::Thread(tid) => {
                let thread = process.thread(tid)?;
                let time = thread.carrier.with_handle(|host| host::query(host, Query::CpuTime).ok())?;
                Some(time.saturating_add(thread.cpu_time_before))
            }
            Self::Other(_) => None,
        }
    }
}

impl From<GuestClock> for stored::Clock {
    fn from(clock: GuestClock) -> Self {
        match clock {
            GuestClock::Host(Clock::Calendar) => Self::Calendar,
            GuestClock::Host(Clock::Monotonic) => Self::Monotonic,
            GuestClock::Process => Self::Process,
            GuestClock::User => Self::User,
            GuestClock::Thread(tid) => Self::Thread(tid),
            GuestClock::Other(pid) => Self::OtherProcess(pid),
        }
    }
}

impl From<stored::Clock> for GuestClock {
    fn from(clock: stored::Clock) -> Self {
        match clock {
            stored::Clock::Calendar => Self::Host(Clock::Calendar),
            stored::Clock::Monotonic => Self::Host(Clock::Monotonic),
            stored::Clock::Process => Self::Process,
            stored::Clock::User => Self::User,
            stored::Clock::Thread(tid) => Self::Thread(tid),
            stored::Clock::OtherProcess(pid) => Self::Other(pid),
        }
    }
}

/// A process's clocks, each read once however many timers use it.
pub(super) struct Readings<'a> {
    process: &'a Process,
    taken: Vec<(GuestClock, Option<u64>)>,
}

impl<'a> Readings<'a> {
    pub fn new(process: &'a Process) -> Self {
        Self { process, taken: Vec::new() }
    }

    pub fn of(&mut self, clock: GuestClock) -> Option<u64> {
        if let Some((_, reading)) = self.taken.iter().find(|(taken, _)| *taken == clock) {
            return *reading;
        }
        let reading = clock.read_in(self.process);
        self.taken.push((clock, reading));
        reading
    }
}
