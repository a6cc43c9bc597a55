//! EREPORT, EGETKEY and the quoting enclave.
//!
//! A key depends on what it would on a processor, except for the secret: anyone can derive it.

use aes::Aes128;
use alloc::vec::Vec;
use cmac::{Cmac, Mac};
use pal_abi::Evidence;
use sgx_calls::QUOTED_BODY;
use sgx_types::*;
use zerocopy::IntoBytes;

/// It marks every report as simulated.
pub const CPU_SVN: [u8; 16] = sgx_layout::SIMULATED;

const QUOTING_ENCLAVE: sgx_measurement_t = sgx_measurement_t { m: *b"the simulated quoting enclave   " };

/// EGETKEY's error codes.
const INVALID_ATTRIBUTE: u32 = 2;
const INVALID_CPUSVN: u32 = 32;
const INVALID_ISVSVN: u32 = 64;
const INVALID_KEYNAME: u32 = 256;

fn mac(key: [u8; 16], parts: &[&[u8]]) -> [u8; 16] {
    let mac = parts.iter().fold(Cmac::<Aes128>::new(&key.into()), |mac, part| mac.chain_update(part));
    mac.finalize().into_bytes().into()
}

fn report_key(
    enclave: &sgx_measurement_t,
    attributes: sgx_attributes_t,
    misc_select: u32,
    id: &sgx_key_id_t,
) -> [u8; 16] {
    let numbers = [SGX_KEYSELECT_REPORT.into(), attributes.flags, attributes.xfrm, misc_select.into()];
    mac(CPU_SVN, &[numbers.as_bytes(), &enclave.m, &id.id])
}

pub fn ereport(own: &sgx_report_body_t, target: &sgx_target_info_t, data: [u8; 64]) -> sgx_report_t {
    let (body, key_id) = (sgx_report_body_t { report_data: sgx_report_data_t { d: data }, ..*own }, Default::default());
    // SAFETY: the body is integers with no padding between them.
    let bytes: &[u8; size_of::<sgx_report_body_t>()] = unsafe { &*(&raw const body).cast() };
    let key = report_key(&target.mr_enclave, target.attributes, target.misc_select, &key_id);
    sgx_report_t { body, key_id, mac: mac(key, &[bytes]) }
}

pub fn egetkey(own: &sgx_report_body_t, request: &sgx_key_request_t) -> Result<[u8; 16], u32> {
    match request.key_name {
        SGX_KEYSELECT_REPORT => Ok(report_key(&own.mr_enclave, own.attributes, own.misc_select, &request.key_id)),
        SGX_KEYSELECT_SEAL if ![[0; 16], CPU_SVN].contains(&request.cpu_svn.svn) => Err(INVALID_CPUSVN),
        SGX_KEYSELECT_SEAL if request.isv_svn > own.isv_svn => Err(INVALID_ISVSVN),
        SGX_KEYSELECT_SEAL => {
            let mask = request.attribute_mask;
            let numbers = [
                SGX_KEYSELECT_SEAL.into(),
                request.key_policy.into(),
                own.isv_prod_id.into(),
                request.isv_svn.into(),
                own.attributes.flags & (mask.flags | SGX_FLAGS_INITTED | SGX_FLAGS_DEBUG),
                own.attributes.xfrm & mask.xfrm,
                mask.flags,
                mask.xfrm,
                (own.misc_select & request.misc_mask).into(),
                request.misc_mask.into(),
            ];
            let chosen =
                |bit: u16, hash: sgx_measurement_t| if request.key_policy & bit == 0 { [0; 32] } else { hash.m };
            let hashes =
                [chosen(SGX_KEYPOLICY_MRENCLAVE, own.mr_enclave), chosen(SGX_KEYPOLICY_MRSIGNER, own.mr_signer)];
            Ok(mac(CPU_SVN, &[numbers.as_bytes(), hashes.as_flattened(), &request.cpu_svn.svn, &request.key_id.id]))
        }
        // The keys for launch tokens and provisioning need attributes that the driver withholds.
        ..SGX_KEYSELECT_REPORT => Err(INVALID_ATTRIBUTE),
        _ => Err(INVALID_KEYNAME),
    }
}

pub fn quoting_target() -> Vec<u8> {
    [&QUOTING_ENCLAVE.m[..], &[0; Evidence::TARGET - SGX_HASH_SIZE]].concat()
}

/// An ECDSA quote of version 3 in its layout alone: it has zeros for signatures and keys, and no certificate. `None`
/// unless the report is genuine, and addressed to the quoting enclave.
pub fn quote(report: &[u8]) -> Option<Vec<u8>> {
    /// Two signatures, a key, the quoting enclave's report, and the heads of two empty lists.
    const SIGNATURE: usize = 3 * 64 + size_of::<sgx_report_body_t>() + 8;
    let (body, rest) = report.split_at_checked(QUOTED_BODY.len())?;
    let (&id, tag) = rest.split_first_chunk()?;
    let key = report_key(&QUOTING_ENCLAVE, Default::default(), 0, &sgx_key_id_t { id });
    let (header, signature_len) = ([3u16, 2, 0, 0, 0, 0], SIGNATURE as u32);
    let parts = [header.as_bytes(), &sgx_layout::SIMULATED, &[0; 20], body, signature_len.as_bytes(), &[0; SIGNATURE]];
    (mac(key, &[body]) == tag).then(|| parts.concat())
}
