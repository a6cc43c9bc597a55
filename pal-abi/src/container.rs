//! What the libOS is told of a sandbox that an OCI engine asked for. docs/containers.md says where each part comes from.

use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// The part of a [`Config`](crate::launch::Config) that only a container has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Container {
    /// The bounding set of capabilities, by Linux's numbers.
    pub capabilities: u64,
    /// Whether the program starts with `no_new_privs`.
    pub no_new_privileges: bool,
    /// The lowest port that takes no capability.
    pub first_free_port: u16,
    /// Whether the host lets the sandbox treat other users' files as its own.
    pub overrides_owners: bool,
    /// The paths of the mounts from which no program may be started.
    pub no_exec: Vec<Vec<u8>>,
    /// Sorted by number. The first rule that matches a call decides, and a call that none matches is served.
    pub call_rules: Vec<CallRule>,
}

/// One rule of a seccomp profile.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallRule {
    /// The system call's, on x86-64.
    pub number: u16,
    /// All must hold.
    pub conditions: Vec<Condition>,
    /// What then becomes of the call.
    pub verdict: Verdict,
}

/// That an argument, less the bits outside `mask`, lies in a range or outside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    /// The argument's place, from 0.
    pub index: u8,
    /// The bits that count.
    pub mask: u64,
    /// The lowest and the highest value.
    pub range: (u64, u64),
    /// Whether it must lie in the range.
    pub is_inside: bool,
}

impl Condition {
    /// Whether it holds for a call with these arguments.
    pub fn holds(&self, arguments: &[u64; 6]) -> bool {
        let is_inside = |argument: &u64| (self.range.0..=self.range.1).contains(&(argument & self.mask));
        arguments.get(usize::from(self.index)).is_some_and(is_inside) == self.is_inside
    }
}

/// What becomes of a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// It is served.
    Allow,
    /// It gives this error number.
    Fail(u16),
    /// The process dies of SIGSYS.
    Kill,
}
