//! Reading and writing, with and without handles.

use crate::handle::{self, Kind};
use crate::{interruptible, monitor, network, process, sandbox, wait};
use linux_common::protocol::{MAX_PAYLOAD, Request};
use linux_common::sys::{Fd, Owned};
use linux_common::{arguments, files, message, syscall};
use linux_raw_sys::general::*;
use linux_raw_sys::net::{MSG_DONTWAIT, MSG_MORE, MSG_NOSIGNAL, MSG_OOB, MSG_PEEK, MSG_TRUNC, MSG_WAITALL};
use pal_abi::*;

/// The offset that means a stream's cursor to `preadv2` and `pwritev2`.
const CURSOR: u64 = u64::MAX;

#[inline(always)]
fn is_interruptible(how: &Transfer) -> bool {
    how.flags.contains(TransferFlags::INTERRUPTIBLE)
}

/// The host call for a transfer with one buffer and no options, which is nearly every one.
#[inline(always)]
fn simple(stream: &Handle, how: &Transfer, (address, len): (usize, usize), calls: [u32; 2]) -> Option<Result<usize>> {
    if !handle::is(stream, Kind::Stream) || !TransferFlags::INTERRUPTIBLE.contains(how.flags) || how.label.is_some() {
        return None;
    }
    let (number, offset) = match how.position {
        Position::Next => (calls[0], 0),
        Position::At(offset) => (calls[1], offset),
    };
    let arguments = arguments![stream.value() as Fd, address, len, offset];
    // SAFETY: a write only reads, and a read is given a sink, which holds no Rust value.
    Some(unsafe { interruptible::call(is_interruptible(how), number, arguments) }.map_err(Error::from))
}

fn offset(stream: &Handle, how: &Transfer) -> Result<u64> {
    match how.position {
        Position::Next if handle::is(stream, Kind::CursorlessFile) => Err(Error::Unsupported),
        Position::Next => Ok(CURSOR),
        Position::At(CURSOR) => Err(Error::Invalid),
        Position::At(offset) => Ok(offset),
    }
}

