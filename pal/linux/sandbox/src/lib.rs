//! The outside of the Linux PAL: what `graphene-run` calls to build a sandbox and see it to its end.
//!
//! ```text
//! launcher            the caller's process: passes on signals, hears reports
//! └─ monitor          builds the sandbox around itself, then answers requests; PID 1 in the namespaces
//!    └─ picoprocess   every one is the monitor's child, and inherits its walls
//! ```
//!
//! docs/security.md says what each layer holds.

pub mod audit;
mod channel;
mod confine;
pub mod container;
pub mod control;
mod device;
mod enclave;
mod error;
mod helper;
mod host_mounts;
mod images;
mod landlock;
mod launcher;
mod layers;
mod limits;
mod monitor;
mod os;
mod plan;
mod privileged;
mod reports;
mod resolver;
mod rule_text;
mod rules;
mod scratch;
mod seed;
mod signals;
mod split;
mod view;
mod witness;

pub use device::{Device, DeviceRule, Setting};
pub use enclave::Enclave;
pub use error::Error;
pub use launcher::{run, run_named};
pub use layers::probe;
pub use limits::Limits;
pub use plan::*;
pub use privileged::{hides_root_files, is_administrator};
pub use rules::{ANY_PORT, Hosts, Rule, Rules, is_host_name};

/// An extended attribute that no guest can read or write, whatever its mounts show: only the monitor makes such calls.
pub const SECRET_XATTR: &str = "user.graphene.secret";

/// The host calls that a picoprocess may make: each one's name, and the reason.
pub fn allowed_host_calls() -> Vec<(&'static str, &'static str)> {
    linux_common::allowed::HOST_CALLS.iter().map(|row| (row.name(), row.reason)).collect()
}
