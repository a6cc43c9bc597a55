//! A handle to a trusted file, directory or link.

use super::tree::{Lazy, Tree, blame};
use super::volume::{Volume, join, signed};
use crate::buffers::Sinks;
use crate::machine::sync::Mutex;
use crate::object::{self, Object};
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::*;
use serde::{Deserialize, Serialize};
use sgx_manifest::Link;
use trusted_files::{Body, CHUNK, Content, Entry, Fault, Reader, list};
use zerocopy::IntoBytes;

/// The first mount's device. The private directories have those below.
const FIRST_DEVICE: u64 = sgx_calls::ENCLAVE_MAJOR << 32 | 0x1_0000;
/// The most bytes of entries in one read.
const MAX_LISTING: usize = 32 << 10;

static OWNER: Mutex<(u32, u32)> = Mutex::new((UNKNOWN_ID, UNKNOWN_ID));

/// Says what the start record gives as the sandbox's user and group.
pub fn set_owner(user: u32, group: u32) {
    *OWNER.lock() = (user, group);
}

pub struct Node {
    pub(super) volume: Arc<Volume>,
    /// From the mount's root.
    pub(super) path: Vec<u8>,
    /// If it has been looked up.
    entry: Option<Entry>,
    pub(super) access: Access,
    pub(super) state: Mutex<State>,
    reader: Mutex<Option<Reader>>,
    host: Lazy,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct State {
    mode: StreamMode,
    /// In a directory: the number of entries passed, `.` and `..` being the first two.
    cursor: u64,
}

impl Node {
    pub fn new(volume: Arc<Volume>, path: Vec<u8>, entry: Option<Entry>, access: Access, state: State) -> Self {
        Self { volume, path, entry, access, state: Mutex::new(state), reader: Mutex::new(None), host: Lazy::new() }
    }

    pub fn root(volume: Arc<Volume>) -> Self {
        Self::new(volume, Vec::new(), None, Access::Locate, State::default())
    }

    pub fn into_handle(self) -> Handle {
        object::handle(Arc::new(self))
    }

    fn entry(&self) -> Result<Entry> {
        self.entry.clone().map_or_else(|| self.volume.descend(self.volume.root()?, &self.path), Ok)
    }

    /// What is at `path` from here, and its path from the root.
    fn find(&self, path: &[u8]) -> Result<(Vec<u8>, Entry)> {
        let entry = self.entry()?;
        if path == b".." && kind_of(&entry) == FileKind::Directory {
            let parent = &self.path[..self.path.iter().rposition(|&byte| byte == b'/').unwrap_or(0)];
            return Ok((parent.into(), self.volume.descend(self.volume.root()?, parent)?));
        }
        Ok((join(&self.path, path), self.volume.descend(entry, path)?))
    }

    fn read_file(&self, content: Content, offset: u64, sinks: &mut Sinks<'_>) -> Result<usize> {
        if let Some(text) = self.volume.text() {
            return sinks.fill(text.as_bytes().get(offset as usize..).unwrap_or_default());
        }
        let host = |offset, buffer: &mut [u8]| {
            let stream = self.host.get(|| self.volume.open(&self.path));
            stream.and_then(|stream| stream.read_at(offset, buffer)).map_err(|error| blame(error, Fault::File))
        };
        let (range, mut done, mut has_faulted) = (offset..offset.saturating_add(sinks.room() as u64), 0, false);
        let deliver = |bytes: &[u8]| {
            let filled = sinks.fill(bytes).unwrap_or(0);
            (done, has_faulted) = (done + filled, filled < bytes.len());
            !has_faulted
        };
        let outcome = self.reader.lock().get_or_insert_with(|| Reader::new(content)).read(&Tree, range, host, deliver);
        // A short count would pass for the file's end, so even what was genuine is given up.
        outcome.map_err(|fault| self.volume.explain(fault, &self.path))?;
        if has_faulted && done == 0 { Err(Error::BadAddress) } else { Ok(done) }
    }

