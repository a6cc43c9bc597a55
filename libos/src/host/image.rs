//! What the linked image needs and an ordinary library doesn't: an entry point, a heap and a panic handler.
#![allow(unsafe_code)]

use crate::sync::RawMutex;
use core::alloc::{GlobalAlloc, Layout};
use core::fmt::Write;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, Ordering};
use pal_abi::launch::Report;
use pal_abi::{Allocation, MapFlags, Mapping, Pal, Protection, Range, Start};
use talc::base::{Talc, binning::Binning};

freestanding::runtime!();

#[unsafe(no_mangle)]
extern "C" fn graphene_start(pal: &'static Pal, start: &'static Start) -> ! {
    crate::boot(pal, start)
}

#[global_allocator]
static HEAP: Heap = Heap { dense: Part::new(HeapRange::EMPTY), main: Part::new(HeapRange::EMPTY) };

/// The bytes at the start of the heap's range that are for [`Together`](super::Together).
const DENSE: usize = 48 << 10;

type Part<const IS_DENSE: bool> = talc::TalcLock<RawMutex, HeapRange<IS_DENSE>>;

struct Heap {
    dense: Part<true>,
    main: Part<false>,
}

fn is_dense(block: *mut u8) -> bool {
    (block as usize) < super::start().heap_range.start + DENSE
}

// SAFETY: both parts are allocators, and a block goes back to the one in whose range it lies.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe {
            let dense = (super::TOGETHER.load(Ordering::Relaxed) > 0).then(|| self.dense.alloc(layout));
            dense.filter(|block| !block.is_null()).unwrap_or_else(|| self.main.alloc(layout))
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { if is_dense(block) { self.dense.dealloc(block, layout) } else { self.main.dealloc(block, layout) } }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise. A dense block is copied to a new one of `size`.
        unsafe {
            if !is_dense(block) {
                return self.main.realloc(block, layout, size);
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

/// Grows a part of the heap through its share of the host's `heap_range`.
#[derive(Debug)]
struct HeapRange<const IS_DENSE: bool> {
    mapped: usize,
    end: Option<NonNull<u8>>,
}

impl<const IS_DENSE: bool> HeapRange<IS_DENSE> {
    const EMPTY: Self = Self { mapped: 0, end: None };
}

// SAFETY: `end` is only an address to give back to the allocator, under its lock.
unsafe impl<const IS_DENSE: bool> Send for HeapRange<IS_DENSE> {}

// SAFETY: `acquire` allocates nothing, and gives `Ok` only after adding memory.
unsafe impl<const IS_DENSE: bool> talc::source::Source for HeapRange<IS_DENSE> {
    fn acquire<B: Binning>(talc: &mut Talc<Self, B>, layout: Layout) -> Result<(), ()> {
        let whole = Range { end: super::window::window_range().start, ..super::start().heap_range };
        let (heap, step) = match IS_DENSE {
            true => (Range::at(whole.start, DENSE), DENSE),
            false => (Range { start: whole.start + DENSE, ..whole }, 1 << 20),
        };
        let len = layout.size().checked_next_multiple_of(step).filter(|len| *len <= heap.len() - talc.source.mapped);
        let range = Range::at(heap.start + talc.source.mapped, len.ok_or(())?);
        let mapping = Mapping { range, protection: Protection::READ | Protection::WRITE, flags: MapFlags::empty() };
        // SAFETY: the range is the unused part of the heap's own, and directly follows the part in use.
        unsafe {
            super::pal().virt_mem_alloc(&Allocation::Zeroed(mapping)).map_err(drop)?;
            talc.source.end = match talc.source.end {
                Some(end) => Some(talc.extend(end, range.end as *mut u8)),
                None => talc.claim(range.start as *mut u8, range.len()),
            };
        }
        talc.source.mapped += range.len();
        Ok(())
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    static PANICKING: AtomicBool = AtomicBool::new(false);
    if !PANICKING.swap(true, Ordering::Relaxed) {
        let mut text = alloc::string::String::new();
        let _ = write!(text, "{info}");
        if text.contains("memory allocation of") {
            super::launcher::report_no_room();
        }
        super::launcher::report(&Report::Panicked(text));
    }
    super::end_picoprocess(125)
}
