//! The gate: the one page of the libOS's that a guest sees. It is a vDSO whose functions enter the libOS.
//!
//! Guests keep pointers into it, also across a checkpoint, so nothing in it may move: only append.

use super::switch::{REWRITTEN_ENTRY, VDSO_ENTRY};
use alloc::vec::Vec;
use goblin::elf::dynamic::{
    DT_HASH, DT_SONAME, DT_STRSZ, DT_STRTAB, DT_SYMENT, DT_SYMTAB, DT_VERDEF, DT_VERDEFNUM, DT_VERSYM,
};
use goblin::elf::header::{EM_X86_64, ET_DYN};
use goblin::elf::program_header::{PF_R, PF_X, PT_DYNAMIC, PT_LOAD};
use goblin::elf::sym::{STB_GLOBAL, STT_FUNC};
use goblin::elf::symver::VER_FLG_BASE;
use pal_abi::PAGE_SIZE;
use syscalls::x86_64::Sysno;
use zerocopy::IntoBytes;

const FUNCTIONS: [Sysno; 5] =
    [Sysno::clock_gettime, Sysno::gettimeofday, Sysno::time, Sysno::clock_getres, Sysno::getcpu];

/// The versions that it defines: each one's name, ELF hash, flags and place.
const VERSION_NAMES: [(&str, u32, u16, usize); 3] = [
    // The library's own name and its symbols' version. Go crashes without them.
    ("linux-vdso.so.1", 0x0dee_bfa1, VER_FLG_BASE, VERSIONS),
    ("LINUX_2.6", 0x03ae_75f6, 0, VERSIONS + 28),
    // The patched glibc's loader looks for this. It promises the entry that glibc-patches/ describes.
    ("GRAPHENE_1", 0x04ce_ed41, 0, LATER_VERSIONS),
];
const VERSION_OF_SYMBOLS: u16 = 2;

const PROGRAM_HEADERS: usize = 0x40;
const DYNAMIC: usize = 0x100;
const HASH: usize = 0x200;
const SYMBOL_VERSIONS: usize = 0x280;
const VERSIONS: usize = 0x2c0;
const SYMBOLS: usize = 0x300;
const STRINGS: usize = 0x500;
const LATER_VERSIONS: usize = 0x700;
const CODE: usize = 0x800;
const SYMBOL_LEN: usize = 24;
const FUNCTION_LEN: usize = 32;

/// The length of [`enter`]'s code.
pub const ENTER_LEN: usize = 15;

/// `lea rcx, [rip + return_distance]` and `jmp gs:[slot]`. The distance counts from the end of this code.
fn enter_through(slot: usize, return_distance: i32) -> Vec<u8> {
    [&[0x48, 0x8d, 0x0d], (return_distance + 8).as_bytes(), &[0x65, 0xff, 0x24, 0x25], (slot as u32).as_bytes()]
        .concat()
}

/// Code that does what `syscall` does, and then goes on `return_distance` bytes after its own end.
pub fn enter(return_distance: i32) -> Vec<u8> {
    enter_through(REWRITTEN_ENTRY, return_distance)
}

/// The page's contents.
pub fn image() -> Vec<u8> {
    let mut page = alloc::vec![0; PAGE_SIZE];
    let mut put = |offset: usize, parts: &[&[u8]]| {
        parts.iter().fold(offset, |offset, part| {
            page[offset..offset + part.len()].copy_from_slice(part);
            offset + part.len()
        })
    };

    put(0, &[b"\x7fELF\x02\x01\x01"]);
    let sizes: [u16; 4] = [64, 56, 2, 64];
    put(16, &[[ET_DYN, EM_X86_64, 1, 0].as_bytes(), [0, PROGRAM_HEADERS, 0].as_bytes(), &[0; 4], sizes.as_bytes()]);
    put(
        PROGRAM_HEADERS,
        &[
            [PT_LOAD, PF_R | PF_X].as_bytes(),
            [0, 0, 0, PAGE_SIZE, PAGE_SIZE, PAGE_SIZE].as_bytes(),
            [PT_DYNAMIC, PF_R].as_bytes(),
            [DYNAMIC, DYNAMIC, DYNAMIC, HASH - DYNAMIC, HASH - DYNAMIC, 8].as_bytes(),
        ],
    );
    let tags = [
        (DT_HASH, HASH),
        (DT_SYMTAB, SYMBOLS),
        (DT_SYMENT, SYMBOL_LEN),
        (DT_STRTAB, STRINGS),
        (DT_STRSZ, LATER_VERSIONS - STRINGS),
        (DT_SONAME, 1),
        (DT_VERSYM, SYMBOL_VERSIONS),
        (DT_VERDEF, VERSIONS),
        (DT_VERDEFNUM, VERSION_NAMES.len()),
    ];
    put(DYNAMIC, &[tags.map(|(tag, value)| [tag, value as u64]).as_bytes()]);

    // Each definition is 20 bytes, and its one name 8 more.
    let mut name = STRINGS + 1;
    for (number, (text, hash, flags, place)) in (1..).zip(VERSION_NAMES) {
        let to_next = VERSION_NAMES.get(usize::from(number)).map_or(0, |(.., next)| next - place);
        let words = [hash, 20, to_next as u32, (name - STRINGS) as u32, 0];
        put(place, &[[1u16, flags, number, 1].as_bytes(), words.as_bytes()]);
        name = put(name, &[text.as_bytes(), b"\0"]);
    }
    put(SYMBOL_VERSIONS + 2, &[[VERSION_OF_SYMBOLS; FUNCTIONS.len()].as_bytes()]);

    // One hash bucket, whose chain runs from the last symbol down to the first.
    let count = FUNCTIONS.len() as u32;
    let mut chain = put(HASH, &[[1, count + 1, count, 0].as_bytes()]);
    for (index, call) in FUNCTIONS.into_iter().enumerate() {
        let code = CODE + index * FUNCTION_LEN;
        let (name_index, kind_and_section) = ((name - STRINGS) as u32, [STB_GLOBAL << 4 | STT_FUNC, 0, 1, 0]);
        let symbol = SYMBOLS + (index + 1) * SYMBOL_LEN;
        put(symbol, &[name_index.as_bytes(), &kind_and_section, [code, FUNCTION_LEN].as_bytes()]);
        chain = put(chain, &[(index as u32).as_bytes()]);
        name = put(name, &[b"__vdso_", call.name().as_bytes(), b"\0"]);
        // `mov eax, number`, the entry, and `ret`.
        put(code, &[&[0xb8], call.id().as_bytes(), &enter_through(VDSO_ENTRY, 0), &[0xc3]]);
    }
    page
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_is_frozen() {
        let page = image();
        let elf = goblin::elf::Elf::parse(&page).unwrap();
        let symbols: Vec<_> = elf.dynsyms.iter().skip(1).map(|s| (&elf.dynstrtab[s.st_name], s.st_value)).collect();
        let expected = [
            ("__vdso_clock_gettime", 0x800),
            ("__vdso_gettimeofday", 0x820),
            ("__vdso_time", 0x840),
            ("__vdso_clock_getres", 0x860),
            ("__vdso_getcpu", 0x880),
        ];
        assert_eq!(symbols, expected);
        assert_eq!((REWRITTEN_ENTRY, VDSO_ENTRY, enter(0).len()), (16, 24, ENTER_LEN));
        assert_eq!(crate::cpu::switch::PATCHED_ENTRY, 120);
    }
}
