//! The trusted PAL: the 39 calls, inside an enclave, against a hostile host. docs/sgx.md is the map.
//!
//! Its entry is `sgx_entry`, in [`machine`]. Without `--cfg freestanding` it is only checked.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod attestation;
mod boot;
mod buffers;
mod events;
mod host;
mod hub;
mod machine;
mod mapping;
mod object;
mod outside;
mod shield;
mod trusted;
mod wait;

#[cfg(freestanding)]
freestanding::runtime!();
