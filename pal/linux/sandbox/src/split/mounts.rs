//! The mounts of a split sandbox.

use super::{Inode, Petition, Refusal};
use crate::plan::guest_path;
use crate::{MountSource, Plan};
use pal_abi::launch::{Mount, MountKind};
use pal_abi::split::KeptPath;
use rustix::io::Errno;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub struct Node {
    pub mount: Mount,
    pub source: Option<MountSource>,
    /// What a mount of the host's must have as its root.
    pub root: Option<Inode>,
}

/// Paths sort by component, so each mount comes after those above it.
type Tree<'a> = BTreeMap<&'a Path, Node>;

fn path_of(kept: &KeptPath) -> &Path {
    Path::new(OsStr::from_bytes(&kept.path))
}

fn is_canonical(path: &[u8]) -> bool {
    let is_plain = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
    path == b"/" || path.strip_prefix(b"/").is_some_and(|names| names.split(|&byte| byte == b'/').all(is_plain))
}

fn covering<'a>(tree: &'a Tree<'_>, path: &Path) -> Option<&'a Node> {
    path.ancestors().find_map(|above| tree.get(above))
}

/// Those of `plan`'s that the terms keep, with no more rights than they had.
pub fn narrow(plan: &Plan, petition: &Petition) -> Result<Vec<Node>, Refusal> {
    let terms = &petition.terms;
    let old: Tree<'_> = (plan.mounts().zip(&petition.roots))
        .map(|((mount, source), root)| {
            (guest_path(mount), Node { mount: mount.clone(), source: source.cloned(), root: source.and(*root) })
        })
        .collect();
    // A path inside a mount becomes a mount itself.
    let (mut candidates, mut files) = (old.clone(), petition.files.iter().copied());
    for kept in &terms.paths {
        let file = kept.has_file.then(|| files.next()).flatten();
        candidates.extend(carve(&old, kept, file)?.map(|node| (path_of(kept), node)));
    }
    let mut new = Tree::new();
    for (path, mut node) in candidates {
        if let (MountKind::Host { writable, .. }, Some(source)) = (&mut node.mount.kind, &node.source) {
            let above = terms.paths.iter().filter(|kept| path.starts_with(path_of(kept)));
            let is_on_host = || covering(&new, path).is_some_and(|upper| upper.source.is_some());
            match above.max_by_key(|kept| (kept.path.len(), !kept.writable)) {
                Some(kept) => *writable &= kept.writable,
                None if terms.system && source.unprivileged => *writable = false,
                None if !is_on_host() => continue,
                // It lies in a system directory, and what it covers there must stay hidden.
                None if source.path.is_dir() => {
                    (node.mount.kind, node.source, node.root) = (MountKind::Private { permissions: 0o755 }, None, None);
                }
                // No mount lets a device be opened.
                None => {
                    *writable = false;
                    (node.source, node.root) = (Some(MountSource { path: "/dev/null".into(), ..source.clone() }), None);
                }
            }
        }
        new.insert(path, node);
    }
    Ok(new.into_values().collect())
}

/// Checks one path, and gives the mount that it needs, if there is none yet.
fn carve(old: &Tree<'_>, kept: &KeptPath, file: Option<Inode>) -> Result<Option<Node>, Refusal> {
    let (path, refuse) = (path_of(kept), |error, reason| Err(Refusal::new(error, &kept.path, reason)));
    if !is_canonical(&kept.path) {
        return refuse(Errno::INVAL, "not a plain absolute path");
    }
    let leads_to_host = old.iter().any(|(at, node)| node.source.is_some() && at.starts_with(path));
    let Some(Node { mount, source: Some(source), .. }) = covering(old, path) else {
        return if leads_to_host { Ok(None) } else { refuse(Errno::ACCESS, "not in a mount of the host's") };
    };
    if kept.writable && !matches!(mount.kind, MountKind::Host { writable: true, .. }) {
        return refuse(Errno::ACCESS, "read-only");
    }
    match (path.strip_prefix(guest_path(mount)), file) {
        (Ok(rest), Some(_)) if mount.path != kept.path => Ok(Some(Node {
            mount: Mount { path: kept.path.clone(), kind: mount.kind.clone() },
            source: Some(MountSource { path: PathBuf::from_iter([&source.path, rest]), ..source.clone() }),
            root: file,
        })),
        _ if leads_to_host => Ok(None),
        _ => refuse(Errno::ACCESS, "no file shows that it is in reach"),
    }
}
