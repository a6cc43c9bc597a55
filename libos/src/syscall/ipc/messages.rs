//! System V message queues.

use super::*;
use crate::errno::ensure;
use libos_protocol::ipc::limits::{MSGMAX, MSGMNB, MSGMNI};
use libos_protocol::ipc::{Detail, Message, Selector};

const MSG_INFO: i32 = 12;
// Figures that `IPC_INFO` reports, and that nothing uses.
const MSGPOOL: u32 = MSGMNI * (MSGMNB / 1024);
const MSGSSZ: u32 = 16;
const MSGSEG: u32 = 0xffff;

linux_flags! {
    pub struct TransferFlags: u32 {
        IPC_NOWAIT = IPC_NOWAIT, MSG_NOERROR = 0o10000, MSG_EXCEPT = 0o20000, MSG_COPY = 0o40000,
    }
}

/// `struct msqid64_ds`.
#[repr(C)]
#[derive(Default, FromBytes, IntoBytes, Immutable)]
pub struct QueueDescription {
    permissions: Permissions,
    sent: u64,
    received: u64,
    changed: u64,
    bytes: u64,
    messages: u64,
    capacity: u64,
    last_sender: u32,
    last_receiver: u32,
    unused: [u64; 2],
}

impl Description for QueueDescription {
    const KIND: Kind = Kind::Messages;
    const STAT: i32 = 11;
    const STAT_ANY: i32 = 13;

    fn of(status: &Status) -> Option<Self> {
        let Detail::Queue(queue) = status.detail else { return None };
        Some(Self {
            permissions: Permissions::of(status),
            sent: queue.sent.time,
            received: queue.received.time,
            changed: status.changed,
            bytes: queue.bytes,
            messages: queue.messages,
            capacity: queue.capacity,
            last_sender: queue.sent.pid,
            last_receiver: queue.received.pid,
            unused: [0; 2],
        })
    }

    fn settings(&self) -> (Permissions, u64) {
        (self.permissions, self.capacity)
    }
}

pub fn msgget(task: &Task, key: i32, flags: GetFlags) -> Result<u32> {
    get(task, Kind::Messages, key, 0, flags)
}

/// `buffer` is a type, and then the text.
pub fn msgsnd(task: &Task, queue: i32, buffer: GuestPtr<i64>, len: usize, flags: TransferFlags) -> Result<()> {
    let tag = buffer.read()?;
    ensure!(len <= MSGMAX as usize && tag > 0, EINVAL);
    let id = object(Kind::Messages, queue)?;
    let message = Message { tag: tag as u64, text: buffer.at(1).cast().read_array(len)? };
    let wait = !flags.contains(TransferFlags::IPC_NOWAIT);
    sysv::perform(task, id, &Op::Send { message, wait }, Deadline::NEVER).map(drop)
}

pub fn msgrcv(
    task: &Task,
    queue: i32,
    buffer: GuestPtr<i64>,
    len: i64,
    tag: i64,
    flags: TransferFlags,
) -> Result<usize> {
    let (id, len) = (object(Kind::Messages, queue)?, usize::try_from(len).map_err(|_| Errno::EINVAL)?);
    let (wait, except) = (!flags.contains(TransferFlags::IPC_NOWAIT), flags.contains(TransferFlags::MSG_EXCEPT));
    let selector = match tag {
        _ if flags.contains(TransferFlags::MSG_COPY) => {
            ensure!(!wait && !except, EINVAL);
            Selector::CopyAt(tag as u64)
        }
        0 => Selector::Any,
        ..0 => Selector::AtMost(tag.unsigned_abs()),
        _ if except => Selector::Except(tag as u64),
        _ => Selector::Equal(tag as u64),
    };
    let limit = if flags.contains(TransferFlags::MSG_NOERROR) { u64::MAX } else { len as u64 };
    let answer = sysv::perform(task, id, &Op::Receive { selector, limit, wait }, Deadline::NEVER)?;
    let Answer::Message(Message { tag, mut text }) = answer else { return Err(Errno::EIO) };
    ensure!(text.len() <= len || !flags.contains(TransferFlags::MSG_COPY), EINVAL);
    text.truncate(len);
    buffer.write(&(tag as i64))?;
    buffer.at(1).cast().write_array(&text).map(|()| text.len())
}

pub fn msgctl(task: &Task, queue: i32, which: i32, buffer: GuestPtr<QueueDescription>) -> Result<u32> {
    let id = object(Kind::Messages, queue)?;
    if which != IPC_INFO && which != MSG_INFO {
        return control(task, id, which, buffer);
    }
    inform(task, id.kind, buffer.cast(), |all| {
        let queues = all.iter().filter_map(QueueDescription::of);
        let (messages, bytes) =
            queues.fold((0, 0), |(messages, bytes), queue| (messages + queue.messages, bytes + queue.bytes));
        let used = [all.len() as u32, saturated(messages), saturated(bytes)];
        let [pool, map, tql] = if which == MSG_INFO { used } else { [MSGPOOL, MSGMNB, MSGMNB] };
        // `struct msginfo`: pool, map, max, mnb, mni, ssz, tql, seg.
        [pool, map, MSGMAX, MSGMNB, MSGMNI, MSGSSZ, tql, MSGSEG]
    })
}
