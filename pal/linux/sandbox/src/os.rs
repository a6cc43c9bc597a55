//! The host calls that have no safe wrapper elsewhere.

use linux_common::sys::{self, Owned};
use linux_common::syscall;
use linux_raw_sys::general::{AT_EMPTY_PATH, AT_RECURSIVE, CLONE_PIDFD, F_SETOWN, F_SETSIG, mount_attr};
use linux_raw_sys::landlock::*;
use pal_abi::Ioctl;
use rustix::io::{Errno, Result};
use rustix::process::Pid;
use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The status of an error of Graphene's own.
pub const FAILURE: u8 = 125;

/// The result of a call from `linux_common`, with the error type of this crate.
pub fn lift<T>(result: sys::Result<T>) -> Result<T> {
    result.map_err(|errno| Errno::from_raw_os_error(errno.0 as i32))
}

pub fn adopt(fd: Owned) -> OwnedFd {
    // SAFETY: `Owned` owns an open descriptor, and gives it up.
    unsafe { OwnedFd::from_raw_fd(fd.release()) }
}

fn new_fd(result: sys::Result<usize>) -> Result<OwnedFd> {
    lift(result).map(|fd| adopt(Owned(fd as RawFd)))
}

/// A child process.
pub struct Child {
    pub id: Pid,
    pub pidfd: OwnedFd,
}

/// Runs `body` in a copy of this process, which then ends. `flags` are `clone`'s. There must be one thread.
pub fn fork(flags: u32, body: impl FnOnce()) -> Result<Child> {
    let mut pidfd: RawFd = -1;
    // SAFETY: with one thread, the copy has no lock held by another. It never returns to the caller.
    let id = lift(unsafe { syscall!(__NR_clone, flags | CLONE_PIDFD, 0, &raw mut pidfd) })?;
    match Pid::from_raw(id as i32) {
        Some(id) => Ok(Child { id, pidfd: adopt(Owned(pidfd)) }),
        None => exit(catch_unwind(AssertUnwindSafe(body)).map_or(FAILURE, |()| 0)),
    }
}

/// Like [`fork`], where there may be other threads. `body` may allocate, but can take no other lock that they do.
pub fn fork_among_threads(body: impl FnOnce()) -> Result<Child> {
    // SAFETY: the C library hands the copy a sound heap, and the copy never returns to the caller.
    let id = match unsafe { libc::fork() } {
        0 => exit(catch_unwind(AssertUnwindSafe(body)).map_or(FAILURE, |()| 0)),
        id => Pid::from_raw(id.max(0)).ok_or(Errno::AGAIN)?,
    };
    rustix::process::pidfd_open(id, rustix::process::PidfdFlags::empty()).map(|pidfd| Child { id, pidfd })
}

/// Leaves for a new mount namespace.
pub fn unshare_mounts() -> Result<()> {
    // SAFETY: no memory is involved.
    lift(unsafe { syscall!(__NR_unshare, libc::CLONE_NEWNS) }).map(drop)
}

/// Makes an ioctl that [`Ioctl`] knows, with `value` or `input` as its argument. Gives its result and its output.
pub fn control_device(device: &OwnedFd, request: u32, value: u32, input: &[u8]) -> Result<(usize, Vec<u8>)> {
    let ioctl = Ioctl::of(request).filter(|ioctl| ioctl.input == input.len()).ok_or(Errno::INVAL)?;
    // Room for the largest size that a number can state, in case a driver takes no notice of that.
    let mut buffer = input.to_vec();
    buffer.resize(1 << 14, 0);
    let argument = if ioctl.input + ioctl.output == 0 { value as usize } else { buffer.as_mut_ptr() as usize };
    // SAFETY: such a request touches no memory but its argument, which is plain bytes.
    let result = lift(unsafe { syscall!(__NR_ioctl, device.as_raw_fd(), request, argument) })?;
    buffer.truncate(ioctl.output);
    Ok((result, buffer))
}

/// Ends the process, and leaves the buffers and exit handlers that it shares with its parent alone.
pub fn exit(code: u8) -> ! {
    // SAFETY: nothing runs afterwards.
    unsafe { libc::_exit(code.into()) }
}

/// Starts `program` with no environment, after `prepare` has run in the child. Every signal must be blocked.
pub fn spawn(program: BorrowedFd<'_>, arguments: &[&CStr], prepare: &dyn Fn() -> Result<()>) -> Result<Child> {
    extern "C" fn begin(body: *mut c_void) -> c_int {
        // SAFETY: this is the closure below, and its owner is suspended.
        unsafe { (*body.cast::<&mut dyn FnMut()>())() };
        FAILURE.into()
    }
    let arguments: Vec<_> = arguments.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect();
    let mut outcome = Ok(0);
    let mut body: &mut dyn FnMut() = &mut || {
        let (program, arguments) = (program.as_raw_fd(), arguments.as_ptr());
        // SAFETY: the kernel only reads. A null environment is an empty one.
        let execute = |()| lift(unsafe { syscall!(__NR_execveat, program, c"".as_ptr(), arguments, 0, AT_EMPTY_PATH) });
        outcome = prepare().and_then(execute);
    };
    let mut stack = MaybeUninit::<[u128; 1024]>::uninit();
    let mut pidfd: RawFd = -1;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PIDFD | libc::SIGCHLD;
    // SAFETY: the child has a stack of its own and takes no signal, and this process sleeps until it has left.
    let id =
        unsafe { libc::clone(begin, stack.as_mut_ptr().add(1).cast(), flags, (&raw mut body).cast(), &raw mut pidfd) };
    let id = Pid::from_raw(id.max(0))
        .ok_or_else(|| Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO))?;
    let child = Child { id, pidfd: adopt(Owned(pidfd)) };
    outcome.map(|_| child)
}

