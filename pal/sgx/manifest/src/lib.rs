//! A signed manifest as its two readers in a picoprocess see it.
//!
//! The enclave trusts a [`Measured`], which MRENCLAVE covers, and takes from the host's [`Offer`] only what that lets
//! through. The untrusted half is told a [`Launch`].

#![no_std]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

extern crate alloc;

mod launch;
mod measured;
pub mod resolver;

pub use launch::*;
pub use measured::*;