    fn read_entries(&self, own: &Entry, page: Link, position: Position, sinks: &mut Sinks<'_>) -> Result<usize> {
        let first = if let Position::At(cursor) = position { cursor } else { self.state.lock().cursor };
        let (mut records, mut next, room) = (Vec::new(), first, sinks.room().min(MAX_LISTING));
        let mut add = |name: &[u8], entry: &Entry| {
            let (start, len) = (records.len(), (size_of::<EntryHeader>() + name.len() + 1).next_multiple_of(8));
            if start + len <= room {
                next += 1;
                let header = EntryHeader { inode: entry.inode, next, len: len as u16, kind: kind_of(entry) as u8 };
                records.extend(header.as_bytes().iter().chain(name));
                records.resize(start + len, 0);
            }
            start + len <= room
        };
        let has_all = (first > 0 || add(b".", own))
            && (first > 1 || add(b"..", &self.find(b"..")?.1))
            && signed(list(&Tree, page, first.saturating_sub(2), &mut |entry| add(&entry.name, entry)));
        if records.is_empty() && !has_all {
            return Err(Error::Invalid);
        }
        if sinks.fill(&records)? < records.len() {
            return Err(Error::BadAddress);
        }
        if position == Position::Next {
            self.state.lock().cursor = next;
        }
        Ok(records.len())
    }

    fn metadata(&self, entry: &Entry) -> Metadata {
        let size = match &entry.body {
            Body::File(content) => content.map_or(0, |content| content.size),
            Body::Directory(_) => PAGE_SIZE as u64,
            Body::Symlink(text) => text.len() as u64,
        };
        let (user, group) = if entry.is_own { *OWNER.lock() } else { (UNKNOWN_ID, UNKNOWN_ID) };
        let time = Timestamp { seconds: entry.modified, nanoseconds: 0 };
        Metadata {
            device: FIRST_DEVICE + self.volume.index as u64,
            inode: entry.inode,
            kind: kind_of(entry),
            permissions: entry.permissions.into(),
            links: 1,
            user,
            group,
            size,
            blocks: size.div_ceil(512),
            block_size: CHUNK as u32,
            accessed: time,
            modified: time,
            changed: time,
            ..Metadata::default()
        }
    }

    fn path_from(&self, directory: &Handle) -> Option<&[u8]> {
        let above = object::downcast::<Self>(directory).filter(|above| Arc::ptr_eq(&above.volume, &self.volume))?;
        let rest = self.path.strip_prefix(above.path.as_slice())?;
        if above.path.is_empty() || rest.is_empty() { Some(rest) } else { rest.strip_prefix(b"/") }
    }
}

fn kind_of(entry: &Entry) -> FileKind {
    match entry.body {
        Body::File(_) => FileKind::Regular,
        Body::Directory(_) => FileKind::Directory,
        Body::Symlink(_) => FileKind::Symlink,
    }
}

/// Copies as much as fits, and gives that length.
fn answer(text: &[u8], buffer: &mut [u8]) -> u64 {
    let len = text.len().min(buffer.len());
    buffer[..len].copy_from_slice(&text[..len]);
    len as u64
}

impl Object for Node {
    fn open(&self, request: &FileOpen<'_>) -> Result<Handle> {
        let FileOpen { place, access, mode, flags, create } = *request;
        let (path, entry) = match (self.find(&place.path), create) {
            (found, Create::No) => found?,
            (Ok(found), Create::File(_)) if !flags.contains(OpenFlags::EXCLUSIVE) => found,
            (Ok(_), Create::Unnamed(_)) | (Err(Error::NotFound), _) => return Err(Error::ReadOnly),
            (found, _) => return found.and(Err(Error::Exists)),
        };
        let would_change = matches!(access, Access::Write | Access::ReadWrite) || flags.contains(OpenFlags::TRUNCATE);
        match entry.body {
            Body::File(_) | Body::Symlink(_) if flags.contains(OpenFlags::DIRECTORY) => Err(Error::NotDirectory),
            _ if access == Access::Locate => Ok(()),
            Body::Symlink(_) => Err(Error::Symlink),
            Body::Directory(_) if would_change => Err(Error::IsDirectory),
            _ if would_change => Err(Error::ReadOnly),
            Body::File(None) | Body::Directory(None) => Err(Error::Denied),
            _ => Ok(()),
        }?;
        Ok(Self::new(self.volume.clone(), path, Some(entry), access, State { mode, cursor: 0 }).into_handle())
    }

