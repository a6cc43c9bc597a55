//! A connection to a server that is known by its key alone, as RFC 7250 has it.

use super::Breach;
use super::attestation::signature_checks;
use super::tls::{Tls, Traffic};
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use ring::signature::{ED25519, UnparsedPublicKey};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring::sign::any_eddsa_type;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

/// One request, and what the server says to it.
pub struct Remote {
    tls: Tls,
    unsent: Vec<u8>,
    records_in: Vec<u8>,
    /// All that the server has said so far.
    pub reply: Vec<u8>,
}

impl Remote {
    /// The server must have the Ed25519 key `server`, and speak `protocol`. It is shown `certificate`, whose Ed25519
    /// key is `key`, in PKCS #8.
    pub fn new(
        server: [u8; 32],
        protocol: &[u8],
        certificate: &[u8],
        key: &[u8],
        request: Vec<u8>,
    ) -> Result<Self, Breach> {
        let shown = CertifiedKey::new(vec![certificate.to_vec().into()], any_eddsa_type(&key.into())?);
        let tls = Tls::client(Arc::new(shown.into()), Arc::new(Pinned(server)), Some(protocol))?;
        Ok(Self { tls, unsent: request, records_in: Vec::new(), reply: Vec::new() })
    }

    /// Takes in what has come, and gives what to send. A server that closes is a breach too, so look at the reply first.
    pub fn advance(&mut self, bytes: &[u8]) -> Result<Vec<u8>, Breach> {
        self.records_in.extend_from_slice(bytes);
        let (Self { tls, unsent, records_in, reply }, mut records) = (self, Vec::new());
        if tls.advance(Traffic { records_in, plain_in: reply, plain_out: unsent, records_out: &mut records })? {
            unsent.clear();
        }
        Ok(records)
    }
}

#[derive(Debug)]
struct Pinned([u8; 32]);

impl Pinned {
    /// What the server shows doesn't matter: only the holder of this key can sign the handshake.
    fn key_in(&self, _: &[u8]) -> Option<&[u8]> {
        Some(&self.0)
    }
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }

    signature_checks!();
}
