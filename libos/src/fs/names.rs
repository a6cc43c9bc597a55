//! Making and removing the entries of directories. Errors come in the order of Linux's.

use super::host_node::{HostNode, Regime, request};
use super::lookup::Name;
use super::permission::{self, Want};
use super::survey;
use super::{Location, Lookup, Target, denial, open, ownership};
use crate::errno::{Errno, Result, ensure};
use crate::file::{DirFd, OpenFlags};
use crate::host;
use crate::task::Task;
use linux_raw_sys::general::{S_ISGID, S_ISUID, S_IXGRP};
use pal_abi::launch::PathUse;
use pal_abi::launch::{Denial, MountKind};
use pal_abi::{Access, Change, Create, FileKind, FileOpen, Handle, Metadata, Uri};

/// What the host is told of a new file's mode.
pub(super) fn permissions_for(task: &Task, mode: u32) -> u32 {
    mode & 0o1777 & !task.fs.umask()
}

/// Has the host change the entry `name` of a directory, if the task may.
pub(super) fn in_directory<T>(
    task: &Task,
    directory: &Location,
    name: &[u8],
    mut change: impl FnMut(&HostNode, &Handle) -> Result<T>,
) -> Result<T> {
    permission::changing(directory, name, || {
        let refusal = || if directory.mount().kind == MountKind::Proc { Errno::ENOENT } else { Errno::EACCES };
        let node = directory.host().ok_or_else(refusal)?;
        permission::check_at(task, &task.credentials, directory, Want::WRITE | Want::SEARCH)?;
        let stream = node.stream()?;
        node.insist(|| change(node, &stream))
    })
}

/// The name at the end of a path, which must be free.
fn free_name<'a>(lookup: &Lookup<'a>, for_directory: bool) -> Result<Name<'a>> {
    let at = lookup.name()?;
    ensure!(at.is_plain() && at.file(lookup.task)?.is_none(), EEXIST);
    ensure!(for_directory || !at.wants_directory, ENOENT);
    Ok(at)
}

fn create_at(task: &Task, at: &Name<'_>, create: Create<'_>) -> Result<()> {
    in_directory(task, &at.directory, at.name, |node, base| {
        host::open(&Uri::File(FileOpen { create, ..request(node.place_from(base, at.name), Access::Locate) })).map(drop)
    })
}

/// Makes a file that isn't opened.
fn make<'a>(lookup: &Lookup<'a>, create: Create<'_>, mode: u32) -> Result<Name<'a>> {
    let task = lookup.task;
    let at = free_name(lookup, matches!(create, Create::Directory(_)))?;
    create_at(task, &at, create)?;
    if ownership::must_record(task, mode)
        && let Some(node) = at.file(task)?.as_ref().and_then(Location::host)
    {
        ownership::record_new(task, Some(&at.directory), &node.seen, mode)?;
    }
    Ok(at)
}

pub fn make_directory(lookup: &Lookup<'_>, mode: u32) -> Result<()> {
    make(lookup, Create::Directory(permissions_for(lookup.task, mode)), 0).map(drop)
}

pub fn make_symlink(lookup: &Lookup<'_>, text: &[u8]) -> Result<()> {
    ensure!(!text.is_empty(), ENOENT);
    make(lookup, Create::Symlink(text.into()), 0).map(drop)
}

/// mknod(2).
pub fn make_node(lookup: &Lookup<'_>, kind: FileKind, mode: u32) -> Result<()> {
    let (task, permissions) = (lookup.task, permissions_for(lookup.task, mode));
    match kind {
        FileKind::Fifo => make(lookup, Create::Fifo(permissions), mode).map(drop),
        FileKind::Socket => make(lookup, Create::Socket(permissions), mode).map(drop),
        FileKind::Regular => {
            let at = free_name(lookup, false)?;
            open::create(task, &at.directory, at.name, OpenFlags::O_EXCL, mode).map(drop)
        }
        // The sandbox's root has no power over the host's devices, whatever its capabilities.
        _ => {
            let at = free_name(lookup, false)?;
            in_directory(task, &at.directory, at.name, |_, _| Err(Errno::EPERM))
        }
    }
}

/// Makes the name of a Unix socket. While the handle is held, no other file can get its inode.
pub fn create_socket(task: &Task, path: &[u8]) -> Result<(Metadata, Handle)> {
    let lookup = Lookup::new(task, DirFd::Cwd, path);
    let at = make(&lookup, Create::Socket(permissions_for(task, 0o777)), 0)?;
    survey::note(task, PathUse::Make, DirFd::Cwd, path);
    let socket = at.file(task)?.ok_or(Errno::ENOENT)?;
    let held = host::open(&Uri::Same(&*socket.host().ok_or(Errno::EPERM)?.stream()?))?;
    Ok((socket.metadata(task)?, held))
}

