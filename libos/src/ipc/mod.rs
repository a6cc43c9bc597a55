//! What processes share by way of PID 1: cells, file locks, System V objects and POSIX message queues.
//!
//! The rules of each are in `libos_protocol::ipc`, and docs/processes.md has the design.
//!
//! Lock order: a cell's `place`, the table of cells, a process's [`Replicas`], and then the protocol's member.

pub mod cell;
pub mod checkpoint;
mod direct;
pub mod locks;
pub mod mailbox;
mod report;
pub mod segment;
pub mod sysv;

pub use direct::Replicas;
pub use report::report;

use crate::coordination;
use crate::errno::{Errno, Result, ensure};
use crate::host::{self, Window};
use crate::snapshot::Carried;
use crate::task::Task;
use crate::time::SECOND;
use alloc::boxed::Box;
use libos_protocol::ipc::{Caller, IpcEvent, Platform, Request, Stamp};
use libos_protocol::{Call, FromReply};
use pal_abi::{Capabilities, Clock, Device, Resize, Uri};

pub fn handle(event: IpcEvent) {
    match event {
        IpcEvent::Cell { cell, old, new } => cell::changed(cell, &old, &new),
        IpcEvent::CellLost(cell) => cell::lost(cell),
        IpcEvent::Mail { pid, text, sender } => mailbox::deliver(pid, &text, sender).unwrap_or_default(),
    }
}

/// What the leader needs of the host.
pub fn platform() -> Platform<Carried> {
    Platform {
        now: seconds,
        create_memory: |len| create_memory(len).map_err(Into::into),
        map: |memory| Ok(Box::new(Window::map(memory)?)),
    }
}

fn create_memory(len: u64) -> Result<Carried> {
    ensure!(host::has(Capabilities::SHARED_MEMORY), ENOSYS);
    let memory = host::open(&Uri::Device(Device::Memory)).map_err(|_| Errno::ENOSPC)?;
    host::pal().stream_set_length(&memory, &Resize::To(len)).map_err(|_| Errno::ENOMEM)?;
    Ok(memory.into())
}

fn seconds() -> u64 {
    host::now(Clock::Calendar) / SECOND
}

#[inline]
fn stamp(task: &Task) -> Stamp {
    Stamp { pid: task.process.pid, time: seconds() }
}

fn caller(task: &Task) -> Caller<'_> {
    let credentials = &*task.credentials;
    Caller {
        uid: credentials.user.effective,
        gid: credentials.group.effective,
        groups: credentials.groups.as_slice().into(),
        capabilities: credentials.effective_capabilities,
    }
}

fn ask<T: FromReply>(task: &Task, request: Request) -> Result<T> {
    coordination::call(task, Call::Ipc(request))
}
