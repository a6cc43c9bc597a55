//! What the untrusted half of an enclave needs beyond the 39 calls. No other image is given any of it.
//!
//! In such a picoprocess an exception handler always starts with GS at the thread's block, whatever GS held, and
//! interrupts wait until it has returned. GS and FS then stay as the handler left them.

use pal_abi::{Context, Handle, Pal, Start};

/// In [`Boot::enclave`](crate::boot::Boot::enclave): the processor runs the enclave.
pub const HARDWARE: u64 = 1;
/// The simulator does, so CPUID is to fault where the host can make it.
pub const SIMULATED: u64 = 1 << 1;
/// RDTSC is to fault too.
pub const NO_RDTSC: u64 = 1 << 2;

/// The SGX driver's requests, as `<asm/sgx.h>` encodes them.
pub mod request {
    const fn encode(writes_back: bool, number: u32, size: u32) -> u32 {
        (if writes_back { 3 } else { 1 }) << 30 | size << 16 | 0xa4 << 8 | number
    }

    pub const CREATE: u32 = encode(false, 0, 8);
    pub const ADD_PAGES: u32 = encode(true, 1, 48);
    pub const INIT: u32 = encode(false, 2, 8);
    pub const RESTRICT_PERMISSIONS: u32 = encode(true, 5, 40);
    pub const MODIFY_TYPES: u32 = encode(true, 6, 40);
    pub const REMOVE_PAGES: u32 = encode(true, 7, 24);
}

/// The third argument of the image's entry.
#[repr(C)]
pub struct Support {
    /// With [`HARDWARE`]: `/dev/sgx_enclave`, opened for this picoprocess alone. It can be mapped.
    pub device: Handle,
    /// The address of the host's `__vdso_sgx_enter_enclave`, or 0.
    pub enter: usize,
    /// Makes a [`request`] of `device` once, and gives the error number or 0.
    pub control: unsafe extern "C" fn(device: &Handle, request: u32, argument: *mut u8) -> u32,
    /// The standard XSAVE area from which the thread resumes, given a running handler's context.
    pub vector_state: unsafe extern "C" fn(context: *mut Context) -> *mut u8,
}

/// As [`pal_abi::Entry`].
pub type Entry = unsafe extern "C" fn(&'static Pal, &'static Start, Option<&'static Support>) -> !;
