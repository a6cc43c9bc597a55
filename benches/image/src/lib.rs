//! An image that takes the libOS's place, and times the calls of each group of the ABI.
//!
//! A run is one worker, as `benches/src/worker.rs` describes, and needs a writable `/data`. `benches/workers/host.c`
//! has the host's own calls under the same names.

#![no_std]

mod calls;

pub use pal_conformance::PASSED;

use calls::*;
use pal_abi::{Device, Pal};
use pal_conformance::harness::{self, Check};
use pal_conformance::support::{self, OrFail};

pub const BENCHMARKS: &[Check] = pal_conformance::checks! {
    streams: [read, write, open, query, pipe]
    memory: [allocate, protect]
    threads: [create, give_way]
    waiting: [mutex, wake, poll]
    processes: [fresh, copy]
    system: [time, random, exception, segment]
    sharing: [handle, pages]
};

#[cfg(freestanding)]
pal_conformance::image!(BENCHMARKS);

/// The host's own table. That of the conformance suite notes each call.
fn pal() -> &'static Pal {
    // SAFETY: the harness has stored the static table that the host gave it.
    unsafe { &*harness::hosts_table() }
}

/// Times `operation` as often as asked.
fn serve(mut operation: impl FnMut()) {
    let [input, output] = [0, 1].map(|number| support::device(Device::Standard(number)).or_fail());
    let mut repeats = 1;
    loop {
        let start = support::now();
        (0..repeats).for_each(|_| operation());
        support::write(&output, &(support::now() - start).to_ne_bytes()).or_fail();
        let Ok(request) = support::read(&input).or_fail().try_into() else { return };
        repeats = u64::from_ne_bytes(request);
    }
}
