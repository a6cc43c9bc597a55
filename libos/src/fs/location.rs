//! A file together with where it is in the tree.

use super::host_node::{HostNode, Regime};
use super::mount::NOWHERE;
use super::node::Node;
use super::tree::{Point, tree};
use super::{Mount, path};
use crate::errno::{Errno, Result, ensure};
use crate::guest::PATH_MAX;
use crate::host;
use crate::task::Task;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use once_cell::race::OnceRef;
use pal_abi::{FileKind, Metadata, Place, Query, Resolve};

#[derive(Clone)]
pub struct Location(Arc<Site<dyn Node>>);

struct Site<N: ?Sized> {
    /// From the sandbox's root. For a loose file, only the path by which it was found.
    path: Vec<u8>,
    standing: Standing,
    /// When the host resolves a path it doesn't say which mount it ended in, so that is found out on demand.
    mount: OnceRef<'static, Mount>,
    node: N,
}

enum Standing {
    Point(&'static Point),
    /// It stays in this directory for good.
    Fixed(Location),
    /// It can be renamed or unlinked at any moment, so only the host knows where it is.
    Loose,
}

impl Location {
    fn new(path: Vec<u8>, standing: Standing, mount: Option<&'static Mount>, node: impl Node) -> Self {
        let known = OnceRef::new();
        if let Some(mount) = mount {
            let _ = known.set(mount);
        }
        Self(Arc::new(Site { path, standing, mount: known, node }))
    }

    pub(super) fn at_point(point: &'static Point, node: impl Node) -> Self {
        Self::new(point.path.clone(), Standing::Point(point), Some(point.mount()), node)
    }

    /// A file of the host's, last seen at `path`.
    pub(super) fn loose(mut path: Vec<u8>, mount: Option<&'static Mount>, node: HostNode) -> Self {
        path.truncate(PATH_MAX);
        Self::new(path, Standing::Loose, mount, node)
    }

    /// An entry of this directory that will never move.
    pub(super) fn fixed_child(&self, path: Vec<u8>, node: impl Node) -> Self {
        Self::new(path, Standing::Fixed(self.clone()), self.known_mount(), node)
    }

    /// A file of the host's that was found at `relative` from here.
    pub(super) fn loose_relative(&self, relative: &[u8], node: HostNode) -> Self {
        let mount = self.known_mount().filter(|_| node.regime != Regime::Viewed);
        Self::loose(self.path_of(relative), mount, node)
    }

    /// The same loose file, reached through `node` from now on.
    pub(super) fn through(&self, node: HostNode) -> Self {
        Self::loose(self.0.path.clone(), self.known_mount(), node)
    }

    /// The same file in a form that can be kept: it follows the inode, and shares no stream with an open file.
    pub(super) fn pinned(&self) -> Result<Self> {
        match self.loose_node() {
            Some(node) if !node.only_locates() => Ok(self.through(node.pinned()?)),
            _ => Ok(self.clone()),
        }
    }

    pub(super) fn node(&self) -> &dyn Node {
        &self.0.node
    }

    pub(super) fn host(&self) -> Option<&HostNode> {
        self.0.node.host()
    }

    pub(super) fn loose_node(&self) -> Option<&HostNode> {
        self.host().filter(|_| matches!(self.0.standing, Standing::Loose))
    }

    /// What to give the host to open the file.
    pub(super) fn place(&self) -> Result<Place<'_>> {
        let node = self.host().ok_or(Errno::EIO)?;
        Ok(match self.point() {
            // A file that is a mount of its own. A host may be much slower to reopen its handle than to follow its path.
            Some(point) if point.mount().in_view && !self.is_directory() => Place {
                base: &host::start().view,
                path: path::skip_slashes(&point.path).into(),
                resolve: Resolve::View,
            },
            _ => node.place(),
        })
    }

    /// A handle that shows the host which file it is, if it is one of the host's.
    pub fn host_handle(&self) -> Result<Option<pal_abi::Handle>> {
        self.host().map(|node| super::host_node::locate(node.place())).transpose()
    }

    /// Opens a file that the host stores and that never changes, to be read by the libOS itself.
    pub fn open_if_cached(&self) -> Result<pal_abi::Handle> {
        ensure!(self.host().is_some_and(|node| node.regime == Regime::Cached) && !self.is_in_vault(), ENXIO);
        host::open(&pal_abi::Uri::File(super::host_node::request(self.place()?, pal_abi::Access::Read)))
    }

    /// Whether the libOS decrypts or verifies it, and the host knows nothing of it.
    pub(super) fn is_in_vault(&self) -> bool {
        self.host().is_some_and(|node| crate::vaults::is_ours(node.place().base))
    }

