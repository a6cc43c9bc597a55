//! Paths and names. The monitor follows no symbolic link, and checks each file that it has found before using it.

use super::policy::{Policy, READ, Reach, own_path};
use super::reply::Reply;
use crate::os::lift;
use linux_common::files::{self as host, NewFile, Opening, SAFE_PERMISSIONS};
use linux_common::protocol::Node;
use pal_abi::{Access, Existing, OpenFlags, StreamMode};
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags, ResolveFlags};
use rustix::io::{Errno, Result, fcntl_dupfd_cloexec};
use std::os::fd::{AsRawFd, OwnedFd};

/// Finds what `path` names, without opening it.
fn locate(policy: &Policy, base: &OwnedFd, path: &[u8]) -> Result<(OwnedFd, Reach)> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = match path {
        b"" => fcntl_dupfd_cloexec(base, 0),
        b".." => fs::openat(base, c"..", flags, Mode::empty()),
        _ => fs::openat2(base, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH),
    }?;
    match policy.reach(&file)? {
        Reach::Hidden | Reach::Inherited { .. } if !path.is_empty() && !policy.shows(&file)? => Err(Errno::NOENT),
        Reach::ReadOnly if !path.is_empty() => policy.require_public(&file, 0).map(|()| (file, Reach::ReadOnly)),
        reach => Ok((file, reach)),
    }
}

/// A procfs always answers, while 9p doesn't for a symbolic link.
fn is_in_procfs(file: &OwnedFd) -> bool {
    fs::fstatfs(file).is_ok_and(|system| system.f_type == fs::PROC_SUPER_MAGIC)
}

/// Refuses all but one entry of a directory, which may have slashes after it.
fn single(name: &[u8]) -> Result<&[u8]> {
    match host::split_last(name) {
        (b"", b"") => Err(Errno::NOENT),
        (b"", _) => Ok(name),
        _ => Err(Errno::INVAL),
    }
}

fn open_at(base: impl std::os::fd::AsFd, path: &[u8], how: Opening, extra: OFlags) -> Result<OwnedFd> {
    let (flags, permissions) = how.host_flags();
    fs::openat(base, path, OFlags::from_bits_retain(flags) | extra, Mode::from(permissions))
}

/// Tells the warden of a file that is new or has been opened, if a limit counts it.
fn counted(policy: &Policy, file: OwnedFd, reach: Reach) -> Result<Reply> {
    policy.account_of(&file, reach)?.into_iter().try_for_each(|kind| policy.accounts.enter(kind, &file))?;
    Ok(Reply::fd(file))
}

pub fn open(policy: &Policy, base: &OwnedFd, path: &[u8], how: Opening) -> Result<Reply> {
    match (locate(policy, base, path), how.new) {
        (Err(Errno::NOENT), NewFile::Named(_)) => {
            let (parent, name) = host::split_last(path);
            let (directory, _) = locate(policy, base, parent)?;
            let mount = policy.changeable_entry(&directory, single(name)?)?;
            counted(policy, open_at(&directory, name, how, OFlags::EXCL)?, Reach::Writable(mount))
                .inspect_err(|_| _ = fs::unlinkat(directory, name, AtFlags::empty()))
        }
        (Err(error), _) => Err(error),
        (Ok(_), NewFile::Named(_)) if how.flags.contains(OpenFlags::EXCLUSIVE) => Err(Errno::EXIST),
        (Ok((directory, reach)), NewFile::Unnamed(_)) => {
            reach.for_change()?;
            counted(policy, open_at(directory, b".", how, OFlags::empty())?, reach)
        }
        (Ok((file, reach)), _) => reopen(policy, file, reach, how),
    }
}

fn reopen(policy: &Policy, file: OwnedFd, reach: Reach, how: Opening) -> Result<Reply> {
    let kind = FileType::from_raw_mode(fs::fstat(&file)?.st_mode);
    let only_locates = how.access == Access::Locate && how.new == NewFile::No;
    let reads = how.access != Access::Write;
    let writes = matches!(how.access, Access::Write | Access::ReadWrite) || how.flags.contains(OpenFlags::TRUNCATE);
    match (reach, kind) {
        _ if only_locates => {}
        (Reach::Hidden, _) => return Err(Errno::NOENT),
        (Reach::Inherited { readable, writable }, _) if reads && !readable || writes && !writable => {
            return Err(Errno::ACCESS);
        }
        (Reach::Inherited { .. }, _) => {}
        (_, FileType::Symlink) => return Err(Errno::LOOP),
        (_, FileType::CharacterDevice | FileType::BlockDevice) => return Err(Errno::ACCESS),
        (Reach::ReadOnly, FileType::RegularFile | FileType::Fifo) if writes => return Err(Errno::ROFS),
        // There the monitor would be opening its own memory and descriptors.
        _ if is_in_procfs(&file) => return Err(Errno::ACCESS),
        (Reach::ReadOnly, _) => policy.require_public(&file, READ)?,
        _ => {}
    }
    let open = move |file: &OwnedFd| open_at(CWD, own_path(file).as_bytes(), how, OFlags::empty());
    let waits_for_peer = kind == FileType::Fifo
        && !only_locates
        && how.access != Access::ReadWrite
        && !how.mode.contains(StreamMode::NONBLOCKING);
    let may_wait_for_lease =
        kind == FileType::RegularFile && !only_locates && !how.mode.contains(StreamMode::NONBLOCKING);
    if kind == FileType::RegularFile && !only_locates && policy.account_of(&file, reach)?.is_some() {
        // Only the warden has leases on such a file, and for no time.
        counted(policy, open(&file)?, reach)
    } else if may_wait_for_lease && let Some(opened) = open_unless_leased(&file, how)? {
        Ok(Reply::fd(opened))
    } else if waits_for_peer || may_wait_for_lease {
        Ok(Reply::Later(file, Box::new(move |file| open(file).map(Reply::fd))))
    } else {
        open(&file).map(Reply::fd)
    }
}

