//! A tree, less some of its entries.

use super::{Entry, Source, Take};
use crate::error::Result;
use std::path::{Path, PathBuf};

/// Has only the entries that `keeps` accepts, and the top.
pub struct Sieve<'a, S, F> {
    pub source: &'a mut S,
    pub keeps: F,
}

impl<S: Source, F: FnMut(&mut S, &Path) -> Result<bool>> Source for Sieve<'_, S, F> {
    fn entry(&mut self, path: &Path) -> Result<Entry> {
        self.source.entry(path)
    }

    fn names(&mut self, directory: &Path) -> Result<Vec<PathBuf>> {
        let mut kept = Vec::new();
        for name in self.source.names(directory)? {
            if (self.keeps)(self.source, &directory.join(&name))? {
                kept.push(name);
            }
        }
        Ok(kept)
    }

    fn read(&mut self, path: &Path, take: Take<'_>) -> Result<()> {
        self.source.read(path, take)
    }
}
