//! Numbers that no other picoprocess of the sandbox will draw.

use crate::host;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use zerocopy::IntoBytes;

/// Counts up from a random start; 0 until there is one.
static NEXT: AtomicU64 = AtomicU64::new(0);

/// It is at least 2^62, so smaller numbers can have meanings of their own.
pub fn number() -> u64 {
    if NEXT.load(Relaxed) == 0 {
        let mut start = 0u64;
        host::random_bytes(start.as_mut_bytes());
        let _ = NEXT.compare_exchange(0, start >> 2 | 1 << 62, Relaxed, Relaxed);
    }
    NEXT.fetch_add(1, Relaxed)
}

/// In a copy of the picoprocess.
pub fn start_anew() {
    NEXT.store(0, Relaxed);
}
