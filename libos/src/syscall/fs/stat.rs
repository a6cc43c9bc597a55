//! Asking about files.

use super::{At, with_lookup};
use crate::errno::{Errno, Result, ensure};
use crate::file::{DirFd, Fd};
use crate::fs::{Lookup, Want};
use crate::guest::{GuestPtr, GuestStr, OutBytes};
use crate::syscall::{Flags, linux_flags};
use crate::task::Task;
use linux_raw_sys::general as linux;
use pal_abi::{Metadata, Timestamp};
use zerocopy::{FromZeros, Immutable, IntoBytes};

/// `struct stat`.
#[repr(C)]
#[derive(IntoBytes, Immutable)]
pub struct Stat {
    device: u64,
    inode: u64,
    links: u64,
    mode: u32,
    user: u32,
    group: u32,
    padding: u32,
    special: u64,
    size: u64,
    block_size: u64,
    blocks: u64,
    times: [Time; 3],
    unused: [u64; 3],
}

/// `struct statx`.
#[repr(C)]
#[derive(FromZeros, IntoBytes, Immutable)]
pub struct Statx {
    mask: u32,
    block_size: u32,
    attributes: u64,
    links: u32,
    user: u32,
    group: u32,
    mode: u32,
    inode: u64,
    size: u64,
    blocks: u64,
    attributes_mask: u64,
    times: [Time; 4],
    special: [u32; 2],
    device: [u32; 2],
    mount: u64,
    unused: [u64; 13],
}

const _: () = assert!(size_of::<Stat>() == size_of::<linux::stat>() && size_of::<Statx>() == size_of::<linux::statx>());

/// Seconds and nanoseconds.
type Time = [i64; 2];

linux_flags! {
    pub struct AccessFlags: u32 { AT_SYMLINK_NOFOLLOW, AT_EACCESS, AT_EMPTY_PATH }
}

fn time(time: Timestamp) -> Time {
    [time.seconds, time.nanoseconds.into()]
}

fn mode(file: &Metadata) -> u32 {
    (file.kind as u32) << 12 | file.permissions
}

fn major_and_minor(device: u64) -> [u32; 2] {
    [(device >> 32) as u32, device as u32]
}

pub(super) fn device_number(device: u64) -> u64 {
    let [major, minor] = major_and_minor(device).map(u64::from);
    minor & 0xff | major << 8 | (minor & !0xff) << 12
}

impl From<Metadata> for Stat {
    #[inline]
    fn from(file: Metadata) -> Self {
        Self {
            device: device_number(file.device),
            inode: file.inode,
            links: file.links.into(),
            mode: mode(&file),
            user: file.user,
            group: file.group,
            padding: 0,
            special: device_number(file.special),
            size: file.size,
            block_size: file.block_size.into(),
            blocks: file.blocks,
            times: [file.accessed, file.modified, file.changed].map(time),
            unused: [0; 3],
        }
    }
}

impl From<Metadata> for Statx {
    fn from(file: Metadata) -> Self {
        Self {
            mask: linux::STATX_BASIC_STATS | if file.born == Timestamp::default() { 0 } else { linux::STATX_BTIME },
            block_size: file.block_size,
            links: file.links,
            user: file.user,
            group: file.group,
            mode: mode(&file),
            inode: file.inode,
            size: file.size,
            blocks: file.blocks,
            times: [file.accessed, file.born, file.changed, file.modified].map(time),
            special: major_and_minor(file.special),
            device: major_and_minor(file.device),
            ..Self::new_zeroed()
        }
    }
}

/// As [`with_lookup`], but with `AT_EMPTY_PATH` a null path is an empty one.
#[inline]
fn asking<T>(
    task: &Task,
    base: DirFd,
    path: GuestStr,
    flags: At,
    ask: impl FnOnce(Lookup<'_>) -> Result<T>,
) -> Result<T> {
    flags.only(At::all() - At::AT_SYMLINK_FOLLOW)?;
    if path.is_null() && flags.contains(At::AT_EMPTY_PATH) {
        return ask(Lookup { may_be_empty: true, ..Lookup::new(task, base, b"") });
    }
    with_lookup(task, base, path, flags, ask)
}

pub fn stat(task: &Task, path: GuestStr, out: GuestPtr<Stat>) -> Result<()> {
    newfstatat(task, DirFd::Cwd, path, out, At::empty())
}

pub fn lstat(task: &Task, path: GuestStr, out: GuestPtr<Stat>) -> Result<()> {
    newfstatat(task, DirFd::Cwd, path, out, At::AT_SYMLINK_NOFOLLOW)
}

pub fn fstat(task: &Task, fd: Fd, out: GuestPtr<Stat>) -> Result<()> {
    out.write(&task.files.get_any(fd)?.metadata(task)?.into())
}

pub fn newfstatat(task: &Task, base: DirFd, path: GuestStr, out: GuestPtr<Stat>, flags: At) -> Result<()> {
    asking(task, base, path, flags, |lookup| out.write(&lookup.metadata()?.into()))
}

pub fn statx(task: &Task, base: DirFd, path: GuestStr, flags: At, mask: u32, out: GuestPtr<Statx>) -> Result<()> {
    ensure!(
        mask & linux::STATX__RESERVED == 0 && !flags.contains(At::AT_STATX_FORCE_SYNC | At::AT_STATX_DONT_SYNC),
        EINVAL
    );
    out.write(&asking(task, base, path, flags, |lookup| {
        // Which mount a file is in can be costly to learn.
        if mask & linux::STATX_MNT_ID == 0 {
            return Ok(lookup.metadata()?.into());
        }
        let target = lookup.target()?;
        let mut answer = Statx::from(target.metadata(task)?);
        if let Some(location) = target.location() {
            answer.mask |= linux::STATX_MNT_ID;
            answer.mount = location.mount().id.into();
            answer.attributes_mask = linux::STATX_ATTR_MOUNT_ROOT.into();
            answer.attributes = if location.is_mount_root() { answer.attributes_mask } else { 0 };
        }
        Ok(answer)
    })?)
}

pub fn access(task: &Task, path: GuestStr, mode: u32) -> Result<()> {
    faccessat(task, DirFd::Cwd, path, mode)
}

pub fn faccessat(task: &Task, base: DirFd, path: GuestStr, mode: u32) -> Result<()> {
    faccessat2(task, base, path, mode, AccessFlags::empty())
}

pub fn faccessat2(task: &Task, base: DirFd, path: GuestStr, mode: u32, flags: AccessFlags) -> Result<()> {
    let want = Want::from_bits(mode).ok_or(Errno::EINVAL)?;
    let real = (!flags.known()?.contains(AccessFlags::AT_EACCESS)).then(|| task.credentials.as_real_user());
    let user = real.as_ref().unwrap_or(&task.credentials);
    with_lookup(task, base, path, At::from_bits_truncate(flags.bits()), |lookup| {
        Lookup { user, ..lookup }.check_access(want)
    })
}

pub fn readlink(task: &Task, path: GuestStr, out: OutBytes, len: i32) -> Result<usize> {
    readlinkat(task, DirFd::Cwd, path, out, len)
}

pub fn readlinkat(task: &Task, base: DirFd, path: GuestStr, out: OutBytes, len: i32) -> Result<usize> {
    ensure!(len > 0, EINVAL);
    let mut text = with_lookup(task, base, path, At::PATH, |lookup| lookup.link_text())?;
    text.truncate(len as usize);
    out.write(&text).map(|()| text.len())
}
