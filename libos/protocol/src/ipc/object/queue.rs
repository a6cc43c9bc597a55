//! A message queue, of System V or of POSIX.
//!
//! No waiting receiver wants any message that is in the queue, so each needs to be offered only the new ones.

use super::heap::{FIELDS, blocks_for};
use super::waiters::{MESSAGE, line};
use super::*;
use crate::ipc::limits::QUEUE_FOOTPRINT;

pub const CAPACITY: usize = BODY;
pub const MAX_SIZE: usize = BODY + 2;
const COUNT: usize = BODY + 3;
const BYTES: usize = BODY + 4;
/// Two stamps.
const SENT: usize = BODY + 6;
const RECEIVED: usize = BODY + 9;
// Three rings.
const MESSAGES: usize = BODY + 12;
const SENDERS: usize = BODY + 13;
const RECEIVERS: usize = BODY + 14;
pub const END: usize = BODY + 15;

/// In a message.
const TAG: usize = FIELDS;

impl Selector {
    fn accepts(self, tag: u64) -> bool {
        match self {
            Self::Any | Self::CopyAt(_) => true,
            Self::Equal(wanted) => tag == wanted,
            Self::Except(unwanted) => tag != unwanted,
            Self::AtMost(highest) => tag <= highest,
        }
    }
}

