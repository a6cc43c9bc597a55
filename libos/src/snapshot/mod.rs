//! The saved form of the libOS's state, for a picoprocess that isn't a copy of this one.
//!
//! A snapshot is postcard's encoding of the values in the order in which they were saved, and the handles that they
//! hold. What was shared through an `Arc` is saved once, and is shared again when restored.

mod carried;
mod standard;
pub mod stream;

pub use carried::Carried;

use crate::errno::{Errno, Result};
use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;
use pal_abi::Handle;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub trait Save: Sized {
    fn save(&self, out: &mut Saver) -> Result<()>;

    /// Gives `EIO` for what `save` can't have written.
    fn restore(input: &mut Restorer) -> Result<Self>;
}

type Shared = Arc<dyn Any + Send + Sync>;

#[derive(Default)]
pub struct Saver {
    pub bytes: Vec<u8>,
    pub handles: Vec<Carried>,
    /// The number of each shared value, by its address. Holding the value keeps that address its own.
    shared: BTreeMap<usize, (usize, Shared)>,
}

impl Saver {
    pub fn put(&mut self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        self.bytes = postcard::to_extend(value, core::mem::take(&mut self.bytes)).map_err(|_| Errno::EIO)?;
        Ok(())
    }

    /// Names a shared value, and gives whether that is the first time, so that the value itself must follow.
    fn put_reference<T: Any + Send + Sync>(&mut self, value: &Arc<T>) -> Result<bool> {
        let next = self.shared.len();
        let (number, _) = *self.shared.entry(Arc::as_ptr(value) as usize).or_insert_with(|| (next, value.clone()));
        self.put(&number).map(|()| number == next)
    }
}

pub struct Restorer {
    bytes: Vec<u8>,
    position: usize,
    handles: VecDeque<Handle>,
    /// `None` while a value is still being restored.
    shared: Vec<Option<Shared>>,
}

impl Restorer {
    pub fn new(bytes: Vec<u8>, handles: Vec<Handle>) -> Self {
        Self { bytes, position: 0, handles: handles.into(), shared: Vec::new() }
    }

    /// For handles that came another way than the bytes.
    pub fn add_handles(&mut self, handles: Vec<Handle>) {
        self.handles.extend(handles);
    }

    /// What [`Saver::put`] wrote.
    pub fn take<T: DeserializeOwned>(&mut self) -> Result<T> {
        let (value, rest) = postcard::take_from_bytes(&self.bytes[self.position..]).map_err(|_| Errno::EIO)?;
        self.position = self.bytes.len() - rest.len();
        Ok(value)
    }

    /// What [`Save::save`] wrote.
    pub fn restore<T: Save>(&mut self) -> Result<T> {
        T::restore(self)
    }
}

impl<T: Save + Any + Send + Sync> Save for Arc<T> {
    fn save(&self, out: &mut Saver) -> Result<()> {
        if out.put_reference(self)? { T::save(self, out) } else { Ok(()) }
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        let number: usize = input.take()?;
        if number == input.shared.len() {
            input.shared.push(None);
            input.shared[number] = Some(Arc::new(T::restore(input)?));
        }
        input.shared.get(number).and_then(|value| value.clone()?.downcast().ok()).ok_or(Errno::EIO)
    }
}

/// Implements [`Save`] for types that hold no handle and share nothing.
macro_rules! saved_by_serde {
    ($($type:ty),* $(,)?) => {$(
        impl $crate::snapshot::Save for $type {
            fn save(&self, out: &mut $crate::snapshot::Saver) -> $crate::errno::Result<()> {
                out.put(self)
            }

            fn restore(input: &mut $crate::snapshot::Restorer) -> $crate::errno::Result<Self> {
                input.take()
            }
        }
    )*};
}
pub(crate) use saved_by_serde;

/// Implements [`Save`] for a structure, field by field. The fields after `skip` are restored as their defaults.
macro_rules! saved_fields {
    ($type:ty { $($field:tt),* $(,)? } $(skip { $($skipped:tt),* $(,)? })?) => {
        impl $crate::snapshot::Save for $type {
            fn save(&self, _out: &mut $crate::snapshot::Saver) -> $crate::errno::Result<()> {
                $($crate::snapshot::Save::save(&self.$field, _out)?;)*
                Ok(())
            }

            fn restore(_input: &mut $crate::snapshot::Restorer) -> $crate::errno::Result<Self> {
                Ok(Self { $($field: _input.restore()?,)* $($($skipped: Default::default(),)*)? })
            }
        }
    };
}
pub(crate) use saved_fields;

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec;

    #[test]
    fn what_was_shared_is_shared_again() {
        let (twice, once) = (Arc::new(7u32), Arc::new(7u32));
        let mut out = Saver::default();
        vec![twice.clone(), once, twice].save(&mut out).unwrap();
        let back: Vec<Arc<u32>> = Restorer::new(out.bytes, Vec::new()).restore().unwrap();
        assert_eq!(back, vec![Arc::new(7); 3]);
        assert!(Arc::ptr_eq(&back[0], &back[2]) && !Arc::ptr_eq(&back[0], &back[1]));
    }

    #[test]
    fn a_reference_to_nothing_is_refused() {
        assert_eq!(Restorer::new(vec![5], Vec::new()).restore::<Arc<u32>>(), Err(Errno::EIO));
    }
}
