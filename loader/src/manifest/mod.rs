//! The manifest: a TOML file that says what to run and what it may see. docs/manifest.md is its reference.

pub mod attestation;
pub mod draft;
mod image;
pub mod reader;
mod sgx;
pub mod source;
#[cfg(test)]
mod tests;
mod vault;

pub use sgx::Sgx;

use crate::error::Result;
use crate::glibc::Libc;
use crate::policy::network::{MAX_RULES, address_rule, connect_rule};
use crate::policy::{Grant, MAX_MOUNTS, Origin, Shown, Signing, limits};
use crate::text::excerpt;
use crate::{images, paths};
use linux_sandbox::{DeviceRule, Limits, Rule, Rules};
use pal_abi::launch::Limit;
use reader::{Schema, Table, Value};
use source::Source;
use std::path::{Path, PathBuf};

/// The most arguments, or variables, that a manifest may list.
const MAX_STRINGS: usize = 65_536;
const MAX_IOCTLS: usize = 256;
const MAX_HOSTNAME: usize = 64;

const TOP: Schema =
    Schema { name: "the top level", keys: &["version", "app", "fs", "net", "limits", "sgx", "attestation"] };
const APP: Schema =
    Schema { name: "[app]", keys: &["program", "args", "cwd", "env", "pass_env", "uid", "gid", "hostname", "libc"] };
const FS: Schema = Schema { name: "[fs]", keys: &["system", "mounts"] };
const MOUNT: Schema = Schema {
    name: "a mount",
    keys: &[
        "path",
        "host",
        "access",
        "cache",
        "type",
        "ioctls",
        "trusted",
        "key",
        "root",
        "root_file",
        "signer",
        "digest",
    ],
};
const NET: Schema = Schema { name: "[net]", keys: &["listen", "connect", "deny"] };
const LIMITS: Schema = Schema { name: "[limits]", keys: &Limit::KEYS };
const SCHEMAS: &[&Schema] = &[&TOP, &APP, &FS, &MOUNT, &NET, &LIMITS, &sgx::SCHEMA, &attestation::SCHEMA];

/// For editors. A test keeps its keys in step with those above.
pub const JSON_SCHEMA: &str = include_str!("../../manifest.schema.json");

/// A manifest whose values are well formed. Whether its host paths exist is the policy's concern.
#[derive(Debug)]
pub struct Manifest {
    /// Where its relative host paths start.
    pub folder: PathBuf,
    pub app: App,
    /// Whether the system directories are shown.
    pub system: bool,
    pub mounts: Vec<Grant>,
    pub network: Rules,
    pub limits: Limits,
    pub sgx: Option<Sgx>,
    pub attestation: attestation::Attestation,
}

/// The `[app]` table.
#[derive(Clone, Debug, Default)]
pub struct App {
    pub program: Option<PathBuf>,
    pub args: Vec<String>,
    pub cwd: Option<PathBuf>,
    pub env: Vec<(String, String)>,
    pub pass_env: Vec<String>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub hostname: Option<String>,
    pub libc: Libc,
}

impl Default for Manifest {
    fn default() -> Self {
        Self {
            folder: PathBuf::new(),
            app: App::default(),
            system: true,
            mounts: Vec::new(),
            network: Rules::default(),
            limits: Limits::default(),
            sgx: None,
            attestation: Default::default(),
        }
    }
}

