//! A file's access mode and status flags.

use super::File;
use crate::errno::Result;
use crate::fs::HostFile;
use crate::host;
use crate::ipc::cell::{Cell, Value};
use crate::syscall::linux_flags;
use crate::task::Task;
use core::sync::atomic::Ordering::Relaxed;
use pal_abi::{Access, Change, Handle, Query, StreamMode};

linux_flags! {
    pub struct OpenFlags: u32 {
        O_WRONLY, O_RDWR, O_CREAT, O_EXCL, O_NOCTTY, O_TRUNC, O_APPEND, O_NONBLOCK, O_DSYNC, FASYNC, O_DIRECT,
        O_LARGEFILE, O_DIRECTORY, O_NOFOLLOW, O_NOATIME, O_CLOEXEC, __O_SYNC, O_PATH, __O_TMPFILE,
    }
}

/// The flags that a host keeps with its stream.
const HOST_MODES: [(OpenFlags, StreamMode); 3] = [
    (OpenFlags::O_NONBLOCK, StreamMode::NONBLOCKING),
    (OpenFlags::O_APPEND, StreamMode::APPEND),
    (OpenFlags::O_DIRECT, StreamMode::DIRECT),
];

impl OpenFlags {
    /// The flags that `F_SETFL` changes.
    pub const CHANGEABLE: Self =
        Self::O_APPEND.union(Self::O_NONBLOCK).union(Self::FASYNC).union(Self::O_DIRECT).union(Self::O_NOATIME);

    pub fn can_read(self) -> bool {
        !self.intersects(Self::O_WRONLY | Self::O_PATH)
    }

    pub fn can_write(self) -> bool {
        matches!(self & (Self::O_WRONLY | Self::O_RDWR | Self::O_PATH), Self::O_WRONLY | Self::O_RDWR)
    }

    pub fn stream_mode(self) -> StreamMode {
        HOST_MODES.iter().filter(|(flag, _)| self.contains(*flag)).map(|(_, mode)| *mode).collect()
    }

    /// A cell for [`FileOps::description`](super::FileOps::description), whose other words are these.
    pub fn new_cell(self, [first, second, third]: [u64; 3]) -> Cell {
        Cell::new([self.contains(Self::O_NONBLOCK).into(), first, second, third])
    }

    /// Gives their mode to a stream that has none yet.
    pub fn apply_to_new(self, stream: &Handle) -> Result<()> {
        let mode = self.stream_mode();
        if mode.is_empty() { Ok(()) } else { host::change(stream, &Change::Mode(mode)).map(drop) }
    }
}

/// What the value of a file's cell says of `O_NONBLOCK`.
pub fn is_nonblocking(value: &Value) -> bool {
    value[0] != 0
}

impl From<StreamMode> for OpenFlags {
    fn from(modes: StreamMode) -> Self {
        HOST_MODES.iter().filter(|(_, mode)| modes.contains(*mode)).map(|(flag, _)| *flag).collect()
    }
}

impl From<Access> for OpenFlags {
    fn from(access: Access) -> Self {
        match access {
            Access::Locate => Self::O_PATH,
            Access::Read => Self::empty(),
            Access::Write => Self::O_WRONLY,
            Access::ReadWrite => Self::O_RDWR,
        }
    }
}

/// Whom `F_SETOWN` named, and the signal of `F_SETSIG`.
#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct Owner {
    /// `F_OWNER_TID`, `F_OWNER_PID` or `F_OWNER_PGRP`.
    pub kind: u32,
    pub id: u32,
    pub signal: u32,
}

impl File {
    /// The flags as this picoprocess last knew them.
    #[inline]
    pub fn flags(&self) -> OpenFlags {
        OpenFlags::from_bits_retain(self.flags.load(Relaxed))
    }

    /// The flags, with the changes that other processes have made.
    pub fn current_flags(&self, task: &Task) -> Result<OpenFlags> {
        let known = self.flags();
        let is_ours_alone = || !self.may_be_shared() && self.downcast::<HostFile>().is_some_and(HostFile::is_deferred);
        if known.contains(OpenFlags::O_PATH) || is_ours_alone() {
            return Ok(known);
        }
        let mut mode = known.stream_mode();
        if let Some(stream) = self.ops().host_stream()? {
            host::query(stream, Query::Mode(&mut Access::Locate, &mut mode))?;
        } else if let Some(cell) = self.ops().description() {
            mode.set(StreamMode::NONBLOCKING, is_nonblocking(&cell.get(task)?));
        }
        let flags = (known - StreamMode::all().into()) | mode.into();
        let _ = self.flags.compare_exchange(known.bits(), flags.bits(), Relaxed, Relaxed);
        Ok(flags)
    }

    /// Takes the [`OpenFlags::CHANGEABLE`] part of `flags`.
    pub fn set_flags(&self, task: &Task, flags: OpenFlags) -> Result<()> {
        if let Some(stream) = self.ops().host_stream()? {
            host::change(stream, &Change::Mode(flags.stream_mode()))?;
        } else if let Some(cell) = self.ops().description() {
            cell.update(task, |[mode, ..]| Ok(core::mem::replace(mode, flags.contains(OpenFlags::O_NONBLOCK).into())))?;
        }
        self.flags.store(((self.flags() - OpenFlags::CHANGEABLE) | (flags & OpenFlags::CHANGEABLE)).bits(), Relaxed);
        Ok(())
    }
}
