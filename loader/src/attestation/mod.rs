//! Attestation, from outside the enclave: checking quotes and certificates, and serving secrets. docs/attestation.md is
//! the reference.

mod evidence;
mod expectation;
pub mod server;
pub mod server_key;
pub mod tls;

pub use evidence::{Evidence, Quote};
pub use expectation::{Expectation, Identity, STATUSES, Verdict};
