//! A socket as an open file.

use super::{Control, MessageFlags, Outgoing, Socket, outside};
use crate::checkpoint::{Outcome, Saving};
use crate::errno::{Errno, Result, ensure};
use crate::file::{BusyKind, File, FileOps, Io, OpenFlags, Pollable};
use crate::guest::{GuestPtr, Sinks};
use crate::host;
use crate::snapshot::{Restorer, Save, Saver};
use crate::task::Task;
use alloc::boxed::Box;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use linux_raw_sys::ioctl::{FIONREAD, SIOCATMARK, TIOCOUTQ};
use once_cell::race::OnceBox;
use pal_abi::{Change, Handle, Metadata, Position, Query, Sink, Source, StreamMode, Uri};

pub struct SocketFile {
    first: Box<dyn Socket>,
    /// Takes the place of the first once it is connected to a server of the host's.
    second: OnceBox<Box<dyn Socket>>,
    /// The user and group that made it.
    owner: (u32, u32),
}

impl Save for SocketFile {
    fn save(&self, out: &mut Saver) -> Result<()> {
        self.second.get().unwrap_or(&self.first).save(out).and_then(|()| self.owner.save(out))
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        Ok(Self { first: input.restore()?, second: OnceBox::new(), owner: input.restore()? })
    }
}

impl SocketFile {
    pub fn open(task: &Task, socket: Box<dyn Socket>, nonblocking: bool) -> Result<Arc<File>> {
        let mut flags = OpenFlags::O_RDWR;
        if nonblocking {
            host::change(socket.stream(), &Change::Mode(StreamMode::NONBLOCKING))?;
            flags |= OpenFlags::O_NONBLOCK;
        }
        let owner = (task.credentials.user.files, task.credentials.group.files);
        Ok(File::new(Self { first: socket, second: OnceBox::new(), owner }, flags, None))
    }

    pub(super) fn owned_by(socket: Box<dyn Socket>, owner: (u32, u32)) -> Arc<File> {
        File::new(Self { first: socket, second: OnceBox::new(), owner }, OpenFlags::O_RDWR, None)
    }

    pub fn to_stored(&self, saving: &mut Saving<'_>) -> Outcome<stored::Socket> {
        super::checkpoint::save(self.socket(), self.owner, saving)
    }

    #[inline]
    pub fn socket_of(file: &File) -> Result<&dyn Socket> {
        file.downcast::<Self>().map(Self::socket).ok_or(Errno::ENOTSOCK)
    }

    #[inline]
    fn socket(&self) -> &dyn Socket {
        &**self.second.get().unwrap_or(&self.first)
    }

    pub fn connect(task: &Task, file: &File, address: &[u8]) -> Result<()> {
        let file = file.downcast::<Self>().ok_or(Errno::ENOTSOCK)?;
        match outside::connect(task, file.socket(), address)? {
            Some(connection) => file.second.set(connection.into()).map_err(|_| Errno::EISCONN),
            None => file.socket().connect(task, address),
        }
    }

    fn host_metadata(&self) -> Result<Metadata> {
        crate::fs::metadata_of_stream(self.socket().stream())
    }
}

impl FileOps for SocketFile {
    fn busy_kind(&self) -> BusyKind<'_> {
        BusyKind::Socket(self)
    }

    #[inline(always)]
    fn read(&self, io: Io<'_>, buffers: &[Sink<'_>]) -> Result<usize> {
        ensure!(io.position == Position::Next, ESPIPE);
        if buffers.total() == 0 { Ok(0) } else { self.socket().receive(io.task, buffers, MessageFlags::empty(), None) }
    }

    #[inline(always)]
    fn write(&self, io: Io<'_>, data: &[Source<'_>]) -> Result<usize> {
        ensure!(io.position == Position::Next, ESPIPE);
        self.socket()
            .send(io.task, Outgoing { data, to: &[], control: &Control::default(), flags: MessageFlags::empty() })
    }

    fn metadata(&self, _task: &Task, _file: &File) -> Result<Metadata> {
        Ok(Metadata { user: self.owner.0, group: self.owner.1, ..self.host_metadata()? })
    }

    fn describe(&self) -> Vec<u8> {
        format!("socket:[{}]", self.host_metadata().map_or(0, |metadata| metadata.inode)).into()
    }

    fn pollable(&self, _task: &Task) -> Pollable<'_> {
        Pollable::Host(self.socket().stream())
    }

    fn outlet(&self) -> Option<Arc<Handle>> {
        // An epoll keeps a file with an outlet out of the host's set, where a second stream couldn't follow the first.
        let twin = || host::open(&Uri::Same(self.socket().stream())).ok().map(Arc::new);
        if outside::could_reach(self.socket()) { twin() } else { self.socket().outlet() }
    }

    fn ioctl(&self, _task: &Task, _file: &File, request: u32, argument: usize) -> Result<usize> {
        let count = match request {
            FIONREAD => self.socket().unread()? as u64,
            SIOCATMARK => self.socket().is_at_urgent_byte()?.into(),
            TIOCOUTQ => host::query(self.socket().stream(), Query::Unsent)?,
            _ => return super::interfaces::ioctl(request, argument).map(|()| 0),
        };
        GuestPtr::new(argument).write(&(count as u32)).map(|()| 0)
    }

    fn host_stream(&self) -> Result<Option<&Handle>> {
        Ok(Some(self.socket().stream()))
    }

    fn prepare_to_share(&self, _file: &File) -> Result<()> {
        self.socket().prepare_to_share()
    }
}
