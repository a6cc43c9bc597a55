//! Sending and receiving on a TCP socket. Each is one host call, on the guest's own buffers.

use super::InetSocket;
use crate::errno::{Result, ensure};
use crate::guest::{Sinks, Sources};
use crate::host::pal;
use crate::io::complete;
use crate::net::blocking::Blocking;
use crate::net::{Details, MessageFlags, Outgoing};
use crate::task::Task;
use alloc::vec::Vec;
use pal_abi::{Sink, Source, TransferFlags};

impl MessageFlags {
    /// `theirs`, if `ours` is among these.
    #[inline]
    pub(super) fn to_host(self, ours: Self, theirs: TransferFlags) -> TransferFlags {
        if self.contains(ours) { theirs } else { TransferFlags::empty() }
    }
}

impl InetSocket {
    #[inline(always)]
    pub(super) fn write_bytes(
        &self,
        blocking: &Blocking<'_>,
        data: &[Source<'_>],
        options: TransferFlags,
    ) -> Result<usize> {
        blocking.transfer(
            &self.stream,
            options,
            #[inline(always)]
            |how| pal().stream_write(&self.stream, how, data.into()),
        )
    }

    #[inline(always)]
    fn read_bytes(&self, blocking: &Blocking<'_>, to: &[Sink<'_>], options: TransferFlags) -> Result<usize> {
        blocking.transfer(
            &self.stream,
            options,
            #[inline(always)]
            |how| pal().stream_read(&self.stream, how, to.into()),
        )
    }

    #[inline(always)]
    pub(super) fn send_bytes(&self, task: &Task, Outgoing { data, flags, .. }: Outgoing<'_>) -> Result<usize> {
        // Linux's answer where clients may not use Fast Open.
        ensure!(!flags.contains(MessageFlags::MSG_FASTOPEN), EOPNOTSUPP);
        let blocking = Blocking::to_send(task, self, flags);
        let write = |data: &[Source<'_>], options| self.write_bytes(&blocking, data, options);
        let (total, more) = (data.total(), flags.to_host(MessageFlags::MSG_MORE, TransferFlags::MORE));
        let write_rest = |done: usize| match flags.contains(MessageFlags::MSG_OOB) {
            false => write(&Vec::from_iter(data.part(done, total)), more),
            true if done + 1 < total => write(&Vec::from_iter(data.part(done, total - done - 1)), TransferFlags::MORE),
            true => write(&Vec::from_iter(data.part(done, 1).filter(|part| part.parts().1 > 0)), TransferFlags::URGENT),
        };
        let done = match task.restart.progress.take() {
            0 if flags.contains(MessageFlags::MSG_OOB) && total > 0 => write_rest(0)?,
            0 => self.write_bytes(&blocking, data, more)?,
            done => done,
        };
        if done == total { Ok(done) } else { complete(task, done, total, write_rest) }
    }

    #[inline(always)]
    pub(super) fn receive_bytes(
        &self,
        task: &Task,
        to: &[Sink<'_>],
        mut flags: MessageFlags,
        details: Option<&mut Details>,
    ) -> Result<usize> {
        let mut options = flags.to_host(MessageFlags::MSG_PEEK, TransferFlags::PEEK)
            | flags.to_host(MessageFlags::MSG_TRUNC, TransferFlags::WHOLE_LENGTH)
            | flags.to_host(MessageFlags::MSG_WAITALL, TransferFlags::FILL);
        if flags.contains(MessageFlags::MSG_OOB) {
            options |= TransferFlags::URGENT;
            flags |= MessageFlags::MSG_DONTWAIT;
            details.into_iter().for_each(|details| details.flags |= MessageFlags::MSG_OOB);
        }
        let blocking = Blocking::to_receive(task, self, flags);
        let len = match task.restart.progress.take() {
            0 => self.read_bytes(&blocking, to, options)?,
            done => done,
        };
        if len > 0 && options == TransferFlags::FILL {
            return complete(task, len, to.total(), |done| {
                self.read_bytes(&blocking, &Vec::from_iter(to.part(done, usize::MAX)), options)
            });
        }
        Ok(len)
    }
}
