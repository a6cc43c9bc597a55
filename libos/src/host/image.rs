//! What the linked image needs and an ordinary library doesn't: an entry point, a heap and a panic handler.
#![allow(unsafe_code)]

use crate::sync::RawMutex;
use core::alloc::Layout;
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
static HEAP: talc::TalcLock<RawMutex, HeapRange> = talc::TalcLock::new(HeapRange { mapped: 0, end: None });

/// Grows the heap through the host's `heap_range`.
#[derive(Debug)]
struct HeapRange {
    mapped: usize,
    end: Option<NonNull<u8>>,
}

// SAFETY: `end` is only an address to give back to the allocator, under its lock.
unsafe impl Send for HeapRange {}

// SAFETY: `acquire` allocates nothing, and gives `Ok` only after adding memory.
unsafe impl talc::source::Source for HeapRange {
    fn acquire<B: Binning>(talc: &mut Talc<Self, B>, layout: Layout) -> Result<(), ()> {
        const STEP: usize = 1 << 20;
        let heap = Range { end: super::window::window_range().start, ..super::start().heap_range };
        let len = layout.size().checked_next_multiple_of(STEP).filter(|len| *len <= heap.len() - talc.source.mapped);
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
        super::launcher::report(&Report::Panicked(text));
    }
    super::end_picoprocess(125)
}
