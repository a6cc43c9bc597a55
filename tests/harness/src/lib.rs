//! Runs commands for the end-to-end tests: each in a scratch directory, in a session of its own, and under a time-out.
//!
//! Anything unexpected panics, and so fails the test. docs/testing.md is the guide.

#![forbid(unsafe_code)]

mod compile;
mod job;
mod mode;
mod outcome;
mod running;
mod scratch;

pub use compile::{Link, compile};
pub use job::Job;
pub use mode::Mode;
pub use outcome::{Outcome, Status};
pub use running::Running;
pub use scratch::Scratch;

use std::path::{Path, PathBuf};

/// The distribution's Python. One that comes earlier on the `PATH` may live outside the sandbox.
pub const PYTHON: &str = "/usr/bin/python3";

/// The root of the source tree.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is in tests/harness")
}

/// One of Graphene's executables: that in `$GRAPHENE_BIN`, or else that built with this test.
pub fn executable(name: &str) -> PathBuf {
    let directory = match std::env::var_os("GRAPHENE_BIN") {
        Some(directory) => repository().join(directory),
        None => std::env::current_exe().unwrap().ancestors().nth(2).expect("tests run from deps/").to_owned(),
    };
    directory.join(name)
}

/// Whether the tests run as root.
pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
