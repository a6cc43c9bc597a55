//! Putting a task in a new picoprocess: the child of a `fork`, or a process that leaves its parent at `execve`.
//!
//! Where the host can copy a picoprocess, the copy drops what isn't the task's. Elsewhere a fresh picoprocess
//! restores the task from its saved form.

use super::{CloneFlags, CloneRequest, Process, StoppedWorld, Task, world};
use crate::boot::{self, Role};
use crate::coordination::{self, Membership};
use crate::errno::{Errno, Result};
use crate::exec::Program;
use crate::guest::GuestPtr;
use crate::snapshot::{Restorer, Save, Saver};
use crate::{cpu, host, memory, syscall, time};
use alloc::sync::Arc;
use libos_protocol::Birth;
use pal_abi::{Capabilities, Creation, Handle};

/// Which picoprocess a call has returned in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Old,
    New,
}

impl Task {
    pub(super) fn fork(&mut self, request: &CloneRequest, birth: &Birth) -> Result<Side> {
        let mut world = world::stop(self)?;
        self.prepare_to_share()?;
        let (membership, leaders_end) = coordination::prepare(|member| member.derive(birth))?;
        let child = |task: &Self| task.offspring(request, birth.pid, task.thread.carrier.clone());
        let child_tid =
            if request.has(CloneFlags::CLONE_CHILD_SETTID) { request.child_tid } else { GuestPtr::default() };
        let process = if host::has(Capabilities::COPY_ON_WRITE) {
            let Some(process) = host::copy_picoprocess(Creation::Copy, &world)?.process.into_option() else {
                membership.take_up();
                *self = child(self);
                self.cpu.reload();
                self.become_copy(&mut world);
                self.memory.lock().keep_what_fork_inherits();
                let _ = child_tid.write_optional(&birth.pid);
                return Ok(Side::New);
            };
            process
        } else {
            let mut snapshot = Role::Child.begin()?;
            child(self).save(&membership, &mut snapshot)?;
            snapshot.put(&child_tid)?;
            let (courier, mut space) = (memory::Courier::new()?, self.memory.lock());
            courier.save(&mut snapshot)?;
            space.save(&mut snapshot)?;
            let fresh = boot::start_picoprocess(&snapshot)?;
            space.send_pages(courier, &fresh.stream)?;
            fresh.process
        };
        drop(membership);
        coordination::with_member(|member| member.announce(birth, leaders_end, process.into()))?;
        request.write_tid(CloneFlags::CLONE_PARENT_SETTID, request.parent_tid, birth.pid);
        Ok(Side::Old)
    }

    /// Moves the process away from those that share its memory, to run `program`. On the old side its threads end.
    pub fn move_out(&mut self, program: &Program, world: &mut StoppedWorld) -> Result<Side> {
        let pid = self.process.pid;
        self.prepare_to_share()?;
        coordination::act_on_events();
        let (membership, leaders_end) = coordination::prepare(|member| member.derive_moved(pid))?;
        let process = if host::has(Capabilities::COPY_ON_WRITE) {
            let Some(process) = host::copy_picoprocess(Creation::CopyWithoutGuest, world)?.process.into_option() else {
                membership.take_up();
                self.vfork_parent = None;
                self.process.retain_only(&self.thread);
                self.become_copy(world);
                return Ok(Side::New);
            };
            process
        } else {
            let mut snapshot = Role::Program.begin()?;
            self.cpu = self.cpu.suspended_copy(None);
            let saved = self.save(&membership, &mut snapshot);
            self.cpu.reload();
            saved.and_then(|()| program.save(&mut snapshot))?;
            boot::start_picoprocess(&snapshot)?.process
        };
        drop(membership);
        coordination::with_member(|member| member.announce_move(pid, leaders_end, process.into()));
        self.process.life.lock().moved = true;
        self.process.threads().iter().for_each(|thread| thread.dismiss());
        Ok(Side::Old)
    }

    fn prepare_to_share(&self) -> Result<()> {
        self.fs.prepare_to_share()?;
        self.files.entries().try_for_each(|(_, descriptor)| descriptor.file.ops().prepare_to_share(&descriptor.file))
    }

    /// Makes this the only task of a picoprocess that has just been copied. The new membership comes before
    /// anything is dropped: a cell that goes would else be released on the creator's stream.
    fn become_copy(&mut self, world: &mut StoppedWorld) {
        syscall::forget_stats();
        drop(world.take_tasks(|_| true));
        Process::forget_all();
        self.publish();
        self.process.host();
        time::rearm();
        cpu::request_attention();
    }

    fn save(&self, membership: &Membership, out: &mut Saver) -> Result<()> {
        membership.save(out)?;
        Process::save(&self.process, out)?;
        super::Thread::save(&self.thread, out)?;
        self.files.save(out)?;
        self.fs.save(out)?;
        self.cpu.save(out)?;
        out.put(&(self.signal_stack, self.clear_tid))
    }
}

/// The other half of [`Task::fork`] and [`Task::move_out`], in a fresh picoprocess.
pub fn restore_task(role: Role, mut input: Restorer, creator: Handle) -> Result<Task> {
    input.restore::<Membership>()?.take_up();
    let process = Arc::new(input.restore::<Process>()?);
    let mut task = Task::new(process, input.restore()?, input.restore()?, input.restore()?);
    task.cpu = input.restore()?;
    (task.signal_stack, task.clear_tid) = input.take()?;
    task.publish();
    task.process.host();
    match role {
        Role::Child => {
            let child_tid: GuestPtr<u32> = input.take()?;
            memory::restore(&task.memory, &mut input, &creator)?;
            let _ = child_tid.write_optional(&task.thread.tid);
        }
        Role::Program => {
            let program: Program = input.restore()?;
            program.start(&mut task);
        }
        Role::Leader => return Err(Errno::EINVAL),
    }
    crate::ipc::cell::release_unused();
    time::rearm();
    Ok(task)
}