impl View<'_> {
    pub(super) fn queue_status(&self) -> QueueStatus {
        let Self { heap, .. } = self;
        let [sent, received] = [SENT, RECEIVED].map(|at| Stamp { pid: heap.get(at), time: heap.wide(at + 1) });
        let [messages, max_size] = [COUNT, MAX_SIZE].map(|at| heap.get(at).into());
        QueueStatus { messages, bytes: heap.wide(BYTES), capacity: heap.wide(CAPACITY), max_size, sent, received }
    }

    /// A POSIX queue keeps the highest tags first, and doesn't count bytes.
    fn is_posix(&self) -> bool {
        self.kind() == Ok(Kind::Mailbox)
    }

    fn tag(&self, message: usize) -> u64 {
        self.heap.wide(message + TAG)
    }

    pub(super) fn message(&self, node: usize) -> Answer {
        Answer::Message(Message { tag: self.tag(node), text: self.heap.text(node) })
    }

    fn has_room(&self, len: usize) -> bool {
        let (messages, bytes) = (u64::from(self.heap.get(COUNT)) + 1, self.heap.wide(BYTES).saturating_add(len as u64));
        let capacity = self.heap.wide(CAPACITY);
        let bytes_fit = bytes <= capacity && bytes.saturating_add(16 * messages) <= QUEUE_FOOTPRINT;
        messages <= capacity && (bytes_fit || self.is_posix())
    }

    /// Counts a message in (1) or out (-1).
    fn note(&self, stamp: Stamp, message: usize, direction: i32) {
        let bytes = self.heap.text_len(message) as i64 * i64::from(direction);
        self.heap.add(COUNT, direction);
        self.heap.set_wide(BYTES, self.heap.wide(BYTES).wrapping_add_signed(bytes));
        let last = if direction > 0 { SENT } else { RECEIVED };
        self.heap.set(last, stamp.pid);
        self.heap.set_wide(last + 1, stamp.time);
    }

    fn enqueue(&self, stamp: Stamp, message: usize) {
        let (ring, is_lower) = (line(MESSAGES), |&other: &usize| self.tag(other) < self.tag(message));
        let last = self.heap.first(ring).filter(|_| self.is_posix()).map(|first| self.heap.previous(ring, first));
        self.heap.insert(ring, message, last.filter(is_lower).and_then(|_| self.heap.nodes(ring).find(is_lower)));
        self.note(stamp, message, 1);
    }

    fn dequeue(&self, stamp: Stamp, message: usize, limit: u64) -> Result<()> {
        require(self.heap.text_len(message) as u64 <= limit, Errno::E2BIG)?;
        self.heap.remove(line(MESSAGES), message);
        self.note(stamp, message, -1);
        Ok(())
    }

    pub(super) fn send(&self, stamp: Stamp, Message { tag, text }: &Message, wait: bool) -> Result<Progress> {
        require(text.len() <= self.heap.index(MAX_SIZE), Errno::EMSGSIZE)?;
        let has_room = self.has_room(text.len());
        require(has_room || wait, Errno::EAGAIN)?;
        self.heap.require_room(blocks_for(text.len()) + 1)?;
        let message = self.heap.allocate([*tag as u32, (tag >> 32) as u32, 0, 0, 0, 0], text)?;
        if !has_room {
            return self.park(stamp.pid, None, message, SENDERS);
        }
        self.enqueue(stamp, message);
        self.heap.commit();
        self.offer(stamp.time, message);
        Ok(Progress::Done(Ok(Answer::Done)))
    }

    /// `op` holds the other arguments.
    pub(super) fn receive(
        &self,
        stamp: Stamp,
        op: &Op,
        selector: Selector,
        limit: u64,
        wait: bool,
    ) -> Result<Progress> {
        let mut wanted = self.heap.nodes(line(MESSAGES)).filter(|&message| selector.accepts(self.tag(message)));
        let found = match selector {
            Selector::AtMost(_) => wanted.min_by_key(|&message| self.tag(message)),
            Selector::CopyAt(position) => {
                let message = wanted.nth(position as usize).ok_or(Errno::ENOMSG)?;
                require(self.heap.text_len(message) as u64 <= limit, Errno::E2BIG)?;
                return Ok(Progress::Done(Ok(self.message(message))));
            }
            _ => wanted.next(),
        };
        let Some(message) = found else {
            return require(wait, Errno::ENOMSG).and_then(|()| self.park(stamp.pid, Some(op), 0, RECEIVERS));
        };
        self.dequeue(stamp, message, limit)?;
        let answer = self.message(message);
        self.heap.free(message);
        self.serve_senders(stamp.time);
        Ok(Progress::Done(Ok(answer)))
    }

    /// Gives a message of the queue to the first waiting receiver that can take it.
    fn offer(&self, time: u64, message: usize) {
        for node in self.heap.nodes(line(RECEIVERS)) {
            let Some(Op::Receive { selector, limit, .. }) = self.operation(node) else { return };
            if selector.accepts(self.tag(message)) {
                let outcome = self.dequeue(Stamp { pid: self.owner(node), time }, message, limit);
                self.finish(node, outcome.map(|()| self.heap.set(node + MESSAGE, message as u32)));
                if outcome.is_ok() {
                    return;
                }
            }
        }
    }

    /// Ends the step, and takes in the messages of waiting senders for which there is room.
    pub(super) fn serve_senders(&self, time: u64) {
        self.heap.commit();
        for node in self.heap.nodes(line(SENDERS)).take_while(|_| self.has_room(0)) {
            let message = self.heap.index(node + MESSAGE);
            if self.has_room(self.heap.text_len(message)) {
                self.enqueue(Stamp { pid: self.owner(node), time }, message);
                self.heap.set(node + MESSAGE, 0);
                self.finish(node, Ok(()));
                self.offer(time, message);
            }
        }
    }

    /// Does every waiting operation that can be done.
    pub(super) fn serve_queue(&self, time: u64) {
        self.heap.nodes(line(MESSAGES)).for_each(|message| self.offer(time, message));
        self.serve_senders(time);
    }
}

impl View<'_> {
    pub(super) fn queue_to_stored(&self, status: QueueStatus) -> stored::Queue {
        let messages = self.heap.nodes(line(MESSAGES)).map(|node| (self.tag(node), self.heap.text(node))).collect();
        let [sent, received] = [status.sent, status.received].map(|stamp| (stamp.pid, stamp.time));
        stored::Queue { capacity: status.capacity, max_size: status.max_size, sent, received, messages }
    }
}

impl Object {
    /// They may be more than its capacity, which can have been lowered.
    pub(super) fn with_messages(mut self, record: &stored::Queue) -> Result<Self> {
        for (tag, text) in &record.messages {
            self.make_room(&Op::Send { message: Message { tag: *tag, text: text.clone() }, wait: false });
            let view = self.view();
            view.enqueue(Stamp::default(), view.heap.allocate([*tag as u32, (tag >> 32) as u32, 0, 0, 0, 0], text)?);
        }
        for (at, (pid, time)) in [(SENT, record.sent), (RECEIVED, record.received)] {
            self.view().heap.set(at, pid);
            self.view().heap.set_wide(at + 1, time);
        }
        Ok(self)
    }
}
