//! Short forms of the calls, for checks to use.

pub use crate::harness::{config, pal, start};
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use pal_abi::launch::Report;
use pal_abi::*;

pub const MILLISECOND: u64 = 1_000_000;
pub const PLAIN: Transfer = Transfer::next(TransferFlags::empty());
pub const FOREVER: Wait = Wait { deadline: Deadline::NEVER, interruptible: false };
pub const NOT_AT_ALL: Wait = Wait { deadline: Deadline::NOW, interruptible: false };

/// `unwrap`, and its opposite, for results whose values can't be printed.
pub trait OrFail<T> {
    fn or_fail(self) -> T;
    fn fails_with(self, expected: Error);
}

impl<T> OrFail<T> for Result<T> {
    #[track_caller]
    fn or_fail(self) -> T {
        match self {
            Ok(value) => value,
            Err(error) => panic!("the call gave {error:?}"),
        }
    }

    #[track_caller]
    fn fails_with(self, expected: Error) {
        assert_eq!(self.err(), Some(expected));
    }
}

/// The argument for a host on which threads and processes are dear.
pub const FEW: &str = "few";

/// How many threads or processes to start at once.
pub fn many() -> usize {
    if config().arguments.iter().any(|word| word == FEW.as_bytes()) { 30 } else { 1000 }
}

pub fn has(capability: Capabilities) -> bool {
    start().capabilities.contains(capability)
}

/// The result of a request that needs `capability`. A host without that must have refused.
#[track_caller]
pub fn given<T>(capability: Capabilities, result: Result<T>) -> Option<T> {
    if has(capability) {
        return Some(result.or_fail());
    }
    result.fails_with(Error::Unsupported);
    None
}

pub fn bytes(text: &str) -> Bytes<'_> {
    text.as_bytes().into()
}

pub fn exit(code: u8) -> ! {
    loop {
        let _ = pal().process_exit(code);
    }
}

pub fn report(report: &Report) {
    write(&device(Device::Launcher).or_fail(), &postcard::to_allocvec(report).expect("it can be encoded")).or_fail();
}

pub fn device(device: Device) -> Result<Handle> {
    Ok(pal().stream_open(&Uri::Device(device))?.stream)
}

pub fn pipe(kind: PipeKind) -> (Handle, Handle) {
    let Opened { stream, peer } = pal().stream_open(&Uri::PipePair(kind)).or_fail();
    (stream, peer)
}

/// The root of the mount at `path`.
pub fn mount(path: &str) -> &'static Handle {
    &start().mounts[config().mounts.iter().position(|mount| mount.path == path.as_bytes()).expect("it is mounted")]
}

pub fn place<'a>(base: &'a Handle, path: &'a str) -> Place<'a> {
    Place { base, path: bytes(path), resolve: Resolve::Plain }
}

pub fn open_with(place: Place<'_>, access: Access, flags: OpenFlags, create: Create<'_>) -> Result<Handle> {
    Ok(pal().stream_open(&Uri::File(FileOpen { place, access, mode: StreamMode::empty(), flags, create }))?.stream)
}

pub fn open(base: &Handle, path: &str, access: Access) -> Result<Handle> {
    open_with(place(base, path), access, OpenFlags::empty(), Create::No)
}

pub fn make(base: &Handle, path: &str, create: Create<'_>) -> Result<Handle> {
    open_with(place(base, path), Access::ReadWrite, OpenFlags::EXCLUSIVE, create)
}

/// A new file in `/data` that holds `content`.
pub fn new_file(name: &str, content: &[u8]) -> Handle {
    let file = make(mount("/data"), name, Create::File(0o644)).or_fail();
    assert_eq!(write_with(&file, &Transfer::at(0), content), Ok(content.len()));
    file
}

pub fn stat(place: Place<'_>) -> Result<Metadata> {
    let mut metadata = Metadata::default();
    pal().stream_attr_query(&place, Query::Metadata(&mut metadata)).map(|_| metadata)
}

pub fn metadata(stream: &Handle) -> Metadata {
    let mut metadata = Metadata::default();
    query(stream, Query::Metadata(&mut metadata)).or_fail();
    metadata
}

pub fn query(object: &Handle, query: Query<'_>) -> Result<u64> {
    pal().stream_attr_query_by_handle(object, query)
}

