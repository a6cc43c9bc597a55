//! Threads and processes.
//!
//! A [`Task`] is what one thread alone may touch, and is passed to everything that acts for it. Its [`Thread`] and
//! [`Process`] are what others may touch too.
//!
//! Lock order: the world, the turn to act on events, the host's alarms, a process's `timers`, its `life`, its
//! `threads`, and then any one of the rest: the list of processes, the address space, a futex's bucket. The
//! protocol's member comes last of all.

pub mod checkpoint;
mod clone;
mod credentials;
mod exit;
mod fork;
mod limits;
mod pidfd;
mod process;
pub mod remote;
mod run;
mod scheduling;
mod sleep;
mod stand_in;
mod thread;
pub mod world;

pub use clone::{CloneFlags, CloneRequest};
pub use credentials::*;
pub use fork::{Side, restore_task};
pub use libos_protocol::Pid;
pub use limits::*;
pub use pidfd::PidFd;
pub use process::*;
pub use run::{Restart, run};
pub use scheduling::*;
pub use sleep::*;
pub use thread::*;
pub use world::StoppedWorld;

use crate::coordination;
use crate::cpu::Cpu;
use crate::errno::Result;
use crate::file::{Fd, FdTable, File, Reserved};
use crate::fs::FsContext;
use crate::guest::GuestPtr;
use crate::memory::AddressSpace;
use crate::signal::AlternateStack;
use alloc::boxed::Box;
use alloc::sync::Arc;
use libos_protocol::Profile;
use linux_raw_sys::general::{CAP_KILL, RLIMIT_NOFILE};

pub struct Task {
    pub cpu: Cpu,
    pub thread: Arc<Thread>,
    pub process: Arc<Process>,
    pub memory: Arc<AddressSpace>,
    pub files: Arc<FdTable>,
    pub fs: Arc<FsContext>,
    pub credentials: Arc<Credentials>,
    pub restart: Restart,
    pub signal_stack: AlternateStack,
    /// Zeroed and woken when the thread ends.
    pub clear_tid: GuestPtr<u32>,
    /// The task that lent this one its carrier.
    vfork_parent: Option<Box<Task>>,
}

impl Task {
    /// The first thread of `process`, or a further one.
    pub fn new(process: Arc<Process>, thread: Thread, files: Arc<FdTable>, fs: Arc<FsContext>) -> Self {
        let credentials = thread.credentials();
        Self {
            cpu: Cpu::new(),
            thread: Arc::new(thread),
            memory: process.memory.clone(),
            process,
            files,
            fs,
            credentials,
            restart: Restart::default(),
            signal_stack: AlternateStack::default(),
            clear_tid: GuestPtr::default(),
            vfork_parent: None,
        }
    }

    /// Lets signals and questions find a new task.
    pub fn publish(&self) {
        self.process.threads.lock().insert(self.thread.tid, self.thread.clone());
        if self.is_main_thread() {
            self.publish_resources();
            self.process.host();
        }
    }

    /// Points /proc at this task's descriptors and directories.
    pub fn publish_resources(&self) {
        *self.process.resources.lock() = (Arc::downgrade(&self.files), Arc::downgrade(&self.fs));
    }

    /// Whether the picoprocess has no other. Each task and each process holds the address space.
    #[inline]
    pub fn is_only_task(&self) -> bool {
        Arc::strong_count(&self.memory) == 2
    }

    pub fn is_main_thread(&self) -> bool {
        self.thread.tid == self.process.pid
    }

    /// Sets aside the lowest free descriptor that is at least `from`.
    #[inline]
    pub fn reserve_fd(&self, from: usize) -> Result<Reserved<'_>> {
        let limit = self.process.limits.soft(RLIMIT_NOFILE);
        self.files.reserve(from, limit as usize).inspect_err(|_| limits::report_descriptor_shortage(limit))
    }

    pub fn install(&self, file: Arc<File>, close_on_exec: bool) -> Result<Fd> {
        Ok(self.reserve_fd(0)?.install(file, close_on_exec))
    }

    pub fn set_credentials(&mut self, credentials: Credentials) {
        let _together = crate::host::keep_together();
        self.credentials = Arc::new(credentials);
        self.thread.set_credentials(self.credentials.clone());
    }

    /// What other processes may know of this one, if this is its main thread.
    pub fn profile(&self) -> Profile {
        let Credentials { user, group, .. } = *self.credentials;
        let credentials = libos_protocol::Credentials {
            uid: user.real,
            euid: user.effective,
            suid: user.saved,
            gid: group.real,
            egid: group.effective,
            may_kill: self.credentials.can(CAP_KILL),
        };
        Profile { credentials, name: *self.thread.name.lock(), subreaper: self.process.settings.lock().subreaper }
    }

    /// Changes the process's profile, and returns once other processes can see that.
    pub fn update_profile(&self, change: impl FnOnce(Profile) -> Profile) -> Result<()> {
        let old = coordination::record(self).profile;
        let new = change(old);
        if new == old {
            return Ok(());
        }
        coordination::with_member(|member| member.set_profile(self.process.pid, new));
        coordination::call(self, libos_protocol::Call::Flush)
    }
}
