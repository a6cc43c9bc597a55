//! Sockets of every family, in a checkpoint. Options are read and set as a guest would.

use super::inet::InetSocket;
use super::unix::UnixSocket;
use super::unix::checkpoint::Connections;
use super::{NetlinkSocket, Socket, SocketFile};
use crate::checkpoint::{Files, Outcome, Problem, Saving};
use crate::errno::{Errno, Result};
use crate::file::File;
use crate::host::{self, pal};
use crate::task::Task;
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::any::Any;
use linux_raw_sys::net::*;
use pal_abi::{Change, Error, Handle, Transfer, TransferFlags};
use stored::SocketState;

const COMMON_OPTIONS: [u32; 15] = [
    SO_REUSEADDR,
    SO_REUSEPORT,
    SO_KEEPALIVE,
    SO_BROADCAST,
    SO_OOBINLINE,
    SO_DONTROUTE,
    SO_NO_CHECK,
    SO_PASSCRED,
    SO_SNDBUF,
    SO_RCVBUF,
    SO_RCVLOWAT,
    SO_PRIORITY,
    SO_LINGER,
    SO_RCVTIMEO_OLD,
    SO_SNDTIMEO_OLD,
];

/// The options in which `socket` differs from a new one.
fn save_options(socket: &dyn Socket) -> Result<Vec<(u32, u32, Vec<u8>)>> {
    let new = super::create(socket.family(), socket.kind() as u32, 0)?;
    let is_inet = matches!(socket.family(), AF_INET | AF_INET6);
    let names = COMMON_OPTIONS
        .map(|name| (SOL_SOCKET, name))
        .into_iter()
        .chain(super::inet::settable_options().filter(|_| is_inet));
    let differing = names.filter_map(|(level, name)| {
        let value = socket.any_option(level, name).ok()?;
        (new.any_option(level, name).ok()? != value).then_some((level, name, value))
    });
    Ok(differing.collect())
}

pub(super) fn restore_options(socket: &dyn Socket, record: &stored::Socket) -> Result<()> {
    record.options.iter().try_for_each(|(level, name, value)| match (*level, *name) {
        // Linux gives twice what it was asked for.
        (SOL_SOCKET, SO_SNDBUF | SO_RCVBUF) => {
            socket.set_any_option(*level, *name, &(super::options::parse::<u32>(value)? / 2).to_ne_bytes())
        }
        _ => socket.set_any_option(*level, *name, value),
    })
}

pub(super) fn save(socket: &dyn Socket, owner: (u32, u32), saving: &mut Saving<'_>) -> Outcome<stored::Socket> {
    let any: &dyn Any = socket;
    let state = if let Some(unix) = any.downcast_ref::<UnixSocket>() {
        SocketState::Unix(Box::new(unix.to_stored(saving)?))
    } else if let Some(inet) = any.downcast_ref::<InetSocket>() {
        inet.to_stored()?
    } else {
        let mut messages = Vec::new();
        let peeker = Peeker::new(socket.stream());
        while let Some((message, _)) = peeker.message_at(messages.iter().map(Vec::len).sum())? {
            messages.push(message);
        }
        SocketState::Netlink(socket.address()?, messages)
    };
    let options = if matches!(state, SocketState::Severed(_)) { Vec::new() } else { save_options(socket)? };
    Ok(stored::Socket { family: socket.family(), kind: socket.kind() as u32, owner, options, state })
}

/// Reads anywhere in what waits at a two-way pipe, and takes nothing.
pub(super) struct Peeker<'a> {
    stream: &'a Handle,
    has_moved: core::cell::Cell<bool>,
}

impl<'a> Peeker<'a> {
    pub fn new(stream: &'a Handle) -> Self {
        Self { stream, has_moved: false.into() }
    }

    /// Gives the number of bytes, and the handle that they came with.
    pub fn peek(&self, offset: usize, buffer: &mut [u8], flags: TransferFlags) -> Result<(usize, Option<Handle>)> {
        if offset > 0 || self.has_moved.get() {
            self.has_moved.set(true);
            host::change(self.stream, &Change::PeekFrom(Some(offset as u32)))?;
        }
        let (how, mut handles) = (Transfer::next(TransferFlags::PEEK | TransferFlags::NO_WAIT | flags), [Handle::NONE]);
        let len = match pal().rpc_recv_handle(
            self.stream,
            &how,
            [(&mut *buffer).into()][..].into(),
            (&mut handles[..]).into(),
        ) {
            Err(Error::WouldBlock) => 0,
            // That the peer went with bytes unread is told once, and before what it sent.
            Err(Error::Reset) => return self.peek(offset, buffer, flags),
            received => received?.bytes,
        };
        let [handle] = handles;
        Ok((len, handle.into_option()))
    }

    /// `None` after the last. No message of the libOS's is empty.
    pub fn message_at(&self, offset: usize) -> Result<Option<(Vec<u8>, Option<Handle>)>> {
        let mut message = vec![0; self.peek(offset, &mut [], TransferFlags::WHOLE_LENGTH)?.0];
        if message.is_empty() {
            return Ok(None);
        }
        let (len, handle) = self.peek(offset, &mut message, TransferFlags::empty())?;
        if len == message.len() { Ok(Some((message, handle))) } else { Err(Errno::EIO) }
    }
}

impl Drop for Peeker<'_> {
    fn drop(&mut self) {
        if self.has_moved.get() {
            let _ = host::change(self.stream, &Change::PeekFrom(None));
        }
    }
}

/// The sockets that are being restored.
#[derive(Default)]
pub struct Sockets<'a>(Connections<'a>);

impl<'a> Sockets<'a> {
    pub fn open(&mut self, task: &Task, record: &'a stored::Socket) -> Outcome<Arc<File>> {
        let socket: Box<dyn Socket> = match &record.state {
            SocketState::Unix(state) => Box::new(self.0.open(task, record, state)?),
            SocketState::Inet { .. } | SocketState::Severed(_) => Box::new(InetSocket::from_stored(task, record)?),
            SocketState::Netlink(address, messages) => {
                let socket = NetlinkSocket::new(SOCK_RAW, 0)?;
                // Port 0 would be chosen now.
                if address.get(4..8).ok_or_else(Problem::malformed)? != [0; 4] {
                    socket.bind(task, address)?;
                }
                messages.iter().for_each(|message| socket.post(message));
                restore_options(&socket, record).map(|()| Box::new(socket))?
            }
        };
        let file = SocketFile::owned_by(socket, record.owner);
        if matches!(record.state, SocketState::Unix(_)) {
            self.0.opened.push(file.clone());
        }
        Ok(file)
    }

    /// This comes last, since any file may be in flight.
    pub fn fill_queues(self, files: &Files) -> Outcome<()> {
        self.0.fill_queues(files)
    }
}
