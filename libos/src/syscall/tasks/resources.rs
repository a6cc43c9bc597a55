//! Limits on resources, and their use.

use crate::errno::{Errno, Result, ensure};
use crate::guest::GuestPtr;
use crate::task::{Limit, RESOURCES, Task, remote::Request};
use crate::time::{CLOCK_TICK, Timeval};
use crate::{coordination, host};
use linux_raw_sys::general::{RUSAGE_CHILDREN, RUSAGE_SELF, RUSAGE_THREAD};
use pal_abi::{Clock, Query, Usage};
use zerocopy::{Immutable, IntoBytes};

/// `struct rusage`.
#[repr(C)]
#[derive(Default, IntoBytes, Immutable)]
pub struct GuestUsage {
    times: [Timeval; 2],
    peak_resident_kilobytes: u64,
    unused_sizes: [u64; 3],
    faults: [u64; 2],
    unused_counts: [u64; 6],
    switches: [u64; 2],
}

impl From<Usage> for GuestUsage {
    fn from(usage: Usage) -> Self {
        Self {
            times: [usage.user_time.into(), usage.system_time.into()],
            peak_resident_kilobytes: usage.peak_resident >> 10,
            faults: [usage.minor_faults, usage.major_faults],
            switches: [usage.voluntary_switches, usage.involuntary_switches],
            ..Self::default()
        }
    }
}

fn children_usage(task: &Task) -> Usage {
    coordination::with_member(|member| member.children_usage(task.process.pid))
}

pub fn getrusage(task: &Task, who: i32, out: GuestPtr<GuestUsage>) -> Result<()> {
    let mut usage = Usage::default();
    match who {
        RUSAGE_CHILDREN => usage = children_usage(task),
        _ if who == RUSAGE_SELF as i32 => usage = task.process.usage(),
        _ if who == RUSAGE_THREAD as i32 => {
            task.thread.carrier.with_handle(|thread| host::query(thread, Query::Usage(&mut usage)))?;
        }
        _ => return Err(Errno::EINVAL),
    }
    out.write(&usage.into())
}

pub fn times(task: &Task, out: GuestPtr<[u64; 4]>) -> Result<u64> {
    let (own, children) = (task.process.usage(), children_usage(task));
    let times = [own.user_time, own.system_time, children.user_time, children.system_time];
    out.write_optional(&times.map(|time| time / CLOCK_TICK))?;
    Ok(host::now(Clock::Monotonic) / CLOCK_TICK)
}

pub fn getrlimit(task: &Task, resource: u32, out: GuestPtr<Limit>) -> Result<()> {
    ensure!((resource as usize) < RESOURCES, EINVAL);
    out.write(&task.process.limits.get(resource))
}

pub fn setrlimit(task: &Task, resource: u32, new: GuestPtr<Limit>) -> Result<()> {
    ensure!(!new.is_null(), EFAULT);
    prlimit64(task, 0, resource, new, GuestPtr::default())
}

pub fn prlimit64(task: &Task, pid: i32, resource: u32, new: GuestPtr<Limit>, old: GuestPtr<Limit>) -> Result<()> {
    let new = new.read_optional()?;
    ensure!((resource as usize) < RESOURCES, EINVAL);
    old.write_optional(&task.request(pid, Request::Limit(resource, new))?)
}
