//! What processes share through the leader: cells, file locks, System V objects and POSIX message queues.
//!
//! | to | do |
//! | --- | --- |
//! | share a small value | [`Member::hold_cell`], then [`Request::Swap`] |
//! | lock a file | [`Request::Lock`] |
//! | use a System V object | [`Request::Get`], then [`Member::perform_on_lease`] or [`Request::Perform`], or a [`Replica`] if that says so |
//! | attach a segment | [`Member::hold_cell`], [`Request::Attach`], [`Member::take_segment`] |
//! | use a POSIX queue | [`Member::hold_cell`], [`Request::OpenMailbox`], then [`Request::UseMailbox`] |
//!
//! [`Member::hold_cell`]: crate::Member::hold_cell
//! [`Member::perform_on_lease`]: crate::Member::perform_on_lease
//! [`Member::take_segment`]: crate::Member::take_segment

mod access;
mod cell;
pub mod limits;
mod locks;
mod object;
mod operation;
mod replica;
mod status;

pub use access::{Caller, Ownership, READ, WRITE};
pub use cell::{CellId, CellState, MAILBOX_MESSAGES, MAILBOX_MODE, MAILBOX_READINESS, Value};
pub use locks::{FileId, Lock, LockTable, Owner};
pub(crate) use object::{Body, Object, Progress, View};
pub use operation::{Adjustment, Adjustments, Answer, Message, Op, Selector, Stamp, WaiterId};
pub use replica::{Attempt, LOG_BYTES, Pages, Replica, Word};
pub(crate) use replica::{publish, visit};
pub use status::{Detail, Kind, ObjectId, QueueStatus, SHM_DEST, SHM_LOCKED, Segment, Status};

use crate::{Errno, Pid, Result, Sender};
use alloc::boxed::Box;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// The body of a [`Call::Ipc`](crate::Call::Ipc). Each gives `()`, unless it names another type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Gives a `bool`: whether the cell still had this version. If so, it takes the value, if there is one.
    /// Either way [`Member::cell`](crate::Member::cell) is up to date afterwards. `EIO` if the cell is lost.
    Swap(CellId, u64, Option<Value>),
    /// Takes, changes or drops a lock. `EAGAIN` if another is in the way and it may not wait.
    Lock {
        /// What the owner is to have.
        lock: Lock,
        /// Whether to wait. A wait that would never end gives `EDEADLK`.
        wait: bool,
    },
    /// Gives an `Option<Lock>`: one that is in the way of this one.
    Conflict(Lock),
    /// semget, msgget or shmget. Gives the ID, a `u32`.
    Get(Caller<'static>, Lookup),
    /// Gives an [`Answer`], once there is one.
    Perform(Caller<'static>, ObjectId, Op),
    /// Gives the [`Answer`] to an [`Op::Status`] for the object at this index of its table. With no caller, it
    /// checks no permission.
    StatusAt(Option<Caller<'static>>, Kind, u32),
    /// Gives a `Vec<Status>` of all objects of a kind, by index.
    List(Kind),
    /// Makes a cell an attachment of a segment, with these permission bits. Gives its status, as an [`Answer`].
    Attach(Caller<'static>, ObjectId, u16, CellId),
    /// Makes a cell an open description of a POSIX queue. Gives its status, as an [`Answer`].
    OpenMailbox(Caller<'static>, MailboxLookup, CellId),
    /// A [`Request::Perform`] on the POSIX queue that a cell has open, which waits only if the cell allows that.
    UseMailbox(CellId, Op),
    /// mq_unlink.
    UnlinkMailbox(Caller<'static>, Vec<u8>),
    /// mq_notify: asks for an [`IpcEvent::Mail`] with these bytes, 128 at most, or takes that back.
    Notify(ObjectId, Option<Vec<u8>>),
    /// Opens or uses a pty. Each request names what it gives.
    Pty(crate::pty::Request),
    /// Gives a `Vec<u8>`: the encoded [`stored::Namespace`], or `E2BIG` above 16 MiB. The pages of each segment come
    /// before it, for [`Member::take_memory`](crate::Member::take_memory).
    Checkpoint,
    /// In a restored sandbox: makes a cell an open description of the POSIX queue with this number, whatever has
    /// become of its name. Gives its status, as an [`Answer`].
    ReopenMailbox(u32, CellId),
}

/// The arguments of semget, msgget and shmget.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lookup {
    /// Which table.
    pub kind: Kind,
    /// 0 is `IPC_PRIVATE`.
    pub key: i32,
    /// Semaphores, or bytes of a segment.
    pub size: u64,
    /// The permission bits.
    pub mode: u16,
    /// Whether to make it if it is missing.
    pub create: bool,
    /// Whether to fail if `create` finds one.
    pub exclusive: bool,
}

/// The arguments of mq_open.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MailboxLookup {
    /// Without the leading slash.
    pub name: Vec<u8>,
    /// [`READ`], [`WRITE`] or both.
    pub access: u16,
    /// What to make if it is missing.
    pub create: Option<NewMailbox>,
    /// Whether to fail if `create` finds one.
    pub exclusive: bool,
}

/// A POSIX queue to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewMailbox {
    /// Its permission bits.
    pub mode: u16,
    /// `mq_maxmsg`.
    pub max_messages: i64,
    /// `mq_msgsize`.
    pub max_size: i64,
    /// The caller's `RLIMIT_MSGQUEUE`.
    pub allowance: u64,
}

impl Request {
    /// Whether it may go to a new leader. An object has either died with the old one, or is in shared memory, where
    /// the leader does nothing but set and remove it. So only a removal could fail for having been done already.
    pub(crate) fn can_repeat(&self) -> bool {
        !matches!(self, Self::Perform(_, _, Op::Remove))
    }
}

/// The body of an [`Event::Ipc`](crate::Event::Ipc).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IpcEvent {
    /// A watched cell has changed.
    Cell {
        /// Which.
        cell: CellId,
        /// What it held.
        old: Value,
        /// What it holds.
        new: Value,
    },
    /// A watched cell is [lost](CellState::is_lost).
    CellLost(CellId),
    /// A [`Request::Notify`] is over.
    Mail {
        /// Who made it.
        pid: Pid,
        /// What it passed.
        text: Vec<u8>,
        /// Who sent a message to the empty queue; `None` if the request was taken back.
        sender: Option<Sender>,
    },
}

/// What the leader needs from its host to keep objects. It isn't part of the saved form.
pub struct Platform<H> {
    /// Seconds since 1970.
    pub now: fn() -> u64,
    /// Makes so many bytes of zeros that picoprocesses can share. `ENOSYS` if the host has no such thing.
    pub create_memory: fn(u64) -> Result<H>,
    /// Maps [`LOG_BYTES`] of such memory.
    pub map: fn(&H) -> Result<Box<dyn Pages>>,
}

impl<H> Platform<H> {
    /// A host with no clock and no shared memory.
    pub(crate) fn bare() -> Self {
        Self { now: || 0, create_memory: |_| Err(Errno::ENOSYS), map: |_| Err(Errno::ENOSYS) }
    }
}
