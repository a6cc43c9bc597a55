//! The `[attestation]` table.

use super::reader::{Schema, Value};
use crate::error::Result;
use crate::policy::network::{is_host, split_address};
use crate::text::excerpt;
use crate::{key, paths};
use sgx_manifest::TlsFiles;
use std::path::{Path, PathBuf};

pub const SCHEMA: Schema =
    Schema { name: "[attestation]", keys: &["server", "server_key", "tls_certificate", "tls_key", "tls_names"] };

const MAX_NAMES: usize = 64;

/// What only signing uses.
#[derive(Debug, Default)]
pub struct Attestation {
    /// Its `HOST:PORT`, and its key.
    pub server: Option<(String, PublicKey)>,
    pub tls: Option<TlsFiles>,
}

#[derive(Debug)]
pub enum PublicKey {
    Given([u8; 32]),
    In(PathBuf),
}

pub fn read(value: Value, folder: &Path) -> Result<Attestation> {
    let table = value.table(&SCHEMA)?;
    let address = table.read("server", |value| {
        let address = value.string()?;
        split_address(address).map(|_| address.to_owned()).map_err(|error| error.at(value.place()))
    })?;
    let key = table.read("server_key", |value| match key::from_hex(value.string()?.as_bytes()) {
        Some(key) => Ok(PublicKey::Given(key)),
        None => Ok(PublicKey::In(folder.join(value.path(paths::host)?))),
    })?;
    if address.is_some() != key.is_some() {
        return Err(
            value.error("a key server needs `server`, and as `server_key` what `graphene keygen provision` printed")
        );
    }

    let path = |value: Value| Ok(value.path(paths::guest)?.to_string_lossy().into_owned());
    let names = table.list("tls_names", MAX_NAMES, |value| match value.string()? {
        name if is_host(name.strip_prefix("*.").unwrap_or(name)) => Ok(name.to_owned()),
        name => Err(value.error(format!("`{}` is neither a host's name nor an IP address", excerpt(name)))),
    })?;
    let tls = match (table.read("tls_certificate", path)?, table.read("tls_key", path)?) {
        (Some(certificate), Some(key)) if names.is_empty() => {
            Some(TlsFiles { certificate, key, names: ["localhost", "127.0.0.1", "::1"].map(String::from).into() })
        }
        (Some(certificate), Some(key)) => Some(TlsFiles { certificate, key, names }),
        (None, None) if names.is_empty() => None,
        _ => return Err(value.error("an attested certificate needs both `tls_certificate` and `tls_key`")),
    };
    Ok(Attestation { server: address.zip(key), tls })
}
