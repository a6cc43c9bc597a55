//! Messages with descriptors, and what the monitor tells the launcher.

use crate::Ending;
use crate::os::{self, lift};
use linux_common::message::{self, Arrival, Rights};
use pal_abi::{Sink, Source};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result};
use serde::{Deserialize, Serialize};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

/// Two connected sockets that carry messages.
pub fn pair() -> Result<[OwnedFd; 2]> {
    Ok(lift(message::socket_pair(libc::SOCK_SEQPACKET as u32))?.map(os::adopt))
}

/// Two connected sockets that carry bytes.
pub fn byte_pair() -> Result<[OwnedFd; 2]> {
    Ok(lift(message::socket_pair(libc::SOCK_STREAM as u32))?.map(os::adopt))
}

/// Sends `parts` as one message. It never waits, since the peer may be a guest.
pub fn send<const N: usize>(socket: impl AsFd, parts: [&[u8]; N], fds: &[impl AsFd]) -> Result<usize> {
    let mut rights = Rights::default();
    lift(fds.iter().try_for_each(|fd| rights.push(fd.as_fd().as_raw_fd())))?;
    lift(message::send(socket.as_fd().as_raw_fd(), &parts.map(Source::from), &rights, libc::MSG_DONTWAIT as u32))
}

/// For a [`send`] without descriptors.
pub const NO_FDS: &[BorrowedFd<'_>] = &[];

/// A message that has arrived.
pub struct Message<'a> {
    /// What fitted.
    pub bytes: &'a [u8],
    pub fds: Vec<OwnedFd>,
    /// Whether this process had no room for some of its descriptors.
    pub lost_fds: bool,
}

pub fn receive(socket: impl AsFd, buffer: &mut [u8], wait: bool) -> Result<Message<'_>> {
    let (arrival, fds) = receive_to(socket, (&mut *buffer).into(), wait)?;
    Ok(Message { bytes: &buffer[..arrival.len], fds, lost_fds: arrival.lost_fds })
}

/// The same, into the capacity of `buffer`. To zero a large one first would cost a fault for each of its pages.
pub fn receive_into(socket: impl AsFd, buffer: &mut Vec<u8>, wait: bool) -> Result<Message<'_>> {
    buffer.clear();
    // SAFETY: an empty vector's capacity holds no value, and the kernel fills the bytes that it says arrived.
    unsafe {
        let (arrival, fds) = receive_to(socket, Sink::at(buffer.as_mut_ptr() as usize, buffer.capacity()), wait)?;
        buffer.set_len(arrival.len.min(buffer.capacity()));
        Ok(Message { bytes: buffer, fds, lost_fds: arrival.lost_fds })
    }
}

fn receive_to(socket: impl AsFd, sink: Sink<'_>, wait: bool) -> Result<(Arrival, Vec<OwnedFd>)> {
    let mut fds = Vec::new();
    let flags = if wait { 0 } else { libc::MSG_DONTWAIT as u32 };
    let take = |fd| fds.push(os::adopt(fd));
    let arrival = lift(message::receive(socket.as_fd().as_raw_fd(), &[sink], flags, take))?;
    Ok((arrival, fds))
}

/// From the monitor to the launcher, on a socket that no guest has.
#[derive(Serialize, Deserialize)]
pub enum News {
    /// With the user namespace. The monitor waits for any message, which says that root's files are hidden.
    HideRootFiles,
    /// The host doesn't let this user build a view.
    NoNamespaces,
    /// With a pidfd for the first picoprocess.
    Started,
    Failed(String),
    /// Every picoprocess is gone.
    Ended(Ending),
}

impl News {
    pub fn send(&self, socket: impl AsFd, fds: &[BorrowedFd<'_>]) -> Result<()> {
        send(socket, [&postcard::to_allocvec(self).map_err(|_| Errno::INVAL)?], fds).map(drop)
    }

    /// Waits for news. `None` if the monitor is gone.
    pub fn receive(socket: impl AsFd) -> Option<(Self, Option<OwnedFd>)> {
        let mut buffer = Vec::with_capacity(64 << 10);
        let mut message = match receive_into(&socket, &mut buffer, true) {
            // It left a message of ours unread. Its own last words still wait.
            Err(Errno::CONNRESET) => receive_into(&socket, &mut buffer, true),
            outcome => outcome,
        }
        .ok()?;
        Some((postcard::from_bytes(message.bytes).ok()?, message.fds.pop()))
    }
}

/// Whether `fd` has one of these `events` now, or has hung up.
pub fn is_ready(fd: impl AsFd, events: PollFlags) -> bool {
    poll(&mut [PollFd::new(&fd, events)], Some(&Timespec::default())) == Ok(1)
}
