//! Leaving for a new sandbox with fewer rights. docs/splitting.md is the manual.
//!
//! The process is restored there, as the *worker*, from a snapshot whose only handles are the streams that it keeps.
//! Files that it maps or stands in are found again by their paths. What is left here is its *stand-in*.

mod descriptors;
mod request;

use crate::boot::Role;
use crate::coordination::{Member, Membership};
use crate::errno::{Errno, Result, ensure};
use crate::file::{DirFd, File, OpenFlags};
use crate::fs::synthetic::Synthetic;
use crate::fs::{self, FsContext, Location, Lookup, Rules};
use crate::host::{self, launcher, pal};
use crate::snapshot::{Restorer, Save, Saver, stream};
use crate::task::{Process, Task, Thread};
use crate::{io, memory, time};
use alloc::sync::Arc;
use alloc::vec::Vec;
use libos_protocol::INIT;
use pal_abi::split::{KeptPath, MAX_KEPT, MAX_TERMS, Terms};
use pal_abi::{Capabilities, Clock, Created, FileKind, Handle, Narrowing};
use request::Request;

/// `/dev/graphene/split`.
pub struct SplitFile;

impl Synthetic for SplitFile {
    fn kind(&self) -> FileKind {
        FileKind::Regular
    }

    fn permissions(&self) -> u32 {
        0o222
    }

    fn store(&self, task: &Task, text: &[u8]) -> Result<()> {
        let request = Request::parse(text)?;
        ensure!(host::has(Capabilities::SPLIT), EOPNOTSUPP);
        ensure!(task.is_only_task() && task.memory.lock().can_leave(), EBUSY);
        ensure!(fs::is_at_top(task), EPERM);
        let worker = leave(task, request, text.len())?;
        io::close_all(task);
        task.stand_in_for(&worker);
        Ok(())
    }
}

/// Starts the worker, in which the present call gives `result`, and gives the way to it. A failure changes nothing.
fn leave(task: &Task, request: Request<'_>, result: usize) -> Result<Handle> {
    let mut state = Role::Worker.begin()?;
    save_task(task, result, &mut state)?;
    descriptors::save(task, &request.descriptors, &mut state)?;
    let files = task.memory.lock().save_for_split(task, &mut state)?;
    let streams = core::mem::take(&mut state.handles);
    let worker = set_policy(task, request, &streams.iter().map(|stream| &**stream).collect::<Vec<_>>())?;
    stream::send(&worker.stream, &state)?;
    task.memory.lock().send_to_split(&files, &worker.stream)?;
    stream::receive(&worker.stream).map(|_| worker.process)
}

fn set_policy(task: &Task, request: Request<'_>, streams: &[&Handle]) -> Result<Created> {
    let (mut paths, mut files) = (Vec::new(), Vec::new());
    for (path, writable) in request.paths {
        // An earlier worker may have left a link in its folder, to another's.
        let target = Lookup { rules: Rules::RESOLVE_NO_SYMLINKS, ..Lookup::new(task, DirFd::Cwd, path) }.target()?;
        let location = target.location().ok_or(Errno::EACCES)?;
        let file = location.host_handle()?;
        paths.push(KeptPath { path: location.path(task)?, writable, has_file: file.is_some() });
        files.extend(file);
    }
    let Request { system, listen, connect, .. } = request;
    let fits = paths.len() <= MAX_KEPT && streams.len() <= MAX_KEPT;
    let terms = postcard::to_allocvec(&Terms { system, paths, listen, connect, first_pid: task.process.pid });
    let terms = terms.ok().filter(|terms| fits && terms.len() <= MAX_TERMS).ok_or(Errno::E2BIG)?;
    let files: Vec<_> = files.iter().collect();
    let policy = Narrowing { terms: terms.as_slice().into(), files: files.as_slice().into(), streams: streams.into() };
    Ok(pal().sandbox_set_policy(&policy)?)
}

fn save_task(task: &Task, result: usize, out: &mut Saver) -> Result<()> {
    let process = &task.process;
    process.limits.save(out)?;
    process.actions.save(out)?;
    process.settings.save(out)?;
    process.timers.save(out)?;
    // The stand-in passes on the signals that are pending.
    Thread::save(&task.thread.heir(process.pid, Arc::default()), out)?;
    let mut cpu = task.cpu.suspended_copy(None);
    cpu.registers.rax = result as u64;
    cpu.save(out)?;
    let path = |location: &Location| location.path(task).unwrap_or_default();
    let program = process.executable.lock().clone();
    out.put(&(task.signal_stack, task.clear_tid, task.fs.umask(), path(&task.fs.cwd()), program.as_ref().map(path)))?;
    out.put(&task.thread.robust_list.load(core::sync::atomic::Ordering::Relaxed))
}

/// Opens, in the worker, a file that it knew in the old sandbox.
pub fn reopen(task: &Task, path: &[u8], flags: OpenFlags) -> Result<Arc<File>> {
    fs::open(Lookup::new(task, DirFd::Cwd, path), flags, 0)
}

/// The other half of [`leave`].
pub fn restore_worker(mut input: Restorer, creator: &Handle) -> Result<Task> {
    input.add_handles(launcher::take_kept_streams()?);
    let pid = crate::task::first_pid();
    let mut process = Process::new(pid, INIT, Arc::default(), input.restore()?, input.restore()?);
    (process.settings, process.timers) = (input.restore()?, input.restore()?);
    let thread: Thread = input.restore()?;
    let mut task = Task::new(Arc::new(process), thread, Arc::default(), Arc::new(FsContext::new(host::config())?));
    let mut member = Member::first(pid, task.profile(), host::now(Clock::Monotonic));
    member.set_platform(crate::ipc::platform());
    Membership::alone(member).take_up();
    task.publish();
    task.cpu = input.restore()?;
    let (umask, directory, program): (u32, Vec<u8>, Option<Vec<u8>>);
    (task.signal_stack, task.clear_tid, umask, directory, program) = input.take()?;
    task.thread.robust_list.store(input.take()?, core::sync::atomic::Ordering::Relaxed);
    task.fs.set_umask(umask);
    let _ = fs::change_directory(&task, &directory);
    let program = program.and_then(|path| reopen(&task, &path, OpenFlags::O_PATH).ok());
    *task.process.executable.lock() = program.and_then(|file| file.location().cloned());
    descriptors::restore(&task, &mut input)?;
    memory::restore_after_split(&task, &mut input, creator)?;
    stream::send(creator, &Saver::default())?;
    time::rearm();
    Ok(task)
}
