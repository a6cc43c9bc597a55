//! What the host can do by the way that it enters, and what the processor does by itself.

use crate::cue;
use alloc::vec::Vec;
use core::arch::asm;
use core::arch::x86_64::{__cpuid_count, __rdtscp, _rdtsc};
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
use pal_abi::*;
use pal_conformance::support::*;

static FAULTS: AtomicU32 = AtomicU32::new(0);
static INTERRUPTS: AtomicU32 = AtomicU32::new(0);

/// Counts, adds one to `rax` after a system call, and steps over a `ud2`.
unsafe extern "C" fn handler(exception: &Exception, context: &mut Context) -> ! {
    match exception.cause {
        Cause::Interrupt => _ = INTERRUPTS.fetch_add(1, SeqCst),
        Cause::Syscall => context.rax += 1,
        Cause::IllegalInstruction => context.rip += 2,
        cause => panic!("{cause:?}"),
    }
    FAULTS.fetch_add((exception.cause == Cause::IllegalInstruction).into(), SeqCst);
    // SAFETY: the context is the one that it was given.
    panic!("ExceptionReturn gave {:?}", unsafe { pal().exception_return(context) }.err())
}

/// Gives the first page of the guest's range, which is present.
fn prepare() -> Pages {
    // SAFETY: the handler keeps to the rules, unless the check fails.
    unsafe { pal().exception_set_handler(handler) }.or_fail();
    let page = Pages::zeroed(1);
    page.set(1);
    cue();
    page
}

/// Runs `work` between two calls, with nothing else that could make the enclave exit.
fn between_calls(work: impl FnOnce()) {
    pal().thread_yield_execution().or_fail();
    work();
    pal().thread_yield_execution().or_fail();
}

/// Runs `work` with a secret in the upper half of `ymm15`, and another rounding mode, and sees that both stay.
fn with_state(work: impl FnOnce()) {
    const ROUND_DOWN: u32 = 0x3f80;
    let (secret, mut kept, mut mxcsr) = ([0x005e_c2e7_u64; 4], [0u64; 4], ROUND_DOWN);
    let has_avx = start().xsave_features & 4 != 0;
    let flags: u64;
    // SAFETY: nothing here uses AVX or floating point, and the accesses are to these variables.
    unsafe {
        asm!("ldmxcsr [{}]", in(reg) &mxcsr);
        has_avx.then(|| asm!("vmovdqu ymm15, [{}]", in(reg) &secret, out("xmm15") _));
        work();
        has_avx.then(|| asm!("vmovdqu [{}], ymm15", in(reg) &mut kept));
        asm!("stmxcsr [{}]", "pushfq", "pop {}", in(reg) &mut mxcsr, out(reg) flags);
    }
    assert_eq!((mxcsr, flags & (1 << 10 | 1 << 18)), (ROUND_DOWN, 0));
    assert!(!has_avx || kept[2..] == secret[2..]);
}

pub fn state_is_kept() {
    prepare();
    with_state(|| between_calls(|| ()));
}

pub fn one_fault() {
    prepare();
    // SAFETY: the handler steps over it.
    between_calls(|| unsafe { asm!("ud2") });
    assert_eq!(FAULTS.load(SeqCst), 1);
}

pub fn no_fault() {
    let page = prepare();
    between_calls(|| page.set(2));
    assert_eq!(page.get(), 2);
}

/// Does all that takes a thread in and out of the enclave, until it has been interrupted many times.
pub fn weathers_a_storm() {
    prepare();
    block().attention.store(INTERRUPT, SeqCst);
    let pages = Pages::unmapped(1);
    while INTERRUPTS.load(SeqCst) < 2000 {
        with_state(|| {
            let before: [u64; 5] = core::array::from_fn(|index| now() + index as u64);
            let [mut a, mut b, mut c, mut d, mut e] = before;
            // SAFETY: the handler changes `rax` alone.
            unsafe {
                asm!("std", "syscall", "cld", inout("rax") a, inout("rdi") b, inout("r12") c, inout("xmm0") d,
                    inout("xmm9") e, out("rcx") _, out("r11") _);
            }
            assert_eq!([a - 1, b, c, d, e], before);
            pages.allocate(Protection::WRITE, MapFlags::empty()).or_fail();
            assert_eq!(pages.get(), 0);
            pages.set(1);
            pal().thread_yield_execution().or_fail();
        });
    }
    assert_eq!(FAULTS.load(SeqCst), 0);
}

