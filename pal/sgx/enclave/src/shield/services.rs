//! Short forms of the calls that threads, locks, memory and clocks need.

use super::{call, watch};
use core::sync::atomic::{AtomicU64, Ordering::SeqCst};
use pal_abi::{Clock, Deadline, Range, Result};
use sgx_calls::{Interrupt, PageRequest, Pages, StartThread, Subject, Time, Wake, Yield};

/// Sleeps until [`wake`] names this thread, unless it has since the last sleep. It may end for no reason.
pub fn sleep(deadline: Deadline) {
    let _ = watch(&mut [], deadline, false);
}

pub fn wake(thread: u32) {
    let _ = call(&Wake(thread));
}

/// Makes a thread look at its attention word, in which the caller has set a bit.
pub fn interrupt(thread: u32) {
    let _ = call(&Interrupt(Subject::Thread(thread)));
}

pub fn yield_now() {
    let _ = call(&Yield);
}

/// The host's word, except that the monotonic clock stands still where the host's runs backwards.
pub fn now(clock: Clock) -> Result<u64> {
    static LATEST: AtomicU64 = AtomicU64::new(0);
    let time = call(&Time(clock))?;
    Ok(if clock == Clock::Monotonic { LATEST.fetch_max(time, SeqCst).max(time) } else { time })
}

pub fn start_thread(thread: u32) -> Result<()> {
    call(&StartThread(thread))
}

/// Success is only the host's word, until EACCEPT confirms it.
pub fn pages(range: Range, request: PageRequest) -> Result<()> {
    call(&Pages(range, request))
}
