//! What `ring` expects of a C library and of the processor.

use super::{processor, random};
use core::sync::atomic::AtomicI32;
use sgx_types::SGX_XFRM_LEGACY;

const GETRANDOM: usize = 318;

static ERRNO: AtomicI32 = AtomicI32::new(0);

#[cfg(freestanding)]
core::arch::global_asm!(
    ".globl syscall, __errno_location, ring_core_0_17_14__OPENSSL_cpuid_setup",
    ".hidden syscall, __errno_location, ring_core_0_17_14__OPENSSL_cpuid_setup",
    "syscall: jmp {system_call}",
    "__errno_location: lea rax, [rip + {errno}]",
    "ret",
    // With this defined, the linker never takes ring's own.
    "ring_core_0_17_14__OPENSSL_cpuid_setup: jmp {features}",
    system_call = sym system_call,
    errno = sym ERRNO,
    features = sym features,
);

/// Beside a C library they aren't linked, and only checked.
#[cfg(not(freestanding))]
#[used]
static CHECKED: (unsafe extern "C" fn(usize, *mut u8, usize) -> isize, extern "C" fn(&mut [u32; 4]), &AtomicI32) =
    (system_call, features, &ERRNO);

/// # Safety
/// For `getrandom`, the buffer must be writable.
unsafe extern "C" fn system_call(number: usize, buffer: *mut u8, len: usize) -> isize {
    if number != GETRANDOM {
        return -1;
    }
    if len > 0 {
        // SAFETY: the caller's promise.
        random::fill(unsafe { core::slice::from_raw_parts_mut(buffer, len) });
    }
    len as isize
}

/// Without AVX, whose state is the guest's. So cryptography needs no XSAVE around it.
extern "C" fn features(words: &mut [u32; 4]) {
    /// In the first word, ring takes this reserved bit to mean a processor of Intel's.
    const INTEL: u32 = 1 << 30;
    let ([_, _, ecx, edx], [_, more_ebx, more_ecx, _]) =
        (processor::cpuid(1, 0, SGX_XFRM_LEGACY), processor::cpuid(7, 0, SGX_XFRM_LEGACY));
    *words = [edx & !INTEL, ecx, more_ebx, more_ecx];
}
