//! What the sandbox knows about a process.

use pal_abi::Usage;
use serde::{Deserialize, Serialize};

/// The ID of a process, thread, group or session.
pub type Pid = u32;

/// Names a terminal. The caller's is 0; the libOS chooses the others.
pub type TerminalId = u64;

/// The process that adopts orphans.
pub const INIT: Pid = 1;

/// One more than the highest ID.
pub const PID_MAX: Pid = 1 << 22;

pub(crate) const SIGHUP: u8 = linux_raw_sys::general::SIGHUP as u8;
pub(crate) const SIGKILL: u8 = linux_raw_sys::general::SIGKILL as u8;
pub(crate) const SIGCHLD: u8 = linux_raw_sys::general::SIGCHLD as u8;
pub(crate) const SIGCONT: u8 = linux_raw_sys::general::SIGCONT as u8;

/// Names one process for ever, even once its ID is reused: what a pidfd holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pin {
    /// Its ID.
    pub pid: Pid,
    /// How often IDs had wrapped when it got that one.
    pub lap: u32,
}

/// What decides who may signal whom.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    /// The real user.
    pub uid: u32,
    /// The effective user.
    pub euid: u32,
    /// The saved user.
    pub suid: u32,
    /// The real group.
    pub gid: u32,
    /// The effective group.
    pub egid: u32,
    /// Whether it has `CAP_KILL`.
    pub may_kill: bool,
}

/// The part of a [`Record`] that the process sets by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// Who it is.
    pub credentials: Credentials,
    /// Its `comm`, padded with zeros.
    pub name: [u8; 16],
    /// Whether it adopts its orphaned descendants.
    pub subreaper: bool,
}

/// The last thing that happened to a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// It was born.
    Running,
    /// This signal stopped it.
    Stopped(u8),
    /// It runs again.
    Continued,
    /// It ended with this code.
    Exited(u8),
    /// This signal ended it.
    Killed(u8),
    /// This signal ended it, with a core dump.
    Dumped(u8),
}

impl State {
    /// Whether the process is a zombie.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Exited(_) | Self::Killed(_) | Self::Dumped(_))
    }

    /// Whether the process is stopped.
    pub fn is_stopped(self) -> bool {
        matches!(self, Self::Stopped(_))
    }

    /// The status that wait4 gives.
    pub fn wait_status(self) -> u32 {
        match self {
            Self::Running | Self::Continued => 0xffff,
            Self::Stopped(signal) => u32::from(signal) << 8 | 0x7f,
            Self::Exited(code) => u32::from(code) << 8,
            Self::Killed(signal) => signal.into(),
            Self::Dumped(signal) => u32::from(signal) | 0x80,
        }
    }

    /// The `si_code` and `si_status` that waitid and SIGCHLD give.
    pub fn code_and_status(self) -> (u32, u8) {
        use linux_raw_sys::general::{CLD_CONTINUED, CLD_DUMPED, CLD_EXITED, CLD_KILLED, CLD_STOPPED};
        match self {
            Self::Running | Self::Continued => (CLD_CONTINUED, SIGCONT),
            Self::Stopped(signal) => (CLD_STOPPED, signal),
            Self::Exited(code) => (CLD_EXITED, code),
            Self::Killed(signal) => (CLD_KILLED, signal),
            Self::Dumped(signal) => (CLD_DUMPED, signal),
        }
    }

    /// Whether going from here to `next` is something that a parent hears of.
    pub(crate) fn is_changed_by(self, next: Self) -> bool {
        !self.has_ended() && (next.has_ended() || self.is_stopped() != next.is_stopped())
    }
}

/// The public record of a process, living or zombie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// Its ID.
    pub pid: Pid,
    /// See [`Pin::lap`].
    pub lap: u32,
    /// Its parent; 0 for [`INIT`].
    pub parent: Pid,
    /// Its process group.
    pub group: Pid,
    /// Its session.
    pub session: Pid,
    /// Its controlling terminal.
    pub terminal: Option<TerminalId>,
    /// What its parent gets when it ends; 0 for nothing.
    pub exit_signal: u8,
    /// Whether it has called execve.
    pub execed: bool,
    /// When it was born, on a clock of the libOS's choice.
    pub started: u64,
    /// What it says of itself.
    pub profile: Profile,
    /// The last thing that happened to it.
    pub state: State,
    /// What it and the children that it reaped had used, when it last reported a state.
    pub usage: Usage,
}

impl Record {
    /// The name of this very process.
    pub fn pin(&self) -> Pin {
        Pin { pid: self.pid, lap: self.lap }
    }

    /// The record of a PID 1 that has no program.
    pub(crate) fn init() -> Self {
        Self {
            pid: INIT,
            lap: 0,
            parent: 0,
            group: INIT,
            session: INIT,
            terminal: None,
            exit_signal: SIGCHLD,
            execed: true,
            started: 0,
            profile: Profile { name: *b"init\0\0\0\0\0\0\0\0\0\0\0\0", ..Profile::default() },
            state: State::Running,
            usage: Usage::default(),
        }
    }
}

/// Adds up usage as Linux does for reaped children.
pub fn total(a: Usage, b: Usage) -> Usage {
    Usage {
        user_time: a.user_time.saturating_add(b.user_time),
        system_time: a.system_time.saturating_add(b.system_time),
        peak_resident: a.peak_resident.max(b.peak_resident),
        minor_faults: a.minor_faults.saturating_add(b.minor_faults),
        major_faults: a.major_faults.saturating_add(b.major_faults),
        voluntary_switches: a.voluntary_switches.saturating_add(b.voluntary_switches),
        involuntary_switches: a.involuntary_switches.saturating_add(b.involuntary_switches),
    }
}
