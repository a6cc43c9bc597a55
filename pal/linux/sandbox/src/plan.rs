//! What the launcher asks for, and what it is told.

use pal_abi::launch::Config;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

/// A sandbox to run.
pub struct Plan {
    /// What the libOS is told. Its mounts are also the policy that the kernel enforces.
    pub config: Config,
    /// For each mount of `config`, in order: where a `MountKind::Host` comes from.
    pub sources: Vec<Option<MountSource>>,
    /// The libOS's ELF image.
    pub libos: &'static [u8],
    /// Where `--trace` goes.
    pub trace: Option<OwnedFd>,
    /// Declare no optional capability.
    pub basic: bool,
}

/// The host's side of a mount.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MountSource {
    /// An absolute path with no symbolic link in it.
    pub path: PathBuf,
    /// Show it as a user with no privileges sees it, even to a caller who is root.
    pub unprivileged: bool,
}

/// How a sandbox ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The program exited with this code.
    Exited(u8),
    /// The program died of this signal, from inside the sandbox or outside.
    Killed(u8),
}

/// One thing that `graphene doctor` reports about the host.
#[derive(Clone, Debug)]
pub struct Finding {
    /// What was looked for, such as "seccomp".
    pub feature: &'static str,
    /// What was found.
    pub detail: String,
    /// If it is missing or weak: what follows from that, and what to do.
    pub advice: Option<String>,
    /// No sandbox can start without it, and it is missing.
    pub fatal: bool,
}
