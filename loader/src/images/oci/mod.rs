//! Reading OCI and Docker images. Nothing is extracted by name, so no entry can reach a file of the host's.

mod blobs;
mod catalogue;
mod layer;
mod meter;
mod tree;

use super::Defaults;
use crate::error::{Error, Result, fail, reason};
use crate::text::{excerpt, show};
use crate::vaults::copy::{Entry, STRIDE, Source, Take};
use blobs::Blobs;
use catalogue::Runtime;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use tree::Tree;

/// An image's files, with all its layers applied.
pub struct Flattened {
    tree: Tree,
    spool: Spool,
    runtime: Runtime,
}

/// Files' data, one after another in a file with no name.
struct Spool {
    file: File,
    len: u64,
}

impl Spool {
    fn new(folder: &Path) -> Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(folder).map_err(Self::failure)?, len: 0 })
    }

    fn failure(error: std::io::Error) -> Error {
        Error(format!("can't keep the unpacked files beside the output: {}", reason(&error)))
    }
}

impl Flattened {
    /// `reference` chooses among several images. `folder` must have room for all their layers.
    pub fn of(source: &Path, reference: Option<&str>, folder: &Path) -> Result<Self> {
        let blobs = Blobs::open(source, folder)?;
        let (layers, runtime) = catalogue::choose(&blobs, reference)?;
        let (mut tree, mut spool) = (Tree::default(), Spool::new(folder)?);
        for layer in &layers {
            let applied = layer::apply(&blobs, layer, &mut tree, &mut spool);
            applied.map_err(|error| error.at(format!("the layer {}", excerpt(&show(&layer.name)))))?;
        }
        Ok(Self { tree, spool, runtime })
    }

    pub fn defaults(&self) -> Result<Defaults> {
        let Runtime { entrypoint, cmd, env, working_dir } = &self.runtime;
        let cwd = working_dir.as_ref().filter(|cwd| !cwd.is_empty());
        let mut defaults = Defaults {
            command: entrypoint.iter().chain(cmd).flatten().cloned().collect(),
            cwd: cwd.map(|cwd| format!("/{}", cwd.trim_start_matches('/'))),
            ..Defaults::default()
        };
        env.iter().flatten().try_for_each(|variable| defaults.set(variable))?;
        Ok(defaults)
    }

    /// A runtime would make a working directory that the image lacks.
    pub fn ensure_directory(&mut self, path: &Path) -> Result<()> {
        match self.tree.directory(path, true) {
            Ok(_) => Ok(()),
            Err(error) => fail!("the working directory {}: {}", show(path), error.0),
        }
    }
}

impl Source for Flattened {
    fn entry(&mut self, path: &Path) -> Result<Entry> {
        Ok(self.tree.at(path).entry.clone())
    }

    fn names(&mut self, directory: &Path) -> Result<Vec<PathBuf>> {
        Ok(self.tree.at(directory).names().map(PathBuf::from).collect())
    }

    fn read(&mut self, path: &Path, take: Take<'_>) -> Result<()> {
        let file = self.tree.at(path);
        let mut bytes = vec![0; file.entry.size.min(STRIDE as u64) as usize];
        for offset in (0..file.entry.size).step_by(STRIDE) {
            let part = &mut bytes[..(file.entry.size - offset).min(STRIDE as u64) as usize];
            self.spool.file.read_exact_at(part, file.data + offset).map_err(Spool::failure)?;
            take(offset, part)?;
        }
        Ok(())
    }
}
