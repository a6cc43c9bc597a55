//! Sending and receiving.

use super::address::{MAX_ADDRESS, read_address, write_address};
use super::control::{ControlBuffer, read_control};
use super::with_socket_file;
use crate::errno::{Errno, Result, ensure};
use crate::file::{Fd, File};
use crate::guest::{GuestPtr, InBytes, IoVec, MAX_TRANSFER, OutBytes, Sources};
use crate::net::{Control, Details, Kind, MessageFlags, Outgoing, SocketFile};
use crate::signal::Signal;
use crate::task::Task;
use crate::time::Timespec;
use crate::{host, io};
use alloc::vec::Vec;
use core::mem::offset_of;
use pal_abi::{Clock, MAX_BUFFERS, Sink};
use zerocopy::{FromBytes, IntoBytes};

/// `struct msghdr`.
#[repr(C)]
#[derive(FromBytes, IntoBytes)]
pub struct Message {
    name: usize,
    name_len: i32,
    padding: u32,
    buffers: usize,
    buffer_count: usize,
    control: usize,
    control_len: usize,
    flags: u32,
    end_padding: u32,
}

/// `struct mmsghdr`.
#[repr(C)]
pub struct Batched {
    message: Message,
    len: u32,
}

impl GuestPtr<Message> {
    fn read_checked(self) -> Result<Message> {
        let message = self.read()?;
        ensure!(message.name == 0 || message.name_len >= 0, EINVAL);
        ensure!(message.buffer_count <= MAX_BUFFERS, EMSGSIZE);
        Ok(message)
    }
}

fn field<T, F>(structure: GuestPtr<T>, offset: usize) -> GuestPtr<F> {
    structure.cast::<u8>().at(offset).cast()
}

