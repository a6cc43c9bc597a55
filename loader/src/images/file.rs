//! An image's file on the host.

use super::{Defaults, Rule, explain};
use crate::error::{Error, Result, fail, reason};
use crate::text::show;
use crate::vaults::folder::{Blame, FileDisk};
use indicatif::ProgressBar;
use pal_abi::launch::VaultNews;
use std::fs::File;
use std::path::{Path, PathBuf};
use vault::image::Header;

/// One whose header has a good signature, by anybody.
pub struct Image {
    path: PathBuf,
    disk: FileDisk,
    pub header: Header,
}

impl Image {
    pub fn open(path: &Path) -> Result<Self> {
        let unreadable = |error| Error(format!("can't read the image {}: {}", show(path), reason(&error)));
        let metadata = path.metadata().map_err(unreadable)?;
        let not_an_image = || Error(format!("{} isn't a sealed image; make one with `graphene pack`", show(path)));
        if !metadata.is_file() {
            return Err(not_an_image());
        }
        let disk = FileDisk::of(File::open(path).map_err(unreadable)?);
        let header = Header::read(&&disk).map_err(|error| match error {
            vault::Error::NotAVault => not_an_image(),
            error => Blame::image(path, &disk).about(None)(error),
        })?;
        if metadata.len() < header.size() {
            fail!(
                "the image {} is cut short, at {} of {} bytes; get a new copy",
                show(path),
                metadata.len(),
                header.size()
            );
        }
        Ok(Self { path: path.into(), disk, header })
    }

    pub(super) fn expected(path: &Path, rule: &Rule) -> Result<Self> {
        let image = Self::open(path)?;
        image.header.check(&rule.identity, rule.key_name.is_some()).map_err(|news| Error(explain(&news, path, "")))?;
        Ok(image)
    }

    fn blame(&self) -> impl Fn(vault::Error) -> Error {
        Blame::image(&self.path, &self.disk).about(None)
    }

    pub fn defaults(&self) -> Result<Defaults> {
        let bytes = self.header.defaults(&&self.disk).map_err(self.blame())?;
        Defaults::decode(&bytes).ok_or_else(|| self.blame()(vault::Error::Damaged))
    }

    /// Reads all of it.
    pub fn verify(&self, progress: &ProgressBar) -> Result<()> {
        self.header.verify(&&self.disk, &|bytes| progress.inc(bytes)).map_err(self.blame())
    }

    pub fn check_key(&self, key: &vault::Key) -> Result<()> {
        let news = if self.header.is_encrypted() { VaultNews::WrongKey } else { VaultNews::Encrypted(false) };
        if self.header.has_key(key) { Ok(()) } else { Err(Error(explain(&news, &self.path, "that"))) }
    }
}
