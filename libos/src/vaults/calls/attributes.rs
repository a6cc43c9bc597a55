//! Asking about a vault's files, and changing them and their names.

use super::{Portable, Turn, changeable, files, path_of, walk};
use crate::host::{self, bare};
use alloc::vec::Vec;
use pal_abi::*;

/// Linux hands out numbers for file systems without a device from the bottom.
const FIRST_DEVICE: u64 = 0xf_8000;
/// What `statfs` shows: "GVLT".
const FORMAT: u64 = 0x4756_4c54;
const TRANSFER_SIZE: u32 = 64 << 10;

/// A file that has been freed is only still located, by a handle that knows its kind.
pub(super) fn inode_or_removed(turn: &mut Turn<'_>, number: u64, kind: FileKind) -> vault::Result<Metadata> {
    let (inode, kind) = match turn.vault.inode(number) {
        Err(vault::Error::Plain(Error::NotFound)) => (vault::Inode::default(), kind),
        found => found.map(|inode| (inode, inode.kind()))?,
    };
    let [accessed, modified, changed, born] = inode.times();
    Ok(Metadata {
        inode: number,
        kind,
        permissions: inode.permissions,
        links: inode.links,
        user: host::start().host_user,
        group: host::start().host_group,
        size: if kind == FileKind::Directory { vault::BLOCK as u64 } else { inode.size },
        blocks: inode.stored / 512,
        block_size: TRANSFER_SIZE,
        accessed,
        modified,
        changed,
        born,
        ..Metadata::default()
    })
}

/// Gives the length, and only that for an empty buffer.
fn give(bytes: &[u8], buffer: &mut [u8]) -> Result<u64> {
    if !buffer.is_empty() {
        buffer.get_mut(..bytes.len()).ok_or(Error::BufferTooSmall)?.copy_from_slice(bytes);
    }
    Ok(bytes.len() as u64)
}

fn query_at(base: &Portable, path: &[u8], mut question: Query<'_>) -> Result<u64> {
    let answer = |turn: &mut Turn<'_>| {
        let inode = walk(turn, base.inode, path)?;
        Ok(match &mut question {
            Query::Metadata(file) => {
                **file =
                    Metadata { device: FIRST_DEVICE + base.vault as u64, ..inode_or_removed(turn, inode, base.kind)? };
                0
            }
            Query::LinkTarget(buffer) => {
                let text = turn.vault.link_text(inode)?;
                give(&text[..text.len().min(buffer.len())], buffer)?
            }
            Query::Xattr(name, buffer) => give(&turn.vault.xattr(inode, name)?, buffer)?,
            Query::XattrNames(buffer) => {
                let names = turn.vault.xattr_names(inode)?.into_iter().flat_map(|name| name.into_iter().chain([0]));
                give(&names.collect::<Vec<_>>(), buffer)?
            }
            Query::FileSystem(storage) => {
                bare().stream_attr_query_by_handle(&turn.vault.disk().file, Query::FileSystem(storage))?;
                let spare = turn.vault.spare_bytes()?.checked_div(storage.block_size).unwrap_or(0);
                let [free_blocks, available_blocks] =
                    [storage.free_blocks, storage.available_blocks].map(|free| free.saturating_add(spare));
                let (files, free_files, name_limit) = (0, 0, 255);
                **storage = FileSystemInfo {
                    format: FORMAT,
                    free_blocks,
                    available_blocks,
                    files,
                    free_files,
                    name_limit,
                    ..**storage
                };
                0
            }
            _ => return Err(Error::Unsupported.into()),
        })
    };
    base.mounted()?.glance(|| path_of(base, path), answer)
}

pub fn query_place(place: &Place<'_>, question: Query<'_>) -> Result<u64> {
    query_at(&files::find(place.base)?.file, &place.path, question)
}

pub fn query(handle: &Handle, question: Query<'_>) -> Result<u64> {
    let open = files::find(handle).map_err(|_| Error::NotFound)?;
    match question {
        Query::Mode(access, mode) => {
            (*access, *mode) = (open.file.access, open.state.lock().mode);
            Ok(0)
        }
        Query::PathFrom(top, mut buffer) => {
            let top = files::find(top).ok().filter(|top| top.file.vault == open.file.vault).ok_or(Error::NotFound)?;
            give(&open.file.turn(|turn| turn.vault.path_from(top.file.inode, open.file.inode))?, &mut buffer)
        }
        Query::Terminal(_) | Query::WindowSize(_) => Err(Error::NotTerminal),
        Query::Seals => Err(Error::Invalid),
        question => query_at(&open.file, b"", question),
    }
}

pub fn change(handle: &Handle, change: &Change<'_>) -> Result<u64> {
    let open = files::find(handle)?;
    let (file, inode) = (&open.file, open.file.inode);
    let remove = |name: &[u8], is_directory| {
        changeable(file)?
            .turn(|turn| turn.vault.remove(inode, name, is_directory).map(|gone| turn.free_unless_open(gone)))
    };
    match *change {
        Change::Unlink(name) => remove(&name, false),
        Change::RemoveDirectory(name) => remove(&name, true),
        Change::Rename(Rename { name, to, new_name, existing }) => {
            let to = files::find(to).ok().filter(|to| to.file.vault == file.vault).ok_or(Error::CrossMount)?;
            changeable(file)?.turn(|turn| {
                let gone = turn.vault.rename((inode, &name), (to.file.inode, &new_name), existing)?;
                turn.free_unless_open(gone);
                Ok(())
            })
        }
        Change::Permissions(permissions) => {
            changeable(file)?.turn(|turn| turn.vault.set_permissions(inode, permissions))
        }
        Change::Times(accessed, modified) => changeable(file)?
            .turn(|turn| turn.write_back(inode).and_then(|()| turn.vault.set_times(inode, accessed, modified))),
        Change::SetXattr(name, value, existing) => {
            changeable(file)?.turn(|turn| turn.vault.set_xattr(inode, &name, Some(&value), existing))
        }
        Change::RemoveXattr(name) => {
            changeable(file)?.turn(|turn| turn.vault.set_xattr(inode, &name, None, Existing::Require))
        }
        Change::Mode(mode) => {
            open.state.lock().mode = mode;
            Ok(())
        }
        Change::Cursor(whence, offset) => return super::transfer::seek(&open, whence, offset),
        Change::Seals(_) => Err(Error::Invalid),
        _ => Err(Error::Unsupported),
    }
    .map(|()| 0)
}
