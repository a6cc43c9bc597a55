//! The seccomp filter.

use crate::raw::{self, argument, fd, host};
use linux_common::allowed::{CLONE_A_PROCESS, HOST_CALLS};
use linux_common::sys::Errno;
use linux_raw_sys::errno::{ENOSYS, EPERM};
use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::{TIOCSCTTY, TIOCSETD, TIOCSTI};
use linux_raw_sys::net::*;
use pal_abi::PipeKind;
use pal_conformance::support::*;

const MSG_FASTOPEN: u32 = 0x2000_0000;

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
        host!(__NR_tgkill, 0, 0, SIGKILL),
        host!(__NR_pidfd_send_signal, file, SIGTERM),
    ];
    for (index, result) in results.into_iter().enumerate() {
        assert_eq!(result, Err(Errno(EPERM)), "call {index}");
    }
}

/// Standard input is a datagram socket with no peer, and the test listens at the path in the argument.
pub fn addresses() {
    let mut address = [0u8; 110];
    address[0] = AF_UNIX as u8;
    address[2..][..argument(0).len()].copy_from_slice(argument(0).as_bytes());
    let (data, address, (near, _far)) = (b"x".as_ptr(), &raw const address, pipe(PipeKind::Bytes));
    let buffer = [data as usize, 1];
    let header = [address as usize, 110, &raw const buffer as usize, 1, 0, 0, 0];
    for socket in [0, fd(&near)] {
        assert_eq!(host!(__NR_sendto, socket, data, 1, 0, address, 110), Err(Errno(EPERM)));
        assert_eq!(host!(__NR_sendto, socket, data, 1, 0, 1usize << 32, 110), Err(Errno(EPERM)));
        assert_eq!(host!(__NR_sendto, socket, data, 1, MSG_FASTOPEN), Err(Errno(EPERM)));
        assert_eq!(host!(__NR_sendmsg, socket, &raw const header), Err(Errno(EPERM)));
    }
    // On the monitor's socket the kernel takes no notice of an address.
    assert_eq!(host!(__NR_sendmsg, raw::monitor(), &raw const header), Ok(1));
}
