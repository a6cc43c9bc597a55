//! Patched copies of libraries, for the programs that a shell or a build starts.
//!
//! A short program traps a hundred times, at too many sites for patching to pay. But its parent has started in the
//! same way, and knows the sites. So a process whose children run programs copies the code in which it has trapped to
//! a file in memory, and patches that once. Its descendants inherit the file, and map it in place of the library's.

use super::patch::{self, Patch, PatchSet, TRAMPOLINE_LEN};
use super::{CODE, is_fixed_code};
use crate::errno::{Errno, Result, ensure};
use crate::host::{self, pal};
use crate::memory::{Label, Origin, Region, Space, Traits};
use crate::time::SECOND;
use alloc::boxed::Box;
use alloc::vec::Vec;
use once_cell::race::OnceBox;
use pal_abi::*;

/// Copying the C library costs about as much as the traps of this many programs.
const PROGRAMS_BEFORE_COPYING: u32 = 4;
/// Mapping a copy costs about as much as this many traps.
const FEWEST_SITES: usize = 4;
const LARGEST_CODE: usize = 4 << 20;
const CHUNK: usize = 16 << 10;
const NEEDED: Capabilities = Capabilities::COPY_ON_WRITE.union(Capabilities::SHARED_MEMORY);

static COPIES: [OnceBox<PatchedCopy>; 4] = [const { OnceBox::new() }; 4];

/// Tells a file from all others, and from what it was before a change.
#[derive(PartialEq, Eq)]
struct Version {
    identity: (u64, u64),
    changed: (i64, u32),
}

impl Version {
    fn of(file: &Handle) -> Result<Self> {
        let mut seen = Metadata::default();
        host::query(file, Query::Metadata(&mut seen))?;
        Ok(Self { identity: (seen.device, seen.inode), changed: (seen.changed.seconds, seen.changed.nanoseconds) })
    }

    /// A file's times are coarse, so a second change may not show beside a recent one.
    fn is_settled(&self) -> bool {
        self.changed.0 < (host::now(Clock::Calendar) / SECOND) as i64 - 2
    }
}

/// Its addresses are those that the library had in the process that made it.
struct PatchedCopy {
    library: Handle,
    version: Version,
    /// Of the code, in the library.
    offset: u64,
    code: Range,
    trampolines: Range,
    /// The trampolines, and then the code.
    store: Handle,
    patches: PatchSet,
}

/// A copy that is mapped, this far from its own addresses.
#[derive(Clone, Copy)]
pub struct MappedCopy {
    copy: &'static PatchedCopy,
    shift: usize,
}

impl MappedCopy {
    fn shifted(self, range: Range) -> Range {
        Range::at(range.start.wrapping_add(self.shift), range.len())
    }

    pub fn code(self) -> Range {
        self.shifted(self.copy.code)
    }

    pub fn depends_on(self, range: Range) -> bool {
        range.overlaps(self.code()) || range.overlaps(self.shifted(self.copy.trampolines))
    }

    pub fn original_address(self, address: usize) -> Option<usize> {
        self.depends_on(Range::at(address, 1)).then_some(())?;
        Some(self.copy.patches.original_address(address.wrapping_sub(self.shift))?.wrapping_add(self.shift))
    }

    /// Maps the library's own code in its place.
    pub fn undo(self) -> Result<()> {
        host::map_stream(&self.copy.library, self.copy.offset, as_code(self.code()))
    }
}

fn as_code(range: Range) -> Mapping {
    Mapping { range, protection: CODE, flags: MapFlags::empty() }
}

impl PatchedCopy {
    /// The trampolines go just below `image`, the library's lowest address, where there is nothing yet when it is loaded.
    fn make(region: &Region, image: usize, sites: &[usize]) -> Result<Self> {
        let Origin::File(file, offset) = &region.origin else { return Err(Errno::EINVAL) };
        let library = file.location.as_ref().ok_or(Errno::ENOENT)?.open_on_host()?;
        let version = Version::of(&library)?;
        ensure!(version.identity == (file.device, file.inode) && version.is_settled(), ESTALE);
        let len = (sites.len() * TRAMPOLINE_LEN).next_multiple_of(PAGE_SIZE);
        let trampolines = Range::at(image.checked_sub(len).ok_or(Errno::ENOMEM)?, len);
        let (store, patches) = (host::open(&Uri::Device(Device::Memory))?, PatchSet::default());
        let mut copy = Self { library, version, offset: *offset, code: region.range, trampolines, store, patches };
        for start in (copy.code.start..copy.code.end).step_by(CHUNK) {
            copy.write(start, &copy.read(copy.code.intersection(Range::at(start, CHUNK)))?)?;
        }
        for (site, trampoline) in sites.iter().zip((trampolines.start..).step_by(TRAMPOLINE_LEN)) {
            let window = patch::window(copy.code, *site);
            if let Some(patch) = Patch::plan(&copy.read(window)?, window.start, *site, &copy.patches) {
                patch.edits(trampoline).iter().try_for_each(|(address, bytes)| copy.write(*address, bytes))?;
                copy.patches.insert(trampoline, patch);
            }
        }
        Ok(copy)
    }

