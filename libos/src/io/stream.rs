//! Files that are one stream of the host's and no more: pipes, FIFOs and the caller's standard streams.

use super::pipe::ATOMIC_WRITE;
use super::terminal::HostTerminal;
use crate::errno::{Errno, Result, ensure};
use crate::file::{Backing, BusyKind, Descriptor, Fd, File, FileOps, Io, OpenFlags, Pollable, size_limit};
use crate::fs::metadata_of_stream;
use crate::guest::{GuestPtr, Sources};
use crate::host::{self, pal};
use crate::net::{self, SocketFile};
use crate::signal::Signal;
use crate::snapshot::{saved_by_serde, saved_fields};
use crate::sync::Mutex;
use crate::task::Task;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use linux_raw_sys::ioctl::FIONREAD;
use pal_abi::{
    Access, Change, Deadline, Device, FileKind, Flush, Handle, Metadata, Position, Query, Readiness, Resize, Sink,
    Source, StreamMode, TerminalSettings, Transfer, TransferFlags, Uri, Wait, WaitItem, Whence,
};

pub struct Stream {
    pub(super) handle: Handle,
    pub(super) kind: FileKind,
    /// The guest opened it by name. The host's mode then belongs to another open file, and is left alone.
    is_reopened: bool,
}

saved_by_serde!(FileKind);
saved_fields!(Stream { handle, kind, is_reopened });

fn transfer(position: Position) -> Transfer<'static> {
    Transfer { position, ..Transfer::next(TransferFlags::INTERRUPTIBLE) }
}

#[inline(always)]
pub(super) fn read_host(stream: &Handle, io: Io<'_>, buffers: &[Sink<'_>]) -> Result<usize> {
    io.task.wait_in_host(|| pal().stream_read(stream, &transfer(io.position), buffers.into()))
}

#[inline(always)]
pub(super) fn write_host(stream: &Handle, io: Io<'_>, buffers: &[Source<'_>]) -> Result<usize> {
    let mut done = io.task.restart.progress.take();
    if done == 0 {
        done = io.task.wait_in_host(|| pal().stream_write(stream, &transfer(io.position), buffers.into()))?;
    }
    let is_cut = 0 < done && done < buffers.total() && !io.file.flags().contains(OpenFlags::O_NONBLOCK);
    if is_cut && io.position == Position::Next { write_rest(stream, io.task, buffers, done) } else { Ok(done) }
}

