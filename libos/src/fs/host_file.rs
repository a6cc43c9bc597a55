//! Open files and directories of the host's. No data is kept here: a write that returns has reached the host.

use super::cursor::Cursor;
use super::host_node::{HostNode, Regime, Stream, itself, locate, metadata_of_stream, request};
use super::listing::Listing;
use super::{Location, ownership};
use crate::errno::{Errno, Result, ensure};
use crate::file::{Backing, BusyKind, File, FileOps, Io, Nature, OpenFlags, size_limit};
use crate::guest::{GuestPtr, Sources};
use crate::host::{self, pal};
use crate::ipc::cell::Cell;
use crate::task::Task;
use crate::{io, vaults};
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use linux_raw_sys::ioctl::FIONREAD;
use once_cell::race::OnceBox;
use pal_abi::{Access, Capabilities, Change, FileKind, FileOpen, Flush, Handle, Metadata, Place, Position, Resize};
use pal_abi::{Sink, Source, Transfer, TransferFlags, Uri, Whence};

pub struct HostFile {
    pub(super) opening: Opening,
    /// The offset, where the host keeps none.
    pub(super) cursor: Option<Cursor>,
    pub(super) was_written: AtomicBool,
}

pub(super) enum Opening {
    Done(Stream),
    /// A cached file that anyone may read is opened when its data is first needed, which may be never.
    Deferred(Location, OpenFlags, OnceBox<Handle>),
}

