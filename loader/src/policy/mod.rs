//! Compiles the defaults, a manifest and flags into one policy.

mod defaults;
mod environment;
mod grants;
pub mod limits;
pub mod network;
mod program;
#[cfg(test)]
mod tests;
mod tree;

pub use defaults::system_directories;
pub use environment::Variable;
pub use grants::{Grant, MAX_MOUNTS, Origin, Shown, Signing, check_reachable, check_source, is_hidden};
pub use tree::{Node, Tree};

use crate::caller::Caller;
use crate::error::{Error, Result, fail, reason};
use crate::glibc::{self, Libc};
use crate::manifest::Manifest;
use crate::paths::to_bytes;
use crate::text::{excerpt, show};
use linux_sandbox::{Device, Limits, MountSource, Rule, Rules};
use pal_abi::launch::{Config, Mount};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::iter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Linux's limit on one argument or variable, with its terminator.
const MAX_STRING: usize = 128 << 10;
/// Its limit on them all, with their pointers, however large the stack.
const MAX_STRINGS_TOTAL: usize = 6 << 20;

/// What a user asked for.
#[derive(Debug, Default)]
pub struct Request {
    pub manifest: Option<Manifest>,
    /// The program and its arguments, or nothing for the manifest's.
    pub command: Vec<OsString>,
    pub mounts: Vec<Grant>,
    pub variables: Vec<Variable>,
    pub listen: Vec<Rule>,
    pub connect: Vec<Rule>,
    /// In place of the manifest's.
    pub libc: Option<Libc>,
    /// Each is `KEY=VALUE`.
    pub limits: Vec<String>,
}

/// What will run, and all that it can see.
#[derive(Debug)]
pub struct Policy {
    /// A guest path or a name on `PATH`, if anything names a program.
    pub program: Option<PathBuf>,
    pub arguments: Vec<OsString>,
    pub environment: BTreeMap<OsString, OsString>,
    pub directory: PathBuf,
    /// Whether the manifest chose `directory`.
    pub directory_is_chosen: bool,
    pub home: PathBuf,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub hostname: Vec<u8>,
    pub tree: Tree,
    pub network: Rules,
    pub limits: Limits,
}

impl Policy {
    pub fn compile(request: Request, caller: &Caller) -> Result<Self> {
        let has_manifest = request.manifest.is_some();
        let Manifest { folder, mut app, system, mut mounts, mut network, mut limits, .. } =
            request.manifest.unwrap_or_default();
        mounts.extend(request.mounts);
        network.listen.extend(request.listen);
        network.connect.extend(request.connect);
        request.limits.iter().try_for_each(|word| limits::set_by_flag(&mut limits, word))?;

        let here = caller.directory.as_deref().unwrap_or(Path::new("/"));
        let root_image = crate::images::admit(&mounts, caller.directory.as_deref().unwrap_or(Path::new("")))?;
        let has_root_image = root_image.is_some();
        root_image.into_iter().for_each(|defaults| defaults.complete(&mut app, caller));

        let mut tree = Tree::default();
        defaults::add_own(&mut tree);
        if system && !has_root_image {
            defaults::add_system(&mut tree, caller.uid != 0 || linux_sandbox::hides_root_files(Path::new("/etc")));
        }
        let home = match app.uid.unwrap_or(caller.uid) {
            // A private one could hide files of the image's.
            0 if has_root_image => "/root".into(),
            _ if has_root_image => "/".into(),
            _ => defaults::add_home(&mut tree, caller),
        };
        grants::add(&mut tree, mounts, caller)?;
        if !has_manifest && !has_root_image {
            defaults::add_current_directory(&mut tree, caller);
        }

        let (arguments, host_directory) = match &app.program {
            Some(program) if request.command.is_empty() => {
                (iter::once(program.into()).chain(app.args.iter().map(OsString::from)).collect(), here.join(folder))
            }
            _ => (request.command, here.to_owned()),
        };
        let typed = arguments.first().map(Path::new);
        let located = typed.map(|typed| program::locate(&mut tree, typed, app.cwd.as_deref(), &host_directory));
        let directory = app.cwd.clone().unwrap_or_else(|| if tree.has(here) { here.into() } else { "/".into() });
        let program = typed.zip(located).map(|(typed, located)| program::spelling(&tree, typed, located, &directory));
        check_reachable(&tree)?;

        let (uid, gid) = (app.uid.unwrap_or(caller.uid), app.gid.unwrap_or(caller.gid));
        let mut policy = Self {
            program,
            arguments,
            environment: environment::build(&app, &request.variables, caller, &home),
            directory,
            directory_is_chosen: app.cwd.is_some(),
            home,
            uid,
            gid,
            groups: if (uid, gid) == (caller.uid, caller.gid) { caller.groups.clone() } else { Vec::new() },
            hostname: app.hostname.map_or_else(|| caller.hostname.clone(), String::into_bytes),
            tree,
            network,
            limits,
        };
        policy.check_sizes()?;
        if request.libc.unwrap_or(app.libc) == Libc::Patched {
            if has_root_image {
                fail!("the patched glibc can't take the place of an image's; use the stock one");
            }
            let program = policy.program_on_host();
            glibc::mount(&mut policy.tree, program.as_deref(), caller)?;
        }
        Ok(policy)
    }

