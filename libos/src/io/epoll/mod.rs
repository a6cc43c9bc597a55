//! epoll.
//!
//! Where the host has readiness sets, its streams go in one, keyed by the guest's own data: a wait is then a single
//! read into the guest's buffer, and the set is shared across fork. Every other file is one of the epoll's *own*
//! members, which [`own`] keeps.
//!
//! Lock order: `NESTING`, `members`, a member's state, a watched file's queue, `candidates`, the epoll's queue.

mod checkpoint;
mod member;
mod own;

use super::waiter::{Waiter, has_passed};
use crate::errno::{Errno, Result, ensure};
use crate::file::{Fd, File, FileOps, OpenFlags, Pollable};
use crate::guest::sink_part;
use crate::host::{self, pal};
use crate::snapshot::{saved_by_serde, saved_fields};
use crate::sync::Mutex;
use crate::task::{Carrier, Task};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use own::OwnMembers;
use pal_abi::{
    Capabilities, Change, Deadline, Device, Handle, Metadata, Readiness, ReadyEvent, Sink, Transfer, TransferFlags,
    Uri, Watch, WatchAction, WatchFlags, Whence,
};
use zerocopy::{FromZeros, IntoBytes};

const EVENT_SIZE: usize = size_of::<ReadyEvent>();
/// The most events that one wait takes from the host, when they have to pass through the libOS.
const MAX_MERGED_EVENTS: usize = 1024;

/// Held while one epoll joins another, so that two such steps can't make a loop between them.
static NESTING: Mutex<()> = Mutex::new(());

/// What the guest wants to hear of a member.
#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct Interest {
    pub events: Readiness,
    pub flags: WatchFlags,
    pub data: u64,
}

impl Interest {
    /// Whether a second stream must be watched, which a member of the host's set can't have.
    fn needs_outlet_of(&self, file: &File) -> bool {
        self.events.contains(Readiness::WRITE) && file.ops().outlet().is_some()
    }
}

#[derive(Default)]
pub struct Epoll {
    host_set: Option<Handle>,
    own: OwnMembers,
    /// Threads that wait in the host's set alone, and must start over when there is an own member.
    in_host: Mutex<Vec<Arc<Carrier>>>,
    host_goes_first: AtomicBool,
}

saved_by_serde!(Interest);
saved_fields!(Epoll { host_set, own } skip { in_host, host_goes_first });

/// A set knows its members by their handles, which only a copy of the picoprocess keeps.
pub(super) fn uses_host_sets() -> bool {
    host::has(Capabilities::READINESS_SETS | Capabilities::COPY_ON_WRITE)
}

impl Epoll {
    pub fn open() -> Result<Arc<File>> {
        let host_set = uses_host_sets().then(|| host::open(&Uri::Device(Device::ReadinessSet)));
        let epoll = Self { host_set: host_set.transpose()?, ..Self::default() };
        Ok(File::new(epoll, OpenFlags::O_RDWR, None))
    }

    /// epoll_ctl. A member is a descriptor number and a file together.
    pub fn control(&self, task: &Task, action: WatchAction, fd: Fd, file: &Arc<File>, wanted: Interest) -> Result<()> {
        if let Some(inner) = file.downcast::<Self>() {
            // The host reports on the inner epoll's set, and an own member on the rest of it.
            let _nesting = NESTING.lock();
            ensure!(action != WatchAction::Add || self.own.can_nest(&inner.own), ELOOP);
            if let Some(stream) = &inner.host_set {
                self.control_host(action, fd, file, stream, wanted)?;
            }
            return self.control_own(action, fd, file, wanted);
        }
        // The host's set knows nothing of an outlet, so a member that comes to need one moves.
        if action == WatchAction::Modify && wanted.needs_outlet_of(file) && !self.own.contains(fd, file) {
            self.control(task, WatchAction::Remove, fd, file, wanted)?;
            return self.control_own(WatchAction::Add, fd, file, wanted);
        }
        let is_own = self.own.contains(fd, file) || action == WatchAction::Add && wanted.needs_outlet_of(file);
        match file.ops().pollable(task) {
            Pollable::Host(stream) if self.host_set.is_some() && !is_own => {
                self.control_host(action, fd, file, stream, wanted)
            }
            _ => self.control_own(action, fd, file, wanted),
        }
    }

    fn control_host(&self, action: WatchAction, fd: Fd, file: &File, stream: &Handle, wanted: Interest) -> Result<()> {
        let set = self.host_set.as_ref().ok_or(Errno::EINVAL)?;
        file.with_stream_as(fd, stream, |stream| {
            let watch = Watch { action, stream, interest: wanted.events, flags: wanted.flags, key: wanted.data };
            host::change(set, &Change::Watch(watch)).map(drop)
        })
    }

    fn control_own(&self, action: WatchAction, fd: Fd, file: &Arc<File>, wanted: Interest) -> Result<()> {
        self.own.control(action, fd, file, wanted)?;
        self.in_host.lock().iter().for_each(|carrier| carrier.interrupt());
        Ok(())
    }