/// Keeps every descriptor but the standard streams from the programs that this process starts.
pub fn close_all_on_exec() -> Result<()> {
    // SAFETY: with this flag, nothing is closed.
    lift(unsafe { syscall!(__NR_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) }).map(drop)
}

/// In a child of [`fork`]: runs `last` with no descriptors but `kept`, and ends.
pub fn finish_with_only(kept: &[RawFd], last: impl FnOnce()) -> ! {
    let mut kept: Vec<_> = kept.iter().map(|&fd| fd as u32).chain([u32::MAX]).collect();
    kept.sort_unstable();
    let mut first = 0;
    for fd in kept {
        if first < fd {
            // SAFETY: the owners of these never run again.
            let _ = unsafe { syscall!(__NR_close_range, first, fd - 1, 0) };
        }
        first = fd.saturating_add(1);
    }
    last();
    exit(0)
}

/// The set that holds `signal` alone.
pub const fn only(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// Sets the signal mask, and gives the old one.
pub fn set_signal_mask(mask: u64) -> u64 {
    let mut old = 0u64;
    // SAFETY: the kernel reads one word and writes another.
    let _ =
        unsafe { syscall!(__NR_rt_sigprocmask, libc::SIG_SETMASK, &raw const mask, &raw mut old, size_of::<u64>()) };
    old
}

pub fn pending_signals() -> u64 {
    let mut pending = 0u64;
    // SAFETY: the kernel writes one word.
    let _ = unsafe { syscall!(__NR_rt_sigpending, &raw mut pending, size_of::<u64>()) };
    pending
}

pub fn restore_default_action(signal: c_int) {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// Blocked signals, as a stream that never waits.
pub struct SignalQueue(OwnedFd);

impl SignalQueue {
    pub fn new(signals: u64) -> Result<Self> {
        let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
        // SAFETY: the kernel only reads.
        new_fd(unsafe { syscall!(__NR_signalfd4, -1i32, &raw const signals, size_of::<u64>(), flags) }).map(Self)
    }

    pub fn take(&self) -> Option<libc::signalfd_siginfo> {
        let mut bytes = [0u8; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut bytes).ok()?;
        // SAFETY: the structure is made of integers.
        Some(unsafe { std::mem::transmute::<[u8; 128], libc::signalfd_siginfo>(bytes) })
    }
}

impl AsFd for SignalQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Has the kernel send this process `signal` when `socket` gets a message or loses its peer.
pub fn signal_on_input(socket: BorrowedFd<'_>, signal: c_int) -> Result<()> {
    let process = rustix::process::getpid().as_raw_pid();
    for (command, value) in [(F_SETOWN, process), (F_SETSIG, signal), (libc::F_SETFL as u32, libc::O_ASYNC)] {
        // SAFETY: no memory is involved.
        lift(unsafe { syscall!(__NR_fcntl, socket.as_raw_fd(), command, value) })?;
    }
    Ok(())
}

/// Sets `SO_PEEK_OFF`.
pub fn set_peek_offset(socket: BorrowedFd<'_>, offset: c_int) -> Result<()> {
    let (level, option, len) = (libc::SOL_SOCKET, libc::SO_PEEK_OFF, size_of::<c_int>());
    // SAFETY: the kernel only reads.
    lift(unsafe { syscall!(__NR_setsockopt, socket.as_raw_fd(), level, option, &raw const offset, len) }).map(drop)
}

/// The process at the other end of a Unix socket, if this PID namespace has it, and its user.
pub fn peer_of(socket: BorrowedFd<'_>) -> Result<(Option<Pid>, u32)> {
    let (mut peer, mut len) = (libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX }, size_of::<libc::ucred>() as u32);
    let (level, option) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
    // SAFETY: the kernel writes at most `len` bytes of `peer`, and `len`.
    lift(unsafe { syscall!(__NR_getsockopt, socket.as_raw_fd(), level, option, &raw mut peer, &raw mut len) })?;
    Ok((Pid::from_raw(peer.pid), peer.uid))
}

/// Fails unless `thread` is one of `process`'s. Signal 0 is never sent.
pub fn signal_thread(process: Pid, thread: Pid, signal: u32) -> Result<()> {
    // SAFETY: no memory is involved.
    lift(unsafe { syscall!(__NR_tgkill, process.as_raw_pid(), thread.as_raw_pid(), signal) }).map(drop)
}

pub fn take_write_lease(file: &OwnedFd) -> Result<()> {
    // SAFETY: no memory is involved.
    lift(unsafe { syscall!(__NR_fcntl, file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) }).map(drop)
}

/// As PID 1 of a namespace: signals all its other processes. Anywhere else, does nothing.
pub fn signal_namespace(signal: c_int) {
    if rustix::process::getpid().is_init() {
        // SAFETY: no memory is involved.
        let _ = unsafe { syscall!(__NR_kill, -1i32, signal) };
    }
}

/// Changes the mount at `root`, and if `recursive` those beneath it.
pub fn set_mount_attributes(root: BorrowedFd<'_>, recursive: bool, attributes: &mount_attr) -> Result<()> {
    let flags = AT_EMPTY_PATH | if recursive { AT_RECURSIVE } else { 0 };
    let (attributes, size) = (std::ptr::from_ref(attributes), size_of::<mount_attr>());
    // SAFETY: the kernel only reads.
    lift(unsafe { syscall!(__NR_mount_setattr, root.as_raw_fd(), c"".as_ptr(), flags, attributes, size) }).map(drop)
}

pub fn landlock_version() -> Result<usize> {
    // SAFETY: no memory is involved.
    lift(unsafe { syscall!(__NR_landlock_create_ruleset, 0, 0, LANDLOCK_CREATE_RULESET_VERSION) })
}

/// A Landlock ruleset that handles these rights to files, and has these scopes.
pub fn landlock_ruleset(rights: u32, scopes: u32) -> Result<OwnedFd> {
    let attributes: [u64; 3] = [rights.into(), 0, scopes.into()];
    // SAFETY: the array has the layout of a `landlock_ruleset_attr`, which the kernel only reads.
    new_fd(unsafe { syscall!(__NR_landlock_create_ruleset, &raw const attributes, size_of_val(&attributes), 0) })
}

pub fn landlock_allow(ruleset: &OwnedFd, beneath: BorrowedFd<'_>, rights: u32) -> Result<()> {
    let rule = landlock_path_beneath_attr { allowed_access: rights.into(), parent_fd: beneath.as_raw_fd() };
    let kind = landlock_rule_type::LANDLOCK_RULE_PATH_BENEATH;
    // SAFETY: the kernel only reads.
    lift(unsafe { syscall!(__NR_landlock_add_rule, ruleset.as_raw_fd(), kind, &raw const rule, 0) }).map(drop)
}

pub fn landlock_enforce(ruleset: &OwnedFd) -> Result<()> {
    // SAFETY: no memory is involved.
    lift(unsafe { syscall!(__NR_landlock_restrict_self, ruleset.as_raw_fd(), 0) }).map(drop)
}

/// Whether this kernel takes seccomp filters.
pub fn has_seccomp() -> bool {
    let action = libc::SECCOMP_RET_TRAP;
    // SAFETY: the kernel only reads.
    unsafe { syscall!(__NR_seccomp, libc::SECCOMP_GET_ACTION_AVAIL, 0, &raw const action) }.is_ok()
}

/// Whether programs may set FS and GS by instruction.
pub fn has_fsgsbase() -> bool {
    const HWCAP2_FSGSBASE: u64 = 2;
    // SAFETY: this only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_HWCAP2) & HWCAP2_FSGSBASE != 0 }
}

/// Closes a standard stream, and holds its number with a close-on-exec copy of `filler`.
pub fn replace_standard_stream(number: u8, filler: BorrowedFd<'_>) -> Result<()> {
    assert!(number < 3);
    // SAFETY: no Rust value owns a standard stream, and the number stays open.
    lift(unsafe { syscall!(__NR_dup3, filler.as_raw_fd(), number, libc::O_CLOEXEC) }).map(drop)
}

/// This process's group, unless it is of an outer PID namespace.
pub fn process_group() -> Option<Pid> {
    // SAFETY: no memory is involved.
    Pid::from_raw(unsafe { libc::getpgrp() })
}

/// Where in this program's file `data` is, if it comes from there.
pub fn offset_in_program(data: &'static [u8]) -> Option<u64> {
    // SAFETY: the auxiliary vector describes the program's headers, which stay mapped.
    let headers = unsafe {
        let (table, count) = (libc::getauxval(libc::AT_PHDR), libc::getauxval(libc::AT_PHNUM));
        std::slice::from_raw_parts(table as *const libc::Elf64_Phdr, count as usize)
    };
    let bias = headers.as_ptr() as u64 - headers.iter().find(|header| header.p_type == libc::PT_PHDR)?.p_vaddr;
    let address = (data.as_ptr() as u64).checked_sub(bias)?;
    let mut segments = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
    let segment = segments.find(|segment| (segment.p_vaddr..segment.p_vaddr + segment.p_filesz).contains(&address))?;
    Some(address - segment.p_vaddr + segment.p_offset)
}
