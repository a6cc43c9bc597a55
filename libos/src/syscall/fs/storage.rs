//! Asking about file systems.

use super::stat::device_number;
use super::{At, find};
use crate::errno::{Errno, Result, ensure};
use crate::file::{DirFd, Fd};
use crate::fs::{self, Mount, Target};
use crate::guest::{GuestPtr, GuestStr, OutBytes, PATH_MAX};
use crate::syscall::{Flags, linux_flags};
use crate::task::Task;
use alloc::collections::BTreeSet;
use linux_raw_sys::general as linux;
use zerocopy::{Immutable, IntoBytes};

/// `struct statfs`.
#[repr(C)]
#[derive(IntoBytes, Immutable)]
pub struct Statfs {
    format: u64,
    block_size: u64,
    blocks: [u64; 3],
    files: [u64; 2],
    id: u64,
    name_limit: u64,
    fragment_size: u64,
    flags: u64,
    unused: [u64; 4],
}

/// `struct ustat`.
#[repr(C)]
#[derive(IntoBytes, Immutable)]
pub struct Ustat {
    free_blocks: u32,
    padding: u32,
    free_files: u64,
    unused_names: [u8; 16],
}

/// The start of `struct file_handle`.
#[repr(C)]
#[derive(IntoBytes, Immutable)]
pub struct HandleHeader {
    len: u32,
    format: i32,
}

linux_flags! {
    pub struct HandleFlags: u32 { AT_SYMLINK_FOLLOW, AT_EMPTY_PATH, AT_HANDLE_FID, AT_HANDLE_CONNECTABLE }
}

const _: () = assert!(size_of::<Statfs>() == size_of::<linux::statfs>());

fn write_storage(task: &Task, target: &Target, out: GuestPtr<Statfs>) -> Result<()> {
    const READ_ONLY: u64 = 0x1;
    const NO_SET_ID: u64 = 0x2;
    const FLAGS_VALID: u64 = 0x20;
    let (storage, is_writable) = target.storage(task)?;
    out.write(&Statfs {
        format: storage.format,
        block_size: storage.block_size,
        blocks: [storage.blocks, storage.free_blocks, storage.available_blocks],
        files: [storage.files, storage.free_files],
        id: device_number(target.metadata(task)?.device),
        name_limit: storage.name_limit,
        fragment_size: storage.block_size,
        flags: FLAGS_VALID | NO_SET_ID | if is_writable { 0 } else { READ_ONLY },
        unused: [0; 4],
    })
}

pub fn statfs(task: &Task, path: GuestStr, out: GuestPtr<Statfs>) -> Result<()> {
    write_storage(task, &find(task, DirFd::Cwd, path, At::empty())?, out)
}

pub fn fstatfs(task: &Task, fd: Fd, out: GuestPtr<Statfs>) -> Result<()> {
    write_storage(task, &Target::File(task.files.get_any(fd)?), out)
}

pub fn ustat(task: &Task, device: u32, out: GuestPtr<Ustat>) -> Result<()> {
    let mount = fs::mounts().find(|mount| device_number(mount.device()) == device.into()).ok_or(Errno::EINVAL)?;
    let (storage, _) = Target::Location(mount.root_location()?).storage(task)?;
    let (free_blocks, free_files) = (storage.free_blocks as u32, storage.free_files);
    out.write(&Ustat { free_blocks, padding: 0, free_files, unused_names: [0; 16] })
}

/// The types of `/proc/filesystems`, by number.
pub fn sysfs(_task: &Task, option: i32, argument: usize, out: OutBytes) -> Result<usize> {
    const NUMBER_OF_NAME: i32 = 1;
    const NAME_OF_NUMBER: i32 = 2;
    const COUNT: i32 = 3;
    let formats: BTreeSet<_> = fs::mounts().map(Mount::format).collect();
    match option {
        NUMBER_OF_NAME => {
            let name = GuestStr(argument).read(PATH_MAX)?;
            formats.iter().position(|format| format.as_bytes() == name).ok_or(Errno::EINVAL)
        }
        NAME_OF_NUMBER => {
            let name = formats.iter().nth(argument as u32 as usize).ok_or(Errno::EINVAL)?;
            out.write(&[name.as_bytes(), b"\0"].concat()).map(|()| 0)
        }
        COUNT => Ok(formats.len()),
        _ => Err(Errno::EINVAL),
    }
}

/// The handle is the file's device, inode and time of birth.
pub fn name_to_handle_at(
    task: &Task,
    base: DirFd,
    path: GuestStr,
    header: GuestPtr<HandleHeader>,
    mount_id: GuestPtr<u32>,
    flags: HandleFlags,
) -> Result<()> {
    /// Linux's `FILEID_INO64_GEN`, which is for handles that only tell files apart.
    const IDENTIFYING: i32 = 0x81;
    const TOO_SMALL: i32 = 0xff;
    const MOST_BYTES: u32 = 128;
    let is_connectable = flags.contains(HandleFlags::AT_HANDLE_CONNECTABLE);
    ensure!(!is_connectable || !flags.intersects(HandleFlags::AT_HANDLE_FID | HandleFlags::AT_EMPTY_PATH), EINVAL);
    let target = find(task, base, path, At::from_bits_truncate(flags.known()?.bits()).with_opt_in_follow())?;
    let location = target.location().filter(|_| !is_connectable).ok_or(Errno::EOPNOTSUPP)?;
    let room = header.cast::<u32>().read()?;
    ensure!(room <= MOST_BYTES, EINVAL);
    let file = location.metadata(task)?;
    let handle = [file.device, file.inode, file.born.seconds as u64, file.born.nanoseconds.into()];
    let len = size_of_val(&handle) as u32;
    mount_id.write(&location.mount().id)?;
    header.write(&HandleHeader { len, format: if room < len { TOO_SMALL } else { IDENTIFYING } })?;
    ensure!(room >= len, EOVERFLOW);
    header.at(1).cast().write(&handle)
}
