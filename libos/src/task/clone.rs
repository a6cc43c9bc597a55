//! New threads, and new processes that stay in this picoprocess.

use super::{Carrier, Pid, PidFd, Task, world};
use crate::errno::{Result, ensure};
use crate::file::OpenFlags;
use crate::guest::GuestPtr;
use crate::signal::AlternateStack;
use crate::syscall::linux_flags;
use crate::{coordination, cpu, host};
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use libos_protocol::{Birth, Call, Record, Selection};
use linux_raw_sys::general::{CAP_SYS_RESOURCE, RLIMIT_NPROC};
use pal_abi::{Clock, Usage};

/// Counting a user's processes takes a call to the leader, so a higher `RLIMIT_NPROC` is left to the host's own.
const COUNTED_PROCESS_LIMIT: u64 = 1024;

linux_flags! {
    pub struct CloneFlags: u64 {
        CLONE_VM, CLONE_FS, CLONE_FILES, CLONE_SIGHAND, CLONE_PIDFD, CLONE_PTRACE, CLONE_VFORK, CLONE_PARENT,
        CLONE_THREAD, CLONE_SYSVSEM, CLONE_SETTLS, CLONE_PARENT_SETTID, CLONE_CHILD_CLEARTID, CLONE_DETACHED,
        CLONE_UNTRACED, CLONE_CHILD_SETTID, CLONE_IO, CLONE_CLEAR_SIGHAND, CLONE_NEWNS, CLONE_NEWCGROUP, CLONE_NEWUTS,
        CLONE_NEWIPC, CLONE_NEWUSER, CLONE_NEWPID, CLONE_NEWNET, CLONE_NEWTIME,
    }
}

use CloneFlags as F;

impl CloneFlags {
    pub const NAMESPACES: Self = F::CLONE_NEWNS
        .union(F::CLONE_NEWCGROUP)
        .union(F::CLONE_NEWUTS)
        .union(F::CLONE_NEWIPC)
        .union(F::CLONE_NEWUSER)
        .union(F::CLONE_NEWPID)
        .union(F::CLONE_NEWNET)
        .union(F::CLONE_NEWTIME);
}

#[derive(Default)]
pub struct CloneRequest {
    pub flags: CloneFlags,
    pub exit_signal: u8,
    /// The child's stack pointer, or 0 for the parent's.
    pub stack: usize,
    pub parent_tid: GuestPtr<u32>,
    pub child_tid: GuestPtr<u32>,
    pub pidfd: GuestPtr<i32>,
    pub tls: usize,
}

impl CloneRequest {
    pub(super) fn has(&self, flag: CloneFlags) -> bool {
        self.flags.intersects(flag)
    }

    fn check(&self) -> Result<()> {
        let needs = |flag, needed| !self.has(flag) || self.has(needed);
        let excludes = |flag, other| !(self.has(flag) && self.has(other));
        ensure!(needs(F::CLONE_THREAD, F::CLONE_SIGHAND) && needs(F::CLONE_SIGHAND, F::CLONE_VM), EINVAL);
        ensure!(excludes(F::CLONE_SIGHAND, F::CLONE_CLEAR_SIGHAND) && excludes(F::CLONE_FS, F::CLONE_NEWNS), EINVAL);
        ensure!(excludes(F::CLONE_PIDFD, F::CLONE_THREAD | F::CLONE_DETACHED), EINVAL);
        ensure!(!self.has(F::NAMESPACES), EPERM);
        // Two picoprocesses can't share one table.
        ensure!(needs(F::CLONE_FS | F::CLONE_FILES | F::CLONE_VFORK, F::CLONE_VM), EINVAL);
        ensure!(!self.has(F::CLONE_SETTLS) || self.tls < host::start().guest_range.end, EPERM);
        Ok(())
    }

    /// Linux ignores a bad pointer here.
    pub(super) fn write_tid(&self, flag: CloneFlags, place: GuestPtr<u32>, tid: Pid) {
        if self.has(flag) {
            let _ = place.write(&tid);
        }
    }
}

impl Task {
    /// clone(2). It gives 0 if the caller has become the child.
    pub fn clone_task(&mut self, request: &CloneRequest) -> Result<Pid> {
        request.check()?;
        self.check_process_limit()?;
        let id = coordination::take_id(self)?;
        let outcome = match request.has(F::CLONE_THREAD) {
            true => self.start_sharing(request, self.offspring(request, id, Arc::default())).map(|()| id),
            false => self.start_process(request, id),
        };
        outcome.inspect_err(|_| coordination::with_member(|member| member.release_id(id)))
    }

    fn check_process_limit(&self) -> Result<()> {
        let (limit, user) = (self.process.limits.soft(RLIMIT_NPROC), self.credentials.user.real);
        if limit <= COUNTED_PROCESS_LIMIT && user != 0 && !self.credentials.can(CAP_SYS_RESOURCE) {
            let processes: Vec<Pid> = coordination::call(self, Call::List(Selection::User(user)))?;
            ensure!((processes.len() + self.process.thread_count()) as u64 <= limit, EAGAIN);
        }
        Ok(())
    }