    pub(super) fn point(&self) -> Option<&'static Point> {
        if let Standing::Point(point) = self.0.standing { Some(point) } else { None }
    }

    pub fn kind(&self) -> FileKind {
        self.0.node.kind()
    }

    pub fn is_directory(&self) -> bool {
        self.kind() == FileKind::Directory
    }

    /// Its device and inode.
    pub fn identity(&self) -> (u64, u64) {
        self.0.node.identity()
    }

    pub fn metadata(&self, task: &Task) -> Result<Metadata> {
        self.0.node.metadata(task)
    }

    /// Of a directory: whether anyone may search it, and will find the same for as long as the sandbox runs.
    pub(super) fn is_constant(&self) -> bool {
        match self.host() {
            Some(node) => node.regime == Regime::Cached && node.seen.permissions & 0o111 == 0o111,
            None => self.known_mount().is_some_and(Mount::is_scaffold),
        }
    }

    pub(super) fn known_mount(&self) -> Option<&'static Mount> {
        self.0.mount.get()
    }

    pub fn mount(&self) -> &'static Mount {
        self.0.mount.get_or_init(|| tree().deepest(&self.best_path()).0.mount())
    }

    pub fn is_mount_root(&self) -> bool {
        // A file that the host found by itself isn't known as a point.
        let point = self
            .point()
            .or_else(|| Some(tree().deepest(&self.absolute_path().ok()?)).filter(|found| found.1).map(|found| found.0));
        point.is_some_and(Point::is_mount_root)
    }

    /// Of a directory: the entry with this name, which isn't `.` or `..`. A mount there is entered.
    pub(super) fn child(&self, task: &Task, name: &[u8]) -> Result<Self> {
        ensure!(name.len() <= path::NAME_MAX, ENAMETOOLONG);
        match self.point().and_then(|point| point.child(name)) {
            Some(point) => point.location().cloned(),
            None => self.0.node.lookup(task, self, name),
        }
    }

    /// Of a directory: the one above.
    pub(super) fn parent(&self) -> Result<Self> {
        match &self.0.standing {
            Standing::Point(point) => point.parent().location().cloned(),
            Standing::Fixed(parent) => Ok(parent.clone()),
            Standing::Loose => self.host().ok_or(Errno::ENOENT)?.parent(self),
        }
    }

    /// The point at `relative` from here. The host's view has only stand-ins for most points.
    pub(super) fn point_relative(&self, relative: &[u8]) -> Result<Self> {
        let (point, exact) = tree().deepest(&path::join(&self.absolute_path()?, relative));
        ensure!(exact, ENOENT);
        point.location().cloned()
    }

    /// The path from the sandbox's root at which it was last seen.
    pub(super) fn last_path(&self) -> &[u8] {
        &self.0.path
    }

    pub(super) fn path_of(&self, relative: &[u8]) -> Vec<u8> {
        path::join(&self.0.path, relative)
    }

    /// Its present path from the sandbox's root, or `ENOENT` if it has none.
    pub(super) fn absolute_path(&self) -> Result<Vec<u8>> {
        let Some(node) = self.loose_node() else { return Ok(self.0.path.clone()) };
        let (top, top_path) = match self.known_mount() {
            Some(mount) if node.regime != Regime::Viewed => (mount.root.ok_or(Errno::ENOENT)?, &*mount.path),
            _ => (&host::start().view, &b"/"[..]),
        };
        if self.is_at_last_path() {
            return Ok(self.0.path.clone());
        }
        let mut rest = vec![0; PATH_MAX];
        let found = host::query(&*node.stream()?, Query::PathFrom(top, rest.as_mut_slice().into()));
        let len = found.map_err(|errno| if errno == Errno::ERANGE { Errno::ENAMETOOLONG } else { errno })?;
        Ok(path::join(top_path, rest.get(..len as usize).ok_or(Errno::ENAMETOOLONG)?))
    }

    /// Whether its last path still leads to it, through no link. That is usual, and quicker to check than to have the
    /// host find the path.
    fn is_at_last_path(&self) -> bool {
        let point = tree().deepest(&self.0.path).0;
        let top = point.location().ok().and_then(Location::host);
        top.and_then(|top| top.identity_at(&self.0.path[point.path.len()..])) == Some(self.identity())
    }

    pub(super) fn best_path(&self) -> Vec<u8> {
        self.absolute_path().unwrap_or_else(|_| self.0.path.clone())
    }

    /// Its present path from the task's root, or `ENOENT` if it has none.
    pub fn path(&self, task: &Task) -> Result<Vec<u8>> {
        let absolute = self.absolute_path()?;
        let Some(root) = task.fs.changed_root() else { return Ok(absolute) };
        path::beneath(&absolute, &root.absolute_path()?).map(Vec::from).ok_or(Errno::ENOENT)
    }

    /// Its path as `/proc` shows it.
    pub fn describe(&self, task: &Task) -> Vec<u8> {
        let path = self.path(task).or_else(|_| self.absolute_path());
        path.unwrap_or_else(|_| [self.last_path(), b" (deleted)"].concat())
    }

    pub fn is_nowhere(&self) -> bool {
        self.known_mount().is_some_and(|mount| mount.id == NOWHERE.id)
    }

    /// A file that was never in the tree, and is described as if it had been at `label`.
    pub(super) fn nowhere(label: Vec<u8>, node: HostNode) -> Self {
        Self::loose(label, Some(&NOWHERE), node)
    }
}
