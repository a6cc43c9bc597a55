//! What `bind`, `listen` and `connect` make of a socket, in every process that has it.

use super::address::Card;
use super::locker::Locker;
use crate::errno::Result;
use crate::net::{Identity, Kind};
use crate::snapshot::{Restorer, Save, Saver, saved_by_serde, saved_fields};
use crate::sync::Mutex;
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use once_cell::race::OnceBox;
use pal_abi::Handle;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Idle,
    Listening,
    Connected,
}

#[derive(Clone, Default)]
pub struct State {
    pub phase: Phase,
    pub own: Card,
    pub peer: Card,
    /// What its name is to the host.
    pub key: Vec<u8>,
    pub has_stopped_sending: bool,
    /// Until it is given away.
    pub far: Option<Arc<Handle>>,
    /// Keeps its name from going to another socket.
    pub claim: Option<Arc<Handle>>,
    /// Of a connected datagram socket: its peer's far end.
    pub destination: Option<Arc<Handle>>,
}

saved_by_serde!(Phase);
saved_fields!(State { phase, own, peer, key, has_stopped_sending, far, claim, destination });

impl State {
    /// `SO_PEERCRED`.
    pub fn peer_identity(&self) -> Identity {
        match self.phase {
            Phase::Listening => self.own.identity,
            _ if self.peer.identity.pid != 0 => self.peer.identity,
            _ => Identity { pid: 0, user: u32::MAX, group: u32::MAX },
        }
    }

    pub fn without_handles(&self) -> Self {
        Self { far: None, claim: None, destination: None, ..self.clone() }
    }

    /// Whether it has become what it was made for, so that each process can keep a copy.
    fn is_settled(&self, kind: Kind) -> bool {
        self.phase != Phase::Idle || kind == Kind::Datagram && !self.own.name.is_empty()
    }
}

enum Place {
    Here(Box<State>),
    Locker(Box<Locker>),
}

impl Save for Place {
    fn save(&self, out: &mut Saver) -> Result<()> {
        match self {
            Self::Here(state) => out.put(&false).and_then(|()| state.save(out)),
            Self::Locker(locker) => out.put(&true).and_then(|()| locker.save(out)),
        }
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        if input.take()? { input.restore().map(Self::Locker) } else { input.restore().map(Self::Here) }
    }
}

/// What the two ends of a connection said of themselves.
pub struct Cards {
    pub own: Card,
    pub peer: Card,
}

pub struct SharedState {
    kind: Kind,
    place: Mutex<Place>,
    /// Set once it is known to be connected, so that transfers take no lock.
    cards: OnceBox<Cards>,
}

saved_fields!(SharedState { kind, place } skip { cards });

impl SharedState {
    pub fn new(kind: Kind, state: State) -> Self {
        Self { kind, place: Mutex::new(Place::Here(state.into())), cards: OnceBox::new() }
    }

    /// Runs `change` as the only writer of the state. It must not wait, nor change anything if it fails.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut place = self.place.lock();
        match &mut *place {
            Place::Here(state) => change(state),
            Place::Locker(locker) => {
                let (outcome, state) = locker.update(change)?;
                self.keep_if_settled(&mut place, state);
                Ok(outcome)
            }
        }
    }

    /// Until the socket is settled, `look` may find no handles.
    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> Result<T> {
        let mut place = self.place.lock();
        match &mut *place {
            Place::Here(state) => Ok(look(state)),
            Place::Locker(locker) => {
                if let Some(state) = locker.known()? {
                    return Ok(look(state));
                }
                let state = locker.load()?;
                let seen = look(&state);
                self.keep_if_settled(&mut place, state);
                Ok(seen)
            }
        }
    }

    fn keep_if_settled(&self, place: &mut Place, state: State) {
        if state.is_settled(self.kind) {
            *place = Place::Here(state.into());
        }
    }

    pub fn phase(&self) -> Result<Phase> {
        self.read(|state| state.phase)
    }

    /// For the kinds whose connections are for good. `None` if it has none.
    #[inline]
    pub fn connection(&self) -> Result<Option<&Cards>> {
        if self.cards.get().is_none()
            && let (Phase::Connected, own, peer) = self.read(|state| (state.phase, state.own, state.peer))?
        {
            self.cards.get_or_init(|| Box::new(Cards { own, peer }));
        }
        Ok(self.cards.get())
    }

    pub fn prepare_to_share(&self) -> Result<()> {
        let mut place = self.place.lock();
        if let Place::Here(state) = &*place
            && !state.is_settled(self.kind)
        {
            *place = Place::Locker(Locker::new(state)?.into());
        }
        Ok(())
    }
}
