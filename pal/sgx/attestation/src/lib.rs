//! What an enclave and those who verify it agree on. docs/attestation.md has the formats.

#![no_std]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

extern crate alloc;

pub mod certificate;
pub mod protocol;
