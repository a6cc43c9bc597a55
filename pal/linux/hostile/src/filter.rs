//! The seccomp filter.

use crate::raw::{self, fd, host};
use linux_common::allowed::{CLONE_A_PROCESS, HOST_CALLS};
use linux_common::sys::Errno;
use linux_raw_sys::errno::{ENOSYS, EPERM};
use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::{TIOCSCTTY, TIOCSETD, TIOCSTI};
use linux_raw_sys::net::*;
use pal_conformance::support::*;

pub fn unlisted_calls() {
    // The kernel lets its two calls for uprobes past every filter, and kills whoever else makes them.
    let special = [__NR_restart_syscall, 335, 336];
    for number in (0..1024).filter(|number| !special.contains(number)) {
        if HOST_CALLS.iter().all(|row| row.number != number) {
            assert_eq!(raw::call(number, [usize::MAX - 1; 6]), Err(Errno(ENOSYS)), "call {number}");
        }
        assert_eq!(raw::call(number | __X32_SYSCALL_BIT, [usize::MAX - 1; 6]), Err(Errno(ENOSYS)), "x32 call {number}");
    }
}

pub fn narrowed_arguments() {
    let (file, mut room) = (new_file("file", b""), [0u64; 8]);
    let (file, room, high) = (fd(&file), &raw mut room, 1usize << 32);
    let results = [
        host!(__NR_close, raw::monitor()),
        host!(__NR_close, raw::monitor() as usize | high),
        host!(__NR_ioctl, file, TIOCSTI, room),
        host!(__NR_ioctl, file, TIOCSTI as usize | high, room),
        host!(__NR_ioctl, file, TIOCSCTTY),
        host!(__NR_ioctl, file, TIOCSETD, room),
        host!(__NR_fcntl, file, F_SETOWN, 0),
        host!(__NR_fcntl, file, F_SETLEASE, F_WRLCK),
        host!(__NR_fcntl, file, F_SETFL, FASYNC),
        host!(__NR_clone, CLONE_A_PROCESS | CLONE_NEWUSER),
        host!(__NR_clone, SIGCHLD),
        host!(__NR_futex, room, FUTEX_LOCK_PI),
        host!(__NR_mmap, 0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1i32),
        host!(__NR_madvise, 0, 0, MADV_MERGEABLE),
        host!(__NR_socketpair, AF_UNIX, SOCK_DGRAM | O_CLOEXEC, 0, room),
        host!(__NR_socketpair, AF_INET, SOCK_STREAM | O_CLOEXEC, 0, room),
        host!(__NR_sendto, file, room, 1, 0, high, 16),
        host!(__NR_tgkill, 0, 0, SIGKILL),
        host!(__NR_pidfd_send_signal, file, SIGTERM),
    ];
    for (index, result) in results.into_iter().enumerate() {
        assert_eq!(result, Err(Errno(EPERM)), "call {index}");
    }
}
