//! Binding, listening and connecting.
//!
//! A request for a connection is the client's [`Card`], written to the listener with the client's far end attached.
//! That end becomes the near end of the accepted socket.

use super::address::{Card, Name};
use super::state::{Phase, State};
use super::{UnixSocket, effective_identity, names};
use crate::errno::{Errno, Result, ensure};
use crate::host::{self, pal};
use crate::net::blocking::Blocking;
use crate::net::{DEFAULT_BUFFER, Kind, MessageFlags};
use crate::task::Task;
use alloc::vec::Vec;
use linux_raw_sys::net::SO_PASSCRED;
use pal_abi::{Change, Error, Handle, TransferFlags};
use zerocopy::IntoBytes;

/// The capacity to set aside for each waiting connection, with what a host may add to so small a write.
const REQUEST_ROOM: u32 = 1024;
/// How many automatic names are tried before the sandbox is taken to have none left.
const AUTOMATIC_ATTEMPTS: usize = 1000;

impl UnixSocket {
    pub(super) fn bind_to(&self, task: &Task, name: Name) -> Result<()> {
        if self.state.read(|state| !state.own.name.is_empty())? {
            // Linux makes the file first, and so finds it taken first.
            let is_taken = name.path().is_some() && names::key_of(task, name).is_ok();
            return Err(if is_taken { Errno::EADDRINUSE } else { Errno::EINVAL });
        }
        let claim = names::claim(task, self.kind, name)?;
        self.state.update(|state| self.take_name(state, name, claim))
    }

    /// Gives the socket an abstract name, unless it has a name.
    pub(super) fn bind_automatically(&self) -> Result<()> {
        if self.state.read(|state| !state.own.name.is_empty())? {
            return Ok(());
        }
        self.state.update(|state| {
            if !state.own.name.is_empty() {
                return Ok(());
            }
            for _ in 0..AUTOMATIC_ATTEMPTS {
                let mut number = 0u32;
                host::random_bytes(number.as_mut_bytes());
                let name = Name::automatic(number);
                match names::claim_abstract(self.kind, name) {
                    Err(Errno::EADDRINUSE) => {}
                    claim => return self.take_name(state, name, claim?),
                }
            }
            Err(Errno::ENOSPC)
        })
    }

    /// unix(7): with `SO_PASSCRED`, a socket gets a name before others hear from it.
    pub(super) fn bind_if_passing_senders(&self) -> Result<()> {
        if self.options.is_on(SO_PASSCRED) { self.bind_automatically() } else { Ok(()) }
    }

    fn take_name(&self, state: &mut State, name: Name, (key, claim): (Vec<u8>, Handle)) -> Result<()> {
        ensure!(state.own.name.is_empty(), EINVAL);
        if self.kind == Kind::Datagram {
            self.publish(state, &key, Card { name, ..Card::default() })?;
        }
        (state.own.name, state.key, state.claim) = (name, key, Some(claim.into()));
        Ok(())
    }

    pub(super) fn publish(&self, state: &mut State, key: &[u8], card: Card) -> Result<()> {
        names::publish(self.kind, key, [&self.near, state.far.as_deref().ok_or(Errno::EINVAL)?], card)?;
        state.far = None;
        Ok(())
    }

    pub(super) fn start_listening(&self, task: &Task, backlog: u32) -> Result<()> {
        self.state.update(|state| {
            if state.phase == Phase::Listening {
                return Ok(());
            }
            ensure!(state.phase == Phase::Idle && !state.own.name.is_empty(), EINVAL);
            if let Some(far) = state.far.as_ref().filter(|_| backlog * REQUEST_ROOM > DEFAULT_BUFFER) {
                host::change(far, &Change::Capacity((backlog * REQUEST_ROOM).into()))?;
            }
            let card = self.card(effective_identity(task), state.own.name);
            self.publish(state, &state.key.clone(), card)?;
            (state.phase, state.own) = (Phase::Listening, card);
            Ok(())
        })
    }

    pub(super) fn connect_to(&self, task: &Task, name: Name) -> Result<()> {
        let listener = names::reach(self.kind, &names::key_of(task, name)?)?;
        let peer = names::card_at(&listener)?;
        let request = |state: &mut State| {
            ensure!(state.phase != Phase::Connected, EISCONN);
            let far = state.far.as_deref().ok_or(Errno::EINVAL)?;
            let link = crate::unique::number().to_ne_bytes();
            let own = Card { link, ..self.card(effective_identity(task), state.own.name) };
            match pal().rpc_send_handle(&listener, own.as_bytes().into(), [far][..].into()) {
                Err(Error::BrokenPipe | Error::Reset) => return Err(Errno::ECONNREFUSED),
                outcome => outcome?,
            };
            (state.phase, state.own, state.peer, state.far) = (Phase::Connected, own, peer, None);
            Ok(())
        };
        Blocking::to_send(task, self, MessageFlags::empty()).retry(&listener, || self.state.update(request))
    }

    pub(super) fn next_connection(&self, task: &Task) -> Result<(Self, Name)> {
        let (phase, own) = self.state.read(|state| (state.phase, state.own))?;
        ensure!(phase == Phase::Listening, EINVAL);
        let (mut peer, mut near) = (Card::default(), [Handle::NONE]);
        let blocking = Blocking::to_receive(task, self, MessageFlags::empty());
        let received = blocking.transfer(&self.near, TransferFlags::empty(), |how| {
            pal().rpc_recv_handle(&self.near, how, [peer.as_mut_bytes().into()][..].into(), (&mut near[..]).into())
        });
        // The stream ends, or is reset, when the listener is shut down.
        ensure!(received != Err(Errno::ECONNRESET), EINVAL);
        let received = received?;
        ensure!(received.bytes == size_of::<Card>(), EINVAL);
        ensure!(received.handles == 1, EMFILE);
        let [near] = near;
        let socket = Self::with(self.kind, near, State { phase: Phase::Connected, own, peer, ..State::default() });
        socket.options.switch(SO_PASSCRED, self.options.is_on(SO_PASSCRED));
        Ok((socket, peer.name))
    }

    /// `connect`, for a datagram socket.
    pub(super) fn aim_at(&self, task: &Task, name: Name) -> Result<()> {
        let far = names::reach(self.kind, &names::key_of(task, name)?)?;
        let name = names::card_at(&far)?.name;
        self.state.update(|state| {
            (state.phase, state.peer.name, state.destination) = (Phase::Connected, name, Some(far.into()));
            Ok(())
        })
    }

    pub(super) fn disconnect(&self) -> Result<()> {
        self.state.update(|state| {
            (state.phase, state.destination) = (Phase::Idle, None);
            Ok(())
        })
    }
}