impl Manifest {
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&Source::read(path)?, path.parent().unwrap_or(path))
    }

    fn parse(source: &Source, folder: &Path) -> Result<Self> {
        let document = source.parse()?;
        let root = Value::root(source, &document);
        // The version comes first: a later one explains any unknown key.
        if let Some(version) = root.entries()?.find(|entry| entry.key == "version")
            && version.integer()? != 1
        {
            return Err(version.error("this Graphene reads only `version = 1`"));
        }
        let top = root.table(&TOP)?;
        let mut manifest = Self { folder: folder.to_owned(), ..Self::default() };
        if let Some(table) = top.read("app", |value| value.table(&APP))? {
            manifest.app = app(&table)?;
        }
        if let Some(table) = top.read("fs", |value| value.table(&FS))? {
            manifest.system = table.read("system", Value::boolean)?.unwrap_or(true);
            manifest.mounts = table.list("mounts", MAX_MOUNTS, |value| mount(value, folder))?;
        }
        if let Some(table) = top.read("net", |value| value.table(&NET))? {
            manifest.network = net(&table)?;
        }
        if let Some(table) = top.read("limits", |value| value.table(&LIMITS))? {
            for key in Limit::KEYS {
                table.read(key, |value| {
                    limits::set(&mut manifest.limits, key, &value.quantity()?).map_err(|error| error.at(value.place()))
                })?;
            }
        }
        manifest.sgx = top.read("sgx", |value| sgx::read(&value.table(&sgx::SCHEMA)?))?;
        manifest.attestation = top.read("attestation", |value| attestation::read(value, folder))?.unwrap_or_default();
        Ok(manifest)
    }
}

fn app(table: &Table) -> Result<App> {
    let text = |value: Value| value.string().map(str::to_owned);
    Ok(App {
        program: table.read("program", |value| value.path(paths::host))?,
        args: table.list("args", MAX_STRINGS, text)?,
        cwd: table.read("cwd", |value| value.path(paths::guest))?,
        env: table.read("env", environment)?.unwrap_or_default(),
        pass_env: table.list("pass_env", MAX_STRINGS, |value| variable_name(value.string()?, value))?,
        libc: table.read("libc", |value| value.choice(&Libc::NAMES))?.map(Libc::named).unwrap_or_default(),
        uid: table.read("uid", id)?,
        gid: table.read("gid", id)?,
        hostname: table.read("hostname", |value| match text(value)? {
            name if (1..=MAX_HOSTNAME).contains(&name.len()) => Ok(name),
            _ => Err(value.error(format!("`hostname` must have 1 to {MAX_HOSTNAME} bytes"))),
        })?,
    })
}

fn environment(table: Value) -> Result<Vec<(String, String)>> {
    let entries = table.entries()?;
    table.check_count(entries.len(), MAX_STRINGS)?;
    entries.map(|entry| Ok((variable_name(entry.key, entry)?, entry.string()?.to_owned()))).collect()
}

fn variable_name(name: &str, place: Value) -> Result<String> {
    if name.is_empty() || name.contains(['=', '\0']) {
        let name = excerpt(name);
        return Err(place.error(format!("`{name}` can't name a variable; set one with env = {{ NAME = \"value\" }}")));
    }
    Ok(name.to_owned())
}

fn id(value: Value) -> Result<u32> {
    // Linux keeps the last number to mean "no change".
    let id = u32::try_from(value.integer()?).ok().filter(|&id| id != u32::MAX);
    id.ok_or_else(|| value.error(format!("`{}` must be between 0 and {}", value.key, u32::MAX - 1)))
}

