//! Paths as people write them.

use crate::error::{Result, fail};
use crate::text::{excerpt, show};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

/// Linux's limit on a path, with its terminator.
pub const PATH_MAX: usize = 4096;
const NAME_MAX: usize = 255;

/// A host path, with a leading `~` expanded. A relative one stays relative.
pub fn host(written: &OsStr) -> Result<PathBuf> {
    let path = Path::new(written);
    if written.is_empty() {
        fail!("a path can't be empty; the current directory is `.`");
    }
    if written.len() >= PATH_MAX || path.iter().any(|name| name.len() > NAME_MAX) {
        let start = excerpt(&show(path));
        fail!("the path {start} is too long: Linux allows {} bytes, and {NAME_MAX} in a name", PATH_MAX - 1);
    }
    match (path.strip_prefix("~"), written.as_bytes()[0]) {
        (Ok(rest), b'~') => match std::env::home_dir() {
            Some(home) => Ok(home.join(rest)),
            None => fail!("there is no home directory for `~` to stand for; set HOME"),
        },
        _ => Ok(path.to_owned()),
    }
}

/// An absolute guest path, with no `.`, `..` or spare slash.
pub fn guest(written: &OsStr) -> Result<PathBuf> {
    let path = host(written)?;
    if !path.is_absolute() {
        fail!("the guest path `{}` is relative; start it with /", show(path));
    }
    if path.components().any(|component| component == Component::ParentDir) {
        fail!("the guest path `{}` has `..` in it; write the path that it leads to", show(path));
    }
    Ok(path.components().collect())
}

/// `path` with no `.`, `..` or spare slash. It is read as text, and `..` leads no higher than its start.
pub fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, component| {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = tidy.pop(),
            other => tidy.push(other),
        }
        tidy
    })
}

/// Each directory above any of `paths`, and how many of its entries lead to them. The deepest come first, and of those the fullest.
pub fn directories_above<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Vec<(PathBuf, usize)> {
    let mut entries = BTreeMap::<&Path, BTreeSet<&Path>>::new();
    for (entry, directory) in paths.flat_map(|path| path.ancestors().zip(path.ancestors().skip(1))) {
        entries.entry(directory).or_default().insert(entry);
    }
    let mut all: Vec<_> = entries.into_iter().map(|(path, entries)| (path.to_owned(), entries.len())).collect();
    all.sort_by_cached_key(|(path, count)| Reverse((path.components().count(), *count)));
    all
}

pub fn to_bytes(path: impl AsRef<OsStr>) -> Vec<u8> {
    path.as_ref().as_bytes().to_vec()
}

pub fn from_bytes(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
