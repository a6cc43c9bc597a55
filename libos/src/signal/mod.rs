//! Signals. They exist in the libOS alone: the host only interrupts a thread, so that it looks at its queues.

mod action;
mod deliver;
mod fault;
mod frame;
mod info;
mod number;
mod pending;
mod send;
mod signalfd;
mod stack;

pub use action::{Action, Actions};
pub use info::{GuestInfo, Info};
pub use number::{Signal, SignalSet};
pub use pending::Pending;
pub use send::{arrivals, send, tell_of_child};
pub use signalfd::SignalFd;
pub use stack::{AlternateStack, GuestStack};
