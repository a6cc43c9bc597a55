//! Compiles a policy into what an enclave measures.

use crate::error::{Error, Result, fail};
use crate::file::MAX_TREE;
use crate::policy::{Enclave, Mount, Policy, Role, Rules, Server};
use crate::tree::{Progress, Source, Tree};
use crate::{Contents, Interface, Sigstruct, hex, measure};
use goblin::elf::{Elf, header::header64::Header};
use pal_abi::launch::{Config, MountKind, VaultMount};
use sgx_layout::Parts;
use sgx_manifest::{Backing, Measured, TlsFiles, resolver};
use std::ffi::OsStr;
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// An enclave to be signed.
#[derive(Default)]
pub struct Draft<'a> {
    /// The trusted PAL's ELF image.
    pub pal: &'a [u8],
    /// The libOS's.
    pub libos: &'a [u8],
    /// The program and its world.
    pub config: Config,
    /// For each mount of `config`, in order: where the host has it.
    pub hosts: Vec<Option<HostSide>>,
    /// Host files that stay out of every trusted mount.
    pub omit: Vec<PathBuf>,
    /// The variables that the host may set.
    pub pass_env: Vec<String>,
    /// What the host's sandbox is to enforce.
    pub rules: Rules,
    /// The most bytes in its private directories.
    pub private_size: Option<u64>,
    /// The server that it asks for its secrets.
    pub server: Option<Server>,
    /// The attested certificate that it makes for the program.
    pub tls: Option<TlsFiles>,
    /// Its shape.
    pub enclave: Enclave,
    /// ISVPRODID.
    pub product_id: u16,
    /// ISVSVN.
    pub svn: u16,
}

/// The host's side of a mount.
pub struct HostSide {
    /// Its canonical path now.
    pub path: PathBuf,
    /// Its path for launches, which isn't measured. A relative one starts at the signed manifest's folder.
    pub stored: PathBuf,
    /// Whether it is one of the system directories.
    pub system: bool,
    /// How far the enclave believes it.
    pub trust: Trust,
}

/// How far an enclave believes a mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// As far as it is what was signed. It is then read-only.
    Hashed,
    /// It takes what comes, but runs no code from there.
    None,
    /// It parses the file, and writes it anew.
    Resolver(resolver::File),
    /// The libOS checks what is stored there, as one of the config's vaults.
    Sealed,
}

