//! How objects are named, and what they tell of themselves.

use super::{Ownership, Stamp};
use crate::Pid;
use serde::{Deserialize, Serialize};

/// In a segment's mode: it goes with its last attachment.
pub const SHM_DEST: u16 = 0o1000;
/// In a segment's mode: `SHM_LOCK` was asked for.
pub const SHM_LOCKED: u16 = 0o2000;

/// A table of objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    /// System V semaphore sets.
    Semaphores,
    /// System V message queues.
    Messages,
    /// System V shared memory.
    Segment,
    /// POSIX message queues.
    Mailbox,
}

/// Names an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectId {
    /// Its table.
    pub kind: Kind,
    /// What the guest calls it.
    pub number: u32,
}

impl ObjectId {
    /// As on Linux, a number is a sequence number times this, plus an index.
    pub(crate) const INDEXES: u32 = 1 << 15;

    /// Its place in its table.
    pub fn index(self) -> u32 {
        self.number % Self::INDEXES
    }

    /// What tells it from other objects that had that place.
    pub fn sequence(self) -> u32 {
        self.number / Self::INDEXES
    }
}

/// What a queue tells of itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueStatus {
    /// The messages in it.
    pub messages: u64,
    /// Their bytes.
    pub bytes: u64,
    /// The most messages, and for System V also the most bytes.
    pub capacity: u64,
    /// The most bytes in one message.
    pub max_size: u64,
    /// The last send.
    pub sent: Stamp,
    /// The last receive.
    pub received: Stamp,
}

/// What a segment tells of itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    /// Its bytes.
    pub size: u64,
    /// Who made it.
    pub creator: Pid,
    /// Who last attached or detached it.
    pub last_user: Pid,
    /// When it was last attached.
    pub attached: u64,
    /// When it was last detached.
    pub detached: u64,
    /// How often it is attached.
    pub attachments: u64,
}

/// What an object tells of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// Its ID.
    pub id: ObjectId,
    /// Its key.
    pub key: i32,
    /// Its owners and permissions.
    pub ownership: Ownership,
    /// When it was made, or last set.
    pub changed: u64,
    /// The rest.
    pub detail: Detail,
}

/// The part of a [`Status`] that depends on the kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Detail {
    /// Of a set.
    Semaphores {
        /// How many it has.
        count: u32,
        /// The time of the last semop.
        operated: u64,
    },
    /// Of a queue.
    Queue(QueueStatus),
    /// Of a segment.
    Segment(Segment),
}

impl Detail {
    /// The number of semaphores, the bytes in a queue, or the size of a segment.
    pub fn size(&self) -> u64 {
        match self {
            Self::Semaphores { count, .. } => (*count).into(),
            Self::Queue(queue) => queue.bytes,
            Self::Segment(segment) => segment.size,
        }
    }
}
