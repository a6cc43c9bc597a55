//! The simulator: a model of the kernel's driver and of the processor, which runs the real enclave's code.
//!
//! It protects nothing. Its pages are ordinary memory, and its keys are public.
//!
//! | module | models |
//! | --- | --- |
//! | `driver` | the ioctls and mappings, with the kernel's checks, and ECREATE, EADD, EEXTEND, EMODPR and EMODT |
//! | `init` | EINIT |
//! | `epc` | the state of each page, and EACCEPT, EACCEPTCOPY and EMODPE |
//! | `vdso`, `tcs`, `cpu` | the vDSO, EENTER, ERESUME, EEXIT and asynchronous exits |
//! | `leaves` | ENCLU inside the enclave |
//! | `keys` | EREPORT, EGETKEY and the quoting enclave |

mod cpu;
mod driver;
mod epc;
mod init;
pub mod keys;
mod leaves;
mod tcs;
#[cfg(test)]
mod tests;
mod vdso;

use crate::host::{self, Mutex, pal};
use alloc::vec::Vec;
use epc::Epc;
use once_cell::race::OnceBox;
use pal_abi::{PageChange, Protection, Range, Result};
use sgx_layout::cpuid::{Leaf, SGX};
use sgx_layout::{Model, arch};
use sgx_types::sgx_report_body_t;
use tcs::Tcs;

/// The memory that stands for the enclave's pages.
pub trait Backing: Sync {
    /// Makes writable zeros.
    fn reserve(&self, range: Range) -> Result<()>;
    /// For pages that are writable.
    fn write(&self, address: usize, bytes: &[u8]);
    fn protect(&self, range: Range, rights: Protection) -> Result<()>;
    /// Makes them zeros again.
    fn discard(&self, range: Range) -> Result<()>;
}

/// The guest's range of this picoprocess.
pub struct HostPages;

impl Backing for HostPages {
    fn reserve(&self, range: Range) -> Result<()> {
        // SAFETY: the enclave lies in the guest's range, where this image keeps nothing. So it is for the others.
        unsafe { host::map_zeros(range, Protection::WRITE) }
    }

    fn write(&self, address: usize, bytes: &[u8]) {
        // SAFETY: as above.
        unsafe { (address as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) }
    }

    fn protect(&self, range: Range, rights: Protection) -> Result<()> {
        // SAFETY: as above.
        unsafe { pal().virt_mem_protect(range, &PageChange::Protect(rights)) }
    }

    fn discard(&self, range: Range) -> Result<()> {
        // SAFETY: as above.
        unsafe { pal().virt_mem_protect(range, &PageChange::Discard) }
    }
}

/// An enclave between ECREATE and EINIT.
struct Draft {
    /// The fields that SECS gives.
    identity: sgx_report_body_t,
    size: usize,
    digest: ring::digest::Context,
    threads: Vec<Tcs>,
}

/// One after EINIT.
struct Running {
    identity: sgx_report_body_t,
    size: usize,
    /// By address.
    threads: Vec<Tcs>,
}

pub struct Simulator {
    model: Model,
    /// How much of this processor's XSAVE area holds [`arch::XFRM`].
    xsave_size: usize,
    backing: &'static dyn Backing,
    draft: Mutex<Option<Draft>>,
    running: OnceBox<Running>,
    epc: Mutex<Epc>,
    /// Held during an ioctl.
    request: Mutex<()>,
}

impl Simulator {
    pub fn new(model: Model, xsave_size: u32, backing: &'static dyn Backing) -> Self {
        Self {
            model,
            xsave_size: xsave_size.min(arch::xsave_size(arch::XFRM)) as usize,
            backing,
            draft: Mutex::new(None),
            running: OnceBox::new(),
            epc: Mutex::new(Epc::new(backing, model.edmm)),
            request: Mutex::new(()),
        }
    }

    /// What CPUID says about SGX: its versions, MISCSELECT and largest size, and the attributes that may be set.
    pub fn cpuid(&self) -> [Leaf; 2] {
        let versions = 1 | u32::from(self.model.edmm) << 1;
        let largest = sgx_layout::MAX_SIZE.ilog2() << 8;
        [[SGX, 0, versions, self.model.exinfo.into(), 0, largest], [SGX, 1, 0x36, 0, arch::XFRM as u32, 0]]
    }
}
