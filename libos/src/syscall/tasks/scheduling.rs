//! Affinity, scheduling policies and priorities.

use crate::errno::{Errno, Result, ensure};
use crate::guest::{GuestPtr, OutBytes};
use crate::task::{Pid, Scheduling, Task, priorities, remote::Request};
use crate::time::{MILLISECOND, Timespec};
use crate::{coordination, host};
use alloc::vec::Vec;
use libos_protocol::{Call, Selection};
use linux_raw_sys::general::*;
use pal_abi::{CpuSet, Query};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub fn sched_yield(_task: &Task) -> Result<()> {
    Ok(host::pal().thread_yield_execution()?)
}

pub fn getcpu(task: &Task, cpu: GuestPtr<u32>, node: GuestPtr<u32>) -> Result<()> {
    cpu.write_optional(&(task.thread.carrier.with_handle(|thread| host::query(thread, Query::CurrentCpu))? as u32))?;
    node.write_optional(&0)
}

pub fn sched_getaffinity(task: &Task, tid: i32, len: u32, out: GuestPtr<u8>) -> Result<usize> {
    let needed = (host::start().cpu_count.div_ceil(64) as usize * 8).min(size_of::<CpuSet>());
    ensure!(len as usize >= needed && len.is_multiple_of(8), EINVAL);
    let cpus: CpuSet = task.request(tid, Request::Affinity)?;
    OutBytes(out.address()).write(&cpus.0.as_bytes()[..needed]).map(|()| needed)
}

pub fn sched_setaffinity(task: &Task, tid: i32, len: u32, mask: GuestPtr<u8>) -> Result<()> {
    let mut cpus = CpuSet::default();
    crate::guest::read_bytes(mask.address(), &mut cpus.0.as_mut_bytes()[..size_of::<CpuSet>().min(len as usize)])?;
    task.request(tid, Request::SetAffinity(cpus))
}

fn scheduling(task: &Task, tid: i32) -> Result<Scheduling> {
    ensure!(tid >= 0, EINVAL);
    task.request(tid, Request::Scheduling)
}

fn set_policy(task: &Task, tid: i32, policy: Option<(u32, bool)>, priority: GuestPtr<u32>) -> Result<()> {
    ensure!(tid >= 0 && !priority.is_null(), EINVAL);
    task.request(tid, Request::SetPolicy { policy, priority: priority.read()? })
}

pub fn sched_setscheduler(task: &Task, tid: i32, policy: u32, priority: GuestPtr<u32>) -> Result<()> {
    set_policy(task, tid, Some((policy & !SCHED_RESET_ON_FORK, policy & SCHED_RESET_ON_FORK != 0)), priority)
}

pub fn sched_setparam(task: &Task, tid: i32, priority: GuestPtr<u32>) -> Result<()> {
    set_policy(task, tid, None, priority)
}

pub fn sched_getscheduler(task: &Task, tid: i32) -> Result<u32> {
    scheduling(task, tid).map(|own| own.policy | if own.resets_on_fork { SCHED_RESET_ON_FORK } else { 0 })
}

pub fn sched_getparam(task: &Task, tid: i32, out: GuestPtr<u32>) -> Result<()> {
    ensure!(!out.is_null(), EINVAL);
    out.write(&scheduling(task, tid)?.priority)
}

pub fn sched_get_priority_min(_task: &Task, policy: u32) -> Result<u32> {
    if policy == SCHED_DEADLINE { Ok(0) } else { Ok(*priorities(policy)?.start()) }
}

pub fn sched_get_priority_max(_task: &Task, policy: u32) -> Result<u32> {
    if policy == SCHED_DEADLINE { Ok(0) } else { Ok(*priorities(policy)?.end()) }
}

pub fn sched_rr_get_interval(task: &Task, tid: i32, out: GuestPtr<Timespec>) -> Result<()> {
    let milliseconds = match scheduling(task, tid)?.policy {
        SCHED_FIFO => 0,
        SCHED_RR => 100,
        _ => 4,
    };
    out.write(&(milliseconds * MILLISECOND).into())
}

