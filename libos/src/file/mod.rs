//! Open files, and the descriptors that name them.

mod kinds;
mod nature;
mod serial;
pub mod size_limit;
mod status;
mod table;
mod watch;

pub use nature::Nature;
pub use status::{OpenFlags, Owner, is_nonblocking};
pub use table::*;
pub use watch::Traffic;

use crate::errno::{Errno, Result};
use crate::fs::{HostFile, Location, Unexamined};
use crate::guest::Sources;
use crate::ipc::cell::Cell;
use crate::sync::Mutex;
use crate::task::{Task, WaitQueue};
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;
use core::sync::atomic::AtomicU32;
use nature::Knowledge;
use pal_abi::{Flush, Handle, Metadata, Position, Readiness, Resize, Sink, Source, Whence};

/// One read or write.
#[derive(Clone, Copy)]
pub struct Io<'a> {
    pub task: &'a Task,
    pub file: &'a File,
    pub position: Position,
}

/// What a mapping of a file shows.
pub enum Backing<'a> {
    Host(&'a Handle),
    Zeros,
}

/// How to learn that a file is ready.
pub enum Pollable<'a> {
    /// It always is, like a regular file, and epoll refuses it.
    Always,
    /// Exactly when this stream of the host's is.
    Host(&'a Handle),
    /// It is ready for this now, and the queue is notified of each event.
    Local(Readiness, &'a WaitQueue),
}

impl<'a> Pollable<'a> {
    pub fn into_stream(self) -> Option<&'a Handle> {
        if let Self::Host(stream) = self { Some(stream) } else { None }
    }
}

/// The kinds of file whose transfers are inlined.
pub enum BusyKind<'a> {
    Regular(&'a HostFile),
    Stream(&'a crate::io::Stream),
    Socket(&'a crate::net::SocketFile),
    Other,
}

/// What a kind of file does. The defaults are Linux's answers for a file that can't.
pub trait FileOps: Any + Send + Sync {
    fn read(&self, _io: Io<'_>, _buffers: &[Sink<'_>]) -> Result<usize> {
        Err(Errno::EINVAL)
    }

    fn write(&self, _io: Io<'_>, _buffers: &[Source<'_>]) -> Result<usize> {
        Err(Errno::EINVAL)
    }

    fn seek(&self, _task: &Task, _whence: Whence, _offset: i64) -> Result<u64> {
        Err(Errno::ESPIPE)
    }

    /// Fills `buffer` with `linux_dirent64` records.
    fn read_directory(&self, _task: &Task, _file: &File, _buffer: Sink<'_>) -> Result<usize> {
        Err(Errno::ENOTDIR)
    }

    /// The file as the guest sees it.
    fn metadata(&self, task: &Task, file: &File) -> Result<Metadata>;

    /// What `/proc/PID/fd` shows for a file with no location, such as `pipe:[7]`.
    fn describe(&self) -> Vec<u8> {
        b"anon_inode:[unknown]".into()
    }

    fn pollable(&self, _task: &Task) -> Pollable<'_> {
        Pollable::Always
    }

    /// When a [`Pollable::Local`] file becomes readable, or has done so, with no word from its queue: on the monotonic clock.
    fn next_event(&self) -> Option<u64> {
        None
    }

    /// Of a file that polls as one stream of the host's and writes to another: that other one, for now.
    fn outlet(&self) -> Option<Arc<Handle>> {
        None
    }

    fn ioctl(&self, _task: &Task, _file: &File, _request: u32, _argument: usize) -> Result<usize> {
        Err(Errno::ENOTTY)
    }

    fn backing(&self) -> Result<Backing<'_>> {
        Err(Errno::ENODEV)
    }

    fn flush(&self, _depth: Flush) -> Result<()> {
        Err(Errno::EINVAL)
    }

    fn resize(&self, _task: &Task, _change: Resize) -> Result<()> {
        Err(Errno::EINVAL)
    }

    /// The host's stream that holds this file's mode and locks, where other processes see them.
    fn host_stream(&self) -> Result<Option<&Handle>> {
        Ok(None)
    }

    /// The cell that stands for this open file in PID 1, which holds its locks where the host can't. If there is no
    /// host's stream, its first word is 1 for `O_NONBLOCK` and else 0.
    fn description(&self) -> Option<&Cell> {
        None
    }

    /// A quicker [`File::downcast`], for the busiest kinds of file.
    fn busy_kind(&self) -> BusyKind<'_> {
        BusyKind::Other
    }

    /// Called before another picoprocess gets this file, to move what must stay shared out of this one.
    fn prepare_to_share(&self, _file: &File) -> Result<()> {
        self.description().map(Cell::share);
        Ok(())
    }
}

