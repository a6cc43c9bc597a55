//! The loop that a host thread runs: the guest, then what it asked for, then whatever wants attention.

use super::{Task, world};
use crate::checkpoint::{Outcome, Problem};
use crate::cpu::{self, Cpu, SYSCALL_LEN, Stop};
use crate::errno::Errno;
use crate::file::{Fd, File};
use crate::guest::GuestPtr;
use crate::signal::SignalSet;
use crate::time::Timespec;
use crate::{coordination, errand, host, syscall};
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::cell::Cell;
use pal_abi::{Clock, DOORBELL, Deadline, Wait};

/// All that an interrupted system call keeps, beside its registers. It is forgotten when the call completes.
#[derive(Default)]
pub struct Restart {
    /// The bytes that it has moved already. If a signal handler runs, they are its result.
    pub progress: Cell<usize>,
    deadline: Cell<Option<Deadline>>,
    /// The signal mask to go back to, while the call has one of its own.
    pub saved_mask: Cell<Option<SignalSet>>,
    /// The file that it was waiting for, since its descriptor may have come to mean another.
    file: Cell<Option<Arc<File>>>,
    /// How it unwound, from then until it is made again. `rax` still holds its number.
    reason: Option<Errno>,
}

impl Restart {
    /// `save` names a file in the checkpoint.
    pub(super) fn to_stored(
        &self,
        save: impl FnOnce(&Arc<File>) -> Outcome<stored::FileId>,
    ) -> Outcome<Option<stored::Call>> {
        let Some(reason) = self.reason.map(|reason| reason.number() as u16) else { return Ok(None) };
        let file = self.file.take();
        let id = file.as_ref().map(save).transpose();
        self.file.set(file);
        let deadline = self.deadline.get().map(|deadline| (deadline.time, deadline.clock == Clock::Calendar));
        Ok(Some(stored::Call { reason, progress: self.progress.get(), deadline, file: id? }))
    }

    pub(super) fn from_stored(
        thread: &stored::Thread,
        find: impl FnOnce(stored::FileId) -> Outcome<Arc<File>>,
    ) -> Outcome<Self> {
        let saved_mask = thread.saved_mask.map(SignalSet).into();
        let Some(call) = &thread.call else { return Ok(Self { saved_mask, ..Self::default() }) };
        let clock = |is_on_calendar| if is_on_calendar { Clock::Calendar } else { Clock::Monotonic };
        Ok(Self {
            progress: call.progress.into(),
            deadline: call
                .deadline
                .map(|(time, is_on_calendar)| Deadline { clock: clock(is_on_calendar), time })
                .into(),
            saved_mask,
            file: call.file.map(find).transpose()?.into(),
            reason: Some(Errno::restart_of(call.reason).ok_or_else(Problem::malformed)?),
        })
    }
}

/// Why a carrier leaves its task alone.
enum Pause {
    WorldStops,
    Ended,
}

/// Runs `task` on the calling thread until it ends. Its carrier must have joined the world.
pub fn run(mut task: Box<Task>) {
    Cpu::prepare_thread(task.thread.carrier.key());
    task.cpu.reload();
    cpu::request_attention();
    loop {
        match task.run_until_pause() {
            Pause::WorldStops => match world::park(task) {
                Some(unparked) => task = unparked,
                None => return,
            },
            Pause::Ended => return world::leave(task),
        }
    }
}

/// Clears the attention word, and answers the doorbell if it rang.
pub(super) fn clear_attention() {
    if cpu::take_attention() & DOORBELL != 0 {
        coordination::answer_doorbell();
    }
}

impl Task {
    fn run_until_pause(&mut self) -> Pause {
        loop {
            if cpu::wants_attention() {
                if let Some(pause) = self.attend() {
                    return pause;
                }
                if self.restart.reason.take().is_some() {
                    syscall::repeat(self);
                    self.restart.file.get_mut().take_if(|_| self.restart.reason.is_none());
                    continue;
                }
            }
            match self.cpu.resume() {
                stop @ (Stop::Rewritten | Stop::Patched) => syscall::from_jump(self, stop),
                other => self.serve_stop(other),
            }
        }
    }

    /// Apart from the loop, where a jump table would be mispredicted after each host call.
    #[inline(never)]
    fn serve_stop(&mut self, stop: Stop) {
        match stop {
            Stop::Trapped => syscall::from_trap(self),
            Stop::Vdso => syscall::from_vdso(self),
            Stop::Foreign => self.cpu.registers.rax = Errno::ENOSYS.to_register(),
            Stop::Fault => self.take_fault(),
            Stop::Rewritten | Stop::Patched | Stop::Attention => {}
        }
    }