pub fn change(object: &Handle, change: Change<'_>) -> Result<u64> {
    pal().stream_attr_set_by_handle(object, &change)
}

pub fn read_with(stream: &Handle, how: &Transfer, limit: usize) -> Result<Vec<u8>> {
    let mut buffer = alloc::vec![0; limit];
    let len = pal().stream_read(stream, how, [Sink::from(&mut buffer[..])].as_slice().into())?;
    buffer.truncate(len);
    Ok(buffer)
}

pub fn read(stream: &Handle) -> Result<Vec<u8>> {
    read_with(stream, &PLAIN, 256)
}

/// The start of a file.
pub fn content(file: &Handle) -> Vec<u8> {
    read_with(file, &Transfer::at(0), 256).or_fail()
}

pub fn write_with(stream: &Handle, how: &Transfer, data: &[u8]) -> Result<usize> {
    pal().stream_write(stream, how, [Source::from(data)].as_slice().into())
}

pub fn write(stream: &Handle, data: &[u8]) -> Result<usize> {
    write_with(stream, &PLAIN, data)
}

pub fn send_handles(stream: &Handle, handles: &[&Handle]) {
    assert_eq!(pal().rpc_send_handle(stream, bytes("h"), handles.into()), Ok(1));
}

pub fn receive_handles<const N: usize>(stream: &Handle) -> [Handle; N] {
    let (mut handles, mut byte) = ([Handle::NONE; N], [0]);
    let buffers = [Sink::from(&mut byte[..])];
    let received = pal().rpc_recv_handle(stream, &PLAIN, buffers.as_slice().into(), handles.as_mut_slice().into());
    assert_eq!(received, Ok(Received { bytes: 1, handles: N }));
    handles
}

pub fn now() -> u64 {
    pal().system_time_query(Clock::Monotonic).or_fail()
}

pub fn after(span: u64) -> Deadline {
    Deadline::monotonic(now() + span)
}

/// Waits for one object, and gives what it is ready for.
pub fn wait(object: &Handle, how: &Wait) -> Result<Readiness> {
    let mut items = [WaitItem::new(object)];
    assert_eq!(pal().objects_wait_any(items.as_mut_slice().into(), how)?, 1);
    Ok(items[0].outcome)
}

/// Polls until `condition` holds. The run's time limit ends a wait that is in vain.
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let never_set = pal().notification_event_create().or_fail();
    while !condition() {
        wait(&never_set, &Wait { deadline: after(MILLISECOND), interruptible: false }).fails_with(Error::TimedOut);
    }
}

/// The calling thread's block.
pub fn block() -> &'static ThreadBlock {
    let block: *const ThreadBlock;
    // SAFETY: GS points to the block, which starts with its own address and lasts as long as the thread.
    unsafe {
        core::arch::asm!("mov {}, gs:[0]", out(reg) block, options(nostack, readonly));
        &*block
    }
}

/// Waits until `bit` is set in the calling thread's attention word, and clears it.
pub fn take_attention(bit: u32) {
    eventually(|| block().attention.fetch_and(!bit, SeqCst) & bit != 0);
}

pub fn forever<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// A thread that runs a closure.
pub struct Thread {
    pub handle: Handle,
    done: &'static Handle,
}

impl Thread {
    pub fn spawn(body: impl FnOnce() + Send + 'static) -> Self {
        extern "C" fn enter(body: usize) -> ! {
            // SAFETY: `spawn` leaked the box for this thread alone. Nothing borrows from the stack once it has run.
            unsafe {
                Box::from_raw(body as *mut Box<dyn FnOnce()>)();
                panic!("ThreadExit gave {:?}", pal().thread_exit().err());
            }
        }
        let done = forever(pal().notification_event_create().or_fail());
        let body: Box<dyn FnOnce()> = Box::new(move || {
            body();
            pal().event_set(done, 0).or_fail();
        });
        Self { handle: pal().thread_create(enter, Box::into_raw(Box::new(body)) as usize).or_fail(), done }
    }

    pub fn join(&self) {
        wait(self.done, &FOREVER).or_fail();
    }
}

