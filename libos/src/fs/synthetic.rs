//! Files that the libOS makes up: `/proc`, `/sys`, `/dev`, and the directories that only lead to mounts.

use super::listing::{Entry, Listing};
use super::node::Node;
use super::tree::tree;
use super::{Link, Location, cursor, path};
use crate::errno::{Errno, Result, ensure};
use crate::file::{File, FileOps, Io, OpenFlags};
use crate::guest::{Sinks, Sources};
use crate::sync::Mutex;
use crate::task::Task;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use pal_abi::{FileKind, Metadata, PAGE_SIZE, Position, Sink, Source, Whence};

/// A made-up file, directory or link. It need only answer what suits its kind. Permissions are checked for it, and
/// its inode number comes from its path.
pub trait Synthetic: Send + Sync + 'static {
    fn kind(&self) -> FileKind;

    fn permissions(&self) -> u32 {
        match self.kind() {
            FileKind::Directory => 0o555,
            FileKind::Symlink => 0o777,
            FileKind::CharDevice => 0o666,
            _ => 0o444,
        }
    }

    /// Its user and group.
    fn owner(&self, _task: &Task) -> (u32, u32) {
        (0, 0)
    }

    /// Of a device: its major and minor numbers.
    fn device_number(&self) -> (u32, u32) {
        (0, 0)
    }

    /// Of a directory: the entry with this name, which is never `.` or `..`.
    fn lookup(&self, _task: &Task, _name: &[u8]) -> Result<Arc<dyn Synthetic>> {
        Err(Errno::ENOENT)
    }

    /// Of a directory: its entries, without `.` and `..`.
    fn list(&self, _task: &Task) -> Result<Vec<(Vec<u8>, FileKind)>> {
        Ok(Vec::new())
    }

    /// Of a link: where it leads.
    fn link(&self, _task: &Task) -> Result<Link> {
        Err(Errno::EINVAL)
    }

    /// Of a regular file: all that it holds. It is asked again at each read from the start.
    fn contents(&self, _task: &Task) -> Result<Vec<u8>> {
        Err(Errno::EINVAL)
    }

    /// Of a regular file: takes one write, of at most a page.
    fn store(&self, _task: &Task, _bytes: &[u8]) -> Result<()> {
        Err(Errno::EINVAL)
    }

    /// Opens a device, or another file that is more than its contents.
    fn open(&self, _task: &Task, _here: &Location, _flags: OpenFlags) -> Result<Option<Arc<File>>> {
        Ok(None)
    }
}

/// A directory with nothing of its own in it.
pub struct EmptyDirectory;

impl Synthetic for EmptyDirectory {
    fn kind(&self) -> FileKind {
        FileKind::Directory
    }

    fn permissions(&self) -> u32 {
        0o755
    }
}

/// A symbolic link with this text.
pub struct Symlink(pub Vec<u8>);

impl Synthetic for Symlink {
    fn kind(&self) -> FileKind {
        FileKind::Symlink
    }

    fn link(&self, _task: &Task) -> Result<Link> {
        Ok(Link::Text(self.0.clone()))
    }
}

/// The same in every picoprocess, and never 0, which would mean an unused entry.
fn inode_of(path: &[u8]) -> u64 {
    path::hash(path) >> 16 | 1 << 48
}

pub(super) struct SyntheticNode {
    origin: Origin,
    kind: FileKind,
    device: u64,
    inode: u64,
}

enum Origin {
    Found(Arc<dyn Synthetic>),
    /// It came from another picoprocess, and is looked up by this name in this directory whenever it is needed.
    Restored(Location, Vec<u8>),
}

impl SyntheticNode {
    pub fn new(file: Arc<dyn Synthetic>, device: u64, path: &[u8]) -> Self {
        Self { kind: file.kind(), origin: Origin::Found(file), device, inode: inode_of(path) }
    }

    pub fn restored(directory: &Location, kind: FileKind, path: &[u8]) -> Self {
        let origin = Origin::Restored(directory.clone(), path::split_last(path).1.into());
        Self { origin, kind, device: directory.identity().0, inode: inode_of(path) }
    }

    fn file(&self, task: &Task) -> Result<Arc<dyn Synthetic>> {
        match &self.origin {
            Origin::Found(file) => Ok(file.clone()),
            Origin::Restored(directory, name) => file_at(task, Some(directory))?.lookup(task, name),
        }
    }
}

