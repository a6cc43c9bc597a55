//! What can be done to a semaphore set, a queue or a segment.

use super::Status;
use crate::Pid;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// Who does something, and when.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// The process.
    pub pid: Pid,
    /// Seconds since 1970.
    pub time: u64,
}

/// Names an operation that waits in an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WaiterId(pub(crate) u64);

/// `struct sembuf`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adjustment {
    /// Which semaphore.
    pub index: u16,
    /// What to add; 0 waits for it to be 0.
    pub change: i16,
    /// Whether it may wait.
    pub wait: bool,
    /// `SEM_UNDO`.
    pub undo: bool,
}

/// The list of a semop. A short one needs no allocation.
pub type Adjustments = smallvec::SmallVec<[Adjustment; 4]>;

/// A message of either kind of queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// Its System V type, or its POSIX priority.
    pub tag: u64,
    /// Its bytes.
    #[serde(with = "serde_bytes")]
    pub text: Vec<u8>,
}

/// Which message to receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Selector {
    /// The first.
    Any,
    /// The first with this tag.
    Equal(u64),
    /// The first with another.
    Except(u64),
    /// The first of those with the lowest tag, if that is at most this.
    AtMost(u64),
    /// A copy of the one at this position, which stays in the queue.
    CopyAt(u64),
}

/// An operation. Each gives [`Answer::Done`], unless it names another answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    /// semop.
    Adjust(Adjustments),
    /// `GETVAL`: a number.
    Value(u32),
    /// `GETPID`: a number.
    LastUser(u32),
    /// `GETNCNT`, or `GETZCNT` if the flag is set: a number.
    Waiting(u32, bool),
    /// `GETALL`: values.
    Values,
    /// `SETVAL`.
    SetValue(u32, u16),
    /// How many values [`Op::SetValues`] needs, under its permission check: a number.
    Count,
    /// `SETALL`.
    SetValues(Vec<u16>),
    /// msgsnd or mq_timedsend.
    Send {
        /// What to send.
        message: Message,
        /// Whether to wait for room, or give `EAGAIN`.
        wait: bool,
    },
    /// msgrcv or mq_timedreceive: a message.
    Receive {
        /// Which.
        selector: Selector,
        /// A longer one gives `E2BIG`.
        limit: u64,
        /// Whether to wait for one, or give `ENOMSG`.
        wait: bool,
    },
    /// `IPC_STAT`: a status.
    Status,
    /// `IPC_SET`.
    Configure {
        /// The new owner.
        uid: u32,
        /// The new group.
        gid: u32,
        /// The new permission bits.
        mode: u16,
        /// A queue's new capacity, and else 0.
        capacity: u64,
    },
    /// `SHM_LOCK` or `SHM_UNLOCK`.
    SetLocked(bool),
    /// `IPC_RMID`.
    Remove,
    /// Takes the outcome of a waiting operation, if it has one.
    Collect(WaiterId),
    /// The same, but one that still waits ends with `EINTR`.
    Withdraw(WaiterId),
    /// The process has ended: drops its waits, and carries out its `SEM_UNDO`.
    Forget(Pid),
}

impl Op {
    /// Whether a process does it by itself to an object in shared memory. The others concern the leader's tables,
    /// or are too rare to be worth a mapping.
    pub fn is_direct(&self) -> bool {
        !matches!(self, Self::Status | Self::Configure { .. } | Self::SetLocked(_) | Self::Remove)
    }

    /// Whether success leaves the object as it was.
    pub(super) fn only_reads(&self) -> bool {
        matches!(
            self,
            Self::Value(_) | Self::LastUser(_) | Self::Waiting(..) | Self::Values | Self::Count | Self::Status
        )
    }

    /// Whether nothing is left of it once its process has ended.
    pub(crate) fn leaves_no_trace(&self) -> bool {
        self.only_reads() || matches!(self, Self::Adjust(list) if list.iter().all(|it| it.undo || it.change == 0))
    }

    /// Whether it is a semop that only waits for zeros.
    pub(super) fn only_awaits_zero(&self) -> bool {
        matches!(self, Self::Adjust(list) if list.iter().all(|adjustment| adjustment.change == 0))
    }
}

/// What an [`Op`] gives.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// Nothing.
    Done,
    /// A number.
    Number(u32),
    /// The values of all semaphores.
    Values(Vec<u16>),
    /// A message.
    Message(Message),
    /// A status.
    Status(alloc::boxed::Box<Status>),
    /// From the leader: nothing was done, since the object is in [`Member::memory`](crate::Member::memory).
    /// Use a [`Replica`](super::Replica).
    Direct,
}
