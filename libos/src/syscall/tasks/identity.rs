//! The IDs of threads, processes, groups and sessions.

use crate::coordination;
use crate::errno::{Result, ensure};
use crate::task::{Pid, Task};
use core::sync::atomic::Ordering::Relaxed;
use libos_protocol::Call;

pub fn getpid(task: &Task) -> Result<Pid> {
    Ok(task.process.pid)
}

pub fn gettid(task: &Task) -> Result<Pid> {
    Ok(task.thread.tid)
}

pub fn getppid(task: &Task) -> Result<Pid> {
    Ok(task.process.parent.load(Relaxed))
}

pub fn getpgrp(task: &Task) -> Result<Pid> {
    getpgid(task, 0)
}

pub fn getpgid(task: &Task, pid: i32) -> Result<Pid> {
    Ok(coordination::describe(task, pid)?.group)
}

pub fn getsid(task: &Task, pid: i32) -> Result<Pid> {
    Ok(coordination::describe(task, pid)?.session)
}

pub fn setpgid(task: &Task, pid: i32, group: i32) -> Result<()> {
    ensure!(if group == 0 { pid } else { group } >= 0, EINVAL);
    ensure!(pid >= 0, ESRCH);
    coordination::call(task, Call::SetGroup { pid: pid as Pid, group: group as Pid })
}

pub fn setsid(task: &Task) -> Result<Pid> {
    coordination::call(task, Call::NewSession).map(|()| task.process.pid)
}
