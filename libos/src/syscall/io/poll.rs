//! poll and select.

use super::descriptor::descriptor_limit;
use crate::errno::{Errno, Result, ensure};
use crate::file::Fd;
use crate::guest::GuestPtr;
use crate::host;
use crate::io::Few;
use crate::io::poll::{Request, wait};
use crate::signal::SignalSet;
use crate::task::Task;
use crate::time::{MILLISECOND, SECOND, SplitTime, Timespec, Timeval};
use alloc::vec;
use linux_raw_sys::general::{POLLNVAL, POLLRDNORM, POLLWRNORM};
use pal_abi::{Clock, Deadline, Readiness};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Bits that mean the same as another.
const SYNONYMS: [(u32, Readiness); 2] = [(POLLRDNORM, Readiness::READ), (POLLWRNORM, Readiness::WRITE)];

/// The sets of select, and what counts for each.
const SELECT_SETS: [Readiness; 3] = [
    Readiness::READ.union(Readiness::HANG_UP).union(Readiness::ERROR),
    Readiness::WRITE.union(Readiness::ERROR),
    Readiness::URGENT,
];

/// `struct pollfd`.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct PollEntry {
    fd: i32,
    events: u16,
    outcome: u16,
}

/// The interest that the bits of poll or epoll stand for.
pub(super) fn interest(events: u32) -> Readiness {
    let synonyms = SYNONYMS.iter().filter(|(bit, _)| events & bit != 0).map(|(_, meaning)| *meaning);
    Readiness::from_bits_truncate(events) | synonyms.collect()
}

/// The deadline of a wait that has a span, or none.
pub(super) fn deadline(task: &Task, span: Option<u64>) -> Deadline {
    span.map_or(Deadline::NEVER, |span| task.deadline_after(span))
}

pub(super) fn milliseconds(timeout: i32) -> Option<u64> {
    u64::try_from(timeout).ok().map(|timeout| timeout * MILLISECOND)
}

/// Linux tells the guest how long is left, unless that memory is read-only.
fn report_time_left<const UNIT: u64>(timeout: GuestPtr<SplitTime<UNIT>>, deadline: Deadline) {
    if deadline != Deadline::NOW && !timeout.is_null() {
        let _ = timeout.write(&deadline.time.saturating_sub(host::now(Clock::Monotonic)).into());
    }
}

pub fn poll(task: &Task, entries: GuestPtr<PollEntry>, count: u32, timeout: i32) -> Result<usize> {
    poll_until(task, entries, count, deadline(task, milliseconds(timeout)))
}

pub fn ppoll(
    task: &Task,
    entries: GuestPtr<PollEntry>,
    count: u32,
    timeout: GuestPtr<Timespec>,
    mask: GuestPtr<SignalSet>,
    mask_size: usize,
) -> Result<usize> {
    let deadline = task.deadline_of(timeout)?;
    task.use_temporary_mask(mask, mask_size)?;
    let outcome = poll_until(task, entries, count, deadline);
    report_time_left(timeout, deadline);
    outcome
}

fn poll_until(task: &Task, pointer: GuestPtr<PollEntry>, count: u32, deadline: Deadline) -> Result<usize> {
    ensure!(u64::from(count) <= descriptor_limit(task), EINVAL);
    let mut entries = pointer.read_array(count as usize)?;
    let (mut requests, mut asking, mut any_closed) = (Few::new(), Few::new(), false);
    for entry in &mut entries {
        entry.outcome = 0;
        match task.files.get(Fd(entry.fd)) {
            Ok(file) => {
                requests
                    .push(Request::new(file, interest(entry.events.into()) | Readiness::ERROR | Readiness::HANG_UP));
                asking.push(entry);
            }
            Err(_) if entry.fd < 0 => {}
            Err(_) => (entry.outcome, any_closed) = (POLLNVAL as u16, true),
        }
    }
    let waited = wait(task, &mut requests, if any_closed { Deadline::NOW } else { deadline });
    for (entry, Request { outcome, .. }) in asking.into_iter().zip(&requests) {
        let synonyms: u32 = SYNONYMS.iter().filter(|(_, meaning)| outcome.contains(*meaning)).map(|(bit, _)| bit).sum();
        let reportable = u32::from(entry.events) | (Readiness::ERROR | Readiness::HANG_UP).bits();
        entry.outcome = ((outcome.bits() | synonyms) & reportable) as u16;
    }
    pointer.write_array(&entries)?;
    waited.map_err(Errno::ignoring_sa_restart)?;
    Ok(entries.iter().filter(|entry| entry.outcome != 0).count())
}

