//! Encrypted mounts, from outside the sandbox: keys, pinned roots and messages at a launch, and the commands' own access.

pub mod copy;
pub mod damage;
pub mod folder;
mod launch;

pub use launch::{Vaults, key_flag, read_root, write_root};

use crate::error::{Result, fail};
use crate::key;
use crate::text::show;
use pal_abi::launch::{ImageMount, Secret, VaultMount, VaultNews};
use std::path::{Path, PathBuf};

/// A mount with `type = "encrypted"`, or that of an image's file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// Empty for an image that isn't encrypted.
    pub key_name: String,
    pub pin: Option<Pin>,
    pub image: Option<ImageMount>,
}

impl Rule {
    /// What the libOS is told of the mount at `path`.
    pub fn mount(&self, path: &Path, key: Option<Secret>, root: Option<[u8; 32]>) -> VaultMount {
        VaultMount {
            path: crate::paths::to_bytes(path),
            key_name: self.key_name.clone(),
            key,
            root,
            image: self.image.clone(),
        }
    }
}

/// Whether an enclave has the key of this name from its processor.
pub fn is_derived(name: &str) -> bool {
    [sgx_manifest::ENCLAVE_KEY, sgx_manifest::SIGNER_KEY].contains(&name)
}

/// For a `--key` that is meant for an enclave.
pub fn refuse_derived(name: &str) -> Result<()> {
    if is_derived(name) {
        fail!("--key: an enclave derives the key `{name}` itself; give the mount's key another name");
    }
    Ok(())
}

/// What keeps the host from putting back an older copy of a vault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pin {
    Root([u8; 32]),
    /// It holds the root, and is brought up to date by each run.
    File(PathBuf),
}

/// Only an enclave gets as far as missing a key.
pub const NOT_GIVEN: &str = "which nothing has given; serve it with `graphene provision --key`";

/// The cause and the fix, for the vault in `folder`. `key` says which key was tried.
fn explain(news: &VaultNews, folder: &Path, key: &str) -> String {
    let vault = format!("the vault {}", show(folder));
    match news {
        VaultNews::Root(root) => format!("{vault} has the root {}", key::to_hex(root)),
        VaultNews::NoKey => {
            format!("{vault} needs {key}, {NOT_GIVEN}")
        }
        VaultNews::WrongKey => format!("{key} isn't the key of {vault}; give the one that it was made with"),
        VaultNews::Missing => format!(
            "there is no vault in {}, and none is made for a mount that is read-only or pinned; restore it, or correct the path",
            show(folder)
        ),
        VaultNews::NewerFormat(version) => {
            format!("{vault} has format {version}, and this Graphene reads up to {}; use a newer one", vault::VERSION)
        }
        VaultNews::OtherRoot(root) => format!(
            "{vault} isn't in the state that is pinned, so it may have been rolled back; restore the newest copy, or to accept this one, as after `graphene rekey`, {}",
            root.map_or("remove the pin".into(), |root| format!("pin {}", key::to_hex(&root)))
        ),
        VaultNews::Damaged(None) => format!("{vault} is damaged, or has been tampered with; restore it from a backup"),
        VaultNews::Damaged(Some(path)) => format!(
            "{} in {vault} is damaged, or has been tampered with; restore the vault from a backup",
            show(Path::new("/").join(crate::paths::from_bytes(path)))
        ),
        VaultNews::OtherSigner(_) | VaultNews::OtherDigest(_) | VaultNews::Encrypted(_) => {
            crate::images::explain(news, folder, key)
        }
        VaultNews::Failed(why) => format!("can't use {vault}: {}", show(why)),
    }
}
