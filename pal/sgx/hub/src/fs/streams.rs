//! Opening private files, and what is done through the streams.

use super::content::Content;
use super::names::Directory;
use super::{Body, EntryId, Files, NodeId};
use crate::budget::Budget;
use crate::hub::Object;
use crate::*;
use alloc::vec::Vec;
use pal_abi::{Access, Error, FileKind, OpenFlags, Readiness, Resize, Result, StreamMode, Whence};

impl Files {
    fn content(&self, id: NodeId) -> Result<&Content> {
        match &self.nodes[&id].body {
            Body::Regular(content) => Ok(content),
            Body::Directory(_) => Err(Error::IsDirectory),
            _ => Err(Error::NotSeekable),
        }
    }

    fn modify<T>(&mut self, id: NodeId, change: impl FnOnce(&mut Content, &mut Budget) -> Result<T>) -> Result<T> {
        let Some(Body::Regular(content)) = self.nodes.get_mut(&id).map(|node| &mut node.body) else {
            return Err(Error::Invalid);
        };
        change(content, &mut self.budget).inspect(|_| self.note_modified(id, self.now()))
    }
}

impl<D: Clone> Hub<D> {
    pub(crate) fn open_file(&mut self, from: Id, base: Id, mut how: Opening) -> Result<Reply> {
        self.ensure_room_to_open(1)?;
        let (base_node, base_entry) = (self.opens[&base].node, self.opens[&base].entry);
        let (path, is_exclusive) = (how.path.as_slice(), how.flags.contains(OpenFlags::EXCLUSIVE));
        let found = if path.is_empty() { Ok((base_node, base_entry)) } else { self.files.find(base_node, path) };
        let mut make = |body, permissions| self.files.make(base_node, path, body, permissions);
        let (node, entry) = match core::mem::replace(&mut how.create, Making::No) {
            Making::Directory(mode) => return make(Body::Directory(Directory::default()), mode).map(|_| Reply::DONE),
            Making::Fifo(mode) => return make(Body::Fifo, mode).map(|_| Reply::DONE),
            Making::Socket(mode) => return make(Body::Socket, mode).map(|_| Reply::DONE),
            Making::Symlink(text) if text.is_empty() => return Err(Error::NotFound),
            Making::Symlink(text) => return make(Body::Symlink(text), 0o777).map(|_| Reply::DONE),
            Making::Link(file) => {
                return self.files.link(base_node, path, self.held_node(from, file)?).map(|()| Reply::DONE);
            }
            Making::File(mode) if found == Err(Error::NotFound) || is_exclusive => {
                make(Body::Regular(Content::default()), mode).map(|(node, entry)| (node, Some(entry)))?
            }
            Making::Unnamed(mode) => {
                let node = self.files.make_unnamed(found?.0, Body::Regular(Content::default()), mode)?;
                self.files.node_mut(node).is_linkable = !is_exclusive;
                (node, None)
            }
            Making::File(_) if self.files.kind(found?.0) == FileKind::Directory => return Err(Error::IsDirectory),
            Making::File(_) | Making::No => return self.open_existing(from, found?, &how),
        };
        Ok(self.open_node(from, (node, entry), &how))
    }

    fn open_existing(&mut self, from: Id, (node, entry): (NodeId, Option<EntryId>), how: &Opening) -> Result<Reply> {
        let (kind, empties) = (self.files.kind(node), how.flags.contains(OpenFlags::TRUNCATE));
        ensure!(kind == FileKind::Directory || !how.flags.contains(OpenFlags::DIRECTORY), NotDirectory);
        match kind {
            _ if how.access == Access::Locate => {}
            FileKind::Fifo => return self.open_fifo(from, node, entry, how),
            FileKind::Regular if empties => self.modify(node, |file, budget| file.resize(Resize::To(0), budget))?,
            FileKind::Directory if how.access != Access::Read || empties => return Err(Error::IsDirectory),
            FileKind::Regular | FileKind::Directory => {}
            FileKind::Symlink => return Err(Error::Symlink),
            _ => return Err(Error::NothingThere),
        }
        Ok(self.open_node(from, (node, entry), how))
    }

