//! The calls that are inlined into a task's loop.
//!
//! The host's kernel leaves the return predictor cold, so each frame that is open across a host call costs a
//! misprediction.

use super::Call;
use crate::errno::Result;
use crate::syscall::argument::Argument;
use crate::syscall::io::{epoll, transfer};
use crate::task::Task;
use syscalls::x86_64::Sysno;

/// A row is a handler, which must be `#[inline(always)]`, and its registers. Through `Handler` it would keep a frame.
macro_rules! inlined_calls {
    ($($module:ident::$name:ident($($index:literal),*),)*) => {
        pub const CALLS: &[Call] = calls![$($module::$name,)*];

        /// Serves the call with this number: here if it is one of these, and else by `other`.
        #[inline(always)]
        pub fn serve(task: &mut Task, number: usize, other: impl FnOnce(&mut Task) -> Result<usize>) -> Result<usize> {
            let arguments = task.cpu.arguments();
            match number {
                $(_ if number == Sysno::$name as usize => $module::$name(task, $(Argument::decode(arguments[$index])),*),)*
                _ => other(task),
            }
        }
    };
}

inlined_calls![
    transfer::read(0, 1, 2),
    transfer::write(0, 1, 2),
    transfer::pread64(0, 1, 2, 3),
    transfer::pwrite64(0, 1, 2, 3),
    epoll::epoll_wait(0, 1, 2, 3),
];
