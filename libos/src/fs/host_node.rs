//! Files of the host's: finding them, and reaching them again.

use super::listing::{self, Entry};
use super::node::{Link, Node};
use super::tree::tree;
use super::{Location, Mount, cache, host_file, ownership, path, widening};
use crate::errno::{Errno, Result};
use crate::file::{File, OpenFlags};
use crate::guest::PATH_MAX;
use crate::host::{self, pal};
use crate::task::Task;
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Deref;
use once_cell::race::OnceBox;
use pal_abi::{Access, Create, FileKind, FileOpen, Handle, Metadata, Place, Query, Resolve, StreamMode, Uri};

/// A handle that several nodes and open files use.
#[derive(Clone)]
pub(super) enum Stream {
    Lasting(&'static Handle),
    Counted(Arc<Handle>),
}

impl Deref for Stream {
    type Target = Handle;

    #[inline]
    fn deref(&self) -> &Handle {
        match self {
            Self::Lasting(handle) => handle,
            Self::Counted(handle) => handle,
        }
    }
}

impl From<Handle> for Stream {
    fn from(handle: Handle) -> Self {
        Self::Counted(Arc::new(handle))
    }
}

/// How names are looked up in a directory.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) enum Regime {
    /// Nothing in it changes, so the host is asked once.
    Cached,
    /// The host's view is the guest's, so it can take whole paths.
    Viewed,
    /// The host takes one name at a time, and knows nothing of mounts.
    Walked,
}

enum Reach {
    Open(Stream),
    /// A path from a directory. It costs no handle, but unless it is cached it is good only for the present call.
    Route(Stream, Vec<u8>),
}

pub(super) struct HostNode {
    reach: Reach,
    /// What the host said when the file was found.
    pub seen: Metadata,
    pub regime: Regime,
    link_text: OnceBox<Vec<u8>>,
}

/// What the host says of a stream.
pub fn metadata_of_stream(stream: &Handle) -> Result<Metadata> {
    let mut metadata = Metadata::default();
    host::query(stream, Query::Metadata(&mut metadata))?;
    Ok(metadata)
}

#[inline(always)]
pub(super) fn metadata_at(place: &Place<'_>) -> Result<Metadata> {
    let mut metadata = Metadata::default();
    pal().stream_attr_query(place, Query::Metadata(&mut metadata))?;
    Ok(metadata)
}

pub(super) fn link_text_at(place: &Place<'_>) -> Result<Vec<u8>> {
    let mut text = [0; PATH_MAX];
    let len = pal().stream_attr_query(place, Query::LinkTarget(text.as_mut_slice().into()))?;
    Ok(text.get(..len as usize).ok_or(Errno::ENAMETOOLONG)?.into())
}

/// The place that means `stream` itself.
pub(super) fn itself(stream: &Handle) -> Place<'_> {
    Place { base: stream, path: b"".as_slice().into(), resolve: Resolve::Plain }
}

