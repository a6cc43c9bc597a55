//! Reports and keys.

pub use super::enclu::{egetkey as key, ereport as report};

use aes::Aes128;
use alloc::boxed::Box;
use cmac::{Cmac, Mac};
use once_cell::race::OnceBox;
use sgx_types::{SGX_KEYSELECT_REPORT, sgx_key_request_t, sgx_report_body_t, sgx_report_t, sgx_target_info_t};

/// What the processor says about this enclave.
pub fn own() -> &'static sgx_report_body_t {
    static OWN: OnceBox<sgx_report_body_t> = OnceBox::new();
    OWN.get_or_init(|| Box::new(report(&sgx_target_info_t::default(), &[0; 64]).body))
}

/// The target of a report that this enclave, and any like it on this machine, can verify.
fn own_target() -> sgx_target_info_t {
    let &sgx_report_body_t { mr_enclave, attributes, misc_select, config_id, config_svn, .. } = own();
    sgx_target_info_t { mr_enclave, attributes, misc_select, config_id, config_svn, ..Default::default() }
}

/// A report as it travels. Any bytes are a target.
pub fn report_for(target: &[u8; size_of::<sgx_target_info_t>()], data: &[u8; 64]) -> [u8; size_of::<sgx_report_t>()] {
    // SAFETY: both structures are integers with no padding between them.
    unsafe { core::mem::transmute(report(&core::mem::transmute::<[u8; 512], sgx_target_info_t>(*target), data)) }
}

/// [`own_target`], as it travels.
pub fn own_target_bytes() -> [u8; size_of::<sgx_target_info_t>()] {
    // SAFETY: the structure is integers with no padding between them.
    unsafe { core::mem::transmute(own_target()) }
}

/// Whether this processor made the report, for this enclave.
pub fn verify(report: &sgx_report_t) -> bool {
    let request = sgx_key_request_t { key_name: SGX_KEYSELECT_REPORT, key_id: report.key_id, ..Default::default() };
    // SAFETY: the body is integers with no padding between them.
    let body: &[u8; size_of::<sgx_report_body_t>()] = unsafe { &*(&raw const report.body).cast() };
    key(&request)
        .is_some_and(|key| Cmac::<Aes128>::new(&key.into()).chain_update(body).verify_slice(&report.mac).is_ok())
}