    fn variables(&self) -> impl Iterator<Item = OsString> {
        self.environment.iter().map(|(name, value)| [name.as_os_str(), value].join(OsStr::new("=")))
    }

    pub fn check_sizes(&self) -> Result<()> {
        let mut total = 0;
        for string in self.arguments.iter().cloned().chain(self.variables()) {
            if string.len() >= MAX_STRING {
                fail!("`{}` is too long: Linux limits an argument or variable to 128 KiB", excerpt(&show(string)));
            }
            total += string.len() + 1 + size_of::<usize>();
        }
        if total > MAX_STRINGS_TOTAL {
            fail!("the arguments and environment are too long: Linux limits them to 6 MiB in all");
        }
        Ok(())
    }

    /// The guest's paths at which the program is looked for.
    pub fn program_candidates(&self) -> Vec<PathBuf> {
        match &self.program {
            Some(path) if path.as_os_str().as_encoded_bytes().contains(&b'/') => vec![self.directory.join(path)],
            Some(name) => self.search_path().map(|directory| self.directory.join(directory).join(name)).collect(),
            None => Vec::new(),
        }
    }

    fn program_on_host(&self) -> Option<PathBuf> {
        let on_host = |path: PathBuf| self.tree.host_path(&self.tree.resolve(&path).ok()?);
        self.program_candidates().into_iter().filter_map(on_host).find(|path| path.is_file())
    }

    /// The directories of the guest's `PATH`.
    pub fn search_path(&self) -> impl Iterator<Item = PathBuf> {
        self.environment.get(OsStr::new("PATH")).into_iter().flat_map(std::env::split_paths)
    }

    /// What the libOS is told, with tracing, counting and rewriting off.
    pub fn config(&self, caller: &Caller) -> Result<Config> {
        let Some(program) = &self.program else {
            fail!("there is no program to run; name one after the options, or as `program` in the manifest's [app]");
        };
        let mut limits = caller.limits;
        let descriptors = &mut limits[libc::RLIMIT_NOFILE as usize];
        let descriptor_ceiling = self.limits.open_files.map(|limit| limit.min(descriptors.1));
        *descriptors = descriptor_ceiling.map_or(*descriptors, |ceiling| (ceiling, ceiling));
        Ok(Config {
            program: to_bytes(program),
            arguments: self.arguments.iter().map(to_bytes).collect(),
            environment: self.variables().map(to_bytes).collect(),
            directory: to_bytes(&self.directory),
            directory_is_optional: !self.directory_is_chosen,
            uid: self.uid,
            gid: self.gid,
            groups: self.groups.clone(),
            hostname: self.hostname.clone(),
            umask: caller.umask,
            limits,
            descriptor_ceiling,
            ignored_signals: caller.ignored_signals,
            blocked_signals: caller.blocked_signals,
            mounts: self
                .tree
                .iter()
                .map(|(path, node)| Mount { path: to_bytes(path), kind: node.kind.clone() })
                .collect(),
            interfaces: network::interfaces(&self.network),
            ..Config::default()
        })
    }

    pub fn has_vault(&self) -> bool {
        self.tree.iter().any(|(_, node)| node.vault.is_some())
    }

    /// The devices, none of which is open yet.
    pub fn devices(&self) -> Result<Vec<Arc<Device>>> {
        let rules = self.tree.iter().filter_map(|(path, node)| Some((path, node.device.clone()?)));
        let devices = rules.map(|(path, rule)| Device::new(path.into(), rule).map(Arc::new));
        devices
            .collect::<std::io::Result<_>>()
            .map_err(|error| Error(format!("can't prepare a device: {}", reason(&error))))
    }

    /// The host's side of each mount of [`Self::config`].
    pub fn sources(&self) -> Vec<Option<MountSource>> {
        self.tree.iter().map(|(_, node)| node.source.clone()).collect()
    }
}
