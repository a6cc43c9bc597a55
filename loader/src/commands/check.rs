//! `graphene check`: a manifest's policy, in plain words.

use crate::caller::Caller;
use crate::enclave::draft;
use crate::error::{Result, fail};
use crate::manifest::attestation::Attestation;
use crate::manifest::{Manifest, Sgx};
use crate::paths;
use crate::policy::{Node, Policy, Request, is_hidden};
use crate::text::{quote, show};
use crate::vaults::Pin;
use linux_sandbox::{ANY_PORT, Hosts, Rule, Rules};
use pal_abi::Protocol;
use pal_abi::launch::MountKind;
use sgx_signing::Signed;
use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;

/// Longer guest paths don't widen the column.
const MAX_COLUMN: usize = 32;

pub fn run(file: &OsStr) -> Result<()> {
    let path = paths::host(file)?;
    if Signed::is_at(&path) {
        return super::inspect::print(&path, None, false);
    }
    let (mut manifest, caller) = (Manifest::load(&path)?, Caller::capture());
    let of_image = crate::images::admit(&manifest.mounts, Path::new(""))?;
    of_image.into_iter().for_each(|defaults| defaults.complete(&mut manifest.app, &caller));
    let attested = describe_attestation(&manifest.attestation);
    let is_for_sgx = !attested.is_empty() || manifest.mounts.iter().any(|mount| mount.signing.is_untrusted);
    let sgx = manifest.sgx.or_else(|| is_for_sgx.then(Sgx::default));
    let passed = manifest.app.pass_env.clone();
    let set: Vec<_> = manifest.app.env.iter().map(|(name, value)| format!("{}={}", show(name), quote(value))).collect();
    let policy = Policy::compile(Request { manifest: Some(manifest), ..Request::default() }, &caller)?;

    // A tmpfs starts empty, so the launcher knows all that is there.
    if policy.directory_is_chosen && !policy.tree.has(&policy.directory) {
        fail!("{}: `cwd` is {}, which the guest can't see; mount it", show(file), show(&policy.directory));
    }
    let program = match &policy.program {
        Some(_) => {
            let command: Vec<_> = policy.arguments.iter().map(quote).collect();
            let is_found = policy.program_candidates().iter().any(|path| policy.tree.has(path));
            let warning = if is_found { "" } else { "   (warning: not found in the sandbox)" };
            format!("{}{warning}", command.join(" "))
        }
        None => "the one named on the command line".into(),
    };
    let directory = match policy.directory_is_chosen {
        true => show(&policy.directory),
        false => "the caller's directory if the guest can see it, else /".into(),
    };
    let passed: Vec<_> =
        ["PATH", "TERM", "TZ", "LANG", "LC_*"].iter().map(show).chain(passed.iter().map(show)).collect();

    let mut lines = vec![
        format!("{} is valid.\n", show(file)),
        format!("Program      {program}"),
        format!("Starts in    {directory}"),
        format!(
            "Runs as      uid {}, gid {}, on {}",
            policy.uid,
            policy.gid,
            show(paths::from_bytes(&policy.hostname))
        ),
        format!("Environment  the caller's {}", passed.join(", ")),
        format!("             HOME={}", quote(&policy.environment[OsStr::new("HOME")])),
    ];
    lines.extend(set.iter().filter(|line| !line.starts_with("HOME=")).map(|line| format!("             {line}")));
    lines.extend(describe_network(&policy.network));
    let limits = crate::policy::limits::in_force(&policy.limits);
    lines.push(format!("Limits       {}", if limits.is_empty() { "none".into() } else { limits.join(", ") }));
    lines.extend(sgx.iter().flat_map(|sgx| describe_enclave(sgx, &policy)));
    lines.extend(attested);
    lines.push("\nFiles".into());
    let width = policy.tree.iter().map(|(path, _)| show(path).chars().count()).max().unwrap_or(0).min(MAX_COLUMN);
    for (path, node) in policy.tree.iter().filter(|(path, _)| !is_hidden(path)) {
        let words = policy.tree.image_at(path).and_then(describe_image).unwrap_or_else(|| describe(path, node));
        lines.push(format!("  {:width$}  {words}", show(path)));
    }
    lines.push("No other file of the host's is visible.\n".into());
    super::print(&lines.join("\n"))
}

fn describe_attestation(Attestation { server, tls }: &Attestation) -> Vec<String> {
    let server = server.iter().map(|(address, _)| format!("gets its secrets from {}", show(address)));
    let tls = tls
        .iter()
        .map(|tls| format!("has an attested certificate for {} in {}", tls.names.join(", "), show(&tls.certificate)));
    server.chain(tls).map(|note| format!("             {note}")).collect()
}

