//! A folder of the host's, as either end of a copy.

use super::{Destination, Entry, STRIDE, Source, Take, without_holes};
use crate::error::{Error, Result, reason};
use crate::paths;
use crate::text::show;
use pal_abi::{FileKind, Timestamp};
use rustix::fs::{self as host, AtFlags, CWD, Timespec, Timestamps, XattrFlags};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

const MAX_XATTR: usize = 64 << 10;

pub struct Plain<'a>(pub &'a Path);

impl Plain<'_> {
    fn at<T>(&self, verb: &str, path: &Path, body: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
        let path = self.0.join(path);
        body(&path).map_err(|error| Error(format!("can't {verb} {}: {}", show(&path), reason(&error))))
    }
}

fn xattrs_of(path: &Path) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let mut names = Vec::with_capacity(MAX_XATTR);
    // A file system that has none says so with an error.
    let _ = host::llistxattr(path, rustix::buffer::spare_capacity(&mut names));
    let value_of = |name: &[u8]| {
        let mut value = Vec::with_capacity(MAX_XATTR);
        host::lgetxattr(path, name, rustix::buffer::spare_capacity(&mut value))?;
        Ok((name.into(), value.as_slice().into()))
    };
    names.split(|byte| *byte == 0).filter(|name| name.starts_with(b"user.")).map(value_of).collect()
}

impl Source for Plain<'_> {
    fn entry(&mut self, path: &Path) -> Result<Entry> {
        self.at("read", path, |path| {
            let file = path.symlink_metadata()?;
            let kinds = [
                (file.is_file(), FileKind::Regular),
                (file.is_dir(), FileKind::Directory),
                (file.is_symlink(), FileKind::Symlink),
            ];
            let times = [(file.atime(), file.atime_nsec()), (file.mtime(), file.mtime_nsec())];
            Ok(Entry {
                kind: kinds.into_iter().find_map(|(is, kind)| is.then_some(kind)).unwrap_or_default(),
                identity: (!file.is_dir() && file.nlink() > 1).then(|| (file.dev(), file.ino())),
                permissions: file.mode() & 0o1777,
                size: file.len(),
                times: times.map(|(seconds, nanoseconds)| Timestamp { seconds, nanoseconds: nanoseconds as u32 }),
                link_text: if file.is_symlink() { paths::to_bytes(path.read_link()?) } else { Vec::new() },
                xattrs: xattrs_of(path)?,
            })
        })
    }

    fn names(&mut self, directory: &Path) -> Result<Vec<PathBuf>> {
        self.at("read", directory, |path| path.read_dir()?.map(|entry| Ok(entry?.file_name().into())).collect())
    }

    fn read(&mut self, path: &Path, take: Take<'_>) -> Result<()> {
        let (file, mut offset, mut bytes) = (self.at("read", path, |path| File::open(path))?, 0, vec![0; STRIDE]);
        loop {
            offset = match host::seek(&file, host::SeekFrom::Data(offset)) {
                Err(rustix::io::Errno::NXIO) => return Ok(()),
                start => start.unwrap_or(offset),
            };
            match self.at("read", path, |_| file.read_at(&mut bytes, offset))? {
                0 => return Ok(()),
                len => take(offset, &bytes[..len]).map(|()| offset += len as u64)?,
            }
        }
    }
}

impl Destination for Plain<'_> {
    fn make(
        &mut self,
        path: &Path,
        entry: &Entry,
        same_as: Option<&Path>,
        read: &mut dyn FnMut(Take<'_>) -> Result<()>,
    ) -> Result<()> {
        let file = self.at("write", path, |path| match (same_as, entry.kind) {
            (Some(first), _) => fs::hard_link(self.0.join(first), path).map(|()| None),
            (None, FileKind::Directory) => fs::create_dir(path).map(|()| None),
            (None, FileKind::Symlink) => {
                std::os::unix::fs::symlink(paths::from_bytes(&entry.link_text), path).map(|()| None)
            }
            (None, _) => File::create_new(path).map(Some),
        })?;
        let Some(file) = file else { return Ok(()) };
        let mut write = |offset, bytes: &[u8]| self.at("write", path, |_| file.write_all_at(bytes, offset));
        let filled = read(&mut |offset, bytes| without_holes(offset, bytes, &mut write));
        let whole = filled.and_then(|()| self.at("write", path, |_| file.set_len(entry.size)));
        // A part of a file could pass for all of it.
        whole.inspect_err(|_| _ = fs::remove_file(self.0.join(path)))
    }

    fn set_attributes(&mut self, path: &Path, entry: &Entry) -> Result<()> {
        self.at("write", path, |path| {
            if entry.kind != FileKind::Symlink {
                // A file's second name finds its first one's permissions in place.
                fs::set_permissions(path, Permissions::from_mode(0o700))?;
                entry
                    .xattrs
                    .iter()
                    .try_for_each(|(name, value)| host::lsetxattr(path, &name[..], value, XattrFlags::empty()))?;
                fs::set_permissions(path, Permissions::from_mode(entry.permissions & 0o1777))?;
            }
            let [last_access, last_modification] =
                entry.times.map(|time| Timespec { tv_sec: time.seconds, tv_nsec: time.nanoseconds.into() });
            Ok(host::utimensat(CWD, path, &Timestamps { last_access, last_modification }, AtFlags::SYMLINK_NOFOLLOW)?)
        })
    }
}
