//! Attested certificates: each is signed by its own key, and holds a quote whose data names that key.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::IpAddr;
use der::asn1::{AnyRef, ObjectIdentifier};
use der::{Encode, Tag, TagNumber};
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P384_SHA384_ASN1_SIGNING, EcdsaKeyPair, Ed25519KeyPair, KeyPair};

/// The extension that holds the quote. Gramine's RA-TLS has the same.
pub const QUOTE_EXTENSION: ObjectIdentifier = ObjectIdentifier::new_unwrap("0.6.9.42.840.113741.1337.6");
/// The algorithm of a key server's key, and of the key with which an enclave calls one.
pub const ED25519: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.101.112");

const ELLIPTIC_CURVE: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.2.1");
const P384: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.132.0.34");
const ECDSA_SHA384: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.4.3.3");
const COMMON_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.3");
const ALTERNATIVE_NAMES: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.17");
const BASIC_CONSTRAINTS: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.19");

const PROVISIONING: &[u8; 32] = b"graphene key for provisioning 1 ";

/// What a certificate's key is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The program's own use.
    Service,
    /// Asking a key server for secrets.
    Provisioning,
}

impl Purpose {
    /// What the quote must vouch for, given the DER of the certificate's SubjectPublicKeyInfo.
    pub fn report_data(self, public_key: &[u8]) -> [u8; 64] {
        let mut data = [0; 64];
        data[..32].copy_from_slice(digest(&SHA256, public_key).as_ref());
        if self == Self::Provisioning {
            data[32..].copy_from_slice(PROVISIONING);
        }
        data
    }
}

/// Whether a quote with this data would get secrets. Only the PAL may make one, so that a program which quotes what its
/// clients choose doesn't give them its identity.
pub fn is_reserved(report_data: &[u8; 64]) -> bool {
    report_data.ends_with(PROVISIONING)
}

/// A certificate and its private key, in DER.
pub struct Credentials {
    /// X.509.
    pub certificate: Vec<u8>,
    /// PKCS #8.
    pub key: Vec<u8>,
}

enum Pair {
    Edwards(Ed25519KeyPair),
    Nist(EcdsaKeyPair),
}

impl Pair {
    /// Every TLS client knows P-384. Unlike P-256 it needs no large table, which each new process would measure.
    fn generate(purpose: Purpose) -> Option<(Self, Vec<u8>)> {
        let (random, curve) = (SystemRandom::new(), &ECDSA_P384_SHA384_ASN1_SIGNING);
        Some(if purpose == Purpose::Service {
            let key = EcdsaKeyPair::generate_pkcs8(curve, &random).ok()?;
            (Self::Nist(EcdsaKeyPair::from_pkcs8(curve, key.as_ref(), &random).ok()?), key.as_ref().into())
        } else {
            let key = Ed25519KeyPair::generate_pkcs8(&random).ok()?;
            (Self::Edwards(Ed25519KeyPair::from_pkcs8(key.as_ref()).ok()?), key.as_ref().into())
        })
    }

    fn public_key(&self) -> Vec<u8> {
        match self {
            Self::Edwards(pair) => ed25519_public_key(pair.public_key().as_ref()),
            Self::Nist(pair) => {
                sequence(&[&sequence(&[&oid(ELLIPTIC_CURVE), &oid(P384)]), &bits(pair.public_key().as_ref())])
            }
        }
    }

    fn algorithm(&self) -> Vec<u8> {
        sequence(&[&oid(if matches!(self, Self::Edwards(_)) { ED25519 } else { ECDSA_SHA384 })])
    }

    fn sign(&self, message: &[u8]) -> Vec<u8> {
        let signature = match self {
            Self::Edwards(pair) => pair.sign(message),
            Self::Nist(pair) => pair.sign(&SystemRandom::new(), message).expect("there is randomness"),
        };
        bits(signature.as_ref())
    }
}