/// Finds the name of a Unix socket that the task may connect to.
pub fn find_socket(task: &Task, path: &[u8]) -> Result<Metadata> {
    let socket = Lookup::new(task, DirFd::Cwd, path).metadata()?;
    permission::check(&task.credentials, &socket, Want::WRITE)?;
    ensure!(socket.kind == FileKind::Socket, ECONNREFUSED);
    survey::note(task, PathUse::Connect, DirFd::Cwd, path);
    Ok(socket)
}

/// Where the host resolved a path, it also refuses to cross mounts.
pub(super) fn ensure_same_mount(one: &Location, other: &Location) -> Result<()> {
    let may_be_same = match (one.known_mount(), other.known_mount()) {
        (Some(one), Some(other)) => one.id == other.id,
        (Some(known), None) | (None, Some(known)) => known.in_view && known.root.is_some(),
        (None, None) => true,
    };
    ensure!(may_be_same, EXDEV);
    Ok(())
}

/// link(2), with Linux's usual `protected_hardlinks`.
pub fn make_link(source: &Target, lookup: &Lookup<'_>) -> Result<()> {
    let task = lookup.task;
    let at = free_name(lookup, false)?;
    permission::changing(&at.directory, at.name, || {
        let source = source.location().ok_or(Errno::EXDEV)?;
        ensure_same_mount(source, &at.directory)?;
        let file = source.metadata(task)?;
        let lends_rights = file.permissions & S_ISUID != 0 || !file.permissions & (S_ISGID | S_IXGRP) == 0;
        let is_harmless = file.kind == FileKind::Regular
            && !lends_rights
            && permission::check(lookup.user, &file, Want::READ | Want::WRITE).is_ok();
        ensure!(is_harmless || permission::acts_as_owner(lookup.user, &file), EPERM);
        create_at(task, &at, Create::Link(&*source.host().ok_or(Errno::EPERM)?.stream()?))?;
        ownership::set_linked(&file, true);
        Ok(())
    })
}

/// Checks that the task may take `file` out of its directory.
pub(super) fn check_removal(task: &Task, at: &Name<'_>, file: &Location) -> Result<()> {
    permission::check_at(task, &task.credentials, &at.directory, Want::WRITE | Want::SEARCH)?;
    permission::check_sticky(task, &at.directory, file)
}

pub(super) fn note_removal(file: &Location) {
    if let Some(node) = file.host().filter(|node| node.seen.links <= 1 || file.is_directory()) {
        ownership::set_linked(&node.seen, false);
    }
}

/// For a call that would change the name.
pub(super) fn existing_file(task: &Task, at: &Name<'_>) -> Result<Location> {
    at.file(task)?.ok_or_else(|| match at.directory.mount().is_writable() {
        true => denial::missing(&at.directory, at.name, Denial::Hidden),
        false => Errno::EROFS,
    })
}

/// Has the host check and unlink in one call, and gives whether it did. If not, the libOS decides, and chooses the error.
fn unlink_in_view(task: &Task, at: &Name<'_>) -> bool {
    let directory = at.directory.host().filter(|node| node.regime == Regime::Viewed).and_then(HostNode::held);
    let is_mount = at.directory.point().is_some_and(|point| point.child(at.name).is_some());
    let is_up_to_host = permission::host_checks_suffice(&task.credentials) && !ownership::must_record(task, 0);
    match directory {
        Some(directory) if is_up_to_host && !is_mount && !at.wants_directory => {
            host::change(directory, &Change::Unlink(at.name.into())).is_ok()
        }
        _ => false,
    }
}

/// unlink(2), or rmdir(2).
pub fn remove(lookup: &Lookup<'_>, is_directory: bool) -> Result<()> {
    let (task, at) = (lookup.task, lookup.name()?);
    match at.name {
        _ if at.is_plain() => {}
        _ if !is_directory => return Err(Errno::EISDIR),
        b"." => return Err(Errno::EINVAL),
        b".." => return Err(Errno::ENOTEMPTY),
        _ => return Err(Errno::EBUSY),
    }
    if !is_directory && unlink_in_view(task, &at) {
        return Ok(());
    }
    permission::changing(&at.directory, at.name, || {
        let file = existing_file(task, &at)?;
        if at.wants_directory && !is_directory {
            return Err(if file.is_directory() { Errno::EISDIR } else { Errno::ENOTDIR });
        }
        check_removal(task, &at, &file)?;
        ensure!(file.is_directory() || !is_directory, ENOTDIR);
        ensure!(is_directory || !file.is_directory(), EISDIR);
        ensure!(file.point().is_none(), EBUSY);
        ensure!(at.directory.host().is_some(), EPERM);
        let change =
            if is_directory { Change::RemoveDirectory(at.name.into()) } else { Change::Unlink(at.name.into()) };
        in_directory(task, &at.directory, at.name, |_, directory| host::change(directory, &change))?;
        note_removal(&file);
        Ok(())
    })
}
