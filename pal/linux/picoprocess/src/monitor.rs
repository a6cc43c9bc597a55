//! Requests to the reference monitor.

use crate::{interruptible, sandbox, scratch};
use linux_common::message::{self, Rights};
use linux_common::protocol::{MAX_PAYLOAD, MAX_REQUEST, Request};
use linux_common::sys::{self, Errno, Fd, Owned};
use linux_raw_sys::errno::{EIO, EMFILE, ENAMETOOLONG};
use linux_raw_sys::net::{MSG_TRUNC, SOCK_SEQPACKET};
use pal_abi::{Error, Result, Sink, Source};
use serde::de::DeserializeOwned;

/// The monitor's answer.
pub struct Reply {
    pub value: u64,
    /// The length of the whole payload, whatever fitted.
    pub len: usize,
    fds: [Option<Owned>; 2],
}

impl Reply {
    /// The next of its descriptors.
    pub fn take_fd(&mut self) -> Result<Owned> {
        self.fds.iter_mut().find_map(Option::take).ok_or(Error::Io)
    }
}

/// A request that has been sent. Dropping it withdraws one that is waiting.
pub struct Pending(Owned);

/// Sends a request, with up to [`MAX_PAYLOAD`] bytes of `payload`.
#[inline(never)]
pub fn send(request: &Request<'_>, fds: &[Fd], payload: &[Source<'_>]) -> sys::Result<Pending> {
    let mut buffer = [0; MAX_REQUEST];
    let encoded = &*postcard::to_slice(request, &mut buffer).map_err(|_| Errno(ENAMETOOLONG))?;
    let [ours, theirs] = message::socket_pair(SOCK_SEQPACKET)?;
    let mut rights = Rights::default();
    [theirs.0].iter().chain(fds).try_for_each(|&fd| rights.push(fd))?;
    let mut room = MAX_PAYLOAD;
    let cut = payload.iter().map(|source| {
        let (address, len) = source.parts();
        let len = len.min(room);
        room -= len;
        Source::at(address, len)
    });
    let buffers = [encoded.into()].into_iter().chain(cut);
    let monitor = sandbox::get().boot.monitor;
    scratch::with(1 + payload.len(), buffers, |buffers| message::send(monitor, buffers, &rights, 0))??;
    Ok(Pending(ours))
}

impl Pending {
    /// Waits for a reply that has no descriptors, and spreads its payload over `head` and `rest`.
    pub fn wait_scattering(&self, head: &mut [u8], rest: &[Sink<'_>]) -> sys::Result<u64> {
        let mut header = [0; size_of::<i64>()];
        let ours = [Sink::from(&mut header[..]), head.into()];
        let places = ours.iter().chain(rest).map(Sink::parts).map(|(address, len)| [address, len]);
        scratch::with(ours.len() + rest.len(), places, |places| {
            // SAFETY: each place has the layout of the sink that it copies, and those outlive this.
            let sinks = unsafe { core::slice::from_raw_parts(places.as_ptr().cast(), places.len()) };
            message::receive(self.0.0, sinks, 0, drop)
        })?
        .and_then(|arrival| if arrival.len < header.len() { Err(Errno(EIO)) } else { Ok(()) })?;
        Ok(sys::decode(usize::from_ne_bytes(header))? as u64)
    }

    /// Waits for the reply, and puts what fits of its payload in `payload`.
    pub fn wait(&self, interruptible: bool, payload: &mut [u8]) -> sys::Result<Reply> {
        let mut header = [0; size_of::<i64>()];
        let mut fds = [None, None];
        let mut places = fds.iter_mut();
        let take = |fd| places.next().into_iter().zip([fd]).for_each(|(place, fd)| *place = Some(fd));
        let buffers = [Sink::from(&mut header[..]), payload.into()];
        // SAFETY: the closure makes the call that it is given, which fills the two buffers.
        let arrival = unsafe {
            let call = |number, arguments| interruptible::call(interruptible, number, arguments);
            message::receive_by(call, self.0.0, &buffers, MSG_TRUNC, take)
        }?;
        if arrival.lost_fds {
            return Err(Errno(EMFILE));
        }
        if fds[0].is_some() {
            self.wait_for_hang_up()?;
        }
        let len = arrival.len.checked_sub(header.len()).ok_or(Errno(EIO))?;
        Ok(Reply { value: sys::decode(usize::from_ne_bytes(header))? as u64, len, fds })
    }

    /// The monitor hangs up once it has closed its copies of descriptors. Until then, closing ours releases nothing.
    pub fn wait_for_hang_up(&self) -> sys::Result<()> {
        message::receive(self.0.0, &[], 0, drop).map(drop)
    }
}

/// Makes a request whose reply has no payload.
pub fn call(request: &Request<'_>, fds: &[Fd]) -> sys::Result<Reply> {
    fetch(request, fds, &mut [])
}

/// Makes a request whose reply has bytes.
pub fn fetch(request: &Request<'_>, fds: &[Fd], payload: &mut [u8]) -> sys::Result<Reply> {
    send(request, fds, &[])?.wait(false, payload)
}

/// Makes a request whose reply has a value.
pub fn ask<T: DeserializeOwned>(request: &Request<'_>, fds: &[Fd]) -> Result<T> {
    let mut encoded = [0; 256];
    fetch(request, fds, &mut encoded)?;
    postcard::from_bytes(&encoded).map_err(|_| Error::Io)
}
