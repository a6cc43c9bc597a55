//! Objects that a picoprocess can use but not make.

use super::policy::own_path;
use super::reply::Reply;
use linux_common::protocol::Object;
use pal_abi::{Clock, FileEvents, SystemInfo, TimerSetting};
use rustix::event::{EventfdFlags, epoll, eventfd};
use rustix::fs::{MemfdFlags, inotify, memfd_create};
use rustix::io::Result;
use rustix::time::{TimerfdClockId, TimerfdFlags, Timespec, timerfd_create, timerfd_gettime};
use std::os::fd::OwnedFd;

pub fn create(object: Object) -> Result<Reply> {
    match object {
        Object::Counter => eventfd(0, EventfdFlags::CLOEXEC),
        Object::Semaphore => eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE),
        Object::Timer(Clock::Calendar) => timerfd_create(TimerfdClockId::Realtime, TimerfdFlags::CLOEXEC),
        Object::Timer(Clock::Monotonic) => timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC),
        Object::ReadinessSet => epoll::create(epoll::CreateFlags::CLOEXEC),
        Object::FileWatcher => inotify::init(inotify::CreateFlags::CLOEXEC),
        Object::Memory => memfd_create(c"guest", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING),
    }
    .map(Reply::fd)
}

pub fn timer_setting(timer: &OwnedFd) -> Result<Reply> {
    let nanoseconds =
        |time: Timespec| (time.tv_sec as u64).saturating_mul(1_000_000_000).saturating_add(time.tv_nsec as u64);
    let setting = timerfd_gettime(timer)?;
    Reply::encoded(&TimerSetting {
        first: nanoseconds(setting.it_value),
        period: nanoseconds(setting.it_interval),
        absolute: false,
    })
}

/// The bits of `FileEvents` are inotify's.
pub fn watch_file(watcher: &OwnedFd, file: &OwnedFd, events: FileEvents) -> Result<Reply> {
    let events = inotify::WatchFlags::from_bits_retain(events.intersection(FileEvents::all()).bits());
    inotify::add_watch(watcher, own_path(file), events).map(|watch| Reply::value(watch as u64))
}

pub fn unwatch_file(watcher: &OwnedFd, watch: i32) -> Result<Reply> {
    inotify::remove_watch(watcher, watch).map(Reply::done)
}

pub fn system() -> Result<Reply> {
    let info = rustix::system::sysinfo();
    let bytes = |units: u64| units.saturating_mul(info.mem_unit.into());
    Reply::encoded(&SystemInfo {
        total_memory: bytes(info.totalram),
        free_memory: bytes(info.freeram),
        load: info.loads,
    })
}
