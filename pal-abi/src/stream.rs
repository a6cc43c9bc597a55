//! Naming, opening, reading and writing streams.

use crate::{Bytes, Clock, Deadline, Family, Handle, Label, Protocol, Readiness};
use bitflags::bitflags;
use core::cell::Cell;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The name of a stream, already parsed: each variant is a scheme.
#[repr(C, u32)]
pub enum Uri<'a> {
    /// `file:`, a file or directory.
    File(FileOpen<'a>),
    /// `pipe:` with no name: two connected ends. Of a [`PipeKind::OneWay`], [`Opened::peer`] is the writer's.
    PipePair(PipeKind),
    /// `pipe:NAME`, a connection to the server of that name and kind. It is made at once, before the server has
    /// taken it. [`Error::NotFound`](crate::Error::NotFound) if there is no server, and
    /// [`Error::WouldBlock`](crate::Error::WouldBlock) if too many connections wait for it.
    Pipe(PipeName<'a>),
    /// `pipe.srv:NAME`. The name is taken until the last handle to the server, in any picoprocess, is gone.
    PipeServer(PipeName<'a>),
    /// `pipe:NAME`, a second handle to the end that was [published](crate::Change::Publish) under that name.
    /// [`Error::NotFound`](crate::Error::NotFound) if there is none, or it has hung up.
    Published(Bytes<'a>),
    /// `pipe:`, bytes to and from a server of the host's, whose [`FileKind::Socket`](crate::FileKind::Socket) is this
    /// root of a writable mount. `Denied` for any other file, and `WouldBlock` if too many connections wait.
    HostServer(&'a Handle),
    /// `tcp:` or `udp:`, with no address yet. It becomes a `tcp.srv:` or `udp.srv:` by
    /// [`Change::Bind`](crate::Change::Bind). What is said of two-way pipes holds for these too.
    Network(Protocol, Family),
    /// `dev:`, something of the host's.
    Device(Device),
    /// A second handle to an open stream, sharing its cursor, mode and locks.
    Same(&'a Handle),
    /// No stream, but the picoprocess of this sandbox that has this [identity](crate::Query::Identity) now. It is an
    /// error if there is none. Needs [`Capabilities::COPY_ON_WRITE`](crate::Capabilities::COPY_ON_WRITE).
    Process(u64),
}

/// What [`Host::stream_open`](crate::Host::stream_open) gives.
#[repr(C)]
#[derive(Default)]
pub struct Opened {
    /// The stream; [`Handle::NONE`] for a [`Create`] that opens nothing.
    pub stream: Handle,
    /// The other end of a pair; else [`Handle::NONE`].
    pub peer: Handle,
}

/// Where a file is: a directory, and a path from it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// Where the path starts.
    pub base: &'a Handle,
    /// Under 4,096 bytes. Empty means `base` itself, which then may be any file, even an unlinked one.
    pub path: Bytes<'a>,
    /// How the path is read.
    pub resolve: Resolve,
}

/// How a host reads a path.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolve {
    /// The path is `..` alone, or plain names. The caller has seen that all but the last are directories of one
    /// mount, and the last is never followed. If that has changed, the host may refuse or follow, but never
    /// leaves what the policy grants.
    Plain,
    /// Any path, as the guest would see it, up to a last symbolic link. Needs
    /// [`Capabilities::GUEST_VIEW`](crate::Capabilities::GUEST_VIEW).
    View,
    /// The same, and through a last symbolic link.
    ViewFollow,
}

/// A request for a `file:` stream.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct FileOpen<'a> {
    /// The file.
    pub place: Place<'a>,
    /// What the handle is for.
    pub access: Access,
    /// The mode that it starts in.
    pub mode: StreamMode,
    /// How to open it.
    pub flags: OpenFlags,
    /// What to make.
    pub create: Create<'a>,
}

/// What a handle allows.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    /// No data: it serves as a [`Place::base`], and for attributes. It can be of a symbolic link.
    Locate,
    /// Reading.
    Read,
    /// Writing.
    Write,
    /// Both.
    ReadWrite,
}

bitflags! {
    /// Options of [`FileOpen`].
    #[repr(transparent)]
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
    pub struct OpenFlags: u32 {
        /// Fail unless it is a directory.
        const DIRECTORY = 1;
        /// Empty the file.
        const TRUNCATE = 1 << 1;
        /// Fail if the name exists. With [`Create::Unnamed`], the file can never be given one.
        const EXCLUSIVE = 1 << 2;
        /// Every write is followed by a [`Flush::Data`].
        const SYNC_DATA = 1 << 3;
        /// Every write is followed by a [`Flush::File`].
        const SYNC_FILE = 1 << 4;
        /// Reads leave the access time alone.
        const KEEP_ACCESS_TIME = 1 << 5;
    }

    /// How an open stream behaves, for every handle to it in every picoprocess.
    #[repr(transparent)]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct StreamMode: u32 {
        /// Calls give [`Error::WouldBlock`](crate::Error::WouldBlock) and don't wait.
        const NONBLOCKING = 1;
        /// Every write goes to the end of the file, in one step.
        const APPEND = 1 << 1;
        /// A file bypasses the host's cache, and a one-way pipe keeps the bounds of writes.
        const DIRECT = 1 << 2;
    }

    /// Options of a [`Transfer`].
    #[repr(transparent)]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct TransferFlags: u32 {
        /// The call is interruptible, and may give [`Error::Preempted`](crate::Error::Preempted).
        const INTERRUPTIBLE = 1;
        /// Don't wait, whatever the stream's mode. For two-way pipes.
        const NO_WAIT = 1 << 1;
        /// Leave what is read in the stream. For pipes; on a one-way pipe it never waits.
        const PEEK = 1 << 2;
        /// Give the whole length of a message, though less fitted. For message pipes and UDP. TCP drops what is read.
        const WHOLE_LENGTH = 1 << 3;
        /// Read a directory into one buffer, as [`EntryHeader`] records. `.` and `..` are among them.
        const ENTRIES = 1 << 4;
        /// Read TCP's urgent byte, or write one buffer whose last byte is that.
        const URGENT = 1 << 5;
        /// More is about to be written, so a TCP host may wait for it. A hint.
        const MORE = 1 << 6;
        /// Wait until the buffers are full, if a TCP stream waits at all.
        const FILL = 1 << 7;
    }
}

