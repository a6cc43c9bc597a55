//! Directories. A file that loses its last name stays until it is [freed](Vault::free), since it may be open.

use super::{Inode, KEY_PREFIX, KINDS, Kind, MAX_NAME, OWN, ROOT, Vault, Work, key, key_after, number};
use crate::{Disk, Error, Result};
use alloc::vec::Vec;
use pal_abi::Error::*;
use pal_abi::{Existing, FileKind};

const MAX_LINKS: u32 = 65_000;
const MAX_PATH: usize = 4095;
/// The items that one scan or one transaction takes, where there may be any number.
pub(super) const BATCH: usize = 256;

/// What a new name is for. The numbers are permissions.
#[derive(Clone, Copy)]
pub enum New<'a> {
    File(u32),
    Directory(u32),
    Socket(u32),
    Fifo(u32),
    Symlink(&'a [u8]),
    /// This inode.
    Link(u64),
}

fn entry_key(directory: u64, name: &[u8]) -> Result<Vec<u8>> {
    match name {
        _ if name.len() > MAX_NAME => Err(NameTooLong.into()),
        b"" | b"." | b".." => Err(Invalid.into()),
        _ if name.contains(&b'/') || name.contains(&0) => Err(Invalid.into()),
        _ => Ok(key(directory, Kind::Entry, name)),
    }
}

fn nameless_key(inode: u64) -> Vec<u8> {
    key(OWN, Kind::Entry, &inode.to_be_bytes())
}

impl<D: Disk> Work<'_, D> {
    /// It has no name yet.
    pub(super) fn new_inode(&mut self, kind: FileKind, permissions: u32, parent: u64) -> Result<u64> {
        let counter = key(OWN, Kind::Inode, &[]);
        let new = self.get(&counter)?.map_or(Ok(ROOT), |next| number(&next))?;
        self.change.put(counter, (new + 1).to_be_bytes());
        let (kind, now) = (KINDS.iter().position(|known| *known == kind).ok_or(Invalid)? as u8, self.now);
        let (permissions, links) = (permissions & 0o1777, if new == ROOT { 2 } else { 0 });
        self.put_inode(
            new,
            Inode { kind, permissions, links, parent, accessed: now, modified: now, born: now, ..Inode::default() },
        );
        Ok(new)
    }

    fn find(&mut self, directory: u64, name: &[u8]) -> Result<Option<u64>> {
        match self.inode(directory)? {
            inode if !inode.is_directory() => Err(NotDirectory.into()),
            inode if inode.links == 0 => Err(NotFound.into()),
            _ => self.get(&entry_key(directory, name)?)?.map(|value| number(&value)).transpose(),
        }
    }

    /// A directory has a link for its name, one for `.`, and one for each `..` that leads to it.
    fn relink(&mut self, directory: u64, child: u64, by: i32) -> Result<Inode> {
        let (now, is_directory) = (self.now, self.inode(child)?.is_directory());
        self.update(directory, |parent| {
            (parent.modified, parent.links) =
                (now, parent.links.saturating_add_signed(if is_directory { by } else { 0 }));
        })?;
        self.update(child, |child| {
            child.links = child.links.saturating_add_signed(if is_directory { 2 * by } else { by });
            child.parent = if by > 0 { directory } else { child.parent };
        })
    }

    fn attach(&mut self, directory: u64, name: &[u8], child: u64) -> Result<()> {
        let kind = self.relink(directory, child, 1)?.kind;
        self.change.put(entry_key(directory, name)?, [&child.to_be_bytes()[..], &[kind]].concat());
        Ok(())
    }

    fn detach(&mut self, directory: u64, name: &[u8], child: u64) -> Result<Inode> {
        self.change.remove(entry_key(directory, name)?);
        self.relink(directory, child, -1)
    }

    /// Removes an entry for good. Gives the inode, if that was its last name.
    fn unlink(&mut self, directory: u64, name: &[u8], child: u64, is_directory: bool) -> Result<Option<u64>> {
        match (self.inode(child)?.is_directory(), is_directory) {
            (true, false) => return Err(IsDirectory.into()),
            (false, true) => return Err(NotDirectory.into()),
            _ => {}
        }
        if is_directory
            && !self.store.scan(&key(child, Kind::Entry, &[]), &key_after(child, Kind::Entry), 1)?.is_empty()
        {
            return Err(NotEmpty.into());
        }
        let is_nameless = self.detach(directory, name, child)?.links == 0;
        Ok(is_nameless.then(|| {
            self.change.put(nameless_key(child), []);
            child
        }))
    }

    fn is_within(&mut self, mut directory: u64, outer: u64) -> Result<bool> {
        while directory != outer && directory != ROOT {
            directory = self.inode(directory)?.parent;
        }
        Ok(directory == outer)
    }
}