    fn query_at(&self, path: &[u8], query: Query<'_>) -> Result<u64> {
        let (_, entry) = self.find(path)?;
        match (query, &entry.body) {
            (Query::Metadata(metadata), _) => *metadata = self.metadata(&entry),
            (Query::LinkTarget(mut buffer), Body::Symlink(text)) => return Ok(answer(text, &mut buffer)),
            _ => return Err(Error::Invalid),
        }
        Ok(0)
    }

    fn read(&self, how: &Transfer, sinks: &mut Sinks<'_>) -> Result<usize> {
        let entry = self.entry()?;
        match (&entry.body, how.flags.contains(TransferFlags::ENTRIES), how.position) {
            _ if self.access != Access::Read => Err(Error::BadHandle),
            (&Body::File(Some(content)), false, Position::At(offset)) => self.read_file(content, offset, sinks),
            (&Body::Directory(Some(page)), true, position) => self.read_entries(&entry, page, position, sinks),
            (Body::Directory(_), ..) => Err(Error::IsDirectory),
            (_, true, _) => Err(Error::NotDirectory),
            _ => Err(Error::Unsupported),
        }
    }

    /// Nothing was written.
    fn flush(&self, _depth: Flush) -> Result<()> {
        Ok(())
    }

    fn query(&self, query: Query<'_>) -> Result<u64> {
        match query {
            Query::Metadata(_) | Query::LinkTarget(_) => return self.query_at(b"", query),
            Query::PathFrom(directory, mut buffer) => {
                let path = self.path_from(directory).ok_or(Error::NotFound)?;
                return if path.len() > buffer.len() {
                    Err(Error::BufferTooSmall)
                } else {
                    Ok(answer(path, &mut buffer))
                };
            }
            Query::FileSystem(storage) => {
                *storage =
                    FileSystemInfo { block_size: PAGE_SIZE as u64, name_limit: 255, ..FileSystemInfo::default() };
            }
            Query::Mode(access, mode) => (*access, *mode) = (self.access, self.state.lock().mode),
            Query::Xattr(..) => return Err(Error::NoAttribute),
            Query::XattrNames(_) => {}
            Query::Terminal(_) | Query::WindowSize(_) => return Err(Error::NotTerminal),
            _ => return Err(Error::Unsupported),
        }
        Ok(0)
    }

    fn change(&self, change: &Change<'_>) -> Result<u64> {
        match *change {
            Change::Mode(mode) => {
                self.state.lock().mode = mode;
                Ok(0)
            }
            Change::Cursor(whence, offset) if kind_of(&self.entry()?) == FileKind::Directory => {
                let mut state = self.state.lock();
                let cursor = match whence {
                    Whence::Start => Some(offset),
                    Whence::Current => offset.checked_add_unsigned(state.cursor),
                    _ => None,
                };
                state.cursor = cursor.and_then(|cursor| cursor.try_into().ok()).ok_or(Error::Invalid)?;
                Ok(state.cursor)
            }
            Change::Unlink(_)
            | Change::RemoveDirectory(_)
            | Change::Rename(_)
            | Change::Permissions(_)
            | Change::Times(..)
            | Change::SetXattr(..)
            | Change::RemoveXattr(_) => Err(Error::ReadOnly),
            _ => Err(Error::Unsupported),
        }
    }
}