/// What opening makes. Permissions are the low nine bits and the sticky bit, used as given: a host never sets
/// a set-user-ID or set-group-ID bit on a file.
#[repr(C, u32)]
#[derive(Clone, Copy)]
pub enum Create<'a> {
    /// Nothing: the file must exist.
    No,
    /// A file with these permissions, if the name is free.
    File(u32),
    /// A file with these permissions and no name, stored with the directory that the place names.
    Unnamed(u32),
    /// A directory with these permissions. Like the kinds below, it needs a free name, and isn't opened.
    Directory(u32),
    /// A FIFO with these permissions.
    Fifo(u32),
    /// A name of kind [`FileKind::Socket`](crate::FileKind::Socket), behind which nothing listens.
    Socket(u32),
    /// A symbolic link with this text.
    Symlink(Bytes<'a>),
    /// Another name for this file, which must be in the same mount.
    Link(&'a Handle),
}

/// What a pipe carries.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PipeKind {
    /// Bytes, in one direction. It can't have a name.
    OneWay,
    /// Bytes, in both directions.
    Bytes,
    /// Messages of up to 128 KiB at least, in both directions.
    Messages,
}

/// A name that only this sandbox can reach.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PipeName<'a> {
    /// Up to 160 bytes, NUL allowed.
    pub name: Bytes<'a>,
    /// What its connections carry.
    pub kind: PipeKind,
}

