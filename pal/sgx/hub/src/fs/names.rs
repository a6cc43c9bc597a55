//! Directories: finding, making, removing and moving names.

use super::{Body, EntryId, Files, NODE_COST, NodeId};
use crate::ensure;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use pal_abi::{EntryHeader, Error, Existing, FileKind, Result};
use zerocopy::IntoBytes;

pub const MAX_NAME: usize = 255;
const MAX_PATH: usize = 4095;
/// The cursors of `.` and `..` come before those of the entries.
const DOTS: u64 = 2;

#[derive(Default)]
pub struct Directory {
    by_name: BTreeMap<Vec<u8>, EntryId>,
    by_cursor: BTreeMap<u64, EntryId>,
    cursors_given: u64,
    pub subdirectories: u32,
    /// Its own name. A root has none.
    entry: Option<EntryId>,
    /// Where that is, or was last.
    parent: Option<NodeId>,
}

impl Directory {
    pub fn len(&self) -> usize {
        self.by_name.len()
    }
}

pub struct Entry {
    directory: NodeId,
    name: Vec<u8>,
    cursor: u64,
    node: NodeId,
}

fn entry_cost(name: &[u8]) -> usize {
    320 + 2 * name.len()
}

fn is_dots(name: &[u8]) -> bool {
    matches!(name, b"" | b"." | b"..")
}

impl Files {
    fn directory(&self, id: NodeId) -> Result<&Directory> {
        if let Body::Directory(directory) = &self.nodes[&id].body { Ok(directory) } else { Err(Error::NotDirectory) }
    }

    fn directory_mut(&mut self, id: NodeId) -> Option<&mut Directory> {
        if let Body::Directory(directory) = &mut self.node_mut(id).body { Some(directory) } else { None }
    }

    fn entry_named(&self, directory: NodeId, name: &[u8]) -> Result<Option<EntryId>> {
        let directory = self.directory(directory)?;
        ensure!(name.len() <= MAX_NAME, NameTooLong);
        Ok(directory.by_name.get(name).copied())
    }

    /// The node at `path` from `base`, and its entry if the path ends in one. No link is followed.
    pub fn find(&self, base: NodeId, path: &[u8]) -> Result<(NodeId, Option<EntryId>)> {
        ensure!(path.len() <= MAX_PATH, NameTooLong);
        let mut names = path.split(|byte| *byte == b'/').filter(|name| !name.is_empty());
        names.try_fold((base, None), |(at, _), name| match name {
            b"." => self.directory(at).map(|_| (at, None)),
            b".." => {
                let parent = self.directory(at)?.parent.unwrap_or(at);
                self.nodes.get(&parent).map(|_| (parent, None)).ok_or(Error::NotFound)
            }
            _ => {
                let entry = self.entry_named(at, name)?.ok_or(Error::NotFound)?;
                Ok((self.entries[&entry].node, Some(entry)))
            }
        })
    }

