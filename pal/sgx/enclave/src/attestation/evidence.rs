//! Quotes and sealing keys.

use crate::machine::identity;
use crate::shield;
use alloc::vec::Vec;
use pal_abi::{Error, Evidence, Result};
use sgx_calls::Quote;
use sgx_layout::arch::EXINFO;
use sgx_manifest::{ENCLAVE_KEY, SIGNER_KEY};
use sgx_types::{SGX_KEYPOLICY_MRENCLAVE, SGX_KEYPOLICY_MRSIGNER, SGX_KEYSELECT_SEAL};
use sgx_types::{sgx_cpu_svn_t, sgx_key_id_t, sgx_key_request_t};
use zerocopy::{FromBytes, Immutable, IntoBytes};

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

/// What a key is bound to. Nothing older gets it, and anything newer can ask for it.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct Versions {
    cpu_svn: [u8; 16],
    isv_svn: u16,
    config_svn: u16,
}

const _: () = assert!(size_of::<Versions>() == Evidence::VERSIONS);

impl Versions {
    pub fn present() -> Self {
        let own = identity::own();
        Self { cpu_svn: own.cpu_svn.svn, isv_svn: own.isv_svn, config_svn: own.config_svn }
    }
}

/// It is also bound to every attribute but those that the signature leaves to the host.
pub fn sealing_key(key_policy: u16, label: [u8; 32], versions: Versions) -> Result<[u8; 16]> {
    // Without key separation, the processor would fault instead of refusing.
    if versions.config_svn > identity::own().config_svn {
        return Err(Error::Denied);
    }
    let request = sgx_key_request_t {
        key_name: SGX_KEYSELECT_SEAL,
        key_policy,
        isv_svn: versions.isv_svn,
        cpu_svn: sgx_cpu_svn_t { svn: versions.cpu_svn },
        config_svn: versions.config_svn,
        attribute_mask: sgx_layout::signed_attributes(false).1,
        misc_mask: !EXINFO,
        key_id: sgx_key_id_t { id: label },
        ..Default::default()
    };
    identity::key(&request).ok_or(Error::Denied)
}

/// See [`Evidence::MountKey`]. The processor's keys have 128 bits, and neither half is one of `/dev/attestation`.
pub fn mount_key(input: &[u8]) -> Result<Vec<u8>> {
    let (versions, name) = Versions::read_from_prefix(input).or(Err(Error::Invalid))?;
    let policy = match str::from_utf8(name) {
        Ok(ENCLAVE_KEY) => SGX_KEYPOLICY_MRENCLAVE,
        Ok(SIGNER_KEY) => SGX_KEYPOLICY_MRSIGNER,
        _ => return Err(Error::NotFound),
    };
    let half = |label| sealing_key(policy, label, versions);
    Ok([half(*b"graphene mount key, first half  ")?, half(*b"graphene mount key, second half ")?].concat())
}
