//! The messages between a member and the leader.

use crate::ipc::{CellId, CellState, Lock, Object, ObjectId};
use crate::*;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use pal_abi::Usage;
use serde::{Deserialize, Serialize};

/// The most IDs in a batch.
pub const MAX_BATCH: u32 = 32;

/// Consecutive IDs that only one member may give out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub start: Pid,
    pub end: Pid,
    pub lap: u32,
}

impl Batch {
    /// The batch of one thread's ID. Its lap doesn't matter, since no process will be born of it.
    pub fn of(id: Pid) -> Self {
        Self { start: id, end: id.saturating_add(1), lap: 0 }
    }
}

/// What every member has a copy of, so that it outlives the leader.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Bulletin {
    pub edition: Edition,
    /// The sandbox's first process.
    pub first: Pid,
    /// No ID at or past this was given out. It counts laps too: `lap * PID_MAX + id`.
    pub horizon: u64,
    pub values: BTreeMap<u8, Vec<u8>>,
}

/// Orders bulletins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Edition {
    /// How many leaders came before.
    pub epoch: u32,
    pub revision: u64,
}

/// Stands for the stream and the process of a new member.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Spare {
    /// The stream's place in the last [`Up::Deposit`].
    pub index: usize,
    /// The host's name for the picoprocess.
    pub identity: u64,
}

/// From a member to the leader.
#[derive(Debug, Serialize, Deserialize)]
pub enum Up {
    /// `creator` made a process, having seen so many notices. With a stream and a process, or a spare, it has
    /// its own member.
    Born {
        creator: Pid,
        seen: u64,
        sibling: bool,
        record: Record,
        edition: Edition,
        spare: Option<Spare>,
    },
    /// A process has left for the member whose stream and process come along, or that has a spare.
    Moved {
        pid: Pid,
        seen: u64,
        edition: Edition,
        spare: Option<Spare>,
    },
    Updated {
        pid: Pid,
        profile: Profile,
        execed: bool,
    },
    Changed {
        pid: Pid,
        state: State,
        usage: Usage,
    },
    Reaped {
        pid: Pid,
        child: Pid,
    },
    /// The leader may forget this many of the notices for `pid`, counted from the first.
    Seen {
        pid: Pid,
        seen: u64,
    },
    Watch {
        pid: Pid,
        watched: Pin,
        on: bool,
    },
    /// Asks for a batch, and returns those that start at `spent`.
    WantIds {
        count: u32,
        spent: Vec<Pid>,
    },
    Call {
        pid: Pid,
        ticket: Ticket,
        call: Call,
    },
    Cancel(Ticket),
    Answer(Question, Result<Vec<u8>>),
    /// The process that has the thread of a [`Down::Locate`].
    Located(Question, Option<Pid>),
    /// The first message to a new leader. The member's process comes along.
    Rejoin(Memory),
    Hold(CellId, CellState),
    Release(CellId),
    WatchCell(CellId),
    /// After a `Rejoin`: a process uses an object in shared memory, which comes along.
    Offer(Pid, ObjectId),
    /// The threads of a restored process have these IDs.
    Claim(Vec<Pid>),
    /// A process has unmapped a removed object.
    Close(Pid, ObjectId),
    /// The holder of a lease has done something that its end wouldn't undo.
    Spoil(ObjectId),
    /// Ends a lease.
    Return(ObjectId, Object),
    /// Streams for later children come along. They replace any that are left.
    Deposit,
}

/// From the leader to a member.
#[derive(Debug, Serialize, Deserialize)]
pub enum Down {
    Notice(Pid, Notice),
    Reply(Ticket, Result<Reply>),
    /// `None` if every ID is in use.
    Ids(Option<Batch>),
    /// Asks about an ID from one of the member's batches.
    Locate(Question, Pid),
    Bulletin(Bulletin),
    /// A cell's state. If it has just been anchored to a segment, the pages come along.
    Cell(CellId, CellState),
    /// A change to the locks of one of the member's processes or cells.
    Locked(Lock),
    /// An object's shared memory comes along, for this process.
    Memory(Pid, ObjectId),
    /// A cell has changed since the member was last sent it.
    Outdated(CellId),
    /// A process is to keep this object until it is recalled.
    Lease(Pid, ObjectId, Object),
    Recall(ObjectId),
}

/// News for one process, which follows it if it moves.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Notice {
    /// A `broadcast` is also for a child that the process is making at this moment.
    Signal {
        thread: Option<Pid>,
        signal: Signal,
        sender: Option<Sender>,
        broadcast: bool,
    },
    Kin(Kin),
    Adopted(Record),
    Child(Record),
    Ended(Pin),
    Foreground(Pid),
    Asked {
        thread: Pid,
        question: Question,
        text: Vec<u8>,
    },
    Mail {
        text: Vec<u8>,
        sender: Option<Sender>,
    },
}

/// The part of a record that the leader decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kin {
    pub parent: Pid,
    pub group: Pid,
    pub session: Pid,
    pub terminal: Option<TerminalId>,
}

impl Kin {
    pub fn of(record: &Record) -> Self {
        Self { parent: record.parent, group: record.group, session: record.session, terminal: record.terminal }
    }

    pub fn apply(self, record: &mut Record) {
        *record =
            Record { parent: self.parent, group: self.group, session: self.session, terminal: self.terminal, ..*record }
    }
}

/// All that a member can tell a new leader.
#[derive(Debug, Serialize, Deserialize)]
pub struct Memory {
    pub bulletin: Bulletin,
    pub batches: Vec<Batch>,
    pub families: Vec<Family>,
    /// Its last few processes to end, which the old leader may not have passed on.
    pub ended: Vec<Record>,
    pub cells: BTreeMap<CellId, HeldCell>,
    pub locks: Vec<Lock>,
}

/// A cell, as one of its holders knows it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct HeldCell {
    pub state: CellState,
    pub is_watched: bool,
    /// No later state has been confirmed to anyone.
    pub is_current: bool,
}

/// A living process, as its own member knows it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Family {
    pub record: Record,
    pub children: Vec<Record>,
    pub foreground: Option<Pid>,
}
