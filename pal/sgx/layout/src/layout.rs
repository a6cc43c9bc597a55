//! Where things lie in an enclave. It starts at address 0, so offsets are addresses.
//!
//! ```text
//! 64 KiB unused | guest | libOS's heap | PAL's heap | threads | manifest | libOS | header | PAL
//! ```

use crate::arch::{self, SSA_FRAME_PAGES, page};
use crate::image::Image;
use crate::{measure, thread};
use alloc::vec::Vec;
use core::fmt;
use core::mem::offset_of;
use pal_abi::{PAGE_SIZE, Protection, Range};
use sgx_types::metadata::tcs_t;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const MIN_SIZE: u64 = 64 << 20;
pub const MAX_SIZE: u64 = 1 << 40;
pub const MAX_THREADS: u32 = 4096;
/// Linux maps nothing lower.
pub const LOWEST: usize = 0x1_0000;

/// What an enclave is made from.
#[derive(Clone, Copy)]
pub struct Parts<'a> {
    /// The trusted PAL's ELF image.
    pub pal: &'a [u8],
    /// The libOS's.
    pub libos: &'a [u8],
    /// The compiled manifest.
    pub measured: &'a [u8],
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// In bytes, a power of two.
    pub size: u64,
    /// The libOS's threads. The PAL has one more, the last.
    pub threads: u32,
    /// Whether the enclave adds its memory as it needs it. If not, every page is added before it starts.
    pub edmm: bool,
}

/// What an enclave knows of itself, from the measured page before the PAL's image.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
pub struct Header {
    /// Its own address. The enclave's base isn't measured, so the way in checks this.
    pub address: usize,
    pub size: usize,
    /// 1 or 0.
    pub edmm: usize,
    /// As in [`Shape`].
    pub threads: usize,
    pub libos_entry: usize,
    libos_heap: usize,
    pal_heap: usize,
    pub first_thread: usize,
    measured: [usize; 2],
}

impl Header {
    pub fn guest(&self) -> Range {
        Range { start: LOWEST, end: self.libos_heap }
    }

    pub fn libos_heap(&self) -> Range {
        Range { start: self.libos_heap, end: self.pal_heap }
    }

    pub fn pal_heap(&self) -> Range {
        Range { start: self.pal_heap, end: self.first_thread }
    }

    pub fn measured(&self) -> Range {
        Range::at(self.measured[0], self.measured[1])
    }

    /// Where the span of a thread starts. The last index is `threads`.
    pub fn thread(&self, index: usize) -> usize {
        self.first_thread + index * thread::SPAN
    }

    /// The index of the thread whose span holds `address`.
    pub fn thread_at(&self, address: usize) -> usize {
        (address - self.first_thread) / thread::SPAN
    }
}

/// Pages that are added alike.
pub struct Segment {
    pub range: Range,
    /// Those of their SECINFO.
    pub flags: u64,
    /// What they hold, if that is measured. The enclave trusts nothing in the others.
    pub content: Option<Vec<u8>>,
}

impl Segment {
    pub(crate) fn measured(start: usize, rights: Protection, mut content: Vec<u8>) -> Self {
        content.resize(content.len().next_multiple_of(PAGE_SIZE), 0);
        let pages = Self::unmeasured(Range::at(start, content.len()), rights);
        Self { content: Some(content), ..pages }
    }

    fn unmeasured(range: Range, rights: Protection) -> Self {
        Self { range, flags: page::REGULAR | arch::rights(rights), content: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LayoutError {
    BadSize,
    BadThreads,
    TooSmall { least: u64 },
    BadImage,
}

impl fmt::Display for LayoutError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BadSize => write!(out, "sgx.enclave_size must be a power of two, of at most {}G", MAX_SIZE >> 30),
            Self::BadThreads => write!(out, "sgx.threads must be from 1 to {MAX_THREADS}"),
            Self::TooSmall { least } => write!(
                out,
                "the enclave is too small for its code and threads; raise sgx.enclave_size to \"{}M\" or more",
                least >> 20
            ),
            Self::BadImage => write!(out, "the enclave's code is damaged; sign the manifest again"),
        }
    }
}

/// The pages of an enclave.
pub struct Layout {
    header: Header,
    segments: Vec<Segment>,
}