#[inline(always)]
pub fn read(stream: &Handle, how: &Transfer, buffers: &[Sink<'_>]) -> Result<usize> {
    let [buffer] = buffers else { return read_any(stream, how, buffers) };
    match simple(stream, how, buffer.parts(), [__NR_read, __NR_pread64]) {
        Some(Err(Error::Invalid)) if how.position == Position::Next => read_received_set(stream, how, buffers),
        Some(result) => result,
        None => read_any(stream, how, buffers),
    }
}

/// A readiness set that came from another picoprocess shows what it is by refusing a plain read.
#[cold]
fn read_received_set(stream: &Handle, how: &Transfer, buffers: &[Sink<'_>]) -> Result<usize> {
    let wait = Wait { deadline: how.deadline, interruptible: is_interruptible(how) };
    wait::read_set(handle::fd(stream)?, buffers, &wait)
}

#[inline(never)]
fn read_any(stream: &Handle, how: &Transfer, buffers: &[Sink<'_>]) -> Result<usize> {
    let (fd, interruptible) = (handle::fd(stream)?, is_interruptible(how));
    if handle::is(stream, Kind::ReadinessSet) {
        return wait::read_set(fd, buffers, &Wait { deadline: how.deadline, interruptible });
    }
    if let Some(from) = how.label {
        return network::receive_from(stream, how, from, buffers);
    }
    if how.flags.contains(TransferFlags::ENTRIES) {
        let [buffer] = buffers else { return Err(Error::Invalid) };
        let (address, len) = buffer.parts();
        if let Position::At(cursor) = how.position {
            crate::files::seek(stream, Whence::Start, cursor as i64)?;
        }
        // SAFETY: the kernel writes within the sink, and its records are the ABI's.
        return Ok(unsafe { syscall!(__NR_getdents64, fd, address, len.min(i32::MAX as usize)) }?);
    }
    if !TransferFlags::INTERRUPTIBLE.contains(how.flags) {
        return match receive(stream, how, buffers, &mut []) {
            Err(Error::BadHandle) if how.flags.contains(TransferFlags::PEEK) => peek_one_way(fd, buffers),
            result => Ok(result?.bytes),
        };
    }
    let arguments = arguments![fd, buffers.as_ptr(), buffers.len(), offset(stream, how)?];
    // SAFETY: sinks have the layout of `iovec`s, and hold no Rust value.
    Ok(unsafe { interruptible::call(interruptible, __NR_preadv2, arguments) }?)
}

/// Only `tee` can, which is too rare for a row of the filter.
fn peek_one_way(pipe: Fd, buffers: &[Sink<'_>]) -> Result<usize> {
    let copy = handle::stream(monitor::call(&Request::Peek, &[pipe])?.take_fd()?);
    read_any(&copy, &Transfer::next(TransferFlags::empty()), buffers)
}

#[inline(always)]
pub fn write(stream: &Handle, how: &Transfer, buffers: &[Source<'_>]) -> Result<usize> {
    if let [buffer] = buffers
        && let Some(result) = simple(stream, how, buffer.parts(), [__NR_write, __NR_pwrite64])
    {
        return result;
    }
    write_any(stream, how, buffers)
}

#[inline(never)]
fn write_any(stream: &Handle, how: &Transfer, buffers: &[Source<'_>]) -> Result<usize> {
    let (fd, offset) = (handle::fd(stream)?, offset(stream, how)?);
    if let Some(FilePart { file, extent }) = how.source {
        let mut start = extent.offset;
        // SAFETY: the kernel writes to `start` alone.
        return Ok(unsafe { syscall!(__NR_sendfile, fd, handle::fd(file)?, &raw mut start, extent.len) }?);
    }
    let vectored = |interruptible, flags: u32| {
        let arguments = arguments![fd, buffers.as_ptr(), buffers.len(), offset, 0, flags];
        // SAFETY: sources have the layout of `iovec`s, and the kernel only reads.
        unsafe { interruptible::call(interruptible, __NR_pwritev2, arguments) }.map_err(Error::from)
    };
    if let Some(to) = how.label {
        return network::send_to(fd, to.get(), buffers);
    }
    let option = |ours, hosts| if how.flags.contains(ours) { hosts } else { 0 };
    let flags = option(TransferFlags::NO_WAIT, MSG_DONTWAIT)
        | option(TransferFlags::MORE, MSG_MORE)
        | option(TransferFlags::URGENT, MSG_OOB);
    if let ([buffer], 1..) = (buffers, flags) {
        let (address, len) = buffer.parts();
        let interruptible = is_interruptible(how) && flags & MSG_DONTWAIT == 0;
        let arguments = arguments![fd, address, len, flags | MSG_NOSIGNAL];
        // SAFETY: the kernel only reads.
        return Ok(unsafe { interruptible::call(interruptible, __NR_sendto, arguments) }?);
    }
    if flags & MSG_OOB != 0 {
        return Err(Error::Invalid);
    }
    if flags & MSG_DONTWAIT == 0 {
        return vectored(is_interruptible(how), 0);
    }
    match vectored(false, RWF_NOWAIT) {
        // Sockets take that flag since Linux 6.4.
        Err(Error::Unsupported) => relay(&[fd], buffers),
        result => result,
    }
}

/// Has the monitor write to the first descriptor, and attach the others.
fn relay(fds: &[Fd], buffers: &[Source<'_>]) -> Result<usize> {
    let len = buffers.iter().fold(0, |sum: usize, buffer| sum.saturating_add(buffer.parts().1));
    Ok(monitor::send(&Request::Send(len > MAX_PAYLOAD), fds, buffers)?.wait(false, &mut [])?.value as usize)
}

pub fn send(stream: &Handle, data: &[u8], handles: &[&Handle]) -> Result<usize> {
    if data.is_empty() || handles.len() > MAX_HANDLES_SENT {
        return Err(Error::Invalid);
    }
    let is_own = |handle: &&Handle| handle::is(handle, Kind::ThisProcess);
    let own = handles.iter().any(is_own).then(|| process::open(process::id())).transpose()?;
    let mut fds = [handle::fd(stream)?; 1 + MAX_HANDLES_SENT];
    for (fd, handle) in fds[1..].iter_mut().zip(handles) {
        *fd = match &own {
            Some(own) if is_own(handle) => own.0,
            _ => handle::fd(handle)?,
        };
    }
    relay(&fds[..=handles.len()], &[data.into()])
}

/// The flags of `recvmsg`, and whether it is interruptible.
pub fn receive_flags(how: &Transfer) -> (u32, bool) {
    let option = |ours, hosts| if how.flags.contains(ours) { hosts } else { 0 };
    let flags = option(TransferFlags::NO_WAIT, MSG_DONTWAIT)
        | option(TransferFlags::PEEK, MSG_PEEK)
        | option(TransferFlags::WHOLE_LENGTH, MSG_TRUNC)
        | option(TransferFlags::URGENT, MSG_OOB)
        | option(TransferFlags::FILL, MSG_WAITALL);
    (flags, is_interruptible(how) && !how.flags.contains(TransferFlags::NO_WAIT))
}

pub fn receive(stream: &Handle, how: &Transfer, buffers: &[Sink<'_>], handles: &mut [Handle]) -> Result<Received> {
    let (flags, interruptible) = receive_flags(how);
    let (socket, mut count) = (handle::fd(stream)?, 0);
    let take = |fd: Owned| {
        if let Some(place) = handles.get_mut(count) {
            *place = handle::stream(fd);
            count += 1;
        }
    };
    // SAFETY: the closure makes the call that it is given, which fills the sinks.
    let arrival = unsafe {
        let call = |number, arguments| interruptible::call(interruptible, number, arguments);
        message::receive_by(call, socket, buffers, flags, take)
    }?;
    Ok(Received { bytes: arrival.len, handles: count })
}

pub fn accept(server: &Handle) -> Result<Handle> {
    network::accept(handle::fd(server)?)?.map_or_else(|| accept_pipe(server), Ok)
}

/// The monitor sends a server each connection as a handle.
fn accept_pipe(server: &Handle) -> Result<Handle> {
    let mut connection = [Handle::NONE];
    let mut attempt = |flags| receive(server, &Transfer::next(flags), &[Sink::from(&mut [0][..])], &mut connection);
    let waits = || Ok::<_, Error>(!files::open_mode(handle::fd(server)?)?.1.contains(StreamMode::NONBLOCKING));
    match attempt(TransferFlags::INTERRUPTIBLE) {
        Err(Error::Preempted) => match attempt(TransferFlags::NO_WAIT) {
            Err(Error::WouldBlock) if waits()? => Err(Error::Interrupted),
            result => result,
        },
        result => result,
    }?;
    let [connection] = connection;
    connection.into_option().ok_or(Error::TooManyHandles)
}

pub fn random(mut buffer: &mut [u8]) -> Result<()> {
    while !buffer.is_empty() {
        // SAFETY: the kernel writes within `buffer`.
        let len = unsafe { syscall!(__NR_read, sandbox::get().boot.random, buffer.as_mut_ptr(), buffer.len()) }?;
        buffer = buffer.get_mut(len..).filter(|_| len > 0).ok_or(Error::Io)?;
    }
    Ok(())
}
