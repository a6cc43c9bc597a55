//! POSIX message queues. PID 1 keeps them, and an open description is a [`Cell`] that is anchored to one.

use super::cell::{Cell, Value};
use super::{ask, sysv};
use crate::coordination;
use crate::errno::{Errno, Result};
use crate::file::{Fd, File, FileOps, OpenFlags, Pollable};
use crate::net::NetlinkSocket;
use crate::signal::{self, Info, Signal};
use crate::snapshot::{saved_by_serde, saved_fields};
use crate::task::{Pid, Process, Task};
use alloc::sync::Arc;
use alloc::vec::Vec;
use libos_protocol::ipc::*;
use libos_protocol::{Call, Sender};
use linux_raw_sys::general::SI_MESGQ;
use pal_abi::{Deadline, FileKind, Metadata, Readiness, Timestamp};

pub use stored::Notification;

/// The size that `fstat` gives, as on Linux.
const FILE_SIZE: u64 = 80;
// A cookie's last byte says why it was sent.
const NOTIFY_WOKENUP: u8 = 1;
const NOTIFY_REMOVED: u8 = 2;

pub struct Mailbox {
    cell: Cell,
    id: ObjectId,
    name: Vec<u8>,
    pub capacity: u64,
    pub max_size: u64,
}

saved_by_serde!(ObjectId);
saved_fields!(Mailbox { cell, id, name, capacity, max_size });

/// Queues are files, so the file system's user counts.
fn caller(task: &Task) -> Caller<'static> {
    Caller { uid: task.credentials.user.files, gid: task.credentials.group.files, ..super::caller(task).to_static() }
}

/// A queue that was lost with a leader.
fn lost(error: Errno) -> Errno {
    if error == Errno::EIDRM { Errno::EIO } else { error }
}

pub fn open(task: &Task, lookup: MailboxLookup, flags: OpenFlags) -> Result<Arc<File>> {
    let (cell, name) = (flags.new_cell([0; 3]), lookup.name.clone());
    let answer = ask(task, Request::OpenMailbox(caller(task), lookup, cell.share()))?;
    opened(answer, cell, name, flags)
}

fn opened(answer: Answer, cell: Cell, name: Vec<u8>, flags: OpenFlags) -> Result<Arc<File>> {
    let status = sysv::into_status(answer)?;
    let Detail::Queue(QueueStatus { capacity, max_size, .. }) = status.detail else { return Err(Errno::EIO) };
    Ok(File::new(Mailbox { cell, id: status.id, name, capacity, max_size }, flags, None))
}

pub fn unlink(task: &Task, name: Vec<u8>) -> Result<()> {
    ask(task, Request::UnlinkMailbox(caller(task), name))
}

impl Mailbox {
    pub fn to_stored(&self) -> stored::OpenKind {
        stored::OpenKind::Mailbox { number: self.id.number, name: self.name.clone() }
    }

    pub fn reopen(task: &Task, number: u32, name: &[u8], flags: OpenFlags) -> Result<Arc<File>> {
        let cell = flags.new_cell([0; 3]);
        opened(ask(task, Request::ReopenMailbox(number, cell.share()))?, cell, name.into(), flags)
    }

    fn perform(&self, task: &Task, op: Op, deadline: Deadline) -> Result<Answer> {
        coordination::call_interruptibly(task, Call::Ipc(Request::UseMailbox(self.cell.share(), op)), deadline)
            .map_err(lost)
    }

    pub fn send(&self, task: &Task, message: Message, deadline: Deadline) -> Result<()> {
        self.perform(task, Op::Send { message, wait: true }, deadline).map(drop)
    }

    pub fn receive(&self, task: &Task, deadline: Deadline) -> Result<Message> {
        match self.perform(task, Op::Receive { selector: Selector::Any, limit: self.max_size, wait: true }, deadline) {
            Ok(Answer::Message(message)) => Ok(message),
            Ok(_) => Err(Errno::EIO),
            Err(error) => Err(if error == Errno::ENOMSG { Errno::EAGAIN } else { error }),
        }
    }

    /// The number of messages, when the description's flags were last read.
    pub fn last_count(&self) -> u64 {
        self.cell.last_known()[MAILBOX_MESSAGES]
    }

    pub fn notify(&self, task: &Task, notification: Option<Notification>) -> Result<()> {
        let text = notification.map(|notification| postcard::to_allocvec(&notification)).transpose();
        ask(task, Request::Notify(self.id, text.map_err(|_| Errno::EINVAL)?)).map_err(lost)
    }

    fn status(&self, task: &Task) -> Result<Status> {
        sysv::into_status(ask(task, Request::UseMailbox(self.cell.share(), Op::Status)).map_err(lost)?)
    }
}

fn readiness(value: &Value) -> Readiness {
    Readiness::from_bits_truncate(value[MAILBOX_READINESS] as u32)
}

impl FileOps for Mailbox {
    fn description(&self) -> Option<&Cell> {
        Some(&self.cell)
    }

    fn metadata(&self, task: &Task, _file: &File) -> Result<Metadata> {
        let Status { ownership, changed, .. } = self.status(task)?;
        let time = Timestamp { seconds: changed as i64, ..Timestamp::default() };
        Ok(Metadata {
            inode: u64::from(self.id.number) + 1,
            kind: FileKind::Regular,
            permissions: ownership.mode.into(),
            links: 1,
            user: ownership.uid,
            group: ownership.gid,
            size: FILE_SIZE,
            block_size: pal_abi::PAGE_SIZE as u32,
            accessed: time,
            modified: time,
            changed: time,
            ..Metadata::default()
        })
    }

    fn describe(&self) -> Vec<u8> {
        [b"/", self.name.as_slice()].concat()
    }

    fn pollable(&self, task: &Task) -> Pollable<'_> {
        let (value, changes) = self.cell.watch(task, |_, new| readiness(new));
        Pollable::Local(readiness(&value), changes)
    }
}

/// Acts on an [`IpcEvent::Mail`].
pub(super) fn deliver(pid: Pid, text: &[u8], sender: Option<Sender>) -> Option<()> {
    let process = Process::find(pid)?;
    match postcard::from_bytes(text).ok()? {
        Notification::Nothing => {}
        Notification::Signal(signal, value) => {
            let mut info = Info::from_process(Signal::new(signal.into()).ok()?, SI_MESGQ, sender?.pid, sender?.uid);
            info.value = value;
            signal::send(&process, None, info).ok()?;
        }
        Notification::Cookie(socket, mut cookie) => {
            *cookie.last_mut()? = if sender.is_some() { NOTIFY_WOKENUP } else { NOTIFY_REMOVED };
            NetlinkSocket::of(&*process.files()?.get(Fd(socket)).ok()?).ok()?.post(&cookie);
        }
    }
    Some(())
}
