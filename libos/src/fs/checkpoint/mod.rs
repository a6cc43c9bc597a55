//! Files of the tree, in a checkpoint. They are stored by their paths in the sandbox, so a mount may move on the host.

mod contents;
mod open;
mod owners;
mod private;

pub use contents::{open_to_read, restore_seals, restore_unnamed, save_locked, save_mapped, verify};
pub use open::{restore_open_file, save_open_file};
pub use owners::{Chowned, restore_owners};
pub use private::{restore_private_mounts, save_private_mounts};

use super::synthetic::SyntheticNode;
use super::tree::tree;
use super::{FsContext, Location, Lookup, PathOnly, mounts, path};
use crate::checkpoint::{Explain, Outcome, Problem, Restoring, Saving, refuse, shown};
use crate::errno::{Errno, Result};
use crate::file::{DirFd, File, OpenFlags};
use crate::guest::PATH_MAX;
use crate::task::Task;
use crate::{host, unique};
use alloc::sync::Arc;
use alloc::vec::Vec;
use alloc::{format, vec};
use pal_abi::launch::MountKind;
use pal_abi::{FileKind, Handle, Metadata, Query};
use stored::Place;

pub fn save_place(location: &Location, saving: &mut Saving<'_>) -> Outcome<Place> {
    let Some(node) = location.host() else {
        return Ok(Place::MadeUp(location.last_path().into(), location.kind() as u8));
    };
    let name = shown(location.last_path());
    match (location.absolute_path(), location.kind()) {
        (Ok(path), _) => Ok(Place::Path(path)),
        (Err(Errno::ENOENT), FileKind::Directory) => Ok(Place::RemovedDirectory),
        (Err(Errno::ENOENT), FileKind::Regular) if node.host_metadata()?.links == 0 => {
            contents::save_unnamed(location, saving).about(name)
        }
        (Err(Errno::ENOENT), _) => match private::find_other_name(location) {
            Some(path) => Ok(Place::Path(path)),
            None => refuse!("{name} has lost its name, and can't be found again"),
        },
        (Err(errno), _) => Err(errno).about(name),
    }
}

/// The present path of a FIFO, unless it has none.
pub fn path_of(location: &Location) -> Option<Vec<u8>> {
    location.absolute_path().ok()
}

/// The same for a file of which there is only a handle.
pub fn path_of_handle(file: &Handle) -> Option<Vec<u8>> {
    let mut rest = vec![0; PATH_MAX];
    let paths = mounts().filter_map(|mount| {
        let len = host::query(file, Query::PathFrom(mount.root?, rest.as_mut_slice().into())).ok()?;
        Some(path::join(&mount.path, rest.get(..len as usize)?))
    });
    paths.last()
}

fn locate_path(task: &Task, path: &[u8], follow: bool) -> Result<Location> {
    Lookup { follow, ..Lookup::new(task, DirFd::Cwd, path) }.target()?.location().ok_or(Errno::ENOENT)?.pinned()
}

pub fn open_path(task: &Task, path: &[u8], flags: OpenFlags) -> Result<Arc<File>> {
    super::open(Lookup::new(task, DirFd::Cwd, path), flags, 0o600)
}

fn missing(path: &[u8], errno: Errno) -> Problem {
    let advice = match errno {
        Errno::ENOENT => "; mount it with --ro, --rw or --manifest",
        Errno::EROFS => "; mount it with --rw or --manifest",
        _ => "",
    };
    Problem(format!("{}: {}{advice}", shown(path), errno.describe()))
}

pub fn locate(restoring: &Restoring<'_>, place: &Place) -> Outcome<Location> {
    match place {
        Place::Path(path) => locate_path(restoring.task, path, false).map_err(|errno| missing(path, errno)),
        Place::MadeUp(path, kind) => locate_made_up(path, *kind),
        Place::Unnamed(id) => {
            restoring.kit.unnamed.get(id).and_then(|file| file.location().cloned()).ok_or_else(Problem::malformed)
        }
        Place::RemovedDirectory => Ok(make_and_remove(restoring.task, FileKind::Directory)?),
    }
}

