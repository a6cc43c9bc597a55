//! The terminal that the caller passed as a standard stream. Its line discipline is the host's, and the launcher
//! passes on the signals that it raises.

use super::{CALLERS, Terminal, jobs};
use crate::coordination;
use crate::errno::{Errno, Result};
use crate::file::{File, FileOps, Io, OpenFlags, Pollable};
use crate::fs::Location;
use crate::host::{self, pal};
use crate::io::stream::Stream;
use crate::signal::Signal;
use crate::snapshot::saved_fields;
use crate::task::Task;
use alloc::sync::Arc;
use libos_protocol::TerminalId;
use libos_protocol::pty::visitors_terminal;
use pal_abi::{Apply, Change, FileKind, Handle, Metadata, Query, Queue, Sink, Source, TerminalSettings, WindowSize};

pub struct HostTerminal(Stream, TerminalId);

saved_fields!(HostTerminal { 0, 1 });

/// Opens `/dev/console`.
pub fn open_console(task: &Task, flags: OpenFlags, location: &Location) -> Result<Arc<File>> {
    let file = task.files.callers_terminal().ok_or(Errno::ENXIO)?;
    let HostTerminal(stream, id) = file.downcast().ok_or(Errno::ENXIO)?;
    Ok(File::new(HostTerminal(stream.reopened()?, *id), flags, Some(location.clone())))
}

impl HostTerminal {
    /// The file for a standard stream. The first that can be read and written also serves as `/dev/tty`.
    pub fn adopt(task: &Task, handle: Handle, flags: OpenFlags) -> Arc<File> {
        let own = coordination::record(task).terminal.filter(|id| *id == visitors_terminal(task.process.pid));
        let terminal = Self(Stream::new(handle, FileKind::CharDevice), own.unwrap_or(CALLERS));
        let file = File::new(terminal, flags, super::locate(task, "/dev/console").ok());
        if task.files.callers_terminal().is_none_or(|known| !known.flags().contains(OpenFlags::O_RDWR)) {
            task.files.set_callers_terminal(Some(file.clone()));
        }
        file
    }

    fn change(&self, task: &Task, change: Change<'_>) -> Result<()> {
        task.wait_in_host(|| pal().stream_attr_set_by_handle(&self.0.handle, &change)).map(drop)
    }
}

impl Terminal for HostTerminal {
    fn id(&self) -> TerminalId {
        self.1
    }

    fn is_master(&self) -> bool {
        false
    }

    fn settings(&self, _task: &Task) -> Result<TerminalSettings> {
        let mut settings = TerminalSettings::default();
        host::query(&self.0.handle, Query::Terminal(&mut settings)).map(|_| settings)
    }

    fn set_settings(&self, task: &Task, settings: TerminalSettings, apply: Apply) -> Result<()> {
        self.change(task, Change::Terminal(&settings, apply))
    }

    fn size(&self, _task: &Task) -> Result<WindowSize> {
        let mut size = WindowSize::default();
        host::query(&self.0.handle, Query::WindowSize(&mut size)).map(|_| size)
    }

    fn set_size(&self, task: &Task, size: WindowSize) -> Result<()> {
        self.change(task, Change::WindowSize(size))
    }

    fn queued(&self, _task: &Task, queue: Queue) -> Result<u64> {
        host::query(&self.0.handle, if queue == Queue::Input { Query::Unread } else { Query::Unsent })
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
        jobs::require_foreground(io.task, self.1, Signal::SIGTTIN)?;
        self.0.read(io, buffers)
    }

    fn write(&self, io: Io<'_>, buffers: &[Source<'_>]) -> Result<usize> {
        jobs::check_write(self, io.task)?;
        self.0.write(io, buffers)
    }

    fn metadata(&self, task: &Task, file: &File) -> Result<Metadata> {
        self.0.metadata(task, file)
    }

    fn pollable(&self, _task: &Task) -> Pollable<'_> {
        Pollable::Host(&self.0.handle)
    }

    fn ioctl(&self, task: &Task, _file: &File, request: u32, argument: usize) -> Result<usize> {
        super::ioctl(self, task, request, argument)
    }

    fn host_stream(&self) -> Result<Option<&Handle>> {
        self.0.host_stream()
    }
}
