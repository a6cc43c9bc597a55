//! The trusted PAL's heap. Its pages are accepted as it grows, so using them never faults.

use super::sync::RawMutex;
use super::{header, pages};
use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use pal_abi::Range;
use talc::base::{Talc, binning::Binning};

const STEP: usize = 256 << 10;

static HAS_RUN_OUT: AtomicBool = AtomicBool::new(false);
static WIPES: AtomicBool = AtomicBool::new(false);

#[cfg_attr(freestanding, global_allocator)]
#[cfg_attr(not(freestanding), used)]
static HEAP: Heap = Heap(talc::TalcLock::new(Growth { used: 0, end: None }));

struct Heap(talc::TalcLock<RawMutex, Growth>);

// SAFETY: each call is passed on as it came, and only a block that is being given up is written to.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { self.0.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise, by which the block is this long and no longer used.
        unsafe {
            if WIPES.load(Relaxed) {
                block.write_bytes(0, layout.size());
                core::hint::black_box(block);
            }
            self.0.dealloc(block, layout);
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise. The new block is another, and as long as what is copied.
        unsafe {
            if !WIPES.load(Relaxed) {
                return self.0.realloc(block, layout, size);
            }
            let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !new.is_null() {
                new.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            new
        }
    }
}

/// From now on, whatever is freed is wiped. So no copy of a key lingers, not even one that rustls has made.
pub fn wipe_what_is_freed() {
    WIPES.store(true, Relaxed);
}

/// In bytes.
pub fn capacity() -> usize {
    header().pal_heap().len()
}

/// Whether an allocation has ever failed.
pub fn has_run_out() -> bool {
    HAS_RUN_OUT.load(Relaxed)
}

#[derive(Debug)]
struct Growth {
    used: usize,
    end: Option<NonNull<u8>>,
}

// SAFETY: `end` is only an address to give back to the allocator, under its lock.
unsafe impl Send for Growth {}

// SAFETY: `acquire` allocates nothing, and gives `Ok` only after adding memory.
unsafe impl talc::source::Source for Growth {
    fn acquire<B: Binning>(talc: &mut Talc<Self, B>, layout: Layout) -> Result<(), ()> {
        let len = layout.size().checked_next_multiple_of(STEP).filter(|&len| len <= capacity() - talc.source.used);
        let len = len.ok_or_else(|| HAS_RUN_OUT.store(true, Relaxed))?;
        let range = Range::at(header().pal_heap().start + talc.source.used, len);
        // SAFETY: the range is unused, and directly follows the part in use. The allocator never reads what it hasn't
        // written, so it doesn't matter what the pages hold.
        unsafe {
            pages::take_for_pal(range);
            talc.source.end = match talc.source.end {
                Some(end) => Some(talc.extend(end, range.end as *mut u8)),
                None => talc.claim(range.start as *mut u8, range.len()),
            };
        }
        talc.source.used += len;
        Ok(())
    }
}
