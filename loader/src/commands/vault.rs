//! `graphene encrypt`, `decrypt` and `rekey`.

use crate::error::{Error, Result, fail, reason};
use crate::key::to_hex;
use crate::output::{Output, folder_of};
use crate::progress;
use crate::text::{say, show};
use crate::vaults::copy::{Plain, copy};
use crate::vaults::damage::{salvage, survey};
use crate::vaults::folder::Folder;
use crate::vaults::write_root;
use clap::{Arg, ArgMatches, Command, value_parser};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub fn grammar() -> [Command; 3] {
    let key = |name, help| super::file_option(name, help).required(true);
    let folder =
        |name: &'static str, help| Arg::new(name).required(true).value_parser(value_parser!(OsString)).help(help);
    [
        Command::new("encrypt")
            .after_help("Examples:\n  graphene encrypt --key data.key plain vault")
            .about("Make a vault for an encrypted mount of a folder's files, and print its root")
            .args([
                key("key", "A key from `graphene keygen data`"),
                folder("PLAIN_DIR", "The files"),
                folder("VAULT_DIR", "An empty or new folder"),
            ]),
        Command::new("decrypt")
            .after_help("Examples:\n  graphene decrypt --key data.key vault plain")
            .about("Copy a vault's files out")
            .args([
                key("key", "The vault's key"),
                super::file_option("root-file", "Refuse a vault that doesn't come from the root in this file"),
                folder("VAULT_DIR", "The vault"),
                folder("PLAIN_DIR", "An empty or new folder"),
            ]),
        Command::new("rekey")
            .after_help("Examples:\n  graphene rekey --key old.key --new-key new.key vault")
            .about("Encrypt all of a vault anew with another key, and print its root")
            .args([
                key("key", "The vault's key"),
                key("new-key", "The key that it is to have"),
                super::file_option(
                    "root-file",
                    "Check the vault against the root in this file, and put the new one there",
                ),
                folder("VAULT_DIR", "The vault"),
            ]),
    ]
}

fn path(matches: &ArgMatches, name: &str) -> Result<PathBuf> {
    Ok(super::file(matches, name)?.expect("it is required"))
}

fn unusable(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| Error(format!("can't use {}: {}", show(path), reason(&error)))
}

/// Whether `path`, which needn't exist yet, is `folder` or is beneath it.
fn lies_in(path: &Path, folder: &Path) -> Result<bool> {
    let folder = folder.canonicalize().map_err(unusable(folder))?;
    Ok(path.canonicalize().or_else(|_| folder_of(path)).map_err(unusable(path))?.starts_with(folder))
}

pub fn encrypt(matches: &ArgMatches) -> Result<()> {
    let (key, plain, place) = (path(matches, "key")?, path(matches, "PLAIN_DIR")?, path(matches, "VAULT_DIR")?);
    let source = plain.canonicalize().and_then(|source| source.read_dir().map(|_| source)).map_err(unusable(&plain))?;
    crate::key::load(&key)?;
    if lies_in(&place, &source)? {
        fail!("{} lies in {}, so the vault would hold itself; put it elsewhere", show(&place), show(&plain));
    }
    let is_new = match std::fs::create_dir(&place) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(unusable(&place)(error)),
        outcome => outcome.is_ok(),
    };
    let folder = Folder::lock(&place, true)?;
    if folder.has_vault() {
        fail!("{} has a vault already; name an empty folder, or mount that vault and copy the files in", show(&place));
    }
    let root = folder.replace(&key, |vault| copy(&mut Plain(&source), vault, &progress::counter("encrypted")));
    let root = root.inspect_err(|_| _ = is_new.then(|| std::fs::remove_dir(&place)))?;
    super::print(&format!("{}\n", to_hex(&root)))
}

pub fn decrypt(matches: &ArgMatches) -> Result<()> {
    let (key, place, plain) = (path(matches, "key")?, path(matches, "VAULT_DIR")?, path(matches, "PLAIN_DIR")?);
    if plain.read_dir().map_or_else(|_| plain.symlink_metadata().is_ok(), |mut entries| entries.next().is_some()) {
        fail!("{} exists, and nothing is overwritten; name an empty or new folder", show(&plain));
    }
    let folder = Folder::lock(&place, false)?;
    if lies_in(&plain, &place)? {
        fail!("{} lies in the vault {}, whose host would see the files; put it elsewhere", show(&plain), show(&place));
    }
    folder.read(&key, |vault| {
        super::file(matches, "root-file")?.iter().try_for_each(|file| vault.check_pin(file))?;
        // Nobody else can look into it before it is whole.
        let made = rustix::fs::mkdir(&plain, rustix::fs::Mode::RWXU);
        made.or_else(|error| if plain.is_dir() { Ok(()) } else { Err(unusable(&plain)(error.into())) })?;
        match salvage(vault, &mut Plain(&plain), &progress::counter("decrypted")) {
            Ok(0) => Ok(()),
            Ok(damaged) => fail!("{} has all but the {damaged} named above", show(&plain)),
            Err(Error(why)) => fail!("{why}; {} has only a part of the files", show(&plain)),
        }
    })
}

pub fn rekey(matches: &ArgMatches) -> Result<()> {
    let (old, new, folder) =
        (path(matches, "key")?, path(matches, "new-key")?, Folder::lock(&path(matches, "VAULT_DIR")?, true)?);
    let pin = super::file(matches, "root-file")?.map(|file| Output::replacing(&file)).transpose()?;
    let root = folder.read(&old, |from| {
        pin.iter().try_for_each(|file| from.check_pin(file.path()))?;
        folder.replace(&new, |to| copy(from, to, &progress::counter("encrypted")))
    })?;
    let pinned = pin.iter().try_for_each(|file| write_root(file, &root));
    pinned.map_err(|error| Error(format!("{}; the vault has its new key, so pin {}", error.0, to_hex(&root))))?;
    if pin.is_none() {
        say(
            "the vault has a new root; if it is pinned, put this one in its `root`, `root_file` or the key server's --root-file",
        );
    }
    super::print(&format!("{}\n", to_hex(&root)))
}

/// For `graphene inspect`.
pub fn describe(place: &Path, key: Option<&Path>) -> Result<super::inspect::Description> {
    let Some(key) = key else {
        fail!("{} is a vault, which shows nothing without its key; add --key FILE", show(place))
    };
    let root = Folder::lock(place, false)?.read(key, |open| match survey(open, &progress::counter("verified")) {
        0 => Ok(open.vault.root().map(|root| to_hex(&root))),
        damaged => {
            fail!("the vault {} has lost the {damaged} named above; `graphene decrypt` saves the rest", show(place))
        }
    })?;
    let state =
        root.clone().unwrap_or("none: its last run was cut short; the next one that can write gives it a root".into());
    Ok(super::inspect::Description {
        lines: vec![
            format!("{} is a vault of format {}, and its files are intact.\n", show(place), vault::VERSION),
            format!("Root  {state}"),
        ],
        json: serde_json::json!({ "kind": "vault", "format": vault::VERSION, "root": root }),
    })
}
