//! What the monitor said about this sandbox.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use linux_common::boot::Boot;
use pal_abi::{Capabilities, Error, Result};

/// Facts that never change once the picoprocess has started.
pub struct Sandbox {
    pub boot: Boot,
    /// As in [`Layout`](crate::layout::Layout).
    pub anchor: usize,
    pub vdso: crate::clock::Vdso,
}

struct Shared(UnsafeCell<MaybeUninit<Sandbox>>);

// SAFETY: it is written once, while there is one thread.
unsafe impl Sync for Shared {}

static SANDBOX: Shared = Shared(UnsafeCell::new(MaybeUninit::zeroed()));

/// Records the facts.
///
/// # Safety
/// There must be one thread, which holds nothing from [`get`].
pub unsafe fn set(sandbox: Sandbox) {
    // SAFETY: the caller's promise.
    unsafe { SANDBOX.0.get().write(MaybeUninit::new(sandbox)) }
}

#[inline(always)]
pub fn get() -> &'static Sandbox {
    // SAFETY: zeros are a valid `Sandbox`, and `set` is never called while this is borrowed.
    unsafe { (*SANDBOX.0.get()).assume_init_ref() }
}

/// Whether the host lets this picoprocess name files itself.
#[inline(always)]
pub fn in_namespaces() -> bool {
    get().boot.namespaces != 0
}

#[inline(always)]
pub fn hosts_enclave() -> bool {
    get().boot.enclave != 0
}

/// Fails unless the capability is declared.
#[inline(always)]
pub fn require(capability: Capabilities) -> Result<()> {
    if get().boot.capabilities & capability.bits() == 0 { Err(Error::Unsupported) } else { Ok(()) }
}

/// Whether the filter has this [restriction](linux_common::boot::restriction).
#[inline]
pub fn restricts(restriction: u64) -> bool {
    get().boot.restrictions & restriction != 0
}
