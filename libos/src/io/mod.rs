//! Files that aren't in the tree (pipes, counters, timers, terminals, epoll), and what works on any file: waiting
//! for it, locking it, copying from it and closing it. docs/io.md has the design.

pub mod aio;
pub mod checkpoint;
mod close;
pub mod copy;
pub mod counter;
pub mod device;
pub mod epoll;
mod keeper;
pub mod lock;
pub mod pipe;
pub mod poll;
mod stream;
pub mod terminal;
pub mod timer;
mod waiter;

pub use close::{close, close_all, close_on_exec, release};
pub use pipe::fifo;
pub use poll::wait_until_ready;
pub use stream::{Stream, adopt_stream, open_standard_streams, reopen, settle_terminal, standard_stream_ids};
pub use waiter::Few;

use crate::errno::{Errno, Result};
use crate::file::File;
use crate::signal::Signal;
use crate::task::Task;
use pal_abi::{Metadata, PAGE_SIZE, Position, Source};

/// What `fstat` says of an eventfd and its like, which on Linux all share one inode.
pub fn anonymous_metadata() -> Metadata {
    Metadata { device: 14, inode: 1, permissions: 0o600, links: 1, block_size: PAGE_SIZE as u32, ..Metadata::default() }
}

/// Writes on the guest's behalf, so that a broken pipe raises SIGPIPE.
#[inline(always)]
pub fn write(task: &Task, file: &File, position: Position, buffers: &[Source<'_>]) -> Result<usize> {
    let outcome = file.write(task, position, buffers);
    if outcome == Err(Errno::EPIPE) {
        task.raise(Signal::SIGPIPE);
    }
    outcome
}

/// Moves bytes until there are `target`. Once some have moved, an error only ends the transfer.
#[cold]
pub fn complete(
    task: &Task,
    mut done: usize,
    target: usize,
    mut step: impl FnMut(usize) -> Result<usize>,
) -> Result<usize> {
    while done < target {
        match step(done) {
            Ok(len @ 1..) => done += len,
            // Only a signal handler may cut the guest's transfer short.
            Err(errno) if errno.is_restart() => {
                task.restart.progress.set(done);
                return Err(errno);
            }
            _ => break,
        }
    }
    Ok(done)
}

/// For a call that writes as one step of several, and so can't be resumed within it: an interrupt that comes after
/// some bytes have gone makes a short write.
pub fn without_resuming(task: &Task, outcome: Result<usize>) -> Result<usize> {
    Some(task.restart.progress.take()).filter(|done| *done > 0).map_or(outcome, Ok)
}
