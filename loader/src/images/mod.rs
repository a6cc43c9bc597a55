//! Sealed images, from outside the sandbox: making them, and checking them before a launch. See docs/images.md.

mod defaults;
mod file;
mod oci;
pub mod pack;
pub mod signer;

pub use defaults::Defaults;
pub use file::Image;

use crate::error::Result;
use crate::key::to_hex;
use crate::paths;
use crate::policy::{Grant, Shown};
use crate::text::show;
use pal_abi::launch::{ImageIdentity, VaultNews};
use std::path::{Path, PathBuf};

/// The name of the key of `--image`.
pub const FLAG_KEY: &str = "image";

/// A mount with `type = "image"`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// It may be relative to the caller's directory.
    pub file: PathBuf,
    pub identity: ImageIdentity,
    /// Present if it is encrypted.
    pub key_name: Option<String>,
    pub is_writable: bool,
}

/// Refuses each image that isn't what its mount expects, and gives the defaults of the one at `/`.
///
/// The libOS checks again, and this only spares a start. `directory` is the caller's.
pub fn admit(mounts: &[Grant], directory: &Path) -> Result<Option<Defaults>> {
    let mut of_root = None;
    for Grant { guest, shown, origin, .. } in mounts {
        let Shown::Image(rule) = shown else { continue };
        let image = Image::expected(&directory.join(&rule.file), rule).map_err(|error| error.at(origin))?;
        if guest.as_deref() == Some(Path::new("/")) {
            of_root = Some(image.defaults().map_err(|error| error.at(origin))?);
        }
    }
    Ok(of_root)
}

/// Makes each mount expect the very image that it has now.
pub fn pin(mounts: &mut [Grant]) -> Result<()> {
    for Grant { shown, origin, .. } in mounts {
        if let Shown::Image(rule) = shown {
            let image = Image::expected(&rule.file, rule).map_err(|error| error.at(origin))?;
            rule.identity.digest = Some(image.header.digest());
        }
    }
    Ok(())
}

/// What a mount demands of its image and does with it, in words.
pub fn describe(identity: &ImageIdentity, key_name: &str, is_writable: bool) -> String {
    let signer = identity.signer.map(|signer| format!("signed by {}", to_hex(&signer)));
    let digest = identity.digest.map(|digest| format!("with the digest {}", to_hex(&digest)));
    let key = match key_name {
        "" => "not encrypted".into(),
        name => format!("encrypted with the key `{}`", show(name)),
    };
    let access = if is_writable { "writable until the run ends" } else { "read-only" };
    signer.into_iter().chain(digest).chain([key, access.into()]).collect::<Vec<_>>().join(", ")
}

/// The cause and the fix, for the image in `file`. `key` says which key was tried.
pub fn explain(news: &VaultNews, file: &Path, key: &str) -> String {
    let (image, fix) = (format!("the image {}", show(file)), "get a new copy of the image");
    match news {
        VaultNews::NoKey => {
            format!("{image} needs {key}, {}", crate::vaults::NOT_GIVEN)
        }
        VaultNews::WrongKey => format!("{key} isn't the key of {image}; give the one that it was packed with"),
        VaultNews::NewerFormat(version) => format!(
            "{image} has format {version}, and this Graphene reads up to {}; use a newer one",
            vault::image::VERSION
        ),
        VaultNews::OtherSigner(signer) => format!(
            "{image} isn't from the expected signer, but from {}; get the right image, or correct the signer",
            to_hex(signer)
        ),
        VaultNews::OtherDigest(digest) => format!(
            "{image} doesn't have the expected digest, but {}; get the right image, or correct the digest, or sign the manifest again",
            to_hex(digest)
        ),
        VaultNews::Encrypted(true) => format!(
            "{image} is encrypted; give its key with --key {FLAG_KEY}=FILE, and in a manifest add `key = \"{FLAG_KEY}\"` to its mount"
        ),
        VaultNews::Encrypted(false) => {
            format!("{image} isn't encrypted, but has been given a key; pack it with --encrypt, or leave the key out")
        }
        VaultNews::Damaged(Some(path)) => format!(
            "{} in {image} is damaged, or has been tampered with; {fix}",
            show(Path::new("/").join(paths::from_bytes(path)))
        ),
        VaultNews::Failed(why) => format!("can't use {image}: {}", show(why)),
        VaultNews::Damaged(None) | VaultNews::Missing | VaultNews::Root(_) | VaultNews::OtherRoot(_) => {
            format!("{image} is damaged, or has been tampered with; {fix}")
        }
    }
}