pub fn select(
    task: &Task,
    count: i32,
    read: GuestPtr<u64>,
    write: GuestPtr<u64>,
    urgent: GuestPtr<u64>,
    timeout: GuestPtr<Timeval>,
) -> Result<usize> {
    // Unlike the other calls, select takes a fraction of a second or more.
    let carry = |time: Timeval| {
        let per_second = (SECOND / crate::time::MICROSECOND) as i64;
        let seconds = time.seconds.saturating_add(time.fraction / per_second);
        Timeval { seconds, fraction: time.fraction % per_second }.nanoseconds()
    };
    let deadline = deadline(task, timeout.read_optional()?.map(carry).transpose()?);
    let outcome = select_until(task, count, [read, write, urgent], deadline);
    report_time_left(timeout, deadline);
    outcome
}

/// Takes the signal mask that a pair of its address and size names, for the rest of the call.
pub(super) fn use_indirect_mask(task: &Task, pair: GuestPtr<[usize; 2]>) -> Result<()> {
    pair.read_optional()?.map_or(Ok(()), |[mask, size]| task.use_temporary_mask(GuestPtr::new(mask), size))
}

pub fn pselect6(
    task: &Task,
    count: i32,
    read: GuestPtr<u64>,
    write: GuestPtr<u64>,
    urgent: GuestPtr<u64>,
    timeout: GuestPtr<Timespec>,
    mask: GuestPtr<[usize; 2]>,
) -> Result<usize> {
    let deadline = task.deadline_of(timeout)?;
    use_indirect_mask(task, mask)?;
    let outcome = select_until(task, count, [read, write, urgent], deadline);
    report_time_left(timeout, deadline);
    outcome
}

fn select_until(task: &Task, count: i32, pointers: [GuestPtr<u64>; 3], deadline: Deadline) -> Result<usize> {
    // Programs pass their limit on descriptors, though their sets are smaller.
    let count = usize::try_from(count).map_err(|_| Errno::EINVAL)?.min(task.files.span());
    let words = count.div_ceil(64);
    let read_set = |set: GuestPtr<u64>| if set.is_null() { Ok(vec![0; words]) } else { set.read_array(words) };
    let asked = [read_set(pointers[0])?, read_set(pointers[1])?, read_set(pointers[2])?];
    let sets_of = |fd: usize| asked.each_ref().map(|set| set[fd / 64] >> (fd % 64) & 1 == 1);
    let numbers: Few<_> = (0..count).filter(|fd| sets_of(*fd).contains(&true)).collect();
    let request = |fd: &usize| {
        let interest = SELECT_SETS.into_iter().zip(sets_of(*fd)).filter_map(|(events, is_in)| is_in.then_some(events));
        Ok(Request::new(task.files.get_any(Fd(*fd as i32))?, interest.collect()))
    };
    let mut requests: Few<_> = numbers.iter().map(request).collect::<Result<_>>()?;
    wait(task, &mut requests, deadline).map_err(Errno::ignoring_sa_restart)?;
    let mut total = 0;
    for (index, pointer) in pointers.into_iter().enumerate().filter(|(_, pointer)| !pointer.is_null()) {
        let mut ready = vec![0; words];
        for (fd, request) in numbers.iter().zip(&requests) {
            if sets_of(*fd)[index] && request.outcome.intersects(SELECT_SETS[index]) {
                ready[fd / 64] |= 1 << (fd % 64);
                total += 1;
            }
        }
        pointer.write_array(&ready)?;
    }
    Ok(total)
}