/// The request to open what is at `place` as `flags` say.
pub(super) fn request_for(place: Place<'_>, flags: OpenFlags) -> FileOpen<'_> {
    use pal_abi::OpenFlags as Host;
    let access = match () {
        () if flags.contains(OpenFlags::O_RDWR) => Access::ReadWrite,
        () if flags.contains(OpenFlags::O_WRONLY) => Access::Write,
        () => Access::Read,
    };
    let options = [
        (OpenFlags::O_DIRECTORY, Host::DIRECTORY),
        (OpenFlags::O_TRUNC, Host::TRUNCATE),
        (OpenFlags::O_CREAT | OpenFlags::O_EXCL, Host::EXCLUSIVE),
        (OpenFlags::O_DSYNC, Host::SYNC_DATA),
        (OpenFlags::__O_SYNC, Host::SYNC_FILE),
        (OpenFlags::O_NOATIME, Host::KEEP_ACCESS_TIME),
    ];
    let options = options.into_iter().filter(|(ours, _)| flags.contains(*ours)).map(|(_, theirs)| theirs).collect();
    FileOpen { mode: flags.stream_mode(), flags: options, ..request(place, access) }
}

/// Opens `node`, which is at `here`, for a guest that is entitled to.
pub(super) fn open(task: &Task, node: &HostNode, here: &Location, flags: OpenFlags) -> Result<Arc<File>> {
    let kind = node.seen.kind;
    ensure!(kind != FileKind::Socket, ENXIO);
    let has_mounts = Listing::is_needed_at(here);
    // Only an owner may ask the host for this, and it is no more than a hint.
    let asked = if node.is_ours() { flags } else { flags - OpenFlags::O_NOATIME };
    let is_public = matches!(kind, FileKind::Regular | FileKind::Directory) && node.seen.permissions & 0o004 != 0;
    if node.regime == Regime::Cached && is_public && !has_mounts {
        let ops = HostFile::new(Opening::Deferred(here.clone(), asked, OnceBox::new()), kind);
        return Ok(File::new(ops, flags, Some(here.clone())));
    }
    if kind == FileKind::Fifo && here.is_in_vault() {
        let (base, name) = vaults::stand_in(here.identity())?;
        let uri = Uri::File(request_for(node.place_from(base, name.as_bytes()), asked));
        let end = task.wait_in_host(|| pal().stream_open(&uri))?.stream;
        return Ok(File::of(Nature { ops: io::fifo(end), location: Some(here.pinned()?) }, flags));
    }
    let uri = Uri::File(request_for(here.place()?, asked));
    let handle = node.insist(|| task.wait_in_host(|| pal().stream_open(&uri)))?.stream;
    if has_mounts {
        return Ok(File::new(Listing::new(Some(handle)), flags, Some(here.clone())));
    }
    let seen = metadata_of_stream(&handle)?;
    if flags.contains(OpenFlags::O_TRUNC) {
        ownership::drop_set_id(task, &handle)?;
    }
    wrap(handle, seen.kind, flags, |stream| match here.loose_node() {
        Some(_) => here.through(HostNode::new(stream, seen, node.regime)),
        None => here.clone(),
    })
}

/// Makes an open file of `handle`. `place` gives its location, from a stream that it may keep.
#[inline]
pub(super) fn wrap(
    handle: Handle,
    kind: FileKind,
    flags: OpenFlags,
    place: impl FnOnce(Stream) -> Location,
) -> Result<Arc<File>> {
    if kind == FileKind::Fifo {
        return Ok(File::of(fifo(handle, place)?, flags));
    }
    let stream = Stream::from(handle);
    let location = place(stream.clone());
    Ok(File::new(HostFile::new(Opening::Done(stream), kind), flags, Some(location)))
}

pub(super) fn fifo(end: Handle, place: impl FnOnce(Stream) -> Location) -> Result<Nature> {
    // A location can outlive its file, and must not keep an end of the FIFO open.
    let location = Some(place(locate(itself(&end))?.into()));
    Ok(Nature { ops: io::fifo(end), location })
}

#[inline(always)]
fn read_at(stream: &Handle, position: Position, buffers: &[Sink<'_>]) -> Result<usize> {
    Ok(pal().stream_read(stream, &Transfer { position, ..Transfer::next(TransferFlags::empty()) }, buffers.into())?)
}

#[inline(always)]
fn write_at(stream: &Handle, position: Position, buffers: &[Source<'_>]) -> Result<usize> {
    Ok(pal().stream_write(stream, &Transfer { position, ..Transfer::next(TransferFlags::empty()) }, buffers.into())?)
}

impl Opening {
    #[inline]
    pub(super) fn stream(&self) -> Result<&Handle> {
        match self {
            Self::Done(stream) => Ok(stream),
            Self::Deferred(location, flags, handle) => {
                handle.get_or_try_init(|| host::open(&Uri::File(request_for(location.place()?, *flags))).map(Box::new))
            }
        }
    }
}

impl HostFile {
    pub(super) fn new(opening: Opening, kind: FileKind) -> Self {
        let is_in_vault = match &opening {
            Opening::Done(stream) => vaults::is_ours(stream),
            Opening::Deferred(location, ..) => location.is_in_vault(),
        };
        let cursor =
            (kind == FileKind::Regular && (is_in_vault || !host::has(Capabilities::CURSORS))).then(Cursor::new);
        Self { opening, cursor, was_written: AtomicBool::new(false) }
    }

    #[inline]
    fn stream(&self) -> Result<&Handle> {
        self.opening.stream()
    }

    /// Whether this picoprocess opens it on first need, so that its stream is no twin of another.
    pub fn is_deferred(&self) -> bool {
        matches!(self.opening, Opening::Deferred(..))
    }

    fn length(&self) -> Result<u64> {
        Ok(metadata_of_stream(self.stream()?)?.size)
    }

    #[inline(always)]
    fn write_all_of(&self, io: Io<'_>, buffers: &[Source<'_>]) -> Result<usize> {
        let stream = self.stream()?;
        let write = |position| write_at(stream, position, buffers);
        match (&self.cursor, io.position) {
            (Some(cursor), Position::Next) if io.file.flags().contains(OpenFlags::O_APPEND) => {
                let len = write(Position::At(0))?;
                cursor.seek(io.task, Whence::End, 0, || self.length()).map(|_| len)
            }
            (Some(cursor), Position::Next) => cursor.write(io.task, buffers.total(), write),
            (_, position) => write_at(stream, position, buffers),
        }
    }
}

impl FileOps for HostFile {
    fn busy_kind(&self) -> BusyKind<'_> {
        BusyKind::Regular(self)
    }

    #[inline(always)]
    fn read(&self, io: Io<'_>, buffers: &[Sink<'_>]) -> Result<usize> {
        let stream = self.stream()?;
        match (&self.cursor, io.position) {
            (Some(cursor), Position::Next) => cursor.read(io.task, |position| read_at(stream, position, buffers)),
            (_, position) => read_at(stream, position, buffers),
        }
    }

    #[inline(always)]
    fn write(&self, io: Io<'_>, buffers: &[Source<'_>]) -> Result<usize> {
        if !self.was_written.load(Relaxed) {
            ownership::drop_set_id(io.task, self.stream()?)?;
            self.was_written.store(true, Relaxed);
        }
        if size_limit::applies(io.task) {
            return self.write_all_of(io, &size_limit::allowed_part(io, buffers, || self.length())?);
        }
        self.write_all_of(io, buffers)
    }

    fn seek(&self, task: &Task, whence: Whence, offset: i64) -> Result<u64> {
        match &self.cursor {
            Some(cursor) if matches!(whence, Whence::Data | Whence::Hole) && vaults::is_ours(self.stream()?) => {
                let found = host::change(self.stream()?, &Change::Cursor(whence, offset))?;
                cursor.seek(task, Whence::Start, found as i64, || self.length())
            }
            Some(cursor) => cursor.seek(task, whence, offset, || self.length()),
            None => host::change(self.stream()?, &Change::Cursor(whence, offset)),
        }
    }

    fn read_directory(&self, _task: &Task, file: &File, buffer: Sink<'_>) -> Result<usize> {
        ensure!(file.location().is_some_and(Location::is_directory), ENOTDIR);
        // The host's records are laid out as Linux's.
        match pal().stream_read(self.stream()?, &Transfer::next(TransferFlags::ENTRIES), [buffer].as_slice().into()) {
            Err(pal_abi::Error::BufferTooSmall) => Err(Errno::EINVAL),
            outcome => Ok(outcome?),
        }
    }

    fn metadata(&self, task: &Task, file: &File) -> Result<Metadata> {
        super::metadata_of(task, file)
    }

    fn ioctl(&self, task: &Task, file: &File, request: u32, argument: usize) -> Result<usize> {
        ensure!(request == FIONREAD && file.location().is_some_and(|at| at.kind() == FileKind::Regular), ENOTTY);
        let unread = self.length()?.wrapping_sub(self.seek(task, Whence::Current, 0)?);
        GuestPtr::new(argument).write(&(unread as i32)).map(|()| 0)
    }

    fn backing(&self) -> Result<Backing<'_>> {
        self.stream().map(Backing::Host)
    }

    fn flush(&self, depth: Flush) -> Result<()> {
        Ok(pal().stream_flush(self.stream()?, depth)?)
    }

    fn resize(&self, task: &Task, change: Resize) -> Result<()> {
        size_limit::check_resize(task, change, || self.length())?;
        pal().stream_set_length(self.stream()?, &change)?;
        ownership::drop_set_id(task, self.stream()?)
    }

    fn host_stream(&self) -> Result<Option<&Handle>> {
        self.stream().map(Some)
    }

    fn description(&self) -> Option<&Cell> {
        self.cursor.as_ref().map(Cursor::cell)
    }

    fn prepare_to_share(&self, _file: &File) -> Result<()> {
        self.description().map(Cell::share);
        self.stream().map(drop)
    }
}
