//! A picoprocess's part in a checkpoint that the first one takes.
//!
//! It stops its threads, connects to the first, and obeys. If that stream ends before it has been saved, it goes on.
//! Afterwards it needs word, since the first may have been ended for a copy to take over.

use super::Outcome;
use super::save::{Ledger, Saving};
use crate::coordination;
use crate::errand::{self, Errand};
use crate::errno::{Errno, Result, ensure};
use crate::snapshot::{Carried, Saver, stream};
use crate::task::{StoppedWorld, Task};
use crate::{cpu, host};
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use libos_protocol::Call;
use pal_abi::{Deadline, Handle, PipeKind, PipeName, Uri};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

static IS_PAUSED: AtomicBool = AtomicBool::new(false);

/// Meanwhile timers and the launcher's orders wait. The leader is still heard.
pub fn is_paused() -> bool {
    IS_PAUSED.load(SeqCst)
}

pub fn ask_to_pause() -> Result<()> {
    ensure!(!errand::is_stand_in(), EBUSY);
    if !is_paused() {
        errand::post(Errand::Pause);
    }
    Ok(())
}

pub(super) fn meeting_place() -> PipeName<'static> {
    PipeName { name: b"checkpoint".as_slice().into(), kind: PipeKind::Bytes }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Command {
    /// Gives what [`Paused::settle`] does.
    Settle,
    /// With the output. Gives an `Outcome<Part>`.
    Save(Ledger, Carried),
    Resume,
}

/// The ledger after a process's turn, what it has added to the shared records, and its own.
pub(super) type Part = (Ledger, stored::Shared, stored::Process);

/// This picoprocess, for as long as it runs no guest.
pub(super) struct Paused<'a> {
    pub task: &'a mut Task,
    world: StoppedWorld,
    events_seen: u64,
}

impl<'a> Paused<'a> {
    pub fn new(task: &'a mut Task, world: StoppedWorld) -> Self {
        IS_PAUSED.store(true, SeqCst);
        Self { task, world, events_seen: coordination::events_so_far() }
    }

    /// Exchanges all that is on its way to or from the leader, and gives whether anything has come since the last time.
    pub fn settle(&mut self) -> Result<bool> {
        coordination::call::<()>(self.task, Call::Flush)?;
        let events = coordination::events_so_far();
        Ok(core::mem::replace(&mut self.events_seen, events) != events)
    }

    pub fn save(&mut self, ledger: Ledger, output: Carried) -> Outcome<Part> {
        self.task.with_every_task(&mut self.world, |own, all| {
            let mut saving = Saving::new(own, ledger, output);
            let process = crate::task::checkpoint::save(all, &mut saving)?;
            let (ledger, shared) = saving.finish()?;
            Ok((ledger, shared, process))
        })
    }

    pub fn receive<T: DeserializeOwned>(&self, from: &Handle) -> Result<T> {
        coordination::await_readable(self.task, from, Deadline::NEVER)?;
        stream::receive(from)?.take_carrying()
    }

    fn obey(&mut self) -> Result<()> {
        let first = host::open(&Uri::Pipe(meeting_place()))?;
        send(&first, &self.task.process.pid)?;
        let mut is_saved = false;
        loop {
            let command = self.receive(&first);
            if is_saved && command.is_err() {
                host::end_picoprocess(0);
            }
            match command? {
                Command::Settle => {
                    let has_news = self.settle()?;
                    if self.task.process.is_ending() {
                        return Err(Errno::ESRCH);
                    }
                    send(&first, &has_news)?;
                }
                Command::Save(ledger, output) => {
                    send(&first, &self.save(ledger, output))?;
                    is_saved = true;
                }
                Command::Resume => return Ok(()),
            }
        }
    }
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        IS_PAUSED.store(false, SeqCst);
        cpu::ring_own_doorbell();
    }
}

pub(super) fn send<T: Serialize>(to: &Handle, message: &T) -> Result<()> {
    let mut saver = Saver::default();
    saver.put_carrying(message).and_then(|()| stream::send(to, &saver))
}

pub fn take_part(task: &mut Task, world: StoppedWorld) {
    let _ = Paused::new(task, world).obey();
}
