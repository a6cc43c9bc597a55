//! Asking about, and changing, streams, threads and processes.

use crate::{Access, Bytes, CpuSet, Extent, Handle, Range, Readiness, SliceMut, StreamMode, SystemInfo, Usage};
use crate::{Address, SocketOption, TcpStatus};
use crate::{Apply, Queue, TerminalSettings, WindowSize};
use bitflags::bitflags;
use serde::{Deserialize, Serialize};

/// A question, with the place for its answer. The call's number is 0 unless the question says what it is.
#[repr(C, u32)]
pub enum Query<'a> {
    /// What a file or other stream is.
    Metadata(&'a mut Metadata),
    /// A symbolic link's text, cut to fit. Gives its length, or `Invalid` for another kind of file.
    LinkTarget(SliceMut<'a, u8>),
    /// The present path of a file from a directory above it, without a leading `/`. Gives its length, or
    /// `NotFound` if the file has lost its name or isn't there. May be slow.
    PathFrom(&'a Handle, SliceMut<'a, u8>),
    /// The storage that a file is in.
    FileSystem(&'a mut FileSystemInfo),
    /// The value of the named extended attribute. Gives its length, and only that for an empty buffer.
    Xattr(Bytes<'a>, SliceMut<'a, u8>),
    /// The names of a file's extended attributes, each ended by NUL. Gives the length in the same way.
    XattrNames(SliceMut<'a, u8>),
    /// How the stream is open.
    Mode(&'a mut Access, &'a mut StreamMode),
    /// Gives the number of bytes that could be read at once.
    Unread,
    /// Gives the number of bytes written to a terminal or two-way pipe that haven't been taken yet.
    Unsent,
    /// Gives the number of bytes that a pipe holds when full.
    Capacity,
    /// What a stream holds that no other question shows, leaving out this many: up to [`Holding::AT_ONCE`] of them, as a
    /// sequence in postcard's encoding. Gives its length. Needs
    /// [`Capabilities::TRUSTED_LAUNCHER`](crate::Capabilities::TRUSTED_LAUNCHER), as [`Change::PeekFrom`] does.
    Holdings(u32, SliceMut<'a, u8>),
    /// Gives the [`Seals`] of a file in memory.
    Seals,
    /// Replaces the lock with one that would be in its way, or sets its kind to [`LockKind::Unlocked`]. Gives the
    /// holder's [`Query::Identity`], or 0 if that isn't a picoprocess of this sandbox.
    LockConflict(&'a mut Lock),
    /// A timer's period, and the time left until it expires.
    Timer(&'a mut TimerSetting),
    /// A terminal's settings. `NotTerminal` for any other stream.
    Terminal(&'a mut TerminalSettings),
    /// A terminal's size.
    WindowSize(&'a mut WindowSize),
    /// The address of a `tcp:` or `udp:` stream; unspecified, with port 0, while it has none.
    OwnAddress(&'a mut Address),
    /// The peer that it has, is connecting to, or last had. Else `NotConnected`.
    PeerAddress(&'a mut Address),
    /// Gives the bits of one of its options.
    Option(SocketOption),
    /// Fails with the error that it hasn't reported yet, if any, and forgets that.
    Failure,
    /// Gives 1 if the next byte of a `tcp:` stream is where the urgent one was sent, and else 0.
    AtUrgentByte,
    /// How a `tcp:` stream is doing.
    Tcp(&'a mut TcpStatus),
    /// Gives a non-zero number that no other live process or thread of the sandbox has.
    Identity,
    /// What the calling thread, or this process, has used.
    Usage(&'a mut Usage),
    /// Gives the CPU time of a thread of this process, or of this process.
    CpuTime,
    /// Where a thread of this process may run.
    Affinity(&'a mut CpuSet),
    /// Gives the CPU that the calling thread is on.
    CurrentCpu,
    /// Of this process: one byte for each page of a mapped range, 1 if it is in memory and else 0.
    Residency(Range, SliceMut<'a, u8>),
    /// Of this process: the machine that it is on.
    System(&'a mut SystemInfo),
    /// Of this process: gives the first page of a range of [zeroed](crate::Allocation::Zeroed) pages that may have
    /// been written since, or the range's end. It touches none of them. A host that can't tell gives the start.
    FirstUsed(Range),
    /// Of a [`Device::Granted`](crate::Device::Granted): makes a call, with its input and the place for its output.
    Device(crate::DeviceCall, Bytes<'a>, SliceMut<'a, u8>),
}

/// A change to a stream, thread or process.
#[repr(C, u32)]
pub enum Change<'a> {
    /// Of a directory: remove this entry, which isn't a directory.
    Unlink(Bytes<'a>),
    /// Of a directory: remove this empty directory.
    RemoveDirectory(Bytes<'a>),
    /// Of a directory: move an entry, in one step.
    Rename(Rename<'a>),
    /// A file's permissions, as in [`Create`](crate::Create). A directory keeps those of its set-ID bits that are here.
    Permissions(u32),
    /// A file's times of access and of modification.
    Times(NewTime, NewTime),
    /// Set an extended attribute: name, value, and what must be there already. Names begin with `user.`.
    SetXattr(Bytes<'a>, Bytes<'a>, Existing),
    /// Remove an extended attribute.
    RemoveXattr(Bytes<'a>),
    /// The stream's mode.
    Mode(StreamMode),
    /// Move the cursor of a file or directory by or to an offset. Gives the new one.
    Cursor(Whence, i64),
    /// Make a pipe hold at least this many bytes. Gives its capacity.
    Capacity(u64),
    /// Of a two-way pipe, for all its handles: make the next peek skip this many bytes, or every peek skip none.
    PeekFrom(Option<u32>),
    /// Add seals to a file in memory.
    Seals(Seals),
    /// End a two-way pipe's reading ([`Readiness::READ`]), its writing ([`Readiness::WRITE`]), or both.
    Shutdown(Readiness),
    /// Of an end of a two-way pipe: let the whole sandbox open it as [`Uri::Published`](crate::Uri::Published),
    /// until it hangs up. The name is like a [`PipeName`](crate::PipeName), and apart from those. `Exists` if taken.
    Publish(Bytes<'a>),
    /// Give a `tcp:` or `udp:` stream its address. Port 0 lets the host choose. Gives
    /// [`PRIVATE_ADDRESS`](crate::PRIVATE_ADDRESS) or 0, as the next does.
    Bind(Address),
    /// Make a `tcp:` stream a server, for which about this many connections may wait.
    Listen(u32),
    /// Connect a `tcp:` stream, or set the peer of a `udp:` one. It doesn't wait for the peer: after `InProgress` the
    /// stream becomes writable, and [`Query::Failure`], or this change again, gives the outcome. Interruptible while
    /// the host looks up a name that a rule has.
    Connect(Address),
    /// Forget the peer, and reset any connection to it.
    Disconnect,
    /// Set an option of a `tcp:` or `udp:` stream.
    Option(SocketOption, i32),
    /// Take, change or drop a lock that other users of the host see. `WouldBlock` if another is in the way.
    /// Needs [`Capabilities::LOCKS`](crate::Capabilities::LOCKS).
    Lock(Lock),
    /// The same, waiting for the lock. Interruptible.
    LockWaiting(Lock),
    /// Arm or disarm a timer, set its count to 0, and put the old setting in the second field.
    Timer(TimerSetting, &'a core::cell::Cell<TimerSetting>),
    /// Of a readiness set: add, change or remove a stream. A file gives `NotPermitted`. A stream leaves by itself
    /// when its last handle anywhere is gone.
    Watch(Watch<'a>),
    /// Of a file watcher: report these events of this file. Gives the watch's number, the same for the same file.
    WatchFile(&'a Handle, FileEvents),
    /// Of a file watcher: end the watch with this number.
    UnwatchFile(i32),
    /// A terminal's settings. Interruptible.
    Terminal(&'a TerminalSettings, Apply),
    /// A terminal's size.
    WindowSize(WindowSize),
    /// Throw away what waits in a terminal's queue.
    Discard(Queue),
    /// Wait until a terminal's output has been sent. Interruptible.
    Drain,
    /// Hold (true) or let go (false) a terminal's output, or ask its peer to do so with input.
    Pause(Queue, bool),
    /// Where a thread of this process may run. `Invalid` if that leaves it no CPU.
    Affinity(&'a CpuSet),
    /// Of this process: ring its doorbell after this much time on the monotonic clock, in place of any earlier
    /// such request. 0 cancels. A copy of the process has no alarms.
    Alarm(u64),
    /// The same, after this much more CPU time.
    CpuAlarm(u64),
    /// Of another process: end it at once.
    Kill,
    /// Of another process: freeze (true) or thaw (false) it, without its help.
    Freeze(bool),
}

/// An answer to [`Query::Holdings`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Holding {
    /// A counter's value, or the number of a timer's expiries that haven't been read.
    Count(u64),
    /// A member of a readiness set.
    Member {
        /// The low half of the value of the handle that was added, in the picoprocess that added it.
        handle: u32,
        /// Its [`Metadata::inode`].
        inode: u64,
        /// Empty once it has been reported with [`WatchFlags::ONCE`].
        interest: Readiness,
        /// As in [`Watch`].
        flags: WatchFlags,
        /// As in [`Watch`].
        key: u64,
    },
    /// A lock of the open stream's, as opposed to a process's.
    Lock(Lock),
    /// A watch of a file watcher.
    FileWatch {
        /// What [`Change::WatchFile`] gave.
        number: u32,
        /// What it reports.
        events: FileEvents,
    },
}

impl Holding {
    /// The most in one answer.
    pub const AT_ONCE: usize = 1024;
    /// Room for any answer.
    pub const MAX_ENCODED: usize = 40 * Self::AT_ONCE;
}

/// The kind of a file. The numbers are POSIX's usual ones.
#[repr(u8)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    /// A counter, a set, or something else without a kind.
    #[default]
    Other = 0,
    /// A FIFO or a one-way pipe.
    Fifo = 1,
    /// A character device, such as a terminal.
    CharDevice = 2,
    /// A directory.
    Directory = 4,
    /// A block device.
    BlockDevice = 6,
    /// A regular file.
    Regular = 8,
    /// A symbolic link.
    Symlink = 10,
    /// A socket, its name, or a two-way pipe.
    Socket = 12,
}

/// A moment on the calendar.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timestamp {
    /// Since 1970.
    pub seconds: i64,
    /// Below a billion.
    pub nanoseconds: u32,
}

/// A new value for one of a file's times.
#[repr(C, u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NewTime {
    /// Leave it.
    Keep,
    /// The host's present time.
    Now,
    /// This time.
    At(Timestamp),
}

/// What a file is.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    /// The storage that it is in: the major number in the high half, and the minor in the low.
    pub device: u64,
    /// With `device`, tells it from every other file.
    pub inode: u64,
    /// Its kind.
    pub kind: FileKind,
    /// The low twelve bits of a POSIX mode.
    pub permissions: u32,
    /// The number of its names.
    pub links: u32,
    /// Its owner. Files of the sandbox's user have [`Start::host_user`](crate::Start::host_user), and those whose
    /// owner the host hides have [`UNKNOWN_ID`].
    pub user: u32,
    /// Its group, in the same way.
    pub group: u32,
    /// For a device, which one, in the form of `device`.
    pub special: u64,
    /// Its length.
    pub size: u64,
    /// Its storage, in units of 512 bytes.
    pub blocks: u64,
    /// A good size for transfers.
    pub block_size: u32,
    /// When it was last read.
    pub accessed: Timestamp,
    /// When its data last changed.
    pub modified: Timestamp,
    /// When its data or metadata last changed.
    pub changed: Timestamp,
    /// When it was made; zero if unknown.
    pub born: Timestamp,
}

/// The user or group of a file whose owner the host hides.
pub const UNKNOWN_ID: u32 = u32::MAX;

/// The storage that a file is in.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct FileSystemInfo {
    /// The magic number of its format; 0 if unknown.
    pub format: u64,
    /// The unit of the next three.
    pub block_size: u64,
    /// Its size.
    pub blocks: u64,
    /// What is unused.
    pub free_blocks: u64,
    /// What the sandbox may still use.
    pub available_blocks: u64,
    /// The files that it can hold.
    pub files: u64,
    /// How many more it can hold.
    pub free_files: u64,
    /// The longest name.
    pub name_limit: u64,
}

/// What a new name or attribute may find in its place.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Existing {
    /// Anything, which it replaces.
    Replace,
    /// Nothing: else `Exists`.
    Refuse,
    /// Something. An attribute is replaced, and two files swap names.
    Require,
}

/// A move of a directory entry within one mount.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Rename<'a> {
    /// The entry.
    pub name: Bytes<'a>,
    /// Its new directory.
    pub to: &'a Handle,
    /// Its new name.
    pub new_name: Bytes<'a>,
    /// What may have that name.
    pub existing: Existing,
}

/// What an offset counts from.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Whence {
    /// The start.
    Start,
    /// The cursor.
    Current,
    /// The end.
    End,
    /// The start, and then on to the next byte of data.
    Data,
    /// The start, and then on to the next hole, or the end.
    Hole,
}

/// An advisory lock on a file.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lock {
    /// Who holds it.
    pub owner: LockOwner,
    /// Whom it keeps out.
    pub kind: LockKind,
    /// What it covers. A length of 0 reaches to any end that the file may have.
    pub extent: Extent,
}

/// Who holds a [`Lock`].
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LockOwner {
    /// This picoprocess, until it ends or drops any handle to the file that can read or write.
    Process,
    /// The open stream, until its last handle is gone.
    Stream,
    /// The same, on the whole file, and apart from the other two kinds.
    WholeFile,
}

/// Whom a [`Lock`] keeps out.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LockKind {
    /// Nobody.
    Unlocked,
    /// Exclusive holders.
    Shared,
    /// Everybody.
    Exclusive,
}

/// When a timer expires.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimerSetting {
    /// The time until it first does; 0 for never.
    pub first: u64,
    /// The time between later expiries; 0 for none.
    pub period: u64,
    /// `first` is a reading of the timer's clock, not a span. That clock has no
    /// [offset](crate::launch::Resumption::clock_offset).
    pub absolute: bool,
}

/// A change to a readiness set.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Watch<'a> {
    /// What to do.
    pub action: WatchAction,
    /// The member: this handle, not others to the same stream.
    pub stream: &'a Handle,
    /// What to report, beside failure and hang-up.
    pub interest: Readiness,
    /// When to report it.
    pub flags: WatchFlags,
    /// Comes back in each [`ReadyEvent`](crate::ReadyEvent).
    pub key: u64,
}

/// What a [`Watch`] does.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchAction {
    /// Add the stream: `Exists` if it is there.
    Add,
    /// Change and rearm it: `NotFound` if it isn't there.
    Modify,
    /// Remove it: `NotFound` if it isn't there.
    Remove,
}

bitflags! {
    /// When a member of a readiness set is reported. By default that is whenever it is ready.
    #[repr(transparent)]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct WatchFlags: u32 {
        /// Once for each event that makes or finds it ready.
        const EDGE = 1;
        /// Once, until it is modified.
        const ONCE = 1 << 1;
        /// Of several sets that wait on it, waking one is enough.
        const EXCLUSIVE = 1 << 2;
    }

    /// What can no longer be done to a file in memory.
    #[repr(transparent)]
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
    pub struct Seals: u32 {
        /// Adding seals.
        const SEAL = 1;
        /// Cutting it.
        const SHRINK = 1 << 1;
        /// Extending it.
        const GROW = 1 << 2;
        /// Writing. `Busy` while it has a writable shared mapping.
        const WRITE = 1 << 3;
        /// Writing, except through mappings that exist.
        const FUTURE_WRITE = 1 << 4;
    }

    /// What happens to a watched file, or to an entry of a watched directory.
    #[repr(transparent)]
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
    pub struct FileEvents: u32 {
        /// It was read.
        const READ = 1;
        /// It was written.
        const WRITTEN = 1 << 1;
        /// Its metadata changed.
        const METADATA = 1 << 2;
        /// A stream that could write it was closed.
        const CLOSED_WRITER = 1 << 3;
        /// Another stream was closed.
        const CLOSED_READER = 1 << 4;
        /// It was opened.
        const OPENED = 1 << 5;
        /// An entry was moved out.
        const MOVED_FROM = 1 << 6;
        /// An entry was moved in.
        const MOVED_TO = 1 << 7;
        /// An entry was made.
        const CREATED = 1 << 8;
        /// An entry was removed.
        const REMOVED = 1 << 9;
        /// The watched file itself is gone.
        const SELF_REMOVED = 1 << 10;
        /// The watched file itself was moved.
        const SELF_MOVED = 1 << 11;
        /// In a record only: its storage went away.
        const UNMOUNTED = 1 << 13;
        /// In a record only: events were lost.
        const OVERFLOW = 1 << 14;
        /// In a record only: the watch has ended.
        const ENDED = 1 << 15;
        /// In a request only: leave out entries that have been unlinked.
        const SKIP_UNLINKED = 1 << 26;
        /// In a request only: `Exists` if the file is watched.
        const NEW_ONLY = 1 << 28;
        /// In a request only: add to the watch's events, and don't replace them.
        const ADD = 1 << 29;
        /// In a record only: it is about a directory.
        const DIRECTORY = 1 << 30;
        /// In a request only: end the watch after one event.
        const ONCE = 1 << 31;
    }
}
