//! Handles on their way between enclaves.

use super::process::{self, Process};
use super::stream::Shared;
use crate::outside::{self, Arrived, HostStream, Traits};
use crate::{object, trusted};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;
use pal_abi::{Error, Handle, Result};
use serde::{Deserialize, Serialize};
use sgx_hub::{Id, Stream};

pub type Parcel = sgx_hub::Parcel<Arc<HostStream>>;

/// What a parcel is that the hub only carries. This goes inside the session, so the host can't pass its own stream
/// off as a trusted file.
#[derive(Serialize, Deserialize)]
struct Description {
    /// Of the descriptor.
    traits: Option<Traits>,
    trusted: Option<Vec<u8>>,
}

pub fn pack(handle: &Handle) -> Result<Parcel> {
    if let Some(stream) = object::downcast::<Shared>(handle) {
        return Ok(Parcel::Stream(Stream { id: stream.id, class: stream.class }));
    } else if let Some(process) = object::downcast::<Process>(handle) {
        return Ok(Parcel::Process(process.0));
    } else if outside::is_this_process(handle) {
        return Ok(Parcel::Process(Id(process::identity())));
    }
    let (trusted, descriptor) = match trusted::describe(handle) {
        Some(description) => (Some(description), None),
        None => {
            let object: Arc<dyn Any + Send + Sync> = object::of(handle)?.clone();
            (None, Some(object.downcast::<HostStream>().map_err(|_| Error::BadHandle)?))
        }
    };
    let traits = descriptor.as_ref().map(|descriptor| descriptor.traits());
    let description = postcard::to_allocvec(&Description { traits, trusted }).map_err(|_| Error::NoMemory)?;
    Ok(Parcel::Foreign(description, descriptor))
}

fn describe(encoded: &[u8]) -> Option<Description> {
    postcard::from_bytes(encoded).ok()
}

/// Takes a descriptor that came beside the session for what the session says it is.
pub fn adopt(parcel: sgx_hub::Parcel<Arrived>) -> Parcel {
    let described = if let sgx_hub::Parcel::Foreign(encoded, _) = &parcel { describe(encoded) } else { None };
    parcel.map(|arrived| Some(Arc::new(arrived.adopt(described?.traits?))))
}

/// `None` if the host had no room for its descriptor.
pub fn unpack(parcel: Parcel) -> Option<Handle> {
    match parcel {
        Parcel::Stream(stream) => Some(Shared::handle(stream)),
        Parcel::Process(id) => Some(Process::handle(id)),
        Parcel::Foreign(encoded, descriptor) => match describe(&encoded)?.trusted {
            Some(description) => trusted::revive(&description).ok(),
            None => Some(object::handle(descriptor?)),
        },
    }
}
