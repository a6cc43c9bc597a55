//! A signed manifest, in plain words and in JSON.

use super::Description;
use crate::error::Result;
use crate::images;
use crate::key::from_hex;
use crate::policy::is_hidden;
use crate::policy::limits::spell_size;
use crate::text::{quote, show};
use pal_abi::launch::ImageIdentity;
use serde_json::json;
use sgx_signing::policy::{Enclave, Policy, Role};
use sgx_signing::{Contents, FORMAT, Signed, hex};
use std::path::Path;

/// Longer guest paths don't widen the column.
const MAX_COLUMN: usize = 32;

pub fn describe(path: &Path) -> Result<Description> {
    let signed = Signed::open(path)?;
    signed.verify()?;
    signed.tree()?;
    Ok(Description { lines: lines(&signed), json: json(&signed) })
}

/// The lines that say which enclave it is.
pub fn identity(contents: &Contents) -> Vec<String> {
    let [edmm, fixed] = &contents.sigstructs;
    vec![
        format!("MRENCLAVE    {}   on a processor with EDMM", hex(&edmm.mrenclave())),
        format!("             {}   on one without", hex(&fixed.mrenclave())),
        format!("MRSIGNER     {}", contents.mrsigner().map_or("none yet".into(), |signer| hex(&signer))),
        format!("Product      {}, at security version {}", edmm.product_id(), edmm.svn()),
    ]
}

/// The lines that say what the signature doesn't protect.
pub fn cautions(policy: &Policy) -> Vec<String> {
    let mut exposed = vec!["the standard streams and the clock".to_owned()];
    let untrusted = policy.mounts.iter().filter(|mount| matches!(mount.role, Role::Untrusted { .. }));
    exposed.extend(untrusted.map(|mount| format!("the files in {}", show(&mount.path))));
    exposed.extend(policy.pass_env.iter().map(|name| format!("the variable {}", show(name))));
    if !policy.rules.listen.is_empty() || !policy.rules.connect.is_empty() {
        exposed.push("the network and its names".into());
    }
    exposed.extend(policy.enclave.debug.then(|| "all of the enclave's memory, since `debug` is set".into()));
    labelled("The host's", exposed).collect()
}

pub(super) fn labelled(label: &str, values: Vec<String>) -> impl Iterator<Item = String> {
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    labels.zip(values).map(|(label, value)| format!("{label:13}{value}"))
}

fn lines(signed: &Signed) -> Vec<String> {
    let Signed { contents, policy, .. } = signed;
    let state =
        if contents.mrsigner().is_some() { "a signed manifest, and intact" } else { "prepared, and not signed yet" };
    let mut lines = vec![format!("{} is {state}.\n", show(signed.path()))];
    lines.extend(identity(contents));
    let Enclave { size, threads, exitless, .. } = policy.enclave;
    lines.push(format!(
        "Enclave      {}, {threads} threads{}",
        spell_size(size),
        if exitless { ", exitless" } else { "" }
    ));
    lines.push(format!("Program      {}", policy.command.iter().map(quote).collect::<Vec<_>>().join(" ")));
    lines.push(format!("Runs         in {}, as {}:{}", show(&policy.directory), policy.user.0, policy.user.1));
    lines.extend(labelled("Variables", policy.environment.iter().map(show).collect()));
    let rules = &policy.rules;
    for (label, values) in
        [("Listens", &rules.listen), ("Connects", &rules.connect), ("Never to", &rules.deny), ("Limits", &rules.limits)]
    {
        lines.extend(labelled(label, values.iter().map(show).collect()));
    }
    lines.extend(
        policy
            .server
            .iter()
            .map(|server| format!("Key server   {}, with the key {}", show(&server.address), hex(&server.key))),
    );
    lines.extend(cautions(policy));
    lines.push("\nFiles".into());
    let width = policy.mounts.iter().map(|mount| show(&mount.path).chars().count()).max().unwrap_or(0).min(MAX_COLUMN);
    let has_image = |path: &str| policy.mounts.iter().any(|file| file.path != path && file.shown_at() == path);
    for (mount, host) in policy.mounts.iter().zip(&contents.hosts) {
        let (path, role) = (mount.shown_at(), &mount.role);
        if *role == Role::Private && (has_image(path) || is_hidden(path)) {
            continue;
        }
        let words = match role {
            Role::Trusted => "trusted".into(),
            Role::Untrusted { writable: true } => "untrusted, read and write".into(),
            Role::Untrusted { writable: false } => "untrusted, read-only".into(),
            Role::Resolver => "the host's, parsed and written anew".into(),
            Role::Private => "private, in the enclave's memory".into(),
            Role::Link(text) => format!("a link to {}", show(text)),
            Role::Encrypted { writable, key } => {
                format!(
                    "encrypted with the key `{}`, {}",
                    show(key),
                    if *writable { "read and write" } else { "read-only" }
                )
            }
            Role::Image { writable, key, digest, .. } => {
                let identity =
                    ImageIdentity { signer: None, digest: digest.as_ref().and_then(|text| from_hex(text.as_bytes())) };
                format!("a sealed image {}", images::describe(&identity, key, *writable))
            }
            Role::Libos => "the enclave's own".into(),
        };
        let from = host.iter().filter(|host| *host != path).map(|host| format!(", from {}", show(host)));
        lines.push(format!("  {:width$}  {words}{}", show(path), from.collect::<String>()));
    }
    lines
}

fn json(Signed { contents, policy, .. }: &Signed) -> serde_json::Value {
    let [edmm, fixed] = &contents.sigstructs;
    let mounts = policy.mounts.iter().zip(&contents.hosts);
    let mounts = mounts.map(|(mount, host)| json!({ "path": mount.path, "role": mount.role, "host": host }));
    json!({
        "kind": "signed manifest",
        "format": FORMAT,
        "interface": contents.interface,
        "mrenclave": hex(&edmm.mrenclave()),
        "mrenclave_no_edmm": hex(&fixed.mrenclave()),
        "mrsigner": contents.mrsigner().map(|signer| hex(&signer)),
        "product_id": edmm.product_id(),
        "svn": edmm.svn(),
        "debug": edmm.is_debug(),
        "enclave_size": policy.enclave.size,
        "threads": policy.enclave.threads,
        "exitless": policy.enclave.exitless,
        "command": policy.command,
        "env": policy.environment,
        "cwd": policy.directory,
        "uid": policy.user.0,
        "gid": policy.user.1,
        "pass_env": policy.pass_env,
        "listen": policy.rules.listen,
        "connect": policy.rules.connect,
        "deny": policy.rules.deny,
        "limits": policy.rules.limits,
        "server": policy.server.as_ref().map(|server| &server.address),
        "server_key": policy.server.as_ref().map(|server| hex(&server.key)),
        "mounts": mounts.collect::<Vec<_>>(),
    })
}
