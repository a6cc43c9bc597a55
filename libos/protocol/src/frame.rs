//! Messages on a byte stream.
//!
//! A frame is the body's length (four bytes, little-endian), the number of handles (one byte), and the body in
//! postcard. The handles travel with the frame's first byte.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The most bytes in one message.
pub const MAX_FRAME: usize = 32 << 20;
/// The most handles with one.
pub const MAX_HANDLES: usize = 16;
const HEADER: usize = 5;
/// An idle inbox keeps no bigger buffer than this.
const IDLE_CAPACITY: usize = 4096;

/// The peer sent something that isn't the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// One framed message.
#[derive(Debug, Serialize, Deserialize)]
pub struct Packet<H> {
    /// What to write.
    pub bytes: Vec<u8>,
    /// What to attach to the first byte: [`MAX_HANDLES`] at most.
    pub handles: Vec<H>,
}

impl<H> Packet<H> {
    pub(crate) fn new(message: &impl Serialize, handles: Vec<H>) -> Self {
        let mut bytes = Vec::with_capacity(128);
        bytes.extend([0, 0, 0, 0, handles.len() as u8]);
        let mut bytes = postcard::to_extend(message, bytes).expect("messages hold only types that postcard encodes");
        let length = u32::try_from(bytes.len() - HEADER).unwrap_or(u32::MAX);
        bytes[..4].copy_from_slice(&length.to_le_bytes());
        Self { bytes, handles }
    }
}

/// The packets that a stream hasn't taken yet.
#[derive(Serialize, Deserialize)]
pub struct Outbox<H> {
    packets: VecDeque<Packet<H>>,
    /// How much of the first one is written.
    written: usize,
}

impl<H> Default for Outbox<H> {
    fn default() -> Self {
        Self { packets: VecDeque::new(), written: 0 }
    }
}

impl<H> Outbox<H> {
    /// Queues a packet. Small ones are joined, so that they take one write.
    pub fn push(&mut self, packet: Packet<H>) {
        match self.packets.back_mut() {
            Some(last) if packet.handles.is_empty() && last.bytes.len() < IDLE_CAPACITY => {
                last.bytes.extend(packet.bytes)
            }
            _ => self.packets.push_back(packet),
        }
    }

    /// Whether all is written.
    pub fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    /// Calls `write` until all is written, or it fails. It takes bytes and the handles to attach to the first of
    /// them, and gives the number of bytes that it wrote, at least one.
    pub fn flush<E>(&mut self, mut write: impl FnMut(&[u8], &[H]) -> Result<usize, E>) -> Result<(), E> {
        while let Some(packet) = self.packets.front_mut() {
            self.written += write(&packet.bytes[self.written..], &packet.handles)?;
            packet.handles.clear();
            if self.written >= packet.bytes.len() {
                self.packets.pop_front();
                self.written = 0;
            }
        }
        Ok(())
    }
}

/// What was read from a stream, and isn't decoded yet.
#[derive(Serialize, Deserialize)]
pub(crate) struct Inbox<H> {
    bytes: Vec<u8>,
    /// How many of the bytes are decoded.
    consumed: usize,
    handles: Vec<H>,
}

impl<H> Default for Inbox<H> {
    fn default() -> Self {
        Self { bytes: Vec::new(), consumed: 0, handles: Vec::new() }
    }
}

impl<H> Inbox<H> {
    pub fn push(&mut self, bytes: &[u8], handles: impl IntoIterator<Item = H>) {
        self.bytes.extend_from_slice(bytes);
        self.handles.extend(handles);
    }

    /// The next whole message, with its handles.
    pub fn next<M: DeserializeOwned>(&mut self) -> Result<Option<(M, Vec<H>)>, Malformed> {
        if let Some((&[a, b, c, d, count], rest)) = self.bytes[self.consumed..].split_first_chunk() {
            let (length, count) = (u32::from_le_bytes([a, b, c, d]) as usize, usize::from(count));
            if length > MAX_FRAME || count > self.handles.len().min(MAX_HANDLES) {
                return Err(Malformed);
            }
            if let Some(body) = rest.get(..length) {
                let Ok((message, [])) = postcard::take_from_bytes(body) else { return Err(Malformed) };
                self.consumed += HEADER + length;
                return Ok(Some((message, self.handles.drain(..count).collect())));
            }
        }
        self.bytes.drain(..core::mem::take(&mut self.consumed));
        if self.bytes.is_empty() {
            self.bytes.shrink_to(IDLE_CAPACITY);
        }
        let expected = if self.bytes.is_empty() { 0 } else { MAX_HANDLES };
        if self.handles.len() > expected { Err(Malformed) } else { Ok(None) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec;

    #[test]
    fn messages_and_handles_survive_one_byte_writes() {
        let sent = [(1u32, vec![]), (300, vec!['a', 'b']), (3, vec![]), (70_000, vec!['c'])];
        let (mut outbox, mut inbox, mut received) = (Outbox::default(), Inbox::default(), vec![]);
        sent.iter().for_each(|(message, handles)| outbox.push(Packet::new(message, handles.clone())));
        let flushed = outbox.flush(|bytes, handles| {
            inbox.push(&bytes[..1], handles.to_vec());
            while let Some(message) = inbox.next::<u32>()? {
                received.push(message);
            }
            Ok::<_, Malformed>(1)
        });
        assert_eq!((flushed, &received[..]), (Ok(()), &sent[..]));
    }

    #[test]
    fn bad_frames_are_refused_at_once() {
        let oversized = (&[0xff, 0xff, 0xff, 0xff, 0][..], 0);
        let missing_handle = (&[1, 0, 0, 0, 1, 7][..], 0);
        let trailing_byte = (&[2, 0, 0, 0, 0, 7, 7][..], 0);
        let stray_handle = (&[][..], 1);
        for (bytes, handles) in [oversized, missing_handle, trailing_byte, stray_handle] {
            let mut inbox = Inbox::default();
            inbox.push(bytes, vec![(); handles]);
            assert_eq!(inbox.next::<u32>(), Err(Malformed));
        }
    }
}
