//! The PAL's calls on files, as a vault answers them.

mod attributes;
mod transfer;

pub use attributes::{change, query, query_place};
pub use transfer::{flush, map, read, set_length, write};

use super::files::{self, Portable, State};
use super::turn::Turn;
use alloc::vec::Vec;
use pal_abi::*;
use vault::New;

/// Of a vault that is mounted read-only: `ReadOnly`.
fn changeable(file: &Portable) -> Result<&Portable> {
    if file.mounted()?.site.is_writable { Ok(file) } else { Err(Error::ReadOnly) }
}

fn path_of(base: &Portable, path: &[u8]) -> Vec<u8> {
    [&base.path[..], if base.path.is_empty() || path.is_empty() { b"" } else { b"/" }, path].concat()
}

fn walk(turn: &mut Turn<'_>, base: u64, path: &[u8]) -> vault::Result<u64> {
    let mut names = path.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
    names.try_fold(base, |directory, name| turn.vault.lookup(directory, name))
}

/// The directory of the last name in `path`, and that name.
fn walk_to_last<'a>(turn: &mut Turn<'_>, base: u64, path: &'a [u8]) -> vault::Result<(u64, &'a [u8])> {
    let (above, name) = path.split_at(path.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1));
    Ok((walk(turn, base, above)?, name))
}

pub fn duplicate(handle: &Handle) -> Result<Opened> {
    Ok(Opened { stream: files::handle_of(files::find(handle)?), peer: Handle::NONE })
}

/// A stream of the host's that is ready when a file is, which is always.
pub fn readiness_of(handle: &Handle) -> Result<&'static Handle> {
    Ok(files::find(handle)?.file.mounted()?.ledger.file())
}

pub fn open(request: &FileOpen<'_>) -> Result<Opened> {
    let (base, path) = (files::find(request.place.base)?, &*request.place.path);
    let (base, mounted) = (&base.file, base.file.mounted()?);
    let changes =
        request.flags.contains(OpenFlags::TRUNCATE) || matches!(request.access, Access::Write | Access::ReadWrite);
    if changes || !matches!(request.create, Create::No) {
        changeable(base)?;
    }
    let linked = if let Create::Link(file) = request.create { Some(files::find(file)?) } else { None };
    let new = match (request.create, &linked) {
        (_, Some(linked)) if linked.file.vault != base.vault => return Err(Error::CrossMount),
        (_, Some(linked)) => New::Link(linked.file.inode),
        (Create::Directory(permissions), _) => New::Directory(permissions),
        (Create::Socket(permissions), _) => New::Socket(permissions),
        (Create::Symlink(ref text), _) => return make(base, path, New::Symlink(text), false),
        (Create::Fifo(permissions), _) => New::Fifo(permissions),
        _ => {
            let (path, open) = (|| path_of(base, path), |turn: &mut Turn<'_>| open_file(turn, base, request));
            let only_locates = request.access == Access::Locate && matches!(request.create, Create::No);
            let file = if only_locates { mounted.glance(path, open) } else { mounted.turn(path, open) }?;
            return Ok(Opened { stream: file.into_handle(), peer: Handle::NONE });
        }
    };
    make(base, path, new, linked.is_some_and(|linked| linked.file.is_linkable))
}

fn make(base: &Portable, path: &[u8], new: New<'_>, is_linkable: bool) -> Result<Opened> {
    base.turn(|turn| {
        if matches!(new, New::Link(file) if !is_linkable && turn.vault.inode(file)?.links == 0) {
            return Err(Error::NotFound.into());
        }
        let (directory, name) = walk_to_last(turn, base.inode, path)?;
        turn.vault.make(directory, name, new).map(|_| Opened::default())
    })
}

fn open_file(turn: &mut Turn<'_>, base: &Portable, request: &FileOpen<'_>) -> vault::Result<Portable> {
    let (path, is_exclusive) = (&*request.place.path, request.flags.contains(OpenFlags::EXCLUSIVE));
    let inode = match (walk(turn, base.inode, path), request.create) {
        (Ok(directory), Create::Unnamed(permissions)) => turn.vault.make_nameless(directory, permissions)?,
        (Ok(_), Create::File(_)) if is_exclusive => return Err(Error::Exists.into()),
        (Err(vault::Error::Plain(Error::NotFound)), Create::File(permissions)) => {
            let (directory, name) = walk_to_last(turn, base.inode, path)?;
            turn.vault.make(directory, name, New::File(permissions))?
        }
        (found, _) => found?,
    };
    let found = attributes::inode_or_removed(turn, inode, base.kind)?;
    let is_linkable =
        matches!(request.create, Create::Unnamed(_)) && !is_exclusive || path.is_empty() && base.is_linkable;
    let file = Portable {
        access: request.access,
        is_synchronous: request.flags.intersects(OpenFlags::SYNC_DATA | OpenFlags::SYNC_FILE),
        is_linkable,
        state: State { mode: request.mode, ..State::default() },
        ..Portable::located(base.vault, inode, found.kind, path_of(base, path))
    };
    match found.kind {
        FileKind::Directory if file.can_write() => return Err(Error::IsDirectory.into()),
        FileKind::Directory => {}
        _ if request.flags.contains(OpenFlags::DIRECTORY) => return Err(Error::NotDirectory.into()),
        _ if file.access == Access::Locate => {}
        FileKind::Regular if request.flags.contains(OpenFlags::TRUNCATE) => transfer::resize(turn, inode, 0)?,
        FileKind::Regular => _ = turn.vault.inode(inode)?,
        FileKind::Symlink => return Err(Error::Symlink.into()),
        _ => return Err(Error::NothingThere.into()),
    }
    if file.holds_its_file() {
        turn.hold(inode)?;
    }
    Ok(file)
}
