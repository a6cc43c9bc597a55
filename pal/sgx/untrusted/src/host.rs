//! What the untrusted half builds on the Linux PAL: a lock, a heap, a thread's own words, and a way to give up.

pub use linux_common::enclave::Support;

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};
use once_cell::race::OnceRef;
use pal_abi::launch::{EnclaveProblem, Report};
use pal_abi::*;
use talc::base::{Talc, binning::Binning};

/// The status of an error of Graphene's own.
const FAILURE: u8 = 125;

static PAL: OnceRef<'static, Pal> = OnceRef::new();
static START: OnceRef<'static, Start> = OnceRef::new();

pub fn init(pal: &'static Pal, start: &'static Start) {
    PAL.get_or_init(|| pal);
    START.get_or_init(|| start);
}

pub fn pal() -> &'static Pal {
    PAL.get().expect("`init` came first")
}

pub fn start() -> &'static Start {
    START.get().expect("`init` came first")
}

fn block() -> *mut ThreadBlock {
    let block;
    // SAFETY: outside the enclave GS points to the thread's block, which starts with its own address.
    unsafe { core::arch::asm!("mov {}, gs:[0]", out(reg) block, options(nostack, readonly, preserves_flags)) };
    block
}

/// The calling thread's.
pub fn attention() -> &'static AtomicU32 {
    // SAFETY: blocks are never unmapped, and only this field is borrowed.
    unsafe { &(*block()).attention }
}

/// Two words that are the calling thread's own. They start as zeros.
pub(crate) fn thread_words() -> &'static [Cell<usize>; 2] {
    // SAFETY: the words are the image's own, and a `Cell` can't be shared with another thread.
    unsafe { &*(&raw const (*block()).libos).cast() }
}

/// The upper half of the heap's range, which the heap leaves alone.
pub(crate) fn spare_range() -> Range {
    let all = start().heap_range;
    Range { start: all.start + all.len() / 2, end: all.end }
}

/// # Safety
/// The range must be the image's to use, and hold no Rust value.
pub(crate) unsafe fn map_zeros(range: Range, protection: Protection) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { pal().virt_mem_alloc(&Allocation::Zeroed(Mapping { range, protection, flags: MapFlags::SPARSE })) }
}

pub type Mutex<T> = lock_api::Mutex<RawMutex, T>;

pub struct RawMutex(AtomicU32);

const FREE: u32 = 0;
const HELD: u32 = 1;
const AWAITED: u32 = 2;

impl RawMutex {
    fn event(&self) -> Handle {
        pal().synchronization_event_create(EventState::Word(self.0.as_ptr() as usize)).expect("the word is aligned")
    }
}

// SAFETY: only the thread that changes the state from `FREE` holds the lock.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self(AtomicU32::new(FREE));
    type GuardMarker = lock_api::GuardSend;

    fn lock(&self) {
        if self.try_lock() {
            return;
        }
        let (event, forever) = (self.event(), Wait { deadline: Deadline::NEVER, interruptible: false });
        while self.0.swap(AWAITED, Acquire) != FREE {
            let mut items = [WaitItem { expected: AWAITED, ..WaitItem::new(&event) }];
            let _ = pal().objects_wait_any(items.as_mut_slice().into(), &forever);
        }
    }

    fn try_lock(&self) -> bool {
        self.0.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
    }

    unsafe fn unlock(&self) {
        if self.0.swap(FREE, Release) == AWAITED {
            let _ = pal().event_set(&self.event(), 1);
        }
    }
}

pub type Heap = talc::TalcLock<RawMutex, Growth>;

pub const fn heap() -> Heap {
    talc::TalcLock::new(Growth { used: 0, end: None })
}

#[derive(Debug)]
pub struct Growth {
    used: usize,
    end: Option<NonNull<u8>>,
}

// SAFETY: `end` is only an address to give back to the allocator, under its lock.
unsafe impl Send for Growth {}

// SAFETY: `acquire` allocates nothing, and gives `Ok` only after adding memory.
unsafe impl talc::source::Source for Growth {
    fn acquire<B: Binning>(talc: &mut Talc<Self, B>, layout: Layout) -> core::result::Result<(), ()> {
        let first = start().heap_range.start + talc.source.used;
        let len = layout.size().checked_next_multiple_of(4 << 20).filter(|&len| len <= spare_range().start - first);
        let range = Range::at(first, len.ok_or(())?);
        // SAFETY: the range is unused, and directly follows the part in use.
        unsafe {
            map_zeros(range, Protection::WRITE).map_err(drop)?;
            talc.source.end = match talc.source.end {
                Some(end) => Some(talc.extend(end, range.end as *mut u8)),
                None => talc.claim(range.start as *mut u8, range.len()),
            };
        }
        talc.source.used += range.len();
        Ok(())
    }
}

fn end_with(report: impl FnOnce() -> Report) -> ! {
    static IS_ENDING: AtomicBool = AtomicBool::new(false);
    if !IS_ENDING.swap(true, Relaxed)
        && let Ok(launcher) = pal().stream_open(&Uri::Device(Device::Launcher))
        && let Ok(message) = postcard::to_allocvec(&report())
    {
        let buffers = [message.as_slice().into()];
        let _ = pal().stream_write(&launcher.stream, &Transfer::next(TransferFlags::empty()), buffers[..].into());
    }
    loop {
        let _ = pal().process_exit(FAILURE);
    }
}

/// Tells the launcher, and ends the picoprocess.
pub fn give_up(problem: EnclaveProblem) -> ! {
    end_with(|| Report::EnclaveProblem(problem))
}

pub fn panicked(info: &core::panic::PanicInfo<'_>) -> ! {
    end_with(|| Report::Panicked(alloc::format!("the enclave's untrusted half {info}")))
}
