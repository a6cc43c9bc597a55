//! Where things lie in a picoprocess.
//!
//! ```text
//! guest | ... thread 1, thread 0 | start record | libOS | heap ... | PAL floor | vDSO, PAL, the kernel's stack
//! ```
//!
//! What every process touches lies together, from thread 0 to the start of the heap, so a copy has few page tables.

use pal_abi::Range;

/// The guest's addresses.
pub const GUEST: Range = Range { start: 0x1_0000, end: 0x6f00_0000_0000 };
/// The size of the libOS's heap.
pub const HEAP_SIZE: usize = 64 << 30;
/// The addresses that a thread has, at a multiple of this.
pub const THREAD_SPAN: usize = 256 << 10;
/// The most threads in a picoprocess.
pub const MAX_THREADS: usize = 1 << 15;

const GIB: usize = 1 << 30;
/// What one page table covers.
const TABLE_SPAN: usize = 2 << 20;

/// The addresses that follow from where the kernel put the PAL, and are as random as that.
#[derive(Clone, Copy)]
pub struct Layout {
    /// A multiple of 4 GiB, with only the PAL and the host's own mappings above it.
    pub pal_floor: usize,
    /// Where thread 0's span ends, and the start record begins.
    pub anchor: usize,
}

impl Layout {
    /// `None` if the kernel put the PAL too low.
    pub fn below(pal: usize) -> Option<Self> {
        let pal_floor = pal.checked_sub(GIB)? & !(4 * GIB - 1);
        let anchor = pal_floor.checked_sub(HEAP_SIZE + 5 * GIB)? + (pal & (4 * GIB - TABLE_SPAN)) + THREAD_SPAN;
        (anchor > GUEST.end + MAX_THREADS * THREAD_SPAN).then_some(Self { pal_floor, anchor })
    }
}
