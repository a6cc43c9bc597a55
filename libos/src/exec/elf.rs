//! Checking an ELF file, and mapping it.

use super::Refusal;
use crate::errno::{Errno, Result};
use crate::file::File;
use crate::guest::{self, PATH_MAX};
use crate::host;
use crate::memory::{Label, Placement, Request, page_floor};
use crate::snapshot::{saved_by_serde, saved_fields};
use crate::task::Task;
use alloc::sync::Arc;
use alloc::vec::Vec;
use goblin::container::{Container, Ctx, Endian};
use goblin::elf::header::*;
use goblin::elf::program_header::*;
use pal_abi::{PAGE_SIZE, Position, Protection, Range};
use serde::{Deserialize, Serialize};

pub const PROGRAM_HEADER_LEN: usize = 56;
/// Linux's bound on all the program headers together.
const MAX_HEADERS_LEN: usize = 64 << 10;
const TRUNCATED: &str = "is cut short: copy or build it again";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Segment {
    pub range: Range,
    offset: usize,
    /// The rest of it is zeros.
    file_len: usize,
    pub protection: Protection,
}

/// What the headers say. Addresses are as linked.
#[derive(Serialize, Deserialize)]
pub struct Headers {
    pub is_movable: bool,
    pub entry: usize,
    pub address: usize,
    pub count: usize,
    /// At least one, within the guest's range.
    pub segments: Vec<Segment>,
    pub alignment: usize,
    pub wants_executable_stack: bool,
    /// Where in the file its interpreter's path is.
    interpreter: Option<Range>,
}

pub struct Elf {
    pub file: Arc<File>,
    pub headers: Headers,
}

saved_by_serde!(Headers);
saved_fields!(Elf { file, headers });

/// A part of the file, from `head` if that holds it.
fn read(task: &Task, file: &File, head: &[u8], part: Range) -> core::result::Result<Vec<u8>, Refusal> {
    if let Some(bytes) = head.get(part.start..part.end) {
        return Ok(bytes.into());
    }
    let mut bytes = alloc::vec![0; part.len()];
    let len = file.read(task, Position::At(part.start as u64), &[bytes.as_mut_slice().into()]);
    if len == Ok(part.len()) { Ok(bytes) } else { Err(Refusal::format(TRUNCATED)) }
}

fn require(condition: bool, reason: &'static str) -> core::result::Result<(), Refusal> {
    if condition { Ok(()) } else { Err(Refusal::format(reason)) }
}

/// `len` bytes from `start`, if they end by `limit`.
fn within(start: u64, len: u64, limit: usize) -> Option<Range> {
    start.checked_add(len).filter(|end| *end <= limit as u64).map(|_| Range::at(start as usize, len as usize))
}

impl Segment {
    fn new(header: &ProgramHeader, file_len: usize) -> core::result::Result<Self, Refusal> {
        let range = within(header.p_vaddr, header.p_memsz, host::start().guest_range.end)
            .or_else(|| {
                host::launcher::report_no_room();
                None
            })
            .filter(|_| header.p_filesz <= header.p_memsz)
            .filter(|range| header.p_filesz == 0 || range.start % PAGE_SIZE == header.p_offset as usize % PAGE_SIZE)
            .ok_or(Refusal::format("has a segment that can't be mapped"))?;
        require(header.p_filesz == 0 || within(header.p_offset, header.p_filesz, file_len).is_some(), TRUNCATED)?;
        let rights = [(PF_R, Protection::READ), (PF_W, Protection::WRITE), (PF_X, Protection::EXECUTE)];
        let protection =
            rights.into_iter().filter(|(flag, _)| header.p_flags & flag != 0).map(|(_, right)| right).collect();
        Ok(Self { range, offset: header.p_offset as usize, file_len: header.p_filesz as usize, protection })
    }
}

