//! What the enclaves of a sandbox share, and how they reach it. Nothing here does I/O.
//!
//! A pipe has many ends and a TLS session only two, so the first enclave keeps every pipe and private file in a
//! [`Hub`], and each other enclave has one [`Session`] to it. No request waits in the hub: one that would is refused,
//! and a [`Notice`] follows when it is worth making again. [`Watched`] is what an enclave knows from those.

#![no_std]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

extern crate alloc;

mod budget;
mod fs;
mod hub;
mod lifetime;
mod pipes;
mod protocol;
mod readiness;
mod session;
mod watched;

pub use hub::{Ending, Hub, Limits};
pub use protocol::*;
pub use session::*;
pub use watched::Watched;

/// Fails with the named [`pal_abi::Error`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $error:ident) => {
        let holds: bool = $condition;
        if !holds {
            return Err(pal_abi::Error::$error);
        }
    };
}
use ensure;