impl Draft<'_> {
    /// Hashes the trusted files and measures the enclave. All that is left is to sign it.
    pub fn assemble(self, progress: Progress<'_>) -> Result<(Contents, Tree)> {
        let (pal, libos) = (loaded_part(self.pal)?, loaded_part(self.libos)?);
        let policy = serde_json::to_vec(&self.policy()?).expect("a policy is JSON");
        let stored = self.hosts.iter().map(|host| host.as_ref().map(|host| text(&host.stored)).transpose());
        let hosts = stored.collect::<Result<_>>()?;
        // Hashing can take minutes, so a wrong size is refused first.
        measure::layout(&Parts { pal: &pal, libos: &libos, measured: &policy }, &self.enclave, true)?;

        let tree = Tree::build(&self.sources(), progress)?;
        if tree.bytes.len() as u64 > MAX_TREE {
            fail!("there are too many trusted files: their hashes may take {} GiB; mount fewer", MAX_TREE >> 30);
        }
        let measured = self.measured(&tree).encode(&policy);
        let sigstructs = measure::both(&Parts { pal: &pal, libos: &libos, measured: &measured }, &self.enclave)?
            .map(|mrenclave| Sigstruct::new(&mrenclave, self.enclave.debug, self.product_id, self.svn));
        Ok((Contents { interface: Interface::CURRENT, pal, libos, measured, sigstructs, hosts }, tree))
    }

    fn policy(&self) -> Result<Policy> {
        let mounts = self.config.mounts.iter().zip(&self.hosts).map(|(mount, host)| {
            let role = match (&mount.kind, host.as_ref().map(|host| host.trust)) {
                (_, Some(Trust::Hashed)) => Role::Trusted,
                (_, Some(Trust::Resolver(_))) => Role::Resolver,
                (&MountKind::Host { writable, .. }, Some(Trust::Sealed)) => {
                    let vault = self.config.vaults.iter().find(|vault| vault.path == mount.path);
                    match vault.expect("a sealed mount is a vault") {
                        VaultMount { key_name, image: Some(image), .. } => Role::Image {
                            at: text(path(&image.at))?,
                            writable: image.is_writable,
                            key: key_name.clone(),
                            digest: image.identity.digest.map(|digest| hex(&digest)),
                        },
                        VaultMount { key_name, .. } => Role::Encrypted { writable, key: key_name.clone() },
                    }
                }
                (&MountKind::Host { writable, .. }, _) => Role::Untrusted { writable },
                (MountKind::Private { .. }, _) => Role::Private,
                (MountKind::Symlink(target), _) => Role::Link(text(path(target))?),
                (MountKind::Proc | MountKind::Sys | MountKind::Dev, _) => Role::Libos,
                (MountKind::Device { .. }, _) => {
                    fail!("an enclave can't use the device {}; remove its mount", path(&mount.path).display())
                }
            };
            Ok(Mount { path: text(path(&mount.path))?, role, system: host.as_ref().is_some_and(|host| host.system) })
        });
        let words = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into();
        Ok(Policy {
            enclave: self.enclave,
            command: self.config.arguments.iter().map(words).collect(),
            environment: self.config.environment.iter().map(words).collect(),
            directory: words(&self.config.directory),
            user: (self.config.uid, self.config.gid),
            pass_env: self.pass_env.clone(),
            mounts: mounts.collect::<Result<_>>()?,
            rules: self.rules.clone(),
            server: self.server.clone(),
        })
    }

    /// What another mount covers is never seen, and so isn't hashed.
    fn sources(&self) -> Vec<Source> {
        let mounts = &self.config.mounts;
        let hashed = mounts.iter().zip(&self.hosts).filter_map(|(mount, host)| {
            let host = host.as_ref().filter(|host| host.trust == Trust::Hashed)?;
            let beneath = mounts.iter().filter_map(|other| path(&other.path).strip_prefix(path(&mount.path)).ok());
            let omit = beneath.map(|rest| host.path.join(rest)).chain(self.omit.iter().cloned()).collect();
            Some(Source { path: host.path.clone(), public: host.system, omit })
        });
        hashed.collect()
    }

    fn measured(&self, tree: &Tree) -> Measured {
        let (mut config, mut roots) = (self.config.clone(), tree.roots.iter());
        let (mut backings, mut untrusted) = (Vec::new(), Vec::new());
        for (mount, host) in config.mounts.iter_mut().zip(&self.hosts) {
            let backing = match host.as_ref().map(|host| host.trust) {
                Some(Trust::Hashed) => Backing::Trusted(*roots.next().expect("each source has a root")),
                Some(Trust::Resolver(file)) => Backing::Resolver(file),
                Some(Trust::None) => {
                    untrusted.push(mount.path.clone());
                    Backing::Untrusted
                }
                Some(Trust::Sealed) => Backing::Untrusted,
                None if matches!(mount.kind, MountKind::Private { .. }) => Backing::Private,
                None => Backing::Libos,
            };
            if matches!(backing, Backing::Trusted(_)) {
                mount.kind = MountKind::Host { writable: false, cached: true };
            }
            backings.push(backing);
        }
        config.untrusted = Some(untrusted);
        let passed = self.pass_env.iter().map(|name| name.as_bytes().into()).collect();
        Measured {
            config,
            backings,
            passed,
            private_size: self.private_size,
            debug: self.enclave.debug,
            exitless: self.enclave.exitless,
            server_key: self.server.as_ref().map(|server| server.key),
            tls: self.tls.clone(),
        }
    }
}

fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn text(path: &Path) -> Result<String> {
    let refusal =
        || Error(format!("the mount's path {} isn't UTF-8, so it can't be signed; rename it", path.display()));
    path.to_str().map(str::to_owned).ok_or_else(refusal)
}

/// An image without its symbols and debugging data, which are large, and tell of the machine that built it.
fn loaded_part(image: &[u8]) -> Result<Vec<u8>> {
    let broken = || Error("an enclave's image is broken; install Graphene again".into());
    let segments = Elf::parse(image).map_err(|_| broken())?.program_headers;
    let end = segments.iter().map(|segment| segment.file_range().end).fold(size_of::<Header>(), usize::max);
    let mut part = image.get(..end).ok_or_else(broken)?.to_vec();
    part[offset_of!(Header, e_shoff)..offset_of!(Header, e_flags)].fill(0);
    part[offset_of!(Header, e_shentsize)..size_of::<Header>()].fill(0);
    Ok(part)
}