    /// The directory in which `path` can be made, and the last name, which is free.
    pub(super) fn vacancy<'a>(&self, base: NodeId, path: &'a [u8]) -> Result<(NodeId, &'a [u8])> {
        let (above, name) = path.split_at(path.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1));
        let directory = self.find(base, above)?.0;
        ensure!(self.entry_named(directory, name)?.is_none() && !is_dots(name), Exists);
        ensure!(self.nodes[&directory].names > 0, NotFound);
        Ok((directory, name))
    }

    /// Makes a node in the mount of `directory`, with no name yet.
    pub(super) fn make_unnamed(&mut self, directory: NodeId, body: Body, permissions: u32) -> Result<NodeId> {
        self.directory(directory)?;
        let text = if let Body::Symlink(text) = &body { text.len() } else { 0 };
        ensure!(text <= MAX_PATH, NameTooLong);
        ensure!(self.budget.free() >= NODE_COST + text, NoSpace);
        Ok(self.add_node(body, self.nodes[&directory].device, permissions & 0o1777))
    }

    pub(super) fn make(&mut self, base: NodeId, path: &[u8], body: Body, mode: u32) -> Result<(NodeId, EntryId)> {
        let (directory, name) = self.vacancy(base, path)?;
        let node = self.make_unnamed(directory, body, mode)?;
        let entry = self.add_entry(directory, name, node);
        self.free_if_unused(node);
        Ok((node, entry?))
    }

    pub(super) fn link(&mut self, base: NodeId, path: &[u8], node: NodeId) -> Result<()> {
        let (directory, name) = self.vacancy(base, path)?;
        let file = &self.nodes[&node];
        ensure!(file.device == self.nodes[&directory].device, CrossMount);
        ensure!(self.kind(node) != FileKind::Directory, NotPermitted);
        ensure!(file.names > 0 || file.is_linkable, NotFound);
        self.add_entry(directory, name, node)?;
        let changed = self.nodes[&directory].changed;
        let file = self.node_mut(node);
        (file.is_linkable, file.changed) = (false, changed);
        Ok(())
    }

    fn add_entry(&mut self, directory: NodeId, name: &[u8], node: NodeId) -> Result<EntryId> {
        ensure!(self.budget.free() >= entry_cost(name), NoSpace);
        self.last_entry += 1;
        let id = EntryId(self.last_entry);
        self.attach(id, (directory, name), None, node);
        self.note_modified(directory, self.now());
        Ok(id)
    }

    fn attach(&mut self, id: EntryId, (directory, name): (NodeId, &[u8]), cursor: Option<u64>, node: NodeId) {
        self.node_mut(node).names += 1;
        let is_directory = self.directory_mut(node).map(|it| (it.entry, it.parent) = (Some(id), Some(directory)));
        let Some(table) = self.directory_mut(directory) else { return };
        table.cursors_given += u64::from(cursor.is_none());
        let cursor = cursor.unwrap_or(DOTS + table.cursors_given);
        table.subdirectories += u32::from(is_directory.is_some());
        table.by_name.insert(name.into(), id);
        table.by_cursor.insert(cursor, id);
        self.budget.charge(entry_cost(name));
        self.entries.insert(id, Entry { directory, name: name.into(), cursor, node });
    }

    /// Takes an entry out. Its node stays, even if that was its last name.
    fn detach(&mut self, id: EntryId) -> Entry {
        let entry = self.entries.remove(&id).expect("a directory lists live entries");
        let is_directory = self.kind(entry.node) == FileKind::Directory;
        self.node_mut(entry.node).names -= 1;
        self.budget.refund(entry_cost(&entry.name));
        if let Some(table) = self.directory_mut(entry.directory) {
            table.subdirectories -= u32::from(is_directory);
            table.by_name.remove(&entry.name);
            table.by_cursor.remove(&entry.cursor);
        }
        entry
    }

    /// Whether `node` can be removed by one who expects a directory, or expects none.
    fn ensure_removable(&self, node: NodeId, as_directory: bool) -> Result<()> {
        match self.directory(node) {
            Ok(_) if !as_directory => Err(Error::IsDirectory),
            Ok(directory) if directory.len() > 0 => Err(Error::NotEmpty),
            Err(error) if as_directory => Err(error),
            _ => Ok(()),
        }
    }

    pub fn remove(&mut self, directory: NodeId, name: &[u8], as_directory: bool) -> Result<()> {
        let id = self.entry_named(directory, name)?.ok_or(Error::NotFound)?;
        self.ensure_removable(self.entries[&id].node, as_directory)?;
        let (node, now) = (self.detach(id).node, self.now());
        self.node_mut(node).changed = now;
        self.note_modified(directory, now);
        self.free_if_unused(node);
        Ok(())
    }

    /// Whether `directory` is `top` or lies beneath it.
    fn is_within(&self, directory: NodeId, top: NodeId) -> bool {
        core::iter::successors(Some(directory), |at| self.directory(*at).ok()?.parent).any(|at| at == top)
    }

    pub fn rename(&mut self, from: (NodeId, &[u8]), to: (NodeId, &[u8]), existing: Existing) -> Result<()> {
        ensure!(self.nodes[&from.0].device == self.nodes[&to.0].device, CrossMount);
        ensure!(!is_dots(from.1) && !is_dots(to.1), Busy);
        let id = self.entry_named(from.0, from.1)?.ok_or(Error::NotFound)?;
        let displaced = self.entry_named(to.0, to.1)?.map(|other| (other, self.entries[&other].node));
        let (node, swaps) = (self.entries[&id].node, existing == Existing::Require);
        ensure!(self.nodes[&to.0].names > 0 && (displaced.is_some() || !swaps), NotFound);
        ensure!(displaced.is_none() || existing != Existing::Refuse, Exists);
        ensure!(!self.is_within(to.0, node), Invalid);
        match displaced {
            Some((_, other)) if other == node => return Ok(()),
            Some((_, other)) if self.is_within(from.0, other) => {
                return Err(if swaps { Error::Invalid } else { Error::NotEmpty });
            }
            Some((_, other)) if !swaps => self.ensure_removable(other, self.kind(node) == FileKind::Directory)?,
            Some(_) => {}
            None => {
                ensure!(self.budget.free() + entry_cost(from.1) >= entry_cost(to.1), NoSpace);
            }
        }
        let (old, now) = (self.detach(id), self.now());
        let taken_over = displaced.map(|(other, _)| self.detach(other).cursor);
        // Within one directory it keeps its place, so that a reader who renames what it finds comes to an end.
        self.attach(id, to, taken_over.or((from.0 == to.0).then_some(old.cursor)), node);
        self.node_mut(node).changed = now;
        if let Some((other, other_node)) = displaced {
            if swaps {
                self.attach(other, from, Some(old.cursor), other_node);
            }
            self.node_mut(other_node).changed = now;
            self.free_if_unused(other_node);
        }
        [from.0, to.0].into_iter().for_each(|directory| self.note_modified(directory, now));
        Ok(())
    }

    /// The path from `above` to `node`, which was opened by `entry`.
    pub fn path_from(&self, mut node: NodeId, mut entry: Option<EntryId>, above: NodeId) -> Result<Vec<u8>> {
        let (mut names, mut len) = (Vec::new(), 0);
        while node != above {
            let id = self.directory(node).map_or(entry.take(), |directory| directory.entry);
            let Entry { directory, name, .. } = id.and_then(|id| self.entries.get(&id)).ok_or(Error::NotFound)?;
            len += name.len() + 1;
            ensure!(len <= MAX_PATH + 1, NameTooLong);
            names.push(name.as_slice());
            node = *directory;
        }
        names.reverse();
        Ok(names.join(&b'/'))
    }

    /// Adds records to `out` from `cursor` on, up to `limit` bytes, and gives the cursor that follows them.
    pub(super) fn list(&self, id: NodeId, mut cursor: u64, limit: usize, out: &mut Vec<u8>) -> Result<u64> {
        let directory = self.directory(id)?;
        ensure!(self.nodes[&id].names > 0, NotFound);
        let dots = [(0, &b"."[..], id), (1, b"..", directory.parent.unwrap_or(id))];
        let entries = directory.by_cursor.range(cursor..).map(|(_, entry)| &self.entries[entry]);
        let dots = dots.into_iter().skip(cursor.min(DOTS) as usize);
        for (place, name, node) in dots.chain(entries.map(|entry| (entry.cursor, &entry.name[..], entry.node))) {
            let len = (size_of::<EntryHeader>() + name.len() + 1).next_multiple_of(8);
            let end = out.len() + len;
            if end > limit {
                ensure!(!out.is_empty(), Invalid);
                break;
            }
            cursor = place + 1;
            let header = EntryHeader { inode: node.0, next: cursor, len: len as u16, kind: self.kind(node) as u8 };
            out.extend_from_slice(header.as_bytes());
            out.extend_from_slice(name);
            out.resize(end, 0);
        }
        Ok(cursor)
    }
}
