//! The 39 calls.

use crate::buffers::{Sinks, Sources};
use crate::machine::{exception, random, thread};
use crate::object::{self, Object};
use crate::outside::{self, HostStream};
use crate::{attestation, events, hub, mapping, shield, wait};
use alloc::sync::Arc;
use pal_abi::*;
use sgx_calls::Open;

const MAX_PATH: usize = 4095;

/// The trusted PAL.
pub struct Enclave;

fn base_of<'a>(place: &Place<'a>) -> Result<&'a Arc<dyn Object>> {
    match place.resolve {
        Resolve::Plain if place.path.len() > MAX_PATH => Err(Error::NameTooLong),
        Resolve::Plain => object::of(place.base),
        Resolve::View | Resolve::ViewFollow => Err(Error::Unsupported),
    }
}

fn not_too_many<T>(items: &[T], most: usize) -> Result<&[T]> {
    if items.len() <= most { Ok(items) } else { Err(Error::Invalid) }
}

impl Host for Enclave {
    fn stream_open(uri: &Uri<'_>) -> Result<Opened> {
        let stream = match uri {
            Uri::File(request) => base_of(&request.place)?.open(request)?,
            Uri::PipePair(_) | Uri::Pipe(_) | Uri::PipeServer(_) | Uri::Published(_) | Uri::Device(Device::Creator) => {
                return hub::open(uri);
            }
            Uri::HostServer(file) => {
                HostStream::request(&Open::HostServer(HostStream::id_of(file).or(Err(Error::Denied))?))?.into_handle()
            }
            Uri::Network(protocol, family) => HostStream::request(&Open::Network(*protocol, *family))?.into_handle(),
            Uri::Device(Device::Attestation(evidence)) => attestation::open(*evidence)?,
            Uri::Device(device) => outside::device(*device)?,
            Uri::Same(stream) => object::handle(object::of(stream)?.clone()),
            Uri::Process(_) => return Err(Error::Unsupported),
        };
        Ok(Opened { stream, peer: Handle::NONE })
    }

    fn stream_read(stream: &Handle, how: &Transfer, buffers: Slice<'_, Sink<'_>>) -> Result<usize> {
        object::of(stream)?.read(how, &mut Sinks::new(not_too_many(&buffers, MAX_BUFFERS)?))
    }

    fn stream_write(stream: &Handle, how: &Transfer, buffers: Slice<'_, Source<'_>>) -> Result<usize> {
        object::of(stream)?.write(how, &mut Sources::new(not_too_many(&buffers, MAX_BUFFERS)?))
    }

