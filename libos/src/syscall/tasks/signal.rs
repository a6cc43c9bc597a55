//! Handling, blocking and waiting for signals.

use crate::errno::{Errno, Result, ensure};
use crate::file::{Fd, File, OpenFlags};
use crate::guest::{GuestPtr, OutBytes};
use crate::signal::{Action, GuestInfo, GuestStack, Info, Signal, SignalFd, SignalSet};
use crate::task::Task;
use crate::time::Timespec;
use linux_raw_sys::general::{SIG_BLOCK, SIG_SETMASK, SIG_UNBLOCK};
use pal_abi::Deadline;
use zerocopy::IntoBytes;

type Set = GuestPtr<SignalSet>;

pub fn rt_sigaction(task: &Task, number: i32, new: GuestPtr<Action>, old: GuestPtr<Action>, size: usize) -> Result<()> {
    ensure!(size == size_of::<SignalSet>(), EINVAL);
    let (new, signal) = (new.read_optional()?, Signal::new(number)?);
    ensure!(new.is_none() || !SignalSet::UNBLOCKABLE.contains(signal), EINVAL);
    old.write_optional(&new.map_or_else(|| task.process.actions.get(signal), |new| task.set_action(signal, new)))
}

pub fn rt_sigprocmask(task: &Task, how: u32, new: Set, old: Set, size: usize) -> Result<()> {
    ensure!(size == size_of::<SignalSet>(), EINVAL);
    let blocked = task.thread.blocked();
    if let Some(set) = new.read_optional()? {
        task.set_blocked(match how {
            SIG_BLOCK => blocked | set,
            SIG_UNBLOCK => blocked & !set,
            SIG_SETMASK => set,
            _ => return Err(Errno::EINVAL),
        });
    }
    old.write_optional(&blocked)
}

pub fn rt_sigreturn(task: &mut Task) -> Result<u64> {
    if task.leave_handler().is_err() {
        task.force(Info::from_kernel(Signal::SIGSEGV));
    }
    Ok(task.cpu.registers.rax)
}

pub fn rt_sigpending(task: &Task, out: Set, size: usize) -> Result<()> {
    let pending = task.pending() & task.thread.blocked();
    OutBytes(out.address()).write(pending.as_bytes().get(..size).ok_or(Errno::EINVAL)?)
}

pub fn rt_sigtimedwait(
    task: &Task,
    set: Set,
    out: GuestPtr<GuestInfo>,
    timeout: GuestPtr<Timespec>,
    size: usize,
) -> Result<u32> {
    let wanted = SignalSet::read(set, size)?.blockable();
    let deadline = task.deadline_of(timeout)?;
    let info = task.await_signal(wanted, deadline);
    let info =
        info.map_err(|reason| if reason == Errno::ETIMEDOUT { Errno::EAGAIN } else { reason.ignoring_sa_restart() })?;
    out.write_optional(&info.into())?;
    Ok(info.signal().number().into())
}

pub fn rt_sigsuspend(task: &Task, mask: Set, size: usize) -> Result<()> {
    ensure!(!mask.is_null(), EFAULT);
    task.use_temporary_mask(mask, size)?;
    pause(task)
}

pub fn pause(task: &Task) -> Result<()> {
    loop {
        task.sleep(Deadline::NEVER).map_err(Errno::ignoring_sa_restart)?;
    }
}

pub fn sigaltstack(task: &mut Task, new: GuestPtr<GuestStack>, old: GuestPtr<GuestStack>) -> Result<()> {
    let stack_pointer = task.cpu.registers.rsp as usize;
    let previous = task.signal_stack.describe(stack_pointer);
    new.read_optional()?.map(|new| task.signal_stack.set(new, stack_pointer)).transpose()?;
    old.write_optional(&previous)
}

pub fn signalfd(task: &Task, fd: Fd, mask: Set, size: usize) -> Result<Fd> {
    signalfd4(task, fd, mask, size, OpenFlags::empty())
}

pub fn signalfd4(task: &Task, fd: Fd, mask: Set, size: usize, flags: OpenFlags) -> Result<Fd> {
    let mask = SignalSet::read(mask, size)?;
    ensure!((OpenFlags::O_CLOEXEC | OpenFlags::O_NONBLOCK).contains(flags), EINVAL);
    if fd != Fd(-1) {
        task.files.get(fd)?.downcast::<SignalFd>().ok_or(Errno::EINVAL)?.set_mask(mask);
        return Ok(fd);
    }
    let signals = SignalFd::default();
    signals.set_mask(mask);
    task.install(File::new(signals, flags | OpenFlags::O_RDWR, None), flags.contains(OpenFlags::O_CLOEXEC))
}
