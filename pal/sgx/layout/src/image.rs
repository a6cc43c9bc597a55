//! An ELF image as pages. Every address in an enclave is known beforehand, so it is measured already relocated.

use crate::Segment;
use crate::arch::page;
use alloc::vec::Vec;
use goblin::elf::dynamic::{DT_RELA, DT_RELASZ};
use goblin::elf::program_header::{PF_W, PF_X, PT_DYNAMIC, PT_LOAD};
use goblin::elf::reloc::R_X86_64_RELATIVE;
use goblin::elf::{Elf, ProgramHeader};
use pal_abi::{PAGE_SIZE, Protection, Range};
use zerocopy::{FromBytes, IntoBytes};

const LARGEST: u64 = 256 << 20;

pub struct Image<'a> {
    file: &'a [u8],
    headers: Vec<ProgramHeader>,
    pub entry: usize,
    /// In memory, in whole pages.
    pub len: usize,
}

impl<'a> Image<'a> {
    /// `None` unless the segments are in order, on pages of their own, and within the file.
    pub fn parse(file: &'a [u8]) -> Option<Self> {
        let header = Elf::parse_header(file).ok()?;
        let context = goblin::container::Ctx::new(header.container().ok()?, header.endianness().ok()?);
        let headers = ProgramHeader::parse(file, header.e_phoff as usize, header.e_phnum.into(), context).ok()?;
        let mut len = 0;
        for header in headers.iter().filter(|header| header.p_type == PT_LOAD) {
            let fits = header.p_vaddr.max(header.p_memsz) <= LARGEST && header.p_filesz <= header.p_memsz;
            if !fits || pages(header).start < len || file.get(header.file_range()).is_none() {
                return None;
            }
            len = pages(header).end;
        }
        (header.e_entry < len as u64).then_some(Self { file, headers, entry: header.e_entry as usize, len })
    }

    /// Its pages at `base`. `None` if it needs more than relative relocations of its writable segments.
    pub fn segments(&self, base: usize) -> Option<Vec<Segment>> {
        let mut segments = Vec::new();
        for header in self.headers.iter().filter(|header| header.p_type == PT_LOAD) {
            let pages = pages(header);
            let mut content = alloc::vec![0; pages.len()];
            let data = &self.file[header.file_range()];
            content[header.p_vaddr as usize - pages.start..][..data.len()].copy_from_slice(data);
            let rights = match header.p_flags & (PF_W | PF_X) {
                0 => Protection::READ,
                PF_X => Protection::EXECUTE,
                _ => Protection::WRITE,
            };
            segments.push(Segment::measured(base + pages.start, rights, content));
        }
        for relocation in self.relocations()?.chunks(24) {
            let [offset, kind, addend] = <[usize; 3]>::read_from_bytes(relocation).ok()?;
            let address = base.checked_add(offset).filter(|_| kind == R_X86_64_RELATIVE as usize)?;
            let is_writable = |segment: &Segment| segment.flags & page::RIGHTS == 3;
            let segment =
                segments.iter_mut().find(|segment| segment.range.contains(address) && is_writable(segment))?;
            let word = segment.content.as_mut()?[address - segment.range.start..].get_mut(..8)?;
            word.copy_from_slice(base.wrapping_add(addend).as_bytes());
        }
        Some(segments)
    }

    fn relocations(&self) -> Option<&'a [u8]> {
        let dynamic = self.file.get(self.headers.iter().find(|header| header.p_type == PT_DYNAMIC)?.file_range())?;
        let entries = || dynamic.chunks(16).filter_map(|entry| <[u64; 2]>::read_from_bytes(entry).ok());
        let value = |tag| entries().find(|entry| entry[0] == tag).map(|entry| entry[1] as usize);
        let Some(table) = value(DT_RELA) else { return Some(&[]) };
        let holder =
            self.headers.iter().find(|header| header.p_type == PT_LOAD && header.vm_range().contains(&table))?;
        self.file[holder.file_range()].get(table - holder.p_vaddr as usize..)?.get(..value(DT_RELASZ)?)
    }
}

fn pages(header: &ProgramHeader) -> Range {
    let bytes = header.vm_range();
    Range { start: bytes.start / PAGE_SIZE * PAGE_SIZE, end: bytes.end.next_multiple_of(PAGE_SIZE) }
}
