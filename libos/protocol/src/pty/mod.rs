//! Pseudo-terminals. The leader keeps each one, so that any process can open it and none takes it down by dying.
//!
//! An open file of either end is a cell, whose value the leader keeps a [`View`] of the pty. No request waits: one
//! that would gives `EAGAIN`, and its caller watches the cell.

mod discipline;
mod pair;
mod screen;

pub(crate) use pair::{Pair, Side};

use crate::TerminalId;
use crate::ipc::{CellId, Value};
use alloc::vec::Vec;
use pal_abi::{Queue, Readiness, TerminalSettings, WindowSize};
use serde::{Deserialize, Serialize};

/// The most ptys in a sandbox: Linux's default for `/proc/sys/kernel/pty/max`.
pub const MAX_PTYS: u32 = 4096;
/// The most bytes that one request moves.
pub const MAX_TRANSFER: usize = 16 * 1024;
/// A writer waits once this much is unread.
const BUFFER_LIMIT: usize = 64 * 1024;

/// The name for job control of `/dev/pts/NUMBER`.
pub fn terminal_id(number: u32) -> TerminalId {
    TerminalId::from(number) + 1
}

/// The reverse of [`terminal_id`]; `None` for a terminal of the host's.
pub fn number_of(terminal: TerminalId) -> Option<u32> {
    terminal.checked_sub(1)?.try_into().ok()
}

/// The name for job control of the host's terminal that the process `pid` came into the sandbox with.
pub fn visitors_terminal(pid: crate::Pid) -> TerminalId {
    TerminalId::from(pid) << 32 | 1
}

/// The body of an [`ipc::Request::Pty`](crate::ipc::Request::Pty).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// In a restored sandbox: makes a cell an open file of the pty with this number, of its master if `true`.
    Reopen(CellId, u32, bool),
    /// Makes a pty that belongs to this user, with the cell as its master. Gives its number, a `u32`.
    OpenMaster(CellId, u32),
    /// Makes the cell an open file of the slave with this number.
    OpenSlave(CellId, u32),
    /// Gives a `Vec<u32>`: the numbers of the ptys whose master is open.
    List,
    /// Gives the [`Status`] of one of those.
    Describe(u32),
    /// Acts on an open file. `EIO` if its pty is gone.
    Use(CellId, Op),
}

/// Something to do to an end of a pty. Each gives `()`, unless it names another type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    /// Gives a `Vec<u8>` of at most this length, which is empty at an end of file.
    Read(u32),
    /// Gives the number of bytes taken, a `u32`.
    Write(Vec<u8>),
    /// `TCSETS` and its kin.
    Configure {
        /// The new settings.
        settings: TerminalSettings,
        /// Whether to throw away what the slave hasn't read.
        discard_input: bool,
    },
    /// `TIOCSWINSZ`.
    Resize(WindowSize),
    /// `TCFLSH`.
    Discard(Queue),
    /// `TCXONC`.
    Pause(Queue, bool),
    /// `TIOCSPTLCK`.
    SetLocked(bool),
    /// `TIOCPKT`.
    SetPackets(bool),
    /// `TIOCSIG`.
    Raise(u8),
}

/// What can be asked about a pty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// Who opened the master.
    pub user: u32,
    /// Those of the slave.
    pub settings: TerminalSettings,
    /// Its size.
    pub size: WindowSize,
    /// The bytes that the master can read.
    pub unread_output: u32,
    /// The bytes that the slave can read.
    pub unread_input: u32,
    /// Whether the slave can't be opened yet.
    pub is_locked: bool,
    /// Whether the master's reads begin with a byte of status.
    pub has_packets: bool,
}

/// What the holder of an open file knows without asking.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct View {
    /// What this end is ready for.
    pub readiness: Readiness,
    /// Changes each time that this end gets something to read.
    pub arrivals: u64,
    /// `VMIN` and `VTIME`, unless reads are of lines or this is the master.
    pub timing: Option<(u8, u8)>,
}

impl View {
    /// A slave whose master has closed, or either end once the pty has died with a leader.
    pub(crate) const HUNG_UP: Self = Self {
        readiness: Readiness::READ.union(Readiness::WRITE).union(Readiness::ERROR).union(Readiness::HANG_UP),
        arrivals: 0,
        timing: None,
    };

    /// What a cell's value says.
    pub fn of(&[_, readiness, arrivals, timing]: &Value) -> Self {
        let [is_timed, least, time, ..] = timing.to_le_bytes();
        let readiness = Readiness::from_bits_truncate(readiness as u32);
        Self { readiness, arrivals, timing: (is_timed != 0).then_some((least, time)) }
    }

    /// The first word is left to the cell's holders.
    pub(crate) fn store(self, value: &mut Value) {
        let timing = self.timing.map_or(0, |(least, time)| u32::from_le_bytes([1, least, time, 0]));
        *value = [value[0], self.readiness.bits().into(), self.arrivals, timing.into()];
    }
}

/// Whether `byte` is a later byte of a character, and so takes no column.
fn is_continuation(settings: &TerminalSettings, byte: u8) -> bool {
    settings.input & linux_raw_sys::general::IUTF8 != 0 && byte & 0xc0 == 0x80
}