fn describe_enclave(Sgx { enclave, product_id, svn }: &Sgx, policy: &Policy) -> Vec<String> {
    let (size, threads) = (crate::policy::limits::spell_size(enclave.size), enclave.threads);
    let mut notes = vec![
        "it has no variable of the caller's but those in `pass_env`, and its uid and gid default to 0".to_owned(),
        "its read-only mounts are hashed, unless they are untrusted".into(),
    ];
    notes.extend(enclave.debug.then(|| "it is for debugging: the host can read its memory".into()));
    notes.extend(enclave.exitless.then(|| "it calls the host without exits".into()));
    let hosts = policy.tree.iter().filter(|(_, node)| node.source.is_some());
    notes.extend(hosts.filter_map(|(path, node)| {
        Some(format!("it can't be signed yet: {}", show(draft::trust(path, node).err()?.0)))
    }));
    let first = format!(
        "Once signed  an enclave of {size} with {threads} threads: product {product_id}, security version {svn}"
    );
    std::iter::once(first).chain(notes.iter().map(|note| format!("             {note}"))).collect()
}

/// What `*` means in `listen` and `deny`, where an unspecified address is as wide.
const EVERYWHERE: &str = "any address";

fn describe_network(rules: &Rules) -> Vec<String> {
    let kinds = [
        ("may listen at", EVERYWHERE, &rules.listen),
        ("may connect to", "any public address", &rules.connect),
        ("may never connect to", EVERYWHERE, &rules.deny),
    ];
    let mut lines = vec!["Network      its own loopback, and none of the host's".to_owned()];
    for (verb, any, rules) in kinds {
        lines.extend(rules.iter().map(|rule| format!("             {verb} {}", describe_rule(rule, any))));
    }
    if !rules.listen.is_empty() || !rules.connect.is_empty() {
        lines[0] = "Network      its own loopback, and of the host's only this:".into();
    }
    lines
}

fn describe_device(rule: &linux_sandbox::DeviceRule) -> String {
    let ioctls: Vec<_> = rule.ioctls.iter().map(|request| format!("{request:#x}")).collect();
    let ioctls = if ioctls.is_empty() { "no ioctl".into() } else { format!("ioctls {}", ioctls.join(", ")) };
    format!(
        "{}, the host's device {}, with {ioctls}",
        if rule.writable { "writable" } else { "read-only" },
        show(&rule.host)
    )
}

fn describe_rule(rule: &Rule, any: &str) -> String {
    let hosts = match rule.hosts {
        Hosts::Any => any.to_owned(),
        Hosts::Range(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 32) if any == EVERYWHERE => "any IPv4 address".into(),
        Hosts::Range(IpAddr::V6(Ipv6Addr::UNSPECIFIED), 128) if any == EVERYWHERE => EVERYWHERE.into(),
        _ => rule.hosts.to_string(),
    };
    let protocol = match rule.protocol {
        Some(Protocol::Tcp) => "TCP",
        Some(Protocol::Udp) => "UDP",
        None => "TCP or UDP",
    };
    match (rule.ports.start(), rule.ports.end()) {
        _ if rule.ports == ANY_PORT => format!("{hosts}, on any {protocol} port"),
        (first, last) if first == last => format!("{hosts}, on {protocol} port {first}"),
        (first, last) => format!("{hosts}, on {protocol} ports {first} to {last}"),
    }
}

/// `file` is the mount of its file.
fn describe_image(file: &Node) -> Option<String> {
    let (image, source, rule) = (file.image()?, file.source.as_ref()?, file.vault.as_ref()?);
    let words = crate::images::describe(&image.identity, &rule.key_name, image.is_writable);
    Some(format!("the sealed image {}, {words}", show(&source.path)))
}

fn describe_pin(pin: Option<&Pin>, is_writable: bool) -> String {
    match pin {
        None => "not pinned against rollback".into(),
        Some(Pin::File(file)) if !file.exists() => format!("not pinned until a run has made {}", show(file)),
        Some(Pin::Root(_)) if is_writable => "pinned (warning: `root` doesn't move, so the vault is refused once two \
            runs have changed it; use `root_file`, or for an enclave `graphene provision --root-file`)"
            .into(),
        Some(_) => "pinned".into(),
    }
}

fn describe(path: &Path, node: &Node) -> String {
    match &node.kind {
        MountKind::Host { writable, cached } => {
            let mut words = vec![if *writable { "read and write" } else { "read-only" }.to_owned()];
            if let Some(source) = &node.source {
                words.extend((source.path != path).then(|| format!("the host's {}", show(&source.path))));
                words.extend(source.unprivileged.then(|| "without root's privileges".into()));
            }
            words.extend(node.vault.iter().map(|vault| {
                format!("encrypted with the key `{}`, {}", vault.key_name, describe_pin(vault.pin.as_ref(), *writable))
            }));
            words.extend(cached.then(|| "cached".into()));
            words.extend(node.signing.is_untrusted.then(|| "untrusted".into()));
            words.join(", ")
        }
        MountKind::Private { .. } => "private: writable, starts empty, and ends with the run".into(),
        MountKind::Symlink(text) => format!("a link to {}", show(paths::from_bytes(text))),
        MountKind::Proc | MountKind::Sys | MountKind::Dev => "the sandbox's own".into(),
        MountKind::Device { .. } => node.device.iter().map(describe_device).collect(),
    }
}
