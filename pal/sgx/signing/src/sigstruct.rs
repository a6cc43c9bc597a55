//! SIGSTRUCT: what EINIT checks an enclave against. Its numbers are little-endian.

use crate::error::{Result, fail};
use crate::key::{BITS, EXPONENT};
use crate::{PublicKey, sha256};
use rsa::BoxedUint;
use rsa::traits::PublicKeyParts;
use sgx_manifest::Hash;
use sgx_types::SGX_FLAGS_DEBUG;
use sgx_types::metadata::{SE_KEY_SIZE, css_body_t, css_header_t, enclave_css_t};
use std::mem::offset_of;

pub(crate) const HEADER: [u8; 12] = [6, 0, 0, 0, 0xe1, 0, 0, 0, 0, 0, 1, 0];
const HEADER2: [u8; 16] = [1, 1, 0, 0, 0x60, 0, 0, 0, 0x60, 0, 0, 0, 1, 0, 0, 0];

macro_rules! at {
    ($($field:ident).+) => { offset_of!(enclave_css_t, $($field).+) };
}

/// An `enclave_css_t`, signed or not yet.
#[derive(Clone, PartialEq, Eq)]
pub struct Sigstruct(Box<[u8; size_of::<enclave_css_t>()]>);

impl Sigstruct {
    /// The date stays zero, so that signing twice gives the same bytes.
    pub(crate) fn new(mrenclave: &Hash, debug: bool, product_id: u16, svn: u16) -> Self {
        let (attributes, mask) = sgx_layout::signed_attributes(debug);
        let mut new = Self(Box::new([0; size_of::<enclave_css_t>()]));
        new.put(at!(header.header), &HEADER);
        new.put(at!(header.header2), &HEADER2);
        new.put(at!(key.exponent), &EXPONENT.to_le_bytes());
        new.put(at!(body.attributes.flags), &attributes.flags.to_le_bytes());
        new.put(at!(body.attributes.xfrm), &attributes.xfrm.to_le_bytes());
        new.put(at!(body.attribute_mask.flags), &mask.flags.to_le_bytes());
        new.put(at!(body.attribute_mask.xfrm), &mask.xfrm.to_le_bytes());
        new.put(at!(body.enclave_hash), mrenclave);
        new.put(at!(body.isv_prod_id), &product_id.to_le_bytes());
        new.put(at!(body.isv_svn), &svn.to_le_bytes());
        new
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Some(Self(Box::new(bytes.try_into().ok()?)))
    }

    /// As EINIT takes it.
    pub fn as_bytes(&self) -> &[u8] {
        &*self.0
    }

    fn put(&mut self, offset: usize, bytes: &[u8]) {
        self.0[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    fn get<const N: usize>(&self, offset: usize) -> [u8; N] {
        *self.0[offset..].first_chunk().expect("the field lies in the structure")
    }

    /// The 256 bytes that the signature covers.
    pub fn message(&self) -> Vec<u8> {
        [&self.0[..size_of::<css_header_t>()], &self.0[at!(body)..][..size_of::<css_body_t>()]].concat()
    }

    /// Takes a big-endian PKCS #1 v1.5 signature, with SHA-256, of [`Self::message`].
    pub(crate) fn attach(&mut self, key: &PublicKey, signature: &[u8]) -> Result<()> {
        if signature.len() != SE_KEY_SIZE {
            let len = signature.len();
            fail!("the signature has {len} bytes, not {SE_KEY_SIZE}; make a raw one with `openssl dgst -sha256 -sign`");
        }
        if !key.has_signed(&self.message(), signature) {
            fail!(
                "that key didn't make this signature for this enclave; sign both files that --prepare wrote, with the matching key"
            );
        }
        // EINIT only multiplies, so it is given the two quotients that it needs to cube the signature.
        let modulus = key.0.n();
        let signature = BoxedUint::from_be_slice_truncated(signature, 2 * BITS);
        let (q1, remainder) = signature.wrapping_square().div_rem_vartime(modulus);
        let (q2, _) = signature.wrapping_mul(&remainder).div_rem_vartime(modulus);
        let numbers = [
            (at!(key.modulus), &**modulus),
            (at!(key.signature), &signature),
            (at!(buffer.q1), &q1),
            (at!(buffer.q2), &q2),
        ];
        numbers.into_iter().for_each(|(offset, number)| self.put(offset, &number.to_le_bytes()[..SE_KEY_SIZE]));
        Ok(())
    }

    /// Whether it has the signature, and the quotients, that its own modulus calls for.
    pub fn is_valid(&self) -> bool {
        let mut signature = self.get::<SE_KEY_SIZE>(at!(key.signature));
        signature.reverse();
        let mut again = self.clone();
        let key = PublicKey::from_modulus(&self.get::<SE_KEY_SIZE>(at!(key.modulus)));
        key.is_some_and(|key| again.attach(&key, &signature).is_ok()) && again == *self
    }

    /// The enclave's measurement.
    pub fn mrenclave(&self) -> Hash {
        self.get(at!(body.enclave_hash))
    }

    /// The hash of the signer's modulus, once it has been signed.
    pub fn mrsigner(&self) -> Option<Hash> {
        let modulus = self.get::<SE_KEY_SIZE>(at!(key.modulus));
        (modulus != [0; SE_KEY_SIZE]).then(|| sha256(&modulus))
    }

    /// ISVPRODID.
    pub fn product_id(&self) -> u16 {
        u16::from_le_bytes(self.get(at!(body.isv_prod_id)))
    }

    /// ISVSVN.
    pub fn svn(&self) -> u16 {
        u16::from_le_bytes(self.get(at!(body.isv_svn)))
    }

    /// Whether the processor may let the host look inside.
    pub fn is_debug(&self) -> bool {
        let flags = |offset| u64::from_le_bytes(self.get(offset));
        (flags(at!(body.attributes.flags)) | !flags(at!(body.attribute_mask.flags))) & SGX_FLAGS_DEBUG != 0
    }
}
