//! How a picoprocess starts: as the sandbox's first, or with a role from its creator.

use crate::coordination::{self, Member, Membership};
use crate::errno::{Errno, Result};
use crate::fs::{self, FsContext};
use crate::signal::{Actions, SignalSet};
use crate::snapshot::{Restorer, Saver, stream};
use crate::task::{self, Credentials, Limit, Limits, Pid, Process, Task, Thread, first_pid, world};
use crate::{checkpoint, cpu, exec, host, io, syscall, vaults};
use alloc::boxed::Box;
use alloc::sync::Arc;
use libos_protocol::{INIT, Profile};
use pal_abi::launch::{Config, Report, StartProblem};
use pal_abi::{Clock, Created, Device, Handle, Pal, Start, Uri};
use serde::{Deserialize, Serialize};

/// What a fresh picoprocess is for. It comes first in the snapshot that it is sent.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Role {
    Leader,
    /// The child of a `fork`.
    Child,
    /// A process that has called `execve`.
    Program,
    /// A process that has left another sandbox, and is this one's first.
    Worker,
    /// What `graphene exec` starts.
    Visitor,
    /// A process of a checkpoint.
    Resumed,
}

impl Role {
    pub fn begin(self) -> Result<Saver> {
        let mut snapshot = Saver::default();
        snapshot.put(&self)?;
        if matches!(self, Self::Child | Self::Program | Self::Visitor) {
            vaults::save(&mut snapshot)?;
            fs::dev_attestation::save(&mut snapshot)?;
        }
        Ok(snapshot)
    }
}

pub fn start_picoprocess(snapshot: &Saver) -> Result<Created> {
    let fresh = host::start_fresh_picoprocess()?;
    stream::send(&fresh.stream, snapshot).map(|()| fresh)
}

/// The libOS's entry.
pub fn boot(pal: &'static Pal, start: &'static Start) -> ! {
    host::init(pal, start);
    cpu::catch_exceptions();
    syscall::start_observing();
    let task = match host::open(&Uri::Device(Device::Creator)) {
        // If this fails the creator has died, or the host is out of room: the sandbox sees a killed process.
        Ok(creator) => take_role(creator).unwrap_or_else(|_| host::end_picoprocess(125)),
        Err(_) => first_task().inspect(|_| tell_of_start()).unwrap_or_else(|report| {
            host::launcher::report(&report);
            host::end_picoprocess(126)
        }),
    };
    let together = host::keep_together();
    world::join(&task.thread.carrier);
    let task = Box::new(task);
    drop(together);
    task::run(task);
    host::end_thread()
}

fn tell_of_start() {
    if host::config().container.is_some() || host::config().resumption.is_some() {
        host::launcher::report(&Report::Running);
    }
}

fn take_role(creator: Handle) -> Result<Task> {
    let mut input = stream::receive(&creator)?;
    match input.take()? {
        Role::Leader => {
            drop(creator);
            coordination::leader::serve(input).and(Err(Errno::EIO))
        }
        Role::Worker => crate::split::restore_worker(input, &creator),
        Role::Visitor => inherit(&mut input).and_then(|()| exec::visit::arrive(input)),
        Role::Resumed => checkpoint::arrive(input),
        role => inherit(&mut input).and_then(|()| task::restore_task(role, input, creator)),
    }
}

/// Takes what [`Role::begin`] adds for a picoprocess that runs a guest.
fn inherit(input: &mut Restorer) -> Result<()> {
    vaults::restore(input).and_then(|()| fs::dev_attestation::restore(input))
}

/// A process as `config` describes it, with no program and no descriptors yet.
pub fn configured_task(config: &Config, pid: Pid, context: Arc<FsContext>) -> Task {
    let limits = Limits::new(config.limits.map(|(soft, hard)| Limit { soft, hard }));
    let actions = Arc::new(Actions::ignoring(SignalSet(config.ignored_signals)));
    let parent = if first_pid() == INIT { 0 } else { INIT };
    let process = Arc::new(Process::new(pid, parent, Arc::default(), limits, actions));
    let mut credentials = Credentials::new(config.uid, config.gid, config.groups.clone());
    if let Some(container) = &config.container {
        credentials = Credentials { bounding_capabilities: container.capabilities, ..credentials }.after_exec();
        process.settings.lock().no_new_privileges = container.no_new_privileges;
    }
    let thread = Thread::new(pid, Arc::new(credentials), SignalSet(config.blocked_signals));
    Task::new(process, thread, Arc::default(), context)
}

pub fn bad_directory(config: &Config, error: Errno) -> Report {
    Report::StartFailed { problem: StartProblem::BadDirectory(error.describe().into()), path: config.directory.clone() }
}

fn first_task() -> core::result::Result<Task, Report> {
    let config = host::config();
    if let Some(resumption) = config.resumption {
        return Ok(checkpoint::resume(resumption));
    }
    let bad_directory = |error| bad_directory(config, error);
    vaults::open_all()?;
    let context = FsContext::new(config).map_err(bad_directory)?;
    let together = host::keep_together();
    let mut member = Member::first(first_pid(), Profile::default(), host::now(Clock::Monotonic));
    member.set_platform(crate::ipc::platform());
    Membership::alone(member).take_up();
    let mut task = configured_task(config, first_pid(), Arc::new(context));
    task.publish();
    io::open_standard_streams(&task);
    drop(together);
    match fs::change_directory(&task, &config.directory) {
        Err(error) if !config.directory_is_optional => return Err(bad_directory(error)),
        _ => {}
    }
    exec::find_program(&task, &config.program, &config.arguments, &config.environment)?.start(&mut task);
    crate::debugger::await_arrival();
    crate::time::rearm();
    Ok(task)
}
