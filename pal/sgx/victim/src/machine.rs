//! Threads, exceptions, pages, and the launcher.

use crate::cue;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
use pal_abi::launch::{Denial, Order, Report, Stats};
use pal_abi::*;
use pal_conformance::support::*;

pub fn threads_run_once() {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    cue();
    Thread::spawn(|| assert_eq!(RUNS.fetch_add(1, SeqCst), 0)).join();
    // The host gives up once it has been refused.
    eventually(|| false);
}

/// Nothing here faults, so the handler must see interrupts alone.
pub fn only_real_faults() {
    static INTERRUPTS: AtomicU32 = AtomicU32::new(0);
    unsafe extern "C" fn handler(exception: &Exception, context: &mut Context) -> ! {
        assert_eq!(exception.cause, Cause::Interrupt);
        INTERRUPTS.fetch_add(1, SeqCst);
        // SAFETY: the context is the one that it was given.
        panic!("ExceptionReturn gave {:?}", unsafe { pal().exception_return(context) }.err())
    }
    // SAFETY: the handler keeps to the rules, unless the check fails.
    unsafe { pal().exception_set_handler(handler) }.or_fail();
    let spinner = Thread::spawn(|| {
        let (mut rounds, mut sum) = (0u64, 0f64);
        while INTERRUPTS.load(SeqCst) < 20 {
            (rounds, sum) = (rounds + 1, core::hint::black_box(sum + 1.0));
        }
        assert_eq!(sum, rounds as f64);
    });
    cue();
    eventually(|| pal().thread_interrupt(&spinner.handle).is_err() || INTERRUPTS.load(SeqCst) >= 20);
    spinner.join();
}

pub fn rights_are_taken() {
    let page = Pages::zeroed(1);
    page.set(1);
    cue();
    assert!(page.change(PageChange::Protect(Protection::READ)).is_err(), "the lie got through");
}

pub fn pages_keep_their_data() {
    let pages = Pages::unmapped(2);
    pages.doubled().allocate(Protection::WRITE, MapFlags::POPULATE).or_fail();
    pages.doubled().page(2).set(7);
    cue();
    let _ = pages.free();
    assert_eq!(pages.doubled().page(2).get(), 7);
}

pub fn orders() {
    let launcher = device(Device::Launcher).or_fail();
    cue();
    let order = read_with(&launcher, &Transfer::next(TransferFlags::NO_WAIT), 16).or_fail();
    assert_eq!(postcard::from_bytes(&order), Ok(Order::Signal(15)));
}

pub fn nothing() {
    cue();
    report(&Report::SharingRefused);
}

/// The test looks at what reaches the launcher.
pub fn secrets() {
    device(Device::Trace).fails_with(Error::NotFound);
    report(&Report::Denied { denial: Denial::Hidden, path: b"/secret".into() });
    report(&Report::Stats(Stats { trapped: 1, ..Stats::default() }));
    panic!("a secret");
}