/// An open file description: what `dup` and `fork` share.
pub struct File {
    knowledge: Knowledge,
    serial: serial::Serial,
    flags: AtomicU32,
    pub owner: Mutex<Owner>,
    watching: watch::Watching,
    /// Stands in for [`FileOps::description`] once a file without one is locked.
    spare_description: Mutex<Option<Cell>>,
}

impl File {
    pub fn new(ops: impl FileOps, flags: OpenFlags, location: Option<Location>) -> Arc<Self> {
        Self::of(Nature { ops: Box::new(ops), location }, flags)
    }

    pub fn of(nature: Nature, flags: OpenFlags) -> Arc<Self> {
        Self::knowing(Knowledge::Known(nature), flags)
    }

    pub fn unexamined(file: Unexamined, flags: OpenFlags) -> Arc<Self> {
        Self::knowing(Knowledge::Deferred(file, Default::default()), flags)
    }

    fn knowing(knowledge: Knowledge, flags: OpenFlags) -> Arc<Self> {
        use OpenFlags as F;
        let kept = flags - (F::O_CREAT | F::O_EXCL | F::O_NOCTTY | F::O_TRUNC | F::O_CLOEXEC);
        Arc::new(Self {
            knowledge,
            serial: Default::default(),
            flags: AtomicU32::new(kept.bits()),
            owner: Mutex::default(),
            watching: Default::default(),
            spare_description: Mutex::default(),
        })
    }

    #[inline]
    pub fn ops(&self) -> &dyn FileOps {
        &*self.knowledge.nature().ops
    }

    /// The file's own type, if it is `T`.
    pub fn downcast<T: FileOps>(&self) -> Option<&T> {
        (self.ops() as &dyn Any).downcast_ref()
    }

    /// Called before another picoprocess gets this file.
    pub fn prepare_to_share(self: &Arc<Self>) -> Result<()> {
        self.serial();
        self.ops().prepare_to_share(self)
    }

    /// Whose locks in PID 1's table are this open file's.
    pub fn lock_holder(&self) -> Cell {
        let spare = || self.spare_description.lock().get_or_insert_with(|| Cell::new([0; 4])).clone();
        self.ops().description().cloned().unwrap_or_else(spare)
    }

    /// Where in the tree it was opened, unless it is a pipe or the like.
    pub fn location(&self) -> Option<&Location> {
        self.knowledge.nature().location.as_ref()
    }

    pub fn metadata(&self, task: &Task) -> Result<Metadata> {
        self.knowledge.first_metadata().map_or_else(|| self.ops().metadata(task, self), Ok)
    }

    /// Linux looks at the position before the access mode.
    #[cold]
    fn refusal(&self, task: &Task, position: Position) -> Errno {
        let lacks_positions = || self.ops().seek(task, Whence::Current, 0) == Err(Errno::ESPIPE);
        if position != Position::Next && lacks_positions() { Errno::ESPIPE } else { Errno::EBADF }
    }

    #[inline(always)]
    pub fn read(&self, task: &Task, position: Position, buffers: &[Sink<'_>]) -> Result<usize> {
        if !self.flags().can_read() {
            return Err(self.refusal(task, position));
        }
        let io = Io { task, file: self, position };
        let outcome = match self.ops().busy_kind() {
            BusyKind::Regular(file) => file.read(io, buffers),
            BusyKind::Stream(stream) => stream.read(io, buffers),
            BusyKind::Socket(socket) => socket.read(io, buffers),
            BusyKind::Other => self.ops().read(io, buffers),
        };
        self.note_read(outcome);
        outcome
    }

    #[inline(always)]
    pub fn write(&self, task: &Task, position: Position, buffers: &[Source<'_>]) -> Result<usize> {
        if !self.flags().can_write() {
            return Err(self.refusal(task, position));
        }
        let io = Io { task, file: self, position };
        let outcome = match self.ops().busy_kind() {
            BusyKind::Regular(file) => file.write(io, buffers),
            BusyKind::Stream(stream) => stream.write(io, buffers),
            BusyKind::Socket(socket) => socket.write(io, buffers),
            BusyKind::Other => self.ops().write(io, buffers),
        };
        self.note_write(outcome, || buffers.total());
        outcome
    }
}
