//! What each call asks, and what it is answered.

use pal_abi::{
    Access, Address, Apply, Clock, CpuSet, Deadline, Existing, Extent, Family, FileKind, FileSystemInfo, Label,
    NewTime, OpenFlags, Position, Protection, Protocol, Queue, Range, Readiness, SocketOption, StreamMode, SystemInfo,
    TcpStatus, TerminalSettings, TransferFlags, Usage, Whence, WindowSize,
};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The host's number for a stream or a process. It means nothing to the enclave.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct StreamId(pub u32);

/// What a call is about.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Subject {
    /// A stream, or another process.
    Stream(StreamId),
    ThisProcess,
    /// A thread of this enclave, by its index.
    Thread(u32),
}

#[derive(Serialize, Deserialize)]
pub enum Open<'a> {
    /// As [`pal_abi::FileOpen`], with a plain path.
    File {
        base: StreamId,
        path: &'a [u8],
        access: Access,
        mode: StreamMode,
        flags: OpenFlags,
        create: Create<'a>,
    },
    /// The root of the mount with this index.
    Mount(u32),
    Standard(u32),
    Trace,
    Network(Protocol, Family),
    /// As [`pal_abi::Uri::HostServer`].
    HostServer(StreamId),
    /// The other end of the stream that a [`Spawn`] gave.
    Creator,
}

/// As [`pal_abi::Create`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Create<'a> {
    No,
    File(u32),
    Unnamed(u32),
    Directory(u32),
    Fifo(u32),
    Socket(u32),
    Symlink(&'a [u8]),
    Link(StreamId),
}

/// `None` if something was made, and not opened.
pub type NewStream = Option<(StreamId, FileKind)>;

#[derive(Serialize, Deserialize)]
pub struct Close(pub StreamId);

#[derive(Serialize, Deserialize)]
pub struct Read {
    pub stream: StreamId,
    pub position: Position,
    pub flags: TransferFlags,
    pub room: u32,
    pub wants_label: bool,
}

/// The bytes come with it, as far as they fit.
#[derive(Serialize, Deserialize)]
pub struct Arrival {
    pub len: u64,
    pub label: Option<Label>,
}

/// `len` bytes go with it.
#[derive(Serialize, Deserialize)]
pub struct Write {
    pub stream: StreamId,
    pub position: Position,
    pub flags: TransferFlags,
    pub len: u32,
    pub label: Option<Label>,
    /// As [`pal_abi::Transfer::source`].
    pub source: Option<(StreamId, Extent)>,
}

/// Gives the length of the [`pal_abi::EntryHeader`] records that come with the reply.
#[derive(Serialize, Deserialize)]
pub struct List {
    pub directory: StreamId,
    pub position: Position,
    pub room: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Flush(pub StreamId, pub pal_abi::Flush);

#[derive(Serialize, Deserialize)]
pub struct Resize(pub StreamId, pub pal_abi::Resize);

#[derive(Serialize, Deserialize)]
pub struct Accept(pub StreamId);

/// An empty path means the base itself.
#[derive(Serialize, Deserialize)]
pub struct Stat<'a> {
    pub base: StreamId,
    pub path: &'a [u8],
}

#[derive(Serialize, Deserialize)]
pub struct Query<'a> {
    pub subject: Subject,
    #[serde(borrow)]
    pub question: Question<'a>,
    /// For a text.
    pub room: u32,
}

/// As [`pal_abi::Query`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Question<'a> {
    /// Of the link at this path from the subject.
    LinkTarget(&'a [u8]),
    PathFrom(StreamId),
    FileSystem,
    Xattr(&'a [u8]),
    XattrNames,
    Mode,
    Unread,
    Unsent,
    Capacity,
    Terminal,
    WindowSize,
    OwnAddress,
    PeerAddress,
    Option(SocketOption),
    Failure,
    AtUrgentByte,
    Tcp,
    Usage,
    CpuTime,
    Affinity,
    CurrentCpu,
    System,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Number(u64),
    /// The length of a text, which comes with the reply unless there was no room at all.
    Text(u32),
    FileSystem(FileSystemInfo),
    Mode(Access, StreamMode),
    Terminal(TerminalSettings),
    WindowSize(WindowSize),
    Address(Address),
    Tcp(TcpStatus),
    Usage(Usage),
    Affinity(CpuSet),
    System(SystemInfo),
}

#[derive(Serialize, Deserialize)]
pub struct Change<'a> {
    pub subject: Subject,
    #[serde(borrow)]
    pub edit: Edit<'a>,
}

