//! The terminal that the caller passed as a standard stream. Its line discipline is the host's, and the launcher
//! passes on the signals that it raises.

use super::{CALLERS, Terminal, jobs};
use crate::errno::{Errno, Result, ensure};
use crate::file::{File, FileOps, Io, OpenFlags, Pollable};
use crate::fs::Location;
use crate::host::{self, pal};
use crate::io::stream::{owned_metadata, read_host, write_host};
use crate::signal::Signal;
use crate::snapshot::saved_fields;
use crate::task::Task;
use alloc::sync::Arc;
use libos_protocol::TerminalId;
use pal_abi::{
    Apply, Change, Deadline, Handle, Metadata, Query, Queue, Readiness, Sink, Source, TerminalSettings, Uri, Wait,
    WaitItem, WindowSize,
};

pub struct HostTerminal {
    handle: Handle,
    /// The guest opened it by name. The host's mode belongs to a standard stream then, and is left alone.
    is_reopened: bool,
}

saved_fields!(HostTerminal { handle, is_reopened });

/// Opens `/dev/console`.
pub fn open_console(task: &Task, flags: OpenFlags, location: &Location) -> Result<Arc<File>> {
    let file = task.files.callers_terminal().ok_or(Errno::ENXIO)?;
    let handle = host::open(&Uri::Same(&file.downcast::<HostTerminal>().ok_or(Errno::ENXIO)?.handle))?;
    Ok(File::new(HostTerminal { handle, is_reopened: true }, flags, Some(location.clone())))
}

impl HostTerminal {
    /// The file for a standard stream. The first that can be read and written also serves as `/dev/tty`.
    pub fn adopt(task: &Task, handle: Handle, flags: OpenFlags) -> Arc<File> {
        let file = File::new(Self { handle, is_reopened: false }, flags, super::locate(task, "/dev/console").ok());
        if task.files.callers_terminal().is_none_or(|known| !known.flags().contains(OpenFlags::O_RDWR)) {
            task.files.set_callers_terminal(Some(file.clone()));
        }
        file
    }

    /// Keeps a reopened file's own `O_NONBLOCK`.
    fn check_ready(&self, file: &File, interest: Readiness) -> Result<()> {
        if self.is_reopened && file.flags().contains(OpenFlags::O_NONBLOCK) {
            let event = pal().stream_get_event(&self.handle, interest)?;
            let wait = Wait { deadline: Deadline::NOW, interruptible: false };
            ensure!(pal().objects_wait_any([WaitItem::new(&event)].as_mut_slice().into(), &wait).is_ok(), EAGAIN);
        }
        Ok(())
    }

    fn change(&self, task: &Task, change: Change<'_>) -> Result<()> {
        task.wait_in_host(|| pal().stream_attr_set_by_handle(&self.handle, &change)).map(drop)
    }
}

impl Terminal for HostTerminal {
    fn id(&self) -> TerminalId {
        CALLERS
    }

    fn is_master(&self) -> bool {
        false
    }

    fn settings(&self, _task: &Task) -> Result<TerminalSettings> {
        let mut settings = TerminalSettings::default();
        host::query(&self.handle, Query::Terminal(&mut settings)).map(|_| settings)
    }

    fn set_settings(&self, task: &Task, settings: TerminalSettings, apply: Apply) -> Result<()> {
        self.change(task, Change::Terminal(&settings, apply))
    }

    fn size(&self, _task: &Task) -> Result<WindowSize> {
        let mut size = WindowSize::default();
        host::query(&self.handle, Query::WindowSize(&mut size)).map(|_| size)
    }

    fn set_size(&self, task: &Task, size: WindowSize) -> Result<()> {
        self.change(task, Change::WindowSize(size))
    }

    fn queued(&self, _task: &Task, queue: Queue) -> Result<u64> {
        host::query(&self.handle, if queue == Queue::Input { Query::Unread } else { Query::Unsent })
    }

    fn discard(&self, task: &Task, queue: Queue) -> Result<()> {
        self.change(task, Change::Discard(queue))
    }

    fn drain(&self, task: &Task) -> Result<()> {
        self.change(task, Change::Drain)
    }

    fn pause(&self, task: &Task, queue: Queue, paused: bool) -> Result<()> {
        self.change(task, Change::Pause(queue, paused))
    }
}

impl FileOps for HostTerminal {
    fn read(&self, io: Io<'_>, buffers: &[Sink<'_>]) -> Result<usize> {
        jobs::require_foreground(io.task, CALLERS, Signal::SIGTTIN)?;
        self.check_ready(io.file, Readiness::READ)?;
        read_host(&self.handle, io, buffers)
    }

    fn write(&self, io: Io<'_>, buffers: &[Source<'_>]) -> Result<usize> {
        jobs::check_write(self, io.task)?;
        self.check_ready(io.file, Readiness::WRITE)?;
        write_host(&self.handle, io, buffers)
    }

    fn metadata(&self, task: &Task, file: &File) -> Result<Metadata> {
        file.location().map_or_else(|| owned_metadata(task, &self.handle), |location| location.metadata(task))
    }

    fn pollable(&self, _task: &Task) -> Pollable<'_> {
        Pollable::Host(&self.handle)
    }

    fn ioctl(&self, task: &Task, _file: &File, request: u32, argument: usize) -> Result<usize> {
        super::ioctl(self, task, request, argument)
    }

    fn host_stream(&self) -> Result<Option<&Handle>> {
        Ok((!self.is_reopened).then_some(&self.handle))
    }
}
