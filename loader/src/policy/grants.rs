//! Mounts that a user asks for.

use super::{Node, Tree};
use crate::caller::Caller;
use crate::error::{Error, Result, fail, reason};
use crate::text::show;
use crate::{images, paths, vaults};
use linux_sandbox::DeviceRule;
use pal_abi::launch::{ImageMount, MountKind};
use std::fmt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

/// The most mounts that a manifest and flags may ask for.
pub const MAX_MOUNTS: usize = 512;
/// Each takes a process.
const MAX_DEVICES: usize = 32;
/// Where images' files are mounted.
const IMAGE_FILES: &str = "/proc/images";

/// Whether the mount at `path` is only for the libOS. No manifest can mount anything there.
pub fn is_hidden(path: impl AsRef<Path>) -> bool {
    path.as_ref().starts_with(IMAGE_FILES) || path.as_ref() == Path::new(vault::FIFO_MOUNT)
}

/// A request for a mount.
#[derive(Clone, Debug)]
pub struct Grant {
    /// Where the guest sees it. By default that is where the host does.
    pub guest: Option<PathBuf>,
    pub shown: Shown,
    pub origin: Origin,
    pub signing: Signing,
}

/// What only signing needs to know of a mount.
#[derive(Clone, Debug, Default)]
pub struct Signing {
    /// Whether it has `trusted = false`.
    pub is_untrusted: bool,
    /// Its host path as the manifest has it, if that starts at the manifest's folder.
    pub relative: Option<PathBuf>,
}

/// What a [`Grant`] shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shown {
    /// A host path, which may be relative to the caller's directory.
    Host {
        path: PathBuf,
        writable: bool,
        cached: bool,
    },
    Tmpfs,
    /// The vault in a folder of the host's.
    Vault {
        path: PathBuf,
        writable: bool,
        rule: vaults::Rule,
    },
    Image(images::Rule),
    /// Its host path may be relative too.
    Device(DeviceRule),
}

/// Why a mount is there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It mirrors the host's system directories or links, and gives way to any mount above it.
    System,
    /// Another part of the default policy. It gives way to a mount at the same path.
    Default,
    /// This `FILE:LINE` asked for it.
    Manifest(String),
    /// This flag did.
    Flag(String),
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::System | Self::Default => formatter.write_str("the default policy"),
            Self::Manifest(place) | Self::Flag(place) => formatter.write_str(place),
        }
    }
}

/// A grant whose host side has been checked.
struct Checked {
    /// Absolute, but not yet canonical.
    path: PathBuf,
    at_own_path: bool,
    node: Node,
    /// Present if `node` is an image's file.
    image: Option<images::Rule>,
}

/// Adds the manifest's grants and the flags', given in that order.
pub fn add(tree: &mut Tree, grants: Vec<Grant>, caller: &Caller) -> Result<()> {
    if grants.iter().filter(|grant| matches!(grant.shown, Shown::Device(_))).count() > MAX_DEVICES {
        fail!("there are more than {MAX_DEVICES} devices; remove some");
    }
    if grants.len() > MAX_MOUNTS {
        fail!("there are {} mounts, and the limit is {MAX_MOUNTS}; mount a directory above some", grants.len());
    }
    let checked = grants.iter().map(|grant| check(grant, caller).map_err(|error| error.at(&grant.origin)));
    let mut checked = checked.collect::<Result<Vec<_>>>()?;
    // A mount decides what the paths beneath it mean, so upper ones go first.
    checked.sort_by_cached_key(|grant| tree.resolve(&grant.path).map_or(0, |path| path.components().count()));
    for grant in checked {
        let origin = grant.node.origin.clone();
        place(tree, grant).map_err(|error| error.at(origin))?;
    }
    if tree.iter().any(|(_, node)| node.vault.is_some()) {
        tree.insert(vault::FIFO_MOUNT, Node::new(MountKind::Private { permissions: 0o700 }, Origin::Default));
    }
    Ok(())
}

fn check(grant: &Grant, caller: &Caller) -> Result<Checked> {
    let origin = grant.origin.clone();
    let (own_path, node) = match &grant.shown {
        Shown::Tmpfs => (PathBuf::new(), Node::new(MountKind::Private { permissions: 0o1777 }, origin)),
        Shown::Host { path, writable, cached } => {
            let path = caller.directory.as_deref().unwrap_or(Path::new("")).join(path);
            let node = Node::host(check_source(&path)?, *writable, *cached, origin);
            (path, node)
        }
        Shown::Vault { path, writable, rule } => {
            let path = caller.directory.as_deref().unwrap_or(Path::new("")).join(path);
            let node = Node::host(check_source(&path)?, *writable, false, origin);
            (path, Node { vault: Some(rule.clone()), ..node })
        }
        Shown::Image(rule) => {
            let path = caller.directory.as_deref().unwrap_or(Path::new("")).join(&rule.file);
            (PathBuf::new(), Node::host(check_source(&path)?, false, false, origin))
        }
        Shown::Device(rule) => {
            let path = caller.directory.as_deref().unwrap_or(Path::new("")).join(&rule.host);
            let (host, number) = check_device(&path)?;
            let node = Node::new(MountKind::Device { writable: rule.writable, number }, origin);
            (path, Node { device: Some(DeviceRule { host, ..rule.clone() }), ..node })
        }
    };
    let node = Node { signing: grant.signing.clone(), ..node };
    let image = if let Shown::Image(rule) = &grant.shown { Some(rule.clone()) } else { None };
    Ok(Checked { at_own_path: grant.guest.is_none(), path: grant.guest.clone().unwrap_or(own_path), node, image })
}

