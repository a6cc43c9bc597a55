//! For `graphene init`: what each call does to the paths that it names.

use super::Argument;
use super::dispatch::number;
use crate::errno::{Errno, Result};
use crate::file::{DirFd, OpenFlags};
use crate::fs::{self, Lookup};
use crate::guest::{GuestStr, PATH_MAX};
use crate::host::launcher;
use crate::task::Task;
use alloc::vec;
use alloc::vec::Vec;
use pal_abi::launch::{PathUse, Use};
use syscalls::x86_64::Sysno;

/// Runs `handle`, and reports the call's paths if it succeeds.
pub(super) fn handle_surveyed(task: &mut Task, handle: impl FnOnce(&mut Task) -> Result<usize>) -> Result<usize> {
    let paths = paths_of(task);
    let outcome = handle(task);
    for (how, path) in paths.into_iter().flatten() {
        match outcome {
            Ok(_) => launcher::report_use(Use::Path(how, path)),
            // `mkdir -p` and `realpath` learn from these that the file is there.
            Err(Errno::EEXIST) => launcher::report_use(Use::Path(PathUse::Look, path)),
            Err(Errno::EINVAL) if how == PathUse::Look => launcher::report_use(Use::Path(how, path)),
            Err(_) => {}
        }
    }
    outcome
}

/// Programs and sockets are reported where they are looked up.
fn paths_of(task: &Task) -> Vec<Option<(PathUse, Vec<u8>)>> {
    use PathUse::*;
    use Sysno::*;
    const CWD: u64 = linux_raw_sys::general::AT_FDCWD as u64;
    // A null path means the descriptor itself.
    let at = |how: PathUse, base: u64, path: u64| {
        let (base, path) = (DirFd::decode(base), GuestStr::decode(path));
        let path = if path.is_null() { Vec::new() } else { path.read(PATH_MAX).ok()? };
        let exists = || Lookup::new(task, base, &path).metadata().is_ok();
        let how = if matches!(how, Write | Remove) && !path.is_empty() && !exists() { Make } else { how };
        // Whoever opened the descriptor has reported it, unless it is one of the caller's streams.
        if how == Look && path.is_empty() { None } else { Some((how, fs::spell(task, base, &path)?)) }
    };
    let opening = |base: u64, path: u64, flags: u64| match OpenFlags::decode(flags) {
        flags if flags.contains(OpenFlags::O_PATH) => at(Look, base, path),
        flags if flags.contains(OpenFlags::__O_TMPFILE) => {
            at(Make, base, path).map(|(how, directory)| (how, [&directory, &b"/#unnamed"[..]].concat()))
        }
        flags if flags.can_write() || flags.contains(OpenFlags::O_TRUNC) => at(Write, base, path),
        flags if flags.contains(OpenFlags::O_CREAT) => {
            at(Write, base, path).map(|(how, path)| (if how == Write { Read } else { how }, path))
        }
        _ => at(Read, base, path),
    };
    let ([a, b, c, d, ..], Some(call)) = (task.cpu.arguments(), Sysno::new(number(task))) else { return Vec::new() };
    match call {
        open => vec![opening(CWD, a, b)],
        openat => vec![opening(a, b, c)],
        openat2 => vec![crate::guest::GuestPtr::decode(c).read().ok().and_then(|flags| opening(a, b, flags))],
        stat | lstat | access | readlink | statfs | chdir | chroot => vec![at(Look, CWD, a)],
        getxattr | lgetxattr | listxattr | llistxattr => vec![at(Look, CWD, a)],
        newfstatat | statx | faccessat | faccessat2 | readlinkat | name_to_handle_at => vec![at(Look, a, b)],
        inotify_add_watch => vec![at(Look, CWD, b)],
        getdents | getdents64 => vec![at(List, a, 0)],
        creat | truncate | chmod | chown | lchown | utime | utimes => vec![at(Write, CWD, a)],
        setxattr | lsetxattr | removexattr | lremovexattr => vec![at(Write, CWD, a)],
        fchmodat | fchmodat2 | fchownat | futimesat | utimensat => vec![at(Write, a, b)],
        fchmod | fchown | fsetxattr | fremovexattr => vec![at(Write, a, 0)],
        mkdir | mknod => vec![at(Make, CWD, a)],
        mkdirat | mknodat => vec![at(Make, a, b)],
        symlink => vec![at(Make, CWD, b)],
        symlinkat => vec![at(Make, b, c)],
        link => vec![at(Write, CWD, a), at(Make, CWD, b)],
        linkat => vec![at(Write, a, b), at(Make, c, d)],
        unlink | rmdir => vec![at(Remove, CWD, a)],
        unlinkat => vec![at(Remove, a, b)],
        rename => vec![at(Remove, CWD, a), at(Remove, CWD, b)],
        renameat | renameat2 => vec![at(Remove, a, b), at(Remove, c, d)],
        _ => Vec::new(),
    }
}
