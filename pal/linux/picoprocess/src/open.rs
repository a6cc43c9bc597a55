//! Opening each scheme of stream.

use crate::handle::{self, Kind};
use crate::{files, monitor, sandbox};
use core::sync::atomic::{AtomicI32, Ordering::Relaxed};
use linux_common::boot::ABSENT;
use linux_common::protocol::{Object, Request};
use linux_common::sys::{Fd, Owned};
use linux_common::{message, syscall};
use linux_raw_sys::general::F_DUPFD_CLOEXEC;
use linux_raw_sys::net::{SOCK_SEQPACKET, SOCK_STREAM};
use pal_abi::{Capabilities, Device, Error, Handle, Opened, PipeKind, Result, Uri};

/// Streams that the libOS can take once: the three standard ones, and the one to the creator.
static INHERITED: [AtomicI32; 4] = [const { AtomicI32::new(ABSENT) }; 4];
const CREATOR: usize = 3;

/// A fresh picoprocess has a creator, and the first has the standard streams.
pub fn note_inherited(creator: Option<Fd>) {
    match creator {
        Some(creator) => INHERITED[CREATOR].store(creator, Relaxed),
        None => (0..3)
            .filter(|fd| sandbox::get().boot.standard_streams >> fd & 1 != 0)
            .for_each(|fd| INHERITED[fd].store(fd as Fd, Relaxed)),
    }
}

#[inline(always)]
pub fn open(uri: &Uri<'_>) -> Result<Opened> {
    let stream = match uri {
        Uri::File(request) => files::open(request)?,
        Uri::PipePair(kind) => {
            let [stream, peer] = pair(*kind)?.map(handle::stream);
            return Ok(Opened { stream, peer });
        }
        Uri::Pipe(name) => from_monitor(Kind::Stream, &Request::Connect(&name.name, name.kind))?,
        Uri::PipeServer(name) => from_monitor(Kind::Stream, &Request::Serve(&name.name, name.kind))?,
        Uri::Published(name) => from_monitor(Kind::Stream, &Request::Published(name))?,
        Uri::HostServer(file) => {
            handle::stream(monitor::call(&Request::ConnectToHost, &[handle::fd(file)?])?.take_fd()?)
        }
        Uri::Network(protocol, family) => from_monitor(Kind::Stream, &Request::Socket(*protocol, *family))?,
        Uri::Device(which) => device(*which)?,
        Uri::Process(identity) => crate::process::find(*identity)?,
        Uri::Same(stream) => {
            let (kind, content) = handle::parts(stream)?;
            handle::owning(kind, duplicate(handle::fd(stream)?)?, (content >> 32) as u32)
        }
    };
    Ok(Opened { stream, peer: Handle::NONE })
}

fn pair(kind: PipeKind) -> Result<[Owned; 2]> {
    Ok(match kind {
        PipeKind::Bytes => message::socket_pair(SOCK_STREAM)?,
        PipeKind::Messages => message::socket_pair(SOCK_SEQPACKET)?,
        PipeKind::OneWay => {
            let mut ends: [Fd; 2] = [0; 2];
            // SAFETY: the kernel fills `ends`.
            unsafe { syscall!(__NR_pipe2, &raw mut ends) }?;
            ends.map(Owned)
        }
    })
}

fn duplicate(fd: Fd) -> Result<Owned> {
    // SAFETY: no memory is involved.
    Ok(Owned(unsafe { syscall!(__NR_fcntl, fd, F_DUPFD_CLOEXEC) }? as Fd))
}

fn from_monitor(kind: Kind, request: &Request<'_>) -> Result<Handle> {
    Ok(handle::owning(kind, monitor::call(request, &[])?.take_fd()?, 0))
}

/// An object that the monitor makes, if `capability` is declared.
pub fn create(capability: Capabilities, object: Object) -> Result<Handle> {
    sandbox::require(capability)?;
    let kind = if matches!(object, Object::ReadinessSet) { Kind::ReadinessSet } else { Kind::Stream };
    from_monitor(kind, &Request::Create(object))
}

fn device(device: Device) -> Result<Handle> {
    let present = |fd| if fd == ABSENT { Err(Error::NotFound) } else { Ok(fd) };
    let take = |index: usize| Ok(handle::stream(Owned(present(INHERITED[index].swap(ABSENT, Relaxed))?)));
    let share = |fd| duplicate(present(fd)?).map(handle::stream);
    match device {
        Device::Standard(number @ 0..3) => take(number as usize),
        Device::Standard(_) => Err(Error::Invalid),
        Device::Creator => take(CREATOR),
        Device::Launcher => share(sandbox::get().boot.launcher),
        Device::Trace => share(sandbox::get().boot.trace),
        Device::Counter => create(Capabilities::COUNTERS, Object::Counter),
        Device::Semaphore => create(Capabilities::COUNTERS, Object::Semaphore),
        Device::Timer(clock) => create(Capabilities::COUNTERS, Object::Timer(clock)),
        Device::ReadinessSet => create(Capabilities::READINESS_SETS, Object::ReadinessSet),
        Device::FileWatcher => create(Capabilities::FILE_WATCHES, Object::FileWatcher),
        Device::Granted(mount) => from_monitor(Kind::Stream, &Request::OpenDevice(mount)),
        Device::Memory => create(Capabilities::SHARED_MEMORY, Object::Memory),
        Device::Attestation(_) => Err(Error::Unsupported),
    }
}
