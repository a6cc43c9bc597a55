//! What this host lacks to run an enclave.

use std::arch::x86_64::__cpuid_count;
use std::fs::{self, File};
use std::io::ErrorKind;

const DEVICE: &str = "/dev/sgx_enclave";
const FEATURES_LEAF: u32 = 7;
const SGX_LEAF: u32 = 0x12;

/// What is missing, and what to do about it.
pub struct Lack {
    pub cause: String,
    pub fix: &'static str,
}

/// Gives whether the processor has EDMM.
pub fn probe() -> Result<bool, Lack> {
    let lack = |cause: &str, fix| Err(Lack { cause: cause.into(), fix });
    let has_leaf = __cpuid_count(0, 0).eax >= SGX_LEAF;
    let (features, versions) = (__cpuid_count(FEATURES_LEAF, 0), __cpuid_count(SGX_LEAF, 0).eax);
    let (has_sgx, has_launch_control) = (has_leaf && features.ebx & 1 << 2 != 0, features.ecx & 1 << 30 != 0);
    match File::options().read(true).write(true).open(DEVICE).map_err(|error| error.kind()) {
        Ok(_) => {}
        Err(ErrorKind::PermissionDenied) => {
            return lack("this user may not open /dev/sgx_enclave", "join the group that owns it, often `sgx`");
        }
        Err(_) if !has_sgx => {
            return lack("the processor has no SGX, and there is no /dev/sgx_enclave", "use a machine that has it");
        }
        Err(_) if versions & 1 == 0 => {
            return lack("SGX is turned off, so there is no /dev/sgx_enclave", "enable it in the firmware");
        }
        Err(_) if !has_launch_control => {
            return lack(
                "the processor lacks flexible launch control, which Linux needs for /dev/sgx_enclave",
                "use a newer one",
            );
        }
        Err(_) => {
            let fix = "use Linux 5.11 or later with CONFIG_X86_SGX, and pass the device to any container";
            return lack("the processor has SGX, but there is no /dev/sgx_enclave", fix);
        }
    }
    let lowest = fs::read_to_string("/proc/sys/vm/mmap_min_addr").ok().and_then(|text| text.trim().parse().ok());
    if lowest.is_some_and(|lowest: usize| lowest > sgx_layout::LOWEST) {
        return lack("an enclave starts at 64 KiB, below vm.mmap_min_addr", "set that to 65536");
    }
    Ok(versions & 2 != 0)
}
