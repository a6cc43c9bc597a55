//! What the signer, the untrusted half and the enclave agree on: see docs/sgx-machine.md.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod arch;
pub mod cpuid;
pub mod entry;
mod image;
mod layout;
pub mod measure;
mod model;
mod spans;
pub mod thread;

pub use layout::*;
pub use model::Model;
pub use spans::Spans;

use sgx_types::{SGX_FLAGS_DEBUG, SGX_FLAGS_MODE64BIT, SGX_XFRM_LEGACY, sgx_attributes_t};

/// Goes up whenever the same inputs would give other pages, or the way in changes.
pub const VERSION: u32 = 1;

/// The CPUSVN of every simulated report, and the vendor of every simulated quote.
pub const SIMULATED: [u8; 16] = *b"graphene-sgx-sim";

/// The ATTRIBUTES and ATTRIBUTEMASK of a SIGSTRUCT. Its MISCSELECT and MISCMASK are 0.
///
/// The host may turn on the vector state in [`arch::XFRM`], and EXINFO, as its processor has them. The enclave
/// reads what it got from its own report.
pub fn signed_attributes(debug: bool) -> (sgx_attributes_t, sgx_attributes_t) {
    let flags = SGX_FLAGS_MODE64BIT | if debug { SGX_FLAGS_DEBUG } else { 0 };
    (
        sgx_attributes_t { flags, xfrm: SGX_XFRM_LEGACY },
        sgx_attributes_t { flags: !0, xfrm: !arch::XFRM | SGX_XFRM_LEGACY },
    )
}
