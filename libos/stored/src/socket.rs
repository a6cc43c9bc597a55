//! Sockets.

use crate::{Bytes, FileId, Pid};
use alloc::boxed::Box;
use alloc::vec::Vec;

records! {
    pub struct Socket {
        /// Its `AF_*`.
        pub family: u32,
        /// Its `SOCK_*`.
        pub kind: u32,
        /// The user and group that made it.
        pub owner: (u32, u32),
        /// The level, name and value of each option that isn't a new socket's, as `getsockopt` gives it.
        pub options: Vec<(u32, u32, Bytes)>,
        pub state: SocketState,
    }

    /// An address is the bytes of a `struct sockaddr`.
    pub enum SocketState {
        /// TCP with no connection yet, or UDP.
        Inet { own: Option<Bytes>, peer: Option<Bytes>, is_listening: bool },
        /// TCP that has or had a connection, from this address.
        Severed(Bytes),
        Unix(Box<UnixSocket>),
        /// With its address, and the messages that wait.
        Netlink(Bytes, Vec<Bytes>),
    }

    pub struct UnixSocket {
        pub phase: Phase,
        pub own: Endpoint,
        pub peer: Endpoint,
        pub claim: Claim,
        /// The two ends of a connection have the same, unless it is 0. A datagram socket has one of its own.
        pub link: u64,
        /// The link of the socket that a datagram socket is connected to.
        pub destination: Option<u64>,
        /// For a datagram socket. Any other is told by its peer's `is_at_end`.
        pub has_stopped_sending: bool,
        /// Nothing will come after `queue`.
        pub is_at_end: bool,
        pub queue: Vec<Message>,
    }

    #[derive(Copy)]
    pub enum Phase {
        Idle,
        Listening,
        Connected,
    }

    /// What makes a socket's name its own.
    pub enum Claim {
        Nothing,
        Abstract,
        /// The present path of its file.
        File(Bytes),
        /// Its file is gone.
        Lost,
    }

    pub struct Endpoint {
        /// The text of `sun_path`.
        pub name: Bytes,
        pub pid: Pid,
        pub user: u32,
        pub group: u32,
        /// Its `SO_PASSCRED`.
        pub wants_senders: bool,
    }

    /// At a listener, this is a connection that waits, and its one file is the socket that `accept` will give.
    pub struct Message {
        pub sender: Option<Endpoint>,
        pub bytes: Bytes,
        pub files: Vec<FileId>,
    }
}
