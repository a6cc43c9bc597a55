//! The 39 calls.

use crate::handle::{self, Kind};
use crate::{attributes, clock, events, exception, files, memory, open, process, sandbox, thread, transfer, wait};
use linux_common::protocol::Object;
use linux_common::syscall;
use pal_abi::*;

/// The Linux host.
pub struct Linux;

impl Host for Linux {
    #[inline(always)]
    fn stream_open(uri: &Uri<'_>) -> Result<Opened> {
        open::open(uri)
    }

    #[inline(always)]
    fn stream_read(stream: &Handle, how: &Transfer, buffers: Slice<'_, Sink<'_>>) -> Result<usize> {
        transfer::read(stream, how, &buffers)
    }

    #[inline(always)]
    fn stream_write(stream: &Handle, how: &Transfer, buffers: Slice<'_, Source<'_>>) -> Result<usize> {
        transfer::write(stream, how, &buffers)
    }

    unsafe fn stream_map(stream: &Handle, offset: u64, mapping: &Mapping) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { memory::map_file(handle::fd(stream)?, offset, mapping) }
    }

    fn stream_flush(stream: &Handle, depth: Flush) -> Result<()> {
        files::flush(handle::fd(stream)?, depth)
    }

    fn stream_set_length(stream: &Handle, change: &Resize) -> Result<()> {
        files::resize(handle::fd(stream)?, change)
    }

    fn server_wait_for_client(server: &Handle) -> Result<Handle> {
        transfer::accept(server)
    }

    #[inline(always)]
    fn stream_attr_query(place: &Place<'_>, query: Query<'_>) -> Result<u64> {
        attributes::query_place(place, query)
    }

    fn stream_attr_query_by_handle(object: &Handle, query: Query<'_>) -> Result<u64> {
        attributes::query(object, query)
    }

    fn stream_attr_set_by_handle(object: &Handle, change: &Change<'_>) -> Result<u64> {
        attributes::change(object, change)
    }

    unsafe fn virt_mem_alloc(request: &Allocation) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { memory::allocate(request) }
    }

    unsafe fn virt_mem_free(range: Range) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { memory::free(range) }
    }

    unsafe fn virt_mem_protect(range: Range, change: &PageChange) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { memory::change(range, change) }
    }

    fn thread_create(entry: extern "C" fn(usize) -> !, argument: usize) -> Result<Handle> {
        thread::create(entry, argument)
    }

    unsafe fn thread_exit() -> Result<Never> {
        // SAFETY: the caller's promise.
        unsafe { thread::exit() }
    }

    fn thread_delay_execution(deadline: Deadline) -> Result<()> {
        events::delay(deadline)
    }

    fn thread_yield_execution() -> Result<()> {
        // SAFETY: no memory is involved.
        unsafe { syscall!(__NR_sched_yield) }?;
        Ok(())
    }

    fn thread_interrupt(target: &Handle) -> Result<()> {
        if handle::is(target, Kind::Thread) { thread::interrupt(target) } else { process::ring(target) }
    }

    fn mutex_create() -> Result<Handle> {
        events::mutex()
    }

    fn mutex_unlock(mutex: &Handle) -> Result<()> {
        events::unlock(mutex)
    }

    fn synchronization_event_create(state: EventState) -> Result<Handle> {
        events::synchronization(state)
    }

    fn notification_event_create() -> Result<Handle> {
        events::notification()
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
        // SAFETY: the caller's promise.
        unsafe { process::create(mode) }
    }

    fn process_exit(code: u8) -> Result<Never> {
        process::exit(code)
    }

    fn sandbox_set_policy(policy: &Narrowing<'_>) -> Result<Created> {
        process::split(policy)
    }

    fn system_time_query(clock: Clock) -> Result<u64> {
        clock::now(clock)
    }

    fn random_bits_read(mut buffer: SliceMut<'_, u8>) -> Result<()> {
        transfer::random(&mut buffer)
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
        transfer::send(stream, &data, &handles)
    }

    fn rpc_recv_handle(
        stream: &Handle,
        how: &Transfer,
        buffers: Slice<'_, Sink<'_>>,
        mut handles: SliceMut<'_, Handle>,
    ) -> Result<Received> {
        transfer::receive(stream, how, &buffers, &mut handles)
    }

    fn physical_memory_store() -> Result<Handle> {
        open::create(Capabilities::BULK_IPC, Object::Memory)
    }

    fn physical_memory_commit(store: &Handle, offset: u64, range: Range) -> Result<()> {
        sandbox::require(Capabilities::BULK_IPC)?;
        memory::commit(handle::fd(store)?, offset, range)
    }

    unsafe fn physical_memory_map(store: &Handle, offset: u64, mapping: &Mapping) -> Result<()> {
        sandbox::require(Capabilities::BULK_IPC)?;
        let private = Mapping { flags: mapping.flags - MapFlags::SHARED, ..*mapping };
        // SAFETY: the caller's promise.
        unsafe { memory::map_file(handle::fd(store)?, offset, &private) }
    }
}
