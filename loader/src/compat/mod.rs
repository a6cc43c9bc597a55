//! `graphene compat`: which system calls a program holds, and whether the libOS serves them.

mod code;
mod elf;
pub mod libraries;
pub mod packages;

use crate::error::Result;
use elf::Object;
use libraries::Linker;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    Full,
    /// With this caveat.
    Partial(&'static str),
    /// It gives this error.
    Absent(&'static str),
}

pub struct Call {
    pub name: &'static str,
    pub support: Support,
}

/// Every call of Linux's, by number.
pub static CALLS: LazyLock<BTreeMap<u32, Call>> = LazyLock::new(|| {
    let row = |line: &'static str| {
        let mut words = line.splitn(4, ' ');
        let (number, name) = (words.next()?.parse().ok()?, words.next()?);
        let support = match words.next()? {
            "full" => Support::Full,
            "partial" => Support::Partial(words.next()?),
            error => Support::Absent(error),
        };
        Some((number, Call { name, support }))
    };
    include_str!("calls.txt").lines().filter_map(row).collect()
});

/// The calls in a program and its libraries.
#[derive(Default)]
pub struct Holdings {
    /// The files that hold each.
    pub calls: BTreeMap<u32, BTreeSet<PathBuf>>,
    pub files: Vec<PathBuf>,
    pub missing_libraries: BTreeSet<String>,
    /// Places where the number is computed.
    pub unknown_sites: usize,
}

impl Holdings {
    pub fn of(program: &Path, linker: &mut Linker) -> Result<Self> {
        let (objects, missing_libraries) = linker.load(program)?;
        let is_imported = |name: &String| objects.iter().any(|object| object.imports.contains(name));
        let mut holdings = Self { missing_libraries, ..Self::default() };
        for Object { path, sites, .. } in objects.iter().map(|object| &**object) {
            holdings.files.push(path.clone());
            for site in sites.iter().filter(|site| site.wrappers.is_empty() || site.wrappers.iter().any(is_imported)) {
                match site.number.filter(|number| CALLS.contains_key(number)) {
                    Some(number) => _ = holdings.calls.entry(number).or_default().insert(path.clone()),
                    None => holdings.unknown_sites += 1,
                }
            }
        }
        Ok(holdings)
    }

    /// Every program that has glibc holds `rseq`, and does without it.
    pub fn lacking(&self) -> impl Iterator<Item = (&'static Call, &BTreeSet<PathBuf>)> {
        let calls = self.calls.iter().map(|(number, files)| (&CALLS[number], files));
        calls.filter(|(call, _)| matches!(call.support, Support::Absent(_)) && call.name != "rseq")
    }
}
