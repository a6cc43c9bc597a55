//! epoll.

use super::poll::{deadline, interest, milliseconds};
use crate::errno::{Errno, Result, ensure};
use crate::file::{Fd, OpenFlags, Pollable};
use crate::guest::{GuestPtr, sink};
use crate::io::epoll::{Epoll, Interest};
use crate::signal::SignalSet;
use crate::task::Task;
use crate::time::Timespec;
use alloc::sync::Arc;
use linux_raw_sys::general::*;
use pal_abi::{Deadline, ReadyEvent, WatchAction, WatchFlags};

/// `struct epoll_event`, which is laid out as the host's record is.
type Event = ReadyEvent;

const OPTIONS: [(u32, WatchFlags); 3] =
    [(EPOLLET, WatchFlags::EDGE), (EPOLLONESHOT, WatchFlags::ONCE), (EPOLLEXCLUSIVE, WatchFlags::EXCLUSIVE)];
const ALLOWED_IF_EXCLUSIVE: u32 = EPOLLIN | EPOLLOUT | EPOLLERR | EPOLLHUP | EPOLLWAKEUP | EPOLLET | EPOLLEXCLUSIVE;

pub fn epoll_create(task: &Task, size: i32) -> Result<Fd> {
    ensure!(size > 0, EINVAL);
    epoll_create1(task, OpenFlags::empty())
}

pub fn epoll_create1(task: &Task, flags: OpenFlags) -> Result<Fd> {
    ensure!(OpenFlags::O_CLOEXEC.contains(flags), EINVAL);
    task.install(Epoll::open()?, !flags.is_empty())
}

pub fn epoll_ctl(task: &Task, epoll: Fd, operation: u32, fd: Fd, event: GuestPtr<Event>) -> Result<()> {
    let event = if operation == EPOLL_CTL_DEL { None } else { Some(event.read()?) };
    let (bits, data) = event.map_or((0, 0), |Event { readiness, key }| (readiness.bits(), key));
    let (epoll, file) = (task.files.get(epoll)?, task.files.get(fd)?);
    ensure!(!matches!(file.ops().pollable(task), Pollable::Always), EPERM);
    ensure!(!Arc::ptr_eq(&epoll, &file), EINVAL);
    let action = match operation {
        EPOLL_CTL_ADD => WatchAction::Add,
        EPOLL_CTL_MOD => WatchAction::Modify,
        EPOLL_CTL_DEL => WatchAction::Remove,
        _ => return Err(Errno::EINVAL),
    };
    if bits & EPOLLEXCLUSIVE != 0 {
        ensure!(action == WatchAction::Add && bits & !ALLOWED_IF_EXCLUSIVE == 0, EINVAL);
        ensure!(file.downcast::<Epoll>().is_none(), EINVAL);
    }
    let flags = OPTIONS.iter().filter(|(bit, _)| bits & bit != 0).map(|(_, flag)| *flag).collect();
    let wanted = Interest { events: interest(bits), flags, data };
    epoll.downcast::<Epoll>().ok_or(Errno::EINVAL)?.control(task, action, fd, &file, wanted)
}

#[inline(always)]
fn wait_until(task: &Task, epoll: Fd, events: GuestPtr<Event>, room: i32, deadline: Deadline) -> Result<usize> {
    let file = task.files.get(epoll)?;
    ensure!(room > 0 && room as usize <= i32::MAX as usize / size_of::<Event>(), EINVAL);
    let buffer = sink(events.address(), room as usize * size_of::<Event>())?;
    let epoll = file.downcast::<Epoll>().ok_or(Errno::EINVAL)?;
    epoll.wait(task, &file, buffer, deadline).map_err(Errno::ignoring_sa_restart)
}

#[inline(always)]
pub fn epoll_wait(task: &Task, epoll: Fd, events: GuestPtr<Event>, room: i32, timeout: i32) -> Result<usize> {
    wait_until(task, epoll, events, room, deadline(task, milliseconds(timeout)))
}

pub fn epoll_pwait(
    task: &Task,
    epoll: Fd,
    events: GuestPtr<Event>,
    room: i32,
    timeout: i32,
    mask: GuestPtr<SignalSet>,
    mask_size: usize,
) -> Result<usize> {
    task.use_temporary_mask(mask, mask_size)?;
    epoll_wait(task, epoll, events, room, timeout)
}

pub fn epoll_pwait2(
    task: &Task,
    epoll: Fd,
    events: GuestPtr<Event>,
    room: i32,
    timeout: GuestPtr<Timespec>,
    mask: GuestPtr<SignalSet>,
    mask_size: usize,
) -> Result<usize> {
    let deadline = task.deadline_of(timeout)?;
    task.use_temporary_mask(mask, mask_size)?;
    wait_until(task, epoll, events, room, deadline)
}