/// `None` if a process of the host's must first give up its lease on the file.
fn open_unless_leased(file: &OwnedFd, how: Opening) -> Result<Option<OwnedFd>> {
    let (flags, permissions) = how.host_flags();
    let flags = OFlags::from_bits_retain(flags);
    match fs::openat(CWD, own_path(file), flags | OFlags::NONBLOCK, Mode::from(permissions)) {
        Ok(opened) => fs::fcntl_setfl(&opened, flags).map(|()| Some(opened)),
        Err(Errno::WOULDBLOCK) => Ok(None),
        Err(error) => Err(error),
    }
}

pub fn metadata(policy: &Policy, base: &OwnedFd, path: &[u8]) -> Result<Reply> {
    let (file, _) = locate(policy, base, path)?;
    Reply::encoded(&lift(host::metadata(file.as_raw_fd(), Some(c""), AtFlags::EMPTY_PATH.bits()))?)
}

pub fn link_target(policy: &Policy, base: &OwnedFd, path: &[u8]) -> Result<Reply> {
    let (link, _) = locate(policy, base, path)?;
    if is_in_procfs(&link) {
        return Err(Errno::ACCESS);
    }
    let mut text = vec![0; 4096];
    let len = lift(host::link_target(link.as_raw_fd(), c"", &mut text))?;
    text.truncate(len);
    Ok(Reply::bytes(text))
}

pub fn make(
    policy: &Policy,
    directory: &OwnedFd,
    name: &[u8],
    node: Node<'_>,
    file: Option<&OwnedFd>,
) -> Result<Reply> {
    let mount = match policy.changeable_entry(directory, single(name)?) {
        // Linux says that a name is taken before it says that the mount is read-only.
        Err(Errno::ROFS | Errno::BUSY) if locate(policy, directory, name).is_ok() => Err(Errno::EXIST),
        result => result,
    }?;
    let mode = |permissions| Mode::from(permissions & SAFE_PERMISSIONS);
    match (node, file) {
        (Node::Directory(permissions), None) => fs::mkdirat(directory, name, mode(permissions)),
        (Node::Fifo(permissions), None) => fs::mknodat(directory, name, FileType::Fifo, mode(permissions), 0),
        (Node::Socket(permissions), None) => fs::mknodat(directory, name, FileType::Socket, mode(permissions), 0),
        (Node::Symlink(text), None) => fs::symlinkat(text, directory, name),
        (Node::Link, Some(file)) if policy.reach(file)? != Reach::Writable(mount) => Err(Errno::XDEV),
        (Node::Link, Some(file)) => fs::linkat(CWD, own_path(file), directory, name, AtFlags::SYMLINK_FOLLOW),
        _ => Err(Errno::INVAL),
    }?;
    if let Some(kind) = policy.account_of(directory, Reach::Writable(mount))? {
        let made = locate(policy, directory, name).and_then(|(made, _)| policy.accounts.enter(kind, &made));
        let flags = if matches!(node, Node::Directory(_)) { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        made.inspect_err(|_| _ = fs::unlinkat(directory, name, flags))?;
    }
    Ok(Reply::done(()))
}

pub fn remove(policy: &Policy, directory: &OwnedFd, name: &[u8], is_directory: bool) -> Result<Reply> {
    policy.changeable_entry(directory, single(name)?)?;
    fs::unlinkat(directory, name, if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() }).map(Reply::done)
}

pub fn rename(policy: &Policy, old: (&OwnedFd, &[u8]), new: (&OwnedFd, &[u8]), existing: Existing) -> Result<Reply> {
    if policy.movable_entry(old.0, single(old.1)?)? != policy.movable_entry(new.0, single(new.1)?)? {
        return Err(Errno::XDEV);
    }
    let flags = match existing {
        Existing::Replace => RenameFlags::empty(),
        Existing::Refuse => RenameFlags::NOREPLACE,
        Existing::Require => RenameFlags::EXCHANGE,
    };
    fs::renameat_with(old.0, old.1, new.0, new.1, flags).map(Reply::done)
}
