//! A seccomp filter that holds each `clone` until a listener has answered.

use crate::os::{self, lift};
use linux_common::filter::Filter;
use linux_common::syscall;
use linux_raw_sys::general::__NR_clone;
use linux_raw_sys::ptrace::*;
use rustix::io::{Errno, Result};
use std::os::fd::{AsRawFd, OwnedFd};

const RECEIVE: u32 = 0xc050_2100;
const SEND: u32 = 0xc018_2101;

/// Puts this process, and all that it starts, under the filter. Gives the listener.
pub fn hold_clones() -> Result<OwnedFd> {
    rustix::thread::set_no_new_privs(true)?;
    let mut filter = Filter::asking_about(__NR_clone);
    // From Linux 5.19, signals needn't send a call that is being judged back to the queue's end.
    let listener = lift(filter.install_with(SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV));
    let listener = listener.or_else(|_| lift(filter.install_with(SECCOMP_FILTER_FLAG_NEW_LISTENER)))?;
    Ok(os::adopt(linux_common::sys::Owned(listener as i32)))
}

/// A `clone` that is being held. Its flags are in a register, so they can't change after they are judged.
pub struct HeldClone {
    id: u64,
    pub caller: u32,
    pub flags: u32,
}

impl HeldClone {
    /// The listener must be readable. It fails if the caller has been interrupted since.
    pub fn take(listener: &OwnedFd) -> Result<Self> {
        let data = seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut call = seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // SAFETY: the request has the size of `call`, which the kernel fills.
        lift(unsafe { syscall!(__NR_ioctl, listener.as_raw_fd(), RECEIVE, &raw mut call) })?;
        Ok(Self { id: call.id, caller: call.pid, flags: call.data.args[0] as u32 })
    }

    /// Lets the call go on, or fail with `EAGAIN`.
    pub fn answer(self, listener: &OwnedFd, admitted: bool) {
        let (error, flags) =
            if admitted { (0, SECCOMP_USER_NOTIF_FLAG_CONTINUE) } else { (Errno::AGAIN.raw_os_error(), 0) };
        let answer = seccomp_notif_resp { id: self.id, val: 0, error: -error, flags };
        // SAFETY: the request has the size of `answer`, which the kernel only reads. The caller may be gone.
        let _ = unsafe { syscall!(__NR_ioctl, listener.as_raw_fd(), SEND, &raw const answer) };
    }
}
