//! What a handle stands for, and how a kind of object plugs into the 39 calls.

use crate::buffers::{Sinks, Sources};
use crate::wait::Waker;
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::any::Any;
use pal_abi::{Change, Error, FileOpen, Flush, Handle, Query, Readiness, Received, Resize, Result, Transfer};
use sgx_calls::StreamId;

/// A stream, thread, process, mutex or event. Each method has the contract of the call that it serves, and refuses
/// unless a kind says otherwise. Dropping the last reference closes it.
pub trait Object: Any + Send + Sync {
    /// This is the place's base. The path is plain, and short enough.
    fn open(&self, _request: &FileOpen<'_>) -> Result<Handle> {
        Err(Error::NotDirectory)
    }

    /// Asks for the metadata or the link's text at a path from this, which isn't empty.
    fn query_at(&self, _path: &[u8], _query: Query<'_>) -> Result<u64> {
        Err(Error::NotDirectory)
    }

    fn read(&self, _how: &Transfer, _sinks: &mut Sinks<'_>) -> Result<usize> {
        Err(Error::BadHandle)
    }

    fn write(&self, _how: &Transfer, _sources: &mut Sources<'_>) -> Result<usize> {
        Err(Error::BadHandle)
    }

    fn flush(&self, _depth: Flush) -> Result<()> {
        Err(Error::Invalid)
    }

    fn resize(&self, _change: &Resize) -> Result<()> {
        Err(Error::Invalid)
    }

    fn accept(&self) -> Result<Handle> {
        Err(Error::BadHandle)
    }

    fn query(&self, _query: Query<'_>) -> Result<u64> {
        Err(Error::BadHandle)
    }

    fn change(&self, _change: &Change<'_>) -> Result<u64> {
        Err(Error::BadHandle)
    }

    /// Interrupts a thread, or rings a process's doorbell.
    fn ring(&self) -> Result<()> {
        Err(Error::BadHandle)
    }

    /// `data` isn't empty, and the handles aren't too many.
    fn send(&self, _data: &[u8], _handles: &[&Handle]) -> Result<usize> {
        Err(Error::BadHandle)
    }

    fn receive(&self, _how: &Transfer, _sinks: &mut Sinks<'_>, _handles: &mut [Handle]) -> Result<Received> {
        Err(Error::BadHandle)
    }

    /// What it is ready for now. If that is nothing of interest, it wakes `waker` once that may have changed.
    fn poll(&self, interest: Readiness, _waker: Option<&Waker>) -> Readiness {
        interest & (Readiness::READ | Readiness::WRITE)
    }

    /// The stream that the host is asked to watch in place of `poll`.
    fn host_stream(&self) -> Option<StreamId> {
        None
    }
}

/// Marks the value of an event on a word, whose other bits are the word's address. Any other is that of a box.
const WORD: u64 = 1 << 63;

pub fn handle(object: Arc<dyn Object>) -> Handle {
    unsafe extern "C" fn release(value: u64) {
        // SAFETY: the handle owned the box, and is dropped once.
        drop(unsafe { Box::from_raw(value as *mut Arc<dyn Object>) });
    }
    // SAFETY: a box isn't at address 0, and any thread may drop an `Object`.
    unsafe { Handle::new(Box::into_raw(Box::new(object)) as u64, Some(release)) }
}

pub fn of(handle: &Handle) -> Result<&Arc<dyn Object>> {
    if handle.value() == 0 || handle.value() & WORD != 0 {
        return Err(Error::BadHandle);
    }
    // SAFETY: only this module makes handles, so this one owns such a box for as long as it is borrowed.
    Ok(unsafe { &*(handle.value() as *const Arc<dyn Object>) })
}

/// The object, if it is of this kind.
pub fn downcast<T: Object>(handle: &Handle) -> Option<&T> {
    (&**of(handle).ok()? as &dyn Any).downcast_ref()
}

/// An event on the word at `address`, which takes no memory. An address in the upper half stays outside the enclave.
pub fn word_handle(address: usize) -> Handle {
    // SAFETY: the mark makes the value non-zero, and there is nothing to release.
    unsafe { Handle::new(WORD | (address as u64).min(WORD - 4), None) }
}

pub fn word_of(handle: &Handle) -> Option<usize> {
    (handle.value() & WORD != 0).then_some((handle.value() & !WORD) as usize)
}
