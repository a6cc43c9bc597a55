//! The host's side of a signed manifest: the sandbox around the enclave, and what the caller may add.

use super::hardware::{self, Lack};
use crate::caller::Caller;
use crate::error::{Error, Result, fail};
use crate::manifest::Manifest;
use crate::output::folder_of;
use crate::policy::network::{address_rule, connect_rule, narrowest_rule};
use crate::policy::{
    Grant, Node, Origin, Policy, Request, Shown, Tree, Variable, check_reachable, check_source, limits,
};
use crate::text::{excerpt, quote, say, show};
use crate::{error, glibc, paths, vaults};
use linux_sandbox::{Limits, Plan, Rule};
use pal_abi::launch::{ImageMount, MountKind};
use pal_abi::{Address, Protocol};
use sgx_layout::Model;
use sgx_manifest::{Backend, Offer};
use sgx_signing::Signed;
use sgx_signing::policy::{Mount, Role};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// The flags that give the enclave no more than it was signed with. Any other is refused.
const HARMLESS_FLAGS: &[&str] = &["manifest", "host", "name", "relocate", "env", "limit", "audit", "stats"];
const DEBUG_FLAGS: &[&str] = &["trace", "entry", "gdb", "key"];

/// A signed manifest that is about to run.
pub struct Launch {
    signed: Signed,
    backend: Backend,
    environment: Vec<Vec<u8>>,
    /// Where its key server is.
    server: Vec<Address>,
}

impl Launch {
    /// `flags` has the names of those on the command line.
    pub fn open(manifest: Option<&Path>, is_simulated: bool, flags: &[String]) -> Result<Self> {
        let Some(path) = manifest else {
            fail!(
                "an SGX host runs only a signed manifest; make one with `graphene sign`, and name it with --manifest"
            );
        };
        if !Signed::is_at(path) {
            let name = quote(path);
            if let Err(error) = path.metadata() {
                fail!("can't read the signed manifest {}: {}", show(path), error::reason(&error));
            }
            fail!("{} isn't a signed manifest; make one with `graphene sign {name} --key KEY -o FILE`", show(path));
        }
        let signed = Signed::open(path)?;
        for flag in flags.iter().map(String::as_str).filter(|flag| !HARMLESS_FLAGS.contains(flag)) {
            match flag {
                "command" => fail!("a signed manifest names its own program and arguments; give none, or sign another"),
                _ if !DEBUG_FLAGS.contains(&flag) => {
                    fail!("--{flag} can't change a signed manifest; put it in the manifest, and sign that again")
                }
                _ if !signed.policy.enclave.debug => {
                    fail!(
                        "--{flag} needs an enclave that was signed with `debug = true` in [sgx], which has no secrets"
                    )
                }
                _ => {}
            }
        }
        let backend = if is_simulated {
            let words = std::env::var_os("GRAPHENE_SGX_SIM").unwrap_or_default();
            Backend::Simulator(Model::parse(&show(words)).map_err(Error)?)
        } else if let Err(Lack { cause, fix }) = hardware::probe() {
            fail!("--host sgx: {cause}; {fix}, or test without protection on --host sgx-sim");
        } else {
            Backend::Hardware
        };
        Ok(Self { signed, backend, environment: Vec::new(), server: Vec::new() })
    }

    /// The policy of the sandbox. Of `request`, only variables and limits count, and mounts as relocations.
    pub fn policy(&mut self, request: Request, caller: &Caller) -> Result<Policy> {
        let (signed, name) = (&self.signed.policy, show(self.signed.path()));
        self.environment = offered(&signed.pass_env, &request.variables, caller)?;
        let rules = |texts: &[String], parse: fn(&str) -> Result<Rule>| {
            texts.iter().map(|text| parse(text).map_err(|error| error.at(&name))).collect::<Result<_>>()
        };
        let mut manifest = Manifest { system: false, ..Manifest::default() };
        manifest.network.listen = rules(&signed.rules.listen, address_rule)?;
        manifest.network.connect = rules(&signed.rules.connect, connect_rule)?;
        self.server = signed.server.as_ref().map(super::secrets::locate).transpose()?.unwrap_or_default();
        manifest.network.connect.extend(self.server.iter().map(|address| narrowest_rule(Protocol::Tcp, *address)));
        manifest.network.deny = rules(&signed.rules.deny, address_rule)?;
        signed.rules.limits.iter().try_for_each(|word| limits::set_by_flag(&mut manifest.limits, word))?;
        let ceilings = manifest.limits;
        let with_flags = Request { manifest: Some(manifest), limits: request.limits, ..Request::default() };
        let mut policy = Policy::compile(with_flags, caller)?;
        check_lowered(&ceilings, &policy.limits)?;

        policy.tree = self.tree(&request.mounts, caller)?;
        policy.arguments = signed.command.iter().map(OsString::from).collect();
        policy.program = Some(policy.arguments.first().cloned().unwrap_or_default().into());
        Ok(policy)
    }

