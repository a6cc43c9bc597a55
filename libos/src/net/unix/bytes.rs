//! Sending and receiving on a stream socket. The guest's bytes are all that the host's pipe carries.

use super::state::Cards;
use super::{UnixSocket, envelope, real_identity};
use crate::errno::{Errno, Result, ensure};
use crate::guest::{Sinks, Sources};
use crate::host::pal;
use crate::io::complete;
use crate::net::blocking::Blocking;
use crate::net::options::Setting;
use crate::net::{Details, Identity, MessageFlags, Outgoing};
use crate::task::Task;
use alloc::vec;
use alloc::vec::Vec;
use linux_raw_sys::net::SO_PASSCRED;
use pal_abi::{Handle, Sink, TransferFlags};

/// The most bytes that travel with an envelope. The rest of a longer message follows plainly.
const MAX_ENVELOPED: usize = 32 << 10;

impl UnixSocket {
    pub(super) fn send_bytes(&self, task: &Task, message: Outgoing<'_>) -> Result<usize> {
        let unconnected = if message.to.is_empty() { Errno::ENOTCONN } else { Errno::EOPNOTSUPP };
        let cards = self.state.connection()?.ok_or(unconnected)?;
        ensure!(message.to.is_empty(), EISCONN);
        let (data, blocking) = (message.data, Blocking::to_send(task, self, message.flags));
        let write = |data: &[_]| {
            blocking
                .transfer(&self.near, TransferFlags::empty(), |how| pal().stream_write(&self.near, how, data.into()))
        };
        let (sender, total) = (message.control.sender.or_else(|| self.sender_to_name(task, cards)), data.total());
        let done = if let done @ 1.. = task.restart.progress.take() {
            done
        } else if total == 0 || sender.is_none() && message.control.files.is_empty() {
            write(data)?
        } else {
            let mut head = vec![0; total.min(MAX_ENVELOPED)];
            data.gather(0, &mut head)?;
            let envelope = envelope::seal_for_bytes(head.len(), &message.control.files, sender)?;
            blocking.retry(&self.near, || envelope::post(&self.near, &head, &envelope))?
        };
        if done == total {
            Ok(done)
        } else {
            complete(task, done, total, |done| write(&Vec::from_iter(data.part(done, total))))
        }
    }

    /// Plain bytes are taken to be from the process that made the connection. Any other sender names itself, where
    /// the receiver is known to care.
    #[inline]
    fn sender_to_name(&self, task: &Task, cards: &Cards) -> Option<Identity> {
        let twin_cares = self.twin_options.as_ref().is_some_and(|options| options.is_on(SO_PASSCRED));
        let is_wanted = twin_cares || cards.peer.wants_senders != 0 || self.options.is_on(SO_PASSCRED);
        is_wanted.then(|| real_identity(task)).filter(|sender| *sender != cards.own.identity)
    }

    pub(super) fn receive_bytes(
        &self,
        task: &Task,
        to: &[Sink<'_>],
        flags: MessageFlags,
        details: Option<&mut Details>,
    ) -> Result<usize> {
        let peer = &self.state.connection()?.ok_or(Errno::EINVAL)?.peer;
        let peeks = flags.contains(MessageFlags::MSG_PEEK);
        let options = if peeks { TransferFlags::PEEK } else { TransferFlags::empty() };
        let (blocking, mut envelope) = (Blocking::to_receive(task, self, flags), [Handle::NONE]);
        let mut read = |to: &[Sink<'_>]| match details {
            None => blocking.transfer(&self.near, options, |how| pal().stream_read(&self.near, how, to.into())),
            // As on Linux, a receive ends with the bytes that brought descriptors.
            Some(_) if envelope[0].value() != 0 => Ok(0),
            Some(_) => blocking.transfer(&self.near, options, |how| {
                Ok(pal().rpc_recv_handle(&self.near, how, to.into(), (&mut envelope[..]).into())?.bytes)
            }),
        };
        let mut len = match task.restart.progress.take() {
            0 => read(to)?,
            done => done,
        };
        let wanted =
            if flags.contains(MessageFlags::MSG_WAITALL) { u64::MAX } else { self.options.get(Setting::LowWater) };
        if len > 0 && (len as u64) < wanted && !peeks {
            let target = to.total().min(wanted as usize);
            len = complete(task, len, target, |done| read(&Vec::from_iter(to.part(done, usize::MAX))))?;
        }
        if let Some(details) = details.filter(|_| len > 0) {
            details.from = peer.name.to_source();
            let [envelope] = envelope;
            let named = envelope.into_option().and_then(|envelope| envelope::open(&envelope, peeks, details));
            details.control.sender = self.options.is_on(SO_PASSCRED).then(|| named.unwrap_or(peer.identity));
        }
        Ok(len)
    }
}