/// A `dev:` stream.
#[repr(C, u32)]
#[derive(Clone, Copy)]
pub enum Device {
    /// The caller's standard stream 0, 1 or 2. The first picoprocess can take each once; the host keeps no copy
    /// of input or output, so that their peers see them close. `NotFound` if the caller had it closed.
    Standard(u32),
    /// The message stream to the launcher, for the types in [`launch`](crate::launch). All picoprocesses share
    /// it. The host rings the first one's doorbell after each message that it sends.
    Launcher,
    /// Where `--trace` goes. `NotFound` without that flag.
    Trace,
    /// In a fresh picoprocess, the byte stream to its creator, once. `NotFound` in the first.
    Creator,
    /// A 64-bit counter that starts at 0. A write of 8 bytes adds to it, waiting while the sum would pass
    /// 2^64 - 2. A read waits until it is non-zero, then takes all of it. Each write is an event for a readiness
    /// set. Needs [`Capabilities::COUNTERS`](crate::Capabilities::COUNTERS), as the next two do.
    Counter,
    /// A counter of which a read takes 1.
    Semaphore,
    /// A counter of the times that its [`Change::Timer`](crate::Change::Timer) has expired.
    Timer(Clock),
    /// A set of streams, kept by [`Change::Watch`](crate::Change::Watch). A read into one buffer waits for
    /// [`Transfer::deadline`], and gives [`ReadyEvent`] records at a cost that follows their number; 0 bytes at the
    /// deadline. Needs [`Capabilities::READINESS_SETS`](crate::Capabilities::READINESS_SETS).
    ReadinessSet,
    /// A set of files, kept by [`Change::WatchFile`](crate::Change::WatchFile). A read gives [`FileEventHeader`]
    /// records. Needs [`Capabilities::FILE_WATCHES`](crate::Capabilities::FILE_WATCHES).
    FileWatcher,
    /// An empty file in memory, with no name, that takes [`Seals`](crate::Seals). Needs
    /// [`Capabilities::SHARED_MEMORY`](crate::Capabilities::SHARED_MEMORY).
    Memory,
    /// Stands for the device that is the mount with this index. It is ready when that is, or has been withdrawn. All
    /// else is done by [`Query::Device`](crate::Query::Device).
    Granted(u32),
    /// What the processor vouches for. A write gives the evidence's input, whole, and a read at an offset gives the
    /// result. Needs [`Capabilities::ATTESTATION`](crate::Capabilities::ATTESTATION).
    Attestation(Evidence),
}

/// What a [`Device::Attestation`] gives. An input that the host keeps for its own use is `Denied`.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// The name of the scheme that quotes follow, or `none`.
    Scheme,
    /// The [`Self::TARGET`] bytes by which others address a report to this program.
    OwnTarget,
    /// A report, for a program on this machine. Its input is [`Self::DATA`] bytes to vouch for, and that one's target.
    Report,
    /// A quote, for anyone. Its input is [`Self::DATA`] bytes to vouch for.
    Quote,
    /// A key that only this very program gets, on this machine.
    ProgramKey,
    /// A key that its signer's programs of the same product and version get, on this machine.
    SignerKey,
    /// The [`Self::VERSIONS`] bytes that say how new this program and this machine are.
    Versions,
    /// The key of an encrypted mount. Its input is such versions, and the key's name. A name that the host derives no
    /// key for is `NotFound`, and versions that are later than the present ones are `Denied`.
    MountKey,
}

impl Evidence {
    /// The length of the data in a report or a quote.
    pub const DATA: usize = 64;
    /// The length of a target.
    pub const TARGET: usize = 512;
    /// The length of the versions.
    pub const VERSIONS: usize = 20;
    /// The length of the longest result.
    pub const MAX: usize = 16 << 10;
}

/// Where in a stream a transfer happens.
#[repr(C, u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Position {
    /// Next in the stream. For a file that is its cursor, which moves; only standard streams and directories have
    /// one without [`Capabilities::CURSORS`](crate::Capabilities::CURSORS).
    Next,
    /// At this offset of a file.
    At(u64),
}

