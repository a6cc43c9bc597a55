//! Interval timers, POSIX timers and `RLIMIT_CPU`.
//!
//! The host keeps two alarms for the picoprocess, one on the clock and one on its CPU time, and both ring the
//! doorbell. Whoever answers it sends the signals of the timers that are due, and sets the alarms anew.

use super::clock::Readings;
use super::{GuestClock, MICROSECOND, SECOND};
use crate::errno::{Errno, Result, ensure};
use crate::host;
use crate::signal::{self, Info, Signal};
use crate::sync::Mutex;
use crate::task::{Limit, Pid, Process, UNLIMITED};
use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;
use linux_raw_sys::general::{RLIMIT_CPU, RLIMIT_SIGPENDING, SI_TIMER};
use pal_abi::{Change, Clock};
use serde::{Deserialize, Serialize};

/// A shorter period is counted in overruns, so that the guest still gets to run.
const SHORTEST_PERIOD: u64 = 100 * MICROSECOND;
const MAX_TIMERS: u64 = 1 << 16;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Notification {
    pub signal: Signal,
    pub value: u64,
    /// `None` for any thread.
    pub thread: Option<Pid>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Timer {
    clock: GuestClock,
    /// The clock that it runs on, and the reading at which it is due.
    due: Option<(GuestClock, u64)>,
    period: u64,
    notification: Option<Notification>,
    /// That of the signal last delivered.
    pub overrun: u32,
}

impl Timer {
    pub fn new(clock: GuestClock, notification: Option<Notification>) -> Self {
        Self { clock, due: None, period: 0, notification, overrun: 0 }
    }

    fn to_stored(self) -> stored::Timer {
        let Self { clock, due, period, notification, overrun } = self;
        let notification = notification.map(|it| (it.signal.number(), it.value, it.thread));
        stored::Timer {
            clock: clock.into(),
            due: due.map(|(clock, at)| (clock.into(), at)),
            period,
            notification,
            overrun,
        }
    }

    fn from_stored(record: &stored::Timer) -> Result<Self> {
        let stored::Timer { clock, due, period, notification, overrun } = *record;
        let notification = notification.map(|(number, value, thread)| {
            Signal::new(number.into()).map(|signal| Notification { signal, value, thread })
        });
        let due = due.map(|(clock, at)| (clock.into(), at));
        Ok(Self { clock: clock.into(), due, period, notification: notification.transpose()?, overrun })
    }

    /// The time until it is next due, and its period.
    pub fn setting(&self, process: &Process) -> (u64, u64) {
        let left = self.due.and_then(|(clock, due)| Some((due, clock.read_in(process)?))).map(|(due, now)| {
            match (due.checked_sub(now), self.period) {
                (Some(left @ 1..), _) => left,
                // One with a signal to send is about to be seen to.
                (_, 0) => u64::from(self.notification.is_some()),
                (_, period) => period - (now - due) % period,
            }
        });
        (left.unwrap_or(0), self.period)
    }

    /// Arms it, or disarms it if `first` is 0. [`rearm`] must follow.
    pub fn set(&mut self, process: &Process, first: u64, period: u64, absolute: bool) -> Result<()> {
        // Setting the calendar doesn't change a span.
        let is_span = !absolute && self.clock == GuestClock::Host(Clock::Calendar);
        let clock = if is_span { GuestClock::Host(Clock::Monotonic) } else { self.clock };
        let now = clock.read_in(process).ok_or(Errno::ESRCH)?;
        let due = (first > 0).then(|| (clock, if absolute { first } else { now.saturating_add(first) }));
        *self = Self { due, period: if first > 0 { period } else { 0 }, overrun: 0, ..*self };
        Ok(())
    }

    /// Moves it on if it is due, and gives its notification and the number of further times that it was due.
    fn expire(&mut self, now: &mut Readings<'_>) -> Option<(Notification, u32)> {
        let (notification, (clock, due)) = (self.notification?, self.due?);
        let late = now.of(clock)?.checked_sub(due)?;
        let missed = late.checked_div(self.period);
        self.due = missed.map(|missed| (clock, due.saturating_add((missed + 1).saturating_mul(self.period))));
        Some((notification, missed.unwrap_or(0).min(i32::MAX as u64) as u32))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Timers {
    /// By `ITIMER_*`.
    pub interval: [Timer; 3],
    posix: BTreeMap<u32, Timer>,
    next_id: u32,
}

crate::snapshot::saved_by_serde!(Timers);

impl Default for Timers {
    fn default() -> Self {
        let timer = |clock, signal| Timer::new(clock, Some(Notification { signal, value: 0, thread: None }));
        let interval = [
            timer(GuestClock::Host(Clock::Monotonic), Signal::SIGALRM),
            timer(GuestClock::User, Signal::SIGVTALRM),
            timer(GuestClock::Process, Signal::SIGPROF),
        ];
        Self { interval, posix: BTreeMap::new(), next_id: 0 }
    }
}

impl Timers {
    pub fn to_stored(&self) -> stored::Timers {
        let posix = self.posix.iter().map(|(id, timer)| (*id, timer.to_stored())).collect();
        stored::Timers { interval: self.interval.map(Timer::to_stored), posix, next_id: self.next_id }
    }

    pub fn from_stored(record: &stored::Timers) -> Result<Self> {
        let [real, user, profile] = record.interval.each_ref().map(Timer::from_stored);
        let posix =
            record.posix.iter().map(|(id, timer)| Ok((*id, Timer::from_stored(timer)?))).collect::<Result<_>>()?;
        Ok(Self { interval: [real?, user?, profile?], posix, next_id: record.next_id % i32::MAX as u32 })
    }

    /// Adds the timer that `make` gives for the next free ID.
    pub fn create(&mut self, process: &Process, make: impl FnOnce(u32) -> Result<Timer>) -> Result<()> {
        ensure!((self.posix.len() as u64) < process.limits.soft(RLIMIT_SIGPENDING).min(MAX_TIMERS), EAGAIN);
        loop {
            let id = self.next_id;
            self.next_id = (id + 1) % i32::MAX as u32;
            if let Entry::Vacant(entry) = self.posix.entry(id) {
                entry.insert(make(id)?);
                return Ok(());
            }
        }
    }

    pub fn get(&mut self, id: u32) -> Result<&mut Timer> {
        self.posix.get_mut(&id).ok_or(Errno::EINVAL)
    }

    pub fn delete(&mut self, id: u32) -> Result<()> {
        self.posix.remove(&id).map(drop).ok_or(Errno::EINVAL)
    }

    /// For a new program, which keeps the interval timers alone.
    pub fn delete_all(&mut self, process: &Process) {
        if !core::mem::take(&mut self.posix).is_empty() {
            process.pending.retain(|info| info.code != SI_TIMER);
        }
    }

    pub fn note_delivery(&mut self, id: u32, overrun: u32) {
        self.posix.entry(id).and_modify(|timer| timer.overrun = overrun);
    }

    fn expire(&mut self, process: &Process) {
        let now = &mut Readings::new(process);
        for (notification, _) in self.interval.iter_mut().filter_map(|timer| timer.expire(now)) {
            let _ = signal::send(process, None, Info::from_kernel(notification.signal));
        }
        for (id, timer) in &mut self.posix {
            let Some((Notification { signal, value, thread }, overrun)) = timer.expire(now) else { continue };
            if let Ok(thread) = thread.map(|tid| process.thread(tid).ok_or(())).transpose() {
                let _ = signal::send(process, thread.as_deref(), Info::from_timer(signal, *id, overrun, value));
            }
        }
    }
}

/// The times from now at which the host is to ring.
#[derive(Clone, Copy, Default, PartialEq)]
struct Alarms {
    clock: Option<u64>,
    cpu: Option<u64>,
}

/// What the host was last told. Its lock comes before that of any process's timers.
static ALARMS: Mutex<Alarms> = Mutex::new(Alarms { clock: None, cpu: None });

impl Alarms {
    fn include(&mut self, now: &mut Readings<'_>, clock: GuestClock, due: u64, least: u64) {
        let Some(left) = now.of(clock).map(|now| due.saturating_sub(now).max(least)) else { return };
        let (alarm, left) = match clock {
            // The calendar may be set meanwhile.
            GuestClock::Host(Clock::Calendar) => (&mut self.clock, left.min(SECOND)),
            GuestClock::Host(Clock::Monotonic) => (&mut self.clock, left),
            _ => (&mut self.cpu, left),
        };
        *alarm = Some(alarm.map_or(left, |earlier| earlier.min(left)));
    }
}

/// Sets the host's alarms for the timers as they now are.
pub fn rearm() {
    let (mut current, mut alarms) = (ALARMS.lock(), Alarms::default());
    for process in Process::all_hosted() {
        let (timers, now) = (process.timers.lock(), &mut Readings::new(&process));
        for timer in timers.interval.iter().chain(timers.posix.values()).filter(|timer| timer.notification.is_some()) {
            let least = if timer.period > 0 { SHORTEST_PERIOD } else { 1 };
            timer.due.inspect(|(clock, due)| alarms.include(now, *clock, *due, least));
        }
        let limit = process.limits.soft(RLIMIT_CPU);
        if limit != UNLIMITED {
            alarms.include(now, GuestClock::Process, limit.saturating_mul(SECOND), 1);
        }
    }
    let set = |old: Option<u64>, new: Option<u64>, change: fn(u64) -> Change<'static>| {
        if old.or(new).is_some() {
            let _ = host::change(&host::start().process, &change(new.unwrap_or(0)));
        }
    };
    set(current.clock, alarms.clock, Change::Alarm);
    set(current.cpu, alarms.cpu, Change::CpuAlarm);
    *current = alarms;
}

/// Sends the signals of the timers that are due.
pub fn expire_timers() {
    if *ALARMS.lock() == Alarms::default() {
        return;
    }
    for process in Process::all_hosted() {
        process.timers.lock().expire(&process);
        enforce_cpu_limit(&process);
    }
    rearm();
}

/// As on Linux, the soft limit rises by a second with each SIGXCPU.
fn enforce_cpu_limit(process: &Process) {
    let Limit { soft, hard } = process.limits.get(RLIMIT_CPU);
    let used = (soft != UNLIMITED).then(|| GuestClock::Process.read_in(process)).flatten();
    if let Some(seconds) = used.map(|used| used / SECOND).filter(|seconds| *seconds >= soft) {
        process.limits.set(RLIMIT_CPU, Limit { soft: hard.min(soft + 1), hard });
        let signal = if seconds >= hard { Signal::SIGKILL } else { Signal::SIGXCPU };
        let _ = signal::send(process, None, Info::from_kernel(signal));
    }
}
