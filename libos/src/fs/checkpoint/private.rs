//! What the private mounts hold, such as `/tmp`.

use super::Chowned;
use super::contents::open_node;
use crate::checkpoint::{Body, Explain, Outcome, Saving, refuse, shown};
use crate::errno::{Errno, Result};
use crate::file::{DirFd, OpenFlags};
use crate::fs::host_node::{HostNode, link_text_at};
use crate::fs::tree::tree;
use crate::fs::{self, Location, Lookup, Mount, listing, mounts, ownership, path};
use crate::guest::PATH_MAX;
use crate::host::{self, pal};
use crate::task::Task;
use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;
use pal_abi::launch::MountKind;
use pal_abi::{Existing, FileKind, NewTime, Query, Resize};
use stored::{Entry, EntryKind, NodeId};

/// Linux's limit on an extended attribute, and on the list of their names.
const MAX_ATTRIBUTE: usize = 64 << 10;

pub fn save_private_mounts(saving: &mut Saving<'_>, chowned: &mut Chowned) -> Outcome<Vec<Entry>> {
    let mut saver = Saver { saving, entries: Vec::new(), linked: BTreeMap::new(), buffer: vec![0; MAX_ATTRIBUTE] };
    for mount in mounts().filter(|mount| matches!(mount.kind, MountKind::Private { .. })) {
        walk(mount, |node, path| {
            let node = node.about(shown(path))?;
            chowned.cross_off(node);
            saver.visit(node, path)
        })?;
    }
    Ok(saver.entries)
}

/// Shows `visit` the root of `mount`, and in each directory the names that it gives for it.
pub(super) fn walk(
    mount: &'static Mount,
    mut visit: impl FnMut(Result<&HostNode>, &[u8]) -> Outcome<Vec<Vec<u8>>>,
) -> Outcome<()> {
    let root = mount.root_location()?.host().ok_or(Errno::EIO)?.pinned()?;
    // The guest chose the depth, so this doesn't recurse.
    let mut levels = vec![(visit(Ok(&root), &mount.path)?, root, mount.path.clone())];
    while let Some((names, directory, above)) = levels.last_mut() {
        let Some(name) = names.pop() else {
            levels.pop();
            continue;
        };
        let path = path::join(above, &name);
        if !is_the_policys(&path) {
            let node = directory.open_child(&name);
            let names = visit(node.as_ref().map_err(|errno| *errno), &path)?;
            levels.extend(node.map(|node| (names, node, path)));
        }
    }
    Ok(())
}

/// Searches a writable mount for a file that has lost the name by which it was opened, as after `sem_open`.
pub(super) fn find_other_name(file: &Location) -> Option<Vec<u8>> {
    let mut found = None;
    let _ = walk(Some(file.mount()).filter(|mount| mount.is_writable())?, |node, path| {
        let Some(node) = node.ok().filter(|_| found.is_none()) else { return Ok(Vec::new()) };
        found = ((node.seen.device, node.seen.inode) == file.identity()).then(|| path.to_vec());
        Ok((node.seen.kind == FileKind::Directory).then(|| names_in(node).ok()).flatten().unwrap_or_default())
    });
    found
}

pub(super) fn names_in(directory: &HostNode) -> Result<Vec<Vec<u8>>> {
    Ok(listing::read_all(&*open_node(directory)?)?.into_iter().map(|entry| entry.name).collect())
}

/// Whether a mount or a link of the policy's is at `path`.
fn is_the_policys(path: &[u8]) -> bool {
    let (point, is_exact) = tree().deepest(path);
    is_exact && (point.is_mount_root() || !point.location().is_ok_and(|location| location.is_directory()))
}

struct Saver<'a, 'b> {
    saving: &'a mut Saving<'b>,
    entries: Vec<Entry>,
    /// The first path of each file that has several.
    linked: BTreeMap<NodeId, Vec<u8>>,
    buffer: Vec<u8>,
}

impl Saver<'_, '_> {
    /// Adds an entry, and gives the names in it.
    fn visit(&mut self, node: &HostNode, path: &[u8]) -> Outcome<Vec<Vec<u8>>> {
        if path.len() >= PATH_MAX {
            refuse!("a path under {} is longer than {PATH_MAX} bytes", shown(&path[..64]));
        }
        self.add(node, path).about(shown(path))
    }

