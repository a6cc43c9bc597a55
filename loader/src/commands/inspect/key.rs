//! A private key: what it is for, and nothing that is secret.

use super::Description;
use crate::attestation::server_key::ServerKey;
use crate::error::{Result, fail};
use crate::images::signer;
use crate::key::{Private, read_small, to_hex};
use crate::text::show;
use serde_json::json;
use std::path::Path;

pub fn describe(path: &Path) -> Result<Description> {
    let Some(kind) = Private::of(&read_small(path, "key")?) else {
        fail!("{} is no key that `graphene keygen` makes; name another file", show(path));
    };
    let (line, json) = match kind {
        Private::Image => {
            let signer = to_hex(&signer::public_key(path)?);
            (Some(format!("\nSigner       {signer}")), json!({ "kind": "image key", "signer": signer }))
        }
        Private::Provision => {
            let public = to_hex(&ServerKey::load(path)?.public);
            (Some(format!("\nPublic key   {public}")), json!({ "kind": "provision key", "server_key": public }))
        }
        Private::Data => crate::key::load(path).map(|_| (None, json!({ "kind": "data key" })))?,
        Private::Sgx => (None, json!({ "kind": "sgx key" })),
    };
    let first = format!("{} is {}.", show(path), kind.noun());
    Ok(Description { lines: std::iter::once(first).chain(line).collect(), json })
}