impl<D: Disk> Vault<D> {
    /// The inode of an entry, or of `..`.
    pub fn lookup(&mut self, directory: u64, name: &[u8]) -> Result<u64> {
        if name == b".." {
            return self.inode(directory).map(|inode| inode.parent);
        }
        match self.store.get(&entry_key(directory, name)?)? {
            Some(value) => number(&value),
            None => Err(if self.inode(directory)?.is_directory() { NotFound } else { NotDirectory }.into()),
        }
    }

    /// Some of the entries whose names come after `name`; none at the end.
    pub fn entries_after(&mut self, directory: u64, name: &[u8]) -> Result<Vec<(Vec<u8>, u64, FileKind)>> {
        let from = key(directory, Kind::Entry, &[name, &[0]].concat());
        let entries =
            self.store.scan(&from, &key_after(directory, Kind::Entry), BATCH)?.into_iter().map(|(key, value)| {
                let kind = value.last().and_then(|kind| KINDS.get(usize::from(*kind))).ok_or(Error::Damaged)?;
                // Whoever has the key can store any name.
                entry_key(directory, &key[KEY_PREFIX..]).or(Err(Error::Damaged))?;
                Ok((key[KEY_PREFIX..].into(), number(&value)?, *kind))
            });
        entries.collect()
    }

    pub fn make(&mut self, directory: u64, name: &[u8], new: New<'_>) -> Result<u64> {
        self.work(|work| {
            if work.find(directory, name)?.is_some() {
                return Err(Exists.into());
            }
            let child = match new {
                New::File(permissions) => work.new_inode(FileKind::Regular, permissions, directory)?,
                New::Directory(permissions) => work.new_inode(FileKind::Directory, permissions, directory)?,
                New::Socket(permissions) => work.new_inode(FileKind::Socket, permissions, directory)?,
                New::Fifo(permissions) => work.new_inode(FileKind::Fifo, permissions, directory)?,
                New::Symlink(text) if text.len() > MAX_PATH => return Err(NameTooLong.into()),
                New::Symlink(text) => {
                    let link = work.new_inode(FileKind::Symlink, 0o777, directory)?;
                    work.change.put(key(link, Kind::LinkText, &[]), text);
                    work.update(link, |link| link.size = text.len() as u64).map(|_| link)?
                }
                New::Link(file) => {
                    match work.inode(file)? {
                        inode if inode.is_directory() => return Err(NotPermitted.into()),
                        inode if inode.links >= MAX_LINKS => return Err(TooManyLinks.into()),
                        inode if inode.links == 0 => work.change.remove(nameless_key(file)),
                        _ => {}
                    }
                    file
                }
            };
            work.attach(directory, name, child).map(|()| child)
        })
    }

    pub fn make_nameless(&mut self, directory: u64, permissions: u32) -> Result<u64> {
        self.work(|work| {
            let file = work.new_inode(FileKind::Regular, permissions, directory)?;
            work.change.put(nameless_key(file), []);
            Ok(file)
        })
    }

    pub fn link_text(&mut self, link: u64) -> Result<Vec<u8>> {
        Ok(self.store.get(&key(link, Kind::LinkText, &[]))?.ok_or(Invalid)?)
    }

