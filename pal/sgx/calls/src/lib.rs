//! The enclave calls: all that an enclave asks of its host.
//!
//! A call is a request in postcard's encoding, and bytes that go with it, in the calling thread's [`Frame`]. The reply
//! is a [`pal_abi::Result`], and may bring bytes too. Neither holds a pointer. [`TABLE`] lists the calls, and
//! [`Checks`] says which replies an honest host can give.

#![no_std]

mod checks;
mod frame;
mod requests;
mod table;

pub use checks::*;
pub use frame::*;
pub use requests::*;
pub use table::*;

/// Names the calls that an enclave may make, and what it expects to be offered. A signed manifest holds its own enclave,
/// so a host serves every version up to its own: each only adds calls, variants and fields, at the ends of their lists.
///
/// Version 2 added [`Quote`], and keys and the key server's addresses to the offer.
pub const VERSION: u32 = 2;
