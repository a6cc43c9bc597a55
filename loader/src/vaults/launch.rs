//! The encrypted mounts of one run.

use super::folder::Folder;
use super::{Pin, explain};
use crate::enclave::launch::Launch;
use crate::error::{Error, Result, fail, reason};
use crate::output::Output;
use crate::policy::Policy;
use crate::text::{excerpt, say, show};
use crate::{key, paths};
use pal_abi::launch::{MountKind, Report, Secret, VaultMount, VaultNews};
use std::ffi::OsStr;
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A hostile guest writes the reports.
const MOST_MESSAGES: usize = 32;

/// Splits a `--key NAME=FILE`.
pub fn key_flag(word: &OsStr) -> Result<(String, PathBuf)> {
    let Some(equals) = word.as_bytes().iter().position(|byte| *byte == b'=') else {
        fail!("--key needs NAME=FILE, where NAME is the `key` of an encrypted mount");
    };
    let (name, file) = word.as_bytes().split_at(equals);
    Ok((
        String::from_utf8_lossy(name).into(),
        paths::host(OsStr::from_bytes(&file[1..])).map_err(|error| error.at("--key"))?,
    ))
}

struct Mounted {
    place: PathBuf,
    /// It keeps other sandboxes out. An image needs none.
    folder: Option<Folder>,
    key_name: String,
    /// Where its root is kept, if the run can change that.
    root_file: Option<Output>,
    root: Option<[u8; 32]>,
}

#[derive(Default)]
pub struct Vaults {
    mounted: Vec<Mounted>,
    messages: usize,
    has_failed: bool,
    /// Whether the launch may be given keys, as that of an enclave without `debug` may not.
    takes_keys: bool,
}

/// A file that doesn't exist yet pins nothing.
pub fn read_root(file: &Path) -> Result<Option<[u8; 32]>> {
    let mut text = Vec::new();
    match std::fs::File::open(file).and_then(|file| file.take(256).read_to_end(&mut text)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => fail!("can't read the root in {}: {}", show(file), reason(&error)),
        Ok(_) => match key::from_hex(text.trim_ascii()) {
            None => {
                fail!("{} doesn't hold a vault's root; restore it, or remove it to pin the present state", show(file))
            }
            root => Ok(root),
        },
    }
}

pub fn write_root(file: &Output, root: &[u8; 32]) -> Result<()> {
    file.update(format!("{}\n", key::to_hex(root)).as_bytes())
}

/// Makes the `root_file` of a read-only mount. The sandbox has no part in that, so it can't move the pin.
fn pin_present_state(folder: &Folder, secret: &Secret, key: &Path, file: &Path) -> Result<[u8; 32]> {
    let Some(root) = folder.read_with(secret, key, |open| Ok(open.vault.root()))? else {
        fail!(
            "the vault has no root to put in {}, since its last run was cut short; run once with `access = \"rw\"`",
            show(file)
        );
    };
    write_root(&Output::replacing(file)?, &root).map(|()| root)
}

impl Vaults {
    /// Also gives what the libOS is told. `keys` are those of `--key`, which an enclave can do without.
    pub fn prepare(
        policy: &Policy,
        keys: &[(String, PathBuf)],
        enclave: Option<&Launch>,
    ) -> Result<(Self, Vec<VaultMount>)> {
        let mut vaults = Self { takes_keys: enclave.is_none_or(Launch::is_debug), ..Self::default() };
        let (is_enclave, mut mounts) = (enclave.is_some(), Vec::new());
        keys.iter().filter(|_| is_enclave).try_for_each(|(name, _)| super::refuse_derived(name))?;
        for (path, node) in policy.tree.iter() {
            let (Some(rule), Some(source)) = (&node.vault, &node.source) else { continue };
            let (name, is_writable) = (&rule.key_name, matches!(node.kind, MountKind::Host { writable: true, .. }));
            let key = match keys.iter().rfind(|(given, _)| given == name) {
                _ if name.is_empty() => None,
                Some((_, file)) => Some((key::load(file)?, file)),
                None if is_enclave => None,
                None => fail!(
                    "{}: the encrypted mount {} needs its key; give it with --key {name}=FILE",
                    node.origin,
                    show(rule.image.as_ref().map_or(path, |image| paths::from_bytes(&image.at)))
                ),
            };
            let folder = rule.image.is_none().then(|| Folder::lock(&source.path, is_writable)).transpose()?;
            let (root, root_file) = match &rule.pin {
                Some(Pin::File(file)) if is_writable => (read_root(file)?, Some(Output::replacing(file)?)),
                Some(Pin::File(file)) => match (read_root(file)?, folder.as_ref().zip(key.as_ref())) {
                    (None, Some((folder, (secret, key)))) => {
                        (Some(pin_present_state(folder, secret, key, file)?), None)
                    }
                    (root, _) => (root, None),
                },
                Some(Pin::Root(root)) => (Some(*root), None),
                None => (None, None),
            };
            mounts.push(rule.mount(path, key.map(|(secret, _)| secret), root));
            vaults.mounted.push(Mounted {
                place: source.path.clone(),
                folder,
                key_name: name.clone(),
                root_file,
                root,
            });
        }
        match keys.iter().find(|(name, _)| vaults.mounted.iter().all(|vault| vault.key_name != *name)) {
            Some((name, _)) => {
                fail!("--key: no encrypted mount has `key = \"{}\"`; correct the name", excerpt(&show(name)))
            }
            None => Ok((vaults, mounts)),
        }
    }

    pub fn record(&mut self, report: &Report) {
        let Report::Vault(index, news) = report else { return };
        let Some(vault) = self.mounted.get_mut(*index as usize) else { return };
        let explain = if vault.folder.is_some() { explain } else { crate::images::explain };
        let outcome = match (news, &vault.root_file) {
            (VaultNews::Root(root), Some(file)) if vault.root.replace(*root) != Some(*root) => write_root(file, root),
            (VaultNews::Root(_), _) => Ok(()),
            (VaultNews::WrongKey, _) if vault.folder.is_some() && super::is_derived(&vault.key_name) => {
                Err(Error(format!(
                    "the vault {} was sealed by another enclave, a later version or another machine, whose key `{}` is another; run that one",
                    show(&vault.place),
                    vault.key_name
                )))
            }
            _ => Err(Error(explain(news, &vault.place, &format!("the key `{}`", vault.key_name)))),
        };
        if let Err(Error(mut message)) = outcome {
            if self.takes_keys && matches!(news, VaultNews::NoKey) {
                message += ", or add --key at the launch";
            }
            // The program has had an error for a damaged file, and may get on without it.
            self.has_failed |= !matches!(news, VaultNews::Damaged(Some(_)));
            self.messages += 1;
            if self.messages <= MOST_MESSAGES {
                say(&message);
            }
        }
    }

    /// Whether a vault couldn't be opened or closed, which has been said.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }
}
