//! Patched copies of libraries, for the programs that a shell or a build starts.
//!
//! A short program traps a hundred times, at too many sites for patching to pay. But its parent has started in the
//! same way, and knows the sites. So a process whose children run programs copies the code in which it has trapped to
//! a file in memory, and patches that once. Its descendants inherit the file, and map it in place of the library's.

use super::patch::{self, Patch, PatchSet, TRAMPOLINE_LEN, shifted};
use super::{CODE, is_fixed_code};
use crate::errno::{Errno, Result, ensure};
use crate::fs::metadata_of_stream;
use crate::host::{self, pal};
use crate::io::lock;
use crate::memory::{Label, Origin, Placement, Region, Space, Traits};
use alloc::boxed::Box;
use alloc::vec::Vec;
use once_cell::race::OnceBox;
use pal_abi::*;

/// A process that starts fewer would pay for a copy and hardly use it.
const PROGRAMS_BEFORE_COPYING: u32 = 4;
/// Mapping a copy takes two more host calls, which fewer traps wouldn't repay.
const FEWEST_SITES: usize = 4;
const LARGEST_CODE: usize = 4 << 20;
const CHUNK: usize = 16 << 10;
const NEEDED: Capabilities = Capabilities::COPY_ON_WRITE.union(Capabilities::SHARED_MEMORY);

static COPIES: [OnceBox<PatchedCopy>; 4] = [const { OnceBox::new() }; 4];

/// Only files of cached mounts are copied, which should never change. This notices an upgrade on the host all the same.
#[derive(PartialEq, Eq)]
struct Version {
    identity: (u64, u64),
    changed: (i64, u32),
}

impl Version {
    fn of(file: &Handle) -> Result<Self> {
        let seen = metadata_of_stream(file)?;
        Ok(Self { identity: (seen.device, seen.inode), changed: (seen.changed.seconds, seen.changed.nanoseconds) })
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
pub struct MappedCopy {
    copy: &'static PatchedCopy,
    shift: usize,
    /// Whether the program's own patches include the copy's, as they must before any is undone.
    is_adopted: bool,
    /// Where the library's own pages aren't back yet.
    remaining: Vec<Range>,
}

impl MappedCopy {
    fn is_in(&self, range: Range) -> bool {
        [self.copy.code, self.copy.trampolines].iter().any(|part| shifted(*part, self.shift).overlaps(range))
    }

    pub fn original_address(&self, address: usize) -> Option<usize> {
        if self.is_adopted || !self.is_in(Range::at(address, 1)) {
            return None;
        }
        Some(self.copy.patches.original_address(address.wrapping_sub(self.shift))?.wrapping_add(self.shift))
    }

    /// Adds its patches to `own`, if any may depend on `range`.
    pub fn hand_over(&mut self, range: Range, own: &mut PatchSet) {
        if !self.is_adopted && self.is_in(range) {
            own.add_shifted(&self.copy.patches, self.shift);
            self.is_adopted = true;
        }
    }

    /// Maps the library's own pages in `range`, where no patch is in use any more. Else one that the guest discards
    /// would come back patched.
    pub fn withdraw_from(&mut self, range: Range) -> Result<()> {
        while let Some(index) = self.remaining.iter().position(|part| part.overlaps(range)) {
            let (whole, cut) = (self.remaining[index], self.remaining[index].intersection(range));
            let offset = self.copy.offset + (cut.start.wrapping_sub(self.shift) - self.copy.code.start) as u64;
            host::map_stream(&self.copy.library, offset, as_code(cut))?;
            self.remaining.swap_remove(index);
            let sides = [Range { end: cut.start, ..whole }, Range { start: cut.end, ..whole }];
            self.remaining.extend(sides.into_iter().filter(|side| !side.is_empty()));
        }
        Ok(())
    }

    pub fn is_withdrawn(&self) -> bool {
        self.remaining.is_empty()
    }
}

fn as_code(range: Range) -> Mapping {
    Mapping { range, protection: CODE, flags: MapFlags::empty() }
}

impl PatchedCopy {
    /// The trampolines go just below `image`, the library's lowest address, where a loader has seldom put anything yet.
    fn make(region: &Region, image: usize, sites: &[usize]) -> Result<Self> {
        let Origin::File(file, offset) = &region.origin else { return Err(Errno::EINVAL) };
        // Closing a handle would drop the process's record locks.
        ensure!(!lock::is_held_in_host((file.device, file.inode)), EBUSY);
        let library = file.location.as_ref().ok_or(Errno::ENOENT)?.open_if_cached()?;
        let version = Version::of(&library)?;
        ensure!(version.identity == (file.device, file.inode), ESTALE);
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
    /// Counts a child that has run a program, and copies the libraries once that is worth it. The caller waits for that.
    pub fn note_program_of_child(&mut self) {
        self.patches.programs_of_children = self.patches.programs_of_children.saturating_add(1);
        // A debugger's breakpoints would be lost with the copy.
        if self.patches.programs_of_children == PROGRAMS_BEFORE_COPYING && host::has(NEEDED) && !host::config().debugger
        {
            self.regions.iter().for_each(|region| self.copy_library(region));
        }
    }

    fn copy_library(&self, region: &Region) {
        let is_as_in_file = is_fixed_code(region) && !region.traits.contains(Traits::WRITTEN);
        if !is_as_in_file || region.range.len() > LARGEST_CODE || copy_for(region).is_some() {
            return;
        }
        let sites: Vec<_> = self.patches.traps.range(region.range.start..region.range.end).map(|(at, _)| *at).collect();
        if sites.len() >= FEWEST_SITES
            && let Some(place) = COPIES.iter().find(|place| place.get().is_none())
            && let Ok(copy) = PatchedCopy::make(region, self.start_of_image(region), &sites)
        {
            let _ = place.set(Box::new(copy));
        }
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

    /// Maps a patched copy for `region`, which is of `file`, if there is one and room for its trampolines. Gives
    /// whether it did.
    pub fn map_patched_copy(&mut self, region: &Region, file: &Handle) -> bool {
        let Some(copy) = is_fixed_code(region).then(|| copy_for(region)).flatten() else { return false };
        let (distance, len) = (copy.code.start - copy.trampolines.start, copy.trampolines.len());
        let Ok(range) = self.place(Placement::Exactly(region.range.start.saturating_sub(distance)), len) else {
            return false;
        };
        if Version::of(file).as_ref() != Ok(&copy.version) || host::map_stream(&copy.store, 0, as_code(range)).is_err()
        {
            return false;
        }
        if host::map_stream(&copy.store, len as u64, as_code(region.range)).is_err() {
            let _ = host::unmap(range);
            return false;
        }
        let origin = Origin::Zeros(Label::Trampolines);
        self.regions.insert(Region { range, protection: CODE, traits: Traits::empty(), origin });
        let shift = region.range.start.wrapping_sub(copy.code.start);
        self.patches.copies.push(MappedCopy { copy, shift, is_adopted: false, remaining: [region.range].into() });
        true
    }
}
