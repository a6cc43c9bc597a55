//! Picoprocesses, all of which are the monitor's children.

use super::reply::{Helpers, Reply};
use crate::enclave::Device;
use crate::limits::{GUEST_NAME, require_own_proc};
use crate::{Ending, channel, landlock, os};
use linux_common::allowed::INTERRUPT_SIGNAL;
use linux_common::protocol::Thread;
use pal_abi::CpuSet;
use rustix::io::{Errno, FdFlags, Result, fcntl_setfd};
use rustix::process::{self, Pid, PidfdFlags, Resource, Rlimit, Signal, WaitId, WaitIdOptions, WaitOptions};
use rustix::thread;
use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

/// From the monitor's working directory, which is its `/proc/self/fd`.
pub const FD_INFO: &str = "../fdinfo";
/// From there to `/proc`.
pub const PROC: &str = "../..";

/// How to reach them all.
pub enum Children {
    /// They are the rest of this PID namespace.
    Namespace,
    /// They are in the kernel's list of this process's children, with some that it had before.
    Listed { list: File, strangers: Vec<Pid> },
}

fn read_list(mut list: &File) -> io::Result<Vec<Pid>> {
    let mut text = String::new();
    list.rewind()?;
    list.read_to_string(&mut text)?;
    Ok(text.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?)).collect())
}

impl Children {
    /// Takes charge of every child, and every orphaned descendant, that this process has from now on.
    pub fn adopt() -> io::Result<Self> {
        process::set_child_subreaper(Some(process::getpid()))?;
        require_own_proc()?;
        let list = File::open("/proc/thread-self/children")?;
        Ok(Self::Listed { strangers: read_list(&list)?, list })
    }

    /// Gives those that were listed. A child's number can't be reused before it is reaped.
    fn signal_all(&self, signal: Signal) -> Vec<Pid> {
        let Self::Listed { list, strangers } = self else {
            os::signal_namespace(signal.as_raw());
            return Vec::new();
        };
        let mut children = read_list(list).unwrap_or_default();
        children.retain(|&child| !strangers.contains(&child) && process::kill_process(child, signal).is_ok());
        children
    }

    /// Ends them, and waits until they are gone.
    pub fn kill_all(&self) {
        loop {
            let listed = self.signal_all(Signal::KILL);
            if listed.is_empty() {
                break;
            }
            for child in listed {
                let _ = process::waitpid(Some(child), WaitOptions::from_bits_retain(libc::__WALL as u32));
            }
        }
        while matches!(self, Self::Namespace) && process::wait(WaitOptions::empty()).is_ok() {}
    }

    /// Clears away those that have ended. Says how `first` did, if it is among them.
    pub fn reap(&self, first: Pid, helpers: &mut Helpers) -> Option<Ending> {
        let mut any_was_killed = false;
        while let Ok(Some((child, status))) = process::wait(WaitOptions::NOHANG) {
            let signal = status.terminating_signal();
            if child == first {
                let exited = Ending::Exited(status.exit_status().unwrap_or_default() as u8);
                return Some(signal.map_or(exited, |signal| Ending::Killed(signal as u8)));
            }
            any_was_killed |= !helpers.forget(child) && signal.is_some();
        }
        if any_was_killed {
            self.signal_all(Signal::URG);
        }
        None
    }
}

/// What holds a picoprocess, but not the monitor.
pub struct Walls {
    pub landlock: Option<landlock::Rules>,
    pub descriptors: Option<u64>,
}

impl Walls {
    fn enter(&self) -> Result<()> {
        if let Some(limit) = self.descriptors {
            let limit = process::getrlimit(Resource::Nofile).maximum.into_iter().chain([limit]).min();
            process::setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit })?;
        }
        self.landlock.iter().try_for_each(landlock::Rules::enforce)
    }
}

/// Starts picoprocesses.
pub struct Nursery {
    walls: Walls,
    pal: OwnedFd,
    boot_file: OwnedFd,
    sgx_device: Option<Device>,
    /// The caller's process group, if the monitor has left it.
    pub(super) group: Option<Pid>,
}

