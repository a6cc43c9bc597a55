//! Reading and changing a thread or process by its ID, wherever it lives.

use super::{Credentials, Limit, NICE_RANGE, Pid, Process, RESOURCES, Scheduling, Task, Thread, priorities};
use crate::coordination::{self, Topic};
use crate::errno::{Errno, Result, ensure};
use crate::file::MAX_DESCRIPTORS;
use crate::{guest, host, time};
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use libos_protocol::Record;
use linux_raw_sys::general::*;
use pal_abi::{Change, CpuSet, PAGE_SIZE, Query};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The most memory that one request moves.
pub const MAX_PEEK: usize = 256 << 10;

/// Each gives `()`, unless it names another type.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Gives the old [`Limit`] of this resource, and sets a new one.
    Limit(u32, Option<Limit>),
    /// Gives its [`Scheduling`].
    Scheduling,
    /// The policy and the reset on fork stay as they are if `None`.
    SetPolicy {
        policy: Option<(u32, bool)>,
        priority: u32,
    },
    SetNice(i32),
    SetIoPriority(u32),
    /// Gives a [`CpuSet`].
    Affinity,
    SetAffinity(CpuSet),
    /// Gives the process's CPU time as a `u64`.
    CpuTime,
    /// Gives the address of the thread's robust list as a `u64`.
    RobustList,
    /// Gives its [`Credentials`].
    Credentials,
    /// Gives the process's memory as a `Vec<u8>`, as far as it can be read.
    Peek {
        address: usize,
        len: usize,
    },
    /// Writes there, and gives the number of bytes written as a `usize`.
    Poke {
        address: usize,
        bytes: Vec<u8>,
    },
}

impl Task {
    /// Carries out `request` on the thread `id`. 0 is the caller.
    pub fn request<T: DeserializeOwned>(&self, id: i32, request: Request) -> Result<T> {
        let id = Pid::try_from(id).map_err(|_| Errno::ESRCH)?;
        let answer = match self.process.thread(if id == 0 { self.thread.tid } else { id }) {
            Some(thread) => perform(&self.process, &thread, &self.credentials, true, request)?,
            None => match coordination::ask(self, id, Topic::Task, &encode(&(&*self.credentials, &request))?) {
                Err(Errno::ESRCH) => answer_from_record(&coordination::describe(self, id as i32)?, request)?,
                answer => answer?,
            },
        };
        postcard::from_bytes(&answer).map_err(|_| Errno::EIO)
    }
}

/// Answers another process's [`Task::request`].
pub fn answer(process: &Process, id: Pid, question: &[u8]) -> Result<Vec<u8>> {
    let (caller, request) = postcard::from_bytes(question).map_err(|_| Errno::EIO)?;
    let thread = process.thread(id).or_else(|| process.find_thread(|_| id == process.pid)).ok_or(Errno::ESRCH)?;
    perform(process, &thread, &caller, false, request)
}

/// For PID 1 and zombies, which run no program.
fn answer_from_record(record: &Record, request: Request) -> Result<Vec<u8>> {
    let ids = record.profile.credentials;
    match request {
        Request::Scheduling => encode(&Scheduling::default()),
        Request::CpuTime => encode(&record.usage.user_time.saturating_add(record.usage.system_time)),
        Request::Credentials => encode(&Credentials::new(ids.euid, ids.egid, Vec::new())),
        Request::SetPolicy { policy: Some((policy, _)), .. } => priorities(policy).and(Err(Errno::EPERM)),
        _ => Err(Errno::EPERM),
    }
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_allocvec(value).map_err(|_| Errno::EIO)
}