/// Any interrupt cuts the host's write short, but only a signal handler may cut the guest's.
#[cold]
fn write_rest(stream: &Handle, task: &Task, buffers: &[Source<'_>], done: usize) -> Result<usize> {
    super::complete(task, done, buffers.total(), |done| {
        let rest: Vec<_> = buffers.part(done, usize::MAX).collect();
        let outcome =
            task.wait_in_host(|| pal().stream_write(stream, &transfer(Position::Next), rest.as_slice().into()));
        if outcome == Err(Errno::EPIPE) {
            task.raise(Signal::SIGPIPE);
        }
        outcome
    })
}

/// A stream that the guest holds and has no path to is its own, whoever made it.
fn owned_metadata(task: &Task, stream: &Handle) -> Result<Metadata> {
    let (user, group) = (task.credentials.user.files, task.credentials.group.files);
    Ok(Metadata { user, group, ..metadata_of_stream(stream)? })
}

/// Answers an ioctl that asks for a number of bytes.
pub(super) fn reply_count(argument: usize, count: u64) -> Result<usize> {
    GuestPtr::new(argument).write(&(count as i32)).map(|()| 0)
}

impl Stream {
    pub(super) fn new(handle: Handle, kind: FileKind) -> Self {
        Self { handle, kind, is_reopened: false }
    }

    pub(super) fn reopened(&self) -> Result<Self> {
        Ok(Self { handle: host::open(&Uri::Same(&self.handle))?, kind: self.kind, is_reopened: true })
    }

    fn length(&self) -> Result<u64> {
        Ok(metadata_of_stream(&self.handle)?.size)
    }

    /// Makes a transfer block as the file's own flags say, whatever the host's mode is.
    #[cold]
    fn when_ready(&self, io: Io<'_>, interest: Readiness, transfer: impl Fn() -> Result<usize>) -> Result<usize> {
        let blocks = !io.file.flags().contains(OpenFlags::O_NONBLOCK);
        let ready = pal().stream_get_event(&self.handle, interest)?;
        let wait = Wait { deadline: if blocks { Deadline::NEVER } else { Deadline::NOW }, interruptible: true };
        let wait =
            || io.task.wait_in_host(|| pal().objects_wait_any([WaitItem::new(&ready)].as_mut_slice().into(), &wait));
        if !blocks {
            return wait().map_err(|_| Errno::EAGAIN).and_then(|_| transfer());
        }
        loop {
            match transfer() {
                Err(Errno::EAGAIN) => wait()?,
                other => return other,
            };
        }
    }
}

impl FileOps for Stream {
    fn busy_kind(&self) -> BusyKind<'_> {
        BusyKind::Stream(self)
    }

    #[inline(always)]
    fn read(&self, io: Io<'_>, buffers: &[Sink<'_>]) -> Result<usize> {
        let read = || read_host(&self.handle, io, buffers);
        if self.is_reopened { self.when_ready(io, Readiness::READ, read) } else { read_host(&self.handle, io, buffers) }
    }

    #[inline(always)]
    fn write(&self, io: Io<'_>, buffers: &[Source<'_>]) -> Result<usize> {
        if self.kind == FileKind::Regular && size_limit::applies(io.task) {
            let allowed = size_limit::allowed_part(io, buffers, || self.length())?;
            return write_host(&self.handle, io, &allowed);
        }
        if !self.is_reopened {
            return write_host(&self.handle, io, buffers);
        }
        // A stream that is ready takes this much without waiting.
        let most = if io.file.flags().contains(OpenFlags::O_NONBLOCK) { ATOMIC_WRITE } else { usize::MAX };
        let part: Vec<_> = buffers.part(0, most).collect();
        self.when_ready(io, Readiness::WRITE, || write_host(&self.handle, io, &part))
    }

    fn seek(&self, _task: &Task, whence: Whence, offset: i64) -> Result<u64> {
        ensure!(self.kind != FileKind::Fifo, ESPIPE);
        host::change(&self.handle, &Change::Cursor(whence, offset))
    }

    fn metadata(&self, task: &Task, file: &File) -> Result<Metadata> {
        file.location().map_or_else(|| owned_metadata(task, &self.handle), |location| location.metadata(task))
    }

    fn describe(&self) -> Vec<u8> {
        let kind = if self.kind == FileKind::Fifo { "pipe" } else { "host" };
        format!("{kind}:[{}]", metadata_of_stream(&self.handle).unwrap_or_default().inode).into()
    }

    fn pollable(&self, _task: &Task) -> Pollable<'_> {
        match self.kind {
            FileKind::Fifo | FileKind::Other => Pollable::Host(&self.handle),
            _ => Pollable::Always,
        }
    }

    fn ioctl(&self, _task: &Task, _file: &File, request: u32, argument: usize) -> Result<usize> {
        ensure!(request == FIONREAD, ENOTTY);
        reply_count(argument, host::query(&self.handle, Query::Unread)?)
    }

    fn backing(&self) -> Result<Backing<'_>> {
        ensure!(self.kind == FileKind::Regular, ENODEV);
        Ok(Backing::Host(&self.handle))
    }

    fn flush(&self, depth: Flush) -> Result<()> {
        ensure!(self.kind == FileKind::Regular, EINVAL);
        Ok(pal().stream_flush(&self.handle, depth)?)
    }

    fn resize(&self, task: &Task, change: Resize) -> Result<()> {
        ensure!(self.kind == FileKind::Regular, EINVAL);
        size_limit::check_resize(task, change, || self.length())?;
        Ok(pal().stream_set_length(&self.handle, &change)?)
    }

    fn host_stream(&self) -> Result<Option<&Handle>> {
        Ok((!self.is_reopened).then_some(&self.handle))
    }
}

