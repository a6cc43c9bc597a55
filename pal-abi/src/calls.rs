//! The 39 calls.

use crate::*;

/// Declares each call once, as a field of the table, a method that calls it, and a method that a host implements.
macro_rules! host_abi {
    ($($(#[$doc:meta])* $title:ident: $([$unsafety:tt])? fn $call:ident($($arg:ident: $type:ty),*) -> $value:ty;)*) => {
        /// The names of the calls, in the table's order.
        pub const CALL_NAMES: &[&str] = &[$(stringify!($title)),*];

        /// What a PAL implements. The crate's documentation has the rules that hold for every call.
        pub trait Host {
            $($(#[$doc])* $($unsafety)? fn $call($($arg: $type),*) -> Result<$value>;)*
        }

        /// The table that a PAL hands to the libOS.
        #[repr(C)]
        pub struct Pal {
            $($call: $($unsafety)? extern "C" fn($($type),*) -> Outcome<$value>,)*
        }

        #[allow(unused_unsafe, reason = "one expansion serves the safe calls and the unsafe ones")]
        impl Pal {
            /// The table of host `H`.
            pub const fn of<H: Host>() -> Self {
                $($($unsafety)? extern "C" fn $call<H: Host>($($arg: $type),*) -> Outcome<$value> {
                    // SAFETY: this function has the same conditions as the one that it calls.
                    unsafe { H::$call($($arg),*) }.into()
                })*
                Self { $($call: $call::<H>),* }
            }

            $($(#[$doc])* #[inline(always)] pub $($unsafety)? fn $call(&self, $($arg: $type),*) -> Result<$value> {
                // SAFETY: this method has the same conditions as the function that it calls.
                unsafe { (self.$call)($($arg),*) }.into()
            })*
        }
    };
}

host_abi! {
    /// Opens or creates what `uri` names.
    ///
    /// Interruptible where opening waits for a peer, as at a FIFO. The policy is the host's to enforce.
    StreamOpen: fn stream_open(uri: &Uri<'_>) -> Opened;

    /// Fills `buffers` in order, and gives the number of bytes read: 0 at the end of the stream.
    ///
    /// A file gives fewer bytes than asked only at its end. Other streams give what they have, and wait
    /// only while they have nothing. A message stream gives one message and drops what doesn't fit.
    /// Directories and some devices give whole records: see [`TransferFlags::ENTRIES`] and [`Device`].
    StreamRead: fn stream_read(stream: &Handle, how: &Transfer, buffers: Slice<'_, Sink<'_>>) -> usize;

    /// Writes `buffers` in order, and gives the number of bytes written.
    ///
    /// On return every reader of the stream can see them. A write of up to 4,096 bytes to a pipe, and any write
    /// to a message stream, is whole or doesn't happen. With no reader left the error is [`Error::BrokenPipe`],
    /// and the picoprocess lives on.
    StreamWrite: fn stream_write(stream: &Handle, how: &Transfer, buffers: Slice<'_, Source<'_>>) -> usize;

    /// Maps a file from `offset` at exactly `mapping.range`, in place of whatever was there.
    ///
    /// The mapping outlives the handle. Touching a page wholly past the file's end raises [`Cause::BeyondFile`].
    ///
    /// # Safety
    /// The range must lie in [`Start::guest_range`] or [`Start::heap_range`], and hold no Rust value.
    StreamMap: [unsafe] fn stream_map(stream: &Handle, offset: u64, mapping: &Mapping) -> ();

    /// Returns once what was written to the file, through handles or shared mappings, would survive a power cut.
    StreamFlush: fn stream_flush(stream: &Handle, depth: Flush) -> ();

    /// Changes the length of a file that is open for writing, or the storage behind a part of it.
    StreamSetLength: fn stream_set_length(stream: &Handle, change: &Resize) -> ();

    /// Gives the server's end of the next connection to a [`Uri::PipeServer`] or a `tcp.srv:`. Interruptible.
    ///
    /// The server is readable while a client waits. In [`StreamMode::NONBLOCKING`] it doesn't wait for one.
    /// A `tcp.srv:` may give [`Error::Preempted`].
    ServerWaitforClient: fn server_wait_for_client(server: &Handle) -> Handle;

    /// Answers [`Query::Metadata`] or [`Query::LinkTarget`] about a file, without opening it.
    StreamAttrQuery: fn stream_attr_query(place: &Place<'_>, query: Query<'_>) -> u64;

    /// Answers a question about a stream, thread or process. Each [`Query`] says what the number means.
    StreamAttrQuerybyHandle: fn stream_attr_query_by_handle(object: &Handle, query: Query<'_>) -> u64;

    /// Changes a stream, thread or process. The number is 0 unless the [`Change`] says otherwise.
    StreamAttrSetbyHandle: fn stream_attr_set_by_handle(object: &Handle, change: &Change<'_>) -> u64;

    /// Makes memory appear at the address that the caller chose, in place of whatever was there.
    ///
    /// # Safety
    /// Every range must lie in [`Start::guest_range`] or [`Start::heap_range`], and hold no Rust value.
    VirtMemAlloc: [unsafe] fn virt_mem_alloc(request: &Allocation) -> ();

    /// Unmaps `range`, which may have holes.
    ///
    /// # Safety
    /// As for [`Host::virt_mem_alloc`].
    VirtMemFree: [unsafe] fn virt_mem_free(range: Range) -> ();

    /// Changes mapped pages. When it returns, no thread can use rights that were taken away, or run
    /// instructions fetched before.
    ///
    /// # Safety
    /// As for [`Host::virt_mem_alloc`].
    VirtMemProtect: [unsafe] fn virt_mem_protect(range: Range, change: &PageChange) -> ();

    /// Starts a thread at `entry(argument)`, with its own [`ThreadBlock`] and [`THREAD_STACK_SIZE`] bytes of stack.
    ///
    /// It inherits the caller's affinity; its FS base and vector state are unspecified. The handle stays safe to
    /// use after the thread has ended, and dropping it doesn't end the thread.
    ThreadCreate: fn thread_create(entry: extern "C" fn(usize) -> !, argument: usize) -> Handle;

    /// Ends the calling thread, and frees its stack. The first thread may end before the others.
    ///
    /// If [`DOORBELL`] is, or becomes, set for this thread, the host rings again for another one.
    ///
    /// # Safety
    /// Nothing may still borrow from the thread's stack.
    ThreadExit: [unsafe] fn thread_exit() -> Never;

    /// Sleeps until `deadline`. Interruptible.
    ThreadDelayExecution: fn thread_delay_execution(deadline: Deadline) -> ();

    /// Lets another thread run.
    ThreadYieldExecution: fn thread_yield_execution() -> ();

    /// Sets [`INTERRUPT`] in a thread's attention word, and raises [`Cause::Interrupt`] on it, wherever it is.
    ///
    /// Given a process, rings its *doorbell*: the same happens to one of its threads, with [`DOORBELL`].
    /// Interrupts may merge, and may be spurious. A target that has ended gives [`Error::Gone`], or success.
    ThreadInterrupt: fn thread_interrupt(target: &Handle) -> ();

    /// Makes an unlocked mutex for the threads of this picoprocess. Waiting on it locks it.
    MutexCreate: fn mutex_create() -> Handle;

    /// Unlocks a mutex, and lets one waiter take it. One that isn't locked gives [`Error::Invalid`].
    MutexUnlock: fn mutex_unlock(mutex: &Handle) -> ();

    /// Makes an event that releases as many waiters as [`Host::event_set`] asks for.
    ///
    /// With [`EventState::Word`] this allocates nothing, and can't fail for lack of resources.
    SynchronizationEventCreate: fn synchronization_event_create(state: EventState) -> Handle;

    /// Makes a clear event that, once set, releases every waiter until it is cleared.
    NotificationEventCreate: fn notification_event_create() -> Handle;

    /// Sets an event. For one on a word, wakes at most `limit` waiters and gives their number; else gives 0.
    EventSet: fn event_set(event: &Handle, limit: u32) -> u32;

    /// Clears an event that holds its own state.
    EventClear: fn event_clear(event: &Handle) -> ();

    /// Gives an event that is set while `stream` is ready for any of `interest`, or has failed or hung up.
    ///
    /// It is cheap, and means nothing once the stream's handle is dropped. Files are always ready.
    StreamGetEvent: fn stream_get_event(stream: &Handle, interest: Readiness) -> Handle;

    /// Waits until one of `objects` is ready, fills in each one's outcome, and gives the number that are ready.
    ///
    /// `objects` is one mutex, one event, or any number of stream events and processes; a process is
    /// readable once it has ended. What is ready already wins over an interrupt and over the deadline.
    ObjectsWaitAny: fn objects_wait_any(objects: SliceMut<'_, WaitItem<'_>>, wait: &Wait) -> usize;

    /// Starts a picoprocess in the same sandbox. It may outlive its creator, and leaves nothing to be reaped.
    ///
    /// # Safety
    /// For a copy, no other thread may be in a call other than a wait, or be changing the libOS's memory.
    ProcessCreate: [unsafe] fn process_create(mode: Creation) -> Created;

    /// Ends the picoprocess with all its threads. The sandbox ends with its first picoprocess, and with its code.
    ///
    /// When a picoprocess ends in any other way, the host rings the doorbell of all the others.
    ProcessExit: fn process_exit(code: u8) -> Never;

    /// Starts a picoprocess, as [`Creation::Fresh`] does, in a new sandbox that has only the rights in `policy`.
    ///
    /// It is that sandbox's first, and the stream to it carries no handle. [`Created::process`] is a pipe of messages,
    /// which takes a signal's [`Order`](crate::launch::Order) and gives each [`Fate`](crate::split::Fate);
    /// closing it ends the new sandbox. `Denied` for rights that the caller lacks, `Unsupported` for a stream that can't
    /// be kept, `LimitReached` for too many splits, and `NoSpace` for too deep a one. Needs [`Capabilities::SPLIT`].
    SandboxSetPolicy: fn sandbox_set_policy(policy: &Narrowing<'_>) -> Created;

    /// Reads a clock.
    SystemTimeQuery: fn system_time_query(clock: Clock) -> u64;

    /// Fills `buffer` with bytes fit for keys, which no copy of this picoprocess will also get.
    RandomBitsRead: fn random_bits_read(buffer: SliceMut<'_, u8>) -> ();

    /// Names the function that takes the exceptions of every thread. Until then a fault ends the picoprocess.
    ///
    /// From here on, a system call instruction outside the PAL raises an exception, and never reaches the host.
    ///
    /// # Safety
    /// `handler` must keep to the rules of an [`ExceptionHandler`].
    ExceptionSetHandler: [unsafe] fn exception_set_handler(handler: ExceptionHandler) -> ();

    /// Leaves an exception handler. The thread goes on with the registers in `context`, and the vector and
    /// floating-point state that it had when the exception was raised.
    ///
    /// # Safety
    /// `context` must be the one that the running handler was given, and describe code that is sound to resume.
    ExceptionReturn: [unsafe] fn exception_return(context: &mut Context) -> Never;

    /// Reads or sets the calling thread's FS base, and gives the base now in force.
    SegmentRegisterAccess: fn segment_register_access(access: SegmentAccess) -> usize;

    /// Writes `data`, which can't be empty, to a two-way `pipe:` stream, with up to [`MAX_HANDLES_SENT`] streams,
    /// processes or stores attached to its first byte. Gives the number of bytes written.
    ///
    /// The receiver gets handles to the same objects, cursors included. It never waits for room, but gives
    /// [`Error::WouldBlock`].
    RpcSendHandle: fn rpc_send_handle(stream: &Handle, data: Bytes<'_>, handles: Slice<'_, &Handle>) -> usize;

    /// Reads like [`Host::stream_read`], and puts the handles that came with the bytes in `handles`.
    ///
    /// One call returns the handles of one send at most. Those that find no room, or that a plain read passes
    /// over, are released.
    RpcRecvHandle: fn rpc_recv_handle(
        stream: &Handle, how: &Transfer, buffers: Slice<'_, Sink<'_>>, handles: SliceMut<'_, Handle>
    ) -> Received;

    /// Makes an empty store of pages, to be sent to another picoprocess. Needs [`Capabilities::BULK_IPC`].
    PhysicalMemoryStore: fn physical_memory_store() -> Handle;

    /// Puts what the readable pages of `range` now hold into `store` at `offset`. Later writes don't change it.
    PhysicalMemoryCommit: fn physical_memory_commit(store: &Handle, offset: u64, range: Range) -> ();

    /// Maps a private copy of the pages at `offset` of `store`, in place of whatever was at `mapping.range`.
    ///
    /// # Safety
    /// As for [`Host::virt_mem_alloc`].
    PhysicalMemoryMap: [unsafe] fn physical_memory_map(store: &Handle, offset: u64, mapping: &Mapping) -> ();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_holds_exactly_the_39_calls() {
        let fixed = "StreamOpen StreamRead StreamWrite StreamMap StreamFlush StreamSetLength ServerWaitforClient \
            StreamAttrQuery StreamAttrQuerybyHandle StreamAttrSetbyHandle VirtMemAlloc VirtMemFree VirtMemProtect \
            ThreadCreate ThreadExit ThreadDelayExecution ThreadYieldExecution ThreadInterrupt MutexCreate MutexUnlock \
            SynchronizationEventCreate NotificationEventCreate EventSet EventClear StreamGetEvent ObjectsWaitAny \
            ProcessCreate ProcessExit SandboxSetPolicy SystemTimeQuery RandomBitsRead ExceptionSetHandler \
            ExceptionReturn SegmentRegisterAccess RpcSendHandle RpcRecvHandle PhysicalMemoryStore \
            PhysicalMemoryCommit PhysicalMemoryMap";
        assert!(CALL_NAMES.iter().copied().eq(fixed.split_whitespace()));
        assert_eq!(size_of::<Pal>(), 39 * size_of::<usize>());
    }
}
