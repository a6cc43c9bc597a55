//! Inodes, as items of the store. A key is an inode's number, a kind, and a name or an offset, so all of a file lies
//! together. No number is given twice.

mod data;
mod names;

use crate::format::{Head, Root, Versions};
use crate::journal::Transaction;
use crate::seal::Key;
use crate::store::Store;
use crate::{Disk, Error, Result};
use alloc::vec::Vec;
use pal_abi::Error::{BufferTooSmall, Exists, NoAttribute, NoSpace, NotFound};
use pal_abi::{Existing, FileKind, NewTime, Timestamp};
use serde::{Deserialize, Serialize};

pub use names::New;

/// The inode of the top directory.
pub const ROOT: u64 = 1;
/// The longest file.
pub const MAX_SIZE: u64 = 1 << 60;
/// The items of inode 0 are the vault's own: the next number, and an entry for each file that has no name.
const OWN: u64 = 0;
const MAX_NAME: usize = 255;
const MAX_XATTR: usize = 4096;
const MAX_XATTRS: usize = 255;

#[derive(Clone, Copy)]
enum Kind {
    Inode = 0,
    /// Of a directory, by name: an inode's number and its kind.
    Entry = 1,
    /// By offset: a pointer.
    Extent = 2,
    Xattr = 3,
    LinkText = 4,
}

const KEY_PREFIX: usize = size_of::<u64>() + 1;

fn key(inode: u64, kind: Kind, rest: &[u8]) -> Vec<u8> {
    [&inode.to_be_bytes()[..], &[kind as u8], rest].concat()
}

/// The key after all those of this kind.
fn key_after(inode: u64, kind: Kind) -> Vec<u8> {
    [&inode.to_be_bytes()[..], &[kind as u8 + 1]].concat()
}

fn number(bytes: &[u8]) -> Result<u64> {
    bytes.first_chunk().copied().map(u64::from_be_bytes).ok_or(Error::Damaged)
}

/// The kinds of file, as they are stored.
const KINDS: [FileKind; 5] =
    [FileKind::Regular, FileKind::Directory, FileKind::Symlink, FileKind::Socket, FileKind::Fifo];

/// Seconds and nanoseconds.
type Time = (i64, u32);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Inode {
    kind: u8,
    pub permissions: u32,
    pub links: u32,
    pub size: u64,
    /// The bytes of its data's blocks.
    pub stored: u64,
    /// The directory in which it last got a name.
    pub parent: u64,
    accessed: Time,
    modified: Time,
    changed: Time,
    born: Time,
}

impl Inode {
    pub fn kind(&self) -> FileKind {
        KINDS.get(usize::from(self.kind)).copied().unwrap_or_default()
    }

    fn is_directory(&self) -> bool {
        self.kind() == FileKind::Directory
    }

    /// When it was accessed, modified, changed and born.
    pub fn times(&self) -> [Timestamp; 4] {
        [self.accessed, self.modified, self.changed, self.born]
            .map(|(seconds, nanoseconds)| Timestamp { seconds, nanoseconds })
    }
}

/// The inodes, as a transaction sees them: with its own changes.
struct Work<'a, D> {
    store: &'a mut Store<D>,
    change: &'a mut Transaction,
    now: Time,
}

fn inode_of(value: Option<&[u8]>) -> Result<Inode> {
    postcard::from_bytes(value.ok_or(NotFound)?).map_err(|_| Error::Damaged)
}

impl<D: Disk> Work<'_, D> {
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.change.edits.get(key).cloned().map_or_else(|| self.store.get(key), Ok)
    }

    fn inode(&mut self, number: u64) -> Result<Inode> {
        inode_of(self.get(&key(number, Kind::Inode, &[]))?.as_deref())
    }

    fn put_inode(&mut self, number: u64, inode: Inode) {
        let value = postcard::to_allocvec(&Inode { changed: self.now, ..inode }).expect("a vector has room");
        self.change.put(key(number, Kind::Inode, &[]), value);
    }

    fn update(&mut self, number: u64, edit: impl FnOnce(&mut Inode)) -> Result<Inode> {
        let mut inode = self.inode(number)?;
        edit(&mut inode);
        self.put_inode(number, inode);
        Ok(inode)
    }
}

pub struct Vault<D> {
    pub(crate) store: Store<D>,
    buffers: data::Buffers,
}

impl<D: Disk> Vault<D> {
    pub(crate) fn of(store: Store<D>) -> Self {
        Self { store, buffers: Default::default() }
    }

    pub(crate) fn with_root(mut self) -> Result<Self> {
        self.work(|work| work.new_inode(FileKind::Directory, 0o755, ROOT)).map(|_| self)
    }

    /// Makes an empty vault on an empty disk, and closes it.
    pub fn create(disk: D, key: &Key, journal_blocks: u32) -> Result<Self> {
        Self::create_for(Versions::default(), disk, key, journal_blocks)
    }

