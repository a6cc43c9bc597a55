//! Taking a checkpoint, in the first picoprocess.
//!
//! It pauses every other, and lets their messages come to rest. Then each in turn writes its pieces to the output and
//! hands in its records. Nothing is taken from the sandbox on the way, so it can go on after any failure.

use super::pause::{Command, Part, Paused, meeting_place, send};
use super::{Explain, Outcome, Problem, Writer, refuse};
use crate::coordination::{self, Topic};
use crate::errno::{Errno, Result};
use crate::file::File;
use crate::fs::checkpoint::Chowned;
use crate::host::{self, launcher, pal};
use crate::snapshot::Carried;
use crate::task::{Pid, StoppedWorld, Task};
use crate::time::{MILLISECOND, SECOND};
use crate::{fs, io, ipc};
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use libos_protocol::{Call, Selection};
use pal_abi::launch::{Checkpoint, Progress};
use pal_abi::{Clock, Deadline, Handle, Uri};
use serde::{Deserialize, Serialize};
use stored::{FileId, NodeId};

/// How long the processes have to pause.
const PATIENCE: u64 = 10 * SECOND;
/// After this long, those that haven't are asked again: they may have ended or moved.
const REMINDER: u64 = 20 * MILLISECOND;

/// What goes from one picoprocess to the next, so that nothing is stored twice.
#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    pub request: Checkpoint,
    body_len: u64,
    /// What the host calls the caller's streams.
    pub standard_streams: [Option<NodeId>; 3],
    pub files: BTreeSet<FileId>,
    pub pipes: BTreeSet<NodeId>,
    /// The parts that have been stored: start and length.
    pub unnamed: BTreeSet<(NodeId, u64, u64)>,
    pub fingerprints: BTreeSet<Vec<u8>>,
}

/// One picoprocess's turn.
pub struct Saving<'a> {
    pub task: &'a Task,
    pub ledger: Ledger,
    pub shared: stored::Shared,
    pub writer: Writer,
    /// The files in the process's descriptors.
    pub held: Vec<Arc<File>>,
    /// The open files that this turn has seen.
    pub(super) visited: BTreeSet<FileId>,
    /// How many files deep it is, through epolls and sockets.
    pub(super) depth: usize,
}

impl<'a> Saving<'a> {
    pub(super) fn new(task: &'a Task, ledger: Ledger, output: Carried) -> Self {
        let writer = Writer::new(output, ledger.body_len, ledger.request.is_warm);
        Self {
            task,
            ledger,
            shared: stored::Shared::default(),
            writer,
            held: Vec::new(),
            visited: BTreeSet::new(),
            depth: 0,
        }
    }

    pub(super) fn finish(mut self) -> Result<(Ledger, stored::Shared)> {
        self.writer.flush().map(|()| (Ledger { body_len: self.writer.len, ..self.ledger }, self.shared))
    }
}

/// The sandbox stays paused until `line` closes, since whoever asked may want it to end without another step.
pub fn take(task: &mut Task, world: StoppedWorld, request: Checkpoint, line: Handle, output: Handle) {
    let mut sandbox = Sandbox { own: Paused::new(task, world), others: BTreeMap::new() };
    let outcome = sandbox.pause().and_then(|()| {
        launcher::send(&line, &Progress::Paused);
        sandbox.save(request, output.into())
    });
    let is_saved = outcome.is_ok();
    launcher::send(&line, &outcome.unwrap_or_else(|problem| Progress::Refused(problem.0)));
    if is_saved {
        let _ = coordination::await_readable(sandbox.own.task, &line, Deadline::NEVER);
    }
    sandbox.others.values().for_each(|stream| _ = send(stream, &Command::Resume));
}

pub fn split_off(pid: Pid) -> Problem {
    Problem(format!("process {pid} has split off into a sandbox of its own"))
}

struct Sandbox<'a> {
    own: Paused<'a>,
    /// The streams to the other paused processes.
    others: BTreeMap<Pid, Handle>,
}

