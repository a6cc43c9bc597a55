//! From a compiled policy to a signed manifest, and back. docs/sgx.md has the format.
//!
//! ```text
//! Draft ── assemble ──► Contents ── sign, encode ──► a file ── Signed::open ──► a launch
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod draft;
mod error;
mod file;
mod key;
mod measure;
pub mod policy;
mod sigstruct;
#[cfg(test)]
mod tests;
pub mod tree;

pub use draft::{Draft, HostSide, Trust};
pub use error::{Error, Result};
pub use file::{Contents, FORMAT, Interface, MAGIC, Signed};
pub use key::{Key, PublicKey, is_labelled_key};
pub use sigstruct::Sigstruct;

use ring::digest::{Digest, SHA256, digest};
use sgx_manifest::Hash;

fn sha256(bytes: &[u8]) -> Hash {
    to_hash(digest(&SHA256, bytes))
}

fn to_hash(digest: Digest) -> Hash {
    digest.as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

/// Bytes in lower-case hexadecimal.
pub fn hex(bytes: &[u8]) -> String {
    // Growing would leave copies of a key behind.
    let mut text = String::with_capacity(2 * bytes.len());
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    text.extend(digits.filter_map(|digit| char::from_digit(digit.into(), 16)));
    text
}
