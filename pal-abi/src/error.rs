//! Why a call failed.

/// What a call gives.
pub type Result<T> = core::result::Result<T, Error>;

/// Why a call failed. A host reports a cause that isn't listed as [`Error::Io`].
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Error {
    /// The host lacks the capability, or this object can't do that.
    Unsupported,
    /// The request makes no sense.
    Invalid,
    /// The handle is of another kind, or wasn't opened for that.
    BadHandle,
    /// A [`Source`](crate::Source) or [`Sink`](crate::Sink) faulted.
    BadAddress,
    /// The thread wanted attention before the transfer began, so it is unknown whether it would have waited.
    Preempted,
    /// The call was waiting, and the thread was interrupted.
    Interrupted,
    /// The deadline passed.
    TimedOut,
    /// The call would have to wait, and was told not to.
    WouldBlock,
    /// Waiting for the lock would never end.
    Deadlock,
    /// The file's mode, or the sandbox's policy, denies the access.
    Denied,
    /// Only an owner or a privileged user may do that.
    NotPermitted,
    /// The file is in a read-only mount.
    ReadOnly,
    /// There is no such name, server or watch.
    NotFound,
    /// The name or watch is taken.
    Exists,
    /// A directory was needed.
    NotDirectory,
    /// A directory won't do.
    IsDirectory,
    /// The directory has entries.
    NotEmpty,
    /// A symbolic link was met where none may be followed, or too many were.
    Symlink,
    /// A name or a path is too long.
    NameTooLong,
    /// The two names are in different mounts.
    CrossMount,
    /// The file has as many links as it can.
    TooManyLinks,
    /// The object is in use.
    Busy,
    /// The file is a program that the host is running.
    ProgramBusy,
    /// The stream has no positions.
    NotSeekable,
    /// The stream isn't a terminal.
    NotTerminal,
    /// The stream can't be mapped.
    NotMappable,
    /// Nothing is there: no data past the offset, or no reader at the FIFO.
    NothingThere,
    /// The file has no such extended attribute.
    NoAttribute,
    /// The answer doesn't fit the buffer.
    BufferTooSmall,
    /// The value or message is larger than the host takes.
    TooLarge,
    /// The file would outgrow its limit.
    FileTooLarge,
    /// The number doesn't fit its type.
    Overflow,
    /// The storage is full.
    NoSpace,
    /// The user's share of the storage is full.
    Quota,
    /// The host is out of memory or of mappings.
    NoMemory,
    /// The picoprocess holds as many handles as it may.
    TooManyHandles,
    /// The sandbox has as many threads, processes or locks as it may.
    LimitReached,
    /// Nobody reads the other end.
    BrokenPipe,
    /// The peer went away with data unread.
    Reset,
    /// Nothing listens at the address.
    Refused,
    /// The connection ended before it could be used.
    Aborted,
    /// Another stream has the address.
    AddressInUse,
    /// The address isn't one of this machine's.
    AddressUnavailable,
    /// No route leads to the network.
    NetworkUnreachable,
    /// The machine doesn't answer.
    HostUnreachable,
    /// The stream has no peer.
    NotConnected,
    /// A datagram has nowhere to go.
    NoDestination,
    /// The stream has a peer, or is a server.
    AlreadyConnected,
    /// The connection is being made.
    InProgress,
    /// An earlier request to connect has no outcome yet.
    StillInProgress,
    /// The host lacks the family, or the address isn't of the stream's.
    WrongFamily,
    /// The stream doesn't have the option.
    NoOption,
    /// The thread or process has ended.
    Gone,
    /// The host's clock was set while a timer depended on it.
    Cancelled,
    /// The file vanished from a network file system.
    Stale,
    /// The device failed.
    Io,
}