impl Sandbox<'_> {
    /// Returns once two rounds in a row have found the same processes, all paused, and none has had news.
    fn pause(&mut self) -> Outcome<()> {
        let server = host::open(&Uri::PipeServer(meeting_place()))?;
        let (deadline, mut at_rest) = (host::now(Clock::Monotonic) + PATIENCE, None);
        loop {
            let all: Vec<Pid> = coordination::call(self.own.task, Call::List(Selection::All))?;
            let running = self.ask_to_pause(&all)?;
            if host::now(Clock::Monotonic) > deadline {
                let Some(pid) = running.first() else { refuse!("its processes don't come to rest") };
                refuse!("process {pid} doesn't pause: it shares its memory with a child, or waits in the host");
            }
            self.welcome(&server, &running)?;
            let is_quiet = running.is_empty() && !self.settle()?;
            if is_quiet && at_rest.as_ref() == Some(&all) {
                return Ok(());
            }
            at_rest = is_quiet.then_some(all);
        }
    }

    /// Gives those that live and haven't paused.
    fn ask_to_pause(&self, all: &[Pid]) -> Outcome<Vec<Pid>> {
        let mut running = Vec::new();
        for &pid in all.iter().filter(|pid| **pid != self.own.task.process.pid && !self.others.contains_key(pid)) {
            match coordination::ask(self.own.task, pid, Topic::Pause, &[]) {
                Ok(_) => running.push(pid),
                Err(Errno::ESRCH) => {}
                Err(Errno::EBUSY) => return Err(split_off(pid)),
                Err(_) => refuse!("process {pid} doesn't answer"),
            }
        }
        Ok(running)
    }

    fn welcome(&mut self, server: &Handle, expected: &[Pid]) -> Result<()> {
        let deadline = Deadline::monotonic(host::now(Clock::Monotonic) + REMINDER);
        while expected.iter().any(|pid| !self.others.contains_key(pid))
            && coordination::await_readable(self.own.task, server, deadline).is_ok()
        {
            let stream = pal().server_wait_for_client(server).map_err(Errno::from);
            match stream.and_then(|stream| Ok((self.own.receive(&stream)?, stream))) {
                Ok((pid, stream)) => drop(self.others.insert(pid, stream)),
                Err(Errno::EMFILE) => return Err(Errno::EMFILE),
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// Gives whether any process has had news, or has gone.
    fn settle(&mut self) -> Outcome<bool> {
        let (mut has_news, count) = (self.own.settle()?, self.others.len());
        if self.own.task.process.is_ending() {
            refuse!("its program is ending");
        }
        self.others.retain(|_, stream| send(stream, &Command::Settle).is_ok());
        self.others.retain(|_, stream| self.own.receive(stream).map(|news: bool| has_news |= news).is_ok());
        Ok(has_news || self.others.len() != count)
    }

    fn save(&mut self, request: Checkpoint, output: Carried) -> Outcome<Progress> {
        let ledger = Ledger { request, standard_streams: io::standard_stream_ids(), ..Ledger::default() };
        let mut saving = Saving::new(self.own.task, ledger, output.clone());
        let namespace = ipc::checkpoint::save_namespace(&mut saving)?;
        let (mut ledger, shared) = saving.finish()?;
        let (entries, owners, processes) = Default::default();
        let mut root = stored::Sandbox { is_warm: request.is_warm, namespace, entries, owners, shared, processes };

        let first = self.own.task.process.pid;
        ledger = add(&mut root, self.own.save(ledger, output.clone()).about(format!("process {first}"))?);
        for (pid, stream) in &self.others {
            let sent = send(stream, &Command::Save(ledger, output.clone()));
            let part = sent.and_then(|()| self.own.receive(stream));
            let part: Outcome<Part> = part.unwrap_or_else(|_| Err(Problem("it was killed meanwhile".into())));
            ledger = add(&mut root, part.about(format!("process {pid}"))?);
        }
        // These come after the open files: reading them could leave events in an inotify.
        let (mut saving, mut chowned) = (Saving::new(self.own.task, ledger, output.clone()), Chowned::list()?);
        root.entries = fs::checkpoint::save_private_mounts(&mut saving, &mut chowned)?;
        root.owners = chowned.find_in_host_mounts();
        Writer::new(output, saving.finish()?.0.body_len, request.is_warm).finish(&root)?;
        // No timer that a record shows as due may lie ahead of this.
        let clock = host::now(Clock::Monotonic);
        let threads = root.processes.iter().map(|process| process.threads.len() as u32).sum();
        Ok(Progress::Saved { clock, processes: root.processes.len() as u32, threads })
    }
}

fn add(root: &mut stored::Sandbox, (ledger, shared, process): Part) -> Ledger {
    let stored::Shared { files, unnamed, pipes, fingerprints } = shared;
    root.shared.files.extend(files);
    root.shared.unnamed.extend(unnamed);
    root.shared.pipes.extend(pipes);
    root.shared.fingerprints.extend(fingerprints);
    root.processes.push(process);
    ledger
}
