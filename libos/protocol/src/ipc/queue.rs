//! A message queue, of System V or of POSIX.

use super::limits::{MSGMAX, MSGMNB, QUEUE_FOOTPRINT};
use super::{Message, Selector, Stamp};
use crate::errno::require;
use crate::{Errno, Result};
use alloc::collections::VecDeque;
use serde::{Deserialize, Serialize};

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

#[derive(Serialize, Deserialize)]
pub(crate) struct Queue {
    pub status: QueueStatus,
    /// A POSIX queue keeps the highest tags first, and doesn't count bytes.
    is_posix: bool,
    messages: VecDeque<Message>,
}

impl Queue {
    pub fn system_v() -> Self {
        Self { is_posix: false, ..Self::posix(MSGMNB.into(), MSGMAX.into()) }
    }

    pub fn posix(capacity: u64, max_size: u64) -> Self {
        let status = QueueStatus { capacity, max_size, ..QueueStatus::default() };
        Self { status, is_posix: true, messages: VecDeque::new() }
    }

    /// Gives whether there was room.
    pub fn send(&mut self, stamp: Stamp, message: &Message) -> Result<bool> {
        let len = message.text.len() as u64;
        require(len <= self.status.max_size, Errno::EMSGSIZE)?;
        let (messages, bytes) = (self.messages.len() as u64 + 1, self.status.bytes.saturating_add(len));
        let bytes_fit = bytes <= self.status.capacity && bytes.saturating_add(16 * messages) <= QUEUE_FOOTPRINT;
        if messages > self.status.capacity || !(self.is_posix || bytes_fit) {
            return Ok(false);
        }
        let position = match self.is_posix {
            true => self.messages.partition_point(|other| other.tag >= message.tag),
            false => self.messages.len(),
        };
        self.messages.insert(position, message.clone());
        self.status = QueueStatus { messages, bytes, sent: stamp, ..self.status };
        Ok(true)
    }

    pub fn receive(&mut self, stamp: Stamp, selector: Selector, limit: u64) -> Result<Option<Message>> {
        let mut all = self.messages.iter().enumerate();
        let found = match selector {
            Selector::Any => all.next(),
            Selector::Equal(tag) => all.find(|(_, message)| message.tag == tag),
            Selector::Except(tag) => all.find(|(_, message)| message.tag != tag),
            Selector::AtMost(tag) => {
                all.filter(|(_, message)| message.tag <= tag).min_by_key(|(_, message)| message.tag)
            }
            Selector::CopyAt(position) => all.nth(position as usize),
        };
        let Some((position, message)) = found else { return Ok(None) };
        let len = message.text.len() as u64;
        require(len <= limit, Errno::E2BIG)?;
        if let Selector::CopyAt(_) = selector {
            return Ok(Some(message.clone()));
        }
        let (messages, bytes) = (self.messages.len() as u64 - 1, self.status.bytes.saturating_sub(len));
        self.status = QueueStatus { messages, bytes, received: stamp, ..self.status };
        Ok(self.messages.remove(position))
    }
}
