//! TLS 1.3 over buffers, with one suite and no resumption: X25519, Ed25519 and AES-128-GCM.

use super::attestation::{self, Processor};
use super::{Breach, Role};
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use ring::rand::{SecureRandom as _, SystemRandom};
use rustls::client::danger::ServerCertVerifier;
use rustls::client::{Resumption, UnbufferedClientConnection};
use rustls::crypto::ring::{cipher_suite, kx_group};
use rustls::crypto::{CryptoProvider, GetRandomFailed, KeyProvider, SecureRandom, WebPkiSupportedAlgorithms};
use rustls::pki_types::{Ipv4Addr, PrivateKeyDer, UnixTime};
use rustls::server::UnbufferedServerConnection;
use rustls::sign::{SigningKey, SingleCertAndKey};
use rustls::time_provider::TimeProvider;
use rustls::unbuffered::{ConnectionState, EncodeError, EncryptError, UnbufferedStatus};
use rustls::version::TLS13;
use rustls::{ClientConfig, ServerConfig};

/// What rustls needs around it. Its own provider would add every algorithm to the enclave's image.
#[derive(Debug)]
struct Surroundings;

impl SecureRandom for Surroundings {
    fn fill(&self, buffer: &mut [u8]) -> Result<(), GetRandomFailed> {
        SystemRandom::new().fill(buffer).map_err(|_| GetRandomFailed)
    }
}

impl KeyProvider for Surroundings {
    fn load_private_key(&self, _: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        Err(rustls::Error::NoCertificatesPresented)
    }
}

impl TimeProvider for Surroundings {
    /// Nothing here expires, so the host's clock has no say.
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(core::time::Duration::ZERO))
    }
}

impl From<rustls::Error> for Breach {
    fn from(error: rustls::Error) -> Self {
        if matches!(error, rustls::Error::InvalidCertificate(_)) { Self::Stranger } else { Self::Tampering }
    }
}

/// The hub is the client, so that its first flight is waiting when a new enclave starts.
#[allow(clippy::large_enum_variant, reason = "both are large, and a session has one")]
pub enum Tls {
    Client(UnbufferedClientConnection),
    Server(UnbufferedServerConnection),
}

/// The buffers of one [`Tls::advance`].
pub struct Traffic<'a> {
    /// Records that have come. Those that are used are removed.
    pub records_in: &'a mut Vec<u8>,
    /// Gets what they held.
    pub plain_in: &'a mut Vec<u8>,
    /// What to seal, if the handshake is over.
    pub plain_out: &'a [u8],
    /// Gets the records to send.
    pub records_out: &'a mut Vec<u8>,
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider {
        cipher_suites: vec![cipher_suite::TLS13_AES_128_GCM_SHA256],
        kx_groups: vec![kx_group::X25519],
        signature_verification_algorithms: WebPkiSupportedAlgorithms { all: &[], mapping: &[] },
        secure_random: &Surroundings,
        key_provider: &Surroundings,
    })
}

impl Tls {
    pub fn new(role: Role, processor: Processor) -> Result<Self, rustls::Error> {
        let (shown, verifier) = attestation::credentials(role, processor)?;
        if role == Role::Hub {
            return Self::client(shown, verifier, None);
        }
        let mut config = ServerConfig::builder_with_details(provider(), Arc::new(Surroundings))
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(shown);
        config.send_tls13_tickets = 0;
        UnbufferedServerConnection::new(Arc::new(config)).map(Self::Server)
    }

    /// `protocol` is a name for ALPN.
    pub fn client(
        shown: Arc<SingleCertAndKey>,
        verifier: Arc<dyn ServerCertVerifier>,
        protocol: Option<&[u8]>,
    ) -> Result<Self, rustls::Error> {
        let mut config = ClientConfig::builder_with_details(provider(), Arc::new(Surroundings))
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_client_cert_resolver(shown);
        config.resumption = Resumption::disabled();
        config.alpn_protocols.extend(protocol.map(Vec::from));
        UnbufferedClientConnection::new(Arc::new(config), Ipv4Addr::from([0; 4]).into()).map(Self::Client)
    }

    /// Does all that can be done. Gives whether the peer is attested, and so whether `plain_out` was sealed.
    pub fn advance(&mut self, mut traffic: Traffic<'_>) -> Result<bool, Breach> {
        let (mut records, mut used) = (core::mem::take(traffic.records_in), 0);
        loop {
            let outcome = match self {
                Self::Client(tls) => traffic.step(tls.process_tls_records(&mut records[used..]), &mut used),
                Self::Server(tls) => traffic.step(tls.process_tls_records(&mut records[used..]), &mut used),
            };
            if let Some(is_attested) = outcome? {
                *traffic.records_in = records.split_off(used);
                return Ok(is_attested);
            }
        }
    }
}

impl Traffic<'_> {
    /// `None` while there is more to do.
    fn step<Side>(&mut self, status: UnbufferedStatus<'_, '_, Side>, used: &mut usize) -> Result<Option<bool>, Breach> {
        *used += status.discard;
        match status.state? {
            ConnectionState::ReadTraffic(mut records) => {
                while let Some(record) = records.next_record().transpose()? {
                    *used += record.discard;
                    self.plain_in.extend_from_slice(record.payload);
                }
            }
            ConnectionState::EncodeTlsData(mut flight) => append(self.records_out, 0, |out| {
                flight.encode(out).map_err(|error| match error {
                    EncodeError::InsufficientSize(size) => Some(size.required_size),
                    EncodeError::AlreadyEncoded => None,
                })
            })?,
            ConnectionState::TransmitTlsData(flight) => flight.done(),
            ConnectionState::BlockedHandshake => return Ok(Some(false)),
            ConnectionState::WriteTraffic(mut writer) => {
                let plain = self.plain_out;
                append(self.records_out, plain.len() + plain.len() / 256 + 32, |out| {
                    writer.encrypt(plain, out).map_err(|error| match error {
                        EncryptError::InsufficientSize(size) => Some(size.required_size),
                        EncryptError::EncryptExhausted => None,
                    })
                })?;
                return Ok(Some(true));
            }
            // An enclave sends neither early data nor a closing alert.
            _ => return Err(Breach::Tampering),
        }
        Ok(None)
    }
}

/// Lets `write` add to `out`. It fails with the room that it needs, if that is all.
fn append(
    out: &mut Vec<u8>,
    mut room: usize,
    mut write: impl FnMut(&mut [u8]) -> Result<usize, Option<usize>>,
) -> Result<(), Breach> {
    let start = out.len();
    loop {
        out.resize(start + room, 0);
        match write(&mut out[start..]) {
            Ok(len) => {
                out.truncate(start + len);
                return Ok(());
            }
            Err(needed) => room = needed.ok_or(Breach::Tampering)?,
        }
    }
}
