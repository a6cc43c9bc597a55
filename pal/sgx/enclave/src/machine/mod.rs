//! The processor, as the trusted PAL sees it: see docs/sgx-machine.md.
//!
//! Lock order: threads or the map of memory, then the heap. Guest memory and the libOS's heap are never touched under
//! one of these, since the fault that accepts a page takes them.

mod control;
pub mod copy;
mod emulate;
mod enclu;
pub mod exception;
mod gate;
pub mod heap;
pub mod identity;
pub mod memory;
mod pages;
mod processor;
pub mod random;
mod ring_shims;
pub mod sync;
pub mod thread;

pub use processor::{Introduction, cpuid, header, is_inside, is_outside, manifest, xfrm};
