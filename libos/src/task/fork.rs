//! Putting a task in a new picoprocess: the child of a `fork`, or a process that leaves its parent at `execve`.
//!
//! A copy of the picoprocess drops what isn't the task's. A fresh one restores the task from its saved form.

use super::{CloneFlags, CloneRequest, Process, StoppedWorld, Task, Thread, world};
use crate::boot::{self, Role};
use crate::coordination::{self, Membership};
use crate::errno::{Errno, Result};
use crate::exec::Program;
use crate::guest::GuestPtr;
use crate::snapshot::{Restorer, Save, Saver, stream};
use crate::{cpu, host, memory, syscall, time};
use alloc::sync::Arc;
use libos_protocol::Birth;
use pal_abi::{Capabilities, Change, Creation, Handle};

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
        let _together = host::keep_together();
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
            let child = child(self);
            let mut belongings = child.save_belongings(Role::Child)?;
            child.cpu.save(&mut belongings)?;
            belongings.put(&child_tid)?;
            let (courier, mut space) = (memory::Courier::new()?, self.memory.lock());
            courier.save(&mut belongings)?;
            space.save(&mut belongings)?;
            let fresh = boot::start_picoprocess(&belongings)?;
            send_identity(&fresh.stream, child.save_identity()?, &membership)?;
            space.send_pages(courier, &fresh.stream)?;
            fresh.process
        };
        drop(membership);
        coordination::with_member(|member| member.announce(birth, leaders_end.of(&process), process.into()))?;
        request.write_tid(CloneFlags::CLONE_PARENT_SETTID, request.parent_tid, birth.pid);
        Ok(Side::Old)
    }

    /// Moves the process away from those that share its memory, in a copy. On the old side its threads end.
    pub fn move_to_copy(&mut self, world: &mut StoppedWorld) -> Result<Side> {
        let pid = self.process.pid;
        self.prepare_to_share()?;
        coordination::act_on_events();
        let (membership, leaders_end) = coordination::prepare(|member| member.derive_moved(pid))?;
        let Some(process) = host::copy_picoprocess(Creation::CopyWithoutGuest, world)?.process.into_option() else {
            membership.take_up();
            self.vfork_parent = None;
            self.process.retain_only(&self.thread);
            self.become_copy(world);
            return Ok(Side::New);
        };
        drop(membership);
        coordination::with_member(|member| member.announce_move(pid, leaders_end.of(&process), process.into()));
        self.end_as_moved();
        Ok(Side::Old)
    }

    /// The same to a fresh picoprocess, which runs `program`. Other processes' threads may go on meanwhile.
    pub fn move_to_fresh(&self, program: &Program) -> Result<()> {
        self.prepare_to_share()?;
        let mut belongings = self.save_belongings(Role::Program)?;
        program.save(&mut belongings)?;
        let fresh = boot::start_picoprocess(&belongings)?;
        let (identity, membership) =
            coordination::hand_over(self.process.pid, fresh.process.into(), || self.save_identity())?;
        // There is no way back. If this fails, the sandbox sees a process that was killed.
        let _ = send_identity(&fresh.stream, identity, &membership);
        self.end_as_moved();
        Ok(())
    }

    fn end_as_moved(&self) {
        self.process.life.lock().moved = true;
        self.process.threads().iter().for_each(|thread| thread.dismiss());
    }

    fn prepare_to_share(&self) -> Result<()> {
        self.fs.prepare_to_share()?;
        self.files.entries().try_for_each(|(_, descriptor)| descriptor.file.prepare_to_share())
    }

    /// Makes this the only task of a picoprocess that has just been copied. The new membership comes before
    /// anything is dropped: a cell that goes would else be released on the creator's stream.
    fn become_copy(&mut self, world: &mut StoppedWorld) {
        syscall::forget_stats();
        crate::errand::forget_all();
        crate::unique::start_anew();
        crate::io::lock::forget_all();
        drop(world.take_tasks(|_| true));
        Process::forget_all();
        self.publish();
        self.process.host();
        time::rearm();
        cpu::request_attention();
    }

    /// The first snapshot: what no other process can change.
    fn save_belongings(&self, role: Role) -> Result<Saver> {
        let mut out = role.begin()?;
        self.files.save(&mut out)?;
        self.fs.save(&mut out)?;
        out.put(&(self.signal_stack, self.clear_tid)).map(|()| out)
    }

    /// The second: what signals and requests change.
    fn save_identity(&self) -> Result<Saver> {
        let mut out = Saver::default();
        Process::save(&self.process, &mut out)?;
        Thread::save(&self.thread, &mut out).map(|()| out)
    }
}

fn send_identity(to: &Handle, mut identity: Saver, membership: &Membership) -> Result<()> {
    membership.save(&mut identity)?;
    stream::send(to, &identity)
}

/// The other half of [`Task::fork`] and [`Task::move_to_fresh`]. `input` has the task's belongings.
pub fn restore_task(role: Role, mut input: Restorer, creator: Handle) -> Result<Task> {
    let mut identity = stream::receive(&creator)?;
    let (process, thread): (Process, Thread) = identity.restore()?;
    identity.restore::<Membership>()?.take_up();
    if let Some(cpus) = thread.scheduling.lock().affinity {
        host::change(&host::start().thread, &Change::Affinity(&cpus))?;
    }
    let mut task = Task::new(Arc::new(process), thread, input.restore()?, input.restore()?);
    (task.signal_stack, task.clear_tid) = input.take()?;
    task.publish();
    task.process.host();
    match role {
        Role::Child => {
            task.cpu = input.restore()?;
            let child_tid: GuestPtr<u32> = input.take()?;
            memory::restore(&task.memory, &mut input, &creator)?;
            let _ = child_tid.write_optional(&task.thread.tid);
        }
        Role::Program => {
            let program: Program = input.restore()?;
            program.start(&mut task);
        }
        _ => return Err(Errno::EINVAL),
    }
    crate::ipc::cell::release_unused();
    time::rearm();
    Ok(task)
}
