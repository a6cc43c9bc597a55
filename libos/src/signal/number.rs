//! Signals, and sets of them.

use crate::errno::{Result, ensure};
use crate::guest::GuestPtr;
use core::ops::{BitAnd, BitOr, Not};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// From 1 to 64.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signal(u8);

macro_rules! signals {
    ($($name:ident)*) => {
        impl Signal {
            $(pub const $name: Self = Self(linux_raw_sys::general::$name as u8);)*

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                    _ => "SIGRT",
                }
            }
        }
    };
}

signals! {
    SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 SIGPIPE SIGALRM SIGTERM
    SIGSTKFLT SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU SIGXFSZ SIGVTALRM SIGPROF SIGWINCH SIGIO
    SIGPWR SIGSYS
}

impl Signal {
    pub fn new(number: i32) -> Result<Self> {
        ensure!((1..=64).contains(&number), EINVAL);
        Ok(Self(number as u8))
    }

    pub fn number(self) -> u8 {
        self.0
    }

    /// Whether each one that is sent is also delivered.
    pub fn is_realtime(self) -> bool {
        u32::from(self.0) >= linux_raw_sys::general::SIGRTMIN
    }
}

/// Signal `n` is bit `n - 1`.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Serialize, Deserialize)]
pub struct SignalSet(pub u64);

use Signal as S;

impl SignalSet {
    pub const ALL: Self = Self(u64::MAX);
    pub const UNBLOCKABLE: Self = Self::of(&[S::SIGKILL, S::SIGSTOP]);
    pub const STOPS: Self = Self::of(&[S::SIGSTOP, S::SIGTSTP, S::SIGTTIN, S::SIGTTOU]);
    pub const IGNORED_BY_DEFAULT: Self = Self::of(&[S::SIGCHLD, S::SIGCONT, S::SIGURG, S::SIGWINCH]);
    const SYNCHRONOUS: Self = Self::of(&[S::SIGSEGV, S::SIGBUS, S::SIGILL, S::SIGTRAP, S::SIGFPE, S::SIGSYS]);

    pub const fn of(signals: &[Signal]) -> Self {
        match signals {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << (first.0 - 1) | Self::of(rest).0),
        }
    }

    /// Reads the guest's set, which it says is `size` bytes long.
    pub fn read(set: GuestPtr<Self>, size: usize) -> Result<Self> {
        ensure!(size == size_of::<Self>(), EINVAL);
        set.read()
    }

    pub fn contains(self, signal: Signal) -> bool {
        !(self & signal.into()).is_empty()
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn blockable(self) -> Self {
        self & !Self::UNBLOCKABLE
    }

    /// The one that Linux delivers first: a fault, or else the lowest.
    pub fn first(self) -> Option<Signal> {
        let set = [self & Self::SYNCHRONOUS, self].into_iter().find(|set| !set.is_empty())?;
        Some(Signal(set.0.trailing_zeros() as u8 + 1))
    }

    pub fn iter(self) -> impl Iterator<Item = Signal> {
        (1..=64).map(Signal).filter(move |signal| self.contains(*signal))
    }
}

impl From<Signal> for SignalSet {
    fn from(signal: Signal) -> Self {
        Self(1 << (signal.0 - 1))
    }
}

impl BitOr for SignalSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for SignalSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Not for SignalSet {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}