    /// epoll_wait: fills `buffer` with events, and gives their number; 0 at the deadline.
    #[inline(always)]
    pub fn wait(&self, task: &Task, file: &Arc<File>, buffer: Sink<'_>, deadline: Deadline) -> Result<usize> {
        if let Some(set) = &self.host_set
            && self.own.is_empty()
            && let Some(count) = self.wait_in_host(task, set, &buffer, deadline)?
        {
            return Ok(count);
        }
        let events = self.wait_for_both(task, file, buffer.parts().1 / EVENT_SIZE, deadline)?;
        file.note_read(Ok(events.len()));
        crate::guest::copy(&buffer, events.as_bytes().into()).map(|_| events.len())
    }

    /// Gives `None` if an own member joins meanwhile.
    #[inline(always)]
    fn wait_in_host(&self, task: &Task, set: &Handle, buffer: &Sink<'_>, deadline: Deadline) -> Result<Option<usize>> {
        if deadline == Deadline::NOW {
            return Ok(Some(read_set(set, sink_part(buffer, 0, usize::MAX), deadline)?));
        }
        let carrier = &task.thread.carrier;
        // Only another thread can add a member meanwhile.
        let has_company = !task.is_only_task();
        if has_company {
            self.in_host.lock().push(carrier.clone());
        }
        let outcome = task.wait_in_host(
            #[inline(always)]
            || match self.own.is_empty() {
                true => read_set(set, sink_part(buffer, 0, usize::MAX), deadline).map(Some),
                false => Ok(None),
            },
        );
        if has_company {
            self.in_host.lock().retain(|other| !Arc::ptr_eq(other, carrier));
        }
        outcome
    }

    fn wait_for_both(&self, task: &Task, file: &Arc<File>, room: usize, deadline: Deadline) -> Result<Vec<ReadyEvent>> {
        loop {
            let mut waiter = Waiter::new(task);
            waiter.watch_queue(self.own.queue());
            // The two kinds take turns to go first, so that neither starves when the guest's buffer is small.
            let host_first = self.host_goes_first.fetch_not(Relaxed);
            let mut events = self.host_events(if host_first { room } else { 0 })?;
            let own = self.own.scan(self, &mut waiter, Some(room - events.len()))?;
            if !host_first {
                events = self.host_events(room - own.len())?;
            }
            for report in own {
                // Both halves of an inner epoll may be ready.
                if !(report.is_epoll && events.iter().any(|event| event.as_bytes() == report.event.as_bytes())) {
                    events.push(report.event);
                }
            }
            if !events.is_empty() || has_passed(deadline) {
                return Ok(events);
            }
            if let Some(set) = &self.host_set {
                waiter.watch_stream(file, set, Readiness::READ)?;
            }
            waiter.sleep(deadline)?;
        }
    }

    fn host_events(&self, room: usize) -> Result<Vec<ReadyEvent>> {
        let Some(set) = self.host_set.as_ref().filter(|_| room > 0) else { return Ok(Vec::new()) };
        let mut events = alloc::vec![ReadyEvent::new_zeroed(); room.min(MAX_MERGED_EVENTS)];
        let count = read_set(set, events.as_mut_bytes().into(), Deadline::NOW)?;
        events.truncate(count);
        Ok(events)
    }

    /// Whether an own member has something to report. If none has, `waiter` will wake when that may have changed.
    pub(super) fn own_readiness(&self, waiter: &mut Waiter<'_>) -> Result<Readiness> {
        waiter.watch_queue(self.own.queue());
        Ok(if self.own.scan(self, waiter, None)?.is_empty() { Readiness::empty() } else { Readiness::READ })
    }
}

#[inline(always)]
fn read_set(set: &Handle, buffer: Sink<'_>, deadline: Deadline) -> pal_abi::Result<usize> {
    let flags = if deadline == Deadline::NOW { TransferFlags::empty() } else { TransferFlags::INTERRUPTIBLE };
    let how = Transfer { deadline, ..Transfer::next(flags) };
    Ok(pal().stream_read(set, &how, [buffer].as_slice().into())? / EVENT_SIZE)
}

impl FileOps for Epoll {
    fn seek(&self, _task: &Task, _whence: Whence, _offset: i64) -> Result<u64> {
        Ok(0)
    }

    fn metadata(&self, _task: &Task, _file: &File) -> Result<Metadata> {
        Ok(super::anonymous_metadata())
    }

    fn describe(&self) -> Vec<u8> {
        b"anon_inode:[eventpoll]".into()
    }

    /// The own members are left to [`Epoll::own_readiness`].
    fn pollable(&self, _task: &Task) -> Pollable<'_> {
        self.host_set.as_ref().map_or(Pollable::Local(Readiness::empty(), self.own.queue()), Pollable::Host)
    }
}
