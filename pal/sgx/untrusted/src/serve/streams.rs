//! The streams and processes that the enclave holds, by number.

use crate::host::{Mutex, pal, start};
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::*;
use sgx_calls::{Child, NewStream, Open, StreamId};

struct Table {
    /// A call keeps its stream open, though another thread may close it.
    streams: Vec<Option<Arc<Handle>>>,
    free: Vec<StreamId>,
}

static TABLE: Mutex<Table> = Mutex::new(Table { streams: Vec::new(), free: Vec::new() });

pub fn add(stream: Handle) -> StreamId {
    let (stream, mut table) = (Arc::new(stream), TABLE.lock());
    let id = table.free.pop().unwrap_or_else(|| {
        table.streams.push(None);
        StreamId(table.streams.len() as u32 - 1)
    });
    table.streams[id.0 as usize] = Some(stream);
    id
}

pub fn get(id: StreamId) -> Result<Arc<Handle>> {
    TABLE.lock().streams.get(id.0 as usize).cloned().flatten().ok_or(Error::BadHandle)
}

pub fn close(id: StreamId) -> Result<()> {
    let mut table = TABLE.lock();
    let stream = table.streams.get_mut(id.0 as usize).and_then(Option::take).ok_or(Error::BadHandle)?;
    table.free.push(id);
    // Closing may wait.
    drop(table);
    drop(stream);
    Ok(())
}

pub fn plain<'a>(base: &'a Handle, path: &'a [u8]) -> Place<'a> {
    Place { base, path: path.into(), resolve: Resolve::Plain }
}

pub fn open(request: Open<'_>) -> Result<NewStream> {
    let open = |uri: Uri<'_>| pal().stream_open(&uri);
    let opened = match request {
        Open::File { base, path, access, mode, flags, create } => {
            use sgx_calls::Create as Wire;
            let base = get(base)?;
            let linked;
            let create = match create {
                Wire::No => Create::No,
                Wire::File(permissions) => Create::File(permissions),
                Wire::Unnamed(permissions) => Create::Unnamed(permissions),
                Wire::Directory(permissions) => Create::Directory(permissions),
                Wire::Fifo(permissions) => Create::Fifo(permissions),
                Wire::Socket(permissions) => Create::Socket(permissions),
                Wire::Symlink(text) => Create::Symlink(text.into()),
                Wire::Link(file) => {
                    linked = get(file)?;
                    Create::Link(&linked)
                }
            };
            open(Uri::File(FileOpen { place: plain(&base, path), access, mode, flags, create }))
        }
        Open::Mount(index) => {
            let root = start().mounts.get(index as usize).filter(|root| root.value() != Handle::NONE.value());
            open(Uri::Same(root.ok_or(Error::NotFound)?))
        }
        Open::Standard(number) => open(Uri::Device(Device::Standard(number))),
        Open::Trace => open(Uri::Device(Device::Trace)),
        Open::Network(protocol, family) => open(Uri::Network(protocol, family)),
        Open::HostServer(file) => open(Uri::HostServer(&*get(file)?)),
        Open::Creator => open(Uri::Device(Device::Creator)),
    };
    let Some(stream) = opened?.stream.into_option() else { return Ok(None) };
    let mut metadata = Metadata::default();
    pal().stream_attr_query_by_handle(&stream, Query::Metadata(&mut metadata))?;
    Ok(Some((add(stream), metadata.kind)))
}

pub fn accept(server: StreamId) -> Result<StreamId> {
    pal().server_wait_for_client(&*get(server)?).map(add)
}

/// The new picoprocess runs this image, and builds its own enclave.
pub fn spawn() -> Result<Child> {
    // SAFETY: nothing is copied.
    let Created { process, stream } = unsafe { pal().process_create(Creation::Fresh) }?;
    Ok(Child { process: add(process), stream: add(stream) })
}
