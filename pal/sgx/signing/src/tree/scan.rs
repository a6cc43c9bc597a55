//! Lists what is to be trusted.

use super::{Source, Summary};
use crate::error::{Error, Result, fail};
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The time of a file whose own isn't kept: the start of 2000, which every archive format can hold.
const FIXED_TIME: i64 = 946_684_800;
/// What the kernel makes up is signed as empty.
const KERNEL_DIRECTORIES: [&str; 3] = ["/proc", "/sys", "/dev"];
const OTHERS_READ: u32 = 0o4;
const OTHERS_LIST: u32 = 0o5;

pub struct Node {
    pub name: Vec<u8>,
    pub permissions: u16,
    pub is_own: bool,
    pub modified: i64,
    pub kind: Kind,
}

/// `None` stands for what can't be read.
pub enum Kind {
    /// An index into [`Scanner::files`].
    File(Option<usize>),
    Directory(Option<Vec<Node>>),
    Symlink(Vec<u8>),
}

pub struct File {
    pub path: PathBuf,
    pub size: u64,
    /// Whether it is a source itself, and so was asked for by name.
    pub is_root: bool,
}

#[derive(Default)]
pub struct Scanner {
    /// Each once, however many names it has.
    pub files: Vec<File>,
    pub summary: Summary,
    by_inode: HashMap<(u64, u64), usize>,
}

impl Scanner {
    pub fn root(&mut self, source: &Source) -> Result<Node> {
        let path = &source.path;
        let metadata = path.metadata().map_err(|error| Error::io("read", path, &error))?;
        match self.node(source, path, OsString::new(), &metadata, false)? {
            Some(node) => Ok(node),
            None => {
                fail!("{} is a socket or FIFO, which can't be hashed; mark its mount `trusted = false`", path.display())
            }
        }
    }

    fn node(
        &mut self,
        source: &Source,
        path: &Path,
        name: OsString,
        metadata: &Metadata,
        has_bytecode: bool,
    ) -> Result<Option<Node>> {
        let may = |bits| !source.public || metadata.mode() & bits == bits;
        let kind = if metadata.is_file() {
            Kind::File(may(OTHERS_READ).then(|| self.file(path, metadata, name.is_empty())))
        } else if metadata.is_dir() {
            Kind::Directory(if may(OTHERS_LIST) { self.entries(source, path)? } else { None })
        } else if metadata.is_symlink() {
            Kind::Symlink(
                path.read_link().map_err(|error| Error::io("read", path, &error))?.into_os_string().into_vec(),
            )
        } else {
            self.summary.special.extend((!source.public).then(|| path.to_owned()));
            return Ok(None);
        };
        Ok(Some(Node {
            name: name.into_vec(),
            permissions: (metadata.mode() & 0o777) as u16,
            is_own: !source.public,
            modified: if metadata.is_file() && keeps_time(path, has_bytecode) { metadata.mtime() } else { FIXED_TIME },
            kind,
        }))
    }

    fn file(&mut self, path: &Path, metadata: &Metadata, is_root: bool) -> usize {
        let index = *self.by_inode.entry((metadata.dev(), metadata.ino())).or_insert(self.files.len());
        if index == self.files.len() {
            self.files.push(File { path: path.into(), size: metadata.len(), is_root });
        }
        self.files[index].is_root |= is_root;
        index
    }

    /// The depth is bounded, since the host refuses a path of 4,096 bytes.
    fn entries(&mut self, source: &Source, directory: &Path) -> Result<Option<Vec<Node>>> {
        if KERNEL_DIRECTORIES.iter().any(|kernels| directory == Path::new(kernels)) {
            return Ok(Some(Vec::new()));
        }
        let found = fs::read_dir(directory).and_then(|entries| {
            let examined = entries.map(|entry| entry.and_then(|entry| Ok((entry.file_name(), entry.metadata()?))));
            // What has gone since it was listed is as good as never there.
            examined.filter(|entry| !entry.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)).collect()
        });
        let mut found: Vec<_> = match found {
            Err(error) if error.kind() == ErrorKind::PermissionDenied && directory != source.path => {
                self.summary.unreadable.push(directory.into());
                return Ok(None);
            }
            found => found.map_err(|error| Error::io("list", directory, &error))?,
        };
        found.sort_by(|a, b| a.0.cmp(&b.0));
        let has_bytecode = found.iter().any(|(name, _)| name == "__pycache__");
        let mut nodes = Vec::new();
        for (name, metadata) in found {
            let path = directory.join(&name);
            if !source.omit.contains(&path) {
                nodes.extend(self.node(source, &path, name, &metadata, has_bytecode)?);
            }
        }
        Ok(Some(nodes))
    }
}

/// A copy or a checkout stamps files anew, and mustn't change the identity. But packages bring their times along, and
/// caches rely on them: Python drops its bytecode if a source's time differs.
fn keeps_time(path: &Path, has_bytecode: bool) -> bool {
    path.starts_with("/usr")
        || path.starts_with("/opt")
        || has_bytecode && path.extension().is_some_and(|end| end == "py")
}