impl Layout {
    pub fn new(parts: &Parts<'_>, shape: Shape) -> Result<Self, LayoutError> {
        if !shape.size.is_power_of_two() || shape.size > MAX_SIZE {
            return Err(LayoutError::BadSize);
        }
        if !(1..=MAX_THREADS).contains(&shape.threads) {
            return Err(LayoutError::BadThreads);
        }
        let (pal, libos) = Image::parse(parts.pal).zip(Image::parse(parts.libos)).ok_or(LayoutError::BadImage)?;
        let (size, threads) = (shape.size as usize, shape.threads as usize);
        let measured_len = parts.measured.len().next_multiple_of(PAGE_SIZE);
        let fixed = (threads + 1) * thread::SPAN + measured_len + libos.len + PAGE_SIZE + pal.len;
        // This leaves the guest over a third.
        let least = (3 * fixed as u64).next_power_of_two().max(MIN_SIZE);
        if shape.size < least {
            return Err(LayoutError::TooSmall { least });
        }

        let (pal_base, first_thread) = (size - pal.len, size - fixed);
        let libos_base = pal_base - PAGE_SIZE - libos.len;
        let header = Header {
            address: pal_base - PAGE_SIZE,
            size,
            edmm: shape.edmm.into(),
            threads,
            libos_entry: libos_base + libos.entry,
            libos_heap: first_thread - size / 4 - size / 16,
            pal_heap: first_thread - size / 4,
            first_thread,
            measured: [libos_base - measured_len, parts.measured.len()],
        };
        let mut segments = Vec::new();
        if !shape.edmm {
            segments.push(Segment::unmeasured(header.guest(), Protection::all()));
            segments.push(Segment::unmeasured(header.libos_heap(), Protection::WRITE));
            segments.push(Segment::unmeasured(header.pal_heap(), Protection::WRITE));
        }
        for index in 0..=threads {
            segments.extend(thread_segments(header.thread(index), pal_base + pal.entry, index == 0 || !shape.edmm));
        }
        segments.push(Segment::measured(header.measured[0], Protection::READ, parts.measured.into()));
        segments.extend(libos.segments(libos_base).ok_or(LayoutError::BadImage)?);
        segments.push(Segment::measured(header.address, Protection::READ, header.as_bytes().into()));
        segments.extend(pal.segments(pal_base).ok_or(LayoutError::BadImage)?);
        segments.retain(|segment| !segment.range.is_empty());
        Ok(Self { header, segments })
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// In the order in which they are added, which is that of their addresses.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// Gives `digest` the bytes whose SHA-256 is MRENCLAVE.
    pub fn measure(&self, mut digest: impl FnMut(&[u8])) {
        digest(&measure::ecreate(SSA_FRAME_PAGES, self.header.size as u64));
        for Segment { range, flags, content } in &self.segments {
            measure::pages(range.start, range.len(), *flags, content.as_deref(), &mut digest);
        }
    }
}

fn thread_segments(span: usize, entry: usize, with_stacks: bool) -> impl Iterator<Item = Segment> {
    let mut tcs = alloc::vec![0; size_of::<tcs_t>()];
    let mut set = |offset: usize, value: &[u8]| tcs[offset..][..value.len()].copy_from_slice(value);
    set(offset_of!(tcs_t, ossa), (span + thread::SSA.start).as_bytes());
    set(offset_of!(tcs_t, nssa), thread::SSA_FRAMES.as_bytes());
    set(offset_of!(tcs_t, oentry), entry.as_bytes());
    set(offset_of!(tcs_t, ofs_base), (span + thread::CONTROL).as_bytes());
    set(offset_of!(tcs_t, ogs_base), (span + thread::CONTROL).as_bytes());
    // Unused in 64-bit mode.
    set(offset_of!(tcs_t, ofs_limit), 0xfff_u32.as_bytes());
    set(offset_of!(tcs_t, ogs_limit), 0xfff_u32.as_bytes());

    let unmeasured = thread::STACKS.into_iter().filter(move |_| with_stacks).chain([thread::SSA]);
    unmeasured.map(move |part| Segment::unmeasured(Range::at(span + part.start, part.len()), Protection::WRITE)).chain(
        [
            Segment::measured(span + thread::CONTROL, Protection::WRITE, alloc::vec![0; PAGE_SIZE]),
            Segment { range: Range::at(span + thread::TCS, PAGE_SIZE), flags: page::TCS, content: Some(tcs) },
        ],
    )
}
