//! A cell: four words that the leader keeps for as long as some picoprocess holds them.
//!
//! A cell stands for an open file description, or an attachment. So its end also releases the description's locks,
//! or lets go of the object that it is anchored to.

use super::ObjectId;
use crate::{Pid, Ticket};
use serde::{Deserialize, Serialize};

/// Names a cell. Its creator draws it at random.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CellId(pub u64);

/// What a cell holds. The libOS gives it its meaning.
pub type Value = [u64; 4];

/// In the cell of an open POSIX queue, the word that holds the description's [`pal_abi::StreamMode`].
pub const MAILBOX_MODE: usize = 0;
/// The one where the leader keeps the queue's [`pal_abi::Readiness`].
pub const MAILBOX_READINESS: usize = 1;
/// The one where it keeps the number of messages.
pub const MAILBOX_MESSAGES: usize = 2;

/// A cell at one moment. Each holder keeps the last that it saw, and a new leader takes the latest of those.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CellState {
    /// What it holds.
    pub value: Value,
    /// How often it has changed.
    pub version: u64,
    /// The call that made this version, so that a new leader can tell a repeat of it.
    pub(crate) author: Option<(Pid, Ticket)>,
    pub(crate) anchor: Option<ObjectId>,
    /// It is an open file of a pty.
    pub(crate) is_pty: bool,
    pub(crate) is_lost: bool,
}

impl CellState {
    /// The first state of a cell.
    pub fn new(value: Value) -> Self {
        Self { value, ..Self::default() }
    }

    /// Whether its last value died with a leader, and with every holder that had seen it. It stays so.
    pub fn is_lost(&self) -> bool {
        self.is_lost
    }

    /// Whether it is meant to outlive the leader. The others only show an object that doesn't.
    pub(crate) fn is_durable(&self) -> bool {
        self.anchor.is_none() && !self.is_pty
    }
}
