//! A pipe, pipe server or private file, as a kind of handle.

use super::waiting::{self, FOREVER};
use super::{Cargo, call, parcels, with_state};
use crate::buffers::{Sinks, Sources};
use crate::object::{self, Object};
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::*;
use sgx_hub::{Class, Id, Making, Opening, Operation, PARTNERED, Reply, Request, Stream, ToHub};

/// One hold on a stream of the hub's.
pub struct Shared {
    pub id: Id,
    pub class: Class,
}

/// Opens a `pipe:` stream, or the one to this process's creator.
pub fn open(uri: &Uri<'_>) -> Result<Opened> {
    let request = match uri {
        Uri::PipePair(kind) => Request::Pair(*kind),
        Uri::Pipe(name) => Request::Connect(name.name.to_vec(), name.kind),
        Uri::PipeServer(name) => Request::Serve(name.name.to_vec(), name.kind),
        Uri::Published(name) => Request::Published(name.to_vec()),
        Uri::Device(Device::Creator) => {
            let stream = with_state(|state| state.creator.take()).ok_or(Error::NotFound)?;
            return Ok(Opened { stream: Shared::handle(stream), peer: Handle::NONE });
        }
        _ => return Err(Error::Invalid),
    };
    match call(request, Cargo::default())?.0 {
        Reply::Pair(stream, peer) => Ok(Opened { stream: Shared::handle(stream), peer: Shared::handle(peer) }),
        Reply::Opened(stream) => Ok(Opened { stream: Shared::handle(stream), peer: Handle::NONE }),
        _ => Err(Error::Io),
    }
}

impl Shared {
    pub fn handle(Stream { id, class }: Stream) -> Handle {
        object::handle(Arc::new(Self { id, class }))
    }

    /// A second stream of a request. Any other kind of object is in another mount.
    pub fn id_of(handle: &Handle) -> Result<Id> {
        object::of(handle)?;
        Ok(object::downcast::<Self>(handle).ok_or(Error::CrossMount)?.id)
    }

    pub fn call(&self, operation: Operation, cargo: Cargo) -> Result<(Reply, Cargo)> {
        call(Request::On(self.id, operation), cargo)
    }

    /// Makes a request that sends nothing again and again, until there is something to read.
    pub fn when_readable(&self, interruptible: bool, operation: impl Fn() -> Operation) -> Result<(Reply, Cargo)> {
        loop {
            match self.call(operation(), Cargo::default())? {
                (Reply::Blocked(_), _) => waiting::until_stirred(self.id, Readiness::READ, interruptible)?,
                outcome => return Ok(outcome),
            }
        }
    }
}

impl Object for Shared {
    fn open(&self, request: &FileOpen<'_>) -> Result<Handle> {
        let create = match request.create {
            Create::No => Making::No,
            Create::File(permissions) => Making::File(permissions),
            Create::Unnamed(permissions) => Making::Unnamed(permissions),
            Create::Directory(permissions) => Making::Directory(permissions),
            Create::Fifo(permissions) => Making::Fifo(permissions),
            Create::Socket(permissions) => Making::Socket(permissions),
            Create::Symlink(text) => Making::Symlink(text.to_vec()),
            Create::Link(file) => Making::Link(Self::id_of(file)?),
        };
        let FileOpen { place, access, mode, flags, .. } = *request;
        let opening = Opening { path: place.path.to_vec(), access, mode, flags, create };
        match self.call(Operation::Open(opening), Cargo::default())?.0 {
            Reply::Opened(stream) => Ok(Self::handle(stream)),
            Reply::Lonely(stream) => {
                let (end, wait) = (Self::handle(stream), Wait { interruptible: true, ..FOREVER });
                waiting::until_ready(&[(stream.id, PARTNERED)], &wait, &mut Vec::new(), |_, _, outcomes| {
                    (!outcomes[0].is_empty()).then_some(())
                })?;
                Ok(end)
            }
            _ => Ok(Handle::NONE),
        }
    }

    fn query_at(&self, path: &[u8], query: Query<'_>) -> Result<u64> {
        self.ask(path, query)
    }

    fn read(&self, how: &Transfer, sinks: &mut Sinks<'_>) -> Result<usize> {
        match self.class {
            Class::Pipe(_) | Class::Server => Ok(self.receive(how, sinks, &mut [])?.bytes),
            _ if how.flags.contains(TransferFlags::ENTRIES) => self.list(how.position, sinks),
            _ => self.read_file(how.position, sinks),
        }
    }

    fn write(&self, how: &Transfer, sources: &mut Sources<'_>) -> Result<usize> {
        match self.class {
            _ if how.source.is_some() => Err(Error::Unsupported),
            Class::Pipe(kind) => self.write_pipe(kind, how, sources),
            Class::File => self.write_file(how.position, sources),
            Class::Server | Class::Place => Err(Error::BadHandle),
        }
    }

    /// Nothing here outlives the sandbox.
    fn flush(&self, _: Flush) -> Result<()> {
        if matches!(self.class, Class::File | Class::Place) { Ok(()) } else { Err(Error::Invalid) }
    }

    fn resize(&self, change: &Resize) -> Result<()> {
        self.call(Operation::Resize(*change), Cargo::default()).map(drop)
    }

    fn accept(&self) -> Result<Handle> {
        let (Reply::Opened(stream), _) = self.when_readable(true, || Operation::Accept)? else { return Err(Error::Io) };
        Ok(Self::handle(stream))
    }

    fn query(&self, query: Query<'_>) -> Result<u64> {
        self.ask(b"", query)
    }

    fn change(&self, change: &Change<'_>) -> Result<u64> {
        self.alter(change)
    }

    fn send(&self, data: &[u8], handles: &[&Handle]) -> Result<usize> {
        self.post(data, handles.iter().map(|handle| parcels::pack(handle)).collect::<Result<_>>()?)
    }

    fn receive(&self, how: &Transfer, sinks: &mut Sinks<'_>, handles: &mut [Handle]) -> Result<Received> {
        self.read_pipe(how, sinks, handles)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        with_state(|state| {
            state.news.forget(self.id);
            // A walk down a path drops a handle at each step, and nobody waits for those.
            state.tell(ToHub::Close(self.id), self.class != Class::Place);
        });
    }
}
