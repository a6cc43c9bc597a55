//! Linux's structures for times. Inside the libOS a time is a `u64` of nanoseconds, which saturates.

use crate::errno::{Result, ensure};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const MICROSECOND: u64 = 1_000;
pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;
/// The unit of `times` and of /proc.
pub const CLOCK_TICK: u64 = SECOND / 100;

/// Seconds, and a fraction in units of `UNIT` nanoseconds.
#[repr(C, packed)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct SplitTime<const UNIT: u64> {
    pub seconds: i64,
    pub fraction: i64,
}

pub type Timespec = SplitTime<1>;
pub type Timeval = SplitTime<MICROSECOND>;

impl<const UNIT: u64> SplitTime<UNIT> {
    /// `EINVAL` if it is negative, or the fraction is a second or more.
    pub fn nanoseconds(self) -> Result<u64> {
        ensure!(self.seconds >= 0 && (self.fraction as u64) < SECOND / UNIT, EINVAL);
        Ok((self.seconds as u64).saturating_mul(SECOND).saturating_add(self.fraction as u64 * UNIT))
    }
}

impl<const UNIT: u64> From<u64> for SplitTime<UNIT> {
    fn from(nanoseconds: u64) -> Self {
        Self { seconds: (nanoseconds / SECOND) as i64, fraction: (nanoseconds % SECOND / UNIT) as i64 }
    }
}

/// `struct itimerspec` or `struct itimerval`.
#[repr(C, packed)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Interval<const UNIT: u64> {
    pub period: SplitTime<UNIT>,
    pub first: SplitTime<UNIT>,
}

pub type TimerSpec = Interval<1>;
pub type TimerVal = Interval<MICROSECOND>;
