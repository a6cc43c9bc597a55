//! The outside of the Linux PAL: what `graphene-run` calls to build a sandbox and see it to its end.

mod error;
mod plan;

pub use error::Error;
pub use plan::*;

use pal_abi::launch::Report;
use std::path::Path;

/// Runs a sandbox to its end. The caller must have one thread, and loses its standard input and output.
pub fn run(_plan: Plan, _on_report: &mut dyn FnMut(Report)) -> Result<Ending, Error> {
    Err(Error("this build has no Linux PAL".into()))
}

/// What this host offers.
pub fn probe() -> Vec<Finding> {
    Vec::new()
}

/// The host calls that a picoprocess may make: each one's name, and the reason.
pub fn allowed_host_calls() -> Vec<(&'static str, &'static str)> {
    Vec::new()
}

/// Whether [`MountSource::unprivileged`] can be honoured for `path`.
pub fn hides_root_files(_path: &Path) -> bool {
    false
}
