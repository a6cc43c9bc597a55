//! A file, socket, standard stream or process of the host's.

use super::attributes;
use crate::buffers::{Sinks, Sources};
use crate::object::{self, Object};
use crate::shield;
use alloc::sync::Arc;
use pal_abi::*;
use serde::{Deserialize, Serialize};
use sgx_calls::{Accept, Close, List, MAX_DATA, Open, Read, StreamId, Subject, Write};

/// The most bytes of directory entries in one call.
const MAX_LISTING: usize = 32 << 10;

pub struct HostStream {
    pub(super) id: StreamId,
    pub(super) traits: Traits,
}

/// What the enclave remembers about a stream, and tells another enclave that it sends the stream to.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Traits {
    kind: FileKind,
    protocol: Option<Protocol>,
    is_standard: bool,
}

impl Traits {
    pub(super) const fn of(kind: FileKind) -> Self {
        Self { kind, protocol: None, is_standard: false }
    }
}

impl HostStream {
    /// Opens one stream.
    pub fn request(request: &Open<'_>) -> Result<Self> {
        let (id, kind) = shield::call(request)?.ok_or(Error::Invalid)?;
        let protocol = if let Open::Network(protocol, _) = request { Some(*protocol) } else { None };
        Ok(Self {
            id,
            traits: Traits { kind, protocol, is_standard: matches!(request, Open::Standard(_) | Open::Trace) },
        })
    }

    /// The root of the host's mount with this index.
    pub fn mount(index: usize) -> Result<Self> {
        Self::request(&Open::Mount(index as u32))
    }

    /// The file at a plain path from this one, or this one again. It never waits, whatever the host has put there.
    pub fn open_to_read(&self, path: &[u8]) -> Result<Self> {
        let (mode, flags, create) = (StreamMode::NONBLOCKING, OpenFlags::empty(), sgx_calls::Create::No);
        Self::request(&Open::File { base: self.id, path, access: Access::Read, mode, flags, create })
    }

    /// Copies a part of a file into the enclave. The count is short only at what the host says is the end.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.read(&Transfer::at(offset), &mut Sinks::of(buffer))
    }

    pub fn into_handle(self) -> Handle {
        object::handle(Arc::new(self))
    }

    /// The host's number for a second stream of a request. Any other kind of object is in another mount.
    pub fn id_of(handle: &Handle) -> Result<StreamId> {
        object::of(handle)?;
        Ok(object::downcast::<Self>(handle).ok_or(Error::CrossMount)?.id)
    }

    /// Where a transfer goes on after `done` bytes.
    fn position(&self, how: &Transfer, done: usize) -> Result<Position> {
        match how.position {
            Position::Next if self.traits.kind == FileKind::Regular && !self.traits.is_standard => {
                Err(Error::Unsupported)
            }
            Position::Next => Ok(Position::Next),
            Position::At(offset) => offset.checked_add(done as u64).map(Position::At).ok_or(Error::Invalid),
        }
    }

    fn list(&self, position: Position, sinks: &mut Sinks<'_>) -> Result<usize> {
        let mut records = alloc::vec![0; sinks.room().min(MAX_LISTING)];
        let len = shield::fetch(&List { directory: self.id, position, room: records.len() as u32 }, &mut records)?;
        // A part of a record is of no use.
        Some(sinks.fill(&records[..len as usize])?).filter(|&filled| filled == len as usize).ok_or(Error::BadAddress)
    }

    fn drops_what_it_reads(&self, how: &Transfer) -> bool {
        self.traits.protocol == Some(Protocol::Tcp) && how.flags.contains(TransferFlags::WHOLE_LENGTH)
    }

    /// Gives the count for the caller, and whether all the room that the call had was filled.
    fn read_once(&self, how: &Transfer, done: usize, sinks: &mut Sinks<'_>) -> Result<(usize, bool)> {
        let (position, room) = (self.position(how, done)?, sinks.room().min(MAX_DATA));
        let wants_label = how.label.is_some();
        let request = Read { stream: self.id, position, flags: how.flags, room: room as u32, wants_label };
        if self.drops_what_it_reads(how) {
            return Ok((shield::call(&request)?.len as usize, false));
        }
        let (arrival, filled) = shield::read(&request, sinks)?;
        how.label.zip(arrival.label).into_iter().for_each(|(place, label)| place.set(label));
        Ok((if filled == room { arrival.len as usize } else { filled }, filled == room))
    }
}

