//! What one ELF file needs, and the system calls in it.

use super::code::{self, RAX, RDI};
use super::{CALLS, Support};
use crate::error::{Error, Result, fail, reason};
use crate::text::show;
use goblin::elf::{Elf, Sym, header, program_header};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

const MAX_GIB: u64 = 2;
const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";

pub struct Object {
    pub path: PathBuf,
    /// Its interpreter too.
    pub needed: Vec<String>,
    pub search_path: Vec<PathBuf>,
    pub imports: BTreeSet<String>,
    pub sites: Vec<Site>,
}

pub struct Site {
    pub number: Option<u32>,
    /// In the C library, which has a function for nearly every call: the names of the one that holds it.
    pub wrappers: Vec<String>,
}

/// The first bytes of a regular file.
pub fn head(path: &Path, len: u64) -> Result<Vec<u8>> {
    let unreadable = |error| Error(format!("can't read {}: {}", show(path), reason(&error)));
    if !path.metadata().map_err(unreadable)?.is_file() {
        fail!("{} isn't a regular file; name a program", show(path));
    }
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(len).read_to_end(&mut bytes)).map_err(unreadable)?;
    Ok(bytes)
}

/// Whether a file starts as an x86-64 program or library does.
pub fn is_native(path: &Path) -> bool {
    head(path, 64).ok().and_then(|head| Elf::parse_header(&head).ok()).is_some_and(|elf| {
        (elf.e_machine, elf.e_ident[header::EI_CLASS]) == (header::EM_X86_64, header::ELFCLASS64)
            && [header::ET_EXEC, header::ET_DYN].contains(&elf.e_type)
    })
}

impl Object {
    pub fn read(path: &Path) -> Result<Self> {
        if !is_native(path) {
            head(path, 0)?;
            fail!("{} isn't an x86-64 ELF program or library, nor a script", show(path));
        }
        if path.metadata().is_ok_and(|file| file.len() > MAX_GIB << 30) {
            fail!("{} is too large: the limit is {MAX_GIB} GiB", show(path));
        }
        let bytes = head(path, MAX_GIB << 30)?;
        let elf = Elf::parse(&bytes).map_err(|error| Error(format!("{} is damaged: {error}", show(path))))?;
        let origin = path.parent().unwrap_or(path).to_string_lossy();
        let directories = elf.runpaths.iter().chain(&elf.rpaths).flat_map(|list| list.split(':'));
        let name = |symbol: &Sym| elf.dynstrtab.get_at(symbol.st_name).map(str::to_owned);
        let is_libc = elf.soname.is_some_and(|name| name.starts_with("libc.so")) || path.ends_with("libc.so");
        let exported: Vec<_> = elf.dynsyms.iter().filter(|symbol| is_libc && symbol.is_function()).collect();
        let wrappers = |address: u64, number: Option<u32>| {
            let holds =
                |symbol: &&Sym| address.checked_sub(symbol.st_value).is_some_and(|offset| offset < symbol.st_size);
            let mut names: Vec<_> = exported.iter().filter(holds).filter_map(name).collect();
            // A function may leave an absent call to a helper that has no symbol, as `settimeofday` does.
            let call =
                number.and_then(|number| CALLS.get(&number)).filter(|call| matches!(call.support, Support::Absent(_)));
            names.extend(call.and_then(|call| exported.iter().filter_map(name).find(|name| name == call.name)));
            names
        };
        Ok(Self {
            path: path.into(),
            needed: elf.libraries.iter().chain(&elf.interpreter).map(|name| name.to_string()).collect(),
            search_path: directories
                .map(|name| name.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin).into())
                .collect(),
            imports: elf
                .dynsyms
                .iter()
                .filter(|symbol| symbol.st_shndx == 0)
                .filter_map(|symbol| name(&symbol))
                .collect(),
            sites: sites(&elf, &bytes)
                .into_iter()
                .map(|(address, number)| Site { number, wrappers: wrappers(address, number) })
                .collect(),
        })
    }
}

/// The address and number of each `syscall` instruction, and of each call of the C library's `syscall` function.
fn sites(elf: &Elf, bytes: &[u8]) -> Vec<(u64, Option<u32>)> {
    let loaded =
        elf.program_headers.iter().filter(|part| part.p_type == program_header::PT_LOAD && part.is_executable());
    let segments: Vec<_> = loaded.filter_map(|part| Some((part.p_vaddr, bytes.get(part.file_range())?))).collect();
    let is_import =
        |index| elf.dynsyms.get(index).and_then(|symbol| elf.dynstrtab.get_at(symbol.st_name)) == Some("syscall");
    let relocations = elf.pltrelocs.iter().chain(&elf.dynrelas).filter(|relocation| relocation.r_sym != 0);
    let slots: Vec<_> =
        relocations.filter(|relocation| is_import(relocation.r_sym)).map(|slot| slot.r_offset).collect();
    let is_own = |symbol: &Sym| {
        symbol.st_value != 0 && symbol.is_function() && elf.strtab.get_at(symbol.st_name) == Some("syscall")
    };
    let mut entries: Vec<_> = elf.syms.iter().filter(is_own).map(|symbol| symbol.st_value).collect();

    let mut found = Vec::new();
    for &(base, code) in &segments {
        let leads_to = |addresses: &[u64], offset| {
            code::target(code, offset).is_some_and(|to| addresses.contains(&base.wrapping_add(to)))
        };
        let mut candidates: Vec<_> = code::syscall_candidates(code).map(|offset| (offset, RAX)).collect();
        // `call [slot]`, and `jmp [slot]`, which is a stub of the PLT.
        for (kind, is_stub) in [(0x15, false), (0x25, true)].into_iter().filter(|_| !slots.is_empty()) {
            for second in code::offsets_of(kind, code)
                .filter(|&second| code[..second].ends_with(&[0xff]) && leads_to(&slots, second + 1))
            {
                let before = &code[..second - 1];
                let stub = [before, before.strip_suffix(&[0xf2]).unwrap_or(before)]
                    .map(|before| before.strip_suffix(ENDBR64).unwrap_or(before));
                match is_stub {
                    true => entries.extend(stub.map(|before| base.wrapping_add(before.len() as u64))),
                    false => candidates.push((before.len(), RDI)),
                }
            }
        }
        for call_or_jump in [0xe8, 0xe9].into_iter().filter(|_| !entries.is_empty()) {
            let calls = code::offsets_of(call_or_jump, code).filter(|offset| leads_to(&entries, offset + 1));
            candidates.extend(calls.map(|offset| (offset, RDI)));
        }
        let site = |(offset, register): (usize, usize)| {
            Some((base.wrapping_add(offset as u64), code::constants_at(code, offset)?[register]))
        };
        found.extend(candidates.into_iter().filter_map(site));
    }
    found
}
