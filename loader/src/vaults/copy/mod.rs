//! Copying a tree of files into a vault or an image, out of a vault, or from one to another.
//!
//! Names, links, permissions, times, `user.` attributes and holes go along. Owners and set-ID bits don't.

mod plain;
mod sealed;
mod sieve;

pub use plain::Plain;
pub use sieve::Sieve;

use crate::error::{Error, Result, fail};
use crate::text::{excerpt, say, show};
use indicatif::ProgressBar;
use pal_abi::{FileKind, Timestamp};
use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub const STRIDE: usize = 256 << 10;
const MAX_DEPTH: usize = 2048;

#[derive(Clone, Default)]
pub struct Entry {
    pub kind: FileKind,
    /// For a file that may have several names.
    pub identity: Option<(u64, u64)>,
    pub permissions: u32,
    pub size: u64,
    /// Of access, and of modification.
    pub times: [Timestamp; 2],
    pub link_text: Vec<u8>,
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

/// Takes some of a file's bytes, with their offset.
pub type Take<'a> = &'a mut dyn FnMut(u64, &[u8]) -> Result<()>;

/// Paths are from the top of the tree.
pub trait Source {
    fn entry(&mut self, path: &Path) -> Result<Entry>;
    fn names(&mut self, directory: &Path) -> Result<Vec<PathBuf>>;
    fn read(&mut self, path: &Path, take: Take<'_>) -> Result<()>;
}

pub trait Destination {
    /// Makes an entry, or gives a file that it has made another name. `read` gives a new file's data.
    fn make(
        &mut self,
        path: &Path,
        entry: &Entry,
        same_as: Option<&Path>,
        read: &mut dyn FnMut(Take<'_>) -> Result<()>,
    ) -> Result<()>;
    fn set_attributes(&mut self, path: &Path, entry: &Entry) -> Result<()>;
}

pub fn copy(from: &mut impl Source, to: &mut impl Destination, progress: &ProgressBar) -> Result<()> {
    let (mut pending, mut directories, mut first_names) = (vec![PathBuf::new()], Vec::new(), HashMap::new());
    while let Some(path) = pending.pop() {
        let entry = from.entry(&path)?;
        if !matches!(entry.kind, FileKind::Regular | FileKind::Directory | FileKind::Symlink) {
            progress.suspend(|| say(&format!("warning: {} is a socket, pipe or device, and is left out", show(&path))));
            continue;
        }
        let first = entry.identity.map(|identity| &*first_names.entry(identity).or_insert_with(|| path.clone()));
        let same_as = first.map(PathBuf::as_path).filter(|first| *first != path);
        if entry.kind == FileKind::Directory && same_as.is_some() {
            return Err(second_name(&path));
        }
        if path.iter().count() > MAX_DEPTH {
            fail!("{} lies more than {MAX_DEPTH} directories deep; move it up", excerpt(&show(&path)));
        }
        let mut read = |take: Take<'_>| {
            from.read(&path, &mut |offset, bytes| take(offset, bytes).map(|()| progress.inc(bytes.len() as u64)))
        };
        if path != Path::new("") {
            to.make(&path, &entry, same_as, &mut read)?;
        }
        if entry.kind == FileKind::Directory {
            let mut names = from.names(&path)?;
            names.sort();
            pending.extend(names.into_iter().rev().map(|name| path.join(name)));
            directories.push((path, entry));
        } else {
            to.set_attributes(&path, &entry)?;
        }
    }
    // Last, since filling a directory takes the right to, and moves its times.
    directories.iter().rev().try_for_each(|(path, entry)| to.set_attributes(path, entry))
}

pub fn second_name(directory: &Path) -> Error {
    let path = show(directory);
    Error(format!("/{path} is a second name of a directory, so the vault is damaged; restore it from a backup"))
}

/// Shows `take` all but the whole blocks of zeros.
pub fn without_holes(offset: u64, bytes: &[u8], take: Take<'_>) -> Result<()> {
    let is_hole = |at: &usize| bytes[*at..].iter().take(vault::BLOCK).all(|byte| *byte == 0);
    let mut blocks = (0..bytes.len()).step_by(vault::BLOCK);
    while let Some(start) = blocks.find(|at| !is_hole(at)) {
        take(offset + start as u64, &bytes[start..blocks.find(is_hole).unwrap_or(bytes.len())])?;
    }
    Ok(())
}
