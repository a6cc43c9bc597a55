//! Quotes and sealing keys.

use crate::machine::identity;
use crate::shield;
use alloc::vec::Vec;
use pal_abi::{Evidence, Result};
use sgx_calls::Quote;
use sgx_layout::arch::EXINFO;
use sgx_types::{SGX_KEYSELECT_SEAL, sgx_key_id_t, sgx_key_request_t};

/// The host's word. A report for any other target only fails to be quoted.
pub fn quoting_target() -> Result<[u8; Evidence::TARGET]> {
    let mut target = [0; Evidence::TARGET];
    shield::fetch(&Quote::Target, &mut target).map(|_| target)
}

pub fn quote(data: &[u8; Evidence::DATA]) -> Result<Vec<u8>> {
    let (report, mut quote) = (identity::report_for(&quoting_target()?, data), alloc::vec![0; Evidence::MAX]);
    let len = shield::fetch(&Quote::Of(&report), &mut quote)?;
    quote.truncate(len as usize);
    Ok(quote)
}

/// It is bound to the present versions, so that no older enclave or microcode gets it, and to every attribute but
/// those that the signature leaves to the host.
pub fn sealing_key(key_policy: u16, label: [u8; 32]) -> [u8; 16] {
    let own = identity::own();
    let request = sgx_key_request_t {
        key_name: SGX_KEYSELECT_SEAL,
        key_policy,
        isv_svn: own.isv_svn,
        cpu_svn: own.cpu_svn,
        config_svn: own.config_svn,
        attribute_mask: sgx_layout::signed_attributes(false).1,
        misc_mask: !EXINFO,
        key_id: sgx_key_id_t { id: label },
        ..Default::default()
    };
    identity::key(&request).expect("an enclave may have the key of its own versions")
}
