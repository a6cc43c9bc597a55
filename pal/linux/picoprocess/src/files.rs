//! Files. In namespaces the common operations are one host call, and without them the monitor does all that name a path.

use crate::handle::{self, Kind};
use crate::sandbox::{self, in_namespaces};
use crate::{interruptible, monitor};
use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use linux_common::files::{self as host, NewFile, Opening};
use linux_common::protocol::{Node, Request};
use linux_common::sys::{Errno, Fd, Owned, PREEMPTED};
use linux_common::{arguments, syscall};
use linux_raw_sys::errno::EFAULT;
use linux_raw_sys::general::*;
use pal_abi::*;

/// Lends `work` the path with a NUL after it.
#[inline(always)]
fn terminated<T>(path: &[u8], work: impl FnOnce(&CStr) -> Result<T>) -> Result<T> {
    let mut buffer = [MaybeUninit::<u8>::uninit(); PATH_MAX as usize];
    buffer.get_mut(path.len()).ok_or(Error::NameTooLong)?.write(0);
    // SAFETY: the path fits before the NUL, and the ABI allows it no NUL of its own.
    work(unsafe {
        buffer.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(path.as_ptr(), path.len());
        CStr::from_bytes_with_nul_unchecked(core::slice::from_raw_parts(buffer.as_ptr().cast(), path.len() + 1))
    })
}

/// The base's descriptor, and whether a last symbolic link is followed.
#[inline(always)]
fn resolution(place: &Place<'_>) -> Result<(Fd, bool)> {
    if place.resolve != Resolve::Plain {
        sandbox::require(Capabilities::GUEST_VIEW)?;
    }
    Ok((handle::fd(place.base)?, place.resolve == Resolve::ViewFollow))
}

#[inline(always)]
pub fn open(request: &FileOpen<'_>) -> Result<Handle> {
    let place = &request.place;
    let new = match request.create {
        Create::No => NewFile::No,
        Create::File(permissions) => NewFile::Named(permissions),
        Create::Unnamed(permissions) => NewFile::Unnamed(permissions),
        Create::Directory(permissions) => return make(place, Node::Directory(permissions), None),
        Create::Fifo(permissions) => return make(place, Node::Fifo(permissions), None),
        Create::Socket(permissions) => return make(place, Node::Socket(permissions), None),
        Create::Symlink(ref text) => return make(place, Node::Symlink(text), None),
        Create::Link(file) => return make(place, Node::Link, Some(handle::fd(file)?)),
    };
    let file = open_place(place, Opening { access: request.access, mode: request.mode, flags: request.flags, new })?;
    let is_cursorless =
        sandbox::require(Capabilities::CURSORS).is_err() && metadata_of(file.0)?.kind == FileKind::Regular;
    Ok(handle::owning(if is_cursorless { Kind::CursorlessFile } else { Kind::Stream }, file, 0))
}

#[inline(always)]
fn open_place(place: &Place<'_>, how: Opening) -> Result<Owned> {
    let (base, follow) = resolution(place)?;
    if !in_namespaces() {
        return open_by_monitor(place, how);
    }
    let path = match &*place.path {
        [] if !is_about_directory(base, &how) => return open_by_monitor(place, how),
        [] => b".",
        path => path,
    };
    terminated(
        path,
        #[inline(always)]
        |path| {
            let (flags, permissions) = how.host_flags();
            let arguments = arguments![base, path.as_ptr(), flags | if follow { 0 } else { O_NOFOLLOW }, permissions];
            // SAFETY: the kernel only reads.
            let attempt = |interruptible| unsafe { interruptible::call(interruptible, __NR_openat, arguments) };
            let fd = match attempt(true) {
                Err(Errno(PREEMPTED)) if waits_for_peer(place, &how) => return Err(Error::Interrupted),
                Err(Errno(PREEMPTED)) => attempt(false),
                result => result,
            };
            Ok(Owned(fd? as Fd))
        },
    )
}

/// A directory can be opened again as `.`, and any other file only by the monitor.
fn is_about_directory(base: Fd, how: &Opening) -> bool {
    how.flags.contains(OpenFlags::DIRECTORY) || metadata_of(base).is_ok_and(|file| file.kind == FileKind::Directory)
}

#[inline(never)]
fn open_by_monitor(place: &Place<'_>, how: Opening) -> Result<Owned> {
    let pending = monitor::send(&Request::Open(&place.path, how), &[handle::fd(place.base)?], &[])?;
    match pending.wait(true, &mut []).map_err(Error::from) {
        Err(Error::Preempted | Error::Interrupted) if waits_for_peer(place, &how) => Err(Error::Interrupted),
        Err(Error::Preempted | Error::Interrupted) => pending.wait(false, &mut [])?.take_fd(),
        reply => reply?.take_fd(),
    }
}

#[cold]
fn waits_for_peer(place: &Place<'_>, how: &Opening) -> bool {
    matches!(how.access, Access::Read | Access::Write)
        && !how.mode.contains(StreamMode::NONBLOCKING)
        && !how.flags.intersects(OpenFlags::DIRECTORY | OpenFlags::EXCLUSIVE)
        && metadata(place).is_ok_and(|file| file.kind == FileKind::Fifo)
}

