//! Four words that stay shared after `fork`, for what the host can't share: an offset, flags, a counter.
//!
//! A cell lives in this picoprocess until another is to get it. From then on PID 1 keeps it, for as long as any
//! picoprocess holds it.

use crate::coordination::{self, with_member};
use crate::errno::Result;
use crate::host;
use crate::snapshot::saved_by_serde;
use crate::sync::Mutex;
use crate::task::{Task, WaitQueue};
use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use libos_protocol::Call;
use libos_protocol::ipc::{CellId, CellState, Request};
use pal_abi::Readiness;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use libos_protocol::ipc::Value;

/// Says which events a change from the first value to the second is.
pub type Edges = fn(&Value, &Value) -> Readiness;

/// How a file polls once its cell is lost: ready, for its error.
pub const LOST: Readiness = Readiness::READ.union(Readiness::WRITE).union(Readiness::ERROR);

/// Clones are the same cell.
#[derive(Clone)]
pub struct Cell(Arc<Inner>);

struct Inner {
    place: Mutex<Place>,
    watch: Mutex<Option<Edges>>,
    changes: WaitQueue,
}

#[derive(Clone, Copy)]
enum Place {
    Here(Value),
    Leader(CellId),
}

/// The cells of this picoprocess that PID 1 keeps.
static SHARED: Mutex<BTreeMap<CellId, Weak<Inner>>> = Mutex::new(BTreeMap::new());

impl Cell {
    pub fn new(value: Value) -> Self {
        Self::at(Place::Here(value))
    }

    fn at(place: Place) -> Self {
        Self(Arc::new(Inner { place: Mutex::new(place), watch: Mutex::new(None), changes: WaitQueue::default() }))
    }

    /// Hands the cell to PID 1, unless that has it, and gives its name there. It doesn't wait.
    pub fn share(&self) -> CellId {
        let mut place = self.0.place.lock();
        let value = match *place {
            Place::Here(value) => value,
            Place::Leader(id) => return id,
        };
        let mut name = [0; 8];
        host::random_bytes(&mut name);
        let id = CellId(u64::from_ne_bytes(name));
        SHARED.lock().insert(id, Arc::downgrade(&self.0));
        let is_watched = self.0.watch.lock().is_some();
        with_member(|member| {
            member.hold_cell(id, CellState::new(value));
            is_watched.then(|| member.watch_cell(id));
        });
        *place = Place::Leader(id);
        id
    }

    /// Its name with PID 1, if that has it.
    pub fn name(&self) -> Option<CellId> {
        if let Place::Leader(id) = *self.0.place.lock() { Some(id) } else { None }
    }

    /// The value as this picoprocess last knew it. It doesn't wait.
    pub fn last_known(&self) -> Value {
        let place = *self.0.place.lock();
        match place {
            Place::Here(value) => value,
            Place::Leader(id) => last_state(id).value,
        }
    }

    /// Whether its value has died with PID 1. Reading or changing it then gives `EIO`.
    pub fn is_lost(&self) -> bool {
        let place = *self.0.place.lock();
        matches!(place, Place::Leader(id) if last_state(id).is_lost())
    }

    /// The present value.
    pub fn get(&self, task: &Task) -> Result<Value> {
        let place = *self.0.place.lock();
        if let Place::Leader(id) = place {
            super::ask::<bool>(task, Request::Swap(id, last_state(id).version, None))?;
        }
        Ok(self.last_known())
    }

    /// Changes the value in one step, unless `change` fails. It runs again if another process got in between, and
    /// may run under a lock, so it mustn't sleep.
    pub fn update<T>(&self, task: &Task, mut change: impl FnMut(&mut Value) -> Result<T>) -> Result<T> {
        let mut attempt = |old: Value| {
            let mut new = old;
            let outcome = change(&mut new);
            (Some(new).filter(|new| outcome.is_ok() && *new != old), outcome)
        };
        let mut place = self.0.place.lock();
        match *place {
            Place::Here(old) => {
                let (new, outcome) = attempt(old);
                *place = Place::Here(new.unwrap_or(old));
                drop(place);
                new.inspect(|new| self.0.notify(&old, new));
                outcome
            }
            Place::Leader(id) => {
                drop(place);
                loop {
                    let state = last_state(id);
                    let (new, outcome) = attempt(state.value);
                    if super::ask(task, Request::Swap(id, state.version, new))? {
                        return outcome;
                    }
                }
            }
        }
    }

    /// Gives the value, and a queue that is notified of each later change by any process. Only the first call waits.
    pub fn watch(&self, task: &Task, edges: Edges) -> (Value, &WaitQueue) {
        if self.0.watch.lock().replace(edges).is_none() {
            let place = *self.0.place.lock();
            if let Place::Leader(id) = place
                && with_member(|member| member.watch_cell(id))
            {
                // If this fails, the value still comes, as a change.
                let _ = coordination::call::<()>(task, Call::Flush);
            }
        }
        (self.last_known(), &self.0.changes)
    }
}

fn last_state(id: CellId) -> CellState {
    with_member(|member| member.cell(id)).unwrap_or_default()
}

impl Inner {
    fn notify(&self, old: &Value, new: &Value) {
        let edges = *self.watch.lock();
        if let Some(events) = edges.map(|edges| edges(old, new)).filter(|events| !events.is_empty()) {
            self.changes.notify(events);
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let Place::Leader(id) = *self.place.get_mut() else { return };
        let mut shared = SHARED.lock();
        // Another thread may just have received the same cell in a message.
        if shared.get(&id).is_some_and(|cell| cell.strong_count() == 0) {
            shared.remove(&id);
            with_member(|member| member.release_cell(id));
        }
    }
}

pub(super) fn changed(id: CellId, old: &Value, new: &Value) {
    let cell = SHARED.lock().get(&id).and_then(Weak::upgrade);
    cell.inspect(|cell| cell.notify(old, new));
}

pub(super) fn lost(id: CellId) {
    let cell = SHARED.lock().get(&id).and_then(Weak::upgrade);
    cell.inspect(|cell| cell.changes.notify(LOST));
}

/// A fresh picoprocess starts as a holder of all its creator's cells. This lets go of those that it didn't restore.
pub fn release_unused() {
    let shared = SHARED.lock();
    with_member(|member| {
        let unused: Vec<CellId> = member.cells().filter(|id| !shared.contains_key(id)).collect();
        unused.into_iter().for_each(|id| member.release_cell(id));
    });
}

saved_by_serde!(Cell);

/// The state goes along, so that a cell whose holders have all closed it can be made again by whoever receives it.
impl Serialize for Cell {
    fn serialize<S: Serializer>(&self, serializer: S) -> core::result::Result<S::Ok, S::Error> {
        let id = self.share();
        (id, last_state(id)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Cell {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> core::result::Result<Self, D::Error> {
        let (id, state) = <(CellId, CellState)>::deserialize(deserializer)?;
        let mut shared = SHARED.lock();
        if let Some(known) = shared.get(&id).and_then(Weak::upgrade) {
            return Ok(Self(known));
        }
        let cell = Self::at(Place::Leader(id));
        shared.insert(id, Arc::downgrade(&cell.0));
        with_member(|member| member.hold_cell(id, state));
        Ok(cell)
    }
}
