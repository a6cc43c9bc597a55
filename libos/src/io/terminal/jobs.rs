//! Job control. PID 1 knows each terminal's session and foreground group.

use super::Terminal;
use crate::coordination::{self, call};
use crate::errno::{Errno, Result, ensure};
use crate::guest::GuestPtr;
use crate::signal::Signal;
use crate::task::Task;
use libos_protocol::{self as protocol, Call, Target, TerminalId};
use linux_raw_sys::general::{CAP_SYS_ADMIN, TOSTOP};
use linux_raw_sys::ioctl::{TIOCGPGRP, TIOCGSID, TIOCNOTTY, TIOCSCTTY};

fn describe(task: &Task, terminal: TerminalId) -> Result<protocol::Terminal> {
    call(task, Call::DescribeTerminal(terminal))
}

/// The caller's group, if `terminal` controls the caller and another group has it.
fn background_group(task: &Task, terminal: TerminalId) -> Option<protocol::Pid> {
    let record = coordination::record(task);
    record.terminal.filter(|own| *own == terminal)?;
    let known = coordination::with_member(|member| member.foreground(record.pid));
    // What is known here may lag behind a shell's `tcsetpgrp`, so only PID 1 can say that a job must stop.
    (known != Some(record.group) && describe(task, terminal).ok()?.foreground != record.group).then_some(record.group)
}

/// Stops a background job with `signal`, and has it try again when it continues.
pub fn require_foreground(task: &Task, terminal: TerminalId, signal: Signal) -> Result<()> {
    let Some(group) = background_group(task, terminal) else { return Ok(()) };
    if task.blocks_or_ignores(signal) {
        return if signal == Signal::SIGTTIN { Err(Errno::EIO) } else { Ok(()) };
    }
    ensure!(!call::<bool>(task, Call::IsOrphaned)?, EIO);
    call::<()>(task, Call::Raise(Target::Group(group), protocol::Signal::plain(signal.number())))?;
    Err(Errno::RESTART)
}

pub fn check_write(terminal: &dyn Terminal, task: &Task) -> Result<()> {
    if background_group(task, terminal.id()).is_some() && terminal.settings(task)?.local & TOSTOP != 0 {
        require_foreground(task, terminal.id(), Signal::SIGTTOU)?;
    }
    Ok(())
}

pub fn ioctl(terminal: &dyn Terminal, task: &Task, request: u32, argument: usize) -> Result<()> {
    let (id, pointer) = (terminal.id(), GuestPtr::<u32>::new(argument));
    if request == TIOCSCTTY {
        let steal = argument == 1 && task.credentials.can(CAP_SYS_ADMIN);
        return call(task, Call::AcquireTerminal { terminal: id, steal });
    }
    ensure!(terminal.is_master() || coordination::record(task).terminal == Some(id), ENOTTY);
    match request {
        TIOCNOTTY => call(task, Call::ReleaseTerminal(id)),
        TIOCGPGRP => pointer.write(&describe(task, id).map_or(0, |terminal| terminal.foreground)),
        TIOCGSID => pointer.write(&describe(task, id)?.session),
        _ => {
            require_foreground(task, id, Signal::SIGTTOU)
                .map_err(|errno| if errno == Errno::EIO { Errno::ENOTTY } else { errno })?;
            let group = pointer.read()?;
            ensure!(group as i32 >= 0, EINVAL);
            call(task, Call::SetForeground(id, group))
        }
    }
}
