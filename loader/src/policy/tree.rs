//! The guest's file tree, as far as the launcher can know it: a table of mounts, and lookups through it.

use super::{Origin, Signing};
use crate::error::{Result, fail};
use crate::paths;
use crate::text::show;
use linux_sandbox::{DeviceRule, MountSource};
use pal_abi::launch::{ImageMount, MountKind};
use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Component, Path, PathBuf};

/// How many symbolic links Linux follows in one lookup.
const MAX_LINKS: usize = 40;

/// One mount.
#[derive(Clone, Debug)]
pub struct Node {
    pub kind: MountKind,
    /// Present for a [`MountKind::Host`].
    pub source: Option<MountSource>,
    /// Present for a [`MountKind::Device`].
    pub device: Option<DeviceRule>,
    /// Present for a [`MountKind::Host`] that the guest sees decrypted.
    pub vault: Option<crate::vaults::Rule>,
    /// Whether it is a [`MountKind::Private`] that starts out with an image's files.
    pub shows_image: bool,
    pub origin: Origin,
    pub signing: Signing,
}

impl Node {
    pub fn new(kind: MountKind, origin: Origin) -> Self {
        Self { kind, source: None, device: None, vault: None, shows_image: false, origin, signing: Signing::default() }
    }

    pub fn host(path: PathBuf, writable: bool, cached: bool, origin: Origin) -> Self {
        let source = MountSource { path, unprivileged: origin == Origin::System };
        Self { source: Some(source), ..Self::new(MountKind::Host { writable, cached }, origin) }
    }

    pub fn link(text: &Path) -> Self {
        Self::new(MountKind::Symlink(paths::to_bytes(text)), Origin::System)
    }

    pub fn is_private(&self) -> bool {
        matches!(self.kind, MountKind::Private { .. }) && !self.shows_image
    }

    /// Present if it is the mount of an image's file.
    pub fn image(&self) -> Option<&ImageMount> {
        self.vault.as_ref()?.image.as_ref()
    }

    /// Whether the libOS makes up its contents.
    pub fn is_synthetic(&self) -> bool {
        matches!(self.kind, MountKind::Proc | MountKind::Sys | MountKind::Dev)
    }
}

/// Where a host path would lead if the guest had the host's symbolic links on the way.
pub struct Route {
    pub end: PathBuf,
    /// Those that the tree lacks: each one's path and text.
    links: Vec<(PathBuf, PathBuf)>,
}

/// Mounts by their canonical guest paths. Paths sort by component, so a mount comes just before those beneath it.
#[derive(Clone, Debug, Default)]
pub struct Tree(BTreeMap<PathBuf, Node>);

impl Tree {
    pub fn iter(&self) -> impl Iterator<Item = (&Path, &Node)> {
        self.0.iter().map(|(path, node)| (path.as_path(), node))
    }

    pub fn get(&self, path: &Path) -> Option<&Node> {
        self.0.get(path)
    }

    /// The mount of the file of the image that is shown at `path`.
    pub fn image_at(&self, path: &Path) -> Option<&Node> {
        self.0.values().find(|node| node.image().is_some_and(|image| paths::from_bytes(&image.at) == path))
    }

    pub fn insert(&mut self, path: impl Into<PathBuf>, node: Node) {
        self.0.insert(path.into(), node);
    }

    /// Removes the system's files and links at and beneath `path`.
    pub fn clear_system(&mut self, path: &Path) {
        self.0.retain(|at, node| node.origin != Origin::System || !at.starts_with(path));
    }

    /// Mounts `node` on top of all that is at and beneath `path`.
    pub fn cover(&mut self, path: PathBuf, node: Node) {
        self.0.retain(|at, _| !at.starts_with(&path));
        self.0.insert(path, node);
    }

    /// The mount that a canonical path lies in.
    pub fn covering<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Node)> {
        path.ancestors().find_map(|root| Some((root, self.0.get(root)?)))
    }

    /// Whether nothing of the host's or the libOS's is at a canonical path.
    pub fn is_vacant(&self, path: &Path) -> bool {
        !self.leads_to_mount(path) && self.covering(path).is_none_or(|(_, node)| node.is_private())
    }

    /// Whether a mount is at or beneath a canonical path.
    pub fn leads_to_mount(&self, path: &Path) -> bool {
        let mut from_here = self.0.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        from_here.next().is_some_and(|(mount, _)| mount.starts_with(path))
    }

    /// The host's name for a canonical path in a host mount.
    pub fn host_path(&self, path: &Path) -> Option<PathBuf> {
        let (root, node) = self.covering(path).filter(|(_, node)| node.vault.is_none())?;
        let mut host = node.source.as_ref()?.path.clone();
        host.extend(path.strip_prefix(root).ok()?);
        Some(host)
    }

    /// Whether the guest starts out with something at an absolute path. What the libOS makes up or decrypts is taken on trust.
    pub fn has(&self, path: &Path) -> bool {
        self.resolve(path).is_ok_and(|path| {
            self.leads_to_mount(&path)
                || (!self.is_vacant(&path) && self.host_path(&path).is_none_or(|host| host.exists()))
        })
    }

    /// The canonical form of an absolute guest path, which needn't exist.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf> {
        Ok(self.walk(path, false)?.end)
    }

    /// Like [`Self::resolve`], but where the guest has nothing, the host's links count.
    pub fn route(&self, path: &Path) -> Result<Route> {
        self.walk(path, true)
    }

    /// Adds the links that a route needs, and gives its end.
    pub fn pave(&mut self, route: Route) -> PathBuf {
        self.0.extend(route.links.into_iter().map(|(path, text)| (path, Node::link(&text))));
        route.end
    }

    fn walk(&self, path: &Path, through_host: bool) -> Result<Route> {
        let mut route = Route { end: PathBuf::from("/"), links: Vec::new() };
        let mut rest = path.to_owned();
        'links: for _ in 0..=MAX_LINKS {
            let mut components = rest.components();
            while let Some(component) = components.next() {
                match component {
                    Component::RootDir => route.end = PathBuf::from("/"),
                    Component::ParentDir => _ = route.end.pop(),
                    Component::CurDir | Component::Prefix(_) => {}
                    Component::Normal(name) => {
                        route.end.push(name);
                        let text = if through_host && self.is_vacant(&route.end) {
                            route
                                .end
                                .read_link()
                                .ok()
                                .inspect(|text| route.links.push((route.end.clone(), text.clone())))
                        } else {
                            self.read_link(&route.end)
                        };
                        if let Some(text) = text {
                            route.end.pop();
                            rest = text.join(components.as_path());
                            continue 'links;
                        }
                    }
                }
            }
            return Ok(route);
        }
        fail!("{} leads through a loop of symbolic links", show(path))
    }

    fn read_link(&self, path: &Path) -> Option<PathBuf> {
        match self.0.get(path).map(|node| &node.kind) {
            Some(MountKind::Symlink(text)) => Some(paths::from_bytes(text).to_owned()),
            Some(_) => None,
            None => self.host_path(path)?.read_link().ok(),
        }
    }
}
