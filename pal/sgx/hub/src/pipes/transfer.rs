//! Reading and writing pipes.

use super::{Channel, End};
use crate::lifetime::streams_in;
use crate::*;
use alloc::vec::Vec;
use pal_abi::{Error, MAX_HANDLES_SENT, PipeKind, Readiness, Result, StreamMode};

/// A write of up to this many bytes is never split.
const ATOMIC: usize = 4096;
/// What a short message counts for, which bounds their number.
const LEAST_MESSAGE_LOAD: usize = 512;

impl<D: Clone> Hub<D> {
    /// The last quarter of the memory is kept for pipes that are empty, so that those which nobody reads can't stop
    /// the others.
    fn is_short_of_memory(&self) -> bool {
        self.budget.free() < self.budget.limit / 4
    }

    pub(super) fn is_writable(&self, channel: &Channel<D>, kind: PipeKind) -> bool {
        let most = if kind == PipeKind::OneWay { channel.capacity - ATOMIC } else { channel.capacity / 2 };
        channel.queue.is_empty() || channel.queue.load() <= most && !self.is_short_of_memory()
    }

    /// How many bytes of a write of `len` the channel takes now. `None` if the writer must wait.
    fn admits(&self, channel: &Channel<D>, kind: PipeKind, len: usize) -> Option<usize> {
        let room = channel.capacity.saturating_sub(channel.queue.load());
        match kind {
            _ if self.is_short_of_memory() && !channel.queue.is_empty() => None,
            PipeKind::Messages => (room > 0).then_some(len),
            _ if self.is_short_of_memory() => Some(len.min(ATOMIC)),
            PipeKind::Bytes => (room > 0).then_some(len.min(room.max(ATOMIC))),
            PipeKind::OneWay => (room >= len.min(ATOMIC)).then_some(len.min(room)),
        }
    }

    /// Fails once after the peer was closed with data unread.
    fn report_reset(&mut self, id: Id) -> Result<()> {
        ensure!(!core::mem::take(&mut self.end_mut(id)?.is_reset), Reset);
        Ok(())
    }

    pub(crate) fn send(&mut self, from: Id, id: Id, flow: Flow, cargo: Cargo<D>) -> Result<Reply> {
        let (&End { kind, output, .. }, Cargo { mut data, parcels }) = (self.end_of(id)?, cargo);
        let (output, len) = (output.ok_or(Error::BadHandle)?, data.len());
        ensure!(parcels.is_empty() || kind != PipeKind::OneWay, BadHandle);
        ensure!(parcels.len() <= MAX_HANDLES_SENT, Invalid);
        streams_in(&parcels).try_for_each(|stream| self.held(from, stream).map(drop))?;
        match kind {
            PipeKind::OneWay if len == 0 => return Ok(Reply::DONE),
            PipeKind::Messages => {
                ensure!(len <= self.channels[&output].capacity.min(MAX_DATA), TooLarge);
                self.report_reset(id)?;
            }
            _ => {}
        }
        let channel = &self.channels[&output];
        ensure!(!channel.is_shut && !channel.readers.is_empty(), BrokenPipe);
        if len == 0 && kind == PipeKind::Bytes {
            return Ok(Reply::DONE);
        }
        let Some(mut taken) = self.admits(channel, kind, len) else {
            return self.block(from, id, Readiness::WRITE, flow, 0);
        };
        ensure!(taken < self.budget.free(), NoMemory);
        let keeps_bounds = kind == PipeKind::OneWay && self.opens[&id].mode.contains(StreamMode::DIRECT);
        if keeps_bounds && taken < len {
            taken -= taken % ATOMIC;
        }
        data.truncate(taken);
        streams_in(&parcels).for_each(|stream| self.open_mut(stream).in_flight += 1);
        self.with_queue(output, |queue| match kind {
            PipeKind::Messages => queue.push_message(data, parcels, LEAST_MESSAGE_LOAD),
            _ if keeps_bounds => {
                data.chunks(ATOMIC).for_each(|part| queue.push_message(part.into(), Vec::new(), ATOMIC))
            }
            _ => queue.push_bytes(data, parcels),
        });
        if taken < len { self.block(from, id, Readiness::WRITE, flow, taken) } else { Ok(Reply::Number(len as u64)) }
    }

    pub(crate) fn receive(&mut self, from: Id, id: Id, limit: usize, flow: Flow, out: &mut Cargo<D>) -> Result<Reply> {
        let &End { kind, input, .. } = self.end_of(id)?;
        let (input, limit) = (input.ok_or(Error::BadHandle)?, limit.min(MAX_DATA));
        if limit == 0 && kind != PipeKind::Messages {
            return Ok(Reply::DONE);
        }
        if kind == PipeKind::Messages || self.channels[&input].queue.is_empty() {
            self.report_reset(id)?;
        }
        let channel = &self.channels[&input];
        if channel.queue.is_empty() {
            if !channel.is_shut && !channel.writers.is_empty() {
                let no_wait = flow.no_wait || flow.peek && kind == PipeKind::OneWay;
                return self.block(from, id, Readiness::READ, Flow { no_wait, ..flow }, 0);
            }
            ensure!(!channel.is_severed || kind == PipeKind::OneWay, Reset);
            ensure!(!channel.is_severed, Io);
            return Ok(Reply::DONE);
        }
        let taken =
            if flow.peek { channel.queue.peek(limit) } else { self.with_queue(input, |queue| queue.take(limit)) };
        out.parcels = taken.parcels.iter().take(flow.handles.into()).cloned().collect();
        for parcel in &mut out.parcels {
            if let Parcel::Stream(stream) = parcel {
                *stream = self.grant(from, stream.id);
            }
        }
        if !flow.peek {
            let mut loose = Vec::new();
            self.unpack(&taken.parcels, &mut loose);
            self.reap(loose);
        }
        out.data = taken.data;
        Ok(Reply::Number(if kind == PipeKind::Messages { taken.whole_len } else { out.data.len() } as u64))
    }

    pub(crate) fn put_back(&mut self, id: Id, data: Vec<u8>) -> Result<Reply> {
        let &End { kind, input, .. } = self.end_of(id)?;
        ensure!(kind != PipeKind::Messages && !data.is_empty(), Invalid);
        self.with_queue(input.ok_or(Error::BadHandle)?, |queue| queue.put_back(data));
        Ok(Reply::DONE)
    }
}