pub fn instructions_are_emulated() {
    const AVX: u32 = 1 << 28;
    // `push rbx`, `mov eax, 1`, `cpuid`, `mov eax, ecx`, `pop rbx`, `ret`.
    const FEATURES: [u8; 12] = [0x53, 0xb8, 1, 0, 0, 0, 0x0f, 0xa2, 0x89, 0xc8, 0x5b, 0xc3];
    let page = Pages::zeroed(1);
    // SAFETY: the page is writable, and then holds that function. The instructions only read counters.
    let (guests, first, second) = unsafe {
        (page.range().start as *mut [u8; 12]).write(FEATURES);
        page.change(PageChange::Protect(Protection::EXECUTE)).or_fail();
        (core::mem::transmute::<usize, extern "C" fn() -> u32>(page.range().start)(), _rdtsc(), __rdtscp(&mut 0))
    };
    assert!(0 < first && first <= second);
    assert_eq!(guests & AVX != 0, start().xsave_features & 4 != 0);
    let has = |word: &str| config().arguments.contains(&word.into());
    if has("cpuid") {
        assert_eq!((__cpuid_count(1, 0).ecx & AVX, __cpuid_count(0xd, 0).ebx), (0, 576));
    }
    if has("rdtsc") {
        // SAFETY: as above.
        let (before, counter, after) = (now(), unsafe { _rdtsc() }, now());
        assert!(before <= counter && counter <= after);
    }
}

pub fn memory_starts_as_zeros() {
    let pages = Pages::unmapped(40);
    for first in [Protection::empty(), Protection::READ, Protection::WRITE, Protection::all()] {
        pages.allocate(first, MapFlags::empty()).or_fail();
        assert!(first.is_empty() || pages.page(39).get() == 0);
        pages.change(PageChange::Protect(Protection::WRITE)).or_fail();
        assert!((0..40).all(|index| pages.page(index).get() == 0));
        (0..40).for_each(|index| pages.page(index).set(1));
    }
}

pub fn reservations_have_no_pages() {
    let pages = Pages::unmapped(start().guest_range.len() / PAGE_SIZE / 4);
    pages.allocate(Protection::empty(), MapFlags::empty()).or_fail();
    pages.page(7).change(PageChange::Protect(Protection::WRITE)).or_fail();
    pages.page(7).set(1);
    let mut present = alloc::vec![9; pages.range().len() / PAGE_SIZE];
    query(&start().process, Query::Residency(pages.range(), present.as_mut_slice().into())).or_fail();
    assert!(present.iter().enumerate().all(|(index, &byte)| byte == u8::from(index == 7)));
}

/// It must end the enclave where the processor has no EXINFO.
pub fn touches_nothing() {
    prepare();
    Pages::unmapped(1).get();
}

pub fn threads_run_out() {
    extern "C" fn wait_and_end(gate: usize) -> ! {
        // SAFETY: the argument is a handle that lives for good, and nothing borrows from this stack.
        unsafe {
            wait(&*(gate as *const Handle), &FOREVER).or_fail();
            panic!("ThreadExit gave {:?}", pal().thread_exit().err())
        }
    }
    let gate = forever(pal().notification_event_create().or_fail());
    let create = || pal().thread_create(wait_and_end, core::ptr::from_ref(gate) as usize);
    let threads: Vec<_> = core::iter::from_fn(|| create().ok()).collect();
    assert_eq!((threads.len(), create().err()), (47, Some(Error::LimitReached)));
    pal().event_set(gate, 0).or_fail();
    eventually(|| query(&threads[0], Query::Identity) == Err(Error::Gone));
    (0..200).for_each(|_| create().map(drop).or_fail());
}
