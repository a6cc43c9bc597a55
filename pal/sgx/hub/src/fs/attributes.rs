//! Metadata and extended attributes.

use super::content::PAGE_COST;
use super::names::MAX_NAME;
use super::{Body, Files, NODE_COST, NodeId};
use crate::ensure;
use alloc::vec::Vec;
use pal_abi::{Error, Existing, FileKind, FileSystemInfo, Metadata, NewTime, PAGE_SIZE, Result};

const MAX_XATTR: usize = 64 << 10;
const MAX_XATTRS: usize = 256;
const TMPFS_MAGIC: u64 = 0x0102_1994;
const PIPEFS_MAGIC: u64 = 0x5049_5045;
const SOCKFS_MAGIC: u64 = 0x534f_434b;
/// What tmpfs adds to a directory's size for each entry.
const ENTRY_SIZE: u64 = 20;

pub fn xattr_cost(name: &[u8], value: &[u8]) -> usize {
    128 + name.len() + value.len()
}

impl Files {
    pub fn metadata(&self, id: NodeId) -> Metadata {
        let node = &self.nodes[&id];
        let (size, pages, links) = match &node.body {
            Body::Regular(content) => (content.len, content.pages(), node.names),
            Body::Directory(directory) => {
                ((directory.len() as u64 + 2) * ENTRY_SIZE, 0, node.names * (2 + directory.subdirectories))
            }
            Body::Symlink(text) => (text.len() as u64, 0, node.names),
            Body::Fifo | Body::Socket => (0, 0, node.names.max(self.is_anonymous(id).into())),
        };
        Metadata {
            device: node.device,
            inode: id.0,
            kind: self.kind(id),
            permissions: node.permissions,
            links,
            user: self.owner.0,
            group: self.owner.1,
            special: 0,
            size,
            blocks: (pages * PAGE_SIZE / 512) as u64,
            block_size: PAGE_SIZE as u32,
            accessed: node.accessed,
            modified: node.modified,
            changed: node.changed,
            born: node.born,
        }
    }

    /// All mounts share one store.
    pub fn storage(&self, id: NodeId) -> FileSystemInfo {
        let (format, limit, free) = match self.kind(id) {
            FileKind::Fifo if self.is_anonymous(id) => (PIPEFS_MAGIC, 0, 0),
            FileKind::Socket if self.is_anonymous(id) => (SOCKFS_MAGIC, 0, 0),
            _ => (TMPFS_MAGIC, self.budget.limit, self.budget.free()),
        };
        FileSystemInfo {
            format,
            block_size: PAGE_SIZE as u64,
            blocks: (limit / PAGE_COST) as u64,
            free_blocks: (free / PAGE_COST) as u64,
            available_blocks: (free / PAGE_COST) as u64,
            files: (limit / NODE_COST) as u64,
            free_files: (free / NODE_COST) as u64,
            name_limit: MAX_NAME as u64,
        }
    }

    pub fn link_target(&self, id: NodeId) -> Result<&[u8]> {
        if let Body::Symlink(text) = &self.nodes[&id].body { Ok(text) } else { Err(Error::Invalid) }
    }

    fn note_changed(&mut self, id: NodeId) {
        self.node_mut(id).changed = self.now();
    }

    pub fn set_permissions(&mut self, id: NodeId, permissions: u32) -> Result<()> {
        ensure!(self.kind(id) != FileKind::Symlink, Unsupported);
        self.node_mut(id).permissions = permissions & 0o1777;
        self.note_changed(id);
        Ok(())
    }

    pub fn set_times(&mut self, id: NodeId, accessed: NewTime, modified: NewTime) {
        let (now, node) = (self.now(), self.node_mut(id));
        for (time, new) in [(&mut node.accessed, accessed), (&mut node.modified, modified)] {
            *time = match new {
                NewTime::Keep => continue,
                NewTime::Now => now,
                NewTime::At(time) => time,
            };
            node.changed = now;
        }
    }

    fn xattr_index(&self, id: NodeId, name: &[u8]) -> Result<Option<usize>> {
        ensure!(!name.strip_prefix(b"user.").ok_or(Error::Unsupported)?.is_empty(), Invalid);
        ensure!(name.len() <= MAX_NAME, BufferTooSmall);
        Ok(self.nodes[&id].xattrs.iter().position(|(other, _)| other == name))
    }

    fn ensure_takes_xattrs(&self, id: NodeId) -> Result<()> {
        ensure!(matches!(self.kind(id), FileKind::Regular | FileKind::Directory), NotPermitted);
        Ok(())
    }

    pub fn xattr(&self, id: NodeId, name: &[u8]) -> Result<&[u8]> {
        Ok(&self.nodes[&id].xattrs[self.xattr_index(id, name)?.ok_or(Error::NoAttribute)?].1)
    }

    pub fn xattr_names(&self, id: NodeId) -> Vec<u8> {
        self.nodes[&id].xattrs.iter().flat_map(|(name, _)| name.iter().copied().chain([0])).collect()
    }

    pub fn set_xattr(&mut self, id: NodeId, name: Vec<u8>, value: Vec<u8>, existing: Existing) -> Result<()> {
        let (index, xattrs) = (self.xattr_index(id, &name)?, &self.nodes[&id].xattrs);
        ensure!(value.len() <= MAX_XATTR, TooLarge);
        self.ensure_takes_xattrs(id)?;
        ensure!(index.is_none() || existing != Existing::Refuse, Exists);
        ensure!(index.is_some() || existing != Existing::Require, NoAttribute);
        ensure!(index.is_some() || xattrs.len() < MAX_XATTRS, NoSpace);
        let (old, new) = (index.map_or(0, |index| xattr_cost(&name, &xattrs[index].1)), xattr_cost(&name, &value));
        ensure!(self.budget.free() + old >= new, NoSpace);
        self.budget.refund(old);
        self.budget.charge(new);
        let xattrs = &mut self.node_mut(id).xattrs;
        match index {
            Some(index) => xattrs[index].1 = value,
            None => xattrs.push((name, value)),
        }
        self.note_changed(id);
        Ok(())
    }

    pub fn remove_xattr(&mut self, id: NodeId, name: &[u8]) -> Result<()> {
        let index = self.xattr_index(id, name)?;
        self.ensure_takes_xattrs(id)?;
        let (name, value) = self.node_mut(id).xattrs.remove(index.ok_or(Error::NoAttribute)?);
        self.budget.refund(xattr_cost(&name, &value));
        self.note_changed(id);
        Ok(())
    }
}
