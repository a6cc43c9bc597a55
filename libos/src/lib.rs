//! Graphene's library OS: Linux's system calls, served through the 39 calls of the host ABI.
//!
//! docs/architecture.md is the map. `unsafe` is denied, except in the few modules that say otherwise.

#![cfg_attr(not(test), no_std)]
#![deny(unsafe_code)]

extern crate alloc;

mod boot;
mod checkpoint;
mod coordination;
mod cpu;
mod debugger;
mod errand;
mod errno;
mod exec;
mod file;
mod fs;
mod futex;
mod guest;
mod host;
mod io;
mod ipc;
mod lock_order;
mod memory;
mod net;
mod rewrite;
mod signal;
mod snapshot;
mod split;
mod sync;
mod syscall;
mod system;
mod task;
mod time;
mod unique;
mod vaults;

pub use boot::boot;
pub use syscall::{Call, REFUSED, TABLE};
