//! Which release of glibc a loader is, and which a program needs.

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::section_header::SHT_GNU_VERNEED;
use goblin::elf::symver::{VER_FLG_WEAK, VerneedSection};
use goblin::elf::{Elf, SectionHeader};
use goblin::elf64::section_header as raw;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::{fmt, str};

/// The most that is read of any one part of a file. A loader is a quarter of this.
const MAX_READ: u64 = 1 << 20;
/// More than any program has.
const MAX_NEEDS: usize = 1024;

/// 36, for glibc 2.36.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(u32);

impl fmt::Display for Release {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "2.{}", self.0)
    }
}

impl Release {
    /// What the loader's `--version` would print. Those before 2.33 have none.
    pub fn of_loader(path: &Path) -> io::Result<Option<Self>> {
        let mut bytes = Vec::with_capacity(MAX_READ as usize);
        File::open(path)?.take(MAX_READ).read_to_end(&mut bytes)?;
        let mut spaces = (0..bytes.len()).filter(|&index| bytes[index] == b' ');
        Ok(spaces.find_map(|index| Self::after(b" release version 2.", &bytes[index..])))
    }

    /// The latest symbol version that a program can't do without. It may be large, so little of it is read.
    pub fn needed_by(program: &Path) -> Option<Self> {
        let file = File::open(program).ok()?;
        let read = |offset: u64, len: u64| {
            let mut bytes = vec![0; len.min(MAX_READ) as usize];
            file.read_at(&mut bytes, offset).ok().map(|_| bytes)
        };
        let header = Elf::parse_header(&read(0, 64)?).ok()?;
        let count = usize::from(header.e_shnum).min(MAX_READ as usize / raw::SIZEOF_SHDR);
        let table = read(header.e_shoff, (count * raw::SIZEOF_SHDR) as u64)?;
        let sections = raw::SectionHeader::from_bytes(&table, count);
        let section = *sections.iter().find(|section| section.sh_type == SHT_GNU_VERNEED)?;
        let names = sections.get(section.sh_link as usize)?.sh_offset;

        let bytes = read(section.sh_offset, section.sh_size)?;
        let alone = [SectionHeader { sh_offset: 0, ..section.into() }];
        let libraries = VerneedSection::parse(&bytes, &alone, Ctx::new(Container::Big, Endian::Little)).ok()??;
        let needs = libraries.iter().flat_map(|library| library.iter().collect::<Vec<_>>()).take(MAX_NEEDS);
        let needs = needs.filter(|need| need.vna_flags & VER_FLG_WEAK == 0);
        needs.filter_map(|need| Self::after(b"GLIBC_2.", &read(names.checked_add(need.vna_name as u64)?, 16)?)).max()
    }

    fn after(prefix: &[u8], text: &[u8]) -> Option<Self> {
        let digits = text.strip_prefix(prefix)?.split(|byte| !byte.is_ascii_digit()).next()?;
        str::from_utf8(digits).ok()?.parse().ok().map(Self)
    }
}