impl Credentials {
    /// Makes a key, and its certificate for these host names and addresses. `quote` is given the data to vouch for.
    pub fn issue<E>(
        purpose: Purpose,
        names: &[String],
        quote: impl FnOnce(&[u8; 64]) -> Result<Vec<u8>, E>,
    ) -> Result<Self, E> {
        let (pair, key) = Pair::generate(purpose).expect("there is randomness");
        let public_key = pair.public_key();
        let data = purpose.report_data(&public_key);
        let mut extensions = extension(BASIC_CONSTRAINTS, &sequence(&[]));
        if !names.is_empty() {
            let names: Vec<_> = names.iter().flat_map(|name| general_name(name)).collect();
            extensions.extend(extension(ALTERNATIVE_NAMES, &sequence(&[&names])));
        }
        extensions.extend(extension(QUOTE_EXTENSION, &quote(&data)?));

        let common_name = sequence(&[&oid(COMMON_NAME), &value(Tag::Utf8String, &[b"Graphene enclave"])]);
        let name = sequence(&[&value(Tag::Set, &[&common_name])]);
        // The clock is the host's, and the key ends with the enclave.
        let always = [value(Tag::UtcTime, &[b"000101000000Z"]), value(Tag::GeneralizedTime, &[b"99991231235959Z"])];
        let body = sequence(&[
            &value(tagged(0, true), &[&value(Tag::Integer, &[&[2]])]),
            &value(Tag::Integer, &[&[1], &data[..15]]),
            &pair.algorithm(),
            &name,
            &sequence(&[&always.concat()]),
            &name,
            &public_key,
            &value(tagged(3, true), &[&sequence(&[&extensions])]),
        ]);
        Ok(Self { certificate: sequence(&[&body, &pair.algorithm(), &pair.sign(&body)]), key })
    }
}

/// The SubjectPublicKeyInfo of an Ed25519 key.
pub fn ed25519_public_key(key: &[u8]) -> Vec<u8> {
    sequence(&[&sequence(&[&oid(ED25519)]), &bits(key)])
}

/// The PKCS #8 of an Ed25519 key, in the first version, which every OpenSSL reads.
pub fn ed25519_private_key(seed: &[u8; 32]) -> Vec<u8> {
    let seed = value(Tag::OctetString, &[&value(Tag::OctetString, &[seed])]);
    sequence(&[&value(Tag::Integer, &[&[0]]), &sequence(&[&oid(ED25519)]), &seed])
}

/// DER as text, under a label such as `CERTIFICATE`.
pub fn pem(label: &str, der: &[u8]) -> String {
    der::pem::encode_string(label, der::pem::LineEnding::LF, der).expect("the label is valid")
}

fn value(tag: Tag, parts: &[&[u8]]) -> Vec<u8> {
    AnyRef::new(tag, &parts.concat()).and_then(|any| any.to_der()).expect("a certificate is short")
}

fn sequence(parts: &[&[u8]]) -> Vec<u8> {
    value(Tag::Sequence, parts)
}

fn oid(identifier: ObjectIdentifier) -> Vec<u8> {
    value(Tag::ObjectIdentifier, &[identifier.as_bytes()])
}

fn bits(bytes: &[u8]) -> Vec<u8> {
    value(Tag::BitString, &[&[0], bytes])
}

fn tagged(number: u32, constructed: bool) -> Tag {
    Tag::ContextSpecific { constructed, number: TagNumber(number) }
}

fn extension(identifier: ObjectIdentifier, content: &[u8]) -> Vec<u8> {
    sequence(&[&oid(identifier), &value(Tag::OctetString, &[content])])
}

fn general_name(name: &str) -> Vec<u8> {
    match name.parse() {
        Ok(IpAddr::V4(address)) => value(tagged(7, false), &[&address.octets()]),
        Ok(IpAddr::V6(address)) => value(tagged(7, false), &[&address.octets()]),
        Err(_) => value(tagged(2, false), &[name.as_bytes()]),
    }
}
