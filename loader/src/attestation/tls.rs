//! TLS with an enclave, as its client or its server.
//!
//! The handshake only proves that the peer has its certificate's key. The caller then judges the quote in it.

use super::evidence::public_key_in;
use super::server_key::ServerKey;
use crate::error::{Error, Result, reason};
use crate::text::show;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring::kx_group;
use rustls::crypto::{CryptoProvider, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, DistinguishedName, ServerConfig,
    SignatureScheme,
};
use sgx_attestation::certificate::ed25519_public_key;
use sgx_attestation::protocol;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// For all of one connection.
const PATIENCE: Duration = Duration::from_secs(20);

type Checked<T> = std::result::Result<T, rustls::Error>;

#[derive(Debug)]
struct Possession(Arc<CryptoProvider>);

impl Possession {
    fn new() -> Arc<Self> {
        #[allow(deprecated, reason = "it only lacks post-quantum groups, as an enclave does")]
        let usual = rustls::crypto::ring::default_provider();
        let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
        Arc::new(Self(Arc::new(CryptoProvider { kx_groups, ..usual })))
    }
}

/// The methods that rustls's two kinds of verifier have in common.
macro_rules! possession_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Checked<HandshakeSignatureValid> {
            Err(CertificateError::BadSignature.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Checked<HandshakeSignatureValid> {
            let key = public_key_in(certificate).ok_or(CertificateError::BadEncoding)?.into();
            verify_tls13_signature_with_raw_key(message, &key, signed, &self.0.signature_verification_algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.0.signature_verification_algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Possession {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Checked<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    possession_checks!();
}

impl ClientCertVerifier for Possession {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Checked<ClientCertVerified> {
        Ok(ClientCertVerified::assertion())
    }

    possession_checks!();
}

/// A key server's side. It resumes no session, so each connection shows a certificate.
pub fn server_config(key: &ServerKey) -> Arc<ServerConfig> {
    let (verifier, shown) = (Possession::new(), vec![ed25519_public_key(&key.public).into()]);
    let shown = AlwaysResolvesServerRawPublicKeys::new(Arc::new(CertifiedKey::new(shown, key.private.clone())));
    let mut config = ServerConfig::builder_with_provider(verifier.0.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("ring has TLS 1.3")
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(shown));
    (config.alpn_protocols, config.send_tls13_tickets) = (vec![protocol::NAME.into()], 0);
    Arc::new(config)
}

/// The certificate of the server at `host`, which has proved that it has the key.
pub fn certificate_of(host: &str, port: u16) -> Result<Vec<u8>> {
    let verifier = Possession::new();
    let config = ClientConfig::builder_with_provider(verifier.0.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("ring has TLS 1.3")
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth();
    let shake_hands = || {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let mut connection = ClientConnection::new(Arc::new(config), name).map_err(io::Error::other)?;
        let attempts = (host, port).to_socket_addrs()?.map(|address| TcpStream::connect_timeout(&address, PATIENCE));
        let mut stream = Timed::new(first_success(attempts)?);
        while connection.is_handshaking() || connection.wants_write() {
            connection.complete_io(&mut stream)?;
        }
        connection.send_close_notify();
        let _ = connection.write_tls(&mut stream);
        connection
            .peer_certificates()
            .and_then(<[_]>::first)
            .map(|first| first.to_vec())
            .ok_or(ErrorKind::NotFound.into())
    };
    shake_hands().map_err(|error: io::Error| {
        Error(format!("no TLS 1.3 server answers at {}, port {port}: {}", show(host), reason(&error)))
    })
}

fn first_success<T>(mut attempts: impl Iterator<Item = io::Result<T>>) -> io::Result<T> {
    let first = attempts.next().unwrap_or(Err(ErrorKind::NotFound.into()));
    first.or_else(|error| attempts.flatten().next().ok_or(error))
}

/// A connection that has a deadline, however slowly its peer keeps it busy.
pub struct Timed {
    stream: TcpStream,
    deadline: Instant,
}

impl Timed {
    pub fn new(stream: TcpStream) -> Self {
        Self { stream, deadline: Instant::now() + PATIENCE }
    }

    fn in_time<T>(&mut self, work: impl FnOnce(&mut TcpStream) -> io::Result<T>) -> io::Result<T> {
        let left = self.deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
        let left = Some(left.ok_or(ErrorKind::TimedOut)?);
        self.stream.set_read_timeout(left).and_then(|()| self.stream.set_write_timeout(left))?;
        work(&mut self.stream)
            .map_err(|error| if error.kind() == ErrorKind::WouldBlock { ErrorKind::TimedOut.into() } else { error })
    }
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.in_time(|stream| stream.read(buffer))
    }
}

impl Write for Timed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.in_time(|stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