    fn add(&mut self, node: &HostNode, path: &[u8]) -> Result<Vec<Vec<u8>>> {
        let (file, mut names) = (ownership::as_seen_by_guest(node.seen), Vec::new());
        let has_other_names = file.links > 1 && file.kind != FileKind::Directory;
        let first =
            has_other_names.then(|| self.linked.entry((file.device, file.inode)).or_insert_with(|| path.into()));
        let kind = match (first.filter(|first| *first != path), file.kind) {
            (Some(first), _) => EntryKind::Link(first.clone()),
            (_, FileKind::Directory) => {
                names = names_in(node)?;
                EntryKind::Directory
            }
            (_, FileKind::Regular) => EntryKind::Regular(self.saving.writer.store_file(&*open_node(node)?, file.size)?),
            (_, FileKind::Symlink) => EntryKind::Symlink(link_text_at(&node.place())?),
            (_, FileKind::Fifo) => EntryKind::Fifo,
            (_, FileKind::Socket) => EntryKind::Socket,
            _ => return Err(Errno::ENODEV),
        };
        let has_attributes = matches!(kind, EntryKind::Directory | EntryKind::Regular(_));
        let attributes = if has_attributes { self.attributes(node)? } else { Vec::new() };
        let (accessed, modified) = (file.accessed.into(), file.modified.into());
        let (permissions, user, group) = (file.permissions, file.user, file.group);
        self.entries.push(Entry { path: path.into(), kind, permissions, user, group, accessed, modified, attributes });
        Ok(names)
    }

    fn attributes(&mut self, node: &HostNode) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let (stream, buffer) = (node.stream()?, &mut self.buffer);
        let len = match host::query(&stream, Query::XattrNames(buffer.as_mut_slice().into())) {
            Err(Errno::EOPNOTSUPP) => 0,
            len => len? as usize,
        };
        let names: Vec<Vec<u8>> =
            buffer[..len].split(|byte| *byte == 0).filter(|name| !name.is_empty()).map(Vec::from).collect();
        let mut read = |name: Vec<u8>| {
            let len =
                node.insist(|| host::query(&stream, Query::Xattr(name[..].into(), buffer.as_mut_slice().into())))?;
            Ok((name, buffer[..len as usize].into()))
        };
        names.into_iter().map(&mut read).collect()
    }
}

pub fn restore_private_mounts(task: &Task, entries: &[Entry], body: &Body) -> Outcome<()> {
    let mut made = Vec::new();
    for entry in entries {
        if matches!(tree().deepest(&entry.path).0.mount().kind, MountKind::Private { .. }) {
            create(task, entry, body).about(shown(&entry.path))?;
            made.push(entry);
        } else if entry.kind != EntryKind::Directory {
            refuse!("{} was in a private mount, and another mount is there now", shown(&entry.path));
        }
    }
    // Filling a directory changes its times, and its mode may forbid that.
    made.into_iter().rev().try_for_each(|entry| finish(task, entry).about(shown(&entry.path)))
}

fn lookup<'a>(task: &'a Task, path: &'a [u8]) -> Lookup<'a> {
    Lookup { follow: false, ..Lookup::new(task, DirFd::Cwd, path) }
}

fn create(task: &Task, entry: &Entry, body: &Body) -> Outcome<()> {
    let (at, permissions) = (lookup(task, &entry.path), entry.permissions & 0o777);
    match &entry.kind {
        // Mounts and the directories that lead to them are there already.
        EntryKind::Directory if tree().deepest(&entry.path).1 => {}
        EntryKind::Directory => fs::make_directory(&at, permissions | 0o700)?,
        EntryKind::Regular(contents) => {
            let flags = OpenFlags::O_WRONLY | OpenFlags::O_CREAT | OpenFlags::O_EXCL;
            let file = fs::open(at, flags, permissions)?;
            let stream = file.ops().host_stream()?.ok_or(Errno::EIO)?;
            pal().stream_set_length(stream, &Resize::To(contents.len))?;
            body.fill_file(stream, contents)?;
        }
        EntryKind::Symlink(text) => fs::make_symlink(&at, text)?,
        EntryKind::Fifo => fs::make_node(&at, FileKind::Fifo, permissions)?,
        EntryKind::Socket => fs::make_node(&at, FileKind::Socket, permissions)?,
        EntryKind::Link(first) => fs::make_link(&lookup(task, first).target()?, &at)?,
    }
    Ok(())
}

fn finish(task: &Task, entry: &Entry) -> Result<()> {
    let target = lookup(task, &entry.path).target()?;
    for (name, value) in &entry.attributes {
        target.set_xattr(task, name, value, Existing::Replace)?;
    }
    let file = target.metadata(task)?;
    if (file.user, file.group) != (entry.user, entry.group) {
        target.set_owner(task, Some(entry.user), Some(entry.group))?;
    }
    if file.permissions != entry.permissions && file.kind != FileKind::Symlink {
        target.set_mode(task, entry.permissions & 0o7777)?;
    }
    target.set_times(task, NewTime::At(entry.accessed.into()), NewTime::At(entry.modified.into()))
}