/// Calls `step(bytes so far)` while it asks to go on. Once bytes have moved, an error only ends the transfer.
fn in_steps(mut step: impl FnMut(usize) -> Result<(usize, bool)>) -> Result<usize> {
    let mut done = 0;
    loop {
        match step(done) {
            Ok((len, true)) => done += len,
            Ok((len, false)) => return Ok(done + len),
            Err(error) => return if done == 0 { Err(error) } else { Ok(done) },
        }
    }
}

impl Object for HostStream {
    fn open(&self, request: &FileOpen<'_>) -> Result<Handle> {
        use sgx_calls::Create as Wire;
        let create = match &request.create {
            Create::No => Wire::No,
            Create::File(permissions) => Wire::File(*permissions),
            Create::Unnamed(permissions) => Wire::Unnamed(*permissions),
            Create::Directory(permissions) => Wire::Directory(*permissions),
            Create::Fifo(permissions) => Wire::Fifo(*permissions),
            Create::Socket(permissions) => Wire::Socket(*permissions),
            Create::Symlink(text) => Wire::Symlink(text),
            Create::Link(file) => Wire::Link(Self::id_of(file)?),
        };
        let FileOpen { place, access, mode, flags, .. } = *request;
        let opened = shield::call(&Open::File { base: self.id, path: &place.path, access, mode, flags, create })?;
        Ok(opened.map(|(id, kind)| Self { id, traits: Traits::of(kind) }.into_handle()).unwrap_or_default())
    }

    fn query_at(&self, path: &[u8], query: Query<'_>) -> Result<u64> {
        attributes::query_file(self.id, path, query)
    }

    fn read(&self, how: &Transfer, sinks: &mut Sinks<'_>) -> Result<usize> {
        if how.position == Position::Next && !self.drops_what_it_reads(how) {
            sinks.probe()?;
        }
        if how.flags.contains(TransferFlags::ENTRIES) {
            return self.list(how.position, sinks);
        }
        let fills = self.traits.kind == FileKind::Regular
            || how.flags & (TransferFlags::FILL | TransferFlags::PEEK) == TransferFlags::FILL;
        in_steps(|done| {
            let (len, is_full) = self.read_once(how, done, sinks)?;
            Ok((len, fills && is_full && sinks.room() > 0))
        })
    }

    fn write(&self, how: &Transfer, sources: &mut Sources<'_>) -> Result<usize> {
        let file = |part: &FilePart<'_>| Ok((Self::id_of(part.file).or(Err(Error::Unsupported))?, part.extent));
        let (source, label) = (how.source.map(file).transpose()?, how.label.map(|label| label.get()));
        in_steps(|done| {
            let position = self.position(how, done)?;
            let request = Write { stream: self.id, position, flags: how.flags, len: 0, label, source };
            let (offered, written) = shield::write(request, sources, self.traits.protocol == Some(Protocol::Udp))?;
            Ok((written, offered == MAX_DATA && written == offered && sources.len() > 0))
        })
    }

    fn flush(&self, depth: Flush) -> Result<()> {
        shield::call(&sgx_calls::Flush(self.id, depth))
    }

    fn resize(&self, change: &Resize) -> Result<()> {
        shield::call(&sgx_calls::Resize(self.id, *change))
    }

    fn accept(&self) -> Result<Handle> {
        let traits = Traits { protocol: self.traits.protocol, ..Traits::of(FileKind::Socket) };
        Ok(Self { id: shield::call(&Accept(self.id))?, traits }.into_handle())
    }

    fn query(&self, query: Query<'_>) -> Result<u64> {
        match query {
            Query::Metadata(_) | Query::LinkTarget(_) => attributes::query_file(self.id, b"", query),
            _ => attributes::query(Subject::Stream(self.id), query),
        }
    }

    fn change(&self, change: &Change<'_>) -> Result<u64> {
        attributes::change(Subject::Stream(self.id), change)
    }

    fn ring(&self) -> Result<()> {
        shield::call(&sgx_calls::Interrupt(Subject::Stream(self.id)))
    }

    /// What the host attaches to its own socket's bytes is released.
    fn receive(&self, how: &Transfer, sinks: &mut Sinks<'_>, _: &mut [Handle]) -> Result<Received> {
        Ok(Received { bytes: self.read(how, sinks)?, handles: 0 })
    }

    fn host_stream(&self) -> Option<StreamId> {
        Some(self.id)
    }
}

impl Drop for HostStream {
    fn drop(&mut self) {
        let _ = shield::call(&Close(self.id));
    }
}
