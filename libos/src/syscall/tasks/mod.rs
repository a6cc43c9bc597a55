//! The calls on threads, processes, their memory and their signals.

pub mod credentials;
pub mod futex;
pub mod identity;
pub mod kill;
pub mod lifecycle;
pub mod locking;
pub mod memory;
pub mod peek;
pub mod prctl;
pub mod resources;
pub mod scheduling;
pub mod signal;
pub mod system;
pub mod time;
pub mod timers;
pub mod wait;
