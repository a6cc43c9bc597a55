//! The host ABI: the 39 calls that the library OS makes, and all that it knows of its host.
//!
//! To port Graphene, implement [`Host`], load the libOS image, and call its [`Entry`] with [`Pal::of`] and a
//! [`Start`] record. Each method of [`Host`] states its contract, and the conformance suite checks it.
//!
//! # Rules for every call
//!
//! - Any thread may make any call at any time, except inside an [`ExceptionHandler`].
//! - A call follows the System V x86-64 convention, and uses at most 32 KiB of the caller's stack. Of the
//!   vector and floating-point state it may change `xmm0` to `xmm15` alone: the rest is the guest's, and live.
//! - The guest owns FS. GS points to the calling thread's [`ThreadBlock`].
//! - A request that needs a [`Capabilities`] bit which the host hasn't declared fails with
//!   [`Error::Unsupported`], and changes nothing.
//! - A call that is *interruptible* doesn't start or go on waiting while the thread's
//!   [`attention`](ThreadBlock::attention) word is non-zero. No race may lose an interrupt.
//! - Times are nanoseconds. Addresses and lengths of mappings are multiples of [`PAGE_SIZE`].

#![no_std]
#![warn(missing_docs)]

extern crate alloc;

mod attribute;
mod calls;
pub mod container;
mod device;
mod error;
mod exception;
mod ffi;
mod handle;
pub mod launch;
mod memory;
mod network;
mod process;
pub mod split;
mod start;
mod stream;
mod terminal;
mod wait;

pub use attribute::*;
pub use calls::*;
pub use device::*;
pub use error::*;
pub use exception::*;
pub use ffi::*;
pub use handle::*;
pub use memory::*;
pub use network::*;
pub use process::*;
pub use start::*;
pub use stream::*;
pub use terminal::*;
pub use wait::*;
