//! Netlink sockets, on which the libOS is the kernel: it answers [`rtnetlink`] requests, and posts for `mq_notify`.

use super::blocking::Blocking;
use super::{Details, Kind, MessageFlags, Options, Outgoing, Socket, SocketFile, rtnetlink};
use crate::errno::{Errno, Result, ensure};
use crate::file::File;
use crate::guest::{Sinks, Sources};
use crate::host::{self, pal};
use crate::snapshot::{Save, Saver, saved_fields};
use crate::sync::Mutex;
use crate::task::Task;
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;
use linux_raw_sys::net::{AF_NETLINK, SOCK_DGRAM, SOCK_RAW};
use pal_abi::{Handle, Opened, PipeKind, Query, Readiness, Sink, Transfer, TransferFlags, Uri};

const NETLINK_ROUTE: u32 = 0;
const MAX_REQUESTS: usize = 32 << 10;

pub struct NetlinkSocket {
    near: Handle,
    /// The kernel's end.
    far: Handle,
    options: Options,
    /// Its port and its groups, of which none has events. Nobody else writes to it, so a port needn't be unique.
    name: Mutex<(u32, u32)>,
}

saved_fields!(NetlinkSocket { near, far, options, name });

/// A `struct sockaddr_nl`.
fn encode((port, groups): (u32, u32)) -> Vec<u8> {
    [AF_NETLINK, port, groups].into_iter().flat_map(u32::to_le_bytes).collect()
}

fn parse(address: &[u8]) -> Result<(u32, u32)> {
    let [family, port, groups] = super::options::parse::<[u32; 3]>(address)?;
    ensure!(family & 0xffff == AF_NETLINK, EINVAL);
    Ok((port, groups))
}

impl NetlinkSocket {
    pub(super) fn new(kind: u32, protocol: u32) -> Result<Self> {
        ensure!(kind == SOCK_RAW || kind == SOCK_DGRAM, ESOCKTNOSUPPORT);
        ensure!(protocol == NETLINK_ROUTE, EPROTONOSUPPORT);
        let Opened { stream, peer } = pal().stream_open(&Uri::PipePair(PipeKind::Messages))?;
        Ok(Self { near: stream, far: peer, options: Options::default(), name: Mutex::default() })
    }

    /// `EINVAL` for a socket of another family.
    pub fn of(file: &File) -> Result<&Self> {
        (SocketFile::socket_of(file)? as &dyn Any).downcast_ref().ok_or(Errno::EINVAL)
    }

    /// Gives its port, which is `wanted` or the process's ID if it had none.
    fn take_port(&self, task: &Task, wanted: u32) -> u32 {
        let port = &mut self.name.lock().0;
        if *port == 0 {
            *port = if wanted == 0 { task.process.pid } else { wanted };
        }
        *port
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

    fn bind(&self, task: &Task, address: &[u8]) -> Result<()> {
        let (port, groups) = parse(address)?;
        ensure!(self.take_port(task, port) == port || port == 0, EINVAL);
        self.name.lock().1 = groups;
        Ok(())
    }

    fn listen(&self, _task: &Task, _backlog: u32) -> Result<()> {
        Err(Errno::EOPNOTSUPP)
    }

    fn accept(&self, _task: &Task) -> Result<(Box<dyn Socket>, Vec<u8>)> {
        Err(Errno::EOPNOTSUPP)
    }

    fn connect(&self, task: &Task, address: &[u8]) -> Result<()> {
        ensure!(parse(address)? == (0, 0), EPERM);
        self.take_port(task, 0);
        Ok(())
    }

    fn shutdown(&self, _directions: Readiness) -> Result<()> {
        Err(Errno::EOPNOTSUPP)
    }

    fn address(&self) -> Result<Vec<u8>> {
        Ok(encode(*self.name.lock()))
    }

    fn peer_address(&self) -> Result<Vec<u8>> {
        Ok(encode((0, 0)))
    }

    fn send(&self, task: &Task, message: Outgoing<'_>) -> Result<usize> {
        ensure!(message.to.is_empty() || parse(message.to)? == (0, 0), EPERM);
        ensure!(message.data.total() <= MAX_REQUESTS, EMSGSIZE);
        let mut requests = alloc::vec![0; message.data.total()];
        message.data.gather(0, &mut requests)?;
        rtnetlink::answer(&requests, self.take_port(task, 0), |answer| self.post(answer));
        Ok(requests.len())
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
        let len = Blocking::to_receive(task, self, flags).transfer(
            &self.near,
            options | TransferFlags::WHOLE_LENGTH,
            read,
        )?;
        if let Some(details) = details {
            details.from = self.peer_address()?;
            details.flags.set(MessageFlags::MSG_TRUNC, len > to.total());
        }
        Ok(if flags.contains(MessageFlags::MSG_TRUNC) { len } else { len.min(to.total()) })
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
