//! Unix sockets, on the host's two-way pipes. docs/sockets.md has the design.
//!
//! A socket is born as a pipe. It keeps the *near* end for life, and reads and polls only that. The *far* end goes
//! to whoever may write to it: the listener that it connects to, or the host's table of names.
//!
//! No lock is taken while another is held.

mod address;
mod bytes;
pub mod checkpoint;
mod connection;
mod courier;
mod envelope;
mod locker;
mod messages;
mod names;
mod state;

pub use courier::Delivery;

use super::options::{Options, number};
use super::{Details, Identity, Kind, MessageFlags, Outgoing, Socket};
use crate::errno::{Errno, Result, ensure};
use crate::host::{self, pal};
use crate::snapshot::{Save, Saver, saved_fields};
use crate::sync::Mutex;
use crate::task::Task;
use crate::unique;
use address::{Card, Name};
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use linux_raw_sys::net::*;
use pal_abi::{Change, Handle, Opened, PipeKind, Query, Readiness, Sink, Uri};
use state::{Phase, SharedState, State};
use zerocopy::IntoBytes;

pub struct UnixSocket {
    kind: Kind,
    near: Arc<Handle>,
    state: SharedState,
    options: Arc<Options>,
    /// Of one of a pair: the other's options, as far as this picoprocess knows them.
    twin_options: Option<Arc<Options>>,
    /// The last socket that a datagram was addressed to.
    recent: Mutex<Option<Arc<messages::Addressee>>>,
}

saved_fields!(UnixSocket { kind, near, state, options, twin_options } skip { recent });

pub fn kind_of(kind: u32, protocol: u32) -> Result<Kind> {
    ensure!(matches!(protocol, 0 | AF_UNIX), EPROTONOSUPPORT);
    match kind {
        SOCK_STREAM => Ok(Kind::Stream),
        SOCK_DGRAM | SOCK_RAW => Ok(Kind::Datagram),
        SOCK_SEQPACKET => Ok(Kind::Sequenced),
        _ => Err(Errno::ESOCKTNOSUPPORT),
    }
}

pub fn path_of(address: &[u8]) -> Option<Vec<u8>> {
    Name::parse(address).ok()?.path().map(Vec::from)
}

fn pipe(kind: Kind) -> Result<[Handle; 2]> {
    let kind = if kind == Kind::Stream { PipeKind::Bytes } else { PipeKind::Messages };
    let Opened { stream, peer } = pal().stream_open(&Uri::PipePair(kind))?;
    Ok([stream, peer])
}

/// Who the task is to the other end of a connection.
fn effective_identity(task: &Task) -> Identity {
    Identity { pid: task.process.pid, user: task.credentials.user.effective, group: task.credentials.group.effective }
}

/// Who the task is to the receiver of a message.
fn real_identity(task: &Task) -> Identity {
    Identity { pid: task.process.pid, user: task.credentials.user.real, group: task.credentials.group.real }
}

impl UnixSocket {
    pub fn new(kind: Kind) -> Result<Self> {
        let [near, far] = pipe(kind)?;
        Ok(Self::with(kind, near, State { far: Some(far.into()), ..State::default() }))
    }

    pub fn adopt(near: Handle) -> Self {
        Self::with(Kind::Stream, near, State { phase: Phase::Connected, ..State::default() })
    }

    /// A connection to a server of the host's, which is at `address`.
    pub fn to_host(near: Handle, address: &[u8], options: &Options) -> Result<Self> {
        let peer = Card { name: Name::parse(address)?, ..Card::default() };
        let socket = Self::with(Kind::Stream, near, State { phase: Phase::Connected, peer, ..State::default() });
        Ok(Self { options: options.clone().into(), ..socket })
    }

    pub fn pair(task: &Task, kind: Kind) -> Result<[Self; 2]> {
        let link = unique::number().to_ne_bytes();
        let card = Card { identity: effective_identity(task), link, ..Card::default() };
        let connected = State { phase: Phase::Connected, peer: card, own: card, ..State::default() };
        let [mut first, mut second] = if kind == Kind::Datagram {
            let ([first, first_far], [second, second_far]) = (pipe(kind)?, pipe(kind)?);
            let (first_far, second_far) = (Some(Arc::new(first_far)), Some(Arc::new(second_far)));
            let state = State { far: first_far.clone(), destination: second_far.clone(), ..connected.clone() };
            let twin_state = State { far: second_far, destination: first_far, ..connected };
            [Self::with(kind, first, state), Self::with(kind, second, twin_state)]
        } else {
            pipe(kind)?.map(|near| Self::with(kind, near, connected.clone()))
        };
        (first.twin_options, second.twin_options) = (Some(second.options.clone()), Some(first.options.clone()));
        Ok([first, second])
    }

    fn with(kind: Kind, near: Handle, state: State) -> Self {
        Self::sharing(kind, near.into(), state)
    }

    fn sharing(kind: Kind, near: Arc<Handle>, state: State) -> Self {
        let state = SharedState::new(kind, state);
        Self { kind, near, state, options: Arc::default(), twin_options: None, recent: Mutex::default() }
    }

