//! Threads, processes and the machine.

use crate::{Bytes, Handle, Slice};
use core::sync::atomic::AtomicU32;
use serde::{Deserialize, Serialize};

/// The least stack that a thread starts with. A guard page lies below it.
pub const THREAD_STACK_SIZE: usize = 192 << 10;

/// In [`ThreadBlock::attention`]: the thread was interrupted.
pub const INTERRUPT: u32 = 1;
/// In [`ThreadBlock::attention`]: the process's doorbell rang, and this thread is the one to answer.
pub const DOORBELL: u32 = 2;

/// What GS points to. A PAL may keep its own data after it.
#[repr(C)]
pub struct ThreadBlock {
    /// The block's own address.
    pub this: *const ThreadBlock,
    /// Non-zero while the thread has something to look at. The host sets bits, the libOS may too, and only
    /// the libOS clears them.
    pub attention: AtomicU32,
    /// The libOS's own; zero in a new thread.
    pub libos: [usize; 14],
}

/// A request to [`Host::segment_register_access`](crate::Host::segment_register_access).
#[repr(C, u32)]
#[derive(Clone, Copy, Debug)]
pub enum SegmentAccess {
    /// Read the base.
    Get,
    /// Set it to this address of the lower half.
    Set(usize),
}

/// How a picoprocess starts.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Creation {
    /// At the libOS's entry, with a like start record, and no memory or handle of its creator's.
    Fresh,
    /// As a copy of the caller, in which the call returns too, and only the calling thread runs. Handles work in
    /// both; those of the calling thread and of [`Start::process`](crate::Start::process) now mean the copy's, and
    /// those of other threads can only be dropped. Needs
    /// [`Capabilities::COPY_ON_WRITE`](crate::Capabilities::COPY_ON_WRITE).
    Copy,
    /// The same, with nothing mapped in the guest's range.
    CopyWithoutGuest,
}

/// A new picoprocess.
#[repr(C)]
#[derive(Default)]
pub struct Created {
    /// The process; [`Handle::NONE`] in the copy itself.
    pub process: Handle,
    /// For a fresh one, the other end of its [`Device::Creator`](crate::Device::Creator).
    pub stream: Handle,
}

/// What a split sandbox keeps.
#[repr(C)]
pub struct Narrowing<'a> {
    /// Its rights: [`Terms`](crate::split::Terms) in postcard's encoding.
    pub terms: Bytes<'a>,
    /// The files and directories that those name, which shows that the caller can reach them.
    pub files: Slice<'a, &'a Handle>,
    /// Open files, one-way pipes, terminals and connections, to go with the first message on its
    /// [`Device::Launcher`](crate::Device::Launcher). A two-way pipe of bytes carries no handle from then on.
    pub streams: Slice<'a, &'a Handle>,
}

/// A set of CPUs: CPU `n` is bit `n % 64` of word `n / 64`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuSet(pub [u64; 16]);

/// What a thread or process has used. A host that can't tell gives 0.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// CPU time outside the host's kernel.
    pub user_time: u64,
    /// CPU time inside it.
    pub system_time: u64,
    /// The most bytes that were in memory at once.
    pub peak_resident: u64,
    /// Page faults that needed no I/O.
    pub minor_faults: u64,
    /// Those that did.
    pub major_faults: u64,
    /// The times that it waited.
    pub voluntary_switches: u64,
    /// The times that it was preempted.
    pub involuntary_switches: u64,
}

/// The state of the machine.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SystemInfo {
    /// Bytes of memory.
    pub total_memory: u64,
    /// Those not in use.
    pub free_memory: u64,
    /// The load over 1, 5 and 15 minutes, times 65,536.
    pub load: [u64; 3],
}
