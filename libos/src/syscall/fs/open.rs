//! Opening files.

use crate::errno::{Errno, Result, ensure};
use crate::file::{DirFd, Fd, OpenFlags};
use crate::fs::{self, Lookup, Rules};
use crate::guest::{GuestPtr, GuestStr};
use crate::syscall::{Flags, Mode, linux_flags};
use crate::task::Task;
use zerocopy::{FromBytes, IntoBytes};

/// The flags that mean something beside `O_PATH`.
const PATH_FLAGS: OpenFlags =
    OpenFlags::O_PATH.union(OpenFlags::O_DIRECTORY).union(OpenFlags::O_NOFOLLOW).union(OpenFlags::O_CLOEXEC);
const MODE_BITS: u32 = 0o7777;

/// `struct open_how`.
#[repr(C)]
#[derive(FromBytes, IntoBytes)]
pub struct OpenHow {
    flags: u64,
    mode: u64,
    resolve: u64,
}

linux_flags! {
    pub struct MemoryFileFlags: u32 { MFD_CLOEXEC, MFD_ALLOW_SEALING, MFD_NOEXEC_SEAL, MFD_EXEC }
}

pub fn open(task: &Task, path: GuestStr, flags: OpenFlags, mode: Mode) -> Result<Fd> {
    openat(task, DirFd::Cwd, path, flags, mode)
}

pub fn creat(task: &Task, path: GuestStr, mode: Mode) -> Result<Fd> {
    open(task, path, OpenFlags::O_CREAT | OpenFlags::O_WRONLY | OpenFlags::O_TRUNC, mode)
}

pub fn openat(task: &Task, base: DirFd, path: GuestStr, flags: OpenFlags, mode: Mode) -> Result<Fd> {
    let meaningful = if flags.contains(OpenFlags::O_PATH) { PATH_FLAGS } else { OpenFlags::all() };
    open_with(task, base, path, flags & meaningful, mode.0 & MODE_BITS, Rules::empty())
}

/// Refuses all that `openat` overlooks.
pub fn openat2(task: &Task, base: DirFd, path: GuestStr, how: GuestPtr<OpenHow>, size: usize) -> Result<Fd> {
    ensure!(size >= size_of::<OpenHow>(), EINVAL);
    let how = how.read_extensible(size)?;
    let flags = u32::try_from(how.flags).ok().and_then(OpenFlags::from_bits).ok_or(Errno::EINVAL)?;
    let rules = Rules::from_bits(how.resolve).ok_or(Errno::EINVAL)?;
    let creates = flags.intersects(OpenFlags::O_CREAT | OpenFlags::__O_TMPFILE);
    ensure!(how.mode <= if creates { MODE_BITS.into() } else { 0 }, EINVAL);
    ensure!(!flags.contains(OpenFlags::O_PATH) || PATH_FLAGS.contains(flags), EINVAL);
    ensure!(!rules.contains(Rules::RESOLVE_BENEATH | Rules::RESOLVE_IN_ROOT), EINVAL);
    open_with(task, base, path, flags, how.mode as u32, rules)
}

fn open_with(task: &Task, base: DirFd, path: GuestStr, mut flags: OpenFlags, mode: u32, rules: Rules) -> Result<Fd> {
    ensure!(!flags.contains(OpenFlags::O_CREAT | OpenFlags::O_DIRECTORY), EINVAL);
    if flags.contains(OpenFlags::__O_TMPFILE) {
        ensure!(flags.contains(OpenFlags::O_DIRECTORY) && flags.can_write(), EINVAL);
    }
    if flags.contains(OpenFlags::__O_SYNC) {
        flags |= OpenFlags::O_DSYNC;
    }
    flags.set(OpenFlags::O_LARGEFILE, !flags.contains(OpenFlags::O_PATH));
    path.with_path(|path| {
        let slot = task.reserve_fd(0)?;
        let file = fs::open(Lookup { rules, ..Lookup::new(task, base, path) }, flags, mode)?;
        Ok(slot.install(file, flags.contains(OpenFlags::O_CLOEXEC)))
    })
}

pub fn memfd_create(task: &Task, name: GuestStr, flags: MemoryFileFlags) -> Result<Fd> {
    use MemoryFileFlags as F;
    /// What is left of a file's name after `memfd:`.
    const LONGEST_NAME: usize = 249;
    ensure!(!flags.known()?.contains(F::MFD_NOEXEC_SEAL | F::MFD_EXEC), EINVAL);
    let name = name.read_prefix(LONGEST_NAME + 1)?;
    ensure!(name.len() <= LONGEST_NAME, EINVAL);
    let slot = task.reserve_fd(0)?;
    let sealable = flags.intersects(F::MFD_ALLOW_SEALING | F::MFD_NOEXEC_SEAL);
    let file = fs::create_memory_file(task, &name, sealable, !flags.contains(F::MFD_NOEXEC_SEAL))?;
    Ok(slot.install(file, flags.contains(F::MFD_CLOEXEC)))
}
