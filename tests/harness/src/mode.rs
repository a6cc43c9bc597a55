//! The ways in which Graphene can run a program.

use crate::Job;

/// One way to run a program. Each takes paths through the code that the others don't.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The default.
    Rewrite,
    /// Every system call traps.
    Trap,
    /// The host declares no optional capability.
    LinuxBasic,
    /// The host acts as one that forbids user namespaces, so the monitor opens files.
    NoNamespaces,
    /// The host can't copy a picoprocess, so a fork sends a snapshot and a page store.
    NoCopies,
    /// Dynamic programs run on the patched glibc, which `scripts/test` installs.
    Patched,
}

impl Mode {
    pub const ALL: [Self; 6] =
        [Self::Rewrite, Self::Trap, Self::LinuxBasic, Self::NoNamespaces, Self::NoCopies, Self::Patched];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rewrite => "rewrite",
            Self::Trap => "trap",
            Self::LinuxBasic => "linux-basic",
            Self::NoNamespaces => "no-namespaces",
            Self::NoCopies => "no-copies",
            Self::Patched => "patched",
        }
    }

    /// Selects this mode for a `graphene-run` or `graphene restore` that has no arguments yet.
    pub fn select(self, launcher: Job) -> Job {
        match self {
            Self::Rewrite => launcher,
            Self::Trap => launcher.args(["--entry", "trap"]),
            Self::LinuxBasic => launcher.args(["--host", "linux-basic"]),
            Self::NoNamespaces => launcher.env("GRAPHENE_DISABLE", "namespaces"),
            Self::NoCopies => launcher.env("GRAPHENE_DISABLE", "copy-on-write"),
            Self::Patched => launcher.args(["--libc", "patched"]),
        }
    }
}