/// As [`pal_abi::Change`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Edit<'a> {
    Unlink(&'a [u8]),
    RemoveDirectory(&'a [u8]),
    Rename { name: &'a [u8], to: StreamId, new_name: &'a [u8], existing: Existing },
    Permissions(u32),
    Times(NewTime, NewTime),
    SetXattr(&'a [u8], &'a [u8], Existing),
    RemoveXattr(&'a [u8]),
    Mode(StreamMode),
    Cursor(Whence, i64),
    Capacity(u64),
    Shutdown(Readiness),
    Bind(Address),
    Listen(u32),
    Connect(Address),
    Disconnect,
    Option(SocketOption, i32),
    Terminal(TerminalSettings, Apply),
    WindowSize(WindowSize),
    Discard(Queue),
    Drain,
    Pause(Queue, bool),
    Affinity(CpuSet),
    Alarm(u64),
    CpuAlarm(u64),
    Kill,
    Freeze(bool),
}

/// `streams` [`StreamId`]s go with it, and then `len` bytes.
#[derive(Serialize, Deserialize)]
pub struct Send {
    pub carrier: StreamId,
    pub streams: u32,
    pub len: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Receive {
    pub carrier: StreamId,
    pub flags: TransferFlags,
    pub room: u32,
}

/// `len` bytes come with it, and then `streams` [`StreamId`]s.
#[derive(Serialize, Deserialize)]
pub struct Delivery {
    pub len: u32,
    pub streams: u32,
}

/// `watches` [`Watch`]es go with it, and come back filled in. A [`Wake`] that came since the last one ends it at once.
#[derive(Serialize, Deserialize)]
pub struct Wait {
    pub watches: u32,
    pub deadline: Deadline,
    pub interruptible: bool,
}

/// A stream or process that a [`Wait`] is for.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Watch {
    pub stream: StreamId,
    pub interest: Readiness,
    pub outcome: Readiness,
}

impl Watch {
    pub const fn new(stream: StreamId, interest: Readiness) -> Self {
        Self { stream, interest, outcome: Readiness::empty() }
    }
}

/// Names a thread by its index.
#[derive(Serialize, Deserialize)]
pub struct Wake(pub u32);

#[derive(Serialize, Deserialize)]
pub struct Interrupt(pub Subject);

#[derive(Serialize, Deserialize)]
pub struct Yield;

#[derive(Serialize, Deserialize)]
pub struct Time(pub Clock);

#[derive(Serialize, Deserialize)]
pub struct StartThread(pub u32);

#[derive(Serialize, Deserialize)]
pub struct Pages(pub Range, pub PageRequest);

/// The host's part in a change to pages.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum PageRequest {
    /// Leave them no more than these rights.
    Restrict(Protection),
    /// Let its own page tables allow these.
    Extend(Protection),
    /// Mark them for removal.
    Trim,
    /// Remove them, now that the enclave has accepted that.
    Remove,
}

#[derive(Serialize, Deserialize)]
pub struct Spawn;

/// As [`pal_abi::Created`].
#[derive(Serialize, Deserialize)]
pub struct Child {
    pub process: StreamId,
    pub stream: StreamId,
}

/// An encoded [`pal_abi::launch::Report`].
#[derive(Serialize, Deserialize)]
pub struct Report<'a>(pub &'a [u8]);

/// Gives `WouldBlock` if there is none.
#[derive(Serialize, Deserialize)]
pub struct Order;

#[derive(Serialize, Deserialize)]
pub struct Exit(pub u8);

/// For the quoting enclave. Gives the length of what comes with the reply, or `NotFound` if the host has none.
#[derive(Serialize, Deserialize)]
pub enum Quote<'a> {
    /// Its target.
    Target,
    /// Its quote of this report, which is addressed to it.
    Of(&'a [u8]),
}
