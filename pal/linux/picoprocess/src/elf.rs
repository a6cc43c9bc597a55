//! The two images that the PAL reads, both trusted: the libOS's and the host's vDSO.

use crate::memory;
use core::ffi::CStr;
use core::slice::from_raw_parts;
use linux_common::enclave::Entry;
use linux_common::sys::Owned;
use linux_raw_sys::elf::*;
use pal_abi::{Error, MapFlags, Mapping, PAGE_SIZE, PageChange, Protection, Range, Result};
use zerocopy::IntoBytes;

/// The libOS, ready to run.
pub struct Loaded {
    pub entry: Entry,
    /// The first page after it.
    pub end: usize,
}

/// Maps the image at `offset` of `file` to `base`, and relocates it.
///
/// # Safety
/// The file must hold a well-formed libOS with relative relocations only, and nothing may lie at or above `base`.
pub unsafe fn load(file: Owned, offset: u64, base: usize) -> Result<Loaded> {
    let mut headers = [0u64; 128];
    memory::read_at(file.0, headers.as_mut_bytes(), offset)?;
    // SAFETY: any bytes make a header.
    let header = unsafe { &*headers.as_ptr().cast::<Elf_Ehdr>() };
    let table_end = header.e_phoff + usize::from(header.e_phnum) * size_of::<Elf_Phdr>();
    if header.e_ident[..SELFMAG] != ELFMAG || table_end > size_of_val(&headers) {
        return Err(Error::Invalid);
    }
    let mut end = base;
    // SAFETY: the table lies in `headers`, as just checked. The rest is the caller's promise.
    unsafe {
        for segment in segments(headers.as_ptr() as usize).iter().filter(|segment| segment.p_type == PT_LOAD) {
            end = map_segment(&file, offset, base, segment)?;
        }
        let table = dynamic(base, DT_RELA).unwrap_or(0);
        let count = dynamic(base, DT_RELASZ).unwrap_or(0) / size_of::<Elf_Rela>();
        for relocation in from_raw_parts((base + table) as *const Elf_Rela, count) {
            ((base + relocation.r_offset) as *mut usize).write_unaligned(base.wrapping_add(relocation.r_addend));
        }
        Ok(Loaded { entry: core::mem::transmute::<usize, Entry>(base + header.e_entry), end })
    }
}

/// Gives the first page after the segment.
///
/// # Safety
/// As for [`load`].
unsafe fn map_segment(file: &Owned, offset: u64, base: usize, segment: &Elf_Phdr) -> Result<usize> {
    let lead = segment.p_vaddr % PAGE_SIZE;
    let data_end = base + segment.p_vaddr + segment.p_filesz;
    let range = Range { start: base + segment.p_vaddr - lead, end: data_end.next_multiple_of(PAGE_SIZE) };
    let end = (base + segment.p_vaddr + segment.p_memsz).next_multiple_of(PAGE_SIZE);
    let (protection, flags) = match segment.p_flags & (PF_W | PF_X) {
        0 => (Protection::READ, MapFlags::empty()),
        PF_X => (Protection::EXECUTE, MapFlags::empty()),
        // Relocation writes to nearly every page, and one call is cheaper than a fault for each.
        _ => (Protection::WRITE, MapFlags::POPULATE),
    };
    // SAFETY: the pages are the segment's own, and one with zeros at its end is writable.
    unsafe {
        if !range.is_empty() {
            memory::map_file(file.0, offset + (segment.p_offset - lead) as u64, &Mapping { range, protection, flags })?;
        }
        if segment.p_memsz > segment.p_filesz {
            (data_end as *mut u8).write_bytes(0, range.end - data_end);
        }
        if end > range.end {
            memory::map_zeros(Range { start: range.end, end })?;
        }
    }
    Ok(end)
}

/// Makes Linux copy the page tables of an image's code and constants along with the process. It does that only for
/// a mapping in which a page has been written, and else each copy would fault the image in anew.
///
/// # Safety
/// A well-formed image, linked at 0, must be mapped privately at `base`, and there must be no other thread.
pub unsafe fn keep_mapped_in_copies(base: usize) {
    // SAFETY: the caller's promise. No byte changes, and no right is taken away.
    unsafe {
        for segment in segments(base).iter().filter(|it| it.p_type == PT_LOAD && it.p_flags & PF_W == 0) {
            let (start, end) = (base + segment.p_vaddr, base + segment.p_vaddr + segment.p_memsz);
            let range = Range { start: start - start % PAGE_SIZE, end: end.next_multiple_of(PAGE_SIZE) };
            let usual = if segment.p_flags & PF_X == 0 { Protection::READ } else { Protection::EXECUTE };
            if memory::change(range, &PageChange::Protect(usual | Protection::WRITE)).is_ok() {
                (start as *mut u8).write_volatile((start as *const u8).read_volatile());
                let _ = memory::change(range, &PageChange::Protect(usual));
            }
        }
    }
}

/// The address of a symbol that the image exports.
///
/// # Safety
/// A well-formed image, linked at 0, must be mapped at `base`.
pub unsafe fn symbol(base: usize, name: &CStr) -> Option<usize> {
    // SAFETY: the caller's promise. The hash table's second word is the number of symbols.
    unsafe {
        let count = *((base + dynamic(base, DT_HASH)?) as *const u32).add(1);
        let names = base + dynamic(base, DT_STRTAB)?;
        let symbols = from_raw_parts((base + dynamic(base, DT_SYMTAB)?) as *const Elf_Sym, count as usize);
        let found = symbols.iter().find(|symbol| CStr::from_ptr((names + symbol.st_name as usize) as _) == name)?;
        Some(base + found.st_value)
    }
}

/// # Safety
/// An ELF header and its program headers must be at `image`, for as long as the result is used.
unsafe fn segments<'a>(image: usize) -> &'a [Elf_Phdr] {
    // SAFETY: the caller's promise.
    unsafe {
        let header = &*(image as *const Elf_Ehdr);
        from_raw_parts((image + header.e_phoff) as *const Elf_Phdr, header.e_phnum.into())
    }
}

/// The value of a tag in the dynamic section.
///
/// # Safety
/// As for [`symbol`].
unsafe fn dynamic(base: usize, tag: usize) -> Option<usize> {
    // SAFETY: the caller's promise. The section is an array of pairs.
    let entries = unsafe {
        let section = segments(base).iter().find(|segment| segment.p_type == PT_DYNAMIC)?;
        from_raw_parts((base + section.p_vaddr) as *const [usize; 2], section.p_filesz / size_of::<[usize; 2]>())
    };
    entries.iter().find(|entry| entry[0] == tag).map(|entry| entry[1])
}
