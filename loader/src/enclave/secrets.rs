//! Where an enclave's keys come from, as far as signing and launching have a part in that.

use crate::attestation::server_key;
use crate::error::{Error, Result, fail, reason};
use crate::manifest::attestation::{Attestation, PublicKey};
use crate::paths;
use crate::policy::Policy;
use crate::text::show;
use crate::vaults::{Pin, is_derived};
use pal_abi::Address;
use pal_abi::launch::VaultMount;
use sgx_attestation::protocol::MAX_ADDRESSES;
use sgx_manifest::TlsFiles;
use sgx_signing::policy::Server;
use std::net::ToSocketAddrs;
use std::path::PathBuf;

/// What is measured of the encrypted mounts, which have no keys yet.
pub fn vaults(policy: &Policy, can_be_given: bool) -> Result<Vec<VaultMount>> {
    let mut mounts = Vec::new();
    for (path, node) in policy.tree.iter() {
        let Some(rule) = &node.vault else { continue };
        let (origin, name) = (&node.origin, &rule.key_name);
        if !can_be_given && !name.is_empty() && !is_derived(name) {
            fail!(
                "{origin}: nothing can give an enclave the key `{name}`; name a key server in [attestation], or use the key `mrenclave` or `mrsigner`"
            );
        }
        let root = match &rule.pin {
            Some(Pin::File(_)) => {
                fail!(
                    "{origin}: an enclave's host could put back `root_file` too; use `root`, or `graphene provision --root-file`"
                )
            }
            Some(Pin::Root(root)) => Some(*root),
            None => None,
        };
        mounts.push(rule.mount(path, None, root));
    }
    Ok(mounts)
}

pub fn server(attestation: &Attestation) -> Result<Option<Server>> {
    let Some((address, key)) = &attestation.server else { return Ok(None) };
    let key = match key {
        PublicKey::Given(key) => *key,
        PublicKey::In(file) => server_key::load_public(file).map_err(|error| error.at("`server_key`"))?,
    };
    Ok(Some(Server { address: address.clone(), key }))
}

/// Gives the files their canonical paths, which must be where the host sees nothing.
pub fn tls_files(attestation: Attestation, policy: &Policy) -> Result<Option<TlsFiles>> {
    let Some(mut files) = attestation.tls else { return Ok(None) };
    for (key, text) in [("tls_certificate", &mut files.certificate), ("tls_key", &mut files.key)] {
        let path: PathBuf = policy.tree.resolve(&paths::guest(text.as_ref())?)?;
        if policy.tree.leads_to_mount(&path) || !policy.tree.covering(&path).is_some_and(|(_, node)| node.is_private())
        {
            fail!(
                "`{key}` is {}, which is no file in the enclave's memory; put it in /tmp or another tmpfs",
                show(&path)
            );
        }
        *text = path.to_string_lossy().into();
    }
    Ok(Some(files))
}

/// The host looks the server up, since the enclave knows it by its key.
pub fn locate(server: &Server) -> Result<Vec<Address>> {
    let found = server.address.to_socket_addrs();
    let unknown = |error| Error(format!("can't find the key server {}: {}", show(&server.address), reason(&error)));
    Ok(found.map_err(unknown)?.take(MAX_ADDRESSES).map(|at| Address::new(at.ip(), at.port())).collect())
}