impl Nursery {
    /// A monitor that has things to clean up stands `apart`, to outlive a SIGKILL of the caller's whole group.
    pub fn new(pal: OwnedFd, boot_file: OwnedFd, walls: Walls, apart: bool) -> Result<Self> {
        // The group has no number here if its leader is outside this PID namespace.
        let group = apart.then(os::process_group).flatten();
        if group.is_some() {
            process::setpgid(None, None)?;
        }
        Ok(Self { walls, pal, boot_file, sgx_device: None, group })
    }

    pub fn with_sgx_device(self, sgx_device: Option<Device>) -> Self {
        Self { sgx_device, ..self }
    }

    pub fn spawn(&self, creator: Option<&OwnedFd>) -> Result<os::Child> {
        let device = self.sgx_device.as_ref().map(Device::open_again).transpose()?;
        let given = [Some(&self.boot_file), creator, device.as_ref()];
        let count = given.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let numbers =
            given[..count].iter().map(|fd| CString::new(fd.map_or("-".into(), |fd| fd.as_raw_fd().to_string())));
        let numbers: Vec<_> = numbers.flatten().collect();
        let arguments: Vec<_> = [GUEST_NAME].into_iter().chain(numbers.iter().map(CString::as_c_str)).collect();
        os::spawn(self.pal.as_fd(), &arguments, &|| {
            // The warden tells it from a helper by this.
            thread::set_name(GUEST_NAME)?;
            process::chdir(c"/")?;
            self.walls.enter()?;
            self.group.map_or(Ok(()), |group| process::setpgid(None, Some(group)))?;
            given[1..].iter().flatten().try_for_each(|fd| fcntl_setfd(fd, FdFlags::empty()))
        })
    }

    pub fn spawn_fresh(&self) -> Result<Reply> {
        let [creators, childs] = channel::byte_pair()?;
        let child = self.spawn(Some(&childs))?;
        Ok(Reply::Now { value: child.id.as_raw_pid() as u64, payload: Vec::new(), fds: vec![child.pidfd, creators] })
    }
}

fn pid(id: u32) -> Result<Pid> {
    i32::try_from(id).ok().and_then(Pid::from_raw).ok_or(Errno::SRCH)
}

/// Only a parent can wait for a process, which tells a picoprocess from a stranger.
fn require_child(process: &OwnedFd) -> Result<()> {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    match process::waitid(WaitId::PidFd(process.as_fd()), options) {
        Err(Errno::CHILD) => Err(Errno::SRCH),
        result => result.map(drop),
    }
}

pub fn open(id: u32) -> Result<OwnedFd> {
    let process = process::pidfd_open(pid(id)?, PidfdFlags::empty())?;
    require_child(&process).map(|()| process)
}

pub fn identity(process: &OwnedFd) -> Result<Reply> {
    require_child(process)?;
    let info = std::fs::read_to_string(format!("{FD_INFO}/{}", process.as_raw_fd())).map_err(|_| Errno::IO)?;
    // The last of the numbers is the one in the innermost namespace.
    let ids = info.lines().rfind(|line| line.starts_with("NSpid:") || line.starts_with("Pid:"));
    ids.and_then(|ids| ids.split_whitespace().last()?.parse().ok()).map(Reply::value).ok_or(Errno::SRCH)
}

fn guest_thread(name: Thread) -> Result<Pid> {
    open(name.process)?;
    let thread = pid(name.thread)?;
    os::signal_thread(pid(name.process)?, thread, 0).map(|()| thread)
}

pub fn interrupt(name: Thread) -> Result<Reply> {
    open(name.process)?;
    os::signal_thread(pid(name.process)?, pid(name.thread)?, INTERRUPT_SIGNAL).map(Reply::done)
}

pub fn affinity(thread: Thread) -> Result<Reply> {
    let allowed = thread::sched_getaffinity(Some(guest_thread(thread)?))?;
    let word = |index| (0..64).filter(|bit| allowed.is_set(index * 64 + bit)).map(|bit| 1 << bit).sum();
    Reply::encoded(&CpuSet(std::array::from_fn(word)))
}

pub fn set_affinity(thread: Thread, cpus: &CpuSet) -> Result<Reply> {
    let mut allowed = thread::CpuSet::new();
    (0..cpus.0.len() * 64).filter(|cpu| cpus.0[cpu / 64] >> (cpu % 64) & 1 != 0).for_each(|cpu| allowed.set(cpu));
    thread::sched_setaffinity(Some(guest_thread(thread)?), &allowed).map(Reply::done)
}
