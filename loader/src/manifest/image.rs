//! The keys of a sealed image's mount.

use super::reader::{Table, Value};
use crate::error::Result;
use crate::key;
use pal_abi::launch::ImageIdentity;

/// `None` for a mount that expects nothing of an image.
pub fn identity(table: &Table) -> Result<Option<ImageIdentity>> {
    let hex = |value: Value| {
        let problem = format!("`{}` is the 64 hex digits that `graphene inspect` prints", value.key);
        key::from_hex(value.string()?.as_bytes()).ok_or_else(|| value.error(problem))
    };
    let identity = ImageIdentity { signer: table.read("signer", hex)?, digest: table.read("digest", hex)? };
    Ok((identity != ImageIdentity::default()).then_some(identity))
}
