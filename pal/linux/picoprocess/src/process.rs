//! Picoprocesses.

use crate::handle::{self, Kind};
use crate::{layout, monitor, sandbox, thread};
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::Relaxed;
use linux_common::allowed::{CLONE_A_PROCESS, INTERRUPT_SIGNAL, PIDFD_INFO};
use linux_common::protocol::{Request, Thread};
use linux_common::sys::{self, Errno, Fd, Owned};
use linux_common::syscall;
use linux_raw_sys::errno::{EAGAIN, EINTR};
use linux_raw_sys::general::{MADV_DOFORK, MADV_DONTFORK, RUSAGE_SELF, RUSAGE_THREAD, rusage};
use pal_abi::{Capabilities, Created, Creation, Error, Handle, Result, Usage};

/// The host's ID of this process.
pub fn id() -> u32 {
    thread::ROSTER.process.load(Relaxed)
}

pub fn set_id(id: u32) {
    thread::ROSTER.process.store(id, Relaxed);
}

/// What a failed `clone` means.
fn creation_error(errno: Errno) -> Error {
    if errno.0 == EAGAIN { Error::LimitReached } else { errno.into() }
}

/// Makes a `clone` call, and again if a signal came while it waited to be admitted.
#[inline]
pub fn until_judged(mut clone: impl FnMut() -> sys::Result<usize>) -> Result<usize> {
    loop {
        match clone() {
            Err(Errno(EINTR)) => {}
            result => return result.map_err(creation_error),
        }
    }
}

/// # Safety
/// As for `Host::process_create`.
pub unsafe fn create(mode: Creation) -> Result<Created> {
    if mode == Creation::Fresh {
        let mut reply = monitor::call(&Request::Spawn, &[]).map_err(creation_error)?;
        let process = handle::owning(Kind::Process, reply.take_fd()?, reply.value as u32);
        return Ok(Created { process, stream: handle::stream(reply.take_fd()?) });
    }
    sandbox::require(Capabilities::COPY_ON_WRITE)?;
    // Leaving the guest out of the copy is cheaper than unmapping it there, and keeps its pages writable here.
    let advise_guest = |advice: u32| {
        if mode == Creation::CopyWithoutGuest {
            // SAFETY: this changes no content. It reports the range's holes as an error, after doing all the rest.
            let _ = unsafe { syscall!(__NR_madvise, layout::GUEST.start, layout::GUEST.len(), advice) };
        }
    };
    advise_guest(MADV_DONTFORK);
    let mut pidfd: Fd = 0;
    let slot = thread::current();
    // SAFETY: the kernel writes `pidfd` here, and the thread's new ID in the copy. The caller vouches for the rest.
    let result = until_judged(|| unsafe { syscall!(__NR_clone, CLONE_A_PROCESS, 0, &raw mut pidfd, slot.id.as_ptr()) });
    if result == Ok(0) {
        set_id(slot.id.load(Relaxed));
        thread::forget_others();
        return Ok(Created::default());
    }
    advise_guest(MADV_DOFORK);
    let id = result?;
    Ok(Created { process: handle::owning(Kind::Process, Owned(pidfd), id as u32), stream: Handle::NONE })
}

pub fn split(policy: &pal_abi::Narrowing<'_>) -> Result<Created> {
    sandbox::require(Capabilities::SPLIT)?;
    let mut room = [0; 2 * pal_abi::split::MAX_KEPT];
    let fds = room.get_mut(..policy.files.len() + policy.streams.len()).ok_or(Error::Invalid)?;
    for (fd, handle) in fds.iter_mut().zip(policy.files.iter().chain(policy.streams.iter())) {
        *fd = handle::fd(handle)?;
    }
    let pending = monitor::send(&Request::Split, fds, &[(&*policy.terms).into()])?;
    let mut reply = pending.wait(false, &mut []).map_err(creation_error)?;
    Ok(Created { process: handle::stream(reply.take_fd()?), stream: handle::stream(reply.take_fd()?) })
}

pub fn exit(code: u8) -> ! {
    loop {
        // SAFETY: nothing runs afterwards.
        let _ = unsafe { syscall!(__NR_exit_group, code) };
    }
}

/// A pidfd for a picoprocess of this sandbox.
pub fn open(id: u32) -> Result<Owned> {
    monitor::call(&Request::Process(id), &[])?.take_fd()
}

pub fn find(identity: u64) -> Result<Handle> {
    sandbox::require(Capabilities::COPY_ON_WRITE)?;
    let id = u32::try_from(identity).map_err(|_| Error::Gone)?;
    Ok(handle::owning(Kind::Process, open(id)?, id))
}

pub fn signal(process: &Handle, signal: u32) -> Result<()> {
    let own = handle::is(process, Kind::ThisProcess).then(|| open(id())).transpose()?;
    let pidfd = own.as_ref().map_or_else(|| handle::fd(process), |own| Ok(own.0))?;
    // SAFETY: no memory is involved.
    unsafe { syscall!(__NR_pidfd_send_signal, pidfd, signal) }?;
    Ok(())
}

pub fn ring(process: &Handle) -> Result<()> {
    signal(process, INTERRUPT_SIGNAL)
}

pub fn identity(object: &Handle) -> Result<u64> {
    match handle::parts(object)? {
        (Kind::ThisProcess, _) => Ok(id().into()),
        (Kind::Process, content) => Ok(content >> 32),
        (Kind::Thread, _) => thread::id(object).map(u64::from),
        _ => identity_of_received(handle::fd(object)?),
    }
}

fn identity_of_received(pidfd: Fd) -> Result<u64> {
    const PROCESS_ID: usize = 5;
    let mut info = [0u32; 16];
    // SAFETY: the request holds the size of `info`, and the kernel writes no more.
    match unsafe { syscall!(__NR_ioctl, pidfd, PIDFD_INFO, &raw mut info) } {
        Ok(_) => Ok(info[PROCESS_ID].into()),
        // Before Linux 6.13 only /proc tells.
        Err(_) => Ok(monitor::call(&Request::Identity, &[pidfd])?.value),
    }
}

/// How the monitor knows a thread of this process.
pub fn name_thread(thread: &Handle) -> Result<Thread> {
    Ok(Thread { process: id(), thread: thread::id(thread)? })
}

pub fn usage(object: &Handle) -> Result<Usage> {
    let who = match handle::parts(object)?.0 {
        Kind::ThisProcess => RUSAGE_SELF,
        Kind::Thread if thread::id(object)? == thread::current().id.load(Relaxed) => RUSAGE_THREAD,
        _ => return Err(Error::BadHandle),
    };
    let mut used = MaybeUninit::<rusage>::uninit();
    // SAFETY: the kernel fills all of `used` if it succeeds.
    let used = unsafe {
        syscall!(__NR_getrusage, who, used.as_mut_ptr())?;
        used.assume_init()
    };
    let [user_time, system_time] =
        [used.ru_utime, used.ru_stime].map(|time| (time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64) * 1000);
    Ok(Usage {
        user_time,
        system_time,
        peak_resident: used.ru_maxrss as u64 * 1024,
        minor_faults: used.ru_minflt as u64,
        major_faults: used.ru_majflt as u64,
        voluntary_switches: used.ru_nvcsw as u64,
        involuntary_switches: used.ru_nivcsw as u64,
    })
}
