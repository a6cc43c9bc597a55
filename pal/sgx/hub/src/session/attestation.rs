//! Local attestation in the place of certificates.
//!
//! Each side makes a key for this one session. Its "certificate" is a report whose data is its role and that key, and
//! TLS has it sign the handshake with the key. So a report is worthless in any other session, or sent back.

use super::Role;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::mem::offset_of;
use core::ops::Range;
use ring::rand::SystemRandom;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring::sign::any_eddsa_type;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use sgx_types::{sgx_report_body_t as Body, sgx_report_t};

/// What EREPORT makes.
pub type Report = [u8; size_of::<sgx_report_t>()];

/// The two things that attestation needs of the processor.
#[derive(Clone, Copy, Debug)]
pub struct Processor {
    /// A report of this enclave with this data, for an enclave like it to check.
    pub report: fn(&[u8; 64]) -> Report,
    /// Whether this processor made the report, for an enclave like this one.
    pub is_genuine: fn(&Report) -> bool,
}

/// All that a report says of its enclave: measurement, signer, attributes, versions and configuration. Before it is
/// only the processor's own version.
const IDENTITY: Range<usize> = offset_of!(Body, misc_select)..offset_of!(Body, report_data);
const PURPOSE: Range<usize> = IDENTITY.end..IDENTITY.end + 32;
const KEY: Range<usize> = PURPOSE.end..PURPOSE.end + 32;

/// No report that a guest can ask for may begin with one of these.
fn purpose(role: Role) -> &'static [u8; 32] {
    match role {
        Role::Hub => b"graphene session key: the hub   ",
        Role::Member => b"graphene session key: a member  ",
    }
}

/// Whether a report with this data could stand for an end of a session. Only the PAL may make one.
pub fn is_reserved(report_data: &[u8; 64]) -> bool {
    [Role::Hub, Role::Member].into_iter().any(|role| report_data.starts_with(purpose(role)))
}

/// What this side shows, and what checks the other side.
pub fn credentials(role: Role, processor: Processor) -> Result<(Arc<SingleCertAndKey>, Arc<Verifier>), Error> {
    let document = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new()).map_err(|_| Error::FailedToGetRandomBytes)?;
    let pair = Ed25519KeyPair::from_pkcs8(document.as_ref()).map_err(|_| Error::FailedToGetRandomBytes)?;
    let mut data = [0; 64];
    data[..32].copy_from_slice(purpose(role));
    data[32..].copy_from_slice(pair.public_key().as_ref());
    let own = (processor.report)(&data);
    let shown = CertifiedKey::new(vec![own.to_vec().into()], any_eddsa_type(&document.as_ref().into())?);
    let peer = if role == Role::Hub { Role::Member } else { Role::Hub };
    Ok((Arc::new(shown.into()), Arc::new(Verifier { processor, own, peer })))
}

#[derive(Debug)]
pub struct Verifier {
    processor: Processor,
    own: Report,
    peer: Role,
}

impl Verifier {
    fn key_in<'a>(&self, report: &'a [u8]) -> Option<&'a [u8]> {
        report.get(KEY)
    }

    fn check_report(&self, shown: &[u8]) -> Result<(), Error> {
        let report: &Report = shown.try_into().map_err(|_| CertificateError::BadEncoding)?;
        let is_twin = (self.processor.is_genuine)(report) && report[IDENTITY] == self.own[IDENTITY];
        let has_role = report[PURPOSE] == *purpose(self.peer);
        if is_twin && has_role { Ok(()) } else { Err(CertificateError::ApplicationVerificationFailure.into()) }
    }
}

/// The methods that all our verifiers have in common. Each has `key_in`, which finds the peer's Ed25519 key.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(CertificateError::BadSignature.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            shown: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let key = UnparsedPublicKey::new(&ED25519, self.key_in(shown).ok_or(CertificateError::BadEncoding)?);
            key.verify(message, signed.signature()).map_err(|_| CertificateError::BadSignature)?;
            Ok(HandshakeSignatureValid::assertion())
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }
    };
}
pub(super) use signature_checks;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        report: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check_report(report).map(|()| ServerCertVerified::assertion())
    }

    signature_checks!();
}

impl ClientCertVerifier for Verifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        report: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check_report(report).map(|()| ClientCertVerified::assertion())
    }

    signature_checks!();
}
