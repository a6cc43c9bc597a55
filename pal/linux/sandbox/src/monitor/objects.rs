//! Objects that a picoprocess can use but not make.

use super::Accounts;
use super::policy::own_path;
use super::reply::Reply;
use crate::limits::Note;
use linux_common::protocol::Object;
use pal_abi::{Clock, FileEvents, SystemInfo, TimerSetting};
use rustix::event::{EventfdFlags, epoll, eventfd};
use rustix::fs::{self, MemfdFlags, Mode, OFlags, inotify, memfd_create};
use rustix::io::Result;
use rustix::time::{TimerfdClockId, TimerfdFlags, Timespec, timerfd_create, timerfd_gettime};
use std::os::fd::OwnedFd;

fn memory_file(accounts: &Accounts) -> Result<OwnedFd> {
    let file = memfd_create(c"guest", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    if !accounts.counts(Note::Memfd) {
        return Ok(file);
    }
    // The kernel doesn't count the first descriptor as an opening, so the warden would take the file for unused.
    let opened = fs::openat(fs::CWD, own_path(&file), OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
    accounts.enter(Note::Memfd, &opened).map(|()| opened)
}

pub fn create(accounts: &Accounts, object: Object) -> Result<Reply> {
    match object {
        Object::Counter => eventfd(0, EventfdFlags::CLOEXEC),
        Object::Semaphore => eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE),
        Object::Timer(Clock::Calendar) => timerfd_create(TimerfdClockId::Realtime, TimerfdFlags::CLOEXEC),
        Object::Timer(Clock::Monotonic) => timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC),
        Object::ReadinessSet => epoll::create(epoll::CreateFlags::CLOEXEC),
        Object::FileWatcher => inotify::init(inotify::CreateFlags::CLOEXEC),
        Object::Memory => memory_file(accounts),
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

/// Runtimes size their heaps by this, so it shows no more memory than the sandbox may use.
pub fn system(limit: Option<u64>) -> Result<Reply> {
    let info = rustix::system::sysinfo();
    let bytes = |units: u64| units.saturating_mul(info.mem_unit.into()).min(limit.unwrap_or(u64::MAX));
    Reply::encoded(&SystemInfo {
        total_memory: bytes(info.totalram),
        free_memory: bytes(info.freeram),
        load: info.loads,
    })
}