/// How to read or write.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Transfer<'a> {
    /// Where.
    pub position: Position,
    /// Options.
    pub flags: TransferFlags,
    /// When a read of a [`Device::ReadinessSet`] stops waiting. Other streams take no notice.
    pub deadline: Deadline,
    /// For UDP: the label of a write, or the place for that of a read. Such a write waits for no room. A server can
    /// answer only those peers whose address it has read.
    pub label: Option<&'a Cell<Label>>,
    /// For a write with no buffers to a TCP stream that doesn't wait: the part of a file to send. A host that can't
    /// send from that file gives `Unsupported` or `Invalid`.
    pub source: Option<&'a FilePart<'a>>,
}

/// See [`Transfer::source`].
#[repr(C)]
pub struct FilePart<'a> {
    /// A file that is open for reading. Its cursor stays where it is.
    pub file: &'a Handle,
    /// Which bytes.
    pub extent: Extent,
}

impl Transfer<'_> {
    /// The next bytes of a stream.
    pub const fn next(flags: TransferFlags) -> Self {
        Self { position: Position::Next, flags, deadline: Deadline::NEVER, label: None, source: None }
    }

    /// The bytes at `offset` of a file.
    pub const fn at(offset: u64) -> Self {
        Self {
            position: Position::At(offset),
            flags: TransferFlags::empty(),
            deadline: Deadline::NEVER,
            label: None,
            source: None,
        }
    }
}

/// The most buffers in one transfer.
pub const MAX_BUFFERS: usize = 1024;

/// The most handles in one send.
pub const MAX_HANDLES_SENT: usize = 250;

/// What [`Host::rpc_recv_handle`](crate::Host::rpc_recv_handle) got.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Received {
    /// The number of bytes.
    pub bytes: usize,
    /// The number of handles.
    pub handles: usize,
}

/// How much a flush covers.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flush {
    /// The data, and what is needed to read it back.
    Data,
    /// The data and all metadata.
    File,
    /// Every file stored with this one.
    FileSystem,
}

/// A part of a file.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    /// Its first byte.
    pub offset: u64,
    /// Its length.
    pub len: u64,
}

/// A change to a file's length or storage. A host may lack any but the first.
#[repr(C, u32)]
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Resize {
    /// Cut the file, or extend it with zeros.
    To(u64),
    /// Set storage aside, and extend the file to cover it.
    Allocate(Extent),
    /// Set storage aside, and keep the length.
    Reserve(Extent),
    /// Make the part zeros, free its storage, and keep the length.
    Punch(Extent),
    /// Take the part out, and close the gap.
    Collapse(Extent),
    /// Open a gap of zeros.
    Insert(Extent),
}

/// The start of a directory entry. The name and a NUL follow, then padding to a multiple of 8 bytes.
#[repr(C, packed)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct EntryHeader {
    /// The file's [`Metadata::inode`](crate::Metadata::inode).
    pub inode: u64,
    /// The cursor of the entry after this one. It stays good while entries come and go.
    pub next: u64,
    /// The length of the whole record.
    pub len: u16,
    /// A [`FileKind`](crate::FileKind), or 0 if the host doesn't know.
    pub kind: u8,
}

/// A record from a [`Device::ReadinessSet`].
#[repr(C, packed)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct ReadyEvent {
    /// What the stream is ready for.
    pub readiness: Readiness,
    /// The key that it was added with.
    pub key: u64,
}

/// The start of a record from a [`Device::FileWatcher`].
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct FileEventHeader {
    /// The watch's number; -1 for [`FileEvents::OVERFLOW`](crate::FileEvents::OVERFLOW).
    pub watch: i32,
    /// What happened, as [`FileEvents`](crate::FileEvents).
    pub events: u32,
    /// The same in the two halves of a rename.
    pub cookie: u32,
    /// The length of what follows: the name of an entry of the watched directory, padded with NULs.
    pub name_len: u32,
}