    /// Gives the inode, if that was its last name.
    pub fn remove(&mut self, directory: u64, name: &[u8], is_directory: bool) -> Result<Option<u64>> {
        self.work(|work| {
            let child = work.find(directory, name)?.ok_or(NotFound)?;
            work.unlink(directory, name, child, is_directory)
        })
    }

    /// Gives the inode that was replaced, if that was its last name.
    pub fn rename(
        &mut self,
        (from, old): (u64, &[u8]),
        (to, new): (u64, &[u8]),
        existing: Existing,
    ) -> Result<Option<u64>> {
        self.work(|work| {
            let (file, other) = (work.find(from, old)?.ok_or(NotFound)?, work.find(to, new)?);
            let (is_directory, mut replaced) = (work.inode(file)?.is_directory(), None);
            match (other, existing) {
                (None, Existing::Require) => return Err(NotFound.into()),
                (Some(_), Existing::Refuse) => return Err(Exists.into()),
                (Some(other), _) if other == file => return Ok(None),
                _ if work.is_within(to, file)? => return Err(Invalid.into()),
                (Some(other), Existing::Require) if work.is_within(from, other)? => return Err(Invalid.into()),
                (Some(other), Existing::Require) => _ = work.detach(to, new, other)?,
                (Some(other), _) if work.is_within(from, other)? => return Err(NotEmpty.into()),
                (Some(other), _) => replaced = work.unlink(to, new, other, is_directory)?,
                (None, _) => {}
            }
            work.detach(from, old, file)?;
            other.filter(|_| existing == Existing::Require).map(|other| work.attach(from, old, other)).transpose()?;
            work.attach(to, new, file).map(|()| replaced)
        })
    }

    fn name_in(&mut self, directory: u64, inode: u64) -> Result<Vec<u8>> {
        let mut last = Vec::new();
        loop {
            let mut entries = self.entries_after(directory, &last)?;
            match entries.iter().position(|entry| entry.1 == inode) {
                Some(index) => return Ok(entries.swap_remove(index).0),
                None => last = entries.pop().ok_or(NotFound)?.0,
            }
        }
    }

    /// The path from `top` to the name that a file got last, if it still has that. It reads each directory on the way.
    pub fn path_from(&mut self, top: u64, mut inode: u64) -> Result<Vec<u8>> {
        let mut names = Vec::new();
        while inode != top {
            let parent = self.inode(inode)?.parent;
            names.push(self.name_in(parent, inode)?);
            inode = parent;
        }
        names.reverse();
        Ok(names.join(&b'/'))
    }

    /// The files that have no name, and haven't been freed.
    pub fn nameless(&mut self) -> Result<Vec<u64>> {
        let items = self.store.scan(&key(OWN, Kind::Entry, &[]), &key_after(OWN, Kind::Entry), usize::MAX)?;
        items.iter().map(|(key, _)| number(&key[KEY_PREFIX..])).collect()
    }

    /// Removes all of a file, if it has no name. Nobody may have it open.
    pub fn free(&mut self, inode: u64) -> Result<()> {
        if self.store.get(&nameless_key(inode))?.is_none() {
            return Ok(());
        }
        self.punch_extents(inode, 0, u64::MAX)?;
        let (first, end) = (key(inode, Kind::Xattr, &[]), key(inode + 1, Kind::Inode, &[]));
        let mut is_done = false;
        while !is_done {
            is_done = self.work(|work| {
                let items = work.store.scan(&first, &end, BATCH / 8)?;
                let is_done = items.len() < BATCH / 8;
                let last = is_done.then(|| [key(inode, Kind::Inode, &[]), nameless_key(inode)]);
                items
                    .into_iter()
                    .map(|(key, _)| key)
                    .chain(last.into_iter().flatten())
                    .for_each(|key| work.change.remove(key));
                Ok(is_done)
            })?;
        }
        Ok(())
    }
}