    fn card(&self, identity: Identity, name: Name) -> Card {
        Card { identity, name, wants_senders: self.options.is_on(SO_PASSCRED).into(), link: [0; 8] }
    }
}

impl Socket for UnixSocket {
    fn family(&self) -> u32 {
        AF_UNIX
    }

    fn kind(&self) -> Kind {
        self.kind
    }

    fn options(&self) -> &Options {
        &self.options
    }

    fn stream(&self) -> &Handle {
        &self.near
    }

    fn outlet(&self) -> Option<Arc<Handle>> {
        let destination = || self.state.read(|state| state.destination.clone()).ok().flatten();
        (self.kind == Kind::Datagram).then(|| destination().unwrap_or_else(|| self.near.clone()))
    }

    fn bind(&self, task: &Task, address: &[u8]) -> Result<()> {
        match Name::parse(address)? {
            name if name.is_empty() => self.bind_automatically(),
            name => self.bind_to(task, name),
        }
    }

    fn listen(&self, task: &Task, backlog: u32) -> Result<()> {
        ensure!(self.kind != Kind::Datagram, EOPNOTSUPP);
        self.start_listening(task, backlog)
    }

    fn accept(&self, task: &Task) -> Result<(Box<dyn Socket>, Vec<u8>)> {
        ensure!(self.kind != Kind::Datagram, EOPNOTSUPP);
        let (socket, name) = self.next_connection(task)?;
        Ok((Box::new(socket), name.to_address()))
    }

    fn connect(&self, task: &Task, address: &[u8]) -> Result<()> {
        if self.kind == Kind::Datagram && address.starts_with((AF_UNSPEC as u16).as_bytes()) {
            return self.disconnect();
        }
        let name = Name::parse(address)?;
        ensure!(!name.is_empty(), EINVAL);
        self.bind_if_passing_senders()?;
        if self.kind == Kind::Datagram { self.aim_at(task, name) } else { self.connect_to(task, name) }
    }

    fn shutdown(&self, mut directions: Readiness) -> Result<()> {
        if self.kind == Kind::Datagram {
            // Its messages don't leave by the near end.
            self.state.update(|state| {
                state.has_stopped_sending |= directions.contains(Readiness::WRITE);
                Ok(())
            })?;
            directions -= Readiness::WRITE;
        }
        if directions.is_empty() { Ok(()) } else { host::change(&self.near, &Change::Shutdown(directions)).map(drop) }
    }

    fn address(&self) -> Result<Vec<u8>> {
        self.state.read(|state| state.own.name.to_address())
    }

    fn peer_address(&self) -> Result<Vec<u8>> {
        let address = self.state.read(|state| (state.phase == Phase::Connected).then(|| state.peer.name.to_address()));
        address?.ok_or(Errno::ENOTCONN)
    }

    fn send(&self, task: &Task, message: Outgoing<'_>) -> Result<usize> {
        ensure!(!message.flags.contains(MessageFlags::MSG_OOB), EOPNOTSUPP);
        match self.kind {
            Kind::Stream => self.send_bytes(task, message),
            Kind::Sequenced => self.send_in_sequence(task, message),
            Kind::Datagram => self.send_datagram(task, message),
        }
    }

    fn receive(
        &self,
        task: &Task,
        to: &[Sink<'_>],
        flags: MessageFlags,
        details: Option<&mut Details>,
    ) -> Result<usize> {
        ensure!(!flags.contains(MessageFlags::MSG_OOB), EOPNOTSUPP);
        if self.kind == Kind::Stream {
            self.receive_bytes(task, to, flags, details)
        } else {
            self.receive_message(task, to, flags, details)
        }
    }

    fn unread(&self) -> Result<usize> {
        ensure!(self.state.phase()? != Phase::Listening, EINVAL);
        if self.kind == Kind::Stream {
            Ok(host::query(&self.near, Query::Unread)? as usize)
        } else {
            self.next_length()
        }
    }

    fn option(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        ensure!(level == SOL_SOCKET, EOPNOTSUPP);
        match name {
            // A connection is made at once, so no error is ever left to collect.
            SO_PROTOCOL | SO_ERROR | SO_REUSEPORT => Ok(number(0u32)),
            SO_ACCEPTCONN => Ok(number(self.state.phase()? == Phase::Listening)),
            SO_PEERCRED => self.state.read(|state| state.peer_identity().as_bytes().into()),
            _ => Err(Errno::ENOPROTOOPT),
        }
    }

    fn set_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()> {
        ensure!(level == SOL_SOCKET, EOPNOTSUPP);
        ensure!(name == SO_REUSEPORT, ENOPROTOOPT);
        ensure!(value.starts_with(0u32.as_bytes()), EOPNOTSUPP);
        Ok(())
    }

    fn prepare_to_share(&self) -> Result<()> {
        self.state.prepare_to_share()
    }

    fn save_socket(&self, out: &mut Saver) -> Result<()> {
        self.save(out)
    }
}
