//! Gramine mounts host directories, and then lists the files in them that are trusted or allowed. Ours do both.

use super::Importer;
use super::keys::field;
use crate::error::Result;
use crate::manifest::draft::{self, Item};
use crate::manifest::reader::Value;
use crate::paths::{directories_above, tidy};
use crate::policy::{Origin, Policy, Request, Tree};
use crate::text::{show, some_of};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// With more trusted files than this in the root, directories are mounted in place of some.
const MAX_LISTED: usize = 64;

pub struct Files {
    pub mounts: Vec<Item>,
    /// Where the guest had Gramine's C library.
    pub libc_paths: Vec<PathBuf>,
}

enum Mount<'a> {
    Host { host: PathBuf, is_allowed: bool },
    Tmpfs,
    Encrypted { host: PathBuf, key: &'a str },
}

fn is_in_system(usual: &Tree, path: &Path) -> bool {
    usual.resolve(path).is_ok_and(|path| usual.covering(&path).is_some_and(|(_, node)| node.origin == Origin::System))
}

fn is_gramines(host: &Path) -> bool {
    host.ancestors().any(|above| above.ends_with("gramine/runtime"))
}

impl<'a> Importer<'a> {
    fn host_path(&self, uri: &str) -> Option<PathBuf> {
        Some(tidy(&self.inputs.folder.join(uri.strip_prefix("file:")?)))
    }

    /// The host's files in `sgx.trusted_files` or `sgx.allowed_files`.
    fn listed(&mut self, key: &str) -> Result<Vec<PathBuf>> {
        let (mut paths, mut pins) = (Vec::new(), 0);
        for item in self.keys.items(key)? {
            pins += usize::from(item.is_table() && field(item, "sha256")?.is_some());
            let uri = if item.is_table() { field(item, "uri")?.unwrap_or_default() } else { item.string()? };
            match self.host_path(uri) {
                Some(path) => paths.extend((!is_gramines(&path)).then_some(path)),
                None if uri == "dev:tty" => {}
                None => {
                    self.notes.push(format!("{key}: {uri} is no file; a device needs a mount with type = \"device\""))
                }
            }
        }
        if pins > 0 {
            self.notes.push(format!(
                "{key}: the sha256 of {pins} of them; `graphene sign` hashes files as it finds them, so check them first"
            ));
        }
        Ok(paths)
    }