/// The canonical path of a device, and its major and minor numbers.
fn check_device(path: &Path) -> Result<(PathBuf, (u32, u32))> {
    match path.canonicalize().and_then(|host| Ok((host.metadata()?, host))) {
        Ok((file, host)) if file.file_type().is_char_device() => {
            Ok((host, (libc::major(file.rdev()), libc::minor(file.rdev()))))
        }
        Ok(_) => fail!("{} isn't a character device; correct the path, or remove `type`", show(path)),
        Err(error) => fail!("can't use the device {}: {}; plug it in, or correct the path", show(path), reason(&error)),
    }
}

/// The canonical form of a host path that can be mounted.
pub fn check_source(path: &Path) -> Result<PathBuf> {
    let name = show(path.components().collect::<PathBuf>());
    let unusable = |error: std::io::Error| match error.kind() {
        std::io::ErrorKind::NotFound if path.exists() => {
            Error(format!("{name} is a pipe or the like, with no path to mount; use standard input, or a file"))
        }
        std::io::ErrorKind::NotFound if name.contains(['$', '*']) => {
            Error(format!("{name} doesn't exist on the host; only `~` is expanded, so write the path out"))
        }
        std::io::ErrorKind::NotFound => {
            Error(format!("{name} doesn't exist on the host; create it, or correct the path"))
        }
        _ => Error(format!("can't mount {name}: {}", reason(&error))),
    };
    let source = path.canonicalize().map_err(unusable)?;
    let kind = source.metadata().map_err(unusable)?.file_type();
    if kind.is_char_device() || kind.is_block_device() {
        fail!("{name} is a device; a manifest can grant a character device, by a mount with type = \"device\"");
    }
    if source.starts_with("/proc") {
        fail!("the host's /proc can't be mounted, as it leads out of the sandbox; the guest has one of its own");
    }
    Ok(source)
}

fn place(tree: &mut Tree, grant: Checked) -> Result<()> {
    let path = if grant.at_own_path { tree.pave(tree.route(&grant.path)?) } else { tree.resolve(&grant.path)? };
    if path.starts_with("/proc") || tree.get(&path).is_some_and(Node::is_synthetic) {
        fail!("nothing can be mounted at {}, which Graphene provides; choose another guest path", show(&path));
    }
    if let Some(earlier) = tree.get(&path) {
        let may_replace = match (&earlier.origin, &grant.node.origin) {
            _ if earlier.shows_image => false,
            (Origin::System | Origin::Default, _) | (Origin::Manifest(_), Origin::Flag(_)) => true,
            (Origin::Flag(_), Origin::Flag(_)) => earlier.source == grant.node.source,
            _ => false,
        };
        if !may_replace {
            fail!("{} is mounted twice, here and by {}; remove one", show(&path), earlier.origin);
        }
    }
    tree.clear_system(&path);
    match grant.image {
        Some(rule) => place_image(tree, &path, grant.node, rule),
        None => tree.insert(path, grant.node),
    }
    Ok(())
}

/// The host knows of two mounts: the file, and a private directory for other mounts to lie in and for the changes.
fn place_image(tree: &mut Tree, path: &Path, file: Node, rule: images::Rule) {
    let directory = Node::new(MountKind::Private { permissions: 0o755 }, file.origin.clone());
    tree.insert(path, Node { shows_image: true, ..directory });
    let image = ImageMount { at: paths::to_bytes(path), is_writable: rule.is_writable, identity: rule.identity };
    let vault = vaults::Rule { key_name: rule.key_name.unwrap_or_default(), pin: None, image: Some(image) };
    let number = tree.iter().filter(|(_, node)| node.image().is_some()).count();
    tree.insert(format!("{IMAGE_FILES}/{number}"), Node { vault: Some(vault), ..file });
}

/// Refuses mounts that no lookup could reach.
pub fn check_reachable(tree: &Tree) -> Result<()> {
    for (path, node) in tree.iter() {
        let Some((above, upper)) = path.parent().and_then(|parent| tree.covering(parent)) else {
            if path.parent().is_none()
                && (node.device.is_some() || node.source.as_ref().is_some_and(|source| !source.path.is_dir()))
            {
                fail!("{}: only a directory can be mounted at /", node.origin);
            }
            continue;
        };
        if upper.device.is_some() {
            fail!("{}: {} lies beneath the device {}", node.origin, show(path), show(above));
        }
        let Some(source) = &upper.source else { continue };
        // What the upper mount has on the way must be directories, or nothing.
        let mut on_host = source.path.clone();
        let mut in_guest = above.to_owned();
        for name in path.strip_prefix(above).unwrap_or(path) {
            if on_host.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir()) {
                let (path, in_guest, origin) = (show(path), show(in_guest), &upper.origin);
                fail!("{}: {path} lies beneath {in_guest} (from {origin}), which isn't a directory", node.origin);
            }
            on_host.push(name);
            in_guest.push(name);
        }
    }
    Ok(())
}
