//! Opening files, and making regular ones.

use super::host_file::{self, request_for};
use super::host_node::{HostNode, Regime, itself, metadata_of_stream};
use super::lookup::Found;
use super::permission::{self, Want};
use super::{Location, Lookup, Purpose, Target, Unexamined, names, ownership, survey};
use crate::errno::{Errno, Result, ensure};
use crate::file::{DirFd, File, FileOps, OpenFlags};
use crate::task::Task;
use crate::{host, io};
use alloc::sync::Arc;
use pal_abi::launch::PathUse;
use pal_abi::{Create, FileKind, FileOpen, Metadata, Place, Uri};

/// A file opened with `O_PATH`.
pub struct PathOnly;

impl FileOps for PathOnly {
    fn metadata(&self, task: &Task, file: &File) -> Result<Metadata> {
        super::metadata_of(task, file)
    }
}

/// open(2). `mode` is for a new file, and the umask hasn't been taken from it yet.
pub fn open(mut lookup: Lookup<'_>, flags: OpenFlags, mode: u32) -> Result<Arc<File>> {
    let task = lookup.task;
    let (creates, is_exclusive) =
        (flags.contains(OpenFlags::O_CREAT), flags.contains(OpenFlags::O_CREAT | OpenFlags::O_EXCL));
    lookup.follow = !flags.contains(OpenFlags::O_NOFOLLOW) && !is_exclusive;
    lookup.purpose = match () {
        () if creates => Purpose::Create,
        () if wanted(flags).contains(Want::WRITE) => Purpose::Change,
        () => Purpose::Use,
    };
    if flags.intersects(OpenFlags::O_PATH | OpenFlags::__O_TMPFILE) {
        let target = lookup.target()?;
        return if flags.contains(OpenFlags::O_PATH) {
            open_path(task, target, flags)
        } else {
            open_unnamed(task, &target, flags, mode)
        };
    }
    loop {
        let found = lookup.run(|place, directory| open_in_view(task, place, directory, flags, mode));
        match found? {
            Found::Done(file) => return Ok(file),
            Found::Target(_) if is_exclusive => return Err(Errno::EEXIST),
            Found::Target(target) => return open_existing(task, &target, flags),
            Found::Missing(directory, name) => match create(task, &directory, &name, flags | OpenFlags::O_EXCL, mode) {
                // Somebody else made it just now.
                Err(Errno::EEXIST) if !is_exclusive => task.check_interrupt()?,
                outcome => return outcome,
            },
        }
    }
}

/// Opens a program to be loaded. An empty path means `base` itself.
pub fn open_executable(task: &Task, base: DirFd, path: &[u8], follow: bool) -> Result<Arc<File>> {
    let target = Lookup { follow, may_be_empty: true, ..Lookup::new(task, base, path) }.target()?;
    let metadata = target.metadata(task)?;
    ensure!(metadata.kind != FileKind::Symlink, ELOOP);
    ensure!(metadata.kind == FileKind::Regular, EACCES);
    ensure!(!target.location().is_some_and(is_no_exec), EACCES);
    permission::check(&task.credentials, &metadata, Want::EXECUTE)?;
    survey::note(task, PathUse::Run, base, path);
    open_unchecked(task, &target, OpenFlags::O_LARGEFILE)
}

fn is_no_exec(program: &Location) -> bool {
    host::config().container.iter().flat_map(|container| &container.no_exec).any(|path| *path == program.mount().path)
}

fn wanted(flags: OpenFlags) -> Want {
    let mut want = Want::empty();
    want.set(Want::READ, !flags.contains(OpenFlags::O_WRONLY) || flags.contains(OpenFlags::O_RDWR));
    want.set(Want::WRITE, flags.intersects(OpenFlags::O_WRONLY | OpenFlags::O_RDWR | OpenFlags::O_TRUNC));
    want
}

/// Has the host find, check and open the file in one call.
fn open_in_view(
    task: &Task,
    place: Place<'_>,
    directory: &Location,
    flags: OpenFlags,
    mode: u32,
) -> Result<Option<Arc<File>>> {
    let mut request = request_for(place, flags);
    if flags.contains(OpenFlags::O_CREAT) {
        // The host doesn't say whether the file is new.
        if ownership::must_record(task, mode) {
            return Ok(None);
        }
        request.create = Create::File(names::permissions_for(task, mode));
    }
    if flags.contains(OpenFlags::O_NOATIME) || flags.contains(OpenFlags::O_TRUNC) && ownership::in_use() {
        return Ok(None);
    }
    let handle = task.wait_in_host(|| host::pal().stream_open(&Uri::File(request)))?.stream;
    Ok(Some(File::unexamined(Unexamined { stream: handle.into(), path: directory.path_of(&place.path) }, flags)))
}

