//! The fixed part of the file tree: the roots of the mounts, and the directories that lead to them.

use super::host_node::{HostNode, metadata_of_stream};
use super::synthetic::{EmptyDirectory, Symlink, Synthetic, SyntheticNode};
use super::{Location, Mount, dev, path, proc, sys};
use crate::errno::Result;
use crate::host;
use crate::time::SECOND;
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use once_cell::race::OnceBox;
use pal_abi::launch::{Config, MountKind};
use pal_abi::{Capabilities, Clock, FileKind, Timestamp};

pub(super) struct Tree {
    pub mounts: Vec<Mount>,
    /// The root comes first.
    points: Vec<Point>,
    /// The device of what lies in no mount in the host's view.
    pub view_device: Option<u64>,
    /// Whom the files of the host's user appear to belong to.
    pub user: u32,
    pub group: u32,
    /// The time of every file that the libOS makes up.
    pub built: Timestamp,
}

/// A name in the fixed part. It can't be removed or renamed.
pub(super) struct Point {
    pub path: Vec<u8>,
    parent: usize,
    children: BTreeMap<Vec<u8>, usize>,
    mount: usize,
    role: Role,
    location: OnceBox<Location>,
}

enum Role {
    MountRoot,
    Symlink(Vec<u8>),
    /// A directory on the way to other points: the host's if there is one, else an empty one.
    Way,
}

#[inline]
pub(super) fn tree() -> &'static Tree {
    static TREE: OnceBox<Tree> = OnceBox::new();
    TREE.get_or_init(|| Box::new(Tree::new(host::config())))
}

impl Tree {
    fn new(config: &Config) -> Self {
        let start = host::start();
        // The host's view shows what a vault is stored in, and not what it holds.
        let has_view = host::has(Capabilities::GUEST_VIEW) && config.vaults.is_empty();
        let view = has_view.then(|| metadata_of_stream(&start.view).ok()).flatten();
        let scaffold = MountKind::Host { writable: false, cached: true };
        let mut tree = Self {
            mounts: vec![Mount { id: 1, path: b"/".into(), kind: scaffold, root: None, in_view: view.is_some() }],
            points: vec![Point::new(b"/".into(), 0, 0)],
            view_device: view.map(|view| view.device),
            user: config.uid,
            group: config.gid,
            built: Timestamp { seconds: (host::now(Clock::Calendar) / SECOND) as i64, nanoseconds: 0 },
        };
        for (mount, root) in config.mounts.iter().zip(start.mounts.iter()) {
            let Some(kind) = crate::vaults::as_seen(&mount.path, &mount.kind) else { continue };
            let index = path::names(&mount.path).fold(0, |parent, name| tree.add_point(parent, name));
            let point = &mut tree.points[index];
            if let MountKind::Symlink(text) = &mount.kind {
                point.role = Role::Symlink(text.clone());
                continue;
            }
            let above = &tree.mounts[point.mount];
            let in_view = above.in_view && !above.is_own();
            if index == 0 {
                tree.mounts.clear();
            }
            (point.role, point.mount) = (Role::MountRoot, tree.mounts.len());
            let root = matches!(mount.kind, MountKind::Host { .. } | MountKind::Private { .. }).then_some(root);
            let root = crate::vaults::root(&mount.path).or(root);
            let id = point.mount as u32 + 1;
            tree.mounts.push(Mount { id, path: mount.path.clone(), kind, root, in_view });
        }
        tree
    }

    fn add_point(&mut self, parent: usize, name: &[u8]) -> usize {
        let next = self.points.len();
        let above = &mut self.points[parent];
        let index = *above.children.entry(name.into()).or_insert(next);
        if index == next {
            let point = Point::new(path::join(&above.path, name), parent, above.mount);
            self.points.push(point);
        }
        index
    }

    pub fn root(&self) -> &Point {
        &self.points[0]
    }

    /// The last point on an absolute path, and whether the path ends there.
    pub fn deepest(&'static self, absolute: &[u8]) -> (&'static Point, bool) {
        let mut point = self.root();
        for name in path::names(absolute) {
            let Some(child) = point.child(name) else { return (point, false) };
            point = child;
        }
        (point, true)
    }

    /// The point of `mount` that is this directory of the host's, if one is.
    pub fn point_at(&'static self, mount: &Mount, identity: (u64, u64)) -> Option<&'static Location> {
        let candidates = self.points.iter().filter(|point| point.mount().id == mount.id);
        candidates.filter_map(|point| point.location().ok()).find(|location| location.identity() == identity)
    }
}

impl Point {
    fn new(path: Vec<u8>, parent: usize, mount: usize) -> Self {
        Self { path, parent, children: BTreeMap::new(), mount, role: Role::Way, location: OnceBox::new() }
    }

    pub fn mount(&self) -> &'static Mount {
        &tree().mounts[self.mount]
    }

    pub fn is_mount_root(&self) -> bool {
        matches!(self.role, Role::MountRoot) || self.path == b"/"
    }

    pub fn parent(&self) -> &'static Point {
        &tree().points[self.parent]
    }

    pub fn child(&self, name: &[u8]) -> Option<&'static Point> {
        self.children.get(name).map(|index| &tree().points[*index])
    }

    pub fn children(&self) -> impl Iterator<Item = (&[u8], &'static Point)> {
        self.children.iter().map(|(name, index)| (name.as_slice(), &tree().points[*index]))
    }

    /// The file that is there. The host is asked once, when it is first needed.
    #[inline]
    pub fn location(&'static self) -> Result<&'static Location> {
        self.location.get_or_try_init(|| self.find().map(Box::new))
    }

    fn find(&'static self) -> Result<Location> {
        let mount = self.mount();
        let file: Arc<dyn Synthetic> = match (&self.role, mount.root, &mount.kind) {
            (Role::Symlink(text), ..) => Arc::new(Symlink(text.clone())),
            (Role::MountRoot, Some(root), _) => return Ok(Location::at_point(self, HostNode::root(mount, root)?)),
            (Role::MountRoot, _, MountKind::Dev) => dev::root(),
            (Role::MountRoot, _, MountKind::Proc) => proc::root(),
            (Role::MountRoot, _, MountKind::Sys) => sys::root(),
            (Role::MountRoot, _, &MountKind::Device { writable, number }) => {
                let mount = host::config().mounts.iter().take_while(|other| other.path != self.path).count() as u32;
                Arc::new(crate::io::device::DeviceNode { mount, writable, number })
            }
            (Role::MountRoot, ..) => Arc::new(EmptyDirectory),
            (Role::Way, ..) => match self.directory_of_host() {
                Some(directory) => return Ok(Location::at_point(self, directory)),
                None => Arc::new(EmptyDirectory),
            },
        };
        Ok(Location::at_point(self, SyntheticNode::new(file, mount.own_device(), &self.path)))
    }

    fn directory_of_host(&self) -> Option<HostNode> {
        self.mount().root?;
        let name = path::split_last(&self.path).1;
        let node = self.parent().location().ok()?.host()?.open_child(name).ok()?;
        (node.seen.kind == FileKind::Directory).then_some(node)
    }
}
