//! The state that the launcher inherits and the guest must inherit in turn, and the launcher's own death.

use std::ffi::OsString;
use std::mem::zeroed;
use std::path::PathBuf;
use std::{env, ptr};

/// The process that started the launcher, as an `execve` would have passed it on.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    /// The working directory, unless it has been removed.
    pub directory: Option<PathBuf>,
    /// The home directory, with links resolved where it exists.
    pub home: Option<PathBuf>,
    pub environment: Vec<(OsString, OsString)>,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub hostname: Vec<u8>,
    pub umask: u32,
    pub limits: [(u64, u64); 16],
    pub ignored_signals: u64,
    pub blocked_signals: u64,
}

impl Caller {
    /// Reads this process's state. Call it before anything changes that.
    pub fn capture() -> Self {
        // SAFETY: these calls take no pointers, and the second `umask` undoes the first.
        let (uid, gid, umask) = unsafe {
            let umask = libc::umask(0o077);
            libc::umask(umask);
            (libc::geteuid(), libc::getegid(), umask)
        };
        Self {
            directory: env::current_dir().ok(),
            home: env::home_dir().filter(|home| home.is_absolute()).map(|home| home.canonicalize().unwrap_or(home)),
            environment: env::vars_os().collect(),
            uid,
            gid,
            groups: groups(),
            hostname: hostname(),
            umask,
            limits: std::array::from_fn(limit),
            ignored_signals: signal_mask(is_ignored),
            blocked_signals: blocked_signals(),
        }
    }

    /// The same after Rust's start-up, which ignores SIGPIPE.
    pub fn capture_in_rust_main() -> Self {
        let caller = Self::capture();
        Self { ignored_signals: caller.ignored_signals & !(1 << (libc::SIGPIPE - 1)), ..caller }
    }
}

fn groups() -> Vec<u32> {
    // SAFETY: with a size of 0, nothing is written.
    let count = unsafe { libc::getgroups(0, ptr::null_mut()) }.max(0);
    let mut groups = vec![0; count as usize];
    // SAFETY: `groups` has room for `count` IDs.
    let count = unsafe { libc::getgroups(count, groups.as_mut_ptr()) }.max(0);
    groups.truncate(count as usize);
    groups
}

fn hostname() -> Vec<u8> {
    let mut name = [0u8; 65];
    // SAFETY: the length is the buffer's.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) };
    name.into_iter().take_while(|&byte| byte != 0).collect()
}

fn limit(resource: usize) -> (u64, u64) {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(resource as _, &mut limit) };
    (limit.rlim_cur, limit.rlim_max)
}

fn signal_mask(has: impl Fn(i32) -> bool) -> u64 {
    (1..=64).filter(|&signal| has(signal)).map(|signal| 1 << (signal - 1)).sum()
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

fn blocked_signals() -> u64 {
    // SAFETY: zeros are a valid `sigset_t`, and with no new set the call only reads.
    unsafe {
        let mut set = zeroed();
        libc::sigprocmask(libc::SIG_BLOCK, ptr::null(), &mut set);
        signal_mask(|signal| libc::sigismember(&set, signal) == 1)
    }
}

/// Keeps other files from taking the numbers of closed standard streams.
///
/// Each placeholder is close-on-exec, as no inherited descriptor can be: that tells the sandbox to leave it out.
pub fn hold_closed_streams() {
    for stream in 0..3 {
        // SAFETY: the path is terminated. `open` takes the lowest free number, which is `stream`, for good.
        unsafe {
            if libc::fcntl(stream, libc::F_GETFD) < 0 {
                libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
            }
        }
    }
}

/// Makes a write to a closed pipe an error, so that the launcher outlives its readers.
pub fn ignore_broken_pipes() {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
}

/// Dies of `signal`, with no core dump. If it isn't a fatal one, gives the status that a shell would show.
pub fn die_of(signal: u8) -> u8 {
    let number = i32::from(signal);
    if ![libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU].contains(&number) {
        // SAFETY: zeros are an empty `sigset_t`, no handler is installed, and each call refuses a bad number.
        unsafe {
            libc::prctl(libc::PR_SET_DUMPABLE, 0usize);
            libc::signal(number, libc::SIG_DFL);
            let mut set = zeroed();
            libc::sigaddset(&mut set, number);
            libc::sigprocmask(libc::SIG_UNBLOCK, &set, ptr::null_mut());
            libc::kill(libc::getpid(), number);
        }
    }
    signal | 128
}
