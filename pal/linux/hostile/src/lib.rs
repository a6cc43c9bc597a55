//! An image in the libOS's place, for the tests in `pal/linux/tests`, which set up all that it aims at.
//!
//! It plays a guest that has taken over its picoprocess: it goes round the PAL, to the kernel and to the monitor.

#![no_std]

extern crate alloc;

pub mod attempts;
mod filter;
mod lifecycle;
mod mounts;
mod network;
mod paths;
mod raw;
mod requests;
mod seeded;
mod splitting;

pub use raw::use_own_instruction;

/// Every check.
pub const CHECKS: &[pal_conformance::harness::Check] = pal_conformance::checks! {
    attempts: [in_sandbox]
    filter: [unlisted_calls, narrowed_arguments]
    lifecycle: [obey_orders, die, linger, close_output, litter, churn]
    mounts: [
        read_only_under_writable, procfs_beneath, others_private_directories, without_mount_points, host_as_root,
        root_files
    ]
    network: [addresses, unasked_datagrams]
    paths: [outside, read_only, inherited_streams, descriptors]
    requests: [strangers, leased_file, silence]
    seeded: [garbage, walks]
    splitting: [worker_taken_over, wider_requests, swapped_links]
};

#[cfg(freestanding)]
pal_conformance::image!(CHECKS);
