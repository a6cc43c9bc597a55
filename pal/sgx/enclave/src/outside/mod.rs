//! Objects that the host backs. What comes from them is untrusted by nature, and what goes to them the host sees.

mod attributes;
mod carrier;
pub mod launcher;
mod stream;
mod this;

pub use carrier::Arrived;
pub use stream::{HostStream, Traits};
pub use this::{is_this_process, this_process, thread};

use crate::{object, shield};
use alloc::sync::Arc;
use pal_abi::{Device, Error, Handle, Result};
use sgx_calls::Open;

/// The root of an untrusted mount, or no handle if the host has none.
pub fn mount(index: usize) -> Handle {
    HostStream::mount(index).map(HostStream::into_handle).unwrap_or_default()
}

pub fn device(device: Device) -> Result<Handle> {
    let request = match device {
        Device::Launcher => return Ok(object::handle(Arc::new(launcher::Launcher))),
        Device::Standard(number @ 0..3) => Open::Standard(number),
        Device::Standard(_) => return Err(Error::Invalid),
        Device::Trace if shield::is_debug() => Open::Trace,
        Device::Trace => return Err(Error::NotFound),
        _ => return Err(Error::Unsupported),
    };
    HostStream::request(&request).map(HostStream::into_handle)
}
