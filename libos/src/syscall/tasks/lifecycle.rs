//! Starting and ending threads, processes and programs.

use crate::errno::{Result, ensure};
use crate::exec::{Program, Strings};
use crate::file::{DirFd, Fd};
use crate::fs;
use crate::guest::{GuestPtr, GuestStr, PATH_MAX};
use crate::syscall::{Address, Flags, linux_flags};
use crate::task::{CloneFlags, CloneRequest, Pid, Task};
use alloc::format;
use alloc::sync::Arc;
use libos_protocol::State;
use linux_raw_sys::general::{CLONE_ARGS_SIZE_VER0, CSIGNAL, SIGCHLD};
use zerocopy::{FromBytes, IntoBytes};

linux_flags! {
    pub struct ExecFlags: u32 { AT_EMPTY_PATH, AT_SYMLINK_NOFOLLOW }
}

pub fn fork(task: &mut Task) -> Result<Pid> {
    task.clone_task(&CloneRequest { exit_signal: SIGCHLD as u8, ..CloneRequest::default() })
}

pub fn vfork(task: &mut Task) -> Result<Pid> {
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
    task.clone_task(&CloneRequest { flags, exit_signal: SIGCHLD as u8, ..CloneRequest::default() })
}

pub fn clone(
    task: &mut Task,
    flags: CloneFlags,
    stack: Address,
    parent_tid: GuestPtr<u32>,
    child_tid: GuestPtr<u32>,
    tls: Address,
) -> Result<Pid> {
    let bits = flags.bits() as u32;
    let (flags, exit_signal) = (CloneFlags::from_bits_truncate((bits & !CSIGNAL).into()), (bits & CSIGNAL) as u8);
    ensure!(!flags.contains(CloneFlags::CLONE_PIDFD | CloneFlags::CLONE_PARENT_SETTID), EINVAL);
    let exit_signal = if exit_signal <= 64 { exit_signal } else { 0 };
    let pidfd = parent_tid.cast();
    task.clone_task(&CloneRequest { flags, exit_signal, stack: stack.0, parent_tid, child_tid, pidfd, tls: tls.0 })
}

/// `struct clone_args`.
#[repr(C)]
#[derive(FromBytes, IntoBytes)]
pub struct CloneArguments {
    flags: u64,
    pidfd: usize,
    child_tid: usize,
    parent_tid: usize,
    exit_signal: u64,
    stack: usize,
    stack_len: usize,
    tls: usize,
    chosen_ids: [u64; 2],
    cgroup: u64,
}

pub fn clone3(task: &mut Task, arguments: GuestPtr<CloneArguments>, size: usize) -> Result<Pid> {
    ensure!(size >= CLONE_ARGS_SIZE_VER0 as usize, EINVAL);
    let given = arguments.read_extensible(size)?;
    let flags = CloneFlags::from_bits_retain(given.flags).known()?;
    let keeps_parent = flags.intersects(CloneFlags::CLONE_THREAD | CloneFlags::CLONE_PARENT);
    ensure!(
        given.exit_signal <= if keeps_parent { 0 } else { 64 } && !flags.contains(CloneFlags::CLONE_DETACHED),
        EINVAL
    );
    ensure!(
        (given.stack == 0) == (given.stack_len == 0) && crate::guest::source(given.stack, given.stack_len).is_ok(),
        EINVAL
    );
    ensure!(given.chosen_ids == [0; 2], EPERM);
    task.clone_task(&CloneRequest {
        flags,
        exit_signal: given.exit_signal as u8,
        stack: given.stack.wrapping_add(given.stack_len),
        parent_tid: GuestPtr::new(given.parent_tid),
        child_tid: GuestPtr::new(given.child_tid),
        pidfd: GuestPtr::new(given.pidfd),
        tls: given.tls,
    })
}

pub fn unshare(task: &mut Task, flags: CloneFlags) -> Result<()> {
    use CloneFlags as F;
    let with_threads = F::CLONE_THREAD | F::CLONE_SIGHAND | F::CLONE_VM;
    ensure!((F::CLONE_FS | F::CLONE_FILES | F::CLONE_SYSVSEM | F::NAMESPACES | with_threads).contains(flags), EINVAL);
    ensure!(!flags.intersects(with_threads) || task.process.thread_count() == 1 && task.process.is_alone(), EINVAL);
    ensure!(!flags.intersects(F::NAMESPACES), EPERM);
    if flags.contains(F::CLONE_FS) {
        task.fs = Arc::new(task.fs.duplicate());
    }
    if flags.contains(F::CLONE_FILES) {
        task.files = Arc::new(task.files.duplicate());
    }
    if task.is_main_thread() {
        task.publish_resources();
    }
    Ok(())
}

pub fn execve(task: &mut Task, path: GuestStr, arguments: GuestPtr<usize>, environment: GuestPtr<usize>) -> Result<()> {
    execveat(task, DirFd::Cwd, path, arguments, environment, ExecFlags::empty())
}

pub fn execveat(
    task: &mut Task,
    base: DirFd,
    path: GuestStr,
    arguments: GuestPtr<usize>,
    environment: GuestPtr<usize>,
    flags: ExecFlags,
) -> Result<()> {
    let path = path.read(PATH_MAX)?;
    ensure!(flags.known()?.contains(ExecFlags::AT_EMPTY_PATH) || !path.is_empty(), ENOENT);
    let file = fs::open_executable(task, base, &path, !flags.contains(ExecFlags::AT_SYMLINK_NOFOLLOW))?;
    let (name, name_survives) = match base {
        DirFd::Fd(fd @ Fd(number)) if !path.starts_with(b"/") => {
            let folder = format!("/dev/fd/{number}{}", if path.is_empty() { "" } else { "/" });
            ([folder.as_bytes(), &path].concat(), !task.files.with(fd, |descriptor| descriptor.close_on_exec)?)
        }
        _ => (path, true),
    };
    let program = Program::prepare(task, file, name, Strings::read(arguments)?, Strings::read(environment)?);
    let program = program.map_err(|refusal| refusal.errno)?;
    // An interpreter would look for its script in vain.
    ensure!(name_survives || !program.is_script, ENOENT);
    program.replace_running(task)
}

pub fn exit(task: &mut Task, code: i32) -> Result<()> {
    task.exit_thread(code as u8);
    Ok(())
}

pub fn exit_group(task: &Task, code: i32) -> Result<()> {
    task.process.end(State::Exited(code as u8));
    Ok(())
}

pub fn set_tid_address(task: &mut Task, word: GuestPtr<u32>) -> Result<Pid> {
    task.clear_tid = word;
    Ok(task.thread.tid)
}