fn open_path(task: &Task, target: Target, flags: OpenFlags) -> Result<Arc<File>> {
    let is_directory = target.location().is_some_and(Location::is_directory);
    ensure!(is_directory || !flags.contains(OpenFlags::O_DIRECTORY), ENOTDIR);
    let location = match target {
        Target::Location(location) => location.pinned()?,
        Target::File(file) => {
            let handle = super::host_node::locate(itself(file.ops().host_stream()?.ok_or(Errno::ENXIO)?))?;
            Location::nowhere(Target::File(file).describe(task), HostNode::from_handle(handle, Regime::Walked)?)
        }
    };
    Ok(File::new(PathOnly, flags, Some(location)))
}

pub(super) fn open_existing(task: &Task, target: &Target, flags: OpenFlags) -> Result<Arc<File>> {
    let Some(location) = target.location() else {
        ensure!(!flags.contains(OpenFlags::O_DIRECTORY), ENOTDIR);
        return open_unchecked(task, target, flags);
    };
    let (kind, want) = (location.kind(), wanted(flags));
    if kind == FileKind::Directory {
        ensure!(!want.contains(Want::WRITE) && !flags.contains(OpenFlags::O_CREAT), EISDIR);
    } else {
        ensure!(!flags.contains(OpenFlags::O_DIRECTORY), ENOTDIR);
        ensure!(kind != FileKind::Symlink, ELOOP);
    }
    let open = || {
        permission::check_at(task, &task.credentials, location, want)?;
        if flags.contains(OpenFlags::O_NOATIME) {
            ensure!(permission::acts_as_owner(&task.credentials, &location.metadata(task)?), EPERM);
        }
        location.node().open(task, location, flags)
    };
    if kind == FileKind::Regular && want.contains(Want::WRITE) {
        permission::changing(location, b"", open)
    } else {
        open()
    }
}

fn open_unchecked(task: &Task, target: &Target, flags: OpenFlags) -> Result<Arc<File>> {
    match target.placed() {
        Ok(location) => location.node().open(task, location, flags),
        Err(file) => open_behind(file, flags).or_else(|_| io::reopen(task, file, flags)),
    }
}

/// Opens anew the regular file behind one of the caller's streams. The host allows no access that the stream lacks.
fn open_behind(file: &File, flags: OpenFlags) -> Result<Arc<File>> {
    let stream = file.downcast::<io::Stream>().ok_or(Errno::ENXIO)?.host_stream()?.ok_or(Errno::ENXIO)?;
    let seen = metadata_of_stream(stream)?;
    ensure!(seen.kind == FileKind::Regular, ENXIO);
    let handle = host::open(&Uri::File(request_for(itself(stream), flags - OpenFlags::O_NOATIME)))?;
    let place = |stream| Location::nowhere(file.ops().describe(), HostNode::new(stream, seen, Regime::Walked));
    host_file::wrap(handle, seen.kind, flags, place)
}

/// `O_TMPFILE`.
fn open_unnamed(task: &Task, target: &Target, flags: OpenFlags, mode: u32) -> Result<Arc<File>> {
    let directory = target.location().filter(|location| location.is_directory()).ok_or(Errno::ENOTDIR)?;
    create(task, directory, b"", flags, mode)
}

/// Makes and opens a regular file, which has no name if `name` is empty.
pub(super) fn create(task: &Task, directory: &Location, name: &[u8], flags: OpenFlags, mode: u32) -> Result<Arc<File>> {
    let permissions = names::permissions_for(task, mode);
    let create = if name.is_empty() { Create::Unnamed(permissions) } else { Create::File(permissions) };
    let (handle, regime) = names::in_directory(task, directory, name, |node, base| {
        let mut request =
            FileOpen { create, ..request_for(node.place_from(base, name), flags - OpenFlags::O_DIRECTORY) };
        request.flags.set(pal_abi::OpenFlags::EXCLUSIVE, flags.contains(OpenFlags::O_EXCL));
        Ok((host::open(&Uri::File(request))?, node.regime))
    })?;
    let seen = metadata_of_stream(&handle)?;
    ownership::record_new(task, Some(directory), &seen, mode)?;
    let label = if name.is_empty() { &alloc::format!("#{}", seen.inode).into_bytes() } else { name };
    host_file::wrap(handle, seen.kind, flags, |stream| {
        directory.loose_relative(label, HostNode::new(stream, seen, regime))
    })
}
