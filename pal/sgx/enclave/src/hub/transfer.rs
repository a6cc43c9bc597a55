//! Moving bytes between the caller's buffers and the hub. The buffers are never touched under the lock.

use super::parcels::{self, Parcel};
use super::stream::Shared;
use super::{Cargo, waiting};
use crate::buffers::{Sinks, Sources};
use alloc::vec::Vec;
use pal_abi::{
    Error, Handle, MAX_HANDLES_SENT, PipeKind, Position, Readiness, Received, Result, Transfer, TransferFlags,
};
use sgx_hub::{Class, Flow, HEAD_LEN, MAX_DATA, Operation, Reply};

/// A write of up to this many bytes to a pipe is whole, or doesn't happen.
const ATOMIC: usize = 4096;
/// How much of a file one request moves. The keeper's heap holds that for each request under way.
const FILE_HELPING: usize = 256 << 10;

/// How much to offer a pipe at once: about what it holds, since the rest would have to be sent again.
fn helping(kind: PipeKind) -> usize {
    match kind {
        PipeKind::OneWay => 64 << 10,
        PipeKind::Bytes => 208 << 10,
        PipeKind::Messages => MAX_DATA + 1,
    }
}

fn flow(how: &Transfer, handles: usize) -> Result<Flow> {
    let (no_wait, peek) = (how.flags.contains(TransferFlags::NO_WAIT), how.flags.contains(TransferFlags::PEEK));
    match how.position {
        Position::At(_) => Err(Error::NotSeekable),
        Position::Next if how.flags.contains(TransferFlags::URGENT) => Err(Error::Unsupported),
        Position::Next => Ok(Flow { no_wait, peek, handles: handles.min(MAX_HANDLES_SENT) as u8 }),
    }
}

/// Runs `transfer`, which counts the bytes that it moves. Once it has moved any, an error only ends it.
fn counting(transfer: impl FnOnce(&mut usize) -> Result<()>) -> Result<usize> {
    let mut done = 0;
    transfer(&mut done).or_else(|error| if done == 0 { Err(error) } else { Ok(()) }).map(|()| done)
}

impl Shared {
    pub fn read_pipe(&self, how: &Transfer, sinks: &mut Sinks<'_>, handles: &mut [Handle]) -> Result<Received> {
        let (flow, room) = (flow(how, handles.len())?, sinks.room());
        let interruptible = how.flags.contains(TransferFlags::INTERRUPTIBLE);
        let (reply, Cargo { mut data, parcels }) =
            self.when_readable(interruptible, || Operation::Receive(room, flow))?;
        let arrived: Vec<_> = parcels.into_iter().map(parcels::unpack).collect();
        let mut bytes = sinks.fill(&data).unwrap_or_default();
        if bytes < data.len() {
            let is_message = self.class == Class::Pipe(PipeKind::Messages);
            if !is_message && !flow.peek {
                self.call(Operation::PutBack, data.split_off(bytes).into())?;
            }
            if is_message || bytes == 0 {
                return Err(Error::BadAddress);
            }
        } else if let (Reply::Number(whole), true) = (reply, how.flags.contains(TransferFlags::WHOLE_LENGTH)) {
            bytes = whole as usize;
        }
        let places = handles.iter_mut().zip(arrived.into_iter().map_while(|handle| handle));
        Ok(Received { bytes, handles: places.map(|(place, handle)| *place = handle).count() })
    }

    pub fn write_pipe(&self, kind: PipeKind, how: &Transfer, sources: &mut Sources<'_>) -> Result<usize> {
        let (flow, len) = (flow(how, 0)?, sources.len());
        counting(|done| {
            loop {
                let mut data = sources.take_vec(helping(kind))?;
                if data.len() < len.min(helping(kind)) && (len <= ATOMIC || kind == PipeKind::Messages) {
                    return Err(Error::BadAddress);
                }
                let last = loop {
                    match self.call(Operation::Send(flow), data.clone().into())?.0 {
                        Reply::Blocked(taken) => {
                            *done += data.drain(..taken).len();
                            let interruptible = how.flags.contains(TransferFlags::INTERRUPTIBLE);
                            waiting::until_stirred(self.id, Readiness::WRITE, interruptible)?;
                        }
                        Reply::Number(taken) => break taken as usize,
                        _ => return Err(Error::Io),
                    }
                };
                *done += last;
                if last < data.len() || sources.len() == 0 {
                    return Ok(());
                }
            }
        })
    }

    /// Writes with handles attached, and doesn't wait.
    pub fn post(&self, data: &[u8], parcels: Vec<Parcel>) -> Result<usize> {
        let Class::Pipe(kind @ (PipeKind::Bytes | PipeKind::Messages)) = self.class else {
            return Err(Error::BadHandle);
        };
        let cargo = Cargo { data: data[..data.len().min(helping(kind))].into(), parcels };
        let (reply, _) = self.call(Operation::Send(Flow { no_wait: true, ..Flow::default() }), cargo)?;
        if let Reply::Number(taken) = reply { Ok(taken as usize) } else { Err(Error::Io) }
    }

    /// Files have no cursors here.
    fn offset(&self, position: Position, done: usize) -> Result<u64> {
        match position {
            Position::At(offset) => offset.checked_add(done as u64).ok_or(Error::Invalid),
            Position::Next if self.class == Class::File => Err(Error::Unsupported),
            Position::Next => Ok(0),
        }
    }

    pub fn read_file(&self, position: Position, sinks: &mut Sinks<'_>) -> Result<usize> {
        if position == Position::At(0)
            && sinks.room() <= HEAD_LEN
            && let Some(head) = waiting::head(self.id)
        {
            return sinks.fill(&head);
        }
        counting(|done| {
            loop {
                let read = Operation::Read(self.offset(position, *done)?, sinks.room().min(FILE_HELPING));
                let filled = sinks.fill(&self.call(read, Cargo::default())?.1.data)?;
                *done += filled;
                if filled < FILE_HELPING || sinks.room() == 0 {
                    return Ok(());
                }
            }
        })
    }

    pub fn write_file(&self, position: Position, sources: &mut Sources<'_>) -> Result<usize> {
        counting(|done| {
            loop {
                let (write, data) = (Operation::Write(self.offset(position, *done)?), sources.take_vec(FILE_HELPING)?);
                let (Reply::Number(written), _) = self.call(write, data.into())? else { return Err(Error::Io) };
                *done += written as usize;
                if (written as usize) < FILE_HELPING || sources.len() == 0 {
                    return Ok(());
                }
            }
        })
    }

    pub fn list(&self, position: Position, sinks: &mut Sinks<'_>) -> Result<usize> {
        let cursor = if let Position::At(cursor) = position { Some(cursor) } else { None };
        let records = self.call(Operation::List(cursor, sinks.room()), Cargo::default())?.1.data;
        // A part of a record is of no use.
        Some(sinks.fill(&records)?).filter(|filled| *filled == records.len()).ok_or(Error::BadAddress)
    }
}
