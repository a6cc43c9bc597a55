//! Builds the hash tree: lists every directory, hashes the files in parallel, and writes the pages bottom up.
//!
//! The result depends on names, contents, links and permissions alone, and on the times that [`scan`] keeps. No hash
//! is cached from one signing to the next: a file's times can be set back, and a stale hash would then be signed.

mod hash;
mod scan;
#[cfg(test)]
mod tests;
mod write;

use crate::Result;
use sgx_manifest::Link;
use std::collections::BTreeSet;
use std::path::PathBuf;

/// A file or directory to trust.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// Where the host has it.
    pub path: PathBuf,
    /// Take it as a user with no privileges sees it.
    pub public: bool,
    /// Host paths beneath it that are left out.
    pub omit: BTreeSet<PathBuf>,
}

/// The hash tree over some sources.
pub struct Tree {
    /// Its pages.
    pub bytes: Vec<u8>,
    /// The top page of each source.
    pub roots: Vec<Link>,
    /// What went into it.
    pub summary: Summary,
}

/// What went into a [`Tree`], and what couldn't.
#[derive(Debug, Default)]
pub struct Summary {
    /// The number of files.
    pub files: u64,
    /// The sum of their sizes.
    pub bytes: u64,
    /// What the signer may not read, outside the public sources. The guest won't either.
    pub unreadable: Vec<PathBuf>,
    /// Devices, sockets and FIFOs outside the public sources, which are left out.
    pub special: Vec<PathBuf>,
}

/// Is told, from any thread, how many more bytes have been hashed, and how many there are in all.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

impl Tree {
    /// Reads all of `sources`.
    pub fn build(sources: &[Source], progress: Progress<'_>) -> Result<Self> {
        let mut scanner = scan::Scanner::default();
        let roots = sources.iter().map(|source| scanner.root(source)).collect::<Result<Vec<_>>>()?;
        let hashed = hash::all(&scanner.files, progress)?;
        let mut writer = write::Writer::new(&scanner.files, &hashed, scanner.summary);
        let roots = roots.iter().map(|root| writer.root(root)).collect();
        Ok(Self { bytes: writer.bytes, roots, summary: writer.summary })
    }
}
