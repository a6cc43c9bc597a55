//! The address space across a `fork`.
//!
//! Where the host can't copy a picoprocess, the regions go in the snapshot, and the pages that may have been written
//! follow. The child starts with no rewritten site.

use super::{
    AddressSpace, Courier, Label, Layout, MappedFile, Origin, Placement, Region, Regions, Request, Space, Traits,
};
use crate::errno::Result;
use crate::file::Backing;
use crate::host;
use crate::snapshot::{Restorer, Save, Saver, saved_by_serde, saved_fields};
use alloc::vec::Vec;
use pal_abi::{Handle, PageChange, Protection, Range};

saved_by_serde!(Traits, Label, Layout);
saved_fields!(MappedFile { location, device, inode, serial, open, zeros });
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

    /// Before such pages go elsewhere, where there are no trampolines.
    pub fn undo_patches_in_written_pages(&mut self) -> Result<()> {
        let written: Vec<_> =
            self.regions.iter().filter(|region| region.has_own_pages()).map(|region| region.range).collect();
        written.into_iter().try_for_each(|range| self.undo_patches(range))
    }

    pub fn save(&mut self, out: &mut Saver) -> Result<()> {
        self.undo_patches_in_written_pages()?;
        out.put(&(self.regions.arena(), &self.layout))?;
        self.regions.iter().filter(|region| region.is_inherited()).cloned().collect::<Vec<_>>().save(out)
    }

    pub fn send_pages(&self, mut courier: Courier, to: &Handle) -> Result<()> {
        for region in self.regions.iter().filter(|region| region.is_inherited() && region.has_own_pages()) {
            let is_hidden = region.protection.is_empty();
            let protect = |rights| host::change_pages(region.range, PageChange::Protect(rights));
            is_hidden.then(|| protect(Protection::READ)).transpose()?;
            let sent = courier.send(region, to);
            is_hidden.then(|| protect(region.protection)).transpose().and(sent)?;
        }
        Ok(())
    }
}

/// The other half of [`Space::save`] and [`Space::send_pages`].
pub fn restore(memory: &AddressSpace, input: &mut Restorer, pages: &Handle) -> Result<()> {
    let courier: Courier = input.restore()?;
    let (arena, layout): (Range, _) = input.take()?;
    *memory.lock() = Space { regions: Regions::new(arena), layout, ..Space::default() };
    for region in input.restore::<Vec<Region>>()? {
        let stream = match &region.origin {
            Origin::Zeros(_) => None,
            Origin::File(file, _) if file.zeros.is_some() => file.zeros.as_deref(),
            Origin::File(file, _) => match file.open.as_ref().map(|file| file.ops().backing()).transpose()? {
                Some(Backing::Host(stream)) => Some(stream),
                Some(Backing::Zeros) | None => None,
            },
        };
        let protection = if region.has_own_pages() { Protection::READ | Protection::WRITE } else { region.protection };
        let traits = region.traits - Traits::LOCKED - Traits::STORED;
        memory.map(Request {
            placement: Placement::Exactly(region.range.start),
            len: region.range.len(),
            protection,
            traits,
            origin: region.origin.clone(),
            stream,
            populate: false,
        })?;
        if region.has_own_pages() {
            let mut filled = Region { protection, traits, ..region.clone() };
            courier.receive(&mut filled, pages)?;
            let mut space = memory.lock();
            space.regions.insert(filled);
            space.protect(region.range, region.protection)?;
        }
    }
    Ok(())
}