/// A request to open a file that exists, with no options.
pub(super) fn request(place: Place<'_>, access: Access) -> FileOpen<'_> {
    FileOpen { place, access, mode: StreamMode::empty(), flags: pal_abi::OpenFlags::empty(), create: Create::No }
}

pub(super) fn locate(place: Place<'_>) -> Result<Handle> {
    host::open(&Uri::File(request(place, Access::Locate)))
}

/// Whether the host found a mere stand-in for one of the libOS's own files.
#[inline]
pub(super) fn is_stand_in(metadata: &Metadata) -> bool {
    tree().view_device == Some(metadata.device)
}

impl HostNode {
    pub fn new(stream: Stream, seen: Metadata, regime: Regime) -> Self {
        Self { reach: Reach::Open(stream), seen, regime, link_text: OnceBox::new() }
    }

    pub fn from_handle(handle: Handle, regime: Regime) -> Result<Self> {
        let seen = metadata_of_stream(&handle)?;
        Ok(Self::new(handle.into(), seen, regime))
    }

    pub fn root(mount: &Mount, root: &'static Handle) -> Result<Self> {
        let regime = match mount.in_view {
            _ if mount.is_cached() => Regime::Cached,
            true => Regime::Viewed,
            false => Regime::Walked,
        };
        Ok(Self::new(Stream::Lasting(root), metadata_of_stream(root)?, regime))
    }

    /// The place of `path` from `base`, with a last link not followed.
    pub fn place_from<'a>(&self, base: &'a Handle, path: &'a [u8]) -> Place<'a> {
        let resolve = if self.regime == Regime::Viewed { Resolve::View } else { Resolve::Plain };
        Place { base, path: path.into(), resolve }
    }

    pub fn place(&self) -> Place<'_> {
        match &self.reach {
            Reach::Open(stream) => itself(stream),
            Reach::Route(base, path) => self.place_from(base, path),
        }
    }

    /// The handle that it holds, if it holds one.
    #[inline]
    pub fn held(&self) -> Option<&Stream> {
        if let Reach::Open(stream) = &self.reach { Some(stream) } else { None }
    }

    /// A handle that is good for attributes, and as the base of a place.
    pub fn stream(&self) -> Result<Stream> {
        self.held().cloned().map_or_else(|| locate(self.place()).map(Stream::from), Ok)
    }

    pub fn pinned(&self) -> Result<Self> {
        Self::from_handle(self.insist(|| locate(self.place()))?, self.regime)
    }

    /// Whether it holds a handle, and no open file does its reads and writes through that.
    pub fn only_locates(&self) -> bool {
        let mut access = Access::Read;
        let mut ask = |stream| host::query(stream, Query::Mode(&mut access, &mut StreamMode::empty()));
        self.held().is_some_and(|stream| ask(stream).is_ok()) && access == Access::Locate
    }

    /// Of a directory: the device and inode of the file at `relative`, if only directories lead there.
    pub fn identity_at(&self, relative: &[u8]) -> Option<(u64, u64)> {
        let mut found = None;
        for name in path::names(relative) {
            let directory = Some(found.as_ref().unwrap_or(self)).filter(|node| node.kind() == FileKind::Directory)?;
            found = Some(directory.find_child(name).ok()?);
        }
        Some(found.as_ref().unwrap_or(self).identity())
    }

    /// The file as the host sees it now.
    pub fn host_metadata(&self) -> Result<Metadata> {
        match self.held() {
            Some(stream) if self.regime != Regime::Cached => metadata_of_stream(stream),
            _ => Ok(self.seen),
        }
    }

    pub fn is_ours(&self) -> bool {
        self.seen.user == host::start().host_user
    }

    /// Makes a call that the guest's user is entitled to, whatever this file's mode is on the host.
    pub fn insist<T>(&self, call: impl FnMut() -> Result<T>) -> Result<T> {
        widening::insist(&[self], call)
    }

    /// Of a directory: its entry `name`, or `..`, with a handle of its own.
    pub fn open_child(&self, name: &[u8]) -> Result<Self> {
        let directory = self.stream()?;
        Self::from_handle(self.insist(|| locate(self.place_from(&directory, name)))?, self.regime)
    }

    /// Of a directory: its entry `name`, found with one call.
    fn find_child(&self, name: &[u8]) -> Result<Self> {
        let (base, path) = match &self.reach {
            Reach::Route(base, path) if path.len() + name.len() < PATH_MAX - 1 => {
                (base.clone(), [path.as_slice(), b"/", name].concat())
            }
            _ => (self.stream()?, name.into()),
        };
        match metadata_at(&self.place_from(&base, &path)) {
            Ok(seen) => {
                Ok(Self { reach: Reach::Route(base, path), seen, regime: self.regime, link_text: OnceBox::new() })
            }
            Err(Errno::EACCES) if self.regime != Regime::Cached => self.open_child(name),
            Err(errno) => Err(errno),
        }
    }

    pub fn cached_child(&self, here: &Location, name: &[u8]) -> Result<Location> {
        let path = here.path_of(name);
        cache::entry(&path, || Ok(here.fixed_child(path.clone(), self.find_child(name)?)))
    }

    /// Of a loose directory: the one above.
    pub fn parent(&self, here: &Location) -> Result<Location> {
        let parent = self.open_child(b"..")?;
        if self.regime == Regime::Viewed {
            if is_stand_in(&parent.seen) {
                return here.point_relative(b"..");
            }
        } else if let Some(point) = tree().point_at(here.mount(), parent.identity()) {
            return Ok(point.clone());
        }
        Ok(here.loose_relative(b"..", parent))
    }
}

impl Node for HostNode {
    fn kind(&self) -> FileKind {
        self.seen.kind
    }

    fn identity(&self) -> (u64, u64) {
        (self.seen.device, self.seen.inode)
    }

    fn metadata(&self, _task: &Task) -> Result<Metadata> {
        match self.regime {
            Regime::Cached => Ok(ownership::with_guest_ids(self.seen)),
            _ => self.host_metadata().map(ownership::as_seen_by_guest),
        }
    }

    fn lookup(&self, _task: &Task, here: &Location, name: &[u8]) -> Result<Location> {
        if self.regime == Regime::Cached {
            return self.cached_child(here, name);
        }
        match self.find_child(name) {
            Ok(child) if !is_stand_in(&child.seen) => Ok(here.loose_relative(name, child)),
            Ok(_) | Err(Errno::ELOOP) => here.point_relative(name),
            Err(errno) => Err(errno),
        }
    }

    fn list(&self, _task: &Task, _here: &Location) -> Result<Vec<Entry>> {
        listing::read_all(&self.insist(|| host::open(&Uri::File(request(self.place(), Access::Read))))?)
    }

    fn link(&self, _task: &Task) -> Result<Link> {
        Ok(Link::Text(self.link_text.get_or_try_init(|| link_text_at(&self.place()).map(Box::new))?.clone()))
    }

    fn open(&self, task: &Task, here: &Location, flags: OpenFlags) -> Result<Arc<File>> {
        host_file::open(task, self, here, flags)
    }

    fn host(&self) -> Option<&HostNode> {
        Some(self)
    }
}