/// The first version of `struct sched_attr`.
#[repr(C)]
#[derive(Default, FromBytes, IntoBytes, Immutable)]
pub struct Attributes {
    size: u32,
    policy: u32,
    flags: u64,
    nice: i32,
    priority: u32,
    deadline_times: [u64; 3],
}

pub fn sched_getattr(task: &Task, tid: i32, out: GuestPtr<Attributes>, size: u32, flags: u32) -> Result<()> {
    const SIZE: u32 = size_of::<Attributes>() as u32;
    ensure!(!out.is_null() && flags == 0 && (SIZE..=4096).contains(&size), EINVAL);
    let Scheduling { policy, priority, nice, resets_on_fork, .. } = scheduling(task, tid)?;
    out.write(&Attributes { size: SIZE, policy, flags: resets_on_fork.into(), nice, priority, ..Attributes::default() })
}

pub fn sched_setattr(task: &Task, tid: i32, attributes: GuestPtr<Attributes>, flags: u32) -> Result<()> {
    ensure!(!attributes.is_null() && tid >= 0 && flags == 0, EINVAL);
    let Attributes { size, policy, flags, nice, priority, .. } = attributes.read()?;
    ensure!(size == 0 || size as usize >= size_of::<Attributes>(), E2BIG);
    ensure!(flags <= SCHED_FLAG_RESET_ON_FORK.into(), EINVAL);
    task.request::<()>(tid, Request::SetPolicy { policy: Some((policy, flags != 0)), priority })?;
    task.request(tid, Request::SetNice(nice)).map_err(|error| if error == Errno::EACCES { Errno::EPERM } else { error })
}

/// Carries out a request on a thread, a group or a user's processes. `ESRCH` unless it reaches one.
fn request_each<T: serde::de::DeserializeOwned>(
    task: &Task,
    which: u32,
    who: i32,
    request: impl Fn() -> Request,
) -> Result<Vec<T>> {
    let selection = match (which, who) {
        (PRIO_PROCESS, _) => return Ok(alloc::vec![task.request(who, request())?]),
        (PRIO_PGRP, 0) => Selection::Group(coordination::record(task).group),
        (PRIO_PGRP, _) => Selection::Group(who as Pid),
        (PRIO_USER, 0) => Selection::User(task.credentials.user.real),
        (PRIO_USER, _) => Selection::User(who as u32),
        _ => return Err(Errno::EINVAL),
    };
    let pids: Vec<Pid> = coordination::call(task, Call::List(selection))?;
    let outcomes: Vec<Result<T>> = pids.into_iter().map(|pid| task.request(pid as i32, request())).collect();
    let answers: Vec<T> =
        outcomes.into_iter().filter(|outcome| !matches!(outcome, Err(Errno::ESRCH))).collect::<Result<_>>()?;
    if answers.is_empty() { Err(Errno::ESRCH) } else { Ok(answers) }
}

/// Linux gives 20 less the nice value, which is never negative.
pub fn getpriority(task: &Task, which: u32, who: i32) -> Result<i32> {
    let all = request_each::<Scheduling>(task, which, who, || Request::Scheduling)?;
    all.iter().map(|one| 20 - one.nice).max().ok_or(Errno::ESRCH)
}

pub fn setpriority(task: &Task, which: u32, who: i32, nice: i32) -> Result<()> {
    request_each::<()>(task, which, who, || Request::SetNice(nice)).map(drop)
}

/// `IOPRIO_WHO_*` are the `PRIO_*`, counted from 1.
pub fn ioprio_get(task: &Task, which: u32, who: i32) -> Result<u32> {
    let all = request_each::<Scheduling>(task, which.wrapping_sub(1), who, || Request::Scheduling)?;
    all.iter().map(|one| one.io_priority).min().ok_or(Errno::ESRCH)
}

pub fn ioprio_set(task: &Task, which: u32, who: i32, priority: u32) -> Result<()> {
    let (class, level) = (priority >> 13, priority & 7);
    ensure!(class <= 3 && (class != 0 || level == 0), EINVAL);
    ensure!(class != 1 || task.credentials.can(CAP_SYS_NICE), EPERM);
    request_each::<()>(task, which.wrapping_sub(1), who, || Request::SetIoPriority(priority)).map(drop)
}