    fn start_process(&mut self, request: &CloneRequest, pid: Pid) -> Result<Pid> {
        let birth = Birth {
            creator: self.process.pid,
            pid,
            exit_signal: request.exit_signal,
            sibling: request.has(F::CLONE_PARENT),
            started: host::now(Clock::Monotonic),
        };
        ensure!(!birth.sibling || !self.process.is_init(), EINVAL);
        let files = self.files.clone();
        let limit = self.process.limits.soft(linux_raw_sys::general::RLIMIT_NOFILE) as usize;
        let pidfd = request.has(F::CLONE_PIDFD).then(|| files.reserve(0, limit)).transpose()?;
        pidfd.iter().try_for_each(|slot| request.pidfd.write(&slot.fd().0))?;

        let mut borrower = None;
        if !request.has(F::CLONE_VM) {
            if self.fork(request, &birth)? == super::Side::New {
                return Ok(0);
            }
        } else {
            coordination::with_member(|member| member.lodge(&birth))?;
            borrower = self.lodge(request, pid)?;
        }
        if birth.sibling {
            coordination::call::<()>(self, Call::Flush)?;
        }
        if let Some(slot) = pidfd {
            let record: Record = coordination::call(self, Call::Describe(pid))?;
            slot.install(PidFd::open(self, record.pin(), OpenFlags::empty())?, true);
        }
        Ok(borrower.map_or(pid, |child| self.lend_carrier(child)))
    }

    /// Starts a process in this picoprocess. A `vfork` child is given back, to run on this carrier.
    fn lodge(&self, request: &CloneRequest, pid: Pid) -> Result<Option<Self>> {
        if request.has(F::CLONE_VFORK) {
            let child = self.offspring(request, pid, self.thread.carrier.clone());
            child.announce(request);
            return Ok(Some(child));
        }
        self.start_sharing(request, self.offspring(request, pid, Arc::default())).map(|()| None).inspect_err(|_| {
            super::Process::find(pid).inspect(|process| _ = process.evict());
            coordination::with_member(|member| {
                member.report(pid, libos_protocol::State::Exited(0), Usage::default());
            });
        })
    }

    fn lend_carrier(&mut self, child: Self) -> Pid {
        self.thread.is_lending.store(true, SeqCst);
        self.cpu = self.cpu.suspended_copy(None);
        self.cpu.registers.rax = child.process.pid.into();
        self.vfork_parent = Some(Box::new(core::mem::replace(self, child)));
        self.cpu.reload();
        cpu::request_attention();
        0
    }

    fn start_sharing(&self, request: &CloneRequest, child: Self) -> Result<()> {
        let (process, tid) = (child.process.clone(), child.thread.tid);
        child.announce(request);
        // The process may have begun to end without seeing the new thread.
        if process.is_ending() {
            child.thread.dismiss();
        }
        world::spawn(child).inspect_err(|_| drop(process.threads.lock().remove(&tid)))
    }

    fn announce(&self, request: &CloneRequest) {
        request.write_tid(F::CLONE_PARENT_SETTID, request.parent_tid, self.thread.tid);
        request.write_tid(F::CLONE_CHILD_SETTID, request.child_tid, self.thread.tid);
        self.publish();
    }

    /// The task that `request` asks for, which nothing knows of yet.
    pub(super) fn offspring(&self, request: &CloneRequest, id: Pid, carrier: Arc<Carrier>) -> Self {
        // What goes to another picoprocess is copied on the way.
        let shares = |flag| request.has(flag) || !request.has(F::CLONE_VM);
        let files = if shares(F::CLONE_FILES) { self.files.clone() } else { Arc::new(self.files.duplicate()) };
        let fs = if shares(F::CLONE_FS) { self.fs.clone() } else { Arc::new(self.fs.duplicate()) };
        let process = if request.has(F::CLONE_THREAD) {
            self.process.clone()
        } else {
            let parent =
                if request.has(F::CLONE_PARENT) { self.process.parent.load(Relaxed) } else { self.process.pid };
            let actions = &self.process.actions;
            let actions = if request.has(F::CLONE_SIGHAND) { actions.clone() } else { Arc::new(actions.duplicate()) };
            if request.has(F::CLONE_CLEAR_SIGHAND) {
                actions.reset_handlers();
            }
            Arc::new(self.process.heir(id, parent, actions))
        };
        let mut child = Self::new(process, self.thread.heir(id, carrier), files, fs);
        child.cpu = self.cpu.suspended_copy(request.has(F::CLONE_SETTLS).then_some(request.tls));
        child.cpu.registers.rax = 0;
        if request.stack != 0 {
            child.cpu.registers.rsp = request.stack as u64;
        }
        if request.has(F::CLONE_CHILD_CLEARTID) {
            child.clear_tid = request.child_tid;
        }
        let runs_beside_parent = request.has(F::CLONE_VM) && !request.has(F::CLONE_VFORK);
        child.signal_stack = if runs_beside_parent { AlternateStack::default() } else { self.signal_stack };
        child
    }
}
