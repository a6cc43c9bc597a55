//! Sockets. Each address family implements [`Socket`], and [`SocketFile`] makes a file of it.

mod blocking;
pub mod checkpoint;
mod file;
mod inet;
pub mod interfaces;
mod netlink;
mod options;
mod outside;
mod rtnetlink;
mod unix;

pub use file::SocketFile;
pub use netlink::NetlinkSocket;
pub use options::{DEFAULT_BUFFER, MAX_BUFFER};
pub use unix::Delivery;

use crate::errno::{Errno, Result, ensure};
use crate::file::File;
use crate::snapshot::{Restorer, Save, Saver, saved_by_serde};
use crate::syscall::linux_flags;
use crate::task::Task;
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use linux_raw_sys::net as linux;
use options::{Options, Setting};
use pal_abi::{Handle, Readiness, Sink, Source};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The longest backlog that `listen` takes: Linux's `somaxconn`.
pub const MAX_BACKLOG: u32 = 4096;
/// The most bytes of control data in a message: Linux's `optmem_max`.
pub const MAX_CONTROL: usize = 128 << 10;

linux_flags! {
    pub struct MessageFlags: u32 {
        MSG_OOB = linux::MSG_OOB,
        MSG_PEEK = linux::MSG_PEEK,
        MSG_CTRUNC = linux::MSG_CTRUNC,
        MSG_TRUNC = linux::MSG_TRUNC,
        MSG_DONTWAIT = linux::MSG_DONTWAIT,
        MSG_EOR = linux::MSG_EOR,
        MSG_WAITALL = linux::MSG_WAITALL,
        MSG_ERRQUEUE = linux::MSG_ERRQUEUE,
        MSG_NOSIGNAL = linux::MSG_NOSIGNAL,
        MSG_MORE = linux::MSG_MORE,
        MSG_WAITFORONE = 0x1_0000,
        MSG_FASTOPEN = 0x2000_0000,
        MSG_CMSG_CLOEXEC = linux::MSG_CMSG_CLOEXEC,
    }
}

/// What a socket carries. The numbers are Linux's `SOCK_*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Stream = linux::SOCK_STREAM as isize,
    Datagram = linux::SOCK_DGRAM as isize,
    Sequenced = linux::SOCK_SEQPACKET as isize,
}

saved_by_serde!(Kind);

/// `struct ucred`.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Serialize, Deserialize)]
pub struct Identity {
    pub pid: u32,
    pub user: u32,
    pub group: u32,
}

/// What travels beside the bytes of a message.
#[derive(Default)]
pub struct Control {
    pub files: Vec<Arc<File>>,
    pub sender: Option<Identity>,
    pub notes: Vec<Note>,
}

/// A control message of a protocol's own.
pub struct Note {
    pub level: u32,
    pub kind: u32,
    pub value: Vec<u8>,
}

/// What came with the bytes that were received.
#[derive(Default)]
pub struct Details {
    /// The sender's address; empty if it has none.
    pub from: Vec<u8>,
    pub control: Control,
    /// `MSG_TRUNC` and `MSG_CTRUNC`, for what was lost.
    pub flags: MessageFlags,
}

/// Bytes to send.
pub struct Outgoing<'a> {
    pub data: &'a [Source<'a>],
    /// Empty for the socket's peer.
    pub to: &'a [u8],
    pub control: &'a Control,
    pub flags: MessageFlags,
}

/// A socket of any family. An address is the bytes of a `struct sockaddr`, as the guest gave them.
pub trait Socket: core::any::Any + Send + Sync {
    /// Its `AF_*`.
    fn family(&self) -> u32;

    fn kind(&self) -> Kind;

    fn options(&self) -> &Options;

    /// The host's stream that has the socket's readiness and mode. It is the same for the socket's whole life.
    fn stream(&self) -> &Handle;

    /// See [`FileOps::outlet`](crate::file::FileOps::outlet).
    fn outlet(&self) -> Option<Arc<Handle>>;