fn mount(value: Value, folder: &Path) -> Result<Grant> {
    let table = value.table(&MOUNT)?;
    let guest = table.read("path", |value| value.path(paths::guest))?;
    let access = table.read("access", |value| value.choice(&["ro", "rw"]))?;
    let cached = table.read("cache", Value::boolean)?.unwrap_or(false);
    let host = table.read("host", |value| value.path(paths::host))?;
    let kind = table.read("type", |value| value.choice(&["tmpfs", "device", "encrypted", "image"]))?;
    let (is_tmpfs, is_device) = (kind == Some("tmpfs"), kind == Some("device"));
    let ioctls = table.list("ioctls", MAX_IOCTLS, ioctl)?;
    let writable = access == Some("rw");
    let trusted = table.read("trusted", Value::boolean)?;
    let signing =
        Signing { is_untrusted: trusted == Some(false), relative: host.clone().filter(|host| host.is_relative()) };
    let vault = vault::rule(&table, folder)?;
    let identity = image::identity(&table)?;
    let shown = match host {
        _ if kind == Some("image") => match (host, identity, vault) {
            _ if cached || trusted.is_some() || !ioctls.is_empty() => {
                Err("an image has no `cache`, `trusted` or `ioctls`; remove that")
            }
            (.., Some(vault)) if vault.pin.is_some() => Err("an image has no root; pin it with `digest`"),
            (Some(host), Some(identity), vault) if guest.is_some() => {
                let (key_name, is_writable) = (vault.map(|vault| vault.key_name), access != Some("ro"));
                Ok(Shown::Image(images::Rule { file: folder.join(host), identity, key_name, is_writable }))
            }
            _ => Err("an image needs `path`, `host = \"FILE\"`, and `signer` or `digest` as `graphene inspect` prints"),
        },
        _ if identity.is_some() => Err("only an image has a `signer` or a `digest`; add `type = \"image\"`"),
        _ if kind == Some("encrypted") && (cached || trusted.is_some() || !ioctls.is_empty()) => {
            Err("an encrypted mount has no `cache`, `trusted` or `ioctls`; remove that")
        }
        _ if kind == Some("encrypted") => match (host, vault) {
            (Some(host), Some(rule)) => Ok(Shown::Vault { path: folder.join(host), writable, rule }),
            _ => Err("an encrypted mount needs `host = \"FOLDER\"` and `key = \"NAME\"`"),
        },
        _ if vault.is_some() => Err("only an encrypted mount or image has a `key`; add `type = \"encrypted\"`"),
        _ if !is_device && !ioctls.is_empty() => Err("only a device has `ioctls`; add `type = \"device\"`"),
        Some(host) if is_device && !cached => {
            Ok(Shown::Device(DeviceRule { host: folder.join(host), writable, ioctls }))
        }
        _ if is_device => Err("a device needs `host = \"...\"`, and can't be cached"),
        Some(_) if writable && trusted == Some(true) => {
            Err("a writable mount can't be hashed; write `trusted = false`")
        }
        None if is_tmpfs && trusted.is_some() => Err("an enclave keeps a tmpfs in its own memory; remove `trusted`"),
        Some(_) if is_tmpfs => Err("a tmpfs starts empty, so it has no `host`; remove `host` or `type`"),
        Some(_) if cached && writable => Err("a writable mount can't be cached; remove `cache` or `access`"),
        Some(host) => Ok(Shown::Host { path: folder.join(host), writable, cached }),
        None if !is_tmpfs => Err("this mount needs `host = \"...\"`, or `type = \"tmpfs\"`"),
        None if guest.is_none() => Err("a tmpfs needs a `path`"),
        None if cached || access == Some("ro") => Err("a tmpfs is always writable; remove `access` and `cache`"),
        None => Ok(Shown::Tmpfs),
    };
    let shown = shown.map_err(|problem| value.error(problem))?;
    Ok(Grant { guest, shown, origin: Origin::Manifest(value.place()), signing })
}

fn ioctl(value: Value) -> Result<u32> {
    let number = value.integer()?;
    u32::try_from(number).ok().filter(|&request| pal_abi::Ioctl::of(request).is_some()).ok_or_else(|| {
        let problem = "may carry a pointer or a descriptor, or type on a terminal, so it can't be relayed";
        value.error(format!("ioctl {number:#x} {problem}; remove it"))
    })
}

fn net(table: &Table) -> Result<Rules> {
    let rules = |key, parse: fn(&str) -> Result<Rule>| {
        table.list(key, MAX_RULES, |value| parse(value.string()?).map_err(|error| error.at(value.place())))
    };
    Ok(Rules {
        listen: rules("listen", address_rule)?,
        connect: rules("connect", connect_rule)?,
        deny: rules("deny", address_rule)?,
        ..Rules::default()
    })
}