impl Elf {
    /// `head` is the start of `file`.
    pub fn parse(task: &Task, file: Arc<File>, head: &[u8]) -> core::result::Result<Self, Refusal> {
        require(head.starts_with(ELFMAG), "is neither an ELF program nor a #! script")?;
        require(head.get(EI_CLASS) != Some(&ELFCLASS32), "is a 32-bit program, and only x86-64 ones can run")?;
        let header = goblin::elf::Elf::parse_header(head).map_err(|_| Refusal::format(TRUNCATED))?;
        let is_native = header.e_machine == EM_X86_64 && header.e_ident[EI_DATA] == ELFDATA2LSB;
        require(is_native, "is built for another processor, and only x86-64 programs can run")?;
        require([ET_EXEC, ET_DYN].contains(&header.e_type), "is an ELF file, but not a linked program")?;
        let count = usize::from(header.e_phnum);
        let is_sane =
            usize::from(header.e_phentsize) == PROGRAM_HEADER_LEN && count * PROGRAM_HEADER_LEN <= MAX_HEADERS_LEN;
        require(is_sane, "has damaged program headers")?;

        let file_len = file.metadata(task)?.size as usize;
        let table =
            within(header.e_phoff, (count * PROGRAM_HEADER_LEN) as u64, file_len).ok_or(Refusal::format(TRUNCATED))?;
        let all =
            ProgramHeader::parse(&read(task, &file, head, table)?, 0, count, Ctx::new(Container::Big, Endian::Little));
        let all = all.map_err(|_| Refusal::format("has damaged program headers"))?;
        let of_kind = |kind| all.iter().filter(move |header| header.p_type == kind);
        let segments =
            of_kind(PT_LOAD).filter(|header| header.p_memsz > 0).map(|header| Segment::new(header, file_len));
        let segments: Vec<_> = segments.collect::<core::result::Result<_, _>>()?;
        require(!segments.is_empty(), "has nothing to load")?;
        let interpreter = of_kind(PT_INTERP).next().map(|header| {
            let path = within(header.p_offset, header.p_filesz, file_len).ok_or(Refusal::format(TRUNCATED))?;
            require((2..=PATH_MAX).contains(&path.len()), "names its interpreter wrongly").map(|()| path)
        });
        let holds_table = |segment: &&Segment| {
            (segment.offset..).contains(&table.start) && table.start - segment.offset < segment.file_len
        };
        let alignments =
            of_kind(PT_LOAD).map(|header| header.p_align as usize).filter(|a| a.is_power_of_two() && *a <= 1 << 30);
        let headers = Headers {
            is_movable: header.e_type == ET_DYN,
            entry: header.e_entry as usize,
            address: segments.iter().find(holds_table).map_or(0, |s| s.range.start + (table.start - s.offset)),
            count,
            alignment: alignments.fold(PAGE_SIZE, usize::max),
            wants_executable_stack: of_kind(PT_GNU_STACK).any(|header| header.p_flags & PF_X != 0),
            interpreter: interpreter.transpose()?,
            segments,
        };
        Ok(Self { file, headers })
    }

    pub fn interpreter_path(&self, task: &Task, head: &[u8]) -> core::result::Result<Option<Vec<u8>>, Refusal> {
        let Some(part) = self.headers.interpreter else { return Ok(None) };
        let bytes = read(task, &self.file, head, part)?;
        let path = core::ffi::CStr::from_bytes_until_nul(&bytes);
        Ok(Some(path.map_err(|_| Refusal::format("names its interpreter wrongly"))?.to_bytes().into()))
    }

    /// The pages from its first segment to its last, as linked.
    pub fn span(&self) -> Range {
        let ranges = self.headers.segments.iter().map(|segment| segment.range);
        let start = ranges.clone().map(|range| range.start).min().unwrap_or(0);
        let end = ranges.map(|range| range.end).max().unwrap_or(0);
        Range { start: page_floor(start), end: end.next_multiple_of(PAGE_SIZE) }
    }

    /// Maps it, near `hint` if it can be moved. Gives what was added to its addresses.
    pub fn map(&self, task: &Task, hint: usize) -> Result<usize> {
        let (span, alignment) = (self.span(), self.headers.alignment);
        let anywhere = Request::zeros(Placement::Near(0), 0, Protection::empty(), Label::None);
        let of_file = anywhere.of_file(task, &self.file, 0)?;
        let mut space = task.memory.lock();
        let bias = match self.headers.is_movable {
            true => {
                let room = space.place(Placement::Near(hint), span.len() + (alignment - PAGE_SIZE))?;
                room.start.next_multiple_of(alignment).wrapping_sub(span.start)
            }
            false => space.place(Placement::Exactly(span.start), span.len()).map(|_| 0).map_err(|_| Errno::ENOMEM)?,
        };
        for &Segment { range, offset, file_len, protection } in &self.headers.segments {
            let start = range.start.wrapping_add(bias);
            let (file_end, end) = (start + file_len, (start + range.len()).next_multiple_of(PAGE_SIZE));
            let mut zeros = page_floor(start);
            if file_len > 0 {
                let pages = Range { start: zeros, end: file_end.next_multiple_of(PAGE_SIZE) };
                space.map(of_file.part(pages, protection, page_floor(offset) as u64))?;
                if range.len() > file_len && protection.contains(Protection::WRITE) {
                    guest::write_bytes(file_end, &[0; PAGE_SIZE][..pages.end - file_end])?;
                }
                zeros = pages.end;
            }
            if zeros < end {
                space.map(Request::zeros(Placement::Replacing(zeros), end - zeros, protection, Label::None))?;
            }
        }
        Ok(bias)
    }
}
