//! The OCI runtime. docs/containers.md says what becomes of each part of a bundle.
//!
//! ```text
//! stand-in        the process that the engine knows: in the container's namespaces and cgroup, and with its files
//! └─ launcher     waits for `start`, and then runs the sandbox as `graphene-run` would
//! ```

mod bundle;
mod cgroup;
mod checkpoint;
mod console;
mod container;
mod create;
mod exec;
mod features;
mod hooks;
mod launcher;
pub mod log;
mod mounts;
mod namespaces;
mod process;
mod resources;
mod seccomp;
mod spec;
mod stand_in;
mod store;

pub use bundle::{Bundle, read_json};
pub use container::Container;
pub use create::{Attachment, Creation, create};
pub use exec::exec;
pub use features::features;
pub use spec::write_spec;
pub use store::Store;

use crate::error::{Error, Result, reason};
use container::Status;
use std::fmt::Display;
use std::io;

/// The version of the runtime specification that is followed.
pub const SPECIFICATION: &str = "1.2.0";

/// Turns a host's error into an [`Error`].
trait Context<T> {
    /// `step` completes "can't ...".
    fn to(self, step: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn to(self, step: impl Display) -> Result<T> {
        self.map_err(|error| Error(format!("can't {step}: {}", reason(&error.into()))))
    }
}

/// For a part of the configuration that can't be honoured.
fn unsupported(key: impl Display, fix: &str) -> Error {
    Error(format!("{key} isn't supported; {fix}"))
}

/// Refuses the first of these keys that is given. Each comes with whether it is, and the fix.
fn refuse_any<'a>(keys: impl IntoIterator<Item = (&'a str, bool, &'a str)>) -> Result<()> {
    keys.into_iter().find(|(_, is_given, _)| *is_given).map_or(Ok(()), |(key, _, fix)| Err(unsupported(key, fix)))
}

const LEAVE_OUT: &str = "leave it out";

/// Whether an optional object says anything. Engines write empty ones, and zeros, for what they don't want.
fn is_given(value: &impl serde::Serialize) -> bool {
    fn has_content(value: &serde_json::Value) -> bool {
        match value {
            serde_json::Value::Object(fields) => fields.values().any(has_content),
            serde_json::Value::Array(items) => !items.is_empty(),
            value => !(value.is_null() || value == false || value == 0 || value == ""),
        }
    }
    serde_json::to_value(value).is_ok_and(|value| has_content(&value))
}

/// Whether this is the machine's root, and not that of a rootless engine's user namespace.
fn is_host_root() -> bool {
    let maps_all = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    rustix::process::geteuid().is_root() && std::fs::read_to_string("/proc/self/uid_map").map_or(true, maps_all)
}
