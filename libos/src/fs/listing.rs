//! Open directories whose entries the libOS puts together: its own, and the host's that have mounts in them.

use super::host_node::Regime;
use super::{Location, cursor};
use crate::errno::{Errno, Result, ensure};
use crate::file::{File, FileOps, Io};
use crate::guest::copy;
use crate::host::pal;
use crate::sync::Mutex;
use crate::task::Task;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use pal_abi::{EntryHeader, Flush, Handle, Metadata, Sink, Transfer, TransferFlags, Whence};
use zerocopy::{FromBytes, IntoBytes};

#[derive(serde::Serialize, serde::Deserialize)]
pub(super) struct Entry {
    pub name: Vec<u8>,
    pub inode: u64,
    /// A [`pal_abi::FileKind`].
    pub kind: u8,
}

impl Entry {
    fn of(name: &[u8], file: &Location) -> Self {
        Self { name: name.into(), inode: file.identity().1, kind: file.kind() as u8 }
    }

    fn record_len(&self) -> usize {
        (size_of::<EntryHeader>() + self.name.len() + 1).next_multiple_of(8)
    }

    fn append_to(&self, records: &mut Vec<u8>, next: u64) {
        let (start, len) = (records.len(), self.record_len());
        records.extend_from_slice(EntryHeader { inode: self.inode, next, len: len as u16, kind: self.kind }.as_bytes());
        records.extend_from_slice(&self.name);
        records.resize(start + len, 0);
    }
}

/// The entries of one of the host's directories, without `.` and `..`.
pub(super) fn read_all(directory: &Handle) -> Result<Vec<Entry>> {
    let (mut entries, mut buffer) = (Vec::new(), vec![0; 16 << 10]);
    loop {
        let how = Transfer::next(TransferFlags::ENTRIES);
        let len = pal().stream_read(directory, &how, [buffer.as_mut_slice().into()].as_slice().into())?;
        let mut records = buffer.get(..len).ok_or(Errno::EIO)?;
        if records.is_empty() {
            return Ok(entries);
        }
        while let Ok((header, _)) = EntryHeader::read_from_prefix(records) {
            let padded = records.get(size_of::<EntryHeader>()..header.len.into()).ok_or(Errno::EIO)?;
            let name = padded.split(|byte| *byte == 0).next().unwrap_or_default();
            if !matches!(name, b"." | b"..") {
                entries.push(Entry { name: name.into(), inode: header.inode, kind: header.kind });
            }
            records = &records[header.len.into()..];
        }
    }
}

/// The entries are gathered at each read from the start, and an offset is an index into them.
pub struct Listing {
    /// The host's directory, if there is one: it takes flushes and locks.
    pub(super) stream: Option<Handle>,
    pub(super) entries: Mutex<Option<Arc<Vec<Entry>>>>,
    pub(super) next: AtomicU64,
}

impl Listing {
    pub(super) fn new(stream: Option<Handle>) -> Self {
        Self { stream, entries: Mutex::default(), next: 0.into() }
    }

    /// Whether the host's own listing of a directory would leave mounts out.
    pub(super) fn is_needed_at(directory: &Location) -> bool {
        let has_mounts = directory.point().is_some_and(|point| point.children().next().is_some());
        has_mounts && directory.host().is_none_or(|node| node.regime != Regime::Viewed)
    }
}

fn gather(task: &Task, here: &Location) -> Result<Vec<Entry>> {
    let mut entries = vec![Entry::of(b".", here), Entry::of(b"..", &here.parent()?)];
    let is_covered = |entry: &Entry| here.point().is_some_and(|point| point.child(&entry.name).is_some());
    entries.extend(here.node().list(task, here)?.into_iter().filter(|entry| !is_covered(entry)));
    for (name, point) in here.point().into_iter().flat_map(|point| point.children()) {
        entries.push(Entry::of(name, point.location()?));
    }
    Ok(entries)
}

impl FileOps for Listing {
    fn read(&self, _io: Io<'_>, _buffers: &[Sink<'_>]) -> Result<usize> {
        Err(Errno::EISDIR)
    }

    fn read_directory(&self, task: &Task, file: &File, buffer: Sink<'_>) -> Result<usize> {
        let (entries, mut next) = (self.entries.lock().clone(), self.next.load(Relaxed));
        let entries = match entries {
            Some(entries) if next > 0 => entries,
            _ => Arc::new(gather(task, file.location().ok_or(Errno::ENOTDIR)?)?),
        };
        let mut records = Vec::new();
        for entry in entries.iter().skip(next as usize) {
            if records.len() + entry.record_len() > buffer.parts().1 {
                ensure!(!records.is_empty(), EINVAL);
                break;
            }
            next += 1;
            entry.append_to(&mut records, next);
        }
        let len = copy(&buffer, records.as_slice().into())?;
        *self.entries.lock() = Some(entries);
        self.next.store(next, Relaxed);
        Ok(len)
    }

    fn seek(&self, _task: &Task, whence: Whence, offset: i64) -> Result<u64> {
        cursor::moved(self.next.load(Relaxed), whence, offset, || Ok(0)).inspect(|next| self.next.store(*next, Relaxed))
    }

    fn metadata(&self, task: &Task, file: &File) -> Result<Metadata> {
        super::metadata_of(task, file)
    }

    fn flush(&self, depth: Flush) -> Result<()> {
        self.stream.as_ref().map_or(Ok(()), |stream| Ok(pal().stream_flush(stream, depth)?))
    }

    fn host_stream(&self) -> Result<Option<&Handle>> {
        Ok(self.stream.as_ref())
    }
}
