//! A picoprocess that hosts an enclave: see [`linux_common::enclave`].

use crate::{elf, exception, handle, sandbox};
use linux_common::enclave::{NO_RDTSC, SIMULATED, Support};
use linux_common::sys::{self, Fd};
use linux_common::{arguments, syscall};
use linux_raw_sys::general::__NR_ioctl;
use linux_raw_sys::prctl::{PR_SET_SYSCALL_USER_DISPATCH, PR_SET_TSC, PR_SYS_DISPATCH_ON, PR_TSC_SIGSEGV};
use pal_abi::Handle;

const ARCH_SET_CPUID: usize = 0x1012;
/// No enclave reaches this address.
const ENCLAVE_END: usize = 1 << 40;

/// Makes the instructions fault that would in an enclave. The PAL must not use them from here on.
///
/// # Safety
/// `vdso` must be the address of the kernel's vDSO, or 0.
pub unsafe fn prepare(mode: u64, device: Option<Fd>, vdso: usize) -> Support {
    // SAFETY: the calls involve no memory. Where the host lacks one, the instruction just runs.
    let enter = unsafe {
        if mode & SIMULATED != 0 {
            let _ = syscall!(__NR_arch_prctl, ARCH_SET_CPUID, 0);
        }
        if mode & NO_RDTSC != 0 {
            let _ = syscall!(__NR_prctl, PR_SET_TSC, PR_TSC_SIGSEGV);
        }
        if vdso == 0 { None } else { elf::symbol(vdso, c"__vdso_sgx_enter_enclave") }
    };
    let device = device.map_or(Handle::NONE, |fd| handle::stream(sys::Owned(fd)));
    Support { device, enter: enter.unwrap_or(0), control, vector_state: exception::vector_state }
}

/// Makes SYSCALL in a simulated enclave fault before the kernel looks at it, as on hardware. The filter would trap it
/// too, but only after a tracer had been shown it as a real call.
pub fn prepare_thread() {
    if sandbox::get().boot.enclave & SIMULATED != 0 {
        // SAFETY: with no selector, no memory is involved. Where the host lacks this, the filter traps.
        let _ = unsafe {
            syscall!(__NR_prctl, PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, ENCLAVE_END, !ENCLAVE_END, 0)
        };
    }
}

/// # Safety
/// `argument` must point to what the request takes.
unsafe extern "C" fn control(device: &Handle, request: u32, argument: *mut u8) -> u32 {
    let arguments = arguments![handle::fd(device).unwrap_or(-1), request, argument];
    // SAFETY: the caller's promise.
    unsafe { sys::call_once(__NR_ioctl, arguments) }.map_or_else(|errno| errno.0, |_| 0)
}
