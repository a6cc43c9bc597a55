//! Restoring a sandbox.
//!
//! The first picoprocess starts out with every process's record and every open file. It moves each other process to a
//! picoprocess of its own, much as `fork` would, and all restore their memory side by side. No guest runs until all have.

use super::files::{self, Files};
use super::{Body, Explain, Outcome, Problem, refuse};
use crate::boot::{self, Role};
use crate::coordination::{self, Membership};
use crate::errno::{Errno, Result};
use crate::file::File;
use crate::fs::{self, FsContext};
use crate::host::{self, launcher, pal};
use crate::snapshot::{Restorer, Save, saved_fields, stream};
use crate::task::checkpoint::{Restored, stand_in};
use crate::task::{Task, world};
use crate::{ipc, unique};
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::{format, vec};
use pal_abi::launch::{Report, Resumption};
use pal_abi::{Capabilities, Creation, Handle, PipeKind, Uri};
use stored::{Backing, FileId, NodeId, Place};

/// What a process is restored from, beside its record.
pub struct Kit {
    pub body: Arc<Body>,
    pub is_warm: bool,
    pub files: Files,
    pub unnamed: BTreeMap<NodeId, Arc<File>>,
    pub callers_terminal: Option<Arc<File>>,
}

saved_fields!(Kit { body, is_warm, files, unnamed, callers_terminal });

pub struct Restoring<'a> {
    /// It stands in for the process, and may do anything that the sandbox may.
    pub task: &'a Task,
    pub kit: &'a Kit,
}

impl Kit {
    pub fn file(&self, id: FileId) -> Outcome<Arc<File>> {
        self.files.get(&id).cloned().ok_or_else(Problem::malformed)
    }

    fn part_for(&self, process: &stored::Process) -> Self {
        let descriptors = process.tables.iter().flatten().map(|(_, id, _)| *id);
        let awaited = process.threads.iter().filter_map(|thread| thread.call.as_ref()?.file);
        let files = descriptors.chain(awaited).filter_map(|id| Some((id, self.files.get(&id)?.clone())));
        let mapped = process.memory.regions.iter().filter_map(|region| match &region.backing {
            Backing::File(place, _) => Some(place),
            _ => None,
        });
        let unnamed = mapped.chain(&process.executable).filter_map(|place| match place {
            Place::Unnamed(id) => Some((*id, self.unnamed.get(id)?.clone())),
            _ => None,
        });
        Self {
            body: self.body.clone(),
            is_warm: self.is_warm,
            files: files.collect(),
            unnamed: unnamed.collect(),
            callers_terminal: self.callers_terminal.clone(),
        }
    }
}

/// One side's ends of the two pipes by which the others say that they are ready, and the first lets them go.
struct Gate {
    input: Handle,
    output: Handle,
}

saved_fields!(Gate { input, output });

impl Gate {
    fn pair() -> Result<[Self; 2]> {
        let pipe = || pal().stream_open(&Uri::PipePair(PipeKind::OneWay));
        let (ready, go) = (pipe()?, pipe()?);
        Ok([Self { input: ready.stream, output: go.peer }, Self { input: go.stream, output: ready.peer }])
    }
}

fn give_up(problem: Problem) -> ! {
    launcher::report(&Report::RestoreFailed(problem.0.chars().take(2000).collect()));
    host::end_picoprocess(125)
}

/// The start of a sandbox that has a checkpoint in place of a program.
pub fn resume(resumption: Resumption) -> Task {
    let file = host::has(Capabilities::TRUSTED_LAUNCHER).then(launcher::take_handles).flatten();
    let Some([file]) = file else { give_up(Problem("an enclave takes no state from its host".into())) };
    restore_sandbox(Body { file: file.into(), start: resumption.start, len: resumption.len })
        .unwrap_or_else(|problem| give_up(problem))
}

