//! Sending signals. One for the caller's own process never leaves the picoprocess.

use crate::coordination;
use crate::errno::{Errno, Result, ensure};
use crate::file::{Fd, File, OpenFlags};
use crate::guest::GuestPtr;
use crate::signal::{self, Info, Signal};
use crate::task::{Pid, PidFd, Task};
use libos_protocol::{Call, Target};
use linux_raw_sys::general::{SI_TKILL, SI_USER};
use pal_abi::launch::MountKind;

/// Signal 0 only tests for the target.
fn send(task: &Task, target: Target, number: i32, info: impl FnOnce(Signal) -> Info) -> Result<()> {
    let info = (number != 0).then(|| Signal::new(number).map(info)).transpose()?;
    let own = task.process.pid;
    let thread = match target {
        Target::Process(pid) if pid == own => None,
        Target::Thread { process, thread } if process.is_none_or(|pid| pid == own) => match task.process.thread(thread)
        {
            Some(thread) => Some(thread),
            None if process.is_some() => return Err(Errno::ESRCH),
            None => return relay(task, target, info),
        },
        _ => return relay(task, target, info),
    };
    info.map_or(Ok(()), |info| signal::send(&task.process, thread.as_deref(), info))
}

fn relay(task: &Task, target: Target, info: Option<Info>) -> Result<()> {
    coordination::call(task, Call::Kill(target, info.map_or(libos_protocol::Signal::plain(0), Info::to_wire)))
}

fn from_caller(task: &Task, code: i32) -> impl FnOnce(Signal) -> Info {
    move |signal| Info::from_process(signal, code, task.process.pid, task.credentials.user.real)
}

pub fn kill(task: &Task, pid: i32, signal: i32) -> Result<()> {
    let target = match pid {
        1.. => Target::Process(pid as Pid),
        -1 => Target::All,
        _ => Target::Group(pid.unsigned_abs()),
    };
    send(task, target, signal, from_caller(task, SI_USER as i32))
}

fn thread_target(pid: Option<i32>, tid: i32) -> Result<Target> {
    ensure!(tid > 0 && pid.is_none_or(|pid| pid > 0), EINVAL);
    Ok(Target::Thread { process: pid.map(|pid| pid as Pid), thread: tid as Pid })
}

pub fn tkill(task: &Task, tid: i32, signal: i32) -> Result<()> {
    send(task, thread_target(None, tid)?, signal, from_caller(task, SI_TKILL))
}

pub fn tgkill(task: &Task, pid: i32, tid: i32, signal: i32) -> Result<()> {
    send(task, thread_target(Some(pid), tid)?, signal, from_caller(task, SI_TKILL))
}

/// A process may pass itself off as the kernel only to itself.
fn read_info(task: &Task, info: GuestPtr<Info>, target: i32) -> Result<Info> {
    let info = info.read()?;
    ensure!(!info.is_privileged() || target as Pid == task.thread.tid, EPERM);
    Ok(info)
}

pub fn rt_sigqueueinfo(task: &Task, pid: i32, signal: i32, info: GuestPtr<Info>) -> Result<()> {
    let info = read_info(task, info, pid)?;
    ensure!(pid > 0, ESRCH);
    send(task, Target::Process(pid as Pid), signal, |signal| info.with_signal(signal))
}

pub fn rt_tgsigqueueinfo(task: &Task, pid: i32, tid: i32, signal: i32, info: GuestPtr<Info>) -> Result<()> {
    let (target, info) = (thread_target(Some(pid), tid)?, read_info(task, info, tid)?);
    send(task, target, signal, |signal| info.with_signal(signal))
}

pub fn pidfd_open(task: &Task, pid: i32, flags: OpenFlags) -> Result<Fd> {
    ensure!(pid > 0 && OpenFlags::O_NONBLOCK.contains(flags), EINVAL);
    let record = coordination::describe(task, pid)?;
    ensure!(record.pid == pid as Pid, ENOENT);
    task.install(PidFd::open(task, record.pin(), flags)?, true)
}

/// The ID in the name of an open `/proc/PID`.
fn process_of_directory(task: &Task, file: &File) -> Option<i32> {
    let location = file.location().filter(|location| location.mount().kind == MountKind::Proc)?;
    let path = location.path(task).ok()?;
    core::str::from_utf8(path.strip_prefix(b"/proc/")?).ok()?.parse().ok()
}

pub fn pidfd_send_signal(task: &Task, fd: Fd, signal: i32, info: GuestPtr<Info>, flags: u32) -> Result<()> {
    ensure!(flags == 0, EINVAL);
    let file = task.files.get(fd)?;
    let pin = match file.downcast::<PidFd>() {
        Some(pidfd) => pidfd.pin,
        None => coordination::describe(task, process_of_directory(task, &file).ok_or(Errno::EBADF)?)?.pin(),
    };
    if info.is_null() {
        return send(task, Target::Pinned(pin), signal, from_caller(task, SI_USER as i32));
    }
    ensure!(info.cast::<i32>().read()? == signal, EINVAL);
    let info = read_info(task, info, pin.pid as i32)?;
    send(task, Target::Pinned(pin), signal, |signal| info.with_signal(signal))
}
