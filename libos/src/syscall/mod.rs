//! System calls. [`table`] names a handler for each; a handler decodes and checks its arguments, calls a
//! subsystem, and copies the answer out.

mod argument;
mod dispatch;
mod fs;
mod io;
mod ipc;
mod net;
mod profile;
mod stats;
mod survey;
mod table;
mod tasks;
mod trace;

pub use argument::*;
pub use dispatch::*;
pub use stats::{forget_stats, report_stats};
pub use table::*;
pub use trace::trace_signal;
