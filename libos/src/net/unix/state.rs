//! What `bind`, `listen` and `connect` make of a socket, in every process that has it.

use super::address::Card;
use super::pipe;
use crate::errno::{Errno, Result};
use crate::host::{self, pal};
use crate::net::{Identity, Kind};
use crate::snapshot::{Restorer, Save, Saver, saved_by_serde, saved_fields, stream};
use crate::sync::Mutex;
use crate::time::SECOND;
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use once_cell::race::OnceBox;
use pal_abi::{Clock, Deadline, Error, Handle, Readiness, Transfer, TransferFlags, Wait, WaitItem};
use serde::{Deserialize, Serialize};

/// How long a locker may stay empty before its last user is taken for dead.
const LOCKER_PATIENCE: u64 = 5 * SECOND;
/// More than the encoding of any [`State`].
const MAX_ENCODING: usize = 1024;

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

    /// Whether it has become what it was made for, so that each process can keep a copy.
    fn is_settled(&self, kind: Kind) -> bool {
        self.phase != Phase::Idle || kind == Kind::Datagram && !self.own.name.is_empty()
    }
}

/// A pipe with one message in it: the state of a socket that several processes have, and that any of them may yet
/// bind or connect. Taking the message out locks the state.
struct Locker {
    input: Handle,
    output: Handle,
}

saved_fields!(Locker { input, output });

impl Locker {
    fn put(&self, state: &State) -> Result<()> {
        let mut saved = Saver::default();
        state.save(&mut saved)?;
        Ok(stream::try_write(&self.input, &saved.bytes, &saved.handles).map(drop)?)
    }

    fn take(&self) -> Result<State> {
        let (mut encoding, mut handles) = ([0; MAX_ENCODING], [Handle::NONE; 3]);
        let deadline = Deadline::monotonic(host::now(Clock::Monotonic) + LOCKER_PATIENCE);
        let (how, to) = (Transfer::next(TransferFlags::NO_WAIT), [encoding.as_mut_slice().into()]);
        while let Err(error) = pal().rpc_recv_handle(&self.output, &how, to[..].into(), (&mut handles[..]).into()) {
            if error != Error::WouldBlock {
                return Err(error.into());
            }
            let (event, wait) =
                (pal().stream_get_event(&self.output, Readiness::READ)?, Wait { deadline, interruptible: false });
            pal().objects_wait_any((&mut [WaitItem::new(&event)][..]).into(), &wait).map_err(|_| Errno::EIO)?;
        }
        Restorer::new(encoding.into(), handles.into_iter().filter_map(Handle::into_option).collect()).restore()
    }
}

enum Place {
    Here(Box<State>),
    Locker(Locker),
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

    /// Runs `change`, which must not wait, as the only user of the state.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut place = self.place.lock();
        match &mut *place {
            Place::Here(state) => change(state),
            Place::Locker(locker) => {
                let mut state = locker.take()?;
                let outcome = change(&mut state);
                locker.put(&state)?;
                if state.is_settled(self.kind) {
                    *place = Place::Here(state.into());
                }
                outcome
            }
        }
    }

    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> Result<T> {
        self.update(|state| Ok(look(state)))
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
            let [input, output] = pipe(Kind::Sequenced)?;
            let locker = Locker { input, output };
            locker.put(state)?;
            *place = Place::Locker(locker);
        }
        Ok(())
    }
}