    #[inline(never)]
    fn attend(&mut self) -> Option<Pause> {
        loop {
            clear_attention();
            self.thread.carrier.note_barrier();
            self.release_dismissed_parents();
            if self.thread.is_dismissed() {
                self.finish();
                let Some(parent) = self.vfork_parent.take() else {
                    errand::pass_on();
                    return Some(Pause::Ended);
                };
                *self = *parent;
                self.thread.is_lending.store(false, core::sync::atomic::Ordering::SeqCst);
                self.cpu.reload();
            } else if world::wants_parked(&self.thread.carrier) {
                cpu::request_attention();
                return Some(Pause::WorldStops);
            } else if errand::is_due(self) {
                errand::run(self);
            } else if self.process.is_stopped() {
                let _ = self.thread.carrier.sleep(Wait { deadline: Deadline::NEVER, interruptible: true });
            } else if !self.deliver_signal() && !self.restore_mask() {
                return None;
            }
        }
    }

    /// Answers the doorbell, and gives whether anything else wants the thread back in its loop.
    #[cold]
    pub(super) fn must_unwind(&self) -> bool {
        clear_attention();
        self.thread.carrier.note_barrier();
        let must = !self.deliverable().is_empty()
            || self.process.is_stopped()
            || self.lineage().any(|task| task.thread.is_dismissed())
            || world::wants_parked(&self.thread.carrier)
            || errand::is_due(self);
        if must {
            cpu::request_attention();
        }
        must
    }

    /// Runs `wait` again until it no longer unwinds. What wanted attention meanwhile gets it afterwards.
    pub fn uninterrupted<T>(&self, mut wait: impl FnMut() -> Result<T, Errno>) -> Result<T, Errno> {
        let mut outcome = wait();
        while outcome.as_ref().is_err_and(|error| error.is_restart()) {
            clear_attention();
            outcome = wait();
            cpu::request_attention();
        }
        outcome
    }

    /// The moment `nanoseconds` after the present call was first made.
    pub fn deadline_after(&self, nanoseconds: u64) -> Deadline {
        if nanoseconds == 0 {
            return Deadline::NOW;
        }
        self.first_deadline(|| Deadline::monotonic(host::now(Clock::Monotonic).saturating_add(nanoseconds)))
    }

    /// The same for the guest's span of time. A null one never ends.
    pub fn deadline_of(&self, span: GuestPtr<Timespec>) -> Result<Deadline, Errno> {
        span.read_optional()?.map_or(Ok(Deadline::NEVER), |span| Ok(self.deadline_after(span.nanoseconds()?)))
    }

    /// What `make` gave when the present call was first made.
    pub fn first_deadline(&self, make: impl FnOnce() -> Deadline) -> Deadline {
        let deadline = self.restart.deadline.get().unwrap_or_else(make);
        self.restart.deadline.set(Some(deadline));
        deadline
    }

    /// The file of the present call. If that may wait, [`Task::keep_file`] must follow.
    #[inline(always)]
    pub fn file_of_call(&self, fd: Fd) -> Result<Arc<File>, Errno> {
        self.restart.file.take().map_or_else(|| self.files.get(fd), Ok)
    }

    /// Keeps `file` for the call's next attempt, if `outcome` says that there will be one.
    #[inline(always)]
    pub fn keep_file<T>(&self, file: Arc<File>, outcome: Result<T, Errno>) -> Result<T, Errno> {
        if outcome.as_ref().is_err_and(|reason| reason.is_restart()) {
            self.restart.file.set(Some(file));
        }
        outcome
    }

    /// Gives the guest the outcome of its call, or holds the call to be made again.
    #[inline(always)]
    pub fn complete_call(&mut self, outcome: Result<usize, Errno>) {
        self.cpu.registers.rax = match outcome {
            Ok(value) => value as u64,
            Err(reason) if reason.is_restart() => {
                self.restart.reason = Some(reason);
                return cpu::request_attention();
            }
            Err(error) => error.to_register(),
        };
        self.restart.progress.set(0);
        self.restart.deadline.set(None);
        if self.restart.saved_mask.get().is_some() {
            self.restore_mask();
        }
    }

    /// Takes back the mask that a call had replaced, and gives whether one had.
    fn restore_mask(&self) -> bool {
        self.restart.saved_mask.take().map(|mask| self.set_blocked(mask)).is_some()
    }

    /// Settles an interrupted call, since a signal handler is about to run.
    pub fn abandon_call(&mut self, handler_restarts: bool) {
        let Some(reason) = self.restart.reason.take() else { return };
        let registers = &mut self.cpu.registers;
        self.restart.file.take();
        self.restart.deadline.set(None);
        match (self.restart.progress.take(), reason) {
            (0, Errno::RESTART_ALWAYS) => registers.rip -= SYSCALL_LEN,
            (0, Errno::RESTART) if handler_restarts => registers.rip -= SYSCALL_LEN,
            (0, _) => registers.rax = Errno::EINTR.to_register(),
            (progress, _) => registers.rax = progress as u64,
        }
    }
}
