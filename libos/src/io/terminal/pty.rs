//! An open end of a pty. PID 1 keeps the pty itself, and shows each end its readiness in a cell.

use super::{Terminal, jobs};
use crate::coordination;
use crate::errno::{Errno, Result, ensure};
use crate::file::{File, FileOps, Io, OpenFlags, Pollable};
use crate::fs::Location;
use crate::guest::{GuestPtr, Sinks, Sources};
use crate::io::poll::retry;
use crate::ipc::cell::Cell;
use crate::signal::Signal;
use crate::snapshot::saved_by_serde;
use crate::task::Task;
use crate::time::MILLISECOND;
use alloc::sync::Arc;
use alloc::vec::Vec;
use alloc::{format, vec};
use libos_protocol::ipc::{self, Value};
use libos_protocol::pty::{MAX_TRANSFER, Op, Request, Status, View, terminal_id};
use libos_protocol::{Call, FromReply, TerminalId};
use linux_raw_sys::ioctl::{TIOCGPKT, TIOCGPTLCK, TIOCGPTN, TIOCGPTPEER, TIOCPKT, TIOCSIG, TIOCSPTLCK};
use pal_abi::{
    Apply, Clock, Deadline, FileKind, Metadata, Position, Queue, Readiness, Sink, Source, TerminalSettings, WindowSize,
};

/// The unit of `VTIME`.
const DECISECOND: u64 = 100 * MILLISECOND;

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Pty {
    cell: Cell,
    number: u32,
    is_master: bool,
}

saved_by_serde!(Pty);

fn ask<T: FromReply>(task: &Task, request: Request) -> Result<T> {
    coordination::call(task, Call::Ipc(ipc::Request::Pty(request)))
}

/// The numbers in `/dev/pts`.
pub fn numbers(task: &Task) -> Result<Vec<u32>> {
    ask(task, Request::List)
}

pub fn status(task: &Task, number: u32) -> Result<Status> {
    ask(task, Request::Describe(number))
}

/// Opens `/dev/ptmx`.
pub fn open_master(task: &Task, flags: OpenFlags, location: &Location) -> Result<Arc<File>> {
    let cell = flags.new_cell([0; 3]);
    let number = ask(task, Request::OpenMaster(cell.share(), task.credentials.user.files))?;
    Ok(File::new(Pty { cell, number, is_master: true }, flags, Some(location.clone())))
}

/// Opens `/dev/pts/NUMBER`. It becomes the controlling terminal of a session leader that has none.
pub fn open_slave(task: &Task, number: u32, flags: OpenFlags, location: &Location) -> Result<Arc<File>> {
    let cell = flags.new_cell([0; 3]);
    ask::<()>(task, Request::OpenSlave(cell.share(), number))?;
    if !flags.contains(OpenFlags::O_NOCTTY) && flags.can_read() {
        let _ = coordination::call::<()>(task, Call::AcquireTerminal { terminal: terminal_id(number), steal: false });
    }
    Ok(File::new(Pty { cell, number, is_master: false }, flags, Some(location.clone())))
}

fn edges(old: &Value, new: &Value) -> Readiness {
    let (old, new) = (View::of(old), View::of(new));
    (new.readiness - old.readiness) | if new.arrivals == old.arrivals { Readiness::empty() } else { Readiness::READ }
}

impl Pty {
    pub fn to_stored(&self, place: stored::Place) -> stored::OpenKind {
        stored::OpenKind::Pty { number: self.number, is_master: self.is_master, place }
    }

    pub fn reopen(task: &Task, number: u32, is_master: bool, flags: OpenFlags, at: Location) -> Result<Arc<File>> {
        let cell = flags.new_cell([0; 3]);
        ask::<()>(task, Request::Reopen(cell.share(), number, is_master))?;
        Ok(File::new(Self { cell, number, is_master }, flags, Some(at)))
    }

    fn perform<T: FromReply>(&self, task: &Task, op: Op) -> Result<T> {
        ask(task, Request::Use(self.cell.share(), op))
    }

    fn view(&self, task: &Task) -> View {
        View::of(&self.cell.watch(task, edges).0)
    }

