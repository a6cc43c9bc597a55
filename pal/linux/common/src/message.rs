//! Bytes with descriptors attached, on a Unix socket.

use crate::sys::{self, Errno, Fd, Owned};
use crate::{arguments, syscall};
use core::mem::MaybeUninit;
use linux_raw_sys::errno::EINVAL;
use linux_raw_sys::general::__NR_recvmsg;
use linux_raw_sys::net::{MSG_CMSG_CLOEXEC, MSG_CTRUNC, MSG_NOSIGNAL, SCM_RIGHTS, SOL_SOCKET};
use pal_abi::{Sink, Source};

/// The most descriptors that Linux carries in a message.
pub const MAX_FDS: usize = 253;

/// `struct msghdr`. A [`Source`] or [`Sink`] has the layout of an `iovec`.
#[repr(C)]
#[derive(Default)]
pub(crate) struct Header {
    pub name: [usize; 2],
    pub buffers: usize,
    pub buffer_count: usize,
    pub control: usize,
    pub control_len: usize,
    pub flags: u32,
}

/// Descriptors, laid out as a control message.
#[repr(C)]
pub struct Rights {
    len: usize,
    level: u32,
    kind: u32,
    fds: [MaybeUninit<Fd>; MAX_FDS],
}

const RIGHTS_HEADER: usize = core::mem::offset_of!(Rights, fds);

impl Default for Rights {
    fn default() -> Self {
        Self { len: RIGHTS_HEADER, level: SOL_SOCKET, kind: SCM_RIGHTS, fds: [MaybeUninit::uninit(); MAX_FDS] }
    }
}

impl Rights {
    /// Adds a descriptor, which must stay open until it is sent.
    pub fn push(&mut self, fd: Fd) -> sys::Result<()> {
        let count = self.fds().len();
        self.fds.get_mut(count).ok_or(Errno(EINVAL))?.write(fd);
        self.len += size_of::<Fd>();
        Ok(())
    }

    /// The descriptors.
    pub fn fds(&self) -> &[Fd] {
        let count = (self.len.saturating_sub(RIGHTS_HEADER) / size_of::<Fd>()).min(MAX_FDS);
        // SAFETY: `push` or the kernel wrote as many as `len` says.
        unsafe { core::slice::from_raw_parts(self.fds.as_ptr().cast(), count) }
    }
}

/// Sends one message, to the socket's peer and never to an address.
pub fn send(socket: Fd, buffers: &[Source<'_>], rights: &Rights, flags: u32) -> sys::Result<usize> {
    let mut header = Header { buffers: buffers.as_ptr() as usize, buffer_count: buffers.len(), ..Header::default() };
    if !rights.fds().is_empty() {
        (header.control, header.control_len) = (core::ptr::from_ref(rights) as usize, rights.len);
    }
    // SAFETY: the kernel only reads.
    unsafe { syscall!(__NR_sendmsg, socket, &raw const header, flags | MSG_NOSIGNAL) }
}

/// What came with a message.
pub struct Arrival {
    /// The number of bytes.
    pub len: usize,
    /// Whether descriptors were dropped, for lack of room in the receiver's table.
    pub lost_fds: bool,
}

/// Receives one message, and gives each of its descriptors to `take`.
///
/// # Safety
/// `call` must make the host call that it is given, or fail.
pub unsafe fn receive_by(
    call: impl FnOnce(u32, [usize; 6]) -> sys::Result<usize>,
    socket: Fd,
    buffers: &[Sink<'_>],
    flags: u32,
    take: impl FnMut(Owned),
) -> sys::Result<Arrival> {
    let mut rights = Rights::default();
    let mut header = Header {
        buffers: buffers.as_ptr() as usize,
        buffer_count: buffers.len(),
        control: &raw mut rights as usize,
        control_len: size_of::<Rights>(),
        ..Header::default()
    };
    let len = call(__NR_recvmsg, arguments![socket, &raw mut header, flags | MSG_CMSG_CLOEXEC])?;
    if (rights.level, rights.kind) == (SOL_SOCKET, SCM_RIGHTS) {
        rights.fds().iter().copied().map(Owned).for_each(take);
    }
    Ok(Arrival { len, lost_fds: header.flags & MSG_CTRUNC != 0 })
}

/// The same, whatever signals arrive.
pub fn receive(socket: Fd, buffers: &[Sink<'_>], flags: u32, take: impl FnMut(Owned)) -> sys::Result<Arrival> {
    // SAFETY: the closure makes the call, which writes to the sinks and to `receive_by`'s own variables.
    unsafe { receive_by(|number, arguments| sys::call(number, arguments), socket, buffers, flags, take) }
}

/// Two connected sockets of type `kind`.
pub fn socket_pair(kind: u32) -> sys::Result<[Owned; 2]> {
    let mut ends: [Fd; 2] = [0; 2];
    let kind = kind | linux_raw_sys::general::O_CLOEXEC;
    // SAFETY: the kernel fills `ends`.
    unsafe { syscall!(__NR_socketpair, linux_raw_sys::net::AF_UNIX, kind, 0, &raw mut ends) }?;
    Ok(ends.map(Owned))
}
