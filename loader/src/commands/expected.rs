//! The flags by which `verify` and `provision` are told what enclave to expect.

use super::file_option;
use crate::attestation::{Expectation, Identity, STATUSES};
use crate::error::{Result, fail};
use crate::text::show;
use crate::{key, paths};
use clap::{Arg, ArgAction, ArgMatches, value_parser};
use sgx_signing::Signed;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub fn grammar() -> impl Iterator<Item = Arg> {
    let option = |name: &'static str, value, help| Arg::new(name).long(name).value_name(value).help(help);
    let hash = |name, help| {
        option(name, "HEX", help)
            .value_parser(|word: &str| key::from_hex(word.as_bytes()).ok_or("it takes 64 hex digits"))
    };
    [
        file_option("enclave", "Expect the enclave of this signed manifest; may be repeated")
            .action(ArgAction::Append)
            .conflicts_with_all(["mrenclave", "mrsigner"]),
        hash("mrenclave", "Expect this measurement; may be repeated").action(ArgAction::Append),
        hash("mrsigner", "Expect this signer; without --mrenclave, it needs --product-id"),
        option("product-id", "NUMBER", "Expect this product").value_parser(value_parser!(u16)),
        option("min-svn", "NUMBER", "Expect this security version, or a later one").value_parser(value_parser!(u16)),
        file_option("collateral", "Intel's collateral for a platform, in JSON; may be repeated")
            .action(ArgAction::Append),
        option("at", "TIME", "Check as at this time: 2025-07-01T12:00:00Z, or seconds since 1970").value_parser(time),
        option("allow-status", "STATUS", "Accept a platform in this state; may be repeated")
            .value_parser(STATUSES)
            .action(ArgAction::Append),
        super::flag("allow-debug", "Accept a debug enclave, which keeps no secret from its host"),
        super::flag("allow-simulated", "Accept a quote of sgx-sim, which anyone can forge"),
    ]
    .into_iter()
    .map(|flag| flag.help_heading("What is accepted"))
}

fn time(word: &str) -> std::result::Result<u64, &'static str> {
    let date =
        [word.into(), format!("{word} 00:00:00")].iter().find_map(|text| humantime::parse_rfc3339_weak(text).ok());
    let seconds = date.and_then(|date| date.duration_since(SystemTime::UNIX_EPOCH).ok()).map(|span| span.as_secs());
    seconds.or(word.parse().ok()).ok_or("it takes a time in UTC, such as 2025-07-01T12:00:00Z")
}

fn files(matches: &ArgMatches, name: &str) -> Result<Vec<PathBuf>> {
    matches.get_many::<OsString>(name).into_iter().flatten().map(|word| paths::host(word)).collect()
}

pub fn read(matches: &ArgMatches) -> Result<Expectation> {
    read_with(matches, &enclaves(matches)?)
}

/// The same, given the [`enclaves`].
pub fn read_with(matches: &ArgMatches, enclaves: &[Signed]) -> Result<Expectation> {
    let (mrsigner, product_id) = (matches.get_one("mrsigner").copied(), matches.get_one("product-id").copied());
    let hashes = matches.get_many("mrenclave").into_iter().flatten();
    let mut identities: Vec<_> = hashes.map(|&hash| Identity { mrenclave: Some(hash), mrsigner }).collect();
    if identities.is_empty() && mrsigner.is_some() {
        if product_id.is_none() {
            fail!("--mrsigner alone would accept all that this key has ever signed; add --product-id, and --min-svn");
        }
        identities.push(Identity { mrenclave: None, mrsigner });
    }
    identities.extend(enclaves.iter().flat_map(identities_of));
    Ok(Expectation {
        identities,
        product_id,
        min_svn: matches.get_one("min-svn").copied().unwrap_or(0),
        collateral: files(matches, "collateral")?,
        time: matches.get_one("at").copied(),
        allows_debug: matches.get_flag("allow-debug"),
        allows_simulated: matches.get_flag("allow-simulated"),
        allowed_statuses: matches.get_many("allow-status").into_iter().flatten().cloned().collect(),
    })
}

/// The manifests of `--enclave`.
pub fn enclaves(matches: &ArgMatches) -> Result<Vec<Signed>> {
    files(matches, "enclave")?.iter().map(|path| open(path)).collect()
}

fn open(path: &Path) -> Result<Signed> {
    if path.exists() && !Signed::is_at(path) {
        fail!("--enclave: {} isn't a signed manifest; name what `graphene sign` wrote", show(path));
    }
    let signed = Signed::open(path)?;
    signed.verify()?;
    Ok(signed)
}

/// With EDMM and without.
fn identities_of(signed: &Signed) -> [Identity; 2] {
    let sigstructs = signed.contents.sigstructs.each_ref();
    sigstructs.map(|sigstruct| Identity { mrenclave: Some(sigstruct.mrenclave()), mrsigner: sigstruct.mrsigner() })
}