/// Nothing is looked up, since the process that a file of `/proc` is about can't answer yet.
fn locate_made_up(path: &[u8], kind: u8) -> Outcome<Location> {
    let point = tree().deepest(path).0;
    let kinds = [FileKind::Directory, FileKind::Regular, FileKind::Symlink, FileKind::CharDevice];
    let kind = kinds.into_iter().find(|known| *known as u8 == kind).filter(|_| path.len() < PATH_MAX);
    let (kind, rest) = kind.zip(path.get(point.path.len()..)).ok_or_else(Problem::malformed)?;
    let (mut location, mut names) = (point.location()?.clone(), path::names(rest).peekable());
    while let Some(name) = names.next() {
        let (path, kind) = (location.path_of(name), if names.peek().is_some() { FileKind::Directory } else { kind });
        let node = SyntheticNode::restored(&location, kind, &path);
        location = location.fixed_child(path, node);
    }
    Ok(location)
}

/// A directory or FIFO that has no name.
pub fn make_and_remove(task: &Task, kind: FileKind) -> Result<Location> {
    let mount = mounts().find(|mount| matches!(mount.kind, MountKind::Private { .. })).ok_or(Errno::ENOSPC)?;
    let path = path::join(&mount.path, format!("#{}", unique::number()).as_bytes());
    let (lookup, is_directory) = (Lookup::new(task, DirFd::Cwd, &path), kind == FileKind::Directory);
    if is_directory { super::make_directory(&lookup, 0o755) } else { super::make_node(&lookup, kind, 0o600) }?;
    let location = locate_path(task, &path, false)?;
    super::remove(&lookup, is_directory).map(|()| location)
}

pub fn open_location(task: &Task, location: &Location, flags: OpenFlags) -> Result<Arc<File>> {
    if flags.contains(OpenFlags::O_PATH) {
        return Ok(File::new(PathOnly, flags, Some(location.clone())));
    }
    location.node().open(task, location, flags)
}

pub fn open_place(restoring: &Restoring<'_>, place: &Place, mut flags: OpenFlags) -> Outcome<Arc<File>> {
    if flags.contains(OpenFlags::__O_TMPFILE) {
        flags -= OpenFlags::__O_TMPFILE | OpenFlags::O_DIRECTORY;
    }
    flags -= OpenFlags::O_CREAT | OpenFlags::O_TRUNC;
    match place {
        Place::Path(path) => open_path(restoring.task, path, flags).map_err(|errno| missing(path, errno)),
        _ => Ok(open_location(restoring.task, &locate(restoring, place)?, flags)?),
    }
}

/// Takes the name of a Unix socket again, whether or not its file is still there. Gives what `create_socket` does.
pub fn hold_socket(task: &Task, path: &[u8]) -> Outcome<(Metadata, Handle)> {
    let held = match locate_path(task, path, false) {
        Ok(file) if file.kind() == FileKind::Socket => file.metadata(task).and_then(|metadata| {
            Ok((metadata, host::open(&pal_abi::Uri::Same(&*file.host().ok_or(Errno::EPERM)?.stream()?))?))
        }),
        _ => super::create_socket(task, path),
    };
    held.map_err(|errno| missing(path, errno))
}

pub fn save_context(context: &FsContext, saving: &mut Saving<'_>) -> Outcome<stored::Directories> {
    let (current, root) = (save_place(&context.cwd(), saving)?, save_place(&context.root(), saving)?);
    Ok(stored::Directories { current, root, umask: context.umask() })
}

pub fn restore_context(restoring: &Restoring<'_>, record: &stored::Directories) -> Outcome<Arc<FsContext>> {
    let directory = |place| match locate(restoring, place)? {
        location if location.is_directory() => Ok(location),
        other => refuse!("{} is no longer a directory", shown(other.last_path())),
    };
    let current = directory(&record.current).about("its working directory")?;
    let root = match &record.root {
        Place::Path(path) | Place::MadeUp(path, _) if path == b"/" => tree().root().location()?.clone(),
        place => directory(place)?,
    };
    Ok(Arc::new(FsContext::from_parts(current, root, record.umask & 0o777)))
}