    fn mount(&mut self, table: Value<'a>, guest: &Path) -> Result<Option<Mount<'a>>> {
        let (kind, uri) = (field(table, "type")?.unwrap_or("chroot"), field(table, "uri")?.unwrap_or_default());
        let name = show(guest);
        let problem = match (kind, self.host_path(uri)) {
            ("untrusted_shm", _) => "memory can't be shared with the host; /dev/shm is the sandbox's own".into(),
            _ if ["/proc", "/sys"].iter().any(|own| guest.starts_with(own)) || guest == Path::new("/dev") => {
                "Graphene provides its own".into()
            }
            ("tmpfs", _) => return Ok(Some(Mount::Tmpfs)),
            ("chroot", Some(host)) => return Ok(Some(Mount::Host { host, is_allowed: false })),
            ("encrypted", Some(host)) => {
                let key = field(table, "key_name")?.unwrap_or("default");
                self.notes.push(format!(
                    "the files in {name}: the format differs; make a vault of the plain ones with `graphene encrypt`"
                ));
                return Ok(Some(Mount::Encrypted { host, key: key.strip_prefix("_sgx_").unwrap_or(key) }));
            }
            ("chroot", None) => format!("`{uri}` is no file; a device needs a mount with type = \"device\""),
            _ => format!("Graphene has no type `{kind}` with the URI `{uri}`"),
        };
        self.notes.push(format!("the mount at {name}: {problem}"));
        Ok(None)
    }

    pub(super) fn mounts(&mut self) -> Result<Files> {
        let (mut mounts, mut libc_paths) = (BTreeMap::new(), Vec::new());
        let root = match self.keys.take("fs.root") {
            Some(table) => self.mount(table, "/".as_ref())?,
            None => Some(Mount::Host { host: self.inputs.folder.clone(), is_allowed: false }),
        };
        for table in self.keys.items("fs.mounts")? {
            let guest = field(table, "path")?.ok_or_else(|| table.error("this mount has no `path`"))?;
            let guest = tidy(&Path::new("/").join(guest));
            match self.mount(table, &guest)? {
                Some(Mount::Host { host, .. }) if is_gramines(&host) => libc_paths.push(guest),
                Some(mount) => _ = mounts.insert(guest, mount),
                None => {}
            }
        }
        let root = mounts.remove(Path::new("/")).or(root);
        let (trusted, allowed) = (self.listed("sgx.trusted_files")?, self.listed("sgx.allowed_files")?);

        // What is allowed inside a mount needs a writable one of its own.
        let inner = mounts.iter().flat_map(|(guest, mount)| {
            allowed.iter().filter_map(move |file| match mount {
                Mount::Host { host, .. } => Some((guest.join(file.strip_prefix(host).ok()?), file.clone())),
                _ => None,
            })
        });
        let inner: Vec<_> = inner.collect();
        let usual = Policy::compile(Request::default(), &Default::default())?.tree;
        let mut parts = self.parts_of_root(root, &trusted, &allowed, &usual);
        parts.retain(|(guest, host)| {
            let is_covered = libc_paths.iter().chain(mounts.keys()).any(|mount| guest.starts_with(mount));
            let hides_system = guest != host && usual.get(guest).is_some_and(|node| node.origin == Origin::System);
            if hides_system && !is_covered {
                self.notes.push(format!(
                    "{}: it would hide the system's {}; mount it elsewhere",
                    show(host),
                    show(guest)
                ));
            }
            !is_covered && !hides_system
        });
        for (guest, host) in inner.into_iter().chain(parts) {
            mounts.entry(tidy(&guest)).or_insert(Mount::Host { host, is_allowed: false });
        }
        for mount in mounts.values_mut() {
            if let Mount::Host { host, is_allowed } = mount {
                *is_allowed = allowed.iter().any(|file| host.starts_with(file)) && !trusted.contains(host);
            }
        }
        if trusted.is_empty() && allowed.is_empty() {
            self.notes.push(
                "write access: no file is listed as allowed, so every mount is read-only; add access = \"rw\"".into(),
            );
        }
        Ok(Files { mounts: self.spell(&mounts, &usual)?, libc_paths })
    }

    /// The guest's and the host's path of each listed file in the root. Mounted whole, it would hide the system.
    fn parts_of_root(
        &mut self,
        root: Option<Mount>,
        trusted: &[PathBuf],
        allowed: &[PathBuf],
        usual: &Tree,
    ) -> Vec<(PathBuf, PathBuf)> {
        let root = match root {
            Some(Mount::Host { host, .. }) => host,
            Some(Mount::Encrypted { .. }) => {
                self.notes.push(
                    "fs.root: an encrypted root would hide the system; mount the vault at a path of its own".into(),
                );
                return Vec::new();
            }
            _ => return Vec::new(),
        };
        let inside = |files: &[PathBuf]| -> Vec<PathBuf> {
            files.iter().filter_map(|file| Some(file.strip_prefix(&root).ok()?.into())).collect()
        };
        let guest = |part: &Path| Path::new("/").join(part);
        let is_given = |part: &PathBuf| root.parent().is_none() && is_in_system(usual, &guest(part));
        // A directory must hide nothing that every guest has, and make no trusted file writable.
        let may_fold = |part: &Path| {
            let is_vacant = root.parent().is_none() || !usual.leads_to_mount(&guest(part));
            !part.as_os_str().is_empty() && is_vacant && !allowed.iter().any(|file| root.join(part).starts_with(file))
        };
        // Gramine's tools replace a directory with every file in it.
        let mut parts =
            self.fold(&root, inside(trusted).into_iter().filter(|part| !is_given(part)).collect(), may_fold);
        parts.extend(inside(allowed));
        let is_whole = trusted.is_empty() && allowed.is_empty() || parts.contains(&PathBuf::new());
        if is_whole && root.parent().is_some() {
            let names = root.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
            parts.extend(names.filter(|name| !name.as_encoded_bytes().starts_with(b".")).map(PathBuf::from));
        }
        let parts = parts.into_iter().filter(|part| !part.as_os_str().is_empty());
        parts.map(|part| (guest(&part), root.join(&part))).collect()
    }

    /// Puts the deepest directories that `parts` of `root` have in common in their place, until the list is short.
    fn fold(&mut self, root: &Path, mut parts: BTreeSet<PathBuf>, may_fold: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
        let (mut whole, mut spared) = (Vec::new(), Vec::new());
        for (directory, entries) in directories_above(parts.iter()) {
            let host = root.join(&directory);
            if parts.len() <= MAX_LISTED {
                break;
            } else if entries < 2 || directory.ancestors().any(|above| parts.contains(above)) || !may_fold(&directory) {
                continue;
            } else if self.places.is_too_wide(&host.canonicalize().unwrap_or(host.clone())) {
                spared.push(host);
                continue;
            }
            let inside: Vec<_> =
                parts.range(directory.clone()..).take_while(|part| part.starts_with(&directory)).cloned().collect();
            inside.iter().for_each(|part| _ = parts.remove(part));
            parts.insert(directory.clone());
            whole.push(directory);
        }
        let whole: Vec<_> = whole.iter().filter(|part| parts.contains(*part)).map(|part| root.join(part)).collect();
        for (directories, fate) in [
            (whole, "the list is long, so these are mounted whole, with their unlisted files"),
            (spared, "these hold too much to be mounted whole, so what is listed in them is mounted piece by piece"),
        ] {
            self.notes.extend(
                (!directories.is_empty()).then(|| format!("sgx.trusted_files: {fate}: {}", some_of(&directories))),
            );
        }
        parts.into_iter().collect()
    }

    /// Leaves out what the defaults or a mount above give already.
    fn spell(&mut self, mounts: &BTreeMap<PathBuf, Mount>, usual: &Tree) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        for (guest, mount) in mounts {
            let above =
                guest.ancestors().skip(1).find_map(|above| Some((guest.strip_prefix(above).ok()?, mounts.get(above)?)));
            let resolved = usual.resolve(guest)?;
            let (host, rest) = match mount {
                Mount::Tmpfs if usual.get(guest).is_some_and(|node| node.is_private()) => continue,
                Mount::Tmpfs => (None, vec![("type", Some("tmpfs"))]),
                Mount::Encrypted { host, key } => {
                    (Some(host), vec![("access", Some("rw")), ("type", Some("encrypted")), ("key", Some(*key))])
                }
                Mount::Host { host, is_allowed } => {
                    let is_implied = matches!(above, Some((rest, Mount::Host { host: upper, is_allowed: same })) if same == is_allowed && upper.join(rest) == *host);
                    // Examples allow files in /etc since they differ between hosts, and not to write them.
                    let is_system = is_in_system(usual, guest)
                        && usual.resolve(host)? == resolved
                        && (!is_allowed || host.starts_with("/etc"));
                    if is_implied || is_system {
                        continue;
                    } else if self.places.is_too_wide(&host.canonicalize().unwrap_or(host.clone()))
                        && !is_in_system(usual, host)
                    {
                        self.notes.push(format!(
                            "the mount at {}: all of {} is shown, which holds keys or the files of many programs; narrow it",
                            show(guest),
                            show(host)
                        ));
                    }
                    (
                        Some(host),
                        vec![("access", is_allowed.then_some("rw")), ("trusted", is_allowed.then_some("false"))],
                    )
                }
            };
            let lack = if host.is_some_and(|host| !host.exists()) {
                "not there yet: create it, or remove this line"
            } else {
                ""
            };
            let host = host.map(|host| match host.strip_prefix(self.output_folder) {
                Ok(rest) if rest.as_os_str().is_empty() || rest.starts_with("~") => Path::new(".").join(rest),
                Ok(rest) => rest.into(),
                Err(_) => host.clone(),
            });
            let (guest, host) = (guest.to_string_lossy(), host.as_ref().map(|host| host.to_string_lossy()));
            items.push((
                draft::mount(&[&[("path", Some(&*guest)), ("host", host.as_deref())], &rest[..]].concat()),
                lack.into(),
            ));
        }
        Ok(items)
    }
}
