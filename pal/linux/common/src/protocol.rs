//! What a picoprocess asks of the monitor.
//!
//! The monitor knows nothing of who asks, so a copy of a picoprocess needs no introduction. A message holds a
//! [`Request`] in postcard's encoding and then its payload, if any. Its first descriptor is a socket for the reply,
//! and the others are what the request is about: holding them is the right to ask. A reply holds a native `i64`,
//! which is a result or a negated errno, and then its payload and descriptors.

use crate::files::Opening;
use pal_abi::{Address, Family, Label, Protocol, SocketOption};
use pal_abi::{Clock, CpuSet, Existing, FileEvents, NewTime, PipeKind, Resize};
use serde::{Deserialize, Serialize};

/// The longest encoded request: two paths and a little more.
pub const MAX_REQUEST: usize = 2 * 4096 + 64;
/// The longest payload of a request. With the request, it fits a socket's default buffer.
pub const MAX_PAYLOAD: usize = 192 << 10;
/// The longest UDP datagram.
pub const MAX_DATAGRAM: usize = 0xffff;
/// The longest name of a pipe.
pub const MAX_PIPE_NAME: usize = 160;

/// A request. The brackets list its descriptors. A *path* is as for `Resolve::Plain`, and a *name* is one entry.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Request<'a> {
    /// \[base\] Opens a path. Gives a descriptor.
    Open(&'a [u8], Opening),
    /// \[base\] Gives the `Metadata` of a path.
    Metadata(&'a [u8]),
    /// \[base\] Gives the text of the symbolic link at a path.
    LinkTarget(&'a [u8]),
    /// \[directory, and for a link the file\] Makes a name.
    Make(&'a [u8], Node<'a>),
    /// \[directory\] Removes a name, which is (true) or isn't a directory.
    Remove(&'a [u8], bool),
    /// \[directory, new directory\] Moves a name to a new one.
    Rename(&'a [u8], &'a [u8], Existing),
    /// \[file, directory\] Gives the path from the directory to the file.
    PathFrom,
    /// \[file\] Gives a `FileSystemInfo`.
    FileSystem,
    /// \[file\] Gives the value of an extended attribute.
    Xattr(&'a [u8]),
    /// \[file\] Gives the names of the extended attributes.
    XattrNames,
    /// \[file\] Sets an extended attribute to the payload.
    SetXattr(&'a [u8], Existing),
    /// \[file\] Removes an extended attribute.
    RemoveXattr(&'a [u8]),
    /// \[file\] Sets permissions.
    Permissions(u32),
    /// \[file\] Sets the times of access and of modification.
    Times(NewTime, NewTime),
    /// \[file\] Changes the storage behind a file.
    Resize(Resize),
    /// \[file\] Flushes a file system.
    FlushFileSystem,
    /// \[watcher, file\] Adds a watch. The result is its number.
    WatchFile(FileEvents),
    /// \[watcher\] Ends a watch.
    UnwatchFile(i32),
    /// Gives a descriptor of a new object.
    Create(Object),
    /// \[timer\] Gives a `TimerSetting`.
    Timer,
    /// Takes a pipe's name. Gives a socket at which each connection arrives as a descriptor.
    Serve(&'a [u8], PipeKind),
    /// Gives a connection to the server of a name.
    Connect(&'a [u8], PipeKind),
    /// \[pipe\] Keeps this end under a name, until it hangs up.
    Publish(&'a [u8]),
    /// Gives the end that is kept under a name.
    Published(&'a [u8]),
    /// \[pipe, handles\] Sends the payload and the handles. The flag says that the sender had more than fitted.
    Send(bool),
    /// \[pipe\] Gives a pipe that holds a copy of what a one-way pipe does, and has no writer.
    Peek,
    /// \[two-way pipe\] Sets where its next peek starts.
    PeekFrom(Option<u32>),
    /// \[stream\] Gives its `Holding`s, after this many.
    Holdings(u32),
    /// \[pipe\] The result is the capacity of a two-way pipe, after raising it to this.
    Capacity(u64),
    /// \[file\] Gives a connection to the Unix socket of the host's that is this writable mount.
    ConnectToHost,
    /// Gives a TCP or UDP socket.
    Socket(Protocol, Family),
    /// \[socket\] Does something with one.
    Network(Network),
    /// Starts a fresh picoprocess. Gives its ID as the result, its pidfd, and the stream to it.
    Spawn,
    /// Gives a pidfd for the picoprocess with this ID.
    Process(u32),
    /// \[pidfd\] The result is the picoprocess's ID.
    Identity,
    /// Gives the `CpuSet` of a thread.
    Affinity(Thread),
    /// Sets it.
    SetAffinity(Thread, CpuSet),
    /// \[files, streams\] Starts a sandbox with the `Terms` in the payload. Gives the two handles of a `Created`.
    Split,
    /// Gives what stands for the device that is the mount with this index.
    OpenDevice(u32),
    /// \[that\] Makes a call on the device. The payloads are its input and output.
    Device(pal_abi::DeviceCall),
    /// Gives a `SystemInfo`.
    System,
    /// Sends a thread the signal that interrupts it.
    Interrupt(Thread),
}

/// What [`Request::Network`] does, as in `pal_abi::Change` and `Query`. Addresses are those that the guest sees.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Network {
    Bind(Address),
    Listen(u32),
    Connect(Address),
    /// Gives a socket that hangs up once the names that rules give this port have been looked up. `ESTALE` from
    /// `Connect` or `SendTo` says that this might allow the address.
    Refresh(u16),
    Disconnect,
    /// Sends the payload.
    SendTo(Label),
    /// Takes the next datagram, or peeks (true). Gives its length, and its `RawLabel` before its bytes.
    ReceiveFrom(bool),
    /// Gives an `Address`.
    OwnAddress,
    Option(SocketOption),
    SetOption(SocketOption, i32),
}

/// What [`Request::Make`] makes, as in `pal_abi::Create`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Node<'a> {
    Directory(u32),
    Fifo(u32),
    Socket(u32),
    Symlink(&'a [u8]),
    Link,
}

/// What [`Request::Create`] makes, as in `pal_abi::Device`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Object {
    Counter,
    Semaphore,
    Timer(Clock),
    ReadinessSet,
    FileWatcher,
    Memory,
}

/// A thread of the sandbox, by the host's IDs.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Thread {
    pub process: u32,
    pub thread: u32,
}
