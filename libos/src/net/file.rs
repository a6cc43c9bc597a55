//! A socket as an open file.

use super::{Control, MessageFlags, Outgoing, Socket};
use crate::errno::{Errno, Result, ensure};
use crate::file::{File, FileOps, Io, OpenFlags, Pollable};
use crate::guest::{GuestPtr, Sinks};
use crate::host;
use crate::snapshot::saved_fields;
use crate::task::Task;
use alloc::boxed::Box;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use linux_raw_sys::ioctl::{FIONREAD, TIOCOUTQ};
use pal_abi::{Change, Handle, Metadata, Position, Query, Sink, Source, StreamMode};

pub struct SocketFile {
    socket: Box<dyn Socket>,
    /// The user and group that made it.
    owner: (u32, u32),
}

saved_fields!(SocketFile { socket, owner });

impl SocketFile {
    pub fn open(task: &Task, socket: Box<dyn Socket>, nonblocking: bool) -> Result<Arc<File>> {
        let mut flags = OpenFlags::O_RDWR;
        if nonblocking {
            host::change(socket.stream(), &Change::Mode(StreamMode::NONBLOCKING))?;
            flags |= OpenFlags::O_NONBLOCK;
        }
        let owner = (task.credentials.user.files, task.credentials.group.files);
        Ok(File::new(Self { socket, owner }, flags, None))
    }

    #[inline]
    pub fn socket_of(file: &File) -> Result<&dyn Socket> {
        file.downcast::<Self>().map(|file| &*file.socket).ok_or(Errno::ENOTSOCK)
    }

    fn host_metadata(&self) -> Result<Metadata> {
        let mut metadata = Metadata::default();
        host::query(self.socket.stream(), Query::Metadata(&mut metadata))?;
        Ok(metadata)
    }
}

impl FileOps for SocketFile {
    fn read(&self, io: Io<'_>, buffers: &[Sink<'_>]) -> Result<usize> {
        ensure!(io.position == Position::Next, ESPIPE);
        if buffers.total() == 0 { Ok(0) } else { self.socket.receive(io.task, buffers, MessageFlags::empty(), None) }
    }

    fn write(&self, io: Io<'_>, data: &[Source<'_>]) -> Result<usize> {
        ensure!(io.position == Position::Next, ESPIPE);
        self.socket
            .send(io.task, Outgoing { data, to: &[], control: &Control::default(), flags: MessageFlags::empty() })
    }

    fn metadata(&self, _task: &Task, _file: &File) -> Result<Metadata> {
        Ok(Metadata { user: self.owner.0, group: self.owner.1, ..self.host_metadata()? })
    }

    fn describe(&self) -> Vec<u8> {
        format!("socket:[{}]", self.host_metadata().map_or(0, |metadata| metadata.inode)).into()
    }

    fn pollable(&self, _task: &Task) -> Pollable<'_> {
        Pollable::Host(self.socket.stream())
    }

    fn outlet(&self) -> Option<Arc<Handle>> {
        self.socket.outlet()
    }

    fn ioctl(&self, _task: &Task, _file: &File, request: u32, argument: usize) -> Result<usize> {
        let count = match request {
            FIONREAD => self.socket.unread()? as u64,
            TIOCOUTQ => host::query(self.socket.stream(), Query::Unsent)?,
            _ => return super::interfaces::ioctl(request, argument).map(|()| 0),
        };
        GuestPtr::new(argument).write(&(count as u32)).map(|()| 0)
    }

    fn host_stream(&self) -> Result<Option<&Handle>> {
        Ok(Some(self.socket.stream()))
    }

    fn prepare_to_share(&self, _file: &File) -> Result<()> {
        self.socket.prepare_to_share()
    }
}
