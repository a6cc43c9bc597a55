//! The host calls that a picoprocess may make.

use crate::boot::restriction::*;
use crate::enclave::request::*;
use crate::filter::Check::{self, *};
use crate::network::{LEVEL_IP, LEVEL_TCP};
use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::*;
use linux_raw_sys::net::*;

/// Interrupts a thread and rings a doorbell. A process that doesn't expect it ignores it.
pub const INTERRUPT_SIGNAL: u32 = SIGURG;

const SETS_ID: u32 = CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID;
/// How a thread is made.
pub const CLONE_A_THREAD: u32 =
    CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
/// How a picoprocess is copied. The copy is the monitor's child, as every picoprocess is.
pub const CLONE_A_PROCESS: u32 = CLONE_PARENT | CLONE_PIDFD | SETS_ID | SIGCHLD;

/// One host call.
pub struct Row {
    /// Its number.
    pub number: u32,
    /// What its arguments must pass.
    pub checks: &'static [Check],
    /// Who needs it.
    pub reason: &'static str,
    constant: &'static str,
}

impl Row {
    /// The call's name.
    pub fn name(&self) -> &'static str {
        self.constant.trim_start_matches("__NR_")
    }
}

macro_rules! table {
    ($($number:ident $checks:tt $reason:literal;)*) => {
        &[$(Row { number: $number, checks: &$checks, reason: $reason, constant: stringify!($number) }),*]
    };
}

/// `PIDFD_GET_INFO`, with the first version of its structure, of 64 bytes.
pub const PIDFD_INFO: u32 = 0xc040_ff0b;

const FCNTLS: &[u32] = &[
    F_SETLK,
    F_SETLKW,
    F_GETLK,
    F_OFD_SETLK,
    F_OFD_SETLKW,
    F_OFD_GETLK,
    F_GETFL,
    F_SETFL,
    F_DUPFD_CLOEXEC,
    F_GETPIPE_SZ,
    F_SETPIPE_SZ,
    F_GET_SEALS,
    F_ADD_SEALS,
];
const IOCTLS: &[u32] = &[
    TCGETS, FIONREAD, TIOCOUTQ, TCSETS, TCSETSW, TCSETSF, TIOCGWINSZ, TIOCSWINSZ, TCFLSH, TCSBRK, TCXONC, SIOCATMARK,
    PIDFD_INFO,
];
const SGX_IOCTLS: &[u32] = &[CREATE, ADD_PAGES, INIT, RESTRICT_PERMISSIONS, MODIFY_TYPES, REMOVE_PAGES];
const ADVICE: &[u32] =
    &[MADV_DONTNEED, MADV_FREE, MADV_REMOVE, MADV_WILLNEED, MADV_HUGEPAGE, MADV_NOHUGEPAGE, MADV_DONTFORK, MADV_DOFORK];
const MAP_FLAGS: u32 = MAP_SHARED | MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS | MAP_NORESERVE | MAP_POPULATE;
const NOT_BOTH_SHARED_AND_ANONYMOUS: Check =
    MaskedOneOf(3, MAP_SHARED | MAP_ANONYMOUS, &[0, MAP_SHARED, MAP_ANONYMOUS]);
/// A negative clock is of some process or, with these low bits, of a thread, which the kernel looks for in the caller's.
const OWN_CLOCKS: Check =
    MaskedOneOf(0, 1 << 31 | 7, &[CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_PROCESS_CPUTIME_ID, 1 << 31 | 6]);
const RIGHTS: u32 = PROT_READ | PROT_WRITE | PROT_EXEC;
const FUTEX_OPTIONS: u32 = FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME;
const SOCKET_TYPES: &[u32] = &[SOCK_STREAM | O_CLOEXEC, SOCK_SEQPACKET | O_CLOEXEC];
const SEND_FLAGS: u32 = MSG_DONTWAIT | MSG_NOSIGNAL | MSG_MORE | MSG_OOB;
const TCP_SETTINGS: &[u32] = &[TCP_NODELAY, TCP_CORK, TCP_QUICKACK, TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_KEEPCNT];
const SETTINGS: &[Check] = &[
    OneOf(1, &[SOL_SOCKET, LEVEL_TCP]),
    When(1, SOL_SOCKET, &OneOf(2, &[SO_KEEPALIVE])),
    When(1, LEVEL_TCP, &OneOf(2, TCP_SETTINGS)),
];
const READINGS: &[Check] = &[
    OneOf(1, &[SOL_SOCKET, LEVEL_TCP, LEVEL_IP]),
    When(1, SOL_SOCKET, &OneOf(2, &[SO_PEERNAME, SO_ERROR, SO_DOMAIN, SO_SNDBUF, SO_RCVBUF])),
    When(1, LEVEL_TCP, &OneOf(2, &[TCP_INFO, TCP_NODELAY])),
    When(1, LEVEL_IP, &OneOf(2, &[IP_OPTIONS])),
];
const SIGNALS: &[u32] = &[INTERRUPT_SIGNAL, SIGKILL, SIGSTOP, SIGCONT];
const PR_SET_SYSCALL_USER_DISPATCH: u32 = 59;

