//! Sending and receiving on a UDP socket.

use super::{InetSocket, address, label};
use crate::errno::{Errno, Result, ensure};
use crate::guest::{Sinks, Sources};
use crate::host::pal;
use crate::net::blocking::Blocking;
use crate::net::{Details, MessageFlags, Outgoing};
use crate::task::Task;
use alloc::vec::Vec;
use core::cell::Cell;
use linux_raw_sys::net::AF_UNSPEC;
use pal_abi::{Address, Family, Label, Sink, Source, Transfer, TransferFlags};

/// What fits an IPv4 packet beside its headers.
const MAX_HELD: usize = 65507;

/// The start of a datagram, and its label unless it goes plainly to the socket's peer.
pub type Held = (Vec<u8>, Option<Label>);

impl InetSocket {
    #[inline(always)]
    pub(super) fn send_datagram(
        &self,
        task: &Task,
        Outgoing { data, to, control, flags }: Outgoing<'_>,
    ) -> Result<usize> {
        ensure!(!flags.contains(MessageFlags::MSG_OOB), EOPNOTSUPP);
        let to = if to.is_empty() { None } else { self.destination(to)? };
        let to = match to {
            None if control.notes.is_empty() => None,
            None => Some(label::parse(self.peer().map_err(|_| Errno::EDESTADDRREQ)?, &control.notes)?),
            Some(to) => Some(label::parse(to, &control.notes)?),
        };
        let (held, holds) = (self.held.lock().take(), flags.contains(MessageFlags::MSG_MORE));
        if held.is_none() && !holds {
            return self.post(task, data, to, flags);
        }
        let (mut bytes, to) = held.unwrap_or((Vec::new(), to));
        let (start, len) = (bytes.len(), data.total());
        ensure!(len <= MAX_HELD - start, EMSGSIZE);
        bytes.resize(start + len, 0);
        data.gather(0, &mut bytes[start..])?;
        if !holds {
            let sent = self.post(task, &[bytes.as_slice().into()], to, flags);
            if !sent.is_err_and(Errno::is_restart) {
                return sent.map(|_| len);
            }
            bytes.truncate(start);
            *self.held.lock() = Some((bytes, to));
            return sent;
        }
        *self.held.lock() = Some((bytes, to));
        Ok(len)
    }

    /// `None` if the bytes stand for the socket's peer.
    fn destination(&self, bytes: &[u8]) -> Result<Option<Address>> {
        let to = match (address::family_of(bytes)?, self.family) {
            (AF_UNSPEC, Family::V6) => return Ok(None),
            (AF_UNSPEC, Family::V4) => address::read_as(Family::V4, bytes)?,
            _ => self.parse_destination(bytes)?,
        };
        ensure!(to.port != 0, EINVAL);
        // To its own peer a socket writes without the host's judgement.
        Ok((self.peer() != Ok(to)).then_some(to))
    }

    #[inline(always)]
    fn post(&self, task: &Task, data: &[Source<'_>], to: Option<Label>, flags: MessageFlags) -> Result<usize> {
        let blocking = Blocking::to_send(task, self, flags);
        let Some(to) = to else {
            // A write of no buffers would send nothing, not an empty datagram.
            let data = if data.total() == 0 { &[[][..].into()] } else { data };
            return self.write_bytes(&blocking, data, TransferFlags::empty());
        };
        self.toward(to.peer, |peer| {
            let label = Cell::new(Label { peer, ..to });
            let how = Transfer { label: Some(&label), ..Transfer::next(TransferFlags::NO_WAIT) };
            blocking.retry(&self.stream, || Ok(pal().stream_write(&self.stream, &how, data.into())?))
        })
    }

    #[inline(always)]
    pub(super) fn receive_datagram(
        &self,
        task: &Task,
        to: &[Sink<'_>],
        flags: MessageFlags,
        details: Option<&mut Details>,
    ) -> Result<usize> {
        let (room, whole) = (to.total(), flags.contains(MessageFlags::MSG_TRUNC));
        let mut options = flags.to_host(MessageFlags::MSG_PEEK, TransferFlags::PEEK);
        options.set(TransferFlags::WHOLE_LENGTH, whole || room == 0 || details.is_some());
        // A socket with a peer hears only that one, and reads without the host's help.
        let known = details.as_ref().map(|_| self.peer().ok().filter(|_| !self.wants_labels()));
        let from = Cell::new(Label::to(known.flatten().unwrap_or_default()));
        let label = (known == Some(None)).then_some(&from);
        let len = Blocking::to_receive(task, self, flags).transfer(
            &self.stream,
            options,
            #[inline(always)]
            |how| pal().stream_read(&self.stream, &Transfer { label, ..*how }, to.into()),
        )?;
        if let Some(details) = details {
            // After a shutdown, nothing comes from nobody.
            if from.get().peer != Address::default() {
                details.from = address::encode(self.family, &self.as_guest_knows(from.get().peer));
                details.control.notes = if self.wants_labels() { self.notes_on(&from.get()) } else { Vec::new() };
            }
            details.flags.set(MessageFlags::MSG_TRUNC, len > room);
        }
        Ok(if whole { len } else { len.min(room) })
    }
}
