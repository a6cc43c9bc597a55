//! What makes an image of a list of checks: its entry, its heap, its failures, and the record of the calls it made.

use crate::support::{self, OrFail};
use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::alloc::{GlobalAlloc, Layout};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use pal_abi::launch::{Config, Report, Stats};
use pal_abi::*;

/// The exit code of a check that passed. It isn't 0, so that a host must really pass it on.
pub const PASSED: u8 = 42;

/// One check. It fails by panicking.
pub struct Check {
    pub name: &'static str,
    /// Runs in the first picoprocess.
    pub run: fn(),
}

/// Lists functions as checks, each named by its path.
#[macro_export]
macro_rules! checks {
    ($($module:ident: [$($function:ident),* $(,)?])*) => {
        &[$($($crate::harness::Check {
            name: concat!(stringify!($module), "::", stringify!($function)),
            run: $module::$function,
        }),*),*]
    };
}

/// Makes the crate an image that runs these checks. Its entry symbol is `run_check`.
#[macro_export]
macro_rules! image {
    ($checks:expr) => {
        freestanding::runtime!();

        #[global_allocator]
        static HEAP: $crate::harness::Heap = $crate::harness::Heap;

        #[panic_handler]
        fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
            $crate::harness::fail(info)
        }

        #[unsafe(no_mangle)]
        extern "C" fn run_check(pal: &'static pal_abi::Pal, start: &'static pal_abi::Start) -> ! {
            $crate::harness::main(pal, start, $checks)
        }
    };
}

const CALLS: usize = CALL_NAMES.len();
const THUNK_SIZE: usize = 16;
const HEAP_SIZE: usize = 256 << 20;

static START: AtomicPtr<Start> = AtomicPtr::new(null_mut());
static CONFIG: AtomicPtr<Config> = AtomicPtr::new(null_mut());
static HOSTS_TABLE: AtomicPtr<Pal> = AtomicPtr::new(null_mut());
static THUNKS: [AtomicUsize; CALLS] = [const { AtomicUsize::new(0) }; CALLS];
static USED: [AtomicBool; CALLS] = [const { AtomicBool::new(false) }; CALLS];
static HEAP_NEXT: AtomicUsize = AtomicUsize::new(0);

/// For each call, code that notes its use and goes on to the host.
#[unsafe(naked)]
extern "C" fn thunks() {
    core::arch::naked_asm!(
        ".set index, 0",
        ".rept {calls}",
        "2: push index",
        "jmp 3f",
        ".skip {size} - (. - 2b)",
        ".set index, index + 1",
        ".endr",
        "3: pop r11",
        "lea rax, [rip + {used}]",
        "mov byte ptr [rax + r11], 1",
        "mov rax, [rip + {table}]",
        "jmp [rax + 8 * r11]",
        calls = const CALLS,
        size = const THUNK_SIZE,
        used = sym USED,
        table = sym HOSTS_TABLE,
    )
}

/// The host.
pub fn pal() -> &'static Pal {
    // SAFETY: the table is 39 function pointers, and `main` filled these with ones that act as the host's.
    unsafe { &*THUNKS.as_ptr().cast() }
}

/// The table as the host gave it.
pub fn hosts_table() -> *const Pal {
    HOSTS_TABLE.load(Relaxed)
}

pub fn start() -> &'static Start {
    // SAFETY: `main` stored a static reference before any check ran.
    unsafe { &*START.load(Relaxed) }
}

pub fn config() -> &'static Config {
    // SAFETY: as for `start`.
    unsafe { &*CONFIG.load(Relaxed) }
}

fn heap_range() -> Range {
    Range::at(start().heap_range.start, HEAP_SIZE.min(start().heap_range.len()))
}

pub fn main(host: &'static Pal, start: &'static Start, checks: &[Check]) -> ! {
    HOSTS_TABLE.store(core::ptr::from_ref(host).cast_mut(), Relaxed);
    START.store(core::ptr::from_ref(start).cast_mut(), Relaxed);
    for (index, thunk) in THUNKS.iter().enumerate() {
        thunk.store(thunks as *const () as usize + index * THUNK_SIZE, Relaxed);
    }
    let range = heap_range();
    let heap = Mapping { range, protection: Protection::WRITE, flags: MapFlags::SPARSE };
    // SAFETY: nothing is in the heap's range yet.
    unsafe { host.virt_mem_alloc(&Allocation::Zeroed(heap)) }.or_fail();
    HEAP_NEXT.store(range.start, Relaxed);
    CONFIG.store(Box::leak(Box::new(postcard::from_bytes(&start.config).expect("the config is whole"))), Relaxed);

    if let Ok(creator) = support::device(Device::Creator) {
        support::serve_creator(creator);
        support::exit(0);
    }
    let check = checks.iter().find(|check| check.name.as_bytes() == config().program).expect("there is such a check");
    (check.run)();
    // The last call can't be reported after it is made. The exit code shows that it was.
    let used = CALL_NAMES.iter().zip(&USED).filter(|&(&name, used)| used.load(Relaxed) || name == "ProcessExit");
    let syscalls: Vec<_> = used.map(|(&name, _)| (String::from(name), 1)).collect();
    support::report(&Report::Stats(Stats { syscalls, ..Stats::default() }));
    support::exit(PASSED)
}

/// Tells the launcher, which any picoprocess can reach, and ends this one.
pub fn fail(info: &core::panic::PanicInfo<'_>) -> ! {
    static FAILING: AtomicBool = AtomicBool::new(false);
    if !FAILING.swap(true, Relaxed) {
        support::report(&Report::Panicked(alloc::format!("{info}")));
    }
    support::exit(1)
}

/// Memory that is never given back: a check is short.
pub struct Heap;

// SAFETY: each block is a fresh, aligned part of the memory that `main` mapped.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let block = HEAP_NEXT.fetch_add(layout.size() + layout.align(), Relaxed).next_multiple_of(layout.align());
        let fits = heap_range().contains(block + layout.size());
        if fits { block as *mut u8 } else { null_mut() }
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}