static STANDARD_IDS: Mutex<[Option<(u64, u64)>; 3]> = Mutex::new([None; 3]);

/// In the first picoprocess: the device and inode of each of the caller's streams.
pub fn standard_stream_ids() -> [Option<(u64, u64)>; 3] {
    *STANDARD_IDS.lock()
}

/// Makes an open file of a stream that comes from outside the sandbox.
pub fn adopt_stream(task: &Task, handle: Handle) -> Result<Arc<File>> {
    metadata_of_stream(&handle).and_then(|metadata| adopt_as(task, handle, metadata.kind))
}

fn open_standard_stream(task: &Task, number: u8) -> Result<Arc<File>> {
    let handle = host::open(&Uri::Device(Device::Standard(number.into())))?;
    let Metadata { kind, device, inode, .. } = metadata_of_stream(&handle)?;
    STANDARD_IDS.lock()[usize::from(number)] = Some((device, inode));
    adopt_as(task, handle, kind).inspect(|file| file.mark_standard(number))
}

fn adopt_as(task: &Task, handle: Handle, kind: FileKind) -> Result<Arc<File>> {
    let (mut access, mut mode) = (Access::Locate, StreamMode::empty());
    host::query(&handle, Query::Mode(&mut access, &mut mode))?;
    let flags = OpenFlags::from(access) | OpenFlags::from(mode);
    if kind == FileKind::Socket {
        return SocketFile::open(task, net::adopt(handle), mode.contains(StreamMode::NONBLOCKING));
    }
    if kind == FileKind::CharDevice && host::query(&handle, Query::Terminal(&mut TerminalSettings::default())).is_ok() {
        return Ok(HostTerminal::adopt(task, handle, flags));
    }
    Ok(File::new(Stream::new(handle, kind), flags, None))
}

/// Gives the first process the caller's descriptors 0, 1 and 2. One that the caller had closed stays closed.
pub fn open_standard_streams(task: &Task) {
    for number in 0..3 {
        if let Ok(file) = open_standard_stream(task, number) {
            let _ = task.files.replace(Fd(number.into()), Descriptor { file, close_on_exec: false });
        }
    }
    settle_terminal(task);
}

/// The first process has no controlling terminal unless it has adopted one.
pub fn settle_terminal(task: &Task) {
    if task.files.callers_terminal().is_none() {
        let _ = crate::coordination::call::<()>(task, libos_protocol::Call::ReleaseTerminal(0));
    }
}

/// Opens `/proc/self/fd/N` for a stream that the host won't open anew. The result shares its cursor with `file`, and
/// can do nothing that `file` can't: the host gave the sandbox this stream, and not what is behind it.
pub fn reopen(task: &Task, file: &Arc<File>, flags: OpenFlags) -> Result<Arc<File>> {
    ensure!(!flags.contains(OpenFlags::O_DIRECTORY), ENOTDIR);
    let (stream, held) = (file.downcast::<Stream>().ok_or(Errno::ENXIO)?, file.flags());
    let writes = held.can_write() && flags.can_write();
    ensure!(writes || held.can_read() && flags.can_read(), EACCES);
    if stream.kind == FileKind::Regular && writes && flags.contains(OpenFlags::O_TRUNC) {
        stream.resize(task, Resize::To(0))?;
        stream.seek(task, Whence::Start, 0)?;
    } else if stream.kind == FileKind::Regular && writes && flags.contains(OpenFlags::O_APPEND) {
        stream.seek(task, Whence::End, 0)?;
    }
    Ok(File::new(stream.reopened()?, flags, None))
}
