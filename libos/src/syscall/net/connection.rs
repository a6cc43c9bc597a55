//! Making sockets, and naming and connecting them.

use super::address::{read_address, write_address};
use super::{with_socket, with_socket_file};
use crate::errno::{Errno, Result};
use crate::file::{Fd, File, Reserved};
use crate::guest::GuestPtr;
use crate::net::{self, MAX_BACKLOG, Socket, SocketFile};
use crate::syscall::{Flags, linux_flags};
use crate::task::Task;
use alloc::boxed::Box;
use alloc::sync::Arc;
use linux_raw_sys::general::{O_CLOEXEC, O_NONBLOCK};
use linux_raw_sys::net::{SHUT_RD, SHUT_RDWR, SHUT_WR};
use pal_abi::Readiness;

/// The bits of a `type` argument that aren't flags.
const KIND_MASK: u32 = 0xf;

linux_flags! {
    pub struct SocketFlags: u32 { SOCK_NONBLOCK = O_NONBLOCK, SOCK_CLOEXEC = O_CLOEXEC }
}

impl SocketFlags {
    fn of_type(kind: u32) -> Result<Self> {
        Self::from_bits_retain(kind & !KIND_MASK).known()
    }

    fn open(self, task: &Task, socket: Box<dyn Socket>) -> Result<Arc<File>> {
        SocketFile::open(task, socket, self.contains(Self::SOCK_NONBLOCK))
    }

    fn install(self, slot: Reserved<'_>, file: Arc<File>) -> Fd {
        slot.install(file, self.contains(Self::SOCK_CLOEXEC))
    }
}

pub fn socket(task: &Task, family: u32, kind: u32, protocol: u32) -> Result<Fd> {
    let flags = SocketFlags::of_type(kind)?;
    let file = flags.open(task, net::create(family, kind & KIND_MASK, protocol)?)?;
    Ok(flags.install(task.reserve_fd(0)?, file))
}

pub fn socketpair(task: &Task, family: u32, kind: u32, protocol: u32, out: GuestPtr<[i32; 2]>) -> Result<()> {
    let flags = SocketFlags::of_type(kind)?;
    let slots = [task.reserve_fd(0)?, task.reserve_fd(0)?];
    out.write(&slots.each_ref().map(|slot| slot.fd().0))?;
    let [first, second] = net::create_pair(task, family, kind & KIND_MASK, protocol)?;
    for (slot, file) in slots.into_iter().zip([flags.open(task, first)?, flags.open(task, second)?]) {
        flags.install(slot, file);
    }
    Ok(())
}

pub fn bind(task: &Task, fd: Fd, address: GuestPtr<u8>, len: u32) -> Result<()> {
    with_socket(task, fd, |socket| socket.bind(task, &read_address(address, len)?))
}

pub fn listen(task: &Task, fd: Fd, backlog: u32) -> Result<()> {
    with_socket(task, fd, |socket| socket.listen(task, backlog.min(MAX_BACKLOG)))
}

pub fn accept(task: &Task, fd: Fd, address: GuestPtr<u8>, len: GuestPtr<i32>) -> Result<Fd> {
    accept4(task, fd, address, len, SocketFlags::empty())
}

pub fn accept4(task: &Task, fd: Fd, address: GuestPtr<u8>, len: GuestPtr<i32>, flags: SocketFlags) -> Result<Fd> {
    with_socket_file(task, fd, |listener| {
        let (flags, slot) = (flags.known()?, task.reserve_fd(0)?);
        let accepted = SocketFile::socket_of(listener)?.accept(task);
        listener.note_read(accepted.as_ref().map(|_| 1).map_err(|errno| *errno));
        let (socket, peer) = accepted?;
        if !address.is_null() {
            write_address(&peer, address, len)?;
        }
        Ok(flags.install(slot, flags.open(task, socket)?))
    })
}

pub fn connect(task: &Task, fd: Fd, address: GuestPtr<u8>, len: u32) -> Result<()> {
    let (file, address) = (task.files.get(fd)?, read_address(address, len)?);
    SocketFile::connect(task, &file, &address)
}

pub fn shutdown(task: &Task, fd: Fd, how: u32) -> Result<()> {
    with_socket(task, fd, |socket| match how {
        SHUT_RD => socket.shutdown(Readiness::READ),
        SHUT_WR => socket.shutdown(Readiness::WRITE),
        SHUT_RDWR => socket.shutdown(Readiness::READ | Readiness::WRITE),
        _ => Err(Errno::EINVAL),
    })
}

pub fn getsockname(task: &Task, fd: Fd, address: GuestPtr<u8>, len: GuestPtr<i32>) -> Result<()> {
    with_socket(task, fd, |socket| write_address(&socket.address()?, address, len))
}

pub fn getpeername(task: &Task, fd: Fd, address: GuestPtr<u8>, len: GuestPtr<i32>) -> Result<()> {
    with_socket(task, fd, |socket| write_address(&socket.peer_address()?, address, len))
}
