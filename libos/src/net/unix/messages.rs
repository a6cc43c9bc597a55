//! Sending and receiving on datagram and sequenced-packet sockets. Each message starts with its sender's [`Card`],
//! which also tells an empty message from the end of the stream.

use super::address::{Card, Name};
use super::{UnixSocket, envelope, names, real_identity};
use crate::errno::{Errno, Result, ensure};
use crate::guest::{Sinks, Sources};
use crate::host::{self, pal};
use crate::net::blocking::Blocking;
use crate::net::options::Setting;
use crate::net::{Details, Kind, MAX_BUFFER, MessageFlags, Outgoing};
use crate::task::Task;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::iter::once;
use linux_raw_sys::net::SO_PASSCRED;
use pal_abi::{Change, Error, Handle, MAX_BUFFERS, Sink, Source, Transfer, TransferFlags};
use zerocopy::IntoBytes;

const CARD: usize = size_of::<Card>();
/// Linux's longest message is this much shorter than the sender's buffer.
const BUFFER_OVERHEAD: u64 = 32;

pub struct Addressee {
    key: Vec<u8>,
    far: Handle,
}

impl UnixSocket {
    pub(super) fn send_in_sequence(&self, task: &Task, message: Outgoing<'_>) -> Result<usize> {
        let cards = self.state.connection()?.ok_or(Errno::ENOTCONN)?;
        self.send_message(task, &self.near, cards.own.name, &message)
    }

    pub(super) fn send_datagram(&self, task: &Task, message: Outgoing<'_>) -> Result<usize> {
        let to = if message.to.is_empty() { None } else { Some(Name::parse(message.to)?) };
        self.bind_if_passing_senders()?;
        let (name, destination, has_stopped) =
            self.state.read(|state| (state.own.name, state.destination.clone(), state.has_stopped_sending))?;
        ensure!(!has_stopped, EPIPE);
        let send = |far: &Handle| match self.send_message(task, far, name, &message) {
            Err(Errno::EPIPE | Errno::ECONNRESET) => Err(Errno::ECONNREFUSED),
            outcome => outcome,
        };
        let Some(to) = to else {
            let outcome = send(&*destination.ok_or(Errno::ENOTCONN)?);
            return if outcome == Err(Errno::ECONNREFUSED) { self.disconnect().and(outcome) } else { outcome };
        };
        ensure!(!to.is_empty(), EINVAL);
        let key = names::key_of(task, to)?;
        let recent = self.recent.lock().clone().filter(|recent| recent.key == key);
        match recent.map(|recent| send(&recent.far)) {
            // The name may have a new owner.
            None | Some(Err(Errno::ECONNREFUSED)) => {
                let recent = Arc::new(Addressee { far: names::reach(self.kind, &key)?, key });
                *self.recent.lock() = Some(recent.clone());
                send(&recent.far)
            }
            Some(outcome) => outcome,
        }
    }

    fn send_message(&self, task: &Task, stream: &Handle, name: Name, message: &Outgoing<'_>) -> Result<usize> {
        let (len, room) = (message.data.total(), self.options.get(Setting::SendBuffer));
        ensure!(len as u64 + BUFFER_OVERHEAD <= room, EMSGSIZE);
        let card = self.card(message.control.sender.unwrap_or_else(|| real_identity(task)), name);
        let blocking = Blocking::to_send(task, self, message.flags);
        let joined = || {
            let mut whole = vec![0; CARD + len];
            whole[..CARD].copy_from_slice(card.as_bytes());
            message.data.gather(0, &mut whole[CARD..]).map(|_| whole)
        };
        let write = |parts: &[Source<'_>]| {
            blocking.transfer(stream, TransferFlags::empty(), |how| pal().stream_write(stream, how, parts.into()))
        };
        let send = || match message.data {
            _ if !message.control.files.is_empty() => {
                let (whole, envelope) = (joined()?, envelope::seal(&message.control.files, None)?);
                blocking.retry(stream, || envelope::post(stream, &whole, &envelope))
            }
            [data] => write(&[card.as_bytes().into(), *data]),
            _ => write(&[joined()?.as_slice().into()]),
        };
        match send() {
            // The card takes room too, and a datagram goes into a pipe that the sender's options haven't sized.
            Err(Errno::EMSGSIZE) => host::change(stream, &Change::Capacity(room + CARD as u64)).and_then(|_| send()),
            outcome => outcome,
        }
        .map(|_| len)
    }

    pub(super) fn receive_message(
        &self,
        task: &Task,
        to: &[Sink<'_>],
        flags: MessageFlags,
        details: Option<&mut Details>,
    ) -> Result<usize> {
        ensure!(self.kind == Kind::Datagram || self.state.connection()?.is_some(), ENOTCONN);
        let room = to.total();
        if to.len() >= MAX_BUFFERS {
            // The card needs a buffer too.
            let mut joined = vec![0; room.min(2 * MAX_BUFFER as usize)];
            let len = self.receive_message(task, &[joined.as_mut_slice().into()], flags, details)?;
            return to.scatter(0, &joined[..len.min(joined.len())]).map(|_| len);
        }
        let peeks = flags.contains(MessageFlags::MSG_PEEK);
        let options = TransferFlags::WHOLE_LENGTH | if peeks { TransferFlags::PEEK } else { TransferFlags::empty() };
        let (mut card, mut envelope) = (Card::default(), [Handle::NONE]);
        let parts: Vec<_> = once(card.as_mut_bytes().into()).chain(to.part(0, room)).collect();
        let received = Blocking::to_receive(task, self, flags).transfer(&self.near, options, |how| {
            pal().rpc_recv_handle(&self.near, how, parts.as_slice().into(), (&mut envelope[..]).into())
        })?;
        let Some(len) = received.bytes.checked_sub(CARD) else { return Ok(0) };
        if let Some(details) = details {
            details.from = card.name.to_source();
            details.flags.set(MessageFlags::MSG_TRUNC, len > room);
            details.control.sender = self.options.is_on(SO_PASSCRED).then_some(card.identity);
            if received.handles > 0 {
                envelope::open(&envelope[0], peeks, details);
            }
        }
        Ok(if flags.contains(MessageFlags::MSG_TRUNC) { len } else { len.min(room) })
    }

    /// The length of the next message, or 0 if none waits.
    pub(super) fn next_length(&self) -> Result<usize> {
        let how = Transfer::next(TransferFlags::PEEK | TransferFlags::NO_WAIT | TransferFlags::WHOLE_LENGTH);
        match pal().stream_read(&self.near, &how, [(&mut [0][..]).into()][..].into()) {
            Err(Error::WouldBlock) => Ok(0),
            outcome => Ok(outcome?.saturating_sub(CARD)),
        }
    }
}