fn restore_sandbox(body: Body) -> Outcome<Task> {
    let mut root = body.root()?;
    let (first, others) = root.processes.split_first().ok_or_else(Problem::malformed)?;
    if first.pid != crate::task::first_pid() {
        refuse!(
            "its program is process {}; graphene-oci restores containers, and `graphene restore` the rest",
            first.pid
        );
    }
    if root.is_warm {
        root.namespace.values.retain(|(key, _)| *key != crate::system::Name::Boot as u8);
    }
    Membership::alone(ipc::checkpoint::restore_namespace(&root, &body)?).take_up();
    let mut task = stand_in(first, Arc::default(), FsContext::new(host::config())?)?;
    world::join(&task.thread.carrier);
    fs::checkpoint::restore_owners(&task, &root.owners)?;
    fs::checkpoint::restore_private_mounts(&task, &root.entries, &body)?;
    root.shared.fingerprints.iter().try_for_each(|fingerprint| fs::checkpoint::verify(&task, fingerprint))?;
    let unnamed = fs::checkpoint::restore_unnamed(&task, &root.shared.unnamed, &body)?;
    let mut kit =
        Kit { body: body.into(), is_warm: root.is_warm, files: Files::new(), unnamed, callers_terminal: None };
    kit.files = files::restore_all(&Restoring { task: &task, kit: &kit }, &root.shared)?;
    kit.callers_terminal = core::mem::take(&mut task.files).callers_terminal();

    let [own_gate, gate] = Gate::pair()?;
    for process in others {
        let part = kit.part_for(process);
        if is_in_new_picoprocess(&task, process, &part, &gate).about(format!("process {}", process.pid))? {
            drop((kit, own_gate));
            return restore_other(
                stand_in(process, task.thread.carrier.clone(), task.fs.duplicate())?,
                process,
                part,
                gate,
            );
        }
    }
    let (part, unnamed) = (kit.part_for(first), kit.unnamed.clone());
    drop((kit, gate));
    let restored = Restored::new(&task, first, &part)?;
    if stream::read_all(&own_gate.input, &vec![0; others.len()].as_mut_slice().into()).is_err() {
        refuse!("a process was killed while it was restored; the sandbox may have too little memory");
    }
    fs::checkpoint::restore_seals(unnamed, &root.shared.unnamed)?;
    restored.take_locks(&task, first, &part)?;
    stream::write_all(&own_gate.output, vec![0; others.len()].as_slice().into())?;
    Ok(restored.start()?)
}

/// Moves a process out, and gives whether this is now the copy that it has gone to.
fn is_in_new_picoprocess(task: &Task, process: &stored::Process, kit: &Kit, gate: &Gate) -> Result<bool> {
    task.fs.prepare_to_share()?;
    kit.files.values().chain(kit.unnamed.values()).try_for_each(File::prepare_to_share)?;
    coordination::act_on_events();
    let (membership, leaders_end) = coordination::prepare(|member| member.derive_moved(process.pid))?;
    let created = if host::has(Capabilities::COPY_ON_WRITE) {
        host::copy_picoprocess(Creation::CopyWithoutGuest, &world::stop(task)?)?
    } else {
        let mut snapshot = Role::Resumed.begin()?;
        membership.save(&mut snapshot)?;
        task.fs.duplicate().save(&mut snapshot)?;
        kit.save(&mut snapshot).and_then(|()| gate.save(&mut snapshot)).and_then(|()| snapshot.put(process))?;
        boot::start_picoprocess(&snapshot)?
    };
    let Some(new) = created.process.into_option() else {
        membership.take_up();
        unique::start_anew();
        return Ok(true);
    };
    drop(membership);
    let leaders_end = leaders_end.of(&new);
    coordination::with_member(|member| member.announce_move(process.pid, leaders_end, new.into()));
    Ok(false)
}

/// The start of a fresh picoprocess that a process has been moved to.
pub fn arrive(mut input: Restorer) -> Result<Task> {
    input.restore::<Membership>()?.take_up();
    let (context, kit, gate) = (input.restore()?, input.restore()?, input.restore()?);
    let process: stored::Process = input.take()?;
    drop(input);
    ipc::cell::release_unused();
    let task = stand_in(&process, Arc::default(), context).and_then(|task| restore_other(task, &process, kit, gate));
    Ok(task.unwrap_or_else(|problem| give_up(problem)))
}

fn restore_other(task: Task, process: &stored::Process, kit: Kit, gate: Gate) -> Outcome<Task> {
    let restored = Restored::new(&task, process, &kit)?;
    restored.take_locks(&task, process, &kit)?;
    let Gate { input, output } = gate;
    stream::write_all(&output, [0].as_slice().into())?;
    drop(output);
    // Without the byte, another process has failed and said why.
    if stream::read_all(&input, &[0].as_mut_slice().into()) == Err(Errno::EIO) {
        host::end_picoprocess(125);
    }
    Ok(restored.start()?)
}
