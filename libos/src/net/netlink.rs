//! Netlink sockets, as far as `mq_notify` needs them: the libOS posts messages, and the guest receives them.

use super::blocking::Blocking;
use super::{Details, Kind, MessageFlags, Options, Outgoing, Socket, SocketFile};
use crate::errno::{Errno, Result, ensure};
use crate::file::File;
use crate::host::{self, pal};
use crate::snapshot::{Save, Saver, saved_fields};
use crate::task::Task;
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;
use linux_raw_sys::net::{AF_NETLINK, SOCK_DGRAM, SOCK_RAW};
use pal_abi::{Handle, Opened, PipeKind, Query, Readiness, Sink, Transfer, TransferFlags, Uri};

const NETLINK_ROUTE: u32 = 0;

pub struct NetlinkSocket {
    near: Handle,
    /// The kernel's end.
    far: Handle,
    options: Options,
}

saved_fields!(NetlinkSocket { near, far, options });

impl NetlinkSocket {
    pub(super) fn new(kind: u32, protocol: u32) -> Result<Self> {
        ensure!(kind == SOCK_RAW || kind == SOCK_DGRAM, ESOCKTNOSUPPORT);
        ensure!(protocol == NETLINK_ROUTE, EPROTONOSUPPORT);
        let Opened { stream, peer } = pal().stream_open(&Uri::PipePair(PipeKind::Messages))?;
        Ok(Self { near: stream, far: peer, options: Options::default() })
    }

    /// `EINVAL` for a socket of another family.
    pub fn of(file: &File) -> Result<&Self> {
        (SocketFile::socket_of(file)? as &dyn Any).downcast_ref().ok_or(Errno::EINVAL)
    }

    /// Queues a message from the kernel, if there is room.
    pub fn post(&self, message: &[u8]) {
        let _ =
            pal().stream_write(&self.far, &Transfer::next(TransferFlags::NO_WAIT), [message.into()].as_slice().into());
    }
}

impl Socket for NetlinkSocket {
    fn family(&self) -> u32 {
        AF_NETLINK
    }

    fn kind(&self) -> Kind {
        Kind::Datagram
    }

    fn options(&self) -> &Options {
        &self.options
    }

    fn stream(&self) -> &Handle {
        &self.near
    }

    fn outlet(&self) -> Option<Arc<Handle>> {
        None
    }

    fn bind(&self, _task: &Task, _address: &[u8]) -> Result<()> {
        Err(Errno::EOPNOTSUPP)
    }

    fn listen(&self, _task: &Task, _backlog: u32) -> Result<()> {
        Err(Errno::EOPNOTSUPP)
    }

    fn accept(&self, _task: &Task) -> Result<(Box<dyn Socket>, Vec<u8>)> {
        Err(Errno::EOPNOTSUPP)
    }

    fn connect(&self, _task: &Task, _address: &[u8]) -> Result<()> {
        Err(Errno::EOPNOTSUPP)
    }

    fn shutdown(&self, _directions: Readiness) -> Result<()> {
        Err(Errno::EOPNOTSUPP)
    }

    /// A `struct sockaddr_nl` with no port and no groups, which is also the kernel's.
    fn address(&self) -> Result<Vec<u8>> {
        Ok([AF_NETLINK, 0, 0].into_iter().flat_map(u32::to_le_bytes).collect())
    }

    fn peer_address(&self) -> Result<Vec<u8>> {
        self.address()
    }

    fn send(&self, _task: &Task, _message: Outgoing<'_>) -> Result<usize> {
        Err(Errno::EOPNOTSUPP)
    }

    fn receive(
        &self,
        task: &Task,
        to: &[Sink<'_>],
        flags: MessageFlags,
        details: Option<&mut Details>,
    ) -> Result<usize> {
        let options = if flags.contains(MessageFlags::MSG_PEEK) { TransferFlags::PEEK } else { TransferFlags::empty() };
        let read = |how: &Transfer| pal().stream_read(&self.near, how, to.into());
        let len = Blocking::to_receive(task, self, flags).transfer(&self.near, options, read)?;
        if let Some(details) = details {
            details.from = self.peer_address()?;
        }
        Ok(len)
    }

    fn unread(&self) -> Result<usize> {
        Ok(host::query(&self.near, Query::Unread)? as usize)
    }

    fn option(&self, _level: u32, _name: u32) -> Result<Vec<u8>> {
        Err(Errno::ENOPROTOOPT)
    }

    fn set_option(&self, _level: u32, _name: u32, _value: &[u8]) -> Result<()> {
        Err(Errno::ENOPROTOOPT)
    }

    fn prepare_to_share(&self) -> Result<()> {
        Ok(())
    }

    fn save_socket(&self, out: &mut Saver) -> Result<()> {
        self.save(out)
    }
}
