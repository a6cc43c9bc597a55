//! What an enclave and the hub tell each other. Both ends have one MRENCLAVE, so this is no stored format.

use alloc::vec::Vec;
use pal_abi::{
    Access, Existing, FileSystemInfo, Metadata, NewTime, OpenFlags, PipeKind, Readiness, Resize, Result, StreamMode,
    Whence,
};
use serde::{Deserialize, Serialize};

/// The most bytes that one request or reply moves, and so the longest message of a pipe.
pub const MAX_DATA: usize = 1 << 20;

/// A read of no more than this from a file's start is remembered. The libOS keeps flags there that all processes
/// share and that rarely change, and it reads one for every `stat`.
pub const HEAD_LEN: usize = 8;

/// What an end of a FIFO is ready for once the other end has been opened.
pub const PARTNERED: Readiness = Readiness::from_bits_retain(1 << 31);

/// An open stream or a process. None is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id(pub u64);

impl Id {
    /// The enclave that keeps the hub.
    pub const FIRST: Self = Self(1);
}

/// What never changes about an open stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Class {
    /// An end of a pipe or FIFO.
    Pipe(PipeKind),
    /// A pipe server.
    Server,
    /// A regular file that is open for its data.
    File,
    /// A directory, or a file that is only located.
    Place,
}

/// One hold on an open stream, which a [`ToHub::Close`] gives up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stream {
    /// Which one.
    pub id: Id,
    /// What it is.
    pub class: Class,
}

/// A handle on its way. `D` is a descriptor of the host's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Parcel<D> {
    /// One of the hub's streams.
    Stream(Stream),
    /// A process.
    Process(Id),
    /// Something that the hub only carries: its description, and the descriptor behind it.
    Foreign(Vec<u8>, Option<D>),
}

impl<D> Parcel<D> {
    /// The same with another form of its descriptor.
    pub fn map<E>(self, convert: impl FnOnce(D) -> Option<E>) -> Parcel<E> {
        match self {
            Self::Stream(stream) => Parcel::Stream(stream),
            Self::Process(process) => Parcel::Process(process),
            Self::Foreign(description, descriptor) => Parcel::Foreign(description, descriptor.and_then(convert)),
        }
    }
}

/// The bytes and handles that go with a request or a reply.
#[derive(Debug, PartialEq, Eq)]
pub struct Cargo<D> {
    /// What is written, or was read.
    pub data: Vec<u8>,
    /// What is attached to its first byte.
    pub parcels: Vec<Parcel<D>>,
}

impl<D> Default for Cargo<D> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<D> From<Vec<u8>> for Cargo<D> {
    fn from(data: Vec<u8>) -> Self {
        Self { data, parcels: Vec::new() }
    }
}

/// From an enclave to the hub.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToHub {
    /// A request, whose reply has the same tag.
    Call(u32, Request),
    /// Start an enclave. The reply is [`Reply::Spawned`].
    Spawn(u32),
    /// Give up one hold on a stream.
    Close(Id),
    /// Do this to a process.
    Control(Id, Control),
    /// The sender is ending of its own will, and has written all that it meant to.
    Goodbye,
}

/// What the host is asked to do to a process.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Control {
    /// Ring its doorbell.
    Ring,
    /// End it.
    Kill,
    /// Freeze or thaw it.
    Freeze(bool),
}

/// From the hub to an enclave.
#[derive(Debug, Serialize, Deserialize)]
pub enum FromHub {
    /// The first message, which makes a blank enclave a process. The sandbox's config is its cargo.
    Welcome(Welcome),
    /// The outcome of the request with this tag.
    Reply(u32, Result<Reply>),
    /// News of readiness.
    Notice(Notice),
}

/// What a new process starts with.
#[derive(Debug, Serialize, Deserialize)]
pub struct Welcome {
    /// Who it is.
    pub process: Id,
    /// The stream to its creator.
    pub creator: Stream,
    /// The roots of the private mounts.
    pub roots: Vec<Stream>,
    /// The user and the group that the sandbox's own files have.
    pub owner: (u32, u32),
}

/// News of a stream or process. That which a request causes comes before its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Notice {
    /// It is ready for none of this, and hasn't failed or hung up. A `Ready` will follow when that changes.
    Quiet(Id, Readiness),
    /// It has become ready. No more news of it follows unasked.
    Ready(Id, Readiness),
    /// The file starts with these bytes. A `Ready` will follow when it is changed.
    Head(Id, [u8; HEAD_LEN]),
}

