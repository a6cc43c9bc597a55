//! `graphene provision`.

use super::{expected, file, file_option};
use crate::attestation::server::Server;
use crate::attestation::server_key::ServerKey;
use crate::error::{Error, Result, fail, reason};
use crate::output::Output;
use crate::text::{excerpt, show};
use crate::{key, paths, vaults};
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use sgx_attestation::protocol::{MAX_MESSAGE, Secrets};
use sgx_signing::Signed;
use sgx_signing::policy::{Mount, Role};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::net::TcpListener;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::SystemTime;

const EPILOGUE: &str = "\
Examples:
  graphene keygen provision -o server.key > server.pub
  graphene provision --listen 0.0.0.0:4433 --server-key server.key --collateral collateral.json \\
      --enclave app.signed --key main=data.key --root-file data.root:/data --env API_TOKEN

It serves until it is ended, and prints a line for each connection.";

pub fn grammar() -> Command {
    let secret = |name, value, help| {
        file_option(name, help).value_name(value).action(ArgAction::Append).help_heading("What is served")
    };
    Command::new("provision")
        .about("Serve secrets over attested TLS to enclaves of an expected identity")
        .after_help(EPILOGUE)
        .args([
            Arg::new("listen")
                .long("listen")
                .value_name("ADDRESS:PORT")
                .value_parser(value_parser!(String))
                .required(true)
                .help("Where to listen"),
            file_option("server-key", "The key from `graphene keygen provision`").required(true),
            secret("key", "NAME=FILE", "The key of an encrypted mount or an image"),
            secret("file", "HOST:GUEST", "A file, for a path in the enclave's /tmp or another tmpfs"),
            secret("env", "NAME[=VALUE]", "A variable; without a value, it has the one that it has here"),
            secret("root-file", "HOST:GUEST", "Keep the root of the vault at GUEST in this file, against rollback"),
        ])
        .args(expected::grammar())
}

pub fn run(matches: &ArgMatches) -> Result<()> {
    // A signal ends it, with no chance to wipe. So no core dump may be left, and no process of the same user may look in.
    set_dumpable_behavior(DumpableBehavior::NotDumpable).expect("any process may");
    let words = |name| matches.get_many::<OsString>(name).into_iter().flatten();
    let mut secrets = Secrets::default();
    for word in words("key") {
        let (name, path) = vaults::key_flag(word)?;
        vaults::refuse_derived(&name)?;
        secrets.keys.push((name, key::load(&path)?));
    }
    for word in words("file") {
        let (host, guest) = pair("--file", word)?;
        secrets.files.push((guest, key::read_at_most(&host, "secret file", MAX_MESSAGE)?.to_vec()));
    }
    secrets.environment = words("env").map(|word| variable(word)).collect::<Result<_>>()?;
    let mut roots = BTreeMap::new();
    for word in words("root-file") {
        let (host, guest) = pair("--root-file", word)?;
        roots.insert(guest, Output::replacing(&host)?);
    }

    let key = ServerKey::load(&file(matches, "server-key")?.expect("it is required"))?;
    let enclaves = expected::enclaves(matches)?;
    secrets.keys.iter().try_for_each(|(name, _)| check_key_name(name, &enclaves))?;
    roots.keys().try_for_each(|path| check_vault_path(path, &enclaves))?;
    let server = Server::new(&key, expected::read_with(matches, &enclaves)?, secrets, roots)?;
    let address = matches.get_one::<String>("listen").expect("it is required");
    let unusable = |error| Error(format!("can't listen at {}: {}", excerpt(&show(address)), reason(&error)));
    let listener = TcpListener::bind(address).map_err(unusable)?;
    let address = listener.local_addr().map_err(unusable)?;
    super::print(&format!("Listening at {address}, with the public key {}\n", key::to_hex(&key.public)))?;
    server.serve(&listener, &|line| {
        // A log that can't be written mustn't keep enclaves from starting.
        let _ = super::print(&format!("{} {}\n", humantime::format_rfc3339_seconds(SystemTime::now()), show(line)));
    });
    Ok(())
}

/// An enclave passes over a key that it has no use for, so it is enough that one has.
fn check_key_name(name: &str, enclaves: &[Signed]) -> Result<()> {
    let has_it = |mount: &Mount| matches!(&mount.role, Role::Encrypted { key, .. } | Role::Image { key, .. } if key == name && !key.is_empty());
    if !enclaves.is_empty() && !enclaves.iter().flat_map(|signed| &signed.policy.mounts).any(has_it) {
        fail!(
            "--key: no mount of --enclave has `key = \"{}\"`; use a name that `graphene inspect` lists",
            excerpt(&show(name))
        );
    }
    Ok(())
}

/// An enclave ends when it is given a root for anything but a vault, so each must have this one.
fn check_vault_path(path: &str, enclaves: &[Signed]) -> Result<()> {
    let is_it = |mount: &Mount| mount.path == path && matches!(mount.role, Role::Encrypted { .. });
    if let Some(signed) = enclaves.iter().find(|signed| !signed.policy.mounts.iter().any(is_it)) {
        fail!(
            "--root-file: {} has no vault at {}; use a path that `graphene inspect` lists",
            show(signed.path()),
            excerpt(&show(path))
        );
    }
    Ok(())
}

fn pair(flag: &str, word: &OsStr) -> Result<(PathBuf, String)> {
    let Some(colon) = word.as_bytes().windows(2).rposition(|pair| pair == b":/") else {
        fail!("{flag} needs HOST:GUEST, where GUEST is an absolute path in the enclave");
    };
    let [host, guest] = [&word.as_bytes()[..colon], &word.as_bytes()[colon + 1..]].map(OsStr::from_bytes);
    let guest = paths::guest(guest).map_err(|error| error.at(flag))?.components().collect::<PathBuf>();
    let Some(guest) = guest.to_str() else { fail!("{flag}: {} isn't UTF-8; rename it", show(&guest)) };
    Ok((paths::host(host).map_err(|error| error.at(flag))?, guest.into()))
}

fn variable(word: &OsStr) -> Result<Vec<u8>> {
    match (word.as_bytes().iter().position(|byte| *byte == b'='), std::env::var_os(word)) {
        (Some(0), _) => fail!("--env needs a name before the `=`"),
        (Some(_), _) => Ok(word.as_bytes().into()),
        (None, Some(value)) => Ok([word, &value].join(OsStr::new("=")).into_vec()),
        (None, None) => fail!("--env: {} isn't set here; export it, or write NAME=VALUE", excerpt(&show(word))),
    }
}
