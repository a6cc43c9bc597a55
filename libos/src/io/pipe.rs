//! Pipes and FIFOs. They are the host's, so any picoprocess that holds an end shares them.

use super::stream::Stream;
use crate::errno::{Errno, Result, ensure};
use crate::file::{File, FileOps, OpenFlags};
use crate::host::{self, pal};
use crate::task::Task;
use alloc::boxed::Box;
use alloc::sync::Arc;
use linux_raw_sys::general::CAP_SYS_RESOURCE;
use pal_abi::{Change, FileKind, Handle, PipeKind, Query, Transfer, TransferFlags, Uri};

/// A write of up to this many bytes is never split.
pub const ATOMIC_WRITE: usize = 4096;
/// Linux's default for `/proc/sys/fs/pipe-max-size`.
pub const MAX_UNPRIVILEGED_CAPACITY: u32 = 1 << 20;

/// The reader's end and the writer's.
pub fn open_pair(flags: OpenFlags) -> Result<[Arc<File>; 2]> {
    let opened = pal().stream_open(&Uri::PipePair(PipeKind::OneWay))?;
    let end = |handle: Handle, flags: OpenFlags| -> Result<_> {
        flags.apply_to_new(&handle)?;
        Ok(File::new(Stream::new(handle, FileKind::Fifo), flags, None))
    };
    Ok([end(opened.stream, flags - OpenFlags::O_DIRECT)?, end(opened.peer, flags | OpenFlags::O_WRONLY)?])
}

/// The file for a FIFO that the host has opened.
pub fn fifo(handle: Handle) -> Box<dyn FileOps> {
    Box::new(Stream::new(handle, FileKind::Fifo))
}

/// One end of a pipe or FIFO.
#[derive(Clone, Copy)]
pub struct Pipe<'a>(&'a Handle);

impl<'a> Pipe<'a> {
    pub fn of(file: &'a File) -> Option<Self> {
        file.downcast::<Stream>().filter(|stream| stream.kind == FileKind::Fifo).map(|stream| Self(&stream.handle))
    }

    pub fn capacity(self) -> Result<usize> {
        host::query(self.0, Query::Capacity).map(|bytes| bytes as usize)
    }

    pub fn unread(self) -> Result<usize> {
        host::query(self.0, Query::Unread).map(|bytes| bytes as usize)
    }

    /// Reads without taking, or waiting.
    pub(super) fn peek(self, buffer: &mut [u8]) -> Result<usize> {
        Ok(pal().stream_read(self.0, &Transfer::next(TransferFlags::PEEK), [buffer.into()].as_slice().into())?)
    }

    /// Gives the new capacity, which may be more than was asked for.
    pub fn set_capacity(self, task: &Task, bytes: u32) -> Result<usize> {
        if bytes > 1 << 31 {
            return Err(Errno::EINVAL);
        }
        ensure!(bytes <= MAX_UNPRIVILEGED_CAPACITY || task.credentials.can(CAP_SYS_RESOURCE), EPERM);
        host::change(self.0, &Change::Capacity(bytes.into())).map(|bytes| bytes as usize)
    }
}
