//! Signing keys: RSA with 3,072 bits and exponent 3, the only kind that the processor takes.

use crate::error::{Error, Result, fail};
use rsa::pkcs1::{DecodeRsaPrivateKey, DecodeRsaPublicKey};
use rsa::pkcs8::{DecodePrivateKey, DecodePublicKey, EncodePrivateKey, LineEnding};
use rsa::sha2::Sha256;
use rsa::traits::PublicKeyParts;
use rsa::{BoxedUint, PrivateKey};
use sgx_types::metadata::SE_KEY_SIZE;
use zeroize::Zeroizing;

pub(crate) const BITS: u32 = 8 * SE_KEY_SIZE as u32;
pub(crate) const EXPONENT: u32 = 3;

const NEW_KEY: &str = "make one with `graphene keygen sgx -o FILE`";

/// A private key.
pub struct Key(PrivateKey);

/// The public half of one.
pub struct PublicKey(pub(crate) rsa::PublicKey);

impl Key {
    /// A new key.
    pub fn generate() -> Result<Self> {
        let key = PrivateKey::new_with_exp(&mut getrandom::SysRng, BITS as usize, EXPONENT.into());
        key.map(Self).map_err(|error| Error(format!("can't make a key: {error}")))
    }

    /// The key in PKCS #8.
    pub fn to_pem(&self) -> Zeroizing<String> {
        self.0.to_pkcs8_pem(LineEnding::LF).expect("a key of two primes can be encoded")
    }

    /// Reads PKCS #8 or PKCS #1, in PEM or DER. An error's words follow the file's name.
    pub fn parse(file: &[u8]) -> Result<Self> {
        let text = pem(file);
        let key = (PrivateKey::from_pkcs8_pem(&text).ok())
            .or_else(|| PrivateKey::from_pkcs1_pem(&text).ok())
            .or_else(|| PrivateKey::from_pkcs8_der(file).ok())
            .or_else(|| PrivateKey::from_pkcs1_der(file).ok());
        match key {
            Some(key) => check(key.as_public_key()).map(|()| Self(key)),
            None if text.contains("ENCRYPTED") => {
                fail!("is an encrypted key; decrypt it with `openssl pkey`, or sign in two steps with --prepare")
            }
            None if text.contains("PUBLIC KEY-----") => fail!("is a public key; name the private one"),
            None if text.contains("PRIVATE KEY-----") => fail!("is a damaged key, or isn't an RSA key; {NEW_KEY}"),
            None => fail!("isn't a private key in PEM or DER; {NEW_KEY}"),
        }
    }

    /// Its public half.
    pub(crate) fn public(&self) -> PublicKey {
        PublicKey(self.0.to_public_key())
    }

    /// What `openssl dgst -sha256 -sign` gives.
    pub(crate) fn sign(&self, message: &[u8]) -> Result<Vec<u8>> {
        self.0.pkcs1v15_sign::<Sha256>(message).map_err(|error| Error(format!("can't sign with this key: {error}")))
    }
}

impl PublicKey {
    /// Reads a SubjectPublicKeyInfo or PKCS #1, in PEM or DER. An error's words follow the file's name.
    pub fn parse(file: &[u8]) -> Result<Self> {
        let text = pem(file);
        let key = (rsa::PublicKey::from_public_key_pem(&text).ok())
            .or_else(|| rsa::PublicKey::from_pkcs1_pem(&text).ok())
            .or_else(|| rsa::PublicKey::from_public_key_der(file).ok())
            .or_else(|| rsa::PublicKey::from_pkcs1_der(file).ok());
        match key {
            Some(key) => check(&key).map(|()| Self(key)),
            None => fail!("isn't an RSA public key; `openssl pkey -in KEY -pubout` writes one"),
        }
    }

    pub(crate) fn from_modulus(little_endian: &[u8]) -> Option<Self> {
        rsa::PublicKey::new(BoxedUint::from_le_slice(little_endian, BITS).ok()?, EXPONENT.into()).ok().map(Self)
    }

    pub(crate) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        signature.len() == SE_KEY_SIZE && self.0.pkcs1v15_verify::<Sha256>(message, signature).is_ok()
    }
}

/// From the first `-----BEGIN` to the last dash, without what an editor or a web page adds around the lines.
fn pem(file: &[u8]) -> Zeroizing<String> {
    let whole = std::str::from_utf8(file).unwrap_or_default();
    let block = whole.find("-----BEGIN").zip(whole.rfind("-----")).map_or("", |(start, end)| &whole[start..end + 5]);
    let mut text = Zeroizing::new(String::with_capacity(block.len() + 1));
    text.extend(block.lines().flat_map(|line| [line.trim(), "\n"]));
    text
}

fn check(key: &rsa::PublicKey) -> Result<()> {
    let (bits, exponent) = (key.n().bit_width(), key.e().to_string_radix_vartime(10));
    if bits != BITS || exponent != EXPONENT.to_string() {
        fail!("is a key of {bits} bits with exponent {exponent}, and SGX needs {BITS} bits and exponent 3; {NEW_KEY}");
    }
    Ok(())
}

/// Whether a file that starts so is one of Graphene's other keys, which are `graphene-KIND-key-1:` and their digits.
pub fn is_labelled_key(start: &[u8]) -> bool {
    let label = start.split_inclusive(|byte| !byte.is_ascii_alphanumeric() && *byte != b'-').next().unwrap_or_default();
    label.starts_with(b"graphene-") && label.ends_with(b"-key-1:")
}
