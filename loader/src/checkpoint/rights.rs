//! A policy as a checkpoint carries it, and the way back to one.
//!
//! What the default policy shows is only noted, and is found anew on the host that restores.

use super::Origin;
use crate::caller::Caller;
use crate::error::{Error, Result, fail};
use crate::glibc::{self, Libc};
use crate::manifest::Manifest;
use crate::paths;
use crate::policy::network::{MAX_RULES, address_rule, connect_rule};
use crate::policy::{self, Grant, MAX_MOUNTS, Node, Policy, Request, Shown, limits};
use crate::text::{excerpt, quote, show};
use linux_sandbox::{Device, DeviceRule, Rule, Setting};
use pal_abi::launch::MountKind;
use serde::{Deserialize, Serialize};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A path, argument or name, which needn't be UTF-8.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Text {
    Plain(String),
    Bytes(Vec<u8>),
}

impl Text {
    pub fn new(text: impl AsRef<OsStr>) -> Self {
        text.as_ref().to_str().map_or_else(|| Self::Bytes(paths::to_bytes(&text)), |text| Self::Plain(text.into()))
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Plain(text) => text.as_ref(),
            Self::Bytes(bytes) => paths::from_bytes(bytes),
        }
    }

    fn word(&self) -> OsString {
        self.path().into()
    }
}

/// Whose word the saved rights are taken on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Warrant {
    Nobody,
    /// This user's Graphene wrote them.
    Seal,
    User,
}

