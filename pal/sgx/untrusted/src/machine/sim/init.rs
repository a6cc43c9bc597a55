//! EINIT.

use super::keys::CPU_SVN;
use num_bigint::BigUint;
use ring::digest::{SHA256, digest};
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents};
use sgx_types::metadata::{css_body_t, css_header_t, css_key_t, enclave_css_t};
use sgx_types::{SGX_FLAGS_INITTED, sgx_report_body_t};

pub type Sigstruct = [u8; size_of::<enclave_css_t>()];

const HEADER: [u8; 12] = [6, 0, 0, 0, 0xe1, 0, 0, 0, 0, 0, 1, 0];
const HEADER2: [u8; 16] = [1, 1, 0, 0, 0x60, 0, 0, 0, 0x60, 0, 0, 0, 1, 0, 0, 0];

fn fields(sigstruct: &Sigstruct) -> enclave_css_t {
    // SAFETY: the structure is integers and arrays of them, of that size.
    unsafe { sigstruct.as_ptr().cast::<enclave_css_t>().read_unaligned() }
}

/// The driver's own check.
pub fn has_known_vendor(sigstruct: &Sigstruct) -> bool {
    matches!(fields(sigstruct).header.module_vendor, 0 | 0x8086)
}

fn is_signed(sigstruct: &Sigstruct) -> bool {
    let enclave_css_t { key, buffer, .. } = fields(sigstruct);
    let [modulus, signature, q1, q2] =
        [key.modulus, key.signature, buffer.q1, buffer.q2].map(|number| BigUint::from_bytes_le(&number));
    let (header, rest) = sigstruct.split_at(size_of::<css_header_t>());
    let signed = [header, &rest[size_of::<css_key_t>()..][..size_of::<css_body_t>()]].concat();
    let mut big_endian = key.signature;
    big_endian.reverse();
    let public = RsaPublicKeyComponents { n: modulus.to_bytes_be(), e: [3].into() };
    // The processor can't divide, so the signer gives it the two quotients.
    key.exponent == [3, 0, 0, 0]
        && public.verify(&RSA_PKCS1_2048_8192_SHA256, &signed, &big_endian).is_ok()
        && q1 == &signature * &signature / &modulus
        && q2 == &signature * &signature % &modulus * &signature / &modulus
}

/// The identity of an enclave with the attributes in `secs` and this measurement, if the SIGSTRUCT is for it.
pub fn einit(secs: &sgx_report_body_t, measurement: &[u8], sigstruct: &Sigstruct) -> Option<sgx_report_body_t> {
    let enclave_css_t { header, key, body, buffer } = fields(sigstruct);
    let (wanted, mask, hash) = (body.attributes, body.attribute_mask, body.enclave_hash);
    let reserved = [&header.reserved[..], &body.reserved, &body.reserved2, &buffer.reserved];
    let is_valid = (header.header, header.header2) == (HEADER, HEADER2)
        && reserved.concat().iter().all(|&byte| byte == 0)
        && is_signed(sigstruct)
        && hash.m == measurement
        && (secs.attributes.flags ^ wanted.flags) & mask.flags == 0
        && (secs.attributes.xfrm ^ wanted.xfrm) & mask.xfrm == 0
        && (secs.misc_select ^ body.misc_select) & body.misc_mask == 0;
    let mut identity =
        sgx_report_body_t { mr_enclave: hash, isv_prod_id: body.isv_prod_id, isv_svn: body.isv_svn, ..*secs };
    identity.mr_signer.m.copy_from_slice(digest(&SHA256, &key.modulus).as_ref());
    identity.attributes.flags |= SGX_FLAGS_INITTED;
    identity.cpu_svn.svn = CPU_SVN;
    is_valid.then_some(identity)
}
