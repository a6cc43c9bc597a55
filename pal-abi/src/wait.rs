//! Clocks, events and waiting.

use crate::Handle;
use bitflags::bitflags;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A clock.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Clock {
    /// Since 1970. It may be set.
    Calendar,
    /// Since some moment that is the same for the whole sandbox. It never steps back.
    Monotonic,
}

/// When a wait ends.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deadline {
    /// The clock to watch.
    pub clock: Clock,
    /// The reading at or after which the wait ends, and never before.
    pub time: u64,
}

impl Deadline {
    /// Wait for ever.
    pub const NEVER: Self = Self::monotonic(u64::MAX);
    /// Don't wait.
    pub const NOW: Self = Self::monotonic(0);

    /// A reading of [`Clock::Monotonic`].
    pub const fn monotonic(time: u64) -> Self {
        Self { clock: Clock::Monotonic, time }
    }
}

/// What a stream is ready for.
#[repr(transparent)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct Readiness(u32);

bitflags! {
    impl Readiness: u32 {
        /// A read wouldn't wait. Also: an event is set, a mutex was taken, a process has ended.
        const READ = 1;
        /// Urgent data has come.
        const URGENT = 1 << 1;
        /// A write wouldn't wait.
        const WRITE = 1 << 2;
        /// The stream has failed, or a one-way pipe has no reader.
        const ERROR = 1 << 3;
        /// The peer is gone.
        const HANG_UP = 1 << 4;
        /// The peer will write no more to a two-way stream.
        const READ_HANG_UP = 1 << 13;
    }
}

/// Where a synchronization event keeps its state.
#[repr(C, u32)]
#[derive(Clone, Copy, Debug)]
pub enum EventState {
    /// In itself. It starts clear; setting it releases one waiter, now or later, which clears it.
    Own,
    /// In the aligned 32-bit word at this address. A wait gives `WouldBlock` unless the word holds
    /// [`WaitItem::expected`], and else sleeps until an event on the same word is set; check and sleep are one
    /// step. It may wake for no reason. An unmapped word gives `BadAddress`.
    Word(usize),
    /// The same for a word in a shared mapping, at whatever address each picoprocess has it. Needs
    /// [`Capabilities::SHARED_MEMORY`](crate::Capabilities::SHARED_MEMORY).
    SharedWord(usize),
}

/// One object of a wait.
#[repr(C)]
pub struct WaitItem<'a> {
    /// A mutex, event or process.
    pub object: &'a Handle,
    /// For an event on a word: the value at which to sleep.
    pub expected: u32,
    /// Filled in: what it is ready for, if anything.
    pub outcome: Readiness,
}

impl<'a> WaitItem<'a> {
    /// Waits for `object`.
    pub fn new(object: &'a Handle) -> Self {
        Self { object, expected: 0, outcome: Readiness::empty() }
    }
}

/// How to wait.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    /// When to give [`Error::TimedOut`](crate::Error::TimedOut).
    pub deadline: Deadline,
    /// Whether to give [`Error::Interrupted`](crate::Error::Interrupted) when the thread wants attention.
    pub interruptible: bool,
}
