//! What the monitor tells a new picoprocess.
//!
//! The PAL's first argument is the descriptor of a file that holds a [`Boot`], a descriptor (or [`ABSENT`]) for each
//! mount, and the libOS's config. A fresh picoprocess has a second argument: the stream to its creator.
//! One that hosts an enclave on hardware has a third, the driver's device, and `-` in place of a missing second.

use crate::sys::Fd;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// In place of a descriptor.
pub const ABSENT: Fd = -1;

/// What the filter refuses in some sandboxes, and the PAL then gets from the monitor.
pub mod restriction {
    /// Interrupts of threads, where neither a namespace nor Landlock keeps them from the caller's other processes.
    pub const NO_SIGNALS_BY_ID: u64 = 1;
    /// Shared anonymous memory, where memory is limited by watching: /proc doesn't show all of it.
    pub const NO_ANONYMOUS_SHARING: u64 = 2;
}

/// The start of the boot file.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct Boot {
    /// The bits of `pal_abi::Capabilities`.
    pub capabilities: u64,
    /// Bits of [`restriction`].
    pub restrictions: u64,
    /// Where in `libos` the image starts, at a page boundary.
    pub libos_offset: u64,
    /// What to add to the host's monotonic clock.
    pub clock_offset: i64,
    /// The length of the config.
    pub config_len: u32,
    /// The number of mounts.
    pub mount_count: u32,
    /// A file that holds the libOS's image.
    pub libos: Fd,
    /// Where requests go.
    pub monitor: Fd,
    /// The message stream to the launcher.
    pub launcher: Fd,
    /// Where `--trace` goes.
    pub trace: Fd,
    /// The host's `/dev/urandom`, which saves the filter a row.
    pub random: Fd,
    /// The root of the guest's view.
    pub view: Fd,
    /// Bit `n` is set if the caller had standard stream `n` open.
    pub standard_streams: u32,
    /// Non-zero in mount and PID namespaces. Without them the monitor resolves every path.
    pub namespaces: u32,
    /// The user that the host reports for the sandbox's own files.
    pub user: u32,
    /// Their group.
    pub group: u32,
    /// Non-zero in a user namespace that maps no other user or group.
    pub hides_owners: u64,
    /// 0 unless the image hosts an enclave: see [`crate::enclave`].
    pub enclave: u64,
    /// As in `pal_abi::Start`.
    pub cpu_count: u64,
}
