//! The end of a thread, of a process, and of the picoprocess.

use super::{Process, StoppedWorld, Task, first_pid};
use crate::signal::SignalSet;
use crate::{coordination, futex, host, io, syscall};
use alloc::sync::Arc;
use libos_protocol::State;
use pal_abi::Usage;
use pal_abi::launch::Report;

impl Process {
    /// Ends every thread. The first reason given is the one that the parent hears.
    pub fn end(&self, state: State) {
        let _together = host::keep_together();
        self.life.lock().ending.get_or_insert(state);
        self.threads().iter().for_each(|thread| thread.dismiss());
    }

    pub fn is_ending(&self) -> bool {
        self.life.lock().ending.is_some()
    }
}

impl Task {
    /// This task, and those that wait for it in `vfork`.
    pub(super) fn lineage(&self) -> impl Iterator<Item = &Self> {
        core::iter::successors(Some(self), |task| task.vfork_parent.as_deref())
    }

    /// A parent that is killed in `vfork` doesn't wait for its child.
    pub(super) fn release_dismissed_parents(&mut self) {
        while let Some(mut parent) = self.vfork_parent.take_if(|parent| parent.thread.is_dismissed()) {
            parent.finish();
            self.vfork_parent = parent.vfork_parent.take();
        }
    }

    /// exit(2).
    pub fn exit_thread(&mut self, code: u8) {
        self.process.life.lock().last_exit_code = code;
        self.thread.dismiss();
    }

    /// Ends the process's other threads, for `execve`.
    pub fn end_other_threads(&self, world: &mut StoppedWorld) {
        // One that has lent its carrier to a `vfork` child isn't parked itself, and ends when that child runs.
        let others = self.process.threads().into_iter().filter(|thread| thread.tid != self.thread.tid);
        others.for_each(|thread| thread.dismiss());
        for mut task in world.take_tasks(|task| task.process.pid == self.process.pid && task.vfork_parent.is_none()) {
            task.finish();
        }
    }

    /// Gives up what the thread holds in the guest's memory, as it ends or leaves that memory.
    pub fn release_futexes(&mut self) {
        futex::release_robust_list(self);
        let word = core::mem::take(&mut self.clear_tid);
        if !word.is_null() && word.write(&0).is_ok() {
            futex::wake_one(self, word.address());
        }
    }

    /// Ends the thread, and its process if it was the last. It doesn't return if the picoprocess has nothing left.
    pub(super) fn finish(&mut self) {
        let _together = host::keep_together();
        self.restart = super::Restart::default();
        self.release_futexes();
        if self.process.pid == first_pid() && self.process.is_ending() {
            end_sandbox(&self.process);
        }
        // The parent must find the pipes closed and the locks free when it hears of the end.
        let moved = self.process.life.lock().moved;
        if let Some(files) = Arc::into_inner(core::mem::take(&mut self.files)).filter(|_| !moved) {
            self.files = Arc::new(files);
            io::close_all(self);
        }
        self.set_blocked(SignalSet::ALL);
        let mut threads = self.process.threads.lock();
        threads.remove(&self.thread.tid);
        let was_last = threads.is_empty();
        drop(threads);
        coordination::with_member(|member| member.release_id(self.thread.tid));
        if was_last {
            end_process(&self.process);
        }
    }
}

fn end_process(process: &Process) {
    if process.pid == first_pid() {
        end_sandbox(process);
    }
    let was_last = process.evict();
    if was_last {
        syscall::report_stats();
        process.memory.release_shared();
        crate::vaults::leave();
    }
    let life = process.life.lock();
    if !life.moved {
        process.line.lock().iter().for_each(|line| crate::exec::visit::tell_end(line, life.outcome()));
        // A child that shares the picoprocess has no figures of its own.
        let usage = if was_last { process.usage() } else { Usage::default() };
        coordination::with_member(|member| member.report(process.pid, life.outcome(), usage));
    }
    if was_last {
        host::end_picoprocess(0);
    }
}

fn end_sandbox(first: &Process) -> ! {
    // The lock keeps other threads from reporting too.
    let life = first.life.lock();
    syscall::report_stats();
    crate::vaults::leave();
    let code = match life.outcome() {
        State::Exited(code) => code,
        killed => {
            let (_, signal) = killed.code_and_status();
            host::launcher::report(&Report::Killed(signal));
            128 + signal
        }
    };
    host::end_picoprocess(code)
}