fn perform(
    process: &Process,
    thread: &Thread,
    caller: &Credentials,
    is_own: bool,
    request: Request,
) -> Result<Vec<u8>> {
    let target = thread.credentials();
    let may_raise = caller.can(CAP_SYS_NICE);
    let may_schedule = may_raise || [target.user.real, target.user.effective].contains(&caller.user.effective);
    let is_same_user = caller.user.real == target.user.real && caller.user.effective == target.user.effective;
    let may_inspect = || is_own || caller.can(CAP_SYS_PTRACE) || is_same_user && !process.settings.lock().undumpable;
    match request {
        Request::Limit(resource, new) => {
            ensure!(is_same_user || caller.can(CAP_SYS_RESOURCE), EPERM);
            ensure!((resource as usize) < RESOURCES, EINVAL);
            let old = process.limits.get(resource);
            new.map(|new| set_limit(process, caller, resource, new)).transpose()?;
            encode(&old)
        }
        Request::Scheduling => encode(&*thread.scheduling.lock()),
        Request::SetPolicy { policy, priority } => {
            let mut scheduling = thread.scheduling.lock();
            let (policy, resets_on_fork) = policy.unwrap_or((scheduling.policy, scheduling.resets_on_fork));
            ensure!(priorities(policy)?.contains(&priority), EINVAL);
            let allowed = process.limits.soft(RLIMIT_RTPRIO).max(scheduling.priority.into());
            ensure!(may_schedule && (may_raise || u64::from(priority) <= allowed), EPERM);
            *scheduling = Scheduling { policy, priority, resets_on_fork, ..*scheduling };
            encode(&())
        }
        Request::SetNice(nice) => {
            ensure!(may_schedule, EPERM);
            let nice = nice.clamp(*NICE_RANGE.start(), *NICE_RANGE.end());
            let mut scheduling = thread.scheduling.lock();
            let within_limit = (20 - nice) as u64 <= process.limits.soft(RLIMIT_NICE);
            ensure!(nice >= scheduling.nice || within_limit || may_raise, EACCES);
            scheduling.nice = nice;
            encode(&())
        }
        Request::SetIoPriority(priority) => {
            ensure!(may_schedule, EPERM);
            thread.scheduling.lock().io_priority = priority;
            encode(&())
        }
        Request::Affinity => {
            let mut cpus = CpuSet::default();
            thread.carrier.with_handle(|handle| host::query(handle, Query::Affinity(&mut cpus)))?;
            encode(&cpus)
        }
        Request::SetAffinity(cpus) => {
            ensure!(may_schedule, EPERM);
            thread.carrier.with_handle(|handle| host::change(handle, &Change::Affinity(&cpus)))?;
            thread.scheduling.lock().affinity = Some(cpus);
            encode(&())
        }
        Request::CpuTime => encode(&host::query(&host::start().process, Query::CpuTime)?),
        Request::RobustList => {
            ensure!(may_inspect(), EPERM);
            encode(&thread.robust_list.load(Relaxed))
        }
        Request::Peek { address, len } => {
            ensure!(may_inspect(), EPERM);
            let mut bytes = alloc::vec![0; len.min(MAX_PEEK)];
            let len = page_by_page(address, bytes.len(), |at, part| guest::read_bytes(at, &mut bytes[part]))?;
            encode(&&bytes[..len])
        }
        Request::Poke { address, bytes } => {
            ensure!(may_inspect(), EPERM);
            encode(&page_by_page(address, bytes.len(), |at, part| guest::write_bytes(at, &bytes[part]))?)
        }
        Request::Credentials => encode(&*target),
    }
}

/// Gives the number of bytes copied before the first fault, or the fault if there were none.
fn page_by_page(address: usize, len: usize, mut copy: impl FnMut(usize, Range<usize>) -> Result<()>) -> Result<usize> {
    let mut done = 0;
    while done < len {
        let at = address.saturating_add(done);
        let end = len.min(done + (PAGE_SIZE - at % PAGE_SIZE));
        match copy(at, done..end) {
            Ok(()) => done = end,
            Err(error) if done == 0 => return Err(error),
            Err(_) => break,
        }
    }
    Ok(done)
}

fn set_limit(process: &Process, caller: &Credentials, resource: u32, new: Limit) -> Result<()> {
    ensure!(new.soft <= new.hard, EINVAL);
    ensure!(new.hard <= process.limits.get(resource).hard || caller.can(CAP_SYS_RESOURCE), EPERM);
    let ceiling = crate::host::config().descriptor_ceiling.unwrap_or(MAX_DESCRIPTORS as u64);
    ensure!(resource != RLIMIT_NOFILE || new.hard <= ceiling, EPERM);
    process.limits.set(resource, new);
    match resource {
        RLIMIT_STACK => process.memory.lock().fit_stack_to(new.soft),
        RLIMIT_CPU => time::rearm(),
        _ => {}
    }
    Ok(())
}
