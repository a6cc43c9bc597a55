//! Quotes and attested certificates, read but not yet believed.

use crate::error::{Error, Result, fail};
use crate::key::read_small;
use crate::text::show;
use dcap_qvl::quote::EnclaveReport;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sgx_attestation::certificate::{Purpose, QUOTE_EXTENSION};
use std::path::Path;
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

/// In the first byte of the attributes.
const INITTED: u8 = 1;
const DEBUG: u8 = 2;
/// How the DER of a certificate starts. No quote does.
const LONG_SEQUENCE: [u8; 2] = [0x30, 0x82];

/// An ECDSA quote of an SGX enclave.
pub struct Quote {
    pub bytes: Vec<u8>,
    pub version: u16,
    /// What it claims.
    pub report: EnclaveReport,
}

impl Quote {
    /// An error's words follow the name of what held it.
    fn parse(bytes: &[u8]) -> Result<Self> {
        let Ok(quote) = dcap_qvl::quote::Quote::parse(bytes) else {
            fail!("is neither a whole SGX quote nor an attested certificate; take one from /dev/attestation/quote");
        };
        let Some(&report) = quote.report.as_sgx() else { fail!("is a quote of a TDX machine, not of an SGX enclave") };
        Ok(Self { bytes: bytes.into(), version: quote.header.version, report })
    }

    pub fn is_debug(&self) -> bool {
        self.report.attributes[0] & DEBUG != 0
    }

    /// Whether its flags are those that `graphene sign` gives. With others, the same pages would run as other code.
    pub fn has_usual_flags(&self) -> bool {
        let usual = sgx_layout::signed_attributes(self.is_debug()).0.flags | u64::from(INITTED);
        self.report.attributes.starts_with(&usual.to_le_bytes())
    }

    pub fn is_simulated(&self) -> bool {
        self.report.cpu_svn == sgx_layout::SIMULATED
    }
}

/// A quote, alone or in the certificate of the key that it vouches for.
pub struct Evidence {
    pub quote: Quote,
    /// In DER.
    pub certificate: Option<Vec<u8>>,
}

impl Evidence {
    /// A quote, or a certificate in PEM or DER.
    pub fn load(path: &Path) -> Result<Self> {
        let bytes = read_small(path, "quote or certificate")?;
        // A quote has certificates in PEM too.
        let evidence = match CertificateDer::from_pem_slice(&bytes) {
            _ if bytes.starts_with(&LONG_SEQUENCE) => Self::in_certificate(&bytes, Purpose::Service),
            Ok(certificate) if !bytes.contains(&0) => Self::in_certificate(&certificate, Purpose::Service),
            _ => Quote::parse(&bytes).map(|quote| Self { quote, certificate: None }),
        };
        evidence.map_err(|error| Error(format!("{} {}", show(path), error.0)))
    }

    /// An error's words follow the name of the certificate.
    pub fn in_certificate(der: &[u8], purpose: Purpose) -> Result<Self> {
        let (Ok(certificate), Some(key)) = (Certificate::from_der(der), public_key_in(der)) else {
            fail!("isn't an X.509 certificate that can be read")
        };
        let mut extensions = certificate.tbs_certificate().extensions().into_iter().flatten();
        let Some(extension) = extensions.find(|extension| extension.extn_id == QUOTE_EXTENSION) else {
            fail!("is a certificate with no quote; have the program show the one that `tls_certificate` names");
        };
        let quote = Quote::parse(extension.extn_value.as_bytes())?;
        if quote.report.report_data != purpose.report_data(&key) {
            fail!("has a quote that was made for another key, or for another use; don't trust it");
        }
        Ok(Self { quote, certificate: Some(der.into()) })
    }
}

/// The DER of a certificate's SubjectPublicKeyInfo.
pub fn public_key_in(certificate: &[u8]) -> Option<Vec<u8>> {
    Certificate::from_der(certificate).ok()?.tbs_certificate().subject_public_key_info().to_der().ok()
}