    fn tree(&self, relocations: &[Grant], caller: &Caller) -> Result<Tree> {
        let (name, mounts) = (show(self.signed.path()), &self.signed.policy.mounts);
        let folder = folder_of(self.signed.path()).map_err(|error| Error(error::reason(&error)).at(&name))?;
        let mut hosts: Vec<_> =
            self.signed.contents.hosts.iter().map(|host| Some(folder.join(host.as_ref()?))).collect();
        for host in hosts.iter_mut().flatten().filter(|host| !host.exists()) {
            *host = glibc::own_copy(host, caller).unwrap_or_else(|| host.clone());
        }
        for Grant { guest, shown, origin, .. } in relocations {
            let is_meant =
                |mount: &Mount| mount.role != Role::Private && guest.as_deref() == Some(mount.shown_at().as_ref());
            let index = mounts.iter().position(is_meant);
            match (index.and_then(|index| hosts[index].as_mut()), shown) {
                (Some(host), Shown::Host { path, .. }) => host.clone_from(path),
                _ => {
                    fail!("{origin}: write HOST:GUEST, for a mount of the host's that `graphene inspect {name}` lists")
                }
            }
        }
        let mut tree = Tree::default();
        for (mount, host) in mounts.iter().zip(hosts) {
            let path = paths::guest(mount.path.as_ref()).map_err(|error| error.at(&name))?;
            tree.insert(path, node(mount, host, Origin::Manifest(name.clone()), caller)?);
        }
        // The enclave knows its mounts by their numbers.
        if !tree.iter().map(|(path, _)| path.to_str()).eq(mounts.iter().map(|mount| Some(&*mount.path))) {
            fail!("the signed manifest {name} was edited: its mounts are out of order; sign it again");
        }
        check_reachable(&tree)?;
        Ok(tree)
    }

    pub fn is_debug(&self) -> bool {
        self.signed.policy.enclave.debug
    }

    /// Puts the enclave in the libOS's place.
    pub fn enclose(&self, plan: &mut Plan) -> Result<()> {
        let given = std::mem::take(&mut plan.config.vaults).into_iter();
        let config = &plan.config;
        let offer = Offer {
            environment: self.environment.clone(),
            interfaces: config.interfaces.clone(),
            trace: config.trace,
            stats: config.stats && self.signed.policy.enclave.debug,
            trap: !config.rewrite,
            keys: given.filter_map(|mount| Some((mount.key_name, mount.key?))).collect(),
            server: self.server.clone(),
        };
        sgx_launcher::enclose(plan, &self.signed, self.backend, &offer)?;
        if self.backend != Backend::Hardware {
            say("sgx-sim only simulates an enclave: it protects nothing from this host");
        }
        Ok(())
    }
}

fn check_lowered(signed: &Limits, asked: &Limits) -> Result<()> {
    fn is_within<T: Ord>(signed: Option<T>, asked: Option<T>) -> bool {
        signed.is_none() || asked <= signed
    }
    if (signed.open_files, signed.tmp_size) != (asked.open_files, asked.tmp_size) {
        fail!("an enclave holds `open_files` and `tmp_size` itself, so --limit can't change them in a signed manifest");
    }
    if !(is_within(signed.memory, asked.memory)
        && is_within(signed.processes, asked.processes)
        && is_within(signed.threads, asked.threads)
        && is_within(signed.cpu_time, asked.cpu_time)
        && is_within(signed.wall_time, asked.wall_time))
    {
        fail!("--limit can only lower a limit of a signed manifest; raise it in [limits], and sign again");
    }
    Ok(())
}

fn offered(passed: &[String], flags: &[Variable], caller: &Caller) -> Result<Vec<Vec<u8>>> {
    if let Some((name, _)) = flags.iter().find(|(name, _)| !passed.iter().any(|passed| name == passed.as_str())) {
        fail!("--env can't set {} in a signed manifest; list it in `pass_env`, and sign again", excerpt(&show(name)));
    }
    let set = flags.iter().rev().filter_map(|(name, value)| Some((name, value.as_ref()?)));
    let known = set.chain(caller.environment.iter().map(|(name, value)| (name, value)));
    let found = passed.iter().filter_map(|passed| known.clone().find(|(name, _)| *name == passed.as_str()));
    Ok(found.map(|(name, value)| [name.as_os_str(), value].join("=".as_ref()).into_vec()).collect())
}

fn node(mount: &Mount, host: Option<PathBuf>, origin: Origin, caller: &Caller) -> Result<Node> {
    let (host, writable) = match (&mount.role, host) {
        (Role::Link(text), _) => return Ok(Node::link(text.as_ref())),
        (Role::Private, _) => return Ok(Node::new(MountKind::Private { permissions: 0o700 }, origin)),
        // A host may lack a system directory that the program never reads.
        (role, Some(host)) if host.exists() || !mount.system && *role != Role::Resolver => {
            (host, matches!(role, Role::Untrusted { writable: true } | Role::Encrypted { writable: true, .. }))
        }
        _ => return Ok(Node::new(MountKind::Proc, origin)),
    };
    let guest = mount.shown_at();
    let source = check_source(&host).map_err(|error| match host.exists() {
        true => error.at(&origin),
        false => Error(format!(
            "{origin} expects {guest} at {}, which doesn't exist; put it there, or use --relocate HOST:{}",
            show(host.components().collect::<PathBuf>()),
            quote(guest)
        )),
    })?;
    if mount.system && source == Path::new("/etc") && caller.uid == 0 && !linux_sandbox::hides_root_files(&source) {
        fail!(
            "{origin} has all of /etc, and this host can't hide root's files there; run as another user, or sign it here"
        );
    }
    let vault = match &mount.role {
        Role::Encrypted { key, .. } => Some(vaults::Rule { key_name: key.clone(), pin: None, image: None }),
        // Only the enclave's own check of its identity counts.
        Role::Image { at, writable, key, .. } => {
            let image = ImageMount { at: at.as_bytes().into(), is_writable: *writable, identity: Default::default() };
            Some(vaults::Rule { key_name: key.clone(), pin: None, image: Some(image) })
        }
        _ => None,
    };
    Ok(Node { vault, ..Node::host(source, writable, false, if mount.system { Origin::System } else { origin }) })
}

/// A hint names a flag, which a signed manifest doesn't take.
pub fn reword(hint: &str) -> String {
    hint.replace("; allow with --", "; sign a manifest that allows it, as would --")
        .replace("; use --host linux", "; in an enclave, do without it, as docs/sgx.md says of SQLite and Python")
}
