//! Where builds are kept: in the user's cache, by the source's version and a hash of the recipe.

use crate::caller::Caller;
use std::path::{Path, PathBuf};

macro_rules! embed {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../glibc-patches/", $name)))),*] };
}

/// The files of glibc-patches/, so that an installed `graphene` needs no checkout.
pub const RECIPE: [(&str, &str); 3] = embed!("build", "0001-call-the-libos.patch", "0002-link-the-libos.patch");

/// FNV-1a, which is the same in every build of Graphene.
fn recipe_hash() -> u64 {
    let bytes = RECIPE.iter().flat_map(|(_, text)| text.bytes());
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// The directory of this recipe's builds. Each is named after its source's version.
pub fn directory(caller: &Caller) -> Option<PathBuf> {
    let chosen = caller.environment.iter().find(|(name, _)| name == "XDG_CACHE_HOME");
    let chosen = chosen.map(|(_, value)| PathBuf::from(value)).filter(|path| path.is_absolute());
    let cache = chosen.or_else(|| Some(caller.home.as_ref()?.join(".cache")))?;
    Some(cache.join(format!("graphene/glibc/{:016x}", recipe_hash())))
}

/// The link in that directory to the build in use.
pub const CURRENT: &str = "current";

/// A finished build.
pub struct Installed {
    /// Canonical.
    pub directory: PathBuf,
}

impl Installed {
    pub fn find(caller: &Caller) -> Option<Self> {
        Self::at(&directory(caller)?.join(CURRENT))
    }

    pub(super) fn at(path: &Path) -> Option<Self> {
        let installed = Self { directory: path.canonicalize().ok()? };
        [super::LOADER, super::LIBRARY].iter().all(|name| installed.file(name).is_file()).then_some(installed)
    }

    /// The version of the package that it was built from.
    pub fn version(&self) -> String {
        self.directory.file_name().unwrap_or_default().to_string_lossy().into()
    }

    pub(super) fn file(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }
}

#[cfg(test)]
mod tests {
    use super::RECIPE;

    #[test]
    fn every_patch_is_embedded() {
        let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../glibc-patches")).unwrap();
        for name in files.map(|file| file.unwrap().file_name()).filter(|name| name != "COPYING.LIB") {
            assert!(RECIPE.iter().any(|(embedded, _)| name == *embedded), "{name:?} isn't in the recipe");
        }
    }
}
