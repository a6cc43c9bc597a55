//! The monitor's own seccomp filter. Fresh picoprocesses inherit it, so it admits all that theirs does.

use crate::os;
use linux_common::allowed::HOST_CALLS;
use linux_common::filter::Filter;
use linux_raw_sys::general::*;

#[rustfmt::skip]
const OWN_CALLS: &[u32] = &[
    // Starting a picoprocess, up to its own filter.
    __NR_execveat, __NR_chdir, __NR_setpgid, __NR_prctl, __NR_seccomp, __NR_set_tid_address, __NR_rt_sigaction,
    __NR_arch_prctl, __NR_prlimit64, __NR_landlock_restrict_self,
    // Picoprocesses and helpers.
    __NR_wait4, __NR_waitid, __NR_kill, __NR_getpid, __NR_pidfd_open, __NR_sched_getaffinity, __NR_sched_setaffinity,
    __NR_rt_sigprocmask, __NR_close_range, __NR_dup3, __NR_fchdir, __NR_restart_syscall,
    // Files.
    __NR_openat2, __NR_fstat, __NR_newfstatat, __NR_fstatfs, __NR_mkdirat, __NR_mknodat, __NR_symlinkat, __NR_linkat,
    __NR_renameat2, __NR_fchmodat, __NR_utimensat, __NR_fallocate, __NR_syncfs,
    __NR_getxattr, __NR_listxattr, __NR_setxattr, __NR_removexattr,
    // Objects and pipes.
    __NR_eventfd2, __NR_timerfd_create, __NR_timerfd_gettime, __NR_epoll_create1, __NR_memfd_create, __NR_sysinfo,
    __NR_inotify_init1, __NR_inotify_add_watch, __NR_inotify_rm_watch,
    __NR_tee,
    // The network.
    __NR_socket, __NR_bind, __NR_listen, __NR_connect, __NR_getsockname, __NR_recvfrom,
    // Its loop and its heap.
    __NR_epoll_pwait, __NR_brk,
];

pub fn install() -> rustix::io::Result<()> {
    let numbers: Vec<_> = HOST_CALLS.iter().map(|row| row.number).chain(OWN_CALLS.iter().copied()).collect();
    os::lift(Filter::of_numbers(&numbers).install())
}
