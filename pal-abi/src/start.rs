//! What a picoprocess is told when it starts.

use crate::{Bytes, Handle, Pal, Range, Slice};
use bitflags::bitflags;

/// The entry point in the libOS's ELF header. The image needs relative relocations only.
///
/// It is called on a thread like those of [`Host::thread_create`](crate::Host::thread_create), with the sandbox
/// already in force.
pub type Entry = unsafe extern "C" fn(&'static Pal, &'static Start) -> !;

/// The read-only start record.
#[repr(C)]
pub struct Start {
    /// The optional parts of the ABI that this host has.
    pub capabilities: Capabilities,
    /// The policy and the arguments: a [`Config`](crate::launch::Config) in postcard's encoding.
    pub config: Bytes<'static>,
    /// For each mount of the config, in order: its root, or [`Handle::NONE`] if the host doesn't back it.
    pub mounts: Slice<'static, Handle>,
    /// With [`Capabilities::GUEST_VIEW`], the root directory of the view; else [`Handle::NONE`].
    pub view: Handle,
    /// Addresses that are the guest's alone. Nothing is mapped there at first, and the host never maps there.
    pub guest_range: Range,
    /// The same for the libOS's heap. It lies apart from `guest_range`, as the PAL and the libOS's image do.
    pub heap_range: Range,
    /// This process.
    pub process: Handle,
    /// The first thread.
    pub thread: Handle,
    /// The user that the sandbox's own files have in [`Metadata`](crate::Metadata).
    pub host_user: u32,
    /// Their group.
    pub host_group: u32,
    /// One more than the highest number that a CPU of the machine can have.
    pub cpu_count: u32,
    /// The processor's feature words: EDX of CPUID leaf 1, and bit 1 if FS can be set by instruction.
    pub hardware_capabilities: [u64; 2],
    /// The XSAVE components that a guest can use.
    pub xsave_features: u64,
    /// The size of a standard XSAVE area that holds them.
    pub xsave_size: u32,
}

bitflags! {
    /// Optional parts of the ABI. The libOS uses those that are declared, and works without the others.
    #[repr(transparent)]
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Capabilities: u64 {
        /// [`Creation::Copy`](crate::Creation::Copy).
        const COPY_ON_WRITE = 1;
        /// Page stores.
        const BULK_IPC = 1 << 1;
        /// Shared mappings that are coherent with each other and with reads and writes.
        const SHARED_MEMORY = 1 << 2;
        /// [`Device::ReadinessSet`](crate::Device::ReadinessSet).
        const READINESS_SETS = 1 << 3;
        /// The host resolves whole paths as the guest would, through symbolic links and across mounts.
        ///
        /// Its view has every host-backed mount that isn't beneath one of the libOS's own, and no more. A path
        /// that enters one of the libOS's own mounts gives [`Error::Symlink`](crate::Error::Symlink). The
        /// directories and links that lie in no mount are on the same device as [`Start::view`], and nothing else is.
        const GUEST_VIEW = 1 << 4;
        /// Every open file has a cursor.
        const CURSORS = 1 << 5;
        /// Counters, semaphores and timers as streams.
        const COUNTERS = 1 << 6;
        /// File locks.
        const LOCKS = 1 << 7;
        /// [`Device::FileWatcher`](crate::Device::FileWatcher).
        const FILE_WATCHES = 1 << 8;
        /// [`Allocation::Move`](crate::Allocation::Move).
        const REMAP = 1 << 9;
        /// The rights of mapped code can change, so that the libOS can patch it.
        const PATCHABLE_CODE = 1 << 10;
        /// [`Host::sandbox_set_policy`](crate::Host::sandbox_set_policy).
        const SPLIT = 1 << 11;
        /// Whoever runs the launcher may see and change all that the guest has, so the libOS obeys an order to take a
        /// checkpoint or to start a further program. An enclave doesn't declare it.
        const TRUSTED_LAUNCHER = 1 << 16;
        /// [`Device::Attestation`](crate::Device::Attestation).
        const ATTESTATION = 1 << 20;
    }
}
