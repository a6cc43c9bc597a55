//! Other processes. The keeper numbers them, and has the host's handles to them.

use super::stream::Shared;
use super::{Cargo, exchange, with_state};
use crate::object::{self, Object};
use alloc::sync::Arc;
use pal_abi::{Change, Created, Error, Handle, Query, Result};
use sgx_hub::{Control, Id, Reply, ToHub};

pub struct Process(pub Id);

impl Process {
    pub fn handle(id: Id) -> Handle {
        object::handle(Arc::new(Self(id)))
    }

    /// Whatever this process asks of the hub next comes after it.
    fn control(&self, control: Control) {
        with_state(|state| state.tell(ToHub::Control(self.0, control), true));
    }
}

impl Object for Process {
    fn query(&self, query: Query<'_>) -> Result<u64> {
        if let Query::Identity = query { Ok(self.0.0) } else { Err(Error::BadHandle) }
    }

    fn change(&self, change: &Change<'_>) -> Result<u64> {
        self.control(match *change {
            Change::Kill => Control::Kill,
            Change::Freeze(_) if self.0 == Id::FIRST => return Err(Error::Unsupported),
            Change::Freeze(is_frozen) => Control::Freeze(is_frozen),
            _ => return Err(Error::BadHandle),
        });
        Ok(0)
    }

    fn ring(&self) -> Result<()> {
        self.control(Control::Ring);
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        with_state(|state| state.news.forget(self.0));
    }
}

/// This process's number in the sandbox.
pub fn identity() -> u64 {
    with_state(|state| state.identity.0)
}

pub fn create() -> Result<Created> {
    let (Reply::Spawned(id, stream), _) = exchange(ToHub::Spawn, Cargo::default())? else { return Err(Error::Io) };
    Ok(Created { process: Process::handle(id), stream: Shared::handle(stream) })
}

/// Tells the hub that this process ends of its own will. The host can't say that for it.
pub fn exit() {
    with_state(|state| state.tell(ToHub::Goodbye, true));
}