/// Something for the hub to do.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Make two connected ends.
    Pair(PipeKind),
    /// Connect to the server with this name.
    Connect(Vec<u8>, PipeKind),
    /// Make a server.
    Serve(Vec<u8>, PipeKind),
    /// Get the end that was published under this name.
    Published(Vec<u8>),
    /// Say what each is ready for, of the given interest, and watch those that are ready for nothing.
    Poll(Vec<(Id, Readiness)>),
    /// Do this to a stream that the sender holds.
    On(Id, Operation),
}

/// A read or a write of a pipe.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Flow {
    /// Give `WouldBlock`, whatever the stream's mode.
    pub no_wait: bool,
    /// Leave what is read in the pipe.
    pub peek: bool,
    /// How many handles a read has room for.
    pub handles: u8,
}

/// As [`pal_abi::Create`].
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the variants are the ABI's of the same names")]
pub enum Making {
    No,
    File(u32),
    Unnamed(u32),
    Directory(u32),
    Fifo(u32),
    Socket(u32),
    Symlink(Vec<u8>),
    Link(Id),
}

/// As [`pal_abi::FileOpen`].
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are the ABI's of the same names")]
pub struct Opening {
    pub path: Vec<u8>,
    pub access: Access,
    pub mode: StreamMode,
    pub flags: OpenFlags,
    pub create: Making,
}

/// What is done to one stream.
#[derive(Debug, Serialize, Deserialize)]
pub enum Operation {
    /// Open or make a file from here.
    Open(Opening),
    /// Read up to this many bytes of a pipe.
    Receive(usize, Flow),
    /// Put the cargo back at the front of a pipe of bytes: the reader's buffer faulted.
    PutBack,
    /// Write the cargo to a pipe.
    Send(Flow),
    /// Take a server's next connection.
    Accept,
    /// Read a file: offset and length.
    Read(u64, usize),
    /// Write the cargo to a file at this offset.
    Write(u64),
    /// Read up to this many bytes of a directory's entries, from its cursor or the one given.
    List(Option<u64>, usize),
    /// Change a file's length or storage.
    Resize(Resize),
    /// Ask about the file at this path from here; empty for the stream itself.
    Query(Vec<u8>, Question),
    /// Change an attribute.
    Change(Alteration),
}

/// As [`pal_abi::Query`]. An answer of bytes is the reply's cargo.
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the variants are the ABI's of the same names")]
pub enum Question {
    Metadata,
    LinkTarget,
    PathFrom(Id),
    FileSystem,
    Xattr(Vec<u8>),
    XattrNames,
    Mode,
    Unread,
    Unsent,
    Capacity,
}

/// As [`pal_abi::Change`]. The value of an extended attribute is the request's cargo.
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the variants are the ABI's of the same names")]
pub enum Alteration {
    Unlink(Vec<u8>),
    RemoveDirectory(Vec<u8>),
    Rename { name: Vec<u8>, to: Id, new_name: Vec<u8>, existing: Existing },
    Permissions(u32),
    Times(NewTime, NewTime),
    SetXattr(Vec<u8>, Existing),
    RemoveXattr(Vec<u8>),
    Mode(StreamMode),
    Cursor(Whence, i64),
    Capacity(u64),
    Shutdown(Readiness),
    Publish(Vec<u8>),
}

/// What a request gives.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// A count, or 0 where there is nothing to say. For a message that was read, its whole length.
    Number(u64),
    /// The request would wait, after moving this many bytes. The stream is now watched.
    Blocked(usize),
    /// A stream.
    Opened(Stream),
    /// An end of a FIFO, whose opener is to wait until it is [`PARTNERED`].
    Lonely(Stream),
    /// Two ends. Of a one-way pipe, the second is the writer's.
    Pair(Stream, Stream),
    /// A process, and the stream to it.
    Spawned(Id, Stream),
    /// What each object of a poll is ready for.
    Readiness(Vec<Readiness>),
    /// What a file is.
    Metadata(Metadata),
    /// The storage that it is in.
    FileSystem(FileSystemInfo),
    /// How a stream is open.
    Mode(Access, StreamMode),
}

impl Reply {
    pub(crate) const DONE: Self = Self::Number(0);
}
