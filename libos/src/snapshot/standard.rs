//! The saved forms of the language's own types, and of the host ABI's.

use super::{Restorer, Save, Saver, saved_by_serde};
use crate::errno::Result;
use crate::sync::Mutex;
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::any::Any;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};

saved_by_serde!((), bool, u8, u16, u32, u64, usize, i32, i64, [u8; 16], [u64; 2]);
saved_by_serde!(pal_abi::Range, pal_abi::Protection, pal_abi::Metadata, pal_abi::Clock, pal_abi::Access);

macro_rules! saved_atomics {
    ($($type:ty),*) => {$(
        impl Save for $type {
            fn save(&self, out: &mut Saver) -> Result<()> {
                out.put(&self.load(SeqCst))
            }

            fn restore(input: &mut Restorer) -> Result<Self> {
                input.take().map(Self::new)
            }
        }
    )*};
}
saved_atomics!(AtomicBool, AtomicU32, AtomicU64);

impl<T: Save> Save for Option<T> {
    fn save(&self, out: &mut Saver) -> Result<()> {
        out.put(&self.is_some())?;
        self.iter().try_for_each(|value| value.save(out))
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        input.take::<bool>()?.then(|| input.restore()).transpose()
    }
}

impl<A: Save, B: Save> Save for (A, B) {
    fn save(&self, out: &mut Saver) -> Result<()> {
        self.0.save(out)?;
        self.1.save(out)
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        Ok((input.restore()?, input.restore()?))
    }
}

impl<T: Save> Save for Vec<T> {
    fn save(&self, out: &mut Saver) -> Result<()> {
        out.put(&self.len())?;
        self.iter().try_for_each(|value| value.save(out))
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        (0..input.take::<usize>()?).map(|_| input.restore()).collect()
    }
}

impl<K: Save + Ord, V: Save> Save for BTreeMap<K, V> {
    fn save(&self, out: &mut Saver) -> Result<()> {
        out.put(&self.len())?;
        self.iter().try_for_each(|(key, value)| key.save(out).and_then(|()| value.save(out)))
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        (0..input.take::<usize>()?).map(|_| input.restore()).collect()
    }
}

impl<T: Save> Save for Box<T> {
    fn save(&self, out: &mut Saver) -> Result<()> {
        T::save(self, out)
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        input.restore().map(Self::new)
    }
}

impl<T: Save> Save for Mutex<T> {
    fn save(&self, out: &mut Saver) -> Result<()> {
        self.lock().save(out)
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        input.restore().map(Self::new)
    }
}

impl<T: Save + Any + Send + Sync> Save for Weak<T> {
    fn save(&self, out: &mut Saver) -> Result<()> {
        self.upgrade().save(out)
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        Ok(input.restore::<Option<Arc<T>>>()?.as_ref().map_or_else(Self::new, Arc::downgrade))
    }
}