fn file_at(task: &Task, location: Option<&Location>) -> Result<Arc<dyn Synthetic>> {
    location.and_then(|location| location.node().synthetic()).ok_or(Errno::EIO)?.file(task)
}

impl Node for SyntheticNode {
    fn kind(&self) -> FileKind {
        self.kind
    }

    fn identity(&self) -> (u64, u64) {
        (self.device, self.inode)
    }

    fn metadata(&self, task: &Task) -> Result<Metadata> {
        let file = self.file(task)?;
        let ((user, group), (major, minor)) = (file.owner(task), file.device_number());
        let size = match file.link(task) {
            Ok(Link::Text(text)) => text.len() as u64,
            Ok(Link::Magic(_)) => 64,
            Err(_) => 0,
        };
        let time = tree().built;
        Ok(Metadata {
            device: self.device,
            inode: self.inode,
            kind: self.kind,
            permissions: file.permissions(),
            // For a directory, 1 tells `find` that the number of subdirectories is unknown.
            links: 1,
            user,
            group,
            special: u64::from(major) << 32 | u64::from(minor),
            size,
            block_size: PAGE_SIZE as u32,
            accessed: time,
            modified: time,
            changed: time,
            ..Metadata::default()
        })
    }

    fn lookup(&self, task: &Task, here: &Location, name: &[u8]) -> Result<Location> {
        let path = here.path_of(name);
        let node = Self::new(self.file(task)?.lookup(task, name)?, self.device, &path);
        Ok(here.fixed_child(path, node))
    }

    fn link(&self, task: &Task) -> Result<Link> {
        self.file(task)?.link(task)
    }

    fn list(&self, task: &Task, here: &Location) -> Result<Vec<Entry>> {
        let entry =
            |(name, kind): (Vec<u8>, _)| Entry { inode: inode_of(&here.path_of(&name)), kind: kind as u8, name };
        Ok(self.file(task)?.list(task)?.into_iter().map(entry).collect())
    }

    fn open(&self, task: &Task, here: &Location, flags: OpenFlags) -> Result<Arc<File>> {
        let file = self.file(task)?;
        match file.open(task, here, flags)? {
            Some(opened) => Ok(opened),
            None if self.kind == FileKind::Directory => Ok(File::new(Listing::new(None), flags, Some(here.clone()))),
            None => {
                ensure!(!flags.can_write() || file.permissions() & 0o222 != 0, EACCES);
                Ok(File::new(Text::default(), flags, Some(here.clone())))
            }
        }
    }

    fn synthetic(&self) -> Option<&SyntheticNode> {
        Some(self)
    }
}

/// An open regular file. Reads past the start continue the same contents, so that no line is torn.
#[derive(Default)]
pub struct Text {
    pub(super) contents: Mutex<Option<Arc<Vec<u8>>>>,
    pub(super) offset: AtomicU64,
}

impl FileOps for Text {
    fn read(&self, io: Io<'_>, buffers: &[Sink<'_>]) -> Result<usize> {
        let offset = if let Position::At(offset) = io.position { offset } else { self.offset.load(Relaxed) };
        let earlier = self.contents.lock().clone();
        let contents = match earlier {
            Some(contents) if offset > 0 => contents,
            _ => Arc::new(file_at(io.task, io.file.location())?.contents(io.task)?),
        };
        let len = buffers.scatter(0, contents.get(offset as usize..).unwrap_or_default())?;
        *self.contents.lock() = Some(contents);
        if io.position == Position::Next {
            self.offset.store(offset + len as u64, Relaxed);
        }
        Ok(len)
    }

    fn write(&self, io: Io<'_>, buffers: &[Source<'_>]) -> Result<usize> {
        let mut bytes = vec![0; buffers.total().min(PAGE_SIZE)];
        buffers.gather(0, &mut bytes)?;
        file_at(io.task, io.file.location())?.store(io.task, &bytes).map(|()| bytes.len())
    }

    fn seek(&self, _task: &Task, whence: Whence, offset: i64) -> Result<u64> {
        cursor::moved(self.offset.load(Relaxed), whence, offset, || Ok(0))
            .inspect(|new| self.offset.store(*new, Relaxed))
    }

    fn metadata(&self, task: &Task, file: &File) -> Result<Metadata> {
        super::metadata_of(task, file)
    }
}
