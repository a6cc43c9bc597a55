//! What a sandbox may use up, held from outside it.
//!
//! The kernel holds what it can: descriptors by `RLIMIT_NOFILE`, private directories by the size of a tmpfs, memory by
//! a cgroup. The rest falls to the *warden*, a process beside the monitor that no guest can flood, stall or stop.

mod admission;
mod census;
mod cgroup;
mod ledger;
mod memory;
mod meter;
mod seccomp;
mod warden;
mod watch;

pub use census::{GUEST_NAME, MONITOR_NAME, require_own_proc};
pub use cgroup::describe as describe_cgroup;
pub use meter::{Meter, Note};
pub use warden::Warden;

use std::time::Duration;

/// The threads that `processes` allows by itself, beyond one for each process.
const SPARE_THREADS: u64 = 8192;
/// The descriptors that a picoprocess may hold for itself: its streams to the others, and mapped files.
const OWN_DESCRIPTORS: u64 = 256;

/// What a sandbox may use up. All but `open_files` are totals for the whole sandbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Limits {
    /// Bytes of memory, with those in private directories and memfds.
    pub memory: Option<u64>,
    /// Processes at a time, beside PID 1.
    pub processes: Option<u64>,
    /// Threads at a time.
    pub threads: Option<u64>,
    /// Descriptors in each process.
    pub open_files: Option<u64>,
    /// Bytes in private directories.
    pub tmp_size: Option<u64>,
    pub cpu_time: Option<Duration>,
    pub wall_time: Option<Duration>,
}

impl Limits {
    /// A limit on processes would be hollow if threads could take the host's IDs instead.
    pub fn threads_in_force(&self) -> Option<u64> {
        self.threads.or(self.processes.map(|processes| processes.saturating_add(SPARE_THREADS)))
    }

    /// The host's limit on the descriptors of a picoprocess. One of the guest's can take two, and PID 1 has two for
    /// each process.
    pub(crate) fn host_descriptors(&self, mounts: usize) -> Option<u64> {
        let doubled = self.open_files?.saturating_add(self.processes.unwrap_or(0)).saturating_mul(2);
        Some(doubled.saturating_add(mounts as u64 + OWN_DESCRIPTORS))
    }

    /// Whether the private directories must be measured together.
    pub(crate) fn counts_private_files(&self) -> bool {
        self.memory.is_some() || self.tmp_size.is_some()
    }

    fn needs_warden(&self) -> bool {
        *self != Self { open_files: self.open_files, ..Self::default() }
    }
}
