//! The enclave's half of the hostile-host suite: an image in the libOS's place, as the conformance suite is.
//!
//! Each check sets the scene, gives the host its [`cue`], and panics if it is then handed wrong data. Beside the
//! conformance suite's mounts it needs the trusted file `/fixed/large`, which holds [`pattern`].

#![no_std]

extern crate alloc;

mod machine;
mod processor;
mod sessions;
mod streams;
mod trusted;
mod waiting;

use alloc::vec::Vec;
use pal_abi::{Place, Resolve};
use pal_conformance::harness::Check;
use pal_conformance::support::{config, mount, stat};

pub const CHECKS: &[Check] = pal_conformance::checks! {
    machine: [threads_run_once, only_real_faults, rights_are_taken, pages_keep_their_data, orders, nothing, secrets]
    processor: [
        state_is_kept, one_fault, no_fault, weathers_a_storm, instructions_are_emulated, memory_starts_as_zeros,
        reservations_have_no_pages, touches_nothing, threads_run_out,
    ]
    sessions: [to_a_child, from_a_child, handles, late_child, new_child, one_owner]
    streams: [opens, closes, reads, reads_fail, reads_go_on, writes, lists, flushes, accepts, describes, asks, seeks,
        quotes]
    trusted: [opens, reads, reads_again, maps, discards, finds]
    waiting: [locks_hold, deadlines_hold, readiness_is_cut, time_goes_on, alarms, yields]
};

#[cfg(freestanding)]
pal_conformance::image!(CHECKS);

/// Long enough for many chunks and many records, and with no two alike.
pub fn pattern() -> Vec<u8> {
    (0..75_000u32).flat_map(|index| index.wrapping_mul(0x9e37_79b9).to_le_bytes()).collect()
}

/// Tells the host to begin, by asking it about a file that has the name of the lie.
fn cue() {
    let path = config().arguments[0].as_slice().into();
    assert!(stat(Place { base: mount("/data"), path, resolve: Resolve::Plain }).is_err());
}