/// A field that this release doesn't know could be a restriction.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rights {
    system: bool,
    patched_libc: bool,
    mounts: Vec<Mount>,
    /// The host's symbolic links on the way to mounts: each one's path and text.
    links: Vec<(Text, Text)>,
    listen: Vec<String>,
    connect: Vec<String>,
    deny: Vec<String>,
    limits: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Mount {
    guest: Text,
    #[serde(flatten)]
    kind: Kind,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Kind {
    Host { host: Text, writable: bool, cached: bool },
    Tmpfs,
    Device { host: Text, writable: bool, ioctls: Vec<u32>, settings: Vec<(u32, Vec<u8>)>, is_granted: bool },
}

impl Rights {
    pub fn of(policy: &Policy) -> Self {
        let words = |rules: &[Rule]| rules.iter().map(Rule::to_string).collect();
        let mut rights = Self {
            listen: words(&policy.network.listen),
            connect: words(&policy.network.connect),
            deny: words(&policy.network.deny),
            limits: limits::in_force(&policy.limits),
            ..Self::default()
        };
        for (path, node) in policy.tree.iter() {
            let (guest, host) = (Text::new(path), node.source.as_ref().map(|source| Text::new(&source.path)));
            let mut mount = |kind| rights.mounts.push(Mount { guest: guest.clone(), kind });
            match (&node.kind, &node.origin, host, node.device.clone()) {
                (MountKind::Symlink(text), ..) => rights.links.push((guest, Text::new(paths::from_bytes(text)))),
                (_, policy::Origin::System, ..) => rights.system = true,
                (MountKind::Host { cached: true, .. }, policy::Origin::Default, ..) => rights.patched_libc = true,
                (&MountKind::Host { writable, cached }, _, Some(host), _) => {
                    mount(Kind::Host { host, writable, cached })
                }
                (.., Some(DeviceRule { host, writable, ioctls })) => {
                    mount(Kind::Device {
                        host: Text::new(host),
                        writable,
                        ioctls,
                        settings: Vec::new(),
                        is_granted: true,
                    });
                }
                (_, policy::Origin::Default, ..) => {}
                _ => mount(Kind::Tmpfs),
            }
        }
        rights
    }

    /// Notes the state that they are in now.
    pub fn note_devices(&mut self, devices: &[Arc<Device>]) {
        for Mount { guest, kind } in &mut self.mounts {
            if let Kind::Device { settings, is_granted, .. } = kind
                && let Some(device) = devices.iter().find(|device| device.path == guest.path())
            {
                *settings = device.settings().into_iter().map(|setting| (setting.request, setting.argument)).collect();
                *is_granted = device.is_granted();
            }
        }
    }

    /// The settings of the device at a guest's path, and whether it was granted.
    pub fn device(&self, path: &Path) -> Option<(Vec<Setting>, bool)> {
        let mount = self.mounts.iter().find(|mount| mount.guest.path() == path)?;
        let Kind::Device { settings, is_granted, .. } = &mount.kind else { return None };
        Some((settings.iter().cloned().map(|(request, argument)| Setting { request, argument }).collect(), *is_granted))
    }

    pub fn limits(&self) -> &[String] {
        &self.limits
    }

    /// Each right beyond the system's directories, as the flag that gives it.
    pub fn as_flags(&self) -> Vec<String> {
        let mounts = self.mounts.iter().filter_map(|Mount { guest, kind }| {
            let access = |writable: &bool| if *writable { "rw" } else { "ro" };
            let both = |host: &Text| match host.path() == guest.path() {
                true => quote(host.path()),
                false => quote([host.word(), guest.word()].join(OsStr::new(":"))),
            };
            match kind {
                Kind::Host { host, writable, .. } => Some(format!("--{} {}", access(writable), both(host))),
                Kind::Device { host, writable, ioctls, .. } => {
                    Some(format!("the device {} ({}, {} ioctls)", both(host), access(writable), ioctls.len()))
                }
                Kind::Tmpfs => None,
            }
        });
        let rules = [("listen", &self.listen), ("connect", &self.connect)];
        let rules = rules
            .into_iter()
            .flat_map(|(flag, rules)| rules.iter().map(move |rule| format!("--{flag} {}", quote(rule))));
        mounts.chain(rules).collect()
    }

    /// Leaves out what the caller's own flags decide.
    fn give_way(&mut self, request: &Request, caller: &Caller) {
        let place = |grant: &Grant| match &grant.shown {
            Shown::Host { path, .. } if grant.guest.is_none() => {
                caller.directory.clone().unwrap_or_default().join(path).canonicalize().ok()
            }
            _ => grant.guest.clone(),
        };
        let places: Vec<_> = request.mounts.iter().filter_map(place).collect();
        self.mounts.retain(|mount| !places.iter().any(|place| place == mount.guest.path()));
        for (saved, given) in [(&mut self.listen, &request.listen), (&mut self.connect, &request.connect)] {
            saved.retain(|saved| !given.iter().any(|rule| rule.to_string() == *saved));
        }
    }

    /// What `graphene-run` wouldn't give this caller unasked.
    fn beyond_default(mut self, caller: &Caller) -> Result<Vec<String>> {
        let default = Policy::compile(Request::default(), caller)?.tree;
        let is_shown = |guest: &Text, host: &Text| {
            let node = default.get(guest.path()).filter(|node| node.origin == policy::Origin::Default);
            node.and_then(|node| node.source.as_ref()).is_some_and(|source| source.path == host.path())
        };
        self.mounts.retain(
            |mount| !matches!(&mount.kind, Kind::Host { host, writable: false, .. } if is_shown(&mount.guest, host)),
        );
        Ok(self.as_flags())
    }

    fn to_manifest(&self) -> Result<Manifest> {
        let mut manifest = Manifest { system: self.system, ..Manifest::default() };
        for Mount { guest, kind } in &self.mounts {
            let shown = match kind.clone() {
                Kind::Host { host, writable, cached } => Shown::Host { path: absolute(&host)?, writable, cached },
                Kind::Device { host, writable, ioctls, .. } => {
                    Shown::Device(DeviceRule { host: absolute(&host)?, writable, ioctls })
                }
                Kind::Tmpfs => Shown::Tmpfs,
            };
            let origin = policy::Origin::Manifest(format!("its mount at {}", excerpt(&show(guest.path()))));
            manifest.mounts.push(Grant { guest: Some(absolute(guest)?), shown, origin, signing: Default::default() });
        }
        let rules = |texts: &[String], parse: fn(&str) -> Result<Rule>| {
            texts.iter().map(|text| parse(text)).collect::<Result<_>>()
        };
        manifest.network.listen = rules(&self.listen, address_rule)?;
        manifest.network.connect = rules(&self.connect, connect_rule)?;
        manifest.network.deny = rules(&self.deny, address_rule)?;
        self.limits.iter().try_for_each(|word| limits::set_by_flag(&mut manifest.limits, word))?;
        Ok(manifest)
    }

    /// A host path that had no link in it when it was saved, and has one now.
    fn diverted_in(&self, policy: &Policy) -> Option<&Path> {
        let sources: Vec<_> = policy.sources().into_iter().flatten().map(|source| source.path).collect();
        let mut hosts = self.mounts.iter().filter_map(|mount| match &mount.kind {
            Kind::Host { host, .. } => Some(host.path()),
            _ => None,
        });
        hosts.find(|host| !sources.iter().any(|source| source == host))
    }

    fn is_within_bounds(&self) -> bool {
        self.mounts.len().max(self.links.len() / 4) <= MAX_MOUNTS + 1
            && [&self.listen, &self.connect, &self.deny].iter().all(|rules| rules.len() <= 4 * MAX_RULES)
    }
}

/// Only a path in its plain form is taken, so that it means what it shows.
fn absolute(text: &Text) -> Result<PathBuf> {
    let path = paths::guest(text.path().as_os_str()).ok().filter(|path| path.as_os_str() == text.path().as_os_str());
    let path = path.filter(|path| !path.as_os_str().as_encoded_bytes().contains(&0));
    path.ok_or_else(|| Error(format!("its policy has the malformed path {}", excerpt(&show(text.path())))))
}

impl Origin {
    pub fn of(policy: &Policy, name: String) -> Self {
        Self {
            name,
            arguments: policy.arguments.iter().map(Text::new).collect(),
            environment: policy.environment.iter().map(|(name, value)| (Text::new(name), Text::new(value))).collect(),
            directory: Text::new(&policy.directory),
            groups: policy.groups.clone(),
            uid: policy.uid,
            gid: policy.gid,
            hostname: Text::new(paths::from_bytes(&policy.hostname)),
            home: Text::new(&policy.home),
            rights: Rights::of(policy),
        }
    }

    /// The start of the command line, as a shell would take it.
    pub fn command(&self) -> String {
        excerpt(&self.arguments.iter().map(|word| quote(word.path())).collect::<Vec<_>>().join(" "))
    }

    /// The policy to restore under: the request's manifest or else the saved rights, and the request's flags.
    ///
    /// Without a `warrant`, no host path of theirs is so much as looked at before it is confirmed.
    pub fn policy(&self, mut request: Request, warrant: Warrant, caller: &Caller) -> Result<Policy> {
        let mut rights = self.rights.clone();
        if !rights.is_within_bounds() {
            fail!("its policy is too large");
        }
        let is_saved = request.manifest.is_none();
        if is_saved {
            rights.give_way(&request, caller);
            request.manifest = Some(rights.to_manifest()?);
            if warrant == Warrant::Nobody
                && let wanted @ [_, ..] = &rights.clone().beyond_default(caller)?[..]
            {
                fail!(
                    "your Graphene didn't write it, and it wants more than the default policy: {}; to allow that, give \
                     those flags, a --manifest, or --accept-policy",
                    wanted.join(" ")
                );
            }
        }
        request.libc = Some(Libc::Stock);
        request.manifest.iter_mut().for_each(|manifest| manifest.app = Default::default());
        let mut policy = Policy::compile(request, &Caller { home: Some(absolute(&self.home)?), ..caller.clone() })?;
        if let Some(path) = rights.diverted_in(&policy).filter(|_| is_saved && warrant != Warrant::User) {
            fail!(
                "its mount of {} now leads elsewhere, by a link that its guest may have made; to allow that, give a \
                 --manifest, or --accept-policy",
                show(path)
            );
        }
        for (path, text) in &rights.links {
            let (path, text) = (absolute(path)?, text.path());
            if policy.tree.is_vacant(&path) && policy.tree.resolve(&path)? == path {
                policy.tree.insert(path, Node::link(text));
            }
        }
        if rights.patched_libc {
            if glibc::Installed::find(caller).is_none() {
                fail!("the checkpoint needs the patched glibc, which isn't installed; run `graphene libc build`");
            }
            glibc::mount(&mut policy.tree, None, caller)?;
        }
        Ok(Policy {
            program: Some(self.arguments.first().map_or_else(PathBuf::new, |word| word.path().into())),
            arguments: self.arguments.iter().map(Text::word).collect(),
            environment: self.environment.iter().map(|(name, value)| (name.word(), value.word())).collect(),
            directory: absolute(&self.directory)?,
            uid: self.uid,
            gid: self.gid,
            groups: self.groups.clone(),
            hostname: paths::to_bytes(self.hostname.path()),
            ..policy
        })
    }
}