#[inline(always)]
fn receive(
    task: &Task,
    file: &File,
    to: &[Sink<'_>],
    flags: MessageFlags,
    details: Option<&mut Details>,
) -> Result<usize> {
    let outcome = SocketFile::socket_of(file)?.receive(task, to, flags, details);
    if !flags.contains(MessageFlags::MSG_PEEK) {
        file.note_read(outcome);
    }
    outcome
}

#[inline(always)]
fn send(task: &Task, file: &File, message: Outgoing<'_>) -> Result<usize> {
    let (socket, data) = (SocketFile::socket_of(file)?, message.data);
    let signals = socket.kind() == Kind::Stream && !message.flags.contains(MessageFlags::MSG_NOSIGNAL);
    let outcome = socket.send(task, message);
    file.note_write(outcome, || data.total());
    if signals && outcome == Err(Errno::EPIPE) {
        task.raise(Signal::SIGPIPE);
    }
    outcome
}

pub fn sendto(
    task: &Task,
    fd: Fd,
    data: InBytes,
    len: usize,
    flags: MessageFlags,
    address: GuestPtr<u8>,
    address_len: u32,
) -> Result<usize> {
    let data = &[data.source(len.min(MAX_TRANSFER))?];
    with_socket_file(task, fd, |file| {
        let to = &if address.is_null() { Vec::new() } else { read_address(address, address_len)? };
        send(task, file, Outgoing { data, to, control: &Control::default(), flags })
    })
}

pub fn recvfrom(
    task: &Task,
    fd: Fd,
    buffer: OutBytes,
    len: usize,
    flags: MessageFlags,
    address: GuestPtr<u8>,
    address_len: GuestPtr<i32>,
) -> Result<usize> {
    let to = &[buffer.sink(len.min(MAX_TRANSFER))?];
    with_socket_file(task, fd, |file| {
        if address.is_null() {
            return receive(task, file, to, flags, None);
        }
        let mut details = Details::default();
        let len = receive(task, file, to, flags, Some(&mut details))?;
        write_address(&details.from, address, address_len).map(|()| len)
    })
}

/// Gives the number of bytes sent, and whether that is all of them.
fn send_one(task: &Task, file: &File, at: GuestPtr<Message>, flags: MessageFlags) -> Result<(usize, bool)> {
    let message = at.read_checked()?;
    let name_len = if message.name == 0 { 0 } else { MAX_ADDRESS.min(message.name_len as u32) };
    let to = &read_address(GuestPtr::new(message.name), name_len)?;
    let data = &GuestPtr::<IoVec>::new(message.buffers).sources(message.buffer_count)?;
    let control = &read_control(task, GuestPtr::new(message.control), message.control_len)?;
    send(task, file, Outgoing { data, to, control, flags }).map(|len| (len, len == data.total()))
}

fn receive_one(task: &Task, file: &File, at: GuestPtr<Message>, flags: MessageFlags) -> Result<usize> {
    let (message, mut details) = (at.read_checked()?, Details::default());
    let to = GuestPtr::<IoVec>::new(message.buffers).sinks(message.buffer_count)?;
    let len = receive(task, file, &to, flags, Some(&mut details))?;
    if message.name != 0 {
        write_address(&details.from, GuestPtr::new(message.name), field(at, offset_of!(Message, name_len)))?;
    }
    let mut control = ControlBuffer::new(GuestPtr::new(message.control), message.control_len);
    control.deliver(task, details.control, flags);
    if control.is_truncated {
        details.flags |= MessageFlags::MSG_CTRUNC;
    }
    field(at, offset_of!(Message, flags)).write(&(details.flags | flags & MessageFlags::MSG_CMSG_CLOEXEC).bits())?;
    field(at, offset_of!(Message, control_len)).write(&control.used)?;
    Ok(len)
}

pub fn sendmsg(task: &Task, fd: Fd, message: GuestPtr<Message>, flags: MessageFlags) -> Result<usize> {
    with_socket_file(task, fd, |file| send_one(task, file, message, flags).map(|(len, _)| len))
}

pub fn recvmsg(task: &Task, fd: Fd, message: GuestPtr<Message>, flags: MessageFlags) -> Result<usize> {
    with_socket_file(task, fd, |file| receive_one(task, file, message, flags))
}

/// Gives the number of messages that `transfer` moved before it said to stop. Only the first one's error is reported.
fn batch(
    messages: GuestPtr<Batched>,
    count: u32,
    mut transfer: impl FnMut(GuestPtr<Message>) -> Result<(usize, bool)>,
) -> Result<usize> {
    let count = MAX_BUFFERS.min(count as usize);
    for index in 0..count {
        let at = messages.at(index);
        let record = |(len, goes_on)| field(at, offset_of!(Batched, len)).write(&(len as u32)).map(|()| goes_on);
        match transfer(field(at, offset_of!(Batched, message))).and_then(record) {
            Ok(true) => {}
            Ok(false) => return Ok(index + 1),
            Err(errno) => return if index == 0 { Err(errno) } else { Ok(index) },
        }
    }
    Ok(count)
}

pub fn sendmmsg(task: &Task, fd: Fd, messages: GuestPtr<Batched>, count: u32, flags: MessageFlags) -> Result<usize> {
    let send = |file: &File, message| match send_one(task, file, message, flags) {
        Err(errno) => io::without_resuming(task, Err(errno)).map(|len| (len, false)),
        sent => sent,
    };
    with_socket_file(task, fd, |file| batch(messages, count, |message| send(file, message)))
}

/// As on Linux, the time-out is looked at only after each message.
pub fn recvmmsg(
    task: &Task,
    fd: Fd,
    messages: GuestPtr<Batched>,
    count: u32,
    mut flags: MessageFlags,
    timeout: GuestPtr<Timespec>,
) -> Result<usize> {
    let span = timeout.read_optional()?.map(Timespec::nanoseconds).transpose()?;
    let deadline = span.map(|span| host::now(Clock::Monotonic).saturating_add(span));
    let left = || deadline.map(|deadline| deadline.saturating_sub(host::now(Clock::Monotonic)));
    let received = with_socket_file(task, fd, |file| {
        batch(messages, count, |message| {
            let len = io::without_resuming(task, receive_one(task, file, message, flags))?;
            if flags.contains(MessageFlags::MSG_WAITFORONE) {
                flags |= MessageFlags::MSG_DONTWAIT;
            }
            Ok((len, left() != Some(0)))
        })
    })?;
    left().map_or(Ok(()), |left| timeout.write(&left.into())).map(|()| received)
}
