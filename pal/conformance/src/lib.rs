//! The conformance suite: an image that takes the libOS's place, and knows its host by `pal-abi` alone.
//!
//! A run makes one check, the one that the config's `program` names, and exits with [`PASSED`]. It needs these mounts:
//!
//! | path | what |
//! | --- | --- |
//! | `/data` | an empty, writable directory of the host's |
//! | `/fixed` | a read-only one, with the file `greeting` that holds `hello\n` |
//! | `/link` | a symbolic link to `fixed` |
//! | `/proc` | the libOS's own |
//! | `/tmp` | a private directory |
//!
//! Standard input must hold `input` and then end. A failure in any picoprocess comes as `Report::Panicked`, and the
//! calls that a check made as `Report::Stats`.

#![no_std]

extern crate alloc;

mod checks;
pub mod harness;
pub mod support;

pub use checks::{CHECKS, splitting};
pub use harness::PASSED;

#[cfg(freestanding)]
image!(CHECKS);