    /// The library's own bytes, and zeros after its end.
    fn read(&self, range: Range) -> Result<Vec<u8>> {
        let mut bytes = alloc::vec![0; range.len()];
        host::read_at(&self.library, self.offset + (range.start - self.code.start) as u64, &mut bytes).map(|_| bytes)
    }

    fn write(&self, address: usize, bytes: &[u8]) -> Result<()> {
        let offset = match address.checked_sub(self.code.start) {
            Some(in_code) => self.trampolines.len() + in_code,
            None => address - self.trampolines.start,
        };
        let written =
            pal().stream_write(&self.store, &Transfer::at(offset as u64), [bytes.into()].as_slice().into())?;
        ensure!(written == bytes.len(), ENOSPC);
        Ok(())
    }

    /// Whether `region` maps the part of the file that this is a copy of.
    fn stands_for(&self, region: &Region) -> bool {
        let Origin::File(file, offset) = &region.origin else { return false };
        (self.version.identity, self.offset, self.code.len())
            == ((file.device, file.inode), *offset, region.range.len())
    }
}

fn copy_for(region: &Region) -> Option<&'static PatchedCopy> {
    COPIES.iter().map_while(OnceBox::get).find(|copy| copy.stands_for(region))
}

impl Space {
    /// Counts a child that has run a program, and copies the libraries once that is worth it.
    pub fn note_program_of_child(&mut self) {
        self.patches.programs_of_children = self.patches.programs_of_children.saturating_add(1);
        // A debugger's breakpoints would be lost with the copy.
        if self.patches.programs_of_children == PROGRAMS_BEFORE_COPYING && host::has(NEEDED) && !host::config().debugger
        {
            self.regions.iter().for_each(|region| _ = self.copy_library(region));
        }
    }

    fn copy_library(&self, region: &Region) -> Option<()> {
        let is_as_in_file = is_fixed_code(region) && !region.traits.contains(Traits::WRITTEN);
        (is_as_in_file && region.range.len() <= LARGEST_CODE && copy_for(region).is_none()).then_some(())?;
        let sites: Vec<_> = self.patches.traps.range(region.range.start..region.range.end).map(|(at, _)| *at).collect();
        let place = COPIES.iter().find(|place| place.get().is_none()).filter(|_| sites.len() >= FEWEST_SITES)?;
        place.set(Box::new(PatchedCopy::make(region, self.start_of_image(region), &sites).ok()?)).ok()
    }

    /// The lowest address of the mappings of one file that lead up to `region`.
    fn start_of_image(&self, region: &Region) -> usize {
        let inode = |region: &Region| if let Origin::File(file, _) = &region.origin { Some(file.inode) } else { None };
        let mut start = region.range.start;
        while let Some(below) = self.regions.at(start - 1).filter(|below| inode(below) == inode(region)) {
            start = below.range.start;
        }
        start
    }

    /// Maps a patched copy for `region`, which is of `file`, if there is one and room for its trampolines.
    pub fn map_patched_copy(&mut self, region: &Region, file: &Handle) -> Option<()> {
        let copy = is_fixed_code(region).then(|| copy_for(region))??;
        let mapped = MappedCopy { copy, shift: region.range.start.wrapping_sub(copy.code.start) };
        let distance = copy.code.start - copy.trampolines.start;
        (region.range.start >= host::start().guest_range.start + distance).then_some(())?;
        let range = mapped.shifted(copy.trampolines);
        (self.regions.is_free(range) && Version::of(file).ok()? == copy.version).then_some(())?;
        host::map_stream(&copy.store, 0, as_code(range)).ok()?;
        let origin = Origin::Zeros(Label::Trampolines);
        self.regions.insert(Region { range, protection: CODE, traits: Traits::empty(), origin });
        host::map_stream(&copy.store, range.len() as u64, as_code(region.range)).ok()?;
        self.patches.copies.push(mapped);
        Some(())
    }
}
