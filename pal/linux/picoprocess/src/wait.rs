//! Waiting for streams and processes.

use crate::handle::{self, Kind};
use crate::{clock, events, interruptible, scratch, thread};
use linux_common::arguments;
use linux_common::sys::{self, Errno, Fd, PREEMPTED};
use linux_raw_sys::errno::EINTR;
use linux_raw_sys::general::*;
use pal_abi::{Error, Handle, Readiness, ReadyEvent, Result, Sink, Wait, WaitItem, Watch, WatchAction, WatchFlags};

// The bits of `Readiness` are those of `poll` and `epoll`.

pub fn stream_event(stream: &Handle, interest: Readiness) -> Result<Handle> {
    let interest = u64::from(interest.intersection(Readiness::all()).bits());
    Ok(handle::new(Kind::StreamEvent, interest << 32 | handle::fd(stream)? as u64, None))
}

/// Whether a stream is ready for any of `interest` now.
pub fn is_ready(stream: &Handle, interest: Readiness) -> bool {
    stream_event(stream, interest).is_ok_and(|event| {
        let mut items = [WaitItem::new(&event)];
        let _ = poll(&mut items, &Wait { deadline: pal_abi::Deadline::NOW, interruptible: false });
        items[0].outcome.intersects(interest)
    })
}

#[inline]
pub fn any(items: &mut [WaitItem<'_>], wait: &Wait) -> Result<usize> {
    if let [item] = items
        && let Some(result) = events::wait(item.object, item.expected, wait)
    {
        item.outcome = if result.is_ok() { Readiness::READ } else { Readiness::empty() };
        return result.map(|()| 1);
    }
    poll(items, wait)
}

#[inline(never)]
fn poll(items: &mut [WaitItem<'_>], wait: &Wait) -> Result<usize> {
    // The items are read while the array is filled, and written afterwards.
    let items = core::cell::RefCell::new(items);
    let count = items.borrow().len();
    let entries = (0..count).map_while(|index| entry(items.borrow()[index].object));
    scratch::with(count, entries, |entries| {
        if entries.len() < count {
            return Err(Error::BadHandle);
        }
        // SAFETY: the kernel writes to the entries and the time.
        let ready = unsafe { until(wait, __NR_ppoll, |time| arguments![entries.as_mut_ptr(), count, time]) };
        for (item, entry) in items.borrow_mut().iter_mut().zip(entries) {
            item.outcome = match entry.revents as u32 {
                0 => Readiness::empty(),
                _ if !handle::is(item.object, Kind::StreamEvent) => Readiness::READ,
                POLLNVAL => Readiness::ERROR,
                events => Readiness::from_bits_truncate(events),
            };
        }
        Some(ready?).filter(|&ready| ready > 0).ok_or(Error::TimedOut)
    })?
}

fn entry(object: &Handle) -> Option<pollfd> {
    let (fd, events) = match handle::parts(object).ok()? {
        (Kind::StreamEvent, content) => (content as Fd, (content >> 32) as i16),
        (Kind::Process | Kind::Stream, content) => (content as Fd, POLLIN as i16),
        // The kernel skips a negative descriptor, and this process hasn't ended.
        (Kind::ThisProcess, _) => (-1, 0),
        _ => return None,
    };
    Some(pollfd { fd, events, revents: 0 })
}

/// Gives the number of bytes of records.
#[inline(always)]
pub fn read_set(set: Fd, buffers: &[Sink<'_>], wait: &Wait) -> Result<usize> {
    let [buffer] = buffers else { return Err(Error::Invalid) };
    let (address, len) = buffer.parts();
    let room = (len / size_of::<ReadyEvent>()).min(i32::MAX as usize / size_of::<ReadyEvent>());
    // SAFETY: the kernel writes within the sink.
    let count = unsafe { until(wait, __NR_epoll_pwait2, |time| arguments![set, address, room, time]) }?;
    Ok(count * size_of::<ReadyEvent>())
}

#[inline]
pub fn change_set(set: Fd, watch: &Watch<'_>) -> Result<()> {
    let action = match watch.action {
        WatchAction::Add => EPOLL_CTL_ADD,
        WatchAction::Modify => EPOLL_CTL_MOD,
        WatchAction::Remove => EPOLL_CTL_DEL,
    };
    let option = |ours, hosts| if watch.flags.contains(ours) { hosts } else { 0 };
    let options = option(WatchFlags::EDGE, EPOLLET)
        | option(WatchFlags::ONCE, EPOLLONESHOT)
        | option(WatchFlags::EXCLUSIVE, EPOLLEXCLUSIVE);
    let event = epoll_event { events: watch.interest.bits() | options, data: watch.key };
    let member = handle::fd(watch.stream)?;
    // SAFETY: the kernel only reads.
    unsafe { linux_common::syscall!(__NR_epoll_ctl, set, action, member, &raw const event) }?;
    Ok(())
}

/// Makes a host call that takes a span of time and gives a count, until that is non-zero or the wait is over.
///
/// # Safety
/// The call must be sound with what `arguments` gives.
#[inline(always)]
unsafe fn until(
    wait: &Wait,
    number: u32,
    mut arguments: impl FnMut(*mut __kernel_timespec) -> [usize; 6],
) -> Result<usize> {
    let mut attempt = |interruptible, span: Option<u64>| -> sys::Result<usize> {
        let mut time = span.map(clock::timespec);
        let time = time.as_mut().map_or(core::ptr::null_mut(), core::ptr::from_mut);
        // SAFETY: the caller's promise.
        unsafe { interruptible::call_once(interruptible, number, arguments(time)) }
    };
    loop {
        let span = clock::remaining(wait.deadline)?;
        let is_over = span == Some(0);
        // What is ready wins over an interrupt, so look once more without waiting.
        let is_interrupted = wait.interruptible && thread::wants_attention();
        let may_wait = !is_over && !is_interrupted;
        match attempt(wait.interruptible && may_wait, if may_wait { span } else { Some(0) }) {
            Ok(0) if is_over => return Ok(0),
            Ok(0) if is_interrupted => return Err(Error::Interrupted),
            Ok(0) | Err(Errno(EINTR | PREEMPTED)) => {}
            result => return Ok(result?),
        }
    }
}
