//! eventfd and timerfd.

use crate::errno::{Errno, Result, ensure};
use crate::file::{Fd, OpenFlags};
use crate::guest::GuestPtr;
use crate::io::counter::Counter;
use crate::io::timer::Timer;
use crate::syscall::{Flags, linux_flags};
use crate::task::Task;
use crate::time::TimerSpec;
use linux_raw_sys::general::{
    CAP_WAKE_ALARM, CLOCK_BOOTTIME, CLOCK_BOOTTIME_ALARM, CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_REALTIME_ALARM,
};
use pal_abi::{Clock, TimerSetting};

linux_flags! {
    pub struct CounterFlags: u32 { EFD_SEMAPHORE, EFD_NONBLOCK, EFD_CLOEXEC }
    pub struct TimerFlags: u32 { TFD_NONBLOCK, TFD_CLOEXEC }
    pub struct Arming: u32 { TFD_TIMER_ABSTIME, TFD_TIMER_CANCEL_ON_SET }
}

pub fn eventfd(task: &Task, initial: u32) -> Result<Fd> {
    eventfd2(task, initial, CounterFlags::empty())
}

pub fn eventfd2(task: &Task, initial: u32, flags: CounterFlags) -> Result<Fd> {
    let mode = OpenFlags::from_bits_retain(flags.known()?.bits()) & OpenFlags::O_NONBLOCK;
    let file = Counter::open(initial.into(), flags.contains(CounterFlags::EFD_SEMAPHORE), mode)?;
    task.install(file, flags.contains(CounterFlags::EFD_CLOEXEC))
}

pub fn timerfd_create(task: &Task, clock: u32, flags: TimerFlags) -> Result<Fd> {
    let mode = OpenFlags::from_bits_retain(flags.known()?.bits()) & OpenFlags::O_NONBLOCK;
    let is_alarm = matches!(clock, CLOCK_REALTIME_ALARM | CLOCK_BOOTTIME_ALARM);
    ensure!(!is_alarm || task.credentials.can(CAP_WAKE_ALARM), EPERM);
    let clock = match clock {
        CLOCK_REALTIME | CLOCK_REALTIME_ALARM => Clock::Calendar,
        CLOCK_MONOTONIC | CLOCK_BOOTTIME | CLOCK_BOOTTIME_ALARM => Clock::Monotonic,
        _ => return Err(Errno::EINVAL),
    };
    task.install(Timer::open(clock, mode)?, flags.contains(TimerFlags::TFD_CLOEXEC))
}

fn to_guest(setting: TimerSetting) -> TimerSpec {
    TimerSpec { period: setting.period.into(), first: setting.first.into() }
}

pub fn timerfd_settime(
    task: &Task,
    fd: Fd,
    how: Arming,
    new: GuestPtr<TimerSpec>,
    old: GuestPtr<TimerSpec>,
) -> Result<()> {
    let TimerSpec { period, first } = new.read()?;
    let absolute = how.known()?.contains(Arming::TFD_TIMER_ABSTIME);
    let setting = TimerSetting { first: first.nanoseconds()?, period: period.nanoseconds()?, absolute };
    let file = task.files.get(fd)?;
    old.write_optional(&to_guest(file.downcast::<Timer>().ok_or(Errno::EINVAL)?.set(task, setting)?))
}

pub fn timerfd_gettime(task: &Task, fd: Fd, out: GuestPtr<TimerSpec>) -> Result<()> {
    out.write(&to_guest(task.files.get(fd)?.downcast::<Timer>().ok_or(Errno::EINVAL)?.setting(task)?))
}
