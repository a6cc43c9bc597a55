//! `graphene inspect`: what one of Graphene's own files holds.

mod checkpoint;
mod image;
mod key;
pub mod quote;
mod signed;

pub use signed::{cautions, identity};

use crate::checkpoint::DataKey;
use crate::error::{Error, Result, fail, reason};
use crate::text::show;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// The same facts for a person, and for a program.
pub struct Description {
    pub lines: Vec<String>,
    pub json: serde_json::Value,
}

impl Description {
    pub fn print(&self, as_json: bool) -> Result<()> {
        super::print(&if as_json { format!("{:#}\n", self.json) } else { self.lines.join("\n") + "\n" })
    }
}

struct Kind {
    /// What such a file starts with.
    magic: &'static [u8],
    name: &'static str,
    /// From its path, and that of a key.
    describe: fn(&Path, Option<&Path>) -> Result<Description>,
}

const KINDS: &[Kind] = &[
    Kind { magic: sgx_signing::MAGIC, name: "a signed manifest", describe: |path, _| signed::describe(path) },
    Kind {
        magic: crate::checkpoint::MAGIC,
        name: "a checkpoint",
        describe: |path, key| checkpoint::describe(path, key.map(DataKey::load).transpose()?.as_ref()),
    },
    Kind { magic: vault::image::MAGIC, name: "an image", describe: image::describe },
    Kind { magic: crate::key::IMAGE.label.as_bytes(), name: "a key", describe: |path, _| key::describe(path) },
    Kind { magic: crate::key::DATA.label.as_bytes(), name: "a key", describe: |path, _| key::describe(path) },
    Kind { magic: b"-----BEGIN PRIVATE", name: "a key", describe: |path, _| key::describe(path) },
    Kind { magic: b"\x03\0\x02\0", name: "a quote", describe: |path, _| quote::describe_file(path) },
    Kind { magic: b"-----BEGIN CERT", name: "an attested certificate", describe: |path, _| quote::describe_file(path) },
];

pub fn grammar() -> Command {
    Command::new("inspect")
        .after_help("Examples:\n  graphene inspect app.signed\n  graphene inspect web.ckpt --json")
        .about("Verify and describe a signed manifest, a checkpoint, an image, a vault, a key or a quote")
        .args([
            Arg::new("FILE").required(true).value_parser(value_parser!(OsString)).help("The file"),
            super::file_option("key", "The key of a vault, or of an encrypted checkpoint or image"),
            Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print JSON"),
        ])
}

pub fn run(matches: &ArgMatches) -> Result<()> {
    let (path, as_json) = (super::file(matches, "FILE")?.expect("it is required"), matches.get_flag("json"));
    if path.join(vault::FILE_NAME).exists() {
        return super::vault::describe(&path, super::file(matches, "key")?.as_deref())?.print(as_json);
    }
    print(&path, super::file(matches, "key")?.as_deref(), as_json)
}

pub fn print(path: &Path, key: Option<&Path>, as_json: bool) -> Result<()> {
    let unreadable = |error| Error(format!("can't read {}: {}", show(path), reason(&error)));
    if !path.metadata().map_err(unreadable)?.is_file() {
        fail!("{} is a directory, pipe or device; name a regular file", show(path));
    }
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(64).read_to_end(&mut start)).map_err(unreadable)?;
    let Some(kind) = KINDS.iter().find(|kind| start.starts_with(kind.magic)) else {
        let mut names: Vec<_> = KINDS.iter().map(|kind| kind.name).collect();
        names.dedup();
        fail!("{} isn't {}; for a manifest in TOML, use `graphene check`", show(path), names.join(" or "));
    };
    (kind.describe)(path, key)?.print(as_json)
}