    fn open_node(&mut self, from: Id, (node, entry): (NodeId, Option<EntryId>), how: &Opening) -> Reply {
        let object = Object::File { cursor: 0, keeps_access_time: how.flags.contains(OpenFlags::KEEP_ACCESS_TIME) };
        let id = self.add_open(object, node, entry, how.access, how.mode);
        Reply::Opened(self.grant(from, id))
    }

    /// The node of a stream that allows `access`.
    fn node_for(&self, id: Id, access: Access) -> Result<NodeId> {
        let open = &self.opens[&id];
        ensure!(open.access == access || open.access == Access::ReadWrite, BadHandle);
        Ok(open.node)
    }

    fn modify<T>(&mut self, node: NodeId, change: impl FnOnce(&mut Content, &mut Budget) -> Result<T>) -> Result<T> {
        let readers = self.heads.remove(&node).into_iter().flatten();
        self.notices.extend(readers.map(|(to, id)| (to, Notice::Ready(id, Readiness::READ | Readiness::WRITE))));
        self.files.modify(node, change)
    }

    fn note_read(&mut self, id: Id) {
        let open = &self.opens[&id];
        if let Object::File { keeps_access_time: false, .. } = open.object {
            self.files.note_read(open.node);
        }
    }

    pub(crate) fn read_file(
        &mut self,
        from: Id,
        id: Id,
        offset: u64,
        limit: usize,
        out: &mut Vec<u8>,
    ) -> Result<Reply> {
        let node = self.node_for(id, Access::Read)?;
        let content = self.files.content(node)?;
        *out = content.read(offset, limit);
        if offset == 0
            && limit <= HEAD_LEN
            && let Ok(head) = content.read(0, HEAD_LEN).try_into()
        {
            self.heads.entry(node).or_default().insert((from, id));
            self.notices.push_back((from, Notice::Head(id, head)));
        }
        self.note_read(id);
        Ok(Reply::Number(out.len() as u64))
    }

    pub(crate) fn write_file(&mut self, id: Id, offset: u64, data: &[u8]) -> Result<Reply> {
        let node = self.node_for(id, Access::Write)?;
        let len = self.files.content(node)?.len;
        if data.is_empty() {
            return Ok(Reply::DONE);
        }
        let offset = if self.opens[&id].mode.contains(StreamMode::APPEND) { len } else { offset };
        self.modify(node, |file, budget| file.write(offset, data, budget)).map(|len| Reply::Number(len as u64))
    }

    pub(crate) fn resize_file(&mut self, id: Id, change: Resize) -> Result<Reply> {
        let node = self.node_for(id, Access::Write)?;
        self.modify(node, |file, budget| file.resize(change, budget)).map(|()| Reply::DONE)
    }

    fn cursor_mut(&mut self, id: Id) -> Result<&mut u64> {
        if let Object::File { cursor, .. } = &mut self.open_mut(id).object {
            Ok(cursor)
        } else {
            Err(Error::NotSeekable)
        }
    }

    pub(crate) fn list(&mut self, id: Id, start: Option<u64>, limit: usize, out: &mut Vec<u8>) -> Result<Reply> {
        let (node, start) = (self.node_for(id, Access::Read)?, start.unwrap_or(*self.cursor_mut(id)?));
        *self.cursor_mut(id)? = self.files.list(node, start, limit, out)?;
        self.note_read(id);
        Ok(Reply::Number(out.len() as u64))
    }

    pub(crate) fn seek(&mut self, id: Id, whence: Whence, offset: i64) -> Result<u64> {
        let cursor = *self.cursor_mut(id)?;
        ensure!(self.opens[&id].access != Access::Locate, BadHandle);
        let content = self.files.content(self.opens[&id].node).map_err(|_| Error::Invalid);
        let counted_from = |base: u64| base.checked_add_signed(offset).filter(|it| *it <= i64::MAX as u64);
        let target = match whence {
            Whence::Start => counted_from(0).ok_or(Error::Invalid),
            Whence::Current => counted_from(cursor).ok_or(Error::Invalid),
            Whence::End => counted_from(content?.len).ok_or(Error::Invalid),
            Whence::Data => content?.next_data(offset as u64).ok_or(Error::NothingThere),
            Whence::Hole => content?.next_hole(offset as u64).ok_or(Error::NothingThere),
        }?;
        *self.cursor_mut(id)? = target;
        Ok(target)
    }
}
