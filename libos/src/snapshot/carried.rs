//! Handles on their way to another picoprocess.

use super::{Restorer, Save, Saver};
use crate::errno::{Errno, Result};
use crate::host;
use crate::sync::Mutex;
use crate::vaults::Portable;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Deref;
use pal_abi::{Handle, Uri};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A handle that can be cloned, queued and serialised.
#[derive(Clone, Debug)]
pub enum Carried {
    Owned(Arc<Handle>),
    ThisProcess,
}

impl From<Handle> for Carried {
    fn from(handle: Handle) -> Self {
        Self::Owned(Arc::new(handle))
    }
}

impl Deref for Carried {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        match self {
            Self::Owned(handle) => handle,
            Self::ThisProcess => &host::start().process,
        }
    }
}

impl Save for Carried {
    fn save(&self, out: &mut Saver) -> Result<()> {
        let in_vault = Portable::of(self)?;
        out.handles.extend(in_vault.is_none().then(|| self.clone()));
        out.put(&in_vault)
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        input.restore::<Handle>().map(Self::from)
    }
}

/// For streams.
impl Save for Handle {
    fn save(&self, out: &mut Saver) -> Result<()> {
        Carried::from(host::open(&Uri::Same(self))?).save(out)
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        match input.take::<Option<Portable>>()? {
            Some(in_vault) => Ok(in_vault.revive()?),
            None => input.handles.pop_front().ok_or(Errno::EIO),
        }
    }
}

/// serde passes no context down, so the handles of the value being encoded or decoded wait here.
static IN_TRANSIT: Mutex<Vec<Carried>> = Mutex::new(Vec::new());
static TRANSIT_TURN: Mutex<()> = Mutex::new(());

impl Serialize for Carried {
    fn serialize<S: Serializer>(&self, serializer: S) -> core::result::Result<S::Ok, S::Error> {
        let mut handles = IN_TRANSIT.lock();
        handles.push(self.clone());
        (handles.len() - 1).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Carried {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> core::result::Result<Self, D::Error> {
        let index = usize::deserialize(deserializer)?;
        IN_TRANSIT.lock().get(index).cloned().ok_or_else(|| D::Error::custom("no such handle"))
    }
}

impl Saver {
    /// Saves an `Arc<Handle>` without a second handle, whose release would drop the process's locks on a file.
    pub fn lend(&mut self, handle: &Arc<Handle>) -> Result<()> {
        if self.put_reference(handle)? { Carried::Owned(handle.clone()).save(self) } else { Ok(()) }
    }

    /// [`Saver::put`], for a value with [`Carried`] handles in it.
    pub fn put_carrying(&mut self, value: &impl Serialize) -> Result<()> {
        let _turn = TRANSIT_TURN.lock();
        let mut encoded = Self::default();
        let outcome = encoded.put(value);
        let handles = core::mem::take(&mut *IN_TRANSIT.lock());
        outcome.and_then(|()| handles.save(self))?;
        self.bytes.append(&mut encoded.bytes);
        Ok(())
    }
}

impl Restorer {
    pub fn take_carrying<T: DeserializeOwned>(&mut self) -> Result<T> {
        let _turn = TRANSIT_TURN.lock();
        *IN_TRANSIT.lock() = self.restore()?;
        let value = self.take();
        IN_TRANSIT.lock().clear();
        value
    }
}
