//! MRENCLAVE.

use crate::error::{Error, Result};
use crate::policy::Enclave;
use ring::digest::{Context, SHA256};
use sgx_layout::{Layout, Parts, Shape};
use sgx_manifest::Hash;

/// Whether each of a signed manifest's two enclaves has EDMM. Without it every page is added, and so measured, at launch.
pub const EDMM: [bool; 2] = [true, false];

pub fn layout(parts: &Parts<'_>, enclave: &Enclave, edmm: bool) -> Result<Layout> {
    let shape = Shape { size: enclave.size, threads: enclave.threads, edmm };
    Layout::new(parts, shape).map_err(|error| Error(error.to_string()))
}

/// The measurement of each, in the order of [`EDMM`].
pub fn both(parts: &Parts<'_>, enclave: &Enclave) -> Result<[Hash; 2]> {
    let [first, second] = EDMM.map(|edmm| {
        let mut digest = Context::new(&SHA256);
        layout(parts, enclave, edmm)?.measure(|bytes| digest.update(bytes));
        Ok(crate::to_hash(digest.finish()))
    });
    Ok([first?, second?])
}
