//! Named pipes, and the calls on two-way pipes that could otherwise carry an address.
//!
//! The names live here and nowhere on the host, so only this sandbox can reach them.

use super::reply::{Reply, has_hung_up};
use crate::channel;
use linux_common::protocol::MAX_PIPE_NAME;
use pal_abi::PipeKind;
use rustix::event::epoll::{self, EventFlags};
use rustix::io::{Errno, Result, fcntl_dupfd_cloexec};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};
use rustix::pipe::{self, PipeFlags, SpliceFlags};
use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

/// Each has names of its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Space {
    ByteServers,
    MessageServers,
    PublishedEnds,
}

type Key = (Vec<u8>, Space);

/// For each name, the socket on which its server is sent connections, or the end that was published.
pub struct Servers {
    sockets: BTreeMap<Key, OwnedFd>,
    names: BTreeMap<RawFd, Key>,
    /// Else a guest could park sockets here, with their buffers, past its limit on descriptors.
    most: Option<u64>,
}

fn key_in(space: Space, name: &[u8]) -> Result<Key> {
    if name.len() > MAX_PIPE_NAME { Err(Errno::NAMETOOLONG) } else { Ok((name.to_vec(), space)) }
}

fn key(name: &[u8], kind: PipeKind) -> Result<Key> {
    match kind {
        PipeKind::OneWay => Err(Errno::INVAL),
        PipeKind::Bytes => key_in(Space::ByteServers, name),
        PipeKind::Messages => key_in(Space::MessageServers, name),
    }
}

impl Servers {
    pub fn new(most: Option<u64>) -> Self {
        Self { sockets: BTreeMap::new(), names: BTreeMap::new(), most }
    }

    /// Keeps `socket` under a name, until it hangs up.
    fn keep(&mut self, events: &OwnedFd, key: Key, socket: OwnedFd) -> Result<()> {
        if let Some(holder) = self.sockets.get(&key)
            && !self.forget_if_closed(events, holder.as_raw_fd())
        {
            return Err(Errno::EXIST);
        }
        if self.most.is_some_and(|most| self.sockets.len() as u64 >= most) {
            return Err(Errno::NFILE);
        }
        super::watch(events, socket.as_fd(), EventFlags::HUP)?;
        self.names.insert(socket.as_raw_fd(), key.clone());
        self.sockets.insert(key, socket);
        Ok(())
    }

    pub fn serve(&mut self, events: &OwnedFd, name: &[u8], kind: PipeKind) -> Result<Reply> {
        let [ours, theirs] = channel::pair()?;
        // The buffer bounds the connections that can wait. The kernel cuts this down to its limit.
        sockopt::set_socket_send_buffer_size(&ours, 2 << 20)?;
        self.keep(events, key(name, kind)?, ours).map(|()| Reply::fd(theirs))
    }

    pub fn publish(&mut self, events: &OwnedFd, name: &[u8], end: &OwnedFd) -> Result<Reply> {
        sockopt::socket_type(end).map_err(|_| Errno::BADF)?;
        self.keep(events, key_in(Space::PublishedEnds, name)?, fcntl_dupfd_cloexec(end, 0)?).map(Reply::done)
    }

    pub fn published(&self, name: &[u8]) -> Result<Reply> {
        let end = self.sockets.get(&key_in(Space::PublishedEnds, name)?).filter(|end| !has_hung_up(end));
        fcntl_dupfd_cloexec(end.ok_or(Errno::NOENT)?, 0).map(Reply::fd)
    }

    pub fn connect(&self, name: &[u8], kind: PipeKind) -> Result<Reply> {
        let server = self.sockets.get(&key(name, kind)?).ok_or(Errno::NOENT)?;
        let [clients, servers] = if kind == PipeKind::Messages { channel::pair() } else { channel::byte_pair() }?;
        match channel::send(server, [&[0]], &[servers]) {
            Err(Errno::PIPE | Errno::CONNRESET) => Err(Errno::NOENT),
            result => result.map(|_| Reply::fd(clients)),
        }
    }

    /// Frees the name of the socket `fd` if its server is gone, and says whether it did.
    pub fn forget_if_closed(&mut self, events: &OwnedFd, fd: RawFd) -> bool {
        let is_closed = self.names.get(&fd).and_then(|key| self.sockets.get(key)).is_some_and(has_hung_up);
        if is_closed && let Some(socket) = self.names.remove(&fd).and_then(|key| self.sockets.remove(&key)) {
            // A child that has only just started may still hold a copy, which would keep it in the set.
            let _ = epoll::delete(events, socket);
        }
        is_closed
    }
}

/// `is_cut` says that the sender had more than `data`, which a message can't do without.
pub fn send(pipe: &OwnedFd, data: &[u8], handles: &[OwnedFd], is_cut: bool) -> Result<Reply> {
    if is_cut && sockopt::socket_type(pipe)? != SocketType::STREAM {
        return Err(Errno::MSGSIZE);
    }
    channel::send(pipe, [data], handles).map(|len| Reply::value(len as u64))
}

pub fn peek(pipe: &OwnedFd) -> Result<Reply> {
    let (capacity, (copy, writer)) = (pipe::fcntl_getpipe_size(pipe)?, pipe::pipe_with(PipeFlags::CLOEXEC)?);
    // A copy that can't be as large takes what fits.
    let _ = pipe::fcntl_setpipe_size(&writer, capacity);
    pipe::tee(pipe, writer, capacity, SpliceFlags::NONBLOCK).map(|_| Reply::fd(copy))
}

pub fn capacity(pipe: &OwnedFd, at_least: u64) -> Result<Reply> {
    if at_least > sockopt::socket_send_buffer_size(pipe)? as u64 {
        sockopt::set_socket_send_buffer_size(pipe, at_least.min(i32::MAX as u64) as usize)?;
    }
    sockopt::socket_send_buffer_size(pipe).map(|bytes| Reply::value(bytes as u64))
}

/// A server whose backlog is full gives `EAGAIN`.
pub fn connect_to_host(file: &OwnedFd) -> Result<Reply> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    net::connect(&socket, &SocketAddrUnix::new(super::policy::own_path(file))?)?;
    rustix::io::ioctl_fionbio(&socket, false).map(|()| Reply::fd(socket))
}