    /// The same, with a key that was derived for `versions`.
    pub fn create_for(versions: Versions, disk: D, key: &Key, journal_blocks: u32) -> Result<Self> {
        let mut vault = Self::of(Store::create(versions, disk, key, journal_blocks)?).with_root()?;
        vault.close().map(|_| vault)
    }

    /// Finds the newest state that is whole, and writes nothing. Nobody else may be changing the file.
    pub fn open(disk: D, key: &Key) -> Result<Self> {
        let mut vault = Self::attach(disk, key)?;
        vault.store.recover().map(|()| vault)
    }

    /// For a vault that another has opened. It is of no use before it has followed that one.
    pub fn attach(disk: D, key: &Key) -> Result<Self> {
        Store::attach(disk, key).map(Self::of)
    }

    pub fn disk(&self) -> &D {
        &self.store.blocks.disk
    }

    pub fn head(&self) -> &Head {
        self.store.head()
    }

    pub fn follow(&mut self, head: &Head) -> Result<()> {
        self.store.follow(head)
    }

    /// Must be called in a copy of the process, before the copy changes anything.
    pub fn end_session(&mut self) {
        self.store.blocks.sealer.end_session();
    }

    /// Returns once every change so far would survive a power cut. If the disk's flush fails, so does every later change.
    pub fn flush(&mut self) -> Result<()> {
        self.store.flush()
    }

    /// Frees the files that have no name, puts all under the root, and gives that. It can go on being used.
    pub fn close(&mut self) -> Result<Root> {
        self.nameless()?.into_iter().try_for_each(|inode| self.free(inode))?;
        if !self.store.is_closed() {
            self.store.checkpoint(true)?;
        }
        // A root that is pinned must not be lost to a power cut.
        self.store.flush().map(|()| self.store.root())
    }

    /// Its root, unless it has changed since it was closed.
    pub fn root(&self) -> Option<Root> {
        self.store.is_closed().then(|| self.store.root())
    }

    /// Whether it was closed with this root, and has been closed at most once since.
    pub fn descends_from(&self, root: &Root) -> bool {
        self.store.descends_from(root)
    }

    pub fn spare_bytes(&mut self) -> Result<u64> {
        self.store.spare_bytes()
    }

    fn work<T>(&mut self, body: impl FnMut(&mut Work<'_, D>) -> Result<T>) -> Result<T> {
        work_on(&mut self.store, body)
    }

    pub fn inode(&mut self, number: u64) -> Result<Inode> {
        inode_of(self.store.get(&key(number, Kind::Inode, &[]))?.as_deref())
    }

    pub fn set_permissions(&mut self, number: u64, permissions: u32) -> Result<()> {
        self.work(|work| work.update(number, |inode| inode.permissions = permissions & 0o1777).map(drop))
    }

    pub fn set_times(&mut self, number: u64, accessed: NewTime, modified: NewTime) -> Result<()> {
        self.work(|work| {
            let now = work.now;
            let time = |new, old| match new {
                NewTime::Keep => old,
                NewTime::Now => now,
                NewTime::At(time) => (time.seconds, time.nanoseconds),
            };
            let edit = |inode: &mut Inode| {
                (inode.accessed, inode.modified) = (time(accessed, inode.accessed), time(modified, inode.modified));
            };
            work.update(number, edit).map(drop)
        })
    }

    pub fn xattr(&mut self, inode: u64, name: &[u8]) -> Result<Vec<u8>> {
        Ok(self.store.get(&key(inode, Kind::Xattr, name))?.ok_or(NoAttribute)?)
    }

    pub fn xattr_names(&mut self, inode: u64) -> Result<Vec<Vec<u8>>> {
        let items = self.store.scan(&key(inode, Kind::Xattr, &[]), &key_after(inode, Kind::Xattr), MAX_XATTRS)?;
        Ok(items.into_iter().map(|(key, _)| key[KEY_PREFIX..].into()).collect())
    }

    /// `None` removes it.
    pub fn set_xattr(&mut self, inode: u64, name: &[u8], value: Option<&[u8]>, existing: Existing) -> Result<()> {
        let names = self.xattr_names(inode)?;
        match (names.iter().any(|other| other == name), existing) {
            _ if name.len() > MAX_NAME => Err(BufferTooSmall.into()),
            (true, Existing::Refuse) => Err(Exists.into()),
            (false, Existing::Require) => Err(NoAttribute.into()),
            (false, _) if names.len() == MAX_XATTRS => Err(NoSpace.into()),
            _ if value.is_some_and(|value| value.len() > MAX_XATTR) => Err(NoSpace.into()),
            _ => self.work(|work| {
                work.change.edits.insert(key(inode, Kind::Xattr, name), value.map(Vec::from));
                work.update(inode, |_| ()).map(drop)
            }),
        }
    }
}

fn work_on<D: Disk, T>(store: &mut Store<D>, mut body: impl FnMut(&mut Work<'_, D>) -> Result<T>) -> Result<T> {
    let now = store.blocks.disk.now();
    store.change(|store, change| body(&mut Work { store, change, now: (now.seconds, now.nanoseconds) }))
}
