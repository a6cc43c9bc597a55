//! Making an image.

use super::oci::Flattened;
use super::{Defaults, signer};
use crate::error::{Error, Result, fail, reason};
use crate::key::{self, Private};
use crate::output::{Draft, Output};
use crate::progress;
use crate::text::{say, show};
use crate::vaults::copy::{Entry, Plain, Sieve, Source, Take, copy};
use crate::vaults::folder::{Blame, FileDisk, Open};
use pal_abi::FileKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use vault::Vault;
use vault::image::Header;
use zeroize::Zeroizing;

pub struct Order {
    /// A directory, an OCI layout, or an archive of an OCI or Docker image.
    pub source: PathBuf,
    /// Which of the source's images.
    pub reference: Option<String>,
    pub signing_key: PathBuf,
    pub data_key: Option<PathBuf>,
    pub output: PathBuf,
    /// Whether the source's own defaults count.
    pub inherits: bool,
    /// They win over those.
    pub defaults: Defaults,
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

/// A directory, less the keys and the output, which may well lie in it.
struct Folder<'a> {
    files: Plain<'a>,
    keys: Vec<(u64, u64)>,
    outputs: Vec<(u64, u64)>,
}

impl Source for Folder<'_> {
    /// Reading a file moves its access time, and the same files are to make the same image.
    fn entry(&mut self, path: &Path) -> Result<Entry> {
        self.files.entry(path).map(|entry| Entry { times: [entry.times[1]; 2], ..entry })
    }

    fn names(&mut self, directory: &Path) -> Result<Vec<PathBuf>> {
        let mut names = self.files.names(directory)?;
        names.retain(|name| {
            let path = self.files.0.join(directory).join(name);
            let Ok(file) = path.symlink_metadata().map(|file| (file.dev(), file.ino())) else { return true };
            if self.keys.contains(&file) {
                say(&format!("warning: {} is a key of this image, and is left out", show(&path)));
            }
            !self.keys.contains(&file) && !self.outputs.contains(&file)
        });
        Ok(names)
    }

    fn read(&mut self, path: &Path, take: Take<'_>) -> Result<()> {
        self.files.read(path, take)
    }
}

/// An image is shipped, so none of Graphene's private keys may get into it.
fn is_no_key(source: &mut impl Source, path: &Path) -> Result<bool> {
    let entry = source.entry(path)?;
    if entry.kind != FileKind::Regular || entry.size > Private::MAX_LEN {
        return Ok(true);
    }
    let mut file = Zeroizing::new(Vec::with_capacity(entry.size as usize));
    source.read(path, &mut |_, bytes| {
        let room = Private::MAX_LEN as usize - file.len();
        file.extend(bytes.iter().take(room));
        Ok(())
    })?;
    let Some(key) = Private::of(&file) else { return Ok(true) };
    say(&format!("warning: /{} is {}, and is left out", show(path), key.noun()));
    Ok(false)
}

impl Order {
    fn keys(&self) -> Vec<(u64, u64)> {
        self.data_key.iter().chain([&self.signing_key]).filter_map(|key| identity(key)).collect()
    }

    /// `None` for a plain directory.
    fn flatten(&self, output: &Output) -> Result<Option<Flattened>> {
        let unreadable = |error| Error(format!("can't read {}: {}", show(&self.source), reason(&error)));
        if !self.source.metadata().map_err(unreadable)?.is_dir() || self.source.join("oci-layout").exists() {
            let flattened = Flattened::of(&self.source, self.reference.as_deref(), output.folder());
            return flattened.map(Some).map_err(|error| error.at(show(&self.source)));
        }
        if self.reference.is_some() {
            fail!("--ref chooses among OCI images, and {} is a plain directory; leave it out", show(&self.source));
        }
        Ok(None)
    }

    fn defaults(&self, oci: Option<&Flattened>) -> Result<Defaults> {
        let inherited = oci.filter(|_| self.inherits).map(Flattened::defaults).transpose()?.unwrap_or_default();
        let Defaults { command, env, cwd } = &self.defaults;
        Ok(Defaults {
            command: if command.is_empty() { inherited.command } else { command.clone() },
            env: inherited.env.into_iter().chain(env.clone()).collect(),
            cwd: cwd.clone().or(inherited.cwd),
        })
    }

    pub fn carry_out(&self) -> Result<Header> {
        let signer = signer::load(&self.signing_key)?;
        let key: Option<vault::Key> = self.data_key.as_deref().map(key::load).transpose()?.map(|key| key.0.into());
        let output = Output::replacing(&self.output)?;
        let old = identity(output.path());
        if old.is_some_and(|old| self.keys().contains(&old) || identity(&self.source) == Some(old)) {
            fail!("-o {} would overwrite a key or the source; choose another name", show(&self.output));
        }
        let mut oci = self.flatten(&output)?;
        let defaults = self.defaults(oci.as_ref())?;
        let encoded = defaults.encode()?;
        if key.is_some() && (!defaults.command.is_empty() || !defaults.env.is_empty()) {
            say("warning: an image's command and variables aren't encrypted; --no-defaults leaves out an OCI image's");
        }

        let unwritable = |error| Error(format!("can't write {}: {}", show(&self.output), reason(&error)));
        let (file, draft) = Draft::start(output.path().into(), 0o666).map_err(unwritable)?;
        let own = file.metadata().map(|file| (file.dev(), file.ino())).map_err(unwritable)?;
        let disk = FileDisk::of(file);
        let blame = Blame::image(&self.output, &disk);
        let mut image = Open { vault: Vault::draft(&disk, key.as_ref()).map_err(blame.about(None))?, blame };
        match &mut oci {
            Some(oci) => {
                defaults.cwd.iter().try_for_each(|cwd| oci.ensure_directory(cwd.as_ref()))?;
                copy(&mut Sieve { source: oci, keeps: is_no_key }, &mut image, &progress::counter("packed"))?;
            }
            None => {
                let outputs = old.into_iter().chain([own]).collect();
                let mut folder = Folder { files: Plain(&self.source.join(".")), keys: self.keys(), outputs };
                copy(&mut Sieve { source: &mut folder, keeps: is_no_key }, &mut image, &progress::counter("packed"))?;
            }
        }
        let hashed = progress::counter("hashed");
        let header = image.vault.freeze(&encoded, &signer, &|bytes| hashed.inc(bytes)).map_err(blame.about(None))?;
        draft.commit(&disk.file).map(|()| header).map_err(unwritable)
    }
}
