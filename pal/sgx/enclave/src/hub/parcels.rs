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
enum Description {
    Host(Traits),
    Trusted(Vec<u8>),
}

pub fn pack(handle: &Handle) -> Result<Parcel> {
    if let Some(stream) = object::downcast::<Shared>(handle) {
        return Ok(Parcel::Stream(Stream { id: stream.id, class: stream.class }));
    } else if let Some(process) = object::downcast::<Process>(handle) {
        return Ok(Parcel::Process(process.0));
    } else if outside::is_this_process(handle) {
        return Ok(Parcel::Process(Id(process::identity())));
    }
    let (description, descriptor) = match trusted::describe(handle) {
        Some(file) => (Description::Trusted(file), None),
        None => {
            let object: Arc<dyn Any + Send + Sync> = object::of(handle)?.clone();
            let stream = object.downcast::<HostStream>().map_err(|_| Error::BadHandle)?;
            (Description::Host(stream.traits()), Some(stream))
        }
    };
    Ok(Parcel::Foreign(postcard::to_allocvec(&description).map_err(|_| Error::NoMemory)?, descriptor))
}

fn describe(encoded: &[u8]) -> Option<Description> {
    postcard::from_bytes(encoded).ok()
}

/// Takes a descriptor that came beside the session for what the session says it is.
pub fn adopt(parcel: sgx_hub::Parcel<Arrived>) -> Parcel {
    let described = if let sgx_hub::Parcel::Foreign(encoded, _) = &parcel { describe(encoded) } else { None };
    parcel.map(|arrived| match described? {
        Description::Host(traits) => Some(Arc::new(arrived.adopt(traits))),
        Description::Trusted(_) => None,
    })
}

/// `None` if the host had no room for its descriptor.
pub fn unpack(parcel: Parcel) -> Option<Handle> {
    match parcel {
        Parcel::Stream(stream) => Some(Shared::handle(stream)),
        Parcel::Process(id) => Some(Process::handle(id)),
        Parcel::Foreign(encoded, descriptor) => match describe(&encoded)? {
            Description::Trusted(file) => trusted::revive(&file).ok(),
            Description::Host(_) => Some(object::handle(descriptor?)),
        },
    }
}
