//! An image in the libOS's place, for the tests in `pal/linux/tests`, which set up all that it aims at.
//!
//! It plays a guest that has taken over its picoprocess: it goes round the PAL, to the kernel and to the monitor.

#![no_std]

extern crate alloc;

mod filter;
mod lifecycle;
mod mounts;
mod network;
mod paths;
mod raw;
mod requests;

/// Every check.
pub const CHECKS: &[pal_conformance::harness::Check] = pal_conformance::checks! {
    filter: [unlisted_calls, narrowed_arguments, addresses]
    lifecycle: [obey_orders, die, linger, close_output, litter, churn]
    mounts: [
        read_only_under_writable, procfs_beneath, others_private_directories, without_mount_points, host_as_root,
        root_files
    ]
    network: [addresses, unasked_datagrams]
    paths: [outside, read_only, set_id_bits, inherited_streams, descriptors]
    requests: [strangers, garbage, leased_file, silence]
};

#[cfg(freestanding)]
pal_conformance::image!(CHECKS);
