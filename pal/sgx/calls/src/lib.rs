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

/// Names the layout of a [`Frame`] and the encoding of each call. A signed manifest holds its own enclave, so a host
/// must go on serving every version that was released. A new call or variant at the end of its list needs no new one.
pub const VERSION: u32 = 1;
