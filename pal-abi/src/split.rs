//! What [`Host::sandbox_set_policy`](crate::Host::sandbox_set_policy) is asked, and what the new sandbox's creator
//! is told. Both are in postcard's encoding.

use alloc::string::String;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// The longest encoded [`Terms`].
pub const MAX_TERMS: usize = 32 << 10;
/// The most paths in them, and the most streams that a sandbox can take along.
pub const MAX_KEPT: usize = 64;

/// The rights that a split sandbox keeps. It also has the libOS's own mounts, the symbolic links, the `deny` rules,
/// and private directories that start empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// Whether it keeps the system directories.
    pub system: bool,
    /// The other files that it keeps. Where two paths lead to a file, the longer decides.
    pub paths: Vec<KeptPath>,
    /// Where it may serve, as a manifest's rules. Each must lie within one of its creator's.
    pub listen: Vec<String>,
    /// The same for where it may connect.
    pub connect: Vec<String>,
    /// The ID that its first process goes on with.
    pub first_pid: u32,
}

/// A file or directory, with the mounts beneath it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptPath {
    /// As for a [`Mount`](crate::launch::Mount).
    pub path: Vec<u8>,
    /// Whether what is writable there stays so.
    pub writable: bool,
    /// Whether it has the next of [`Narrowing::files`](crate::Narrowing::files). One inside a mount of the host's must.
    pub has_file: bool,
}

/// What has become of the first process of a split sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    /// This signal has stopped it.
    Stopped(u8),
    /// It exited with this code, and the sandbox is gone.
    Exited(u8),
    /// It died of this signal, and the sandbox is gone.
    Killed(u8),
}
