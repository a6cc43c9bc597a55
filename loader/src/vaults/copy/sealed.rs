//! A vault, as either end of a copy.

use super::{Destination, Entry, STRIDE, Source, Take, without_holes};
use crate::error::Result;
use crate::paths;
use crate::vaults::folder::Open;
use pal_abi::{Existing, FileKind, NewTime};
use std::path::{Path, PathBuf};
use vault::{Disk, New, ROOT};

impl<D: Disk> Open<'_, D> {
    fn find(&mut self, path: &Path) -> vault::Result<u64> {
        path.iter().try_fold(ROOT, |directory, name| self.vault.lookup(directory, name.as_encoded_bytes()))
    }

    fn at<T>(&mut self, path: &Path, body: impl FnOnce(&mut Self, u64) -> vault::Result<T>) -> Result<T> {
        self.find(path).and_then(|inode| body(self, inode)).map_err(self.blame.about(Some(path)))
    }
}

impl Source for Open<'_> {
    fn entry(&mut self, path: &Path) -> Result<Entry> {
        self.at(path, |Open { vault, .. }, number| {
            let inode = vault.inode(number)?;
            let ([accessed, modified, ..], kind) = (inode.times(), inode.kind());
            // Whoever has the key can store others, such as a file's capabilities.
            let names = vault.xattr_names(number)?.into_iter().filter(|name| name.starts_with(b"user."));
            let xattrs = names.map(|name| Ok((name.clone(), vault.xattr(number, &name)?)));
            Ok(Entry {
                kind,
                identity: (kind == FileKind::Directory || inode.links > 1).then_some((0, number)),
                permissions: inode.permissions,
                size: inode.size,
                times: [accessed, modified],
                xattrs: xattrs.collect::<vault::Result<_>>()?,
                link_text: if kind == FileKind::Symlink { vault.link_text(number)? } else { Vec::new() },
            })
        })
    }

    fn names(&mut self, directory: &Path) -> Result<Vec<PathBuf>> {
        self.at(directory, |Open { vault, .. }, inode| {
            let mut names: Vec<Vec<u8>> = Vec::new();
            loop {
                let entries = vault.entries_after(inode, names.last().map_or(&[], |last| last))?;
                if entries.is_empty() {
                    return Ok(names.iter().map(|name| paths::from_bytes(name).into()).collect());
                }
                names.extend(entries.into_iter().map(|(name, ..)| name));
            }
        })
    }

    fn read(&mut self, path: &Path, take: Take<'_>) -> Result<()> {
        let (inode, mut offset, mut bytes) = (self.at(path, |_, inode| Ok(inode))?, 0, Vec::new());
        loop {
            bytes.clear();
            let read = self.vault.seek(inode, offset, true).and_then(|start| {
                self.vault
                    .read(inode, start, STRIDE, &mut |piece| {
                        bytes.extend_from_slice(piece);
                        Ok(())
                    })
                    .map(|_| start)
            });
            match read {
                Err(vault::Error::Plain(pal_abi::Error::NothingThere)) => return Ok(()),
                start => offset = start.map_err(self.blame.about(Some(path)))?,
            }
            take(offset, &bytes)?;
            offset += bytes.len() as u64;
        }
    }
}

impl<D: Disk> Destination for Open<'_, D> {
    fn make(
        &mut self,
        path: &Path,
        entry: &Entry,
        same_as: Option<&Path>,
        read: &mut dyn FnMut(Take<'_>) -> Result<()>,
    ) -> Result<()> {
        let (directory, name) =
            (path.parent().unwrap_or(path), path.file_name().unwrap_or_default().as_encoded_bytes());
        let new = match (same_as, entry.kind) {
            (Some(first), _) => New::Link(self.at(first, |_, inode| Ok(inode))?),
            (None, FileKind::Directory) => New::Directory(entry.permissions),
            (None, FileKind::Symlink) => New::Symlink(&entry.link_text),
            (None, _) => New::File(entry.permissions),
        };
        let (inode, blame) = (
            self.at(directory, |open, directory| open.vault.make(directory, name, new))?,
            self.blame.about(Some(path)),
        );
        if !matches!(new, New::File(_)) {
            return Ok(());
        }
        let mut write = |mut offset: u64, mut bytes: &[u8]| {
            while !bytes.is_empty() {
                let mut supply = |at, part: &mut [u8]| {
                    part.copy_from_slice(&bytes[at..][..part.len()]);
                    Ok(())
                };
                let len = self.vault.write(inode, offset, bytes.len(), &mut supply).map_err(&blame)?;
                (offset, bytes) = (offset + len as u64, &bytes[len..]);
            }
            Ok(())
        };
        read(&mut |offset, bytes| without_holes(offset, bytes, &mut write))?;
        self.vault.set_length(inode, entry.size).map_err(blame)
    }

    fn set_attributes(&mut self, path: &Path, entry: &Entry) -> Result<()> {
        self.at(path, |Open { vault, .. }, inode| {
            entry
                .xattrs
                .iter()
                .try_for_each(|(name, value)| vault.set_xattr(inode, name, Some(value), Existing::Replace))?;
            vault.set_permissions(inode, entry.permissions)?;
            vault.set_times(inode, NewTime::At(entry.times[0]), NewTime::At(entry.times[1]))
        })
    }
}