/// The filter tries the rows in order, so the busiest come first.
pub const HOST_CALLS: &[Row] = table! {
    __NR_read [] "reads a stream";
    __NR_write [] "writes a stream";
    __NR_pread64 [] "reads a file at an offset";
    __NR_pwrite64 [] "writes a file at an offset";
    __NR_futex [MaskedOneOf(1, !FUTEX_OPTIONS, &[FUTEX_WAKE, FUTEX_WAIT_BITSET])]
        "waits for and sets events; no requeueing or priority inheritance";
    __NR_statx [PathOrNull(1)] "gives a file's metadata; of a descriptor alone without namespaces";
    __NR_openat [NeedsNamespaces, Within(3, crate::files::SAFE_PERMISSIONS)]
        "opens a file, in namespaces only; never with a set-ID bit";
    __NR_close [NotMonitor(0)] "releases a handle, but never the monitor's socket";
    __NR_epoll_pwait2 [Null(4)] "reads a readiness set";
    __NR_epoll_ctl [] "changes a readiness set";
    __NR_ppoll [Null(3)] "waits for streams and processes";
    __NR_mmap [Within(2, RIGHTS), Within(3, MAP_FLAGS), Under(NO_ANONYMOUS_SHARING, &NOT_BOTH_SHARED_AND_ANONYMOUS)]
        "maps memory and files; no huge, locked or growing mappings";
    __NR_munmap [] "frees memory";
    __NR_mprotect [Within(2, RIGHTS)] "changes the rights of pages";
    __NR_preadv2 [Within(5, 0)] "reads into several buffers";
    __NR_pwritev2 [Within(5, RWF_NOWAIT)] "writes from several buffers";
    __NR_recvmsg [] "receives handles, and peeks at a pipe";
    __NR_sendto [Null(4), Within(3, SEND_FLAGS)] "writes without waiting; never to an address";
    __NR_accept4 [Null(1)] "takes a connection, at a socket that the monitor has made listen";
    __NR_getsockopt [All(READINGS)] "a socket's peer, error and state; no credentials or pidfds";
    __NR_setsockopt [All(SETTINGS)] "the options that are set for each connection; no routes, filters or lingering";
    __NR_sendfile [] "sends a part of a file to a socket, with no copy";
    __NR_shutdown [] "ends a socket's reading or writing";
    __NR_lseek [] "moves a cursor";
    __NR_getdents64 [] "reads a directory";
    __NR_fcntl [OneOf(1, FCNTLS), When(1, F_SETFL, &Within(2, O_NONBLOCK | O_APPEND | O_DIRECT))]
        "locks, modes, seals, pipe sizes and second handles; no leases or signals";
    __NR_rt_sigreturn [] "ends an interrupt, and sets a thread's signal stack and mask";
    __NR_tgkill [OneOf(2, &[INTERRUPT_SIGNAL]), Under(NO_SIGNALS_BY_ID, &Never)]
        "interrupts a thread, where a namespace or Landlock keeps signals in";
    __NR_madvise [OneOf(2, ADVICE)] "discards pages, and gives hints";
    __NR_mremap [Within(3, MREMAP_MAYMOVE | MREMAP_FIXED)] "moves pages";
    __NR_clock_gettime [OWN_CLOCKS] "reads its own CPU time, and the clocks where the vDSO can't";
    __NR_sched_yield [] "lets another thread run";
    __NR_readlinkat [NeedsNamespaces] "reads a symbolic link, in namespaces only";
    __NR_unlinkat [NeedsNamespaces] "removes a name, in namespaces only";
    __NR_ftruncate [] "sets a file's length";
    __NR_fsync [] "flushes a file";
    __NR_fdatasync [] "flushes a file's data";
    __NR_flock [] "locks a whole file";
    __NR_ioctl [OneOfOrSgx(1, IOCTLS, SGX_IOCTLS)]
        "terminal settings, queue lengths, a pidfd's ID, and with `--host sgx` an enclave's pages; nothing that types";
    __NR_pipe2 [Within(1, 0)] "makes a one-way pipe";
    __NR_socketpair [OneOf(0, &[AF_UNIX]), OneOf(1, SOCKET_TYPES)] "makes a two-way pipe, which takes no address";
    __NR_sendmsg [Monitor(0)] "sends a request, on the monitor's socket alone";
    __NR_clone [OneOf(0, &[CLONE_A_THREAD, CLONE_A_PROCESS])] "starts a thread or a copy; no namespaces";
    __NR_pidfd_send_signal [OneOf(1, SIGNALS), Null(2), Within(3, 0)] "rings, ends or freezes a picoprocess by handle";
    __NR_timerfd_settime [] "arms a timer";
    __NR_setitimer [] "sets the process's alarms";
    __NR_getrusage [] "says what a thread or the process has used";
    __NR_mincore [] "says which pages are in memory";
    __NR_exit [] "ends a thread";
    __NR_exit_group [] "ends the picoprocess";
};

/// The call that the SGX simulator never makes, and the one that it may make in its place.
pub const IN_SIMULATOR: (u32, &Row) = (
    __NR_timerfd_settime,
    &Row {
        number: __NR_prctl,
        checks: &[OneOf(0, &[PR_SET_SYSCALL_USER_DISPATCH])],
        reason: "makes a thread's system calls fault inside the enclave",
        constant: "__NR_prctl",
    },
);

#[cfg(test)]
mod tests {
    use super::HOST_CALLS;

    #[test]
    fn at_most_50_host_calls_each_once_and_with_a_reason() {
        assert!(HOST_CALLS.len() <= 50);
        for (index, row) in HOST_CALLS.iter().enumerate() {
            assert!(!row.reason.is_empty(), "{}", row.name());
            assert!(HOST_CALLS[..index].iter().all(|earlier| earlier.number != row.number), "{}", row.name());
        }
    }
}
