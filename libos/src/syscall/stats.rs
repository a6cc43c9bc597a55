//! The counts behind `--stats`.

use super::CALL_NUMBERS;
use crate::host;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use pal_abi::launch::{Report, Stats};
use syscalls::x86_64::Sysno;

/// How a call reached the libOS.
#[derive(Clone, Copy)]
pub enum Entry {
    Patched,
    Rewritten,
    Trapped,
}

static ENTRIES: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];
static CALLS: [AtomicU64; CALL_NUMBERS] = [const { AtomicU64::new(0) }; CALL_NUMBERS];

pub fn count(entry: Entry, number: usize) {
    ENTRIES[entry as usize].fetch_add(1, Relaxed);
    CALLS.get(number).inspect(|count| _ = count.fetch_add(1, Relaxed));
}

/// Takes what has been counted, if `--stats` asks for it.
fn take() -> Option<Stats> {
    host::config().stats.then(|| {
        let counts = CALLS.iter().map(|count| count.swap(0, Relaxed)).enumerate().filter(|(_, count)| *count > 0);
        Stats {
            patched: ENTRIES[Entry::Patched as usize].swap(0, Relaxed),
            rewritten: ENTRIES[Entry::Rewritten as usize].swap(0, Relaxed),
            trapped: ENTRIES[Entry::Trapped as usize].swap(0, Relaxed),
            syscalls: counts.filter_map(|(number, count)| Some((Sysno::new(number)?.name().into(), count))).collect(),
        }
    })
}

pub fn report_stats() {
    if let Some(stats) = take() {
        host::launcher::report(&Report::Stats(stats));
    }
}

/// In a copy of the picoprocess, whose original will report these.
pub fn forget_stats() {
    take();
}
