//! timerfd: a timer of the host's, or else an expiry in a cell, which each reader compares with the clock.

use super::keeper::Keeper;
use super::poll::retry;
use super::stream::read_host;
use crate::errno::{Result, ensure};
use crate::file::{File, FileOps, Io, OpenFlags, Pollable};
use crate::guest::Sinks;
use crate::host;
use crate::ipc::cell::{Cell, Value};
use crate::snapshot::saved_fields;
use crate::task::Task;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::{
    Change, Clock, Deadline, Device, Handle, Metadata, Position, Query, Readiness, Sink, TimerSetting, Uri, Whence,
};
use zerocopy::IntoBytes;

// The words of the cell.
/// The first expiry that hasn't been read; 0 for none.
const EXPIRY: usize = 1;
const PERIOD: usize = 2;

pub struct Timer {
    keeper: Keeper,
    clock: Clock,
}

saved_fields!(Timer { keeper, clock });

/// Takes the expiries up to `now`, and gives their number.
fn expire(value: &mut Value, now: u64) -> u64 {
    let Some(late) = now.checked_sub(value[EXPIRY]).filter(|_| value[EXPIRY] != 0) else { return 0 };
    let count = late.checked_div(value[PERIOD]).unwrap_or(0) + 1;
    value[EXPIRY] =
        if value[PERIOD] == 0 { 0 } else { value[EXPIRY].saturating_add(count.saturating_mul(value[PERIOD])) };
    count
}

fn setting_of(mut value: Value, now: u64) -> TimerSetting {
    expire(&mut value, now);
    TimerSetting { first: value[EXPIRY].saturating_sub(now), period: value[PERIOD], absolute: false }
}

impl Timer {
    pub fn open(clock: Clock, flags: OpenFlags) -> Result<Arc<File>> {
        let keeper = if Keeper::can_be_host() {
            let handle = host::open(&Uri::Device(Device::Timer(clock)))?;
            flags.apply_to_new(&handle)?;
            Keeper::Host(handle)
        } else {
            Keeper::Cell(flags.new_cell([0; 3]))
        };
        Ok(File::new(Self { keeper, clock }, flags | OpenFlags::O_RDWR, None))
    }

    pub fn to_stored(&self, task: &Task) -> Result<stored::OpenKind> {
        let (expiry, period) = match &self.keeper {
            Keeper::Cell(cell) => cell.get(task).map(|value| (value[EXPIRY], value[PERIOD]))?,
            Keeper::Host(stream) => self.first_unread(task, stream)?,
        };
        Ok(stored::OpenKind::Timer { is_on_calendar: self.clock == Clock::Calendar, expiry, period })
    }

    /// The first expiry of the host's timer that hasn't been read, and the period.
    fn first_unread(&self, task: &Task, stream: &Handle) -> Result<(u64, u64)> {
        // Asking for the setting brings the count up to date, and the host counts at most one more by itself.
        let (TimerSetting { first, period, .. }, now) = (self.setting(task)?, self.now());
        let count = super::keeper::count_of(stream)?;
        let late = count.saturating_mul(period).max(first.saturating_add(1));
        Ok(match (count, first) {
            (0, 0) => (0, period),
            (0, _) => (now.saturating_add(first), period),
            _ => (now.saturating_add(first).saturating_sub(late).max(1), period),
        })
    }

    pub fn reopen(task: &Task, is_on_calendar: bool, expiry: u64, period: u64, flags: OpenFlags) -> Result<Arc<File>> {
        let file = Self::open(if is_on_calendar { Clock::Calendar } else { Clock::Monotonic }, flags)?;
        file.downcast::<Self>()
            .map(|timer| timer.set(task, TimerSetting { first: expiry, period, absolute: true }))
            .transpose()?;
        Ok(file)
    }

    fn for_host(&self, setting: TimerSetting) -> TimerSetting {
        match host::config().resumption {
            Some(resumption) if setting.absolute && setting.first != 0 && self.clock == Clock::Monotonic => {
                let first = setting.first.saturating_add_signed(resumption.clock_offset.saturating_neg()).max(1);
                TimerSetting { first, ..setting }
            }
            _ => setting,
        }
    }

    fn now(&self) -> u64 {
        host::now(self.clock)
    }

    pub fn setting(&self, task: &Task) -> Result<TimerSetting> {
        let mut setting = TimerSetting::default();
        match &self.keeper {
            Keeper::Host(stream) => host::query(stream, Query::Timer(&mut setting)).map(|_| setting),
            Keeper::Cell(cell) => Ok(setting_of(cell.get(task)?, self.now())),
        }
    }

    /// Gives the old setting.
    pub fn set(&self, task: &Task, new: TimerSetting) -> Result<TimerSetting> {
        let old = Default::default();
        match &self.keeper {
            Keeper::Host(stream) => host::change(stream, &Change::Timer(self.for_host(new), &old)).map(|_| old.get()),
            Keeper::Cell(cell) => cell.update(task, |value| {
                let (now, old) = (self.now(), *value);
                value[EXPIRY] = if new.absolute || new.first == 0 { new.first } else { now.saturating_add(new.first) };
                value[PERIOD] = new.period;
                Ok(setting_of(old, now))
            }),
        }
    }
}

impl FileOps for Timer {
    fn read(&self, io: Io<'_>, buffers: &[Sink<'_>]) -> Result<usize> {
        ensure!(io.position == Position::Next, ESPIPE);
        ensure!(buffers.total() >= size_of::<u64>(), EINVAL);
        let take = |value: &mut Value| {
            let count = expire(value, self.now());
            ensure!(count > 0, EAGAIN);
            Ok(count)
        };
        match &self.keeper {
            Keeper::Host(stream) => read_host(stream, io, buffers),
            Keeper::Cell(cell) => {
                buffers.scatter(0, retry(io, Deadline::NEVER, || cell.update(io.task, take))?.as_bytes())
            }
        }
    }

    fn seek(&self, _task: &Task, _whence: Whence, _offset: i64) -> Result<u64> {
        Ok(0)
    }

    fn metadata(&self, _task: &Task, _file: &File) -> Result<Metadata> {
        Ok(super::anonymous_metadata())
    }

    fn describe(&self) -> Vec<u8> {
        b"anon_inode:[timerfd]".into()
    }

    fn pollable(&self, task: &Task) -> Pollable<'_> {
        let level = |mut value| if expire(&mut value, self.now()) > 0 { Readiness::READ } else { Readiness::empty() };
        self.keeper.pollable(task, |_, _| Readiness::READ, level)
    }

    fn next_event(&self) -> Option<u64> {
        let expiry = Some(self.keeper.cell()?.last_known()[EXPIRY]).filter(|expiry| *expiry != 0)?;
        let left = expiry.saturating_sub(self.now());
        Some(host::now(Clock::Monotonic).saturating_add(left))
    }

    fn host_stream(&self) -> Result<Option<&Handle>> {
        Ok(self.keeper.stream())
    }

    fn description(&self) -> Option<&Cell> {
        self.keeper.cell()
    }
}