    /// Reads once into the buffers after their first `done` bytes.
    fn take(&self, io: Io<'_>, buffers: &[Sink<'_>], done: usize) -> Result<usize> {
        if !self.is_master {
            jobs::require_foreground(io.task, self.id(), Signal::SIGTTIN)?;
        }
        match self.perform::<Vec<u8>>(io.task, Op::Read((buffers.total() - done).min(MAX_TRANSFER) as u32)) {
            Err(Errno::EIO) if !self.is_master => Ok(0),
            bytes => buffers.scatter(done, &bytes?),
        }
    }

    /// A read outside canonical mode: `least` is `VMIN`, and `time` is `VTIME`.
    fn read_timed(&self, io: Io<'_>, buffers: &[Sink<'_>], least: usize, time: u64) -> Result<usize> {
        let mut deadline = if least == 0 { io.task.deadline_after(time) } else { Deadline::NEVER };
        let mut done = 0;
        while done < least.clamp(1, buffers.total()) {
            match retry(io, deadline, || self.take(io, buffers, done)) {
                Ok(more @ 1..) => done += more,
                Err(Errno::EAGAIN) if (least, time) == (0, 0) => break,
                Err(errno) if done == 0 && errno != Errno::ETIMEDOUT => return Err(errno),
                _ => break,
            }
            if time > 0 {
                deadline = Deadline::monotonic(crate::host::now(Clock::Monotonic) + time);
            }
        }
        Ok(done)
    }

    fn master_ioctl(&self, task: &Task, request: u32, argument: usize) -> Result<usize> {
        let pointer = GuestPtr::<u32>::new(argument);
        match request {
            TIOCGPTN => pointer.write(&self.number),
            TIOCSPTLCK => self.perform(task, Op::SetLocked(pointer.read()? != 0)),
            TIOCGPTLCK => pointer.write(&status(task, self.number)?.is_locked.into()),
            TIOCPKT => self.perform(task, Op::SetPackets(pointer.read()? != 0)),
            TIOCGPKT => pointer.write(&status(task, self.number)?.has_packets.into()),
            TIOCSIG => self.perform(task, Op::Raise(argument.try_into().map_err(|_| Errno::EINVAL)?)),
            TIOCGPTPEER => {
                let flags = OpenFlags::from_bits_truncate(argument as u32);
                let slave =
                    open_slave(task, self.number, flags, &super::locate(task, &format!("/dev/pts/{}", self.number))?)?;
                return Ok(task.install(slave, flags.contains(OpenFlags::O_CLOEXEC))?.0 as usize);
            }
            _ => return super::ioctl(self, task, request, argument),
        }
        .map(|()| 0)
    }
}

impl Terminal for Pty {
    fn id(&self) -> TerminalId {
        terminal_id(self.number)
    }

    fn is_master(&self) -> bool {
        self.is_master
    }

    fn settings(&self, task: &Task) -> Result<TerminalSettings> {
        Ok(status(task, self.number)?.settings)
    }

    fn set_settings(&self, task: &Task, settings: TerminalSettings, apply: Apply) -> Result<()> {
        self.perform(task, Op::Configure { settings, discard_input: apply == Apply::AfterOutputDiscardInput })
    }

    fn size(&self, task: &Task) -> Result<WindowSize> {
        Ok(status(task, self.number)?.size)
    }

    fn set_size(&self, task: &Task, size: WindowSize) -> Result<()> {
        self.perform(task, Op::Resize(size))
    }

    fn queued(&self, task: &Task, queue: Queue) -> Result<u64> {
        let status = status(task, self.number)?;
        let unread = if self.is_master { status.unread_output } else { status.unread_input };
        Ok(if queue == Queue::Input { unread.into() } else { 0 })
    }

    fn discard(&self, task: &Task, queue: Queue) -> Result<()> {
        self.perform(task, Op::Discard(queue))
    }

    /// Output is at the other end as soon as it is written.
    fn drain(&self, task: &Task) -> Result<()> {
        status(task, self.number).map(drop)
    }

    fn pause(&self, task: &Task, queue: Queue, paused: bool) -> Result<()> {
        self.perform(task, Op::Pause(queue, paused))
    }
}

impl FileOps for Pty {
    fn read(&self, io: Io<'_>, buffers: &[Sink<'_>]) -> Result<usize> {
        ensure!(io.position == Position::Next, ESPIPE);
        match self.view(io.task).timing {
            _ if buffers.total() == 0 => Ok(0),
            Some((least, time)) => self.read_timed(io, buffers, least.into(), u64::from(time) * DECISECOND),
            None => retry(io, Deadline::NEVER, || self.take(io, buffers, 0)),
        }
    }

    fn write(&self, io: Io<'_>, buffers: &[Source<'_>]) -> Result<usize> {
        ensure!(io.position == Position::Next, ESPIPE);
        if !self.is_master {
            jobs::check_write(self, io.task)?;
        }
        let give = |done: usize| {
            let mut bytes = vec![0; (buffers.total() - done).min(MAX_TRANSFER)];
            buffers.gather(done, &mut bytes)?;
            Ok(retry(io, Deadline::NEVER, || self.perform::<u32>(io.task, Op::Write(bytes.clone())))? as usize)
        };
        let done = match io.task.restart.progress.take() {
            0 if buffers.total() > 0 => give(0)?,
            done => done,
        };
        crate::io::complete(io.task, done, buffers.total(), give)
    }

    fn metadata(&self, task: &Task, file: &File) -> Result<Metadata> {
        // A slave outlives its name.
        let nameless = Metadata { kind: FileKind::CharDevice, ..Metadata::default() };
        Ok(crate::fs::metadata_of(task, file).unwrap_or(nameless))
    }

    fn pollable(&self, task: &Task) -> Pollable<'_> {
        let (value, queue) = self.cell.watch(task, edges);
        Pollable::Local(View::of(&value).readiness, queue)
    }

    fn ioctl(&self, task: &Task, _file: &File, request: u32, argument: usize) -> Result<usize> {
        if self.is_master {
            self.master_ioctl(task, request, argument)
        } else {
            super::ioctl(self, task, request, argument)
        }
    }

    fn description(&self) -> Option<&Cell> {
        Some(&self.cell)
    }
}