/// Starts a fresh picoprocess that runs `body` with the stream to its creator.
pub fn fresh(body: fn(Handle)) -> Created {
    // SAFETY: nothing is copied.
    let created = unsafe { pal().process_create(Creation::Fresh) }.or_fail();
    instruct(&created, body);
    created
}

/// Tells a fresh picoprocess what to run. The image is the same there, at another address.
pub fn instruct(fresh: &Created, body: fn(Handle)) {
    write(&fresh.stream, &(body as usize).wrapping_sub(anchor()).to_ne_bytes()).or_fail();
}

pub(crate) fn serve_creator(creator: Handle) {
    let offset = read_with(&creator, &PLAIN, size_of::<usize>()).or_fail().try_into().expect("it is whole");
    // SAFETY: `fresh` sent the offset of such a function.
    let body =
        unsafe { core::mem::transmute::<usize, fn(Handle)>(anchor().wrapping_add(usize::from_ne_bytes(offset))) };
    body(creator);
}

fn anchor() -> usize {
    &raw const GUEST_USED as usize
}

/// Runs `body` in a copy of this picoprocess, if the host makes copies. There must be one thread.
pub fn copy(mode: Creation, body: impl FnOnce()) -> Option<Handle> {
    // SAFETY: there is one thread.
    let created = given(Capabilities::COPY_ON_WRITE, unsafe { pal().process_create(mode) })?;
    created.process.into_option().or_else(|| {
        body();
        exit(0)
    })
}

static GUEST_USED: AtomicUsize = AtomicUsize::new(0);

/// Pages of the guest's range that nothing else uses, and that hold no Rust value.
#[derive(Clone, Copy)]
pub struct Pages(Range);

impl Pages {
    /// Addresses alone, with as many free ones after them.
    pub fn unmapped(count: usize) -> Self {
        let len = count * PAGE_SIZE;
        Self(Range::at(start().guest_range.start + GUEST_USED.fetch_add(2 * len + PAGE_SIZE, SeqCst), len))
    }

    pub fn zeroed(count: usize) -> Self {
        let pages = Self::unmapped(count);
        pages.allocate(Protection::WRITE, MapFlags::empty()).or_fail();
        pages
    }

    pub fn range(self) -> Range {
        self.0
    }

    pub fn page(self, index: usize) -> Self {
        assert!(index * PAGE_SIZE < self.0.len());
        Self(Range::at(self.0.start + index * PAGE_SIZE, PAGE_SIZE))
    }

    pub fn doubled(self) -> Self {
        Self(Range::at(self.0.start, 2 * self.0.len()))
    }

    pub fn allocate(self, protection: Protection, flags: MapFlags) -> Result<()> {
        // SAFETY: as the type says.
        unsafe { pal().virt_mem_alloc(&Allocation::Zeroed(Mapping { range: self.0, protection, flags })) }
    }

    pub fn move_to(self, other: Self) -> Result<()> {
        // SAFETY: as the type says.
        unsafe { pal().virt_mem_alloc(&Allocation::Move(self.0, other.0)) }
    }

    pub fn map(self, file: &Handle, offset: u64, protection: Protection, flags: MapFlags) -> Result<()> {
        // SAFETY: as the type says.
        unsafe { pal().stream_map(file, offset, &Mapping { range: self.0, protection, flags }) }
    }

    pub fn map_store(self, store: &Handle, offset: u64) -> Result<()> {
        let mapping = Mapping { range: self.0, protection: Protection::WRITE, flags: MapFlags::empty() };
        // SAFETY: as the type says.
        unsafe { pal().physical_memory_map(store, offset, &mapping) }
    }

    pub fn change(self, change: PageChange) -> Result<()> {
        // SAFETY: as the type says.
        unsafe { pal().virt_mem_protect(self.0, &change) }
    }

    pub fn free(self) -> Result<()> {
        // SAFETY: as the type says.
        unsafe { pal().virt_mem_free(self.0) }
    }

    /// The first byte.
    pub fn get(self) -> u8 {
        // SAFETY: as the type says. A fault fails the check.
        unsafe { (self.0.start as *const u8).read_volatile() }
    }

    pub fn set(self, byte: u8) {
        // SAFETY: as for `get`.
        unsafe { (self.0.start as *mut u8).write_volatile(byte) }
    }
}
