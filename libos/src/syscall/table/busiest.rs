//! The calls that are inlined into a task's loop.
//!
//! The host's kernel leaves the return predictor cold, so each frame that is open across a host call costs a
//! misprediction.

use super::Call;
use crate::errno::Result;
use crate::syscall::Handler;
use crate::syscall::io::{epoll, transfer};
use crate::task::Task;
use syscalls::x86_64::Sysno;

/// Takes rows as `calls!` does. Their handlers must be `#[inline(always)]`.
macro_rules! inlined_calls {
    ($($module:ident::$name:ident,)*) => {
        pub const CALLS: &[Call] = calls![$($module::$name,)*];

        /// Serves the call with this number: here if it is one of these, and else by `other`.
        #[inline(always)]
        pub fn serve(task: &mut Task, number: usize, other: impl FnOnce(&mut Task) -> Result<usize>) -> Result<usize> {
            match number {
                $(_ if number == Sysno::$name as usize => Handler::call($module::$name, task),)*
                _ => other(task),
            }
        }
    };
}

inlined_calls![transfer::read, transfer::write, transfer::pread64, transfer::pwrite64, epoll::epoll_wait,];
