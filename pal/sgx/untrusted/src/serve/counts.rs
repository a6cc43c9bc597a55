//! The counts of `--stats`. The host can see all of this, so they work for any enclave.

use super::transfer::tell_launcher;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use pal_abi::launch::{EnclaveStats, Report};

/// An enclave that is killed can't report, so one that goes to sleep does so once it has made this many exits.
const MANY_EXITS: u64 = 32;

static IS_ON: AtomicBool = AtomicBool::new(false);
static ENCLAVES: AtomicU64 = AtomicU64::new(1);
static EXITS: AtomicU64 = AtomicU64::new(0);
static ASYNC_EXITS: AtomicU64 = AtomicU64::new(0);
static EXITLESS_CALLS: AtomicU64 = AtomicU64::new(0);

pub fn init(is_on: bool) {
    IS_ON.store(is_on, Relaxed);
    report();
}

fn count(counter: &AtomicU64) {
    if IS_ON.load(Relaxed) {
        counter.fetch_add(1, Relaxed);
    }
}

pub fn count_exit() {
    count(&EXITS);
}

/// An exception or an interrupt has stopped a thread in the enclave.
pub fn count_async_exit() {
    count(&ASYNC_EXITS);
}

pub fn count_exitless_call() {
    count(&EXITLESS_CALLS);
}

pub fn report_if_many() {
    if EXITS.load(Relaxed) >= MANY_EXITS {
        report();
    }
}

/// Sends what has been counted since the last report.
pub fn report() {
    if !IS_ON.load(Relaxed) {
        return;
    }
    let [enclaves, exits, async_exits, exitless_calls] =
        [&ENCLAVES, &EXITS, &ASYNC_EXITS, &EXITLESS_CALLS].map(|counter| counter.swap(0, Relaxed));
    let report = Report::EnclaveStats(EnclaveStats { enclaves, exits, async_exits, exitless_calls });
    if let Ok(message) = postcard::to_slice(&report, &mut [0; 64]) {
        let _ = tell_launcher(message);
    }
}