    unsafe fn stream_map(stream: &Handle, offset: u64, mapping: &Mapping) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { mapping::map(object::of(stream)?, offset, mapping) }
    }

    fn stream_flush(stream: &Handle, depth: Flush) -> Result<()> {
        object::of(stream)?.flush(depth)
    }

    fn stream_set_length(stream: &Handle, change: &Resize) -> Result<()> {
        object::of(stream)?.resize(change)
    }

    fn server_wait_for_client(server: &Handle) -> Result<Handle> {
        object::of(server)?.accept()
    }

    fn stream_attr_query(place: &Place<'_>, query: Query<'_>) -> Result<u64> {
        let base = base_of(place)?;
        match query {
            Query::Metadata(_) | Query::LinkTarget(_) if place.path.is_empty() => base.query(query),
            Query::Metadata(_) | Query::LinkTarget(_) => base.query_at(&place.path, query),
            _ => Err(Error::Invalid),
        }
    }

    fn stream_attr_query_by_handle(object: &Handle, query: Query<'_>) -> Result<u64> {
        object::of(object)?.query(query)
    }

    fn stream_attr_set_by_handle(object: &Handle, change: &Change<'_>) -> Result<u64> {
        object::of(object)?.change(change)
    }

    unsafe fn virt_mem_alloc(request: &Allocation) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { mapping::allocate(request) }
    }

    unsafe fn virt_mem_free(range: Range) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { mapping::free(range) }
    }

    unsafe fn virt_mem_protect(range: Range, change: &PageChange) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { mapping::change(range, change) }
    }

    fn thread_create(entry: extern "C" fn(usize) -> !, argument: usize) -> Result<Handle> {
        thread::create(entry, argument).map(outside::thread)
    }

    unsafe fn thread_exit() -> Result<Never> {
        // SAFETY: the caller's promise.
        unsafe { thread::exit() }
    }

    fn thread_delay_execution(deadline: Deadline) -> Result<()> {
        wait::delay(deadline)
    }

    fn thread_yield_execution() -> Result<()> {
        shield::yield_now();
        Ok(())
    }

    fn thread_interrupt(target: &Handle) -> Result<()> {
        object::of(target)?.ring()
    }

    fn mutex_create() -> Result<Handle> {
        Ok(events::create(events::Kind::Mutex))
    }

    fn mutex_unlock(mutex: &Handle) -> Result<()> {
        events::unlock(mutex)
    }

    fn synchronization_event_create(state: EventState) -> Result<Handle> {
        events::synchronization(state)
    }

    fn notification_event_create() -> Result<Handle> {
        Ok(events::create(events::Kind::Notification))
    }

    fn event_set(event: &Handle, limit: u32) -> Result<u32> {
        events::set(event, limit)
    }

    fn event_clear(event: &Handle) -> Result<()> {
        events::clear(event)
    }

    fn stream_get_event(stream: &Handle, interest: Readiness) -> Result<Handle> {
        wait::stream_event(stream, interest)
    }

    fn objects_wait_any(mut objects: SliceMut<'_, WaitItem<'_>>, wait: &Wait) -> Result<usize> {
        wait::any(&mut objects, wait)
    }

    unsafe fn process_create(mode: Creation) -> Result<Created> {
        if mode == Creation::Fresh { hub::create() } else { Err(Error::Unsupported) }
    }

    fn process_exit(code: u8) -> Result<Never> {
        hub::exit();
        shield::exit(code)
    }

    fn sandbox_set_policy(_: &Narrowing<'_>) -> Result<Created> {
        Err(Error::Unsupported)
    }

    fn system_time_query(clock: Clock) -> Result<u64> {
        shield::now(clock)
    }

    fn random_bits_read(mut buffer: SliceMut<'_, u8>) -> Result<()> {
        random::fill(&mut buffer);
        Ok(())
    }

    unsafe fn exception_set_handler(handler: ExceptionHandler) -> Result<()> {
        exception::set_handler(handler);
        Ok(())
    }

    unsafe fn exception_return(context: &mut Context) -> Result<Never> {
        // SAFETY: the caller's promise.
        unsafe { exception::resume(context) }
    }

    fn segment_register_access(access: SegmentAccess) -> Result<usize> {
        thread::access_fs(access)
    }

    fn rpc_send_handle(stream: &Handle, data: Bytes<'_>, handles: Slice<'_, &Handle>) -> Result<usize> {
        if data.is_empty() {
            return Err(Error::Invalid);
        }
        object::of(stream)?.send(&data, not_too_many(&handles, MAX_HANDLES_SENT)?)
    }

    fn rpc_recv_handle(
        stream: &Handle,
        how: &Transfer,
        buffers: Slice<'_, Sink<'_>>,
        mut handles: SliceMut<'_, Handle>,
    ) -> Result<Received> {
        object::of(stream)?.receive(how, &mut Sinks::new(not_too_many(&buffers, MAX_BUFFERS)?), &mut handles)
    }

    fn physical_memory_store() -> Result<Handle> {
        Err(Error::Unsupported)
    }

    fn physical_memory_commit(_: &Handle, _: u64, _: Range) -> Result<()> {
        Err(Error::Unsupported)
    }

    unsafe fn physical_memory_map(_: &Handle, _: u64, _: &Mapping) -> Result<()> {
        Err(Error::Unsupported)
    }
}
