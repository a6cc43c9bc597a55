//! Trusted files. Names, links and metadata come from the signed tree alone, and the host only supplies bytes, each of
//! which is verified after it has been copied in.
//!
//! Lock order: a file's reader, then any one of the others.

mod node;
mod tree;
mod volume;

use crate::machine::sync::Mutex;
use crate::object;
use alloc::sync::Arc;
use alloc::vec::Vec;
use node::{Node, State};
use pal_abi::{Access, Error, Handle, Result};
use sgx_manifest::Measured;
use volume::Volume;

pub use node::set_owner;

static VOLUMES: Mutex<Vec<Arc<Volume>>> = Mutex::new(Vec::new());

/// The root of the trusted mount with this index. The host isn't asked for anything yet.
pub fn mount(measured: &Measured, index: usize) -> Handle {
    tree::set_mount(measured.backings.len());
    let volume = Arc::new(Volume::new(index, &measured.config.mounts[index].path, measured.backings[index]));
    VOLUMES.lock().push(volume.clone());
    Node::root(volume).into_handle()
}

/// What another enclave of this sandbox needs to open the same file, if the handle is of a trusted one.
pub fn describe(handle: &Handle) -> Option<Vec<u8>> {
    let node = object::downcast::<Node>(handle)?;
    postcard::to_allocvec(&(node.volume.index, &node.path, node.access, *node.state.lock())).ok()
}

/// Opens what [`describe`] described. From here on, the two have a cursor each.
pub fn revive(description: &[u8]) -> Result<Handle> {
    let (index, path, access, state): (usize, Vec<u8>, Access, State) =
        postcard::from_bytes(description).map_err(|_| Error::Invalid)?;
    let volume = VOLUMES.lock().iter().find(|volume| volume.index == index).cloned().ok_or(Error::Invalid)?;
    Ok(Node::new(volume, path, None, access, state).into_handle())
}
