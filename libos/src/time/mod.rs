//! Clocks and timers.

mod abi;
mod clock;
mod timers;

pub use abi::*;
pub use clock::GuestClock;
pub use timers::{Notification, Timer, Timers, expire_timers, rearm};
