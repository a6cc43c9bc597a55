//! Terminals that the caller passed as standard streams.

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// POSIX terminal settings, with the flag values and character positions of x86-64 Linux.
#[repr(C)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct TerminalSettings {
    /// `c_iflag`.
    pub input: u32,
    /// `c_oflag`.
    pub output: u32,
    /// `c_cflag`, with the speed.
    pub control: u32,
    /// `c_lflag`.
    pub local: u32,
    /// Always 0: no other line discipline can be chosen.
    pub discipline: u8,
    /// `c_cc`.
    pub characters: [u8; 19],
}

/// The size of a terminal.
#[repr(C)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct WindowSize {
    /// In characters.
    pub rows: u16,
    /// In characters.
    pub columns: u16,
    /// In pixels.
    pub width: u16,
    /// In pixels.
    pub height: u16,
}

/// When new settings take effect.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Apply {
    /// At once.
    Now,
    /// Once output has been sent.
    AfterOutput,
    /// The same, and unread input is thrown away.
    AfterOutputDiscardInput,
}

/// A direction of a terminal.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Queue {
    /// What was typed.
    Input,
    /// What was written.
    Output,
}