/// The monitor takes one name, so the directory that holds it is opened first.
#[inline(never)]
fn make(place: &Place<'_>, node: Node<'_>, file: Option<Fd>) -> Result<Handle> {
    let (base, _) = resolution(place)?;
    let (parent, name) = host::split_last(&place.path);
    let how =
        Opening { access: Access::Locate, mode: StreamMode::empty(), flags: OpenFlags::DIRECTORY, new: NewFile::No };
    let parent = (!parent.is_empty()).then(|| open_place(&Place { path: parent.into(), ..*place }, how)).transpose()?;
    if name.is_empty() {
        return Err(Error::Exists);
    }
    let directory = parent.as_ref().map_or(base, |parent| parent.0);
    match file {
        Some(file) => monitor::call(&Request::Make(name, node), &[directory, file]),
        None => monitor::call(&Request::Make(name, node), &[directory]),
    }?;
    Ok(Handle::NONE)
}

/// A user namespace maps the sandbox's user alone, and reports every other as the same stand-in.
#[inline(always)]
fn with_known_owner(mut file: Metadata) -> Metadata {
    let boot = &sandbox::get().boot;
    if boot.hides_owners != 0 {
        file.user = if file.user == boot.user { file.user } else { UNKNOWN_ID };
        file.group = if file.group == boot.group { file.group } else { UNKNOWN_ID };
    }
    file
}

#[inline(always)]
pub fn metadata(place: &Place<'_>) -> Result<Metadata> {
    let (base, follow) = resolution(place)?;
    if place.path.is_empty() {
        return metadata_of(base);
    }
    if !in_namespaces() {
        return monitor::ask(&Request::Metadata(&place.path), &[base]);
    }
    let flags = if follow { 0 } else { AT_SYMLINK_NOFOLLOW };
    terminated(
        &place.path,
        #[inline(always)]
        |path| Ok(with_known_owner(host::metadata(base, Some(path), flags)?)),
    )
}

pub fn metadata_of(file: Fd) -> Result<Metadata> {
    static NEEDS_PATH: AtomicBool = AtomicBool::new(false);
    if !NEEDS_PATH.load(Relaxed) {
        match host::metadata(file, None, AT_EMPTY_PATH) {
            Err(Errno(EFAULT)) => NEEDS_PATH.store(true, Relaxed),
            result => return Ok(with_known_owner(result?)),
        }
    }
    if in_namespaces() {
        Ok(with_known_owner(host::metadata(file, Some(c""), AT_EMPTY_PATH)?))
    } else {
        monitor::ask(&Request::Metadata(b""), &[file])
    }
}

pub fn link_target(place: &Place<'_>, text: &mut [u8]) -> Result<usize> {
    let (base, _) = resolution(place)?;
    if !in_namespaces() {
        return Ok(monitor::fetch(&Request::LinkTarget(&place.path), &[base], text)?.len.min(text.len()));
    }
    terminated(&place.path, |path| Ok(host::link_target(base, path, text)?))
}

pub fn remove(directory: Fd, name: &[u8], is_directory: bool) -> Result<()> {
    if !in_namespaces() {
        monitor::call(&Request::Remove(name, is_directory), &[directory])?;
        return Ok(());
    }
    terminated(name, |name| Ok(host::remove(directory, name, is_directory)?))
}

pub fn seek(stream: &Handle, whence: Whence, offset: i64) -> Result<u64> {
    let whence = match whence {
        Whence::Start => SEEK_SET,
        Whence::Current => SEEK_CUR,
        Whence::End => SEEK_END,
        Whence::Data => SEEK_DATA,
        Whence::Hole => SEEK_HOLE,
    };
    let fd = handle::fd(stream)?;
    // SAFETY: no memory is involved.
    Ok(unsafe { syscall!(__NR_lseek, fd, offset, whence) }? as u64)
}

pub fn set_length(file: Fd, len: u64) -> Result<()> {
    // SAFETY: no memory is involved.
    unsafe { syscall!(__NR_ftruncate, file, len) }?;
    Ok(())
}

pub fn resize(file: Fd, change: &Resize) -> Result<()> {
    match *change {
        Resize::To(len) => set_length(file, len),
        _ => {
            let pending = monitor::send(&Request::Resize(*change), &[file], &[])?;
            Ok(pending.wait(false, &mut []).and_then(|_| pending.wait_for_hang_up())?)
        }
    }
}

pub fn flush(file: Fd, depth: Flush) -> Result<()> {
    Ok(match depth {
        // SAFETY: no memory is involved.
        Flush::Data => unsafe { syscall!(__NR_fdatasync, file) }.map(drop),
        // SAFETY: no memory is involved.
        Flush::File => unsafe { syscall!(__NR_fsync, file) }.map(drop),
        Flush::FileSystem => monitor::call(&Request::FlushFileSystem, &[file]).map(drop),
    }?)
}
