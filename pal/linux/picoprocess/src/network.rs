//! TCP and UDP. Whatever takes an address is a request to the monitor, and the rest is done here.

use crate::handle;
use crate::{interruptible, monitor};
use core::cell::Cell;
use linux_common::datagram::RawLabel;
use linux_common::network::{self, private};
use linux_common::protocol::{MAX_DATAGRAM, Network, Request};
use linux_common::sys::{self, Errno, Fd, Owned, PREEMPTED};
use linux_common::{arguments, message, syscall};
use linux_raw_sys::errno::{EAGAIN, EINVAL, EPERM};
use linux_raw_sys::general::{__NR_accept4, O_CLOEXEC};
use linux_raw_sys::net::{AF_UNIX, MSG_PEEK, SHUT_RD, SHUT_RDWR, SHUT_WR, SO_DOMAIN, SO_ERROR, SOL_SOCKET};
use pal_abi::*;
use zerocopy::IntoBytes;

pub fn request(socket: Fd, request: Network) -> Result<u64> {
    Ok(monitor::call(&Request::Network(request), &[socket])?.value)
}

/// Makes a request that has a destination, and again if a name in the rules may have been given that address.
fn with_fresh_names(socket: Fd, to: Address, request: impl Fn() -> Result<u64>) -> Result<u64> {
    match request() {
        Err(Error::Stale) => {}
        outcome => return outcome,
    }
    let done = monitor::call(&Request::Network(Network::Refresh(to.port)), &[socket])?.take_fd()?;
    let how = Transfer::next(TransferFlags::INTERRUPTIBLE);
    crate::transfer::read(&handle::stream(done), &how, &[Sink::from(&mut [0][..])])?;
    request().map_err(|error| if error == Error::Stale { Error::Denied } else { error })
}

pub fn connect(socket: Fd, to: Address) -> Result<u64> {
    with_fresh_names(socket, to, || request(socket, Network::Connect(to)))
}

/// The filter admits the options that are set for each connection, and the monitor does the others.
pub fn set_option(socket: Fd, option: SocketOption, value: i32) -> Result<u64> {
    match network::set_option(socket, network::option_name(option), value.as_bytes()) {
        Err(Errno(EPERM)) => request(socket, Network::SetOption(option, value)),
        result => Ok(result.map(|()| 0)?),
    }
}

pub fn option(socket: Fd, option: SocketOption) -> Result<u64> {
    match network::get_number(socket, network::option_name(option)) {
        Err(Errno(EPERM)) => request(socket, Network::Option(option)),
        result => Ok(u64::from(result? as u32)),
    }
}

pub fn failure(socket: Fd) -> Result<u64> {
    match network::get_number(socket, (SOL_SOCKET, SO_ERROR))? {
        0 => Ok(0),
        errno => Err(Errno(errno as u32).into()),
    }
}

pub fn shut_down(socket: Fd, directions: Readiness) -> Result<()> {
    let how = match (directions.contains(Readiness::READ), directions.contains(Readiness::WRITE)) {
        (true, true) => SHUT_RDWR,
        (true, false) => SHUT_RD,
        (false, true) => SHUT_WR,
        (false, false) => return Err(Error::Invalid),
    };
    // SAFETY: no memory is involved.
    Ok(unsafe { syscall!(__NR_shutdown, socket, how) }.map(drop)?)
}

pub fn own_address(socket: Fd) -> Result<Address> {
    monitor::ask(&Request::Network(Network::OwnAddress), &[socket])
}

pub fn peer_address(socket: Fd) -> Result<Address> {
    Ok(private::in_guest(network::peer_of(socket)?))
}

/// `None` if `server` is the server of a pipe.
pub fn accept(server: Fd) -> Result<Option<Handle>> {
    let is_pipe = || network::get_number(server, (SOL_SOCKET, SO_DOMAIN)).map(|family| family == AF_UNIX as i32);
    loop {
        // SAFETY: with no place for an address, no memory is involved.
        let connection = match unsafe { interruptible::call(true, __NR_accept4, arguments![server, 0, 0, O_CLOEXEC]) } {
            Err(Errno(EINVAL | PREEMPTED)) if is_pipe()? => return Ok(None),
            result => Owned(result? as Fd),
        };
        // A private server turns away whoever on the host has found its address.
        if private::badge_of(server).is_none_or(|badge| private::badge_of(connection.0) == Some(badge)) {
            return Ok(Some(handle::stream(connection)));
        }
    }
}

pub fn send_to(socket: Fd, label: Label, buffers: &[Source<'_>]) -> Result<usize> {
    if buffers.iter().fold(0, |sum: usize, buffer| sum.saturating_add(buffer.parts().1)) > MAX_DATAGRAM {
        return Err(Error::TooLarge);
    }
    let request = Request::Network(Network::SendTo(label));
    let send = || Ok(monitor::send(&request, &[socket], buffers)?.wait(false, &mut [])?.value);
    with_fresh_names(socket, label.peer, send).map(|len| len as usize)
}

/// The monitor takes the datagram, since it must see who wrote before it lets a reply through.
pub fn receive_from(stream: &Handle, how: &Transfer, label: &Cell<Label>, buffers: &[Sink<'_>]) -> Result<usize> {
    let (socket, (flags, interruptible)) = (handle::fd(stream)?, crate::transfer::receive_flags(how));
    let peeks = how.flags.contains(TransferFlags::PEEK);
    let mut source = RawLabel::default();
    let len = loop {
        // This waits as the socket's mode says, and reports its errors.
        // SAFETY: the closure makes the call that it is given, which has no buffer to fill.
        unsafe {
            let call = |number, arguments| interruptible::call(interruptible, number, arguments);
            message::receive_by(call, socket, &[], flags | MSG_PEEK, drop)
        }?;
        match take(socket, peeks, &mut source, buffers) {
            Err(Errno(EAGAIN)) if crate::wait::is_ready(stream, Readiness::READ_HANG_UP) => break 0,
            // Another reader was first.
            Err(Errno(EAGAIN)) => {}
            result => break result?,
        }
    };
    let [peer, local] = [source.peer, source.local].map(|address| address.parse().unwrap_or_default());
    label.set(Label { peer, local, hops: source.hops, class: source.class });
    let room = buffers.iter().fold(0, |sum: usize, buffer| sum.saturating_add(buffer.parts().1));
    Ok(if how.flags.contains(TransferFlags::WHOLE_LENGTH) { len } else { len.min(room) })
}

fn take(socket: Fd, peeks: bool, source: &mut RawLabel, buffers: &[Sink<'_>]) -> sys::Result<usize> {
    let pending = monitor::send(&Request::Network(Network::ReceiveFrom(peeks)), &[socket], &[])?;
    Ok(pending.wait_scattering(source.as_mut_bytes(), buffers)? as usize)
}
