//! The Ed25519 key by which enclaves know a key server.

use super::evidence::public_key_in;
use crate::error::{Result, fail};
use crate::key::{self, read_small};
use crate::text::show;
use rustls::crypto::ring::sign::any_eddsa_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, SubjectPublicKeyInfoDer};
use rustls::sign::SigningKey;
use sgx_attestation::certificate::{ed25519_private_key, ed25519_public_key, pem};
use std::path::Path;
use std::sync::Arc;
use zeroize::Zeroizing;

const ADVICE: &str = "make one with `graphene keygen provision -o FILE`";

pub struct ServerKey {
    pub private: Arc<dyn SigningKey>,
    pub public: [u8; 32],
}

impl ServerKey {
    /// The text of a new key's file, and its public half.
    pub fn generate() -> (Zeroizing<String>, [u8; 32]) {
        let mut seed = Zeroizing::new([0; 32]);
        key::fill_randomly(&mut *seed);
        let text = Zeroizing::new(pem("PRIVATE KEY", &Zeroizing::new(ed25519_private_key(&seed))));
        let public = Self::parse(text.as_bytes()).expect("it has just been made").public;
        (text, public)
    }

    pub fn load(path: &Path) -> Result<Self> {
        let Some(key) = Self::parse(&read_small(path, "key")?) else {
            fail!("{} isn't a private Ed25519 key in PEM; {ADVICE}", show(path));
        };
        Ok(key)
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let private = any_eddsa_type(&Zeroizing::new(PrivatePkcs8KeyDer::from_pem_slice(text).ok()?)).ok()?;
        let public = bare(&private.public_key()?)?;
        Some(Self { private, public })
    }
}

/// The key in a SubjectPublicKeyInfo, if it is of Ed25519.
fn bare(info: &[u8]) -> Option<[u8; 32]> {
    info.last_chunk().copied().filter(|key: &[u8; 32]| ed25519_public_key(key) == info)
}

/// The public key in a file: its hex digits, or a public key or a certificate in PEM.
pub fn load_public(path: &Path) -> Result<[u8; 32]> {
    let text = read_small(path, "public key")?;
    let in_key = || bare(&SubjectPublicKeyInfoDer::from_pem_slice(&text).ok()?);
    let in_certificate = || bare(&public_key_in(&CertificateDer::from_pem_slice(&text).ok()?)?);
    let Some(key) = key::from_hex(text.trim_ascii()).or_else(in_key).or_else(in_certificate) else {
        fail!("{} has no public Ed25519 key; {ADVICE}, and save what that prints", show(path));
    };
    Ok(key)
}
