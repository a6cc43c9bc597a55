//! Files, open and not.

use crate::{Bytes, Contents, Pid, Socket, Timestamp};
use alloc::vec::Vec;

/// Names an [`OpenFile`] within a checkpoint.
pub type FileId = u64;
/// Names a pipe or an [`Unnamed`] file within a checkpoint.
pub type NodeId = (u64, u64);

records! {
    /// A file or directory that something holds.
    #[derive(PartialOrd, Ord)]
    pub enum Place {
        Path(Bytes),
        /// A file of `/proc`, `/sys` or `/dev`, with its `DT_*`. It is looked for only when it is used.
        MadeUp(Bytes, u8),
        Unnamed(NodeId),
        RemovedDirectory,
    }

    /// A name in a private mount.
    pub struct Entry {
        pub path: Bytes,
        pub kind: EntryKind,
        pub permissions: u32,
        pub user: u32,
        pub group: u32,
        pub accessed: Timestamp,
        pub modified: Timestamp,
        /// Its extended attributes: names and values.
        pub attributes: Vec<(Bytes, Bytes)>,
    }

    pub enum EntryKind {
        Directory,
        Regular(Contents),
        Symlink(Bytes),
        Fifo,
        Socket,
        /// Another name for the earlier entry at this path.
        Link(Bytes),
    }

    pub struct HostOwner {
        pub path: Bytes,
        pub user: u32,
        pub group: u32,
        /// Its `S_ISUID` and `S_ISGID`.
        pub set_id: u32,
    }

    /// A regular file that has no name, or shared memory that never had one.
    pub struct Unnamed {
        pub id: NodeId,
        pub origin: UnnamedOrigin,
        pub permissions: u32,
        /// Its user and group.
        pub owner: (u32, u32),
        pub modified: Timestamp,
        /// Its `F_SEAL_*`.
        pub seals: u32,
        pub contents: Contents,
    }

    pub enum UnnamedOrigin {
        /// What `memfd_create` was told.
        Memory(Bytes),
        /// The path that it last had.
        Unlinked(Bytes),
    }

    pub struct Pipe {
        pub id: NodeId,
        pub capacity: u64,
        pub unread: Bytes,
    }

    /// A file of the host's that is mapped or locked, and so must not have changed.
    pub struct Fingerprint {
        pub path: Bytes,
        pub len: u64,
        /// XXH3's 128 bits.
        pub hash: u128,
        /// Its device, inode and time of change, if a file that still has them needn't be read.
        pub shortcut: Option<(u64, u64, Timestamp)>,
    }

    /// An open file description.
    pub struct OpenFile {
        pub id: FileId,
        /// Its `O_*`.
        pub flags: u32,
        pub owner: SignalOwner,
        /// Its OFD and `flock` locks.
        pub locks: Vec<Lock>,
        pub kind: OpenKind,
    }

    /// `F_SETOWN_EX` and `F_SETSIG`.
    pub struct SignalOwner {
        pub kind: u32,
        pub id: u32,
        pub signal: u32,
    }

    pub struct Lock {
        pub kind: LockKind,
        pub is_exclusive: bool,
        pub start: u64,
        /// 0 reaches to any end.
        pub len: u64,
    }

    #[derive(Copy)]
    pub enum LockKind {
        Record,
        OpenFile,
        Flock,
    }

    pub enum OpenKind {
        /// The caller's stream with this number.
        Standard(u8),
        /// The caller's terminal, opened by name.
        Console,
        /// What opening the place again gives, with its offset.
        File(Place, u64),
        /// A directory that is partly read, with the entries still to come: name, inode and `DT_*`.
        Listing(Place, Vec<(Bytes, u64, u8)>),
        /// A file of `/proc` or `/sys`, with its offset and the text that is being read.
        Text(Place, u64, Option<Bytes>),
        /// An end of a pipe, or of the FIFO at a path.
        Pipe(NodeId, Option<Bytes>),
        Counter { count: u64, is_semaphore: bool },
        /// `expiry` is the first that hasn't been read, or 0.
        Timer { is_on_calendar: bool, expiry: u64, period: u64 },
        Epoll(Vec<Watch>),
        /// A signalfd, with its mask.
        Signals(u64),
        /// A pidfd, with its process's lap.
        Process(Pid, u32),
        Pty { number: u32, is_master: bool, place: Place },
        Mailbox { number: u32, name: Bytes },
        Socket(Socket),
        /// Each watch's number, path and `IN_*`, in the order of the numbers.
        Inotify(Vec<(u32, Bytes, u32)>),
    }

    /// A member of an epoll.
    pub struct Watch {
        pub descriptor: i32,
        pub file: FileId,
        /// Its `EPOLL*`, but for the three below.
        pub events: u32,
        pub is_edge_triggered: bool,
        pub is_exclusive: bool,
        /// For a one-shot member: whether it has had its shot.
        pub is_spent: Option<bool>,
        pub data: u64,
    }
}
