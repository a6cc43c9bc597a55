//! Evidence of what this enclave is, and the secrets that it gets for that. See docs/attestation.md.
//!
//! The first enclave gathers the secrets before the libOS starts. They become part of the sandbox's config and of its
//! private files, which other enclaves have only through their attested sessions.

mod device;
mod evidence;
mod files;
mod server;

pub use device::open;
pub use files::place;
pub use server::keep_root;

use crate::machine::{heap, identity};
use crate::shield;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use pal_abi::launch::{Config, EnclaveProblem};
use pal_abi::{Address, Error};
use sgx_attestation::certificate::{Credentials, Purpose, pem};
use sgx_manifest::{ENCLAVE_KEY, Measured, SIGNER_KEY, give_keys, set_variable};
use sgx_types::SGX_FLAGS_DEBUG;

/// A guest path, and what is to be there.
type File = (String, Vec<u8>);

/// For every enclave, before it reads what the host offers.
pub fn prepare(measured: &Measured) {
    // Anyone can sign the same pages again, and a verifier goes by the attribute.
    if measured.debug && identity::own().attributes.flags & SGX_FLAGS_DEBUG == 0 {
        shield::abort("it started a manifest with `debug` as an enclave without");
    }
    let has_keys = measured.config.vaults.iter().any(|mount| !mount.key_name.is_empty());
    if has_keys || measured.server_key.is_some() || measured.tls.is_some() {
        heap::wipe_what_is_freed();
    }
}

/// Completes the config, and adds to `files` those that are to be [placed](place). The enclave ends if any is refused.
pub fn gather(measured: &Measured, mut config: Config, addresses: Vec<Address>, files: &mut Vec<File>) -> Config {
    if let Some(key) = measured.server_key {
        let mut secrets = server::fetch(key, addresses, &mut config.vaults);
        give_keys(&mut config, &secrets.keys);
        secrets.environment.drain(..).for_each(|variable| set_variable(&mut config, variable));
        files.append(&mut secrets.files);
    }
    // These come from the processor, whatever the host or the server has offered.
    for mount in config.vaults.iter_mut().filter(|mount| [ENCLAVE_KEY, SIGNER_KEY].contains(&mount.key_name.as_str())) {
        mount.key = None;
    }
    if let Some(tls) = &measured.tls {
        let Credentials { certificate, key } = credentials(Purpose::Service, &tls.names);
        let (certificate, key) = (pem("CERTIFICATE", &certificate), pem("PRIVATE KEY", &key));
        if tls.certificate == tls.key {
            files.push((tls.key.clone(), (key + &certificate).into()));
        } else {
            files.extend([(tls.certificate.clone(), certificate.into()), (tls.key.clone(), key.into())]);
        }
    }
    config
}

fn credentials(purpose: Purpose, names: &[String]) -> Credentials {
    Credentials::issue(purpose, names, evidence::quote).unwrap_or_else(|error| match error {
        Error::NotFound => fail("this host has no quoting service; start aesmd, or set GRAPHENE_AESM_SOCKET".into()),
        _ => fail(format!("the enclave got no quote ({error:?}), which [attestation] needs; mend the quoting service")),
    })
}

fn fail(cause_and_fix: String) -> ! {
    shield::give_up(EnclaveProblem::Attestation(cause_and_fix))
}