    fn bind(&self, task: &Task, address: &[u8]) -> Result<()>;

    fn listen(&self, task: &Task, backlog: u32) -> Result<()>;

    /// Gives the next connection, and its peer's address.
    fn accept(&self, task: &Task) -> Result<(Box<dyn Socket>, Vec<u8>)>;

    fn connect(&self, task: &Task, address: &[u8]) -> Result<()>;

    fn shutdown(&self, directions: Readiness) -> Result<()>;

    fn address(&self) -> Result<Vec<u8>>;

    fn peer_address(&self) -> Result<Vec<u8>>;

    fn send(&self, task: &Task, message: Outgoing<'_>) -> Result<usize>;

    /// Without `details`, whatever comes with the bytes is dropped.
    fn receive(
        &self,
        task: &Task,
        to: &[Sink<'_>],
        flags: MessageFlags,
        details: Option<&mut Details>,
    ) -> Result<usize>;

    /// The number of bytes that a receive would give at once.
    fn unread(&self) -> Result<usize>;

    /// `SIOCATMARK`.
    fn is_at_urgent_byte(&self) -> Result<bool> {
        Err(Errno::ENOTTY)
    }

    /// Whether it serves this `SOL_SOCKET` option itself, though it is one of the common [`Options`].
    fn overrides_option(&self, _name: u32) -> bool {
        false
    }

    /// The value of an option that isn't one of the common [`Options`].
    fn option(&self, level: u32, name: u32) -> Result<Vec<u8>>;

    fn set_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()>;

    /// See [`FileOps::prepare_to_share`](crate::file::FileOps::prepare_to_share).
    fn prepare_to_share(&self) -> Result<()>;

    /// [`Save::save`], for the family's own type.
    fn save_socket(&self, out: &mut Saver) -> Result<()>;
}

impl Save for Box<dyn Socket> {
    fn save(&self, out: &mut Saver) -> Result<()> {
        out.put(&self.family()).and_then(|()| self.save_socket(out))
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        match input.take()? {
            linux::AF_UNIX => Ok(Box::new(input.restore::<unix::UnixSocket>()?)),
            linux::AF_INET | linux::AF_INET6 => Ok(Box::new(input.restore::<inet::InetSocket>()?)),
            linux::AF_NETLINK => Ok(Box::new(input.restore::<NetlinkSocket>()?)),
            _ => Err(Errno::EIO),
        }
    }
}

/// Linux's `SOCK_MAX`.
const KINDS: u32 = 11;

pub fn create(family: u32, kind: u32, protocol: u32) -> Result<Box<dyn Socket>> {
    ensure!(family < linux::AF_MAX, EAFNOSUPPORT);
    ensure!(kind < KINDS, EINVAL);
    Ok(match family {
        linux::AF_UNIX => Box::new(unix::UnixSocket::new(unix::kind_of(kind, protocol)?)?),
        linux::AF_INET | linux::AF_INET6 => Box::new(inet::InetSocket::new(family, kind, protocol)?),
        linux::AF_NETLINK => Box::new(NetlinkSocket::new(kind, protocol)?),
        _ => return Err(Errno::EAFNOSUPPORT),
    })
}

/// A socket that the caller gave as a standard stream. The host doesn't say of what sort, so it serves as a connected
/// Unix stream socket.
pub fn adopt(stream: Handle) -> Box<dyn Socket> {
    Box::new(unix::UnixSocket::adopt(stream))
}

pub fn create_pair(task: &Task, family: u32, kind: u32, protocol: u32) -> Result<[Box<dyn Socket>; 2]> {
    if family != linux::AF_UNIX || kind >= KINDS {
        return create(family, kind, protocol).and(Err(Errno::EOPNOTSUPP));
    }
    Ok(unix::UnixSocket::pair(task, unix::kind_of(kind, protocol)?)?.map(|socket| Box::new(socket) as _))
}
