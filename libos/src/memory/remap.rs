//! Resizing and moving a mapping.

use super::{Origin, Placement, Region, Space, Traits};
use crate::errno::{Errno, Result, ensure};
use crate::{guest, host};
use pal_abi::{Capabilities, Mapping, PageChange, Protection, Range};

#[derive(Clone, Copy)]
pub enum Destination {
    InPlace,
    /// In place if there is room.
    Anywhere,
    Elsewhere(Placement),
}

impl Space {
    /// Makes the mapping at `old` be `len` bytes long, and gives its address. With `keep_old`, empty pages stay behind.
    pub fn remap(&mut self, mut old: Range, len: usize, destination: Destination, keep_old: bool) -> Result<usize> {
        let whole = self.regions.at(old.start).ok_or(Errno::EFAULT)?.clone();
        if len < old.len() {
            self.unmap(Range { start: old.start + len, end: old.end })?;
            old.end = old.start + len;
        }
        if len == old.len() && !matches!(destination, Destination::Elsewhere(_)) {
            return Ok(old.start);
        }
        ensure!(old.end <= whole.range.end, EFAULT);
        ensure!(!old.is_empty() || whole.traits.contains(Traits::SHARED), EINVAL);
        let source = whole.over(old);
        ensure!(!keep_old || matches!(source.origin, Origin::Zeros(_)), EINVAL);

        let grows_in_place = !old.is_empty() && self.place(Placement::Exactly(old.end), len - old.len()).is_ok();
        let new = match destination {
            Destination::Elsewhere(placement) => self.place(placement, len)?,
            _ if grows_in_place => Range::at(old.start, len),
            Destination::Anywhere => self.place(Placement::Near(0), len)?,
            Destination::InPlace => return Err(Errno::ENOMEM),
        };
        self.undo_patches(old)?;
        self.undo_patches(new)?;
        let moved = Region { range: new, ..source.clone() };
        // The host refuses pages that it keeps as several mappings, though they are alike to us.
        if !host::has(Capabilities::REMAP)
            || source.traits.contains(Traits::STORED)
            || host::move_pages(old, new).is_err()
        {
            copy_pages(&source, &moved)?;
        }
        let added = moved.over(Range { start: new.start + old.len(), ..new });
        self.regions.remove(old);
        self.regions.insert(moved);
        if let Some((file, offset)) = added.copied_from().filter(|_| !added.range.is_empty()) {
            host::map_stream(file, offset, added.mapping())?;
        }
        if keep_old {
            host::map_zeroed(source.mapping())?;
            self.regions.insert(source);
        }
        Ok(new.start)
    }
}

/// The portable way, for private memory that needs nothing more from a file.
fn copy_pages(from: &Region, to: &Region) -> Result<()> {
    let needs_file = matches!(from.origin, Origin::File(..)) && to.range.len() > from.range.len();
    ensure!(!needs_file && !from.traits.contains(Traits::SHARED), ENOMEM);
    if from.range.start == to.range.start {
        return host::map_zeroed(Mapping { range: Range { start: from.range.end, ..to.range }, ..to.mapping() });
    }
    let len = from.range.len();
    host::map_zeroed(Mapping { protection: Protection::READ | Protection::WRITE, ..to.mapping() })?;
    let copied = host::change_pages(from.range, PageChange::Protect(from.protection | Protection::READ))
        .and_then(|()| guest::copy(&guest::sink(to.range.start, len)?, guest::source(from.range.start, len)?))
        .and_then(|_| host::change_pages(to.range, PageChange::Protect(to.protection)));
    host::unmap(if copied.is_ok() { from.range } else { to.range })?;
    copied
}
