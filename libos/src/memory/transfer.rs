//! The address space across a `fork`.
//!
//! Where the host can't copy a picoprocess, the regions go in the snapshot, and the pages that may have been written
//! follow on the stream, in runs that leave out zeros. The child starts with no rewritten site.

use super::{AddressSpace, Label, Layout, MappedFile, Origin, Placement, Region, Regions, Request, Space, Traits};
use crate::errno::{Errno, Result};
use crate::file::Backing;
use crate::snapshot::{Restorer, Save, Saver, saved_by_serde, saved_fields, stream};
use crate::{guest, host};
use alloc::vec::Vec;
use pal_abi::{Handle, PAGE_SIZE, PageChange, Protection, Range};
use zerocopy::IntoBytes;

saved_by_serde!(Traits, Label, Layout);
saved_fields!(MappedFile { location, device, inode, open });
saved_fields!(Region { range, protection, traits, origin });

impl Save for Origin {
    fn save(&self, out: &mut Saver) -> Result<()> {
        match self {
            Self::Zeros(label) => Some(*label).save(out),
            Self::File(file, offset) => None::<Label>.save(out).and_then(|()| (file.clone(), *offset).save(out)),
        }
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        match input.restore()? {
            Some(label) => Ok(Self::Zeros(label)),
            None => Ok(Self::File(input.restore()?, input.restore()?)),
        }
    }
}

impl Region {
    fn is_inherited(&self) -> bool {
        !self.traits.contains(Traits::SKIP_ON_FORK) && !self.has_label(Label::Trampolines)
    }

    fn has_own_pages(&self) -> bool {
        self.traits & (Traits::WRITTEN | Traits::WIPE_ON_FORK | Traits::SHARED) == Traits::WRITTEN
    }
}

impl Space {
    /// In a copy of the picoprocess.
    pub fn keep_what_fork_inherits(&mut self) {
        let special = Traits::SKIP_ON_FORK | Traits::WIPE_ON_FORK | Traits::LOCKED;
        self.future_traits = Traits::empty();
        for region in
            self.regions.iter().filter(|region| region.traits.intersects(special)).cloned().collect::<Vec<_>>()
        {
            if region.traits.contains(Traits::SKIP_ON_FORK) {
                let _ = self.unmap(region.range);
                continue;
            }
            if region.traits.contains(Traits::WIPE_ON_FORK) {
                let _ = host::map_zeroed(region.mapping());
            }
            self.regions.insert(Region { traits: region.traits - Traits::LOCKED, ..region });
        }
    }

    pub fn save(&mut self, out: &mut Saver) -> Result<()> {
        let written: Vec<_> =
            self.regions.iter().filter(|region| region.has_own_pages()).map(|region| region.range).collect();
        written.into_iter().for_each(|range| self.undo_patches(range));
        out.put(&(self.regions.arena(), &self.layout))?;
        self.regions.iter().filter(|region| region.is_inherited()).cloned().collect::<Vec<_>>().save(out)
    }

    pub fn send_pages(&self, to: &Handle) -> Result<()> {
        for region in self.regions.iter().filter(|region| region.is_inherited() && region.has_own_pages()) {
            let is_hidden = region.protection.is_empty();
            let protect = |rights| host::change_pages(region.range, PageChange::Protect(rights));
            is_hidden.then(|| protect(Protection::READ)).transpose()?;
            let sent = send_runs(region, to);
            is_hidden.then(|| protect(region.protection)).transpose().and(sent)?;
        }
        Ok(())
    }
}

/// Sends each run of pages that the child wouldn't get right by itself: its bounds and its bytes. Empty bounds end them.
fn send_runs(region: &Region, to: &Handle) -> Result<()> {
    let mut page = [0u64; PAGE_SIZE / 8];
    let mut matters = |address: usize| {
        let is_readable = guest::read_bytes(address, page.as_mut_bytes()).is_ok();
        is_readable && (matches!(region.origin, Origin::File(..)) || page.iter().fold(0, |all, word| all | word) != 0)
    };
    let mut pages = (region.range.start..region.range.end).step_by(PAGE_SIZE);
    while let Some(start) = pages.find(|address| matters(*address)) {
        let end = pages.find(|address| !matters(*address)).unwrap_or(region.range.end);
        stream::write_all(to, [start, end].as_bytes().into())?;
        stream::write_all(to, guest::source(start, end - start)?)?;
    }
    stream::write_all(to, [0usize; 2].as_bytes().into())
}

fn receive_runs(from: &Handle) -> Result<()> {
    loop {
        let mut bounds = [0usize; 2];
        stream::read_all(from, &bounds.as_mut_bytes().into())?;
        match bounds[1].saturating_sub(bounds[0]) {
            0 => return Ok(()),
            len => stream::read_all(from, &guest::sink(bounds[0], len)?)?,
        }
    }
}

/// The other half of [`Space::save`] and [`Space::send_pages`].
pub fn restore(memory: &AddressSpace, input: &mut Restorer, pages: &Handle) -> Result<()> {
    let (arena, layout): (Range, _) = input.take()?;
    *memory.lock() = Space { regions: Regions::new(arena), layout, ..Space::default() };
    for region in input.restore::<Vec<Region>>()? {
        let stream = match &region.origin {
            Origin::Zeros(_) => None,
            Origin::File(file, _) => match file.open.as_ref().ok_or(Errno::EIO)?.ops().backing()? {
                Backing::Host(stream) => Some(stream),
                Backing::Zeros => None,
            },
        };
        memory.map(Request {
            placement: Placement::Exactly(region.range.start),
            len: region.range.len(),
            protection: if region.has_own_pages() { Protection::READ | Protection::WRITE } else { region.protection },
            traits: region.traits - Traits::LOCKED,
            origin: region.origin.clone(),
            stream,
            populate: false,
        })?;
        if region.has_own_pages() {
            receive_runs(pages)?;
            memory.lock().protect(region.range, region.protection)?;
        }
    }
    Ok(())
}
