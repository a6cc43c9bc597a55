//! What the launcher tells the untrusted half.

use alloc::vec::Vec;
use pal_abi::Extent;
use pal_abi::launch::Config;
use serde::{Deserialize, Serialize};

/// What runs the enclave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Backend {
    /// The processor, through the kernel's driver.
    Hardware,
    /// The simulator, as this processor.
    Simulator(sgx_layout::Model),
}

/// How to build and start an enclave. It travels as the `program` of the untrusted half's own [`Config`].
///
/// That config has the enclave's mounts at the same indices, and then the signed manifest, a file. The socket of the
/// quoting service follows, if there is one. A mount that this host can't back has no root.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    /// What runs it.
    pub backend: Backend,
    /// Its size in bytes, a power of two.
    pub enclave_size: u64,
    /// The number of its threads.
    pub threads: u32,
    /// Whether it is a debug enclave.
    pub debug: bool,
    /// Whether its calls are served without exits.
    pub exitless: bool,
    /// The index of the signed manifest among the mounts.
    pub signed_mount: usize,
    /// Where the signed manifest has each part.
    pub parts: Parts,
    /// What CPUID says on this machine.
    pub cpuid: Vec<sgx_layout::cpuid::Leaf>,
    /// An encoded [`Offer`](crate::Offer), for the enclave's first entry.
    pub offer: Vec<u8>,
}

/// The parts of a signed manifest that make an enclave. Each starts on a page.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parts {
    /// The trusted PAL's ELF image.
    pub pal: Extent,
    /// The libOS's.
    pub libos: Extent,
    /// An encoded [`Measured`](crate::Measured).
    pub measured: Extent,
    /// The SIGSTRUCT.
    pub sigstruct: Extent,
}

impl Launch {
    /// The form in which it travels.
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("a vector takes any value")
    }

    /// Takes it out of the untrusted half's config.
    pub fn of(config: &Config) -> Option<Self> {
        postcard::from_bytes(&config.program).ok()
    }
}
