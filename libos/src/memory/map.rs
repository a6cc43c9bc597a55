//! Making, removing and protecting mappings, and growing the heap and stacks.

use super::{Label, MappedFile, Origin, Region, Space, Traits, page_floor, pages};
use crate::errno::{Errno, Result, ensure};
use crate::file::{Backing, File};
use crate::host::{self, launcher};
use crate::task::{Limits, Task, UNLIMITED};
use crate::vaults;
use alloc::sync::Arc;
use linux_raw_sys::general::{RLIMIT_AS, RLIMIT_DATA};
use pal_abi::launch::Report;
use pal_abi::{Capabilities, Device, Handle, MapFlags, Mapping, PAGE_SIZE, PageChange, Protection, Range, Resize, Uri};

const LARGE_PAGE: usize = 2 << 20;
/// A stack stays this far from the mapping below it, as on Linux.
const STACK_GUARD_GAP: usize = 1 << 20;
/// A larger stack is mapped as the guest reaches it.
pub const LARGEST_FIRST_STACK: usize = 1 << 30;
/// Where `MAP_32BIT` maps.
const LOW_WINDOW: Range = Range { start: 1 << 30, end: 2 << 30 };

#[derive(Clone, Copy)]
pub enum Placement {
    /// At this address if it is free and not zero, and else anywhere.
    Near(usize),
    /// The same, in the lowest 2 GiB.
    Low(usize),
    /// At this address, in place of what is there.
    Replacing(usize),
    /// At this address, or `EEXIST`.
    Exactly(usize),
}

pub struct Request<'a> {
    pub placement: Placement,
    /// A multiple of the page size.
    pub len: usize,
    pub protection: Protection,
    pub traits: Traits,
    pub origin: Origin,
    /// The host's file, unless the pages start as zeros.
    pub stream: Option<&'a Handle>,
    pub populate: bool,
}

impl<'a> Request<'a> {
    pub fn zeros(placement: Placement, len: usize, protection: Protection, label: Label) -> Self {
        let origin = Origin::Zeros(label);
        Self { placement, len, protection, traits: Traits::empty(), origin, stream: None, populate: false }
    }

    /// Makes it a mapping of `file`, unless that is one of zeros.
    pub fn of_file(self, task: &Task, file: &'a Arc<File>, offset: u64) -> Result<Self> {
        let Backing::Host(stream) = file.ops().backing()? else { return Ok(self) };
        let metadata = file.metadata(task)?;
        let mapped = MappedFile {
            location: file.location().cloned(),
            device: metadata.device,
            inode: metadata.inode,
            serial: 0,
            zeros: None,
            open: (self.traits.contains(Traits::SHARED)
                || !host::has(Capabilities::COPY_ON_WRITE)
                || vaults::is_ours(stream))
            .then(|| file.clone()),
        };
        Ok(Self { origin: Origin::File(Arc::new(mapped), offset), stream: Some(stream), ..self })
    }

    /// Another private part of the same file, in place of what is at `range`.
    pub fn part(&self, range: Range, protection: Protection, offset: u64) -> Self {
        let origin = match &self.origin {
            Origin::File(file, _) => Origin::File(file.clone(), offset),
            zeros => zeros.clone(),
        };
        Self { placement: Placement::Replacing(range.start), len: range.len(), protection, origin, ..*self }
    }
}

fn shared_zeros(len: usize) -> Result<Arc<MappedFile>> {
    let mut mapped = MappedFile { serial: crate::unique::number(), ..MappedFile::default() };
    if host::has(Capabilities::SHARED_MEMORY) && !host::has(Capabilities::COPY_ON_WRITE) {
        let file = host::open(&Uri::Device(Device::Memory))?;
        host::pal().stream_set_length(&file, &Resize::To(len as u64))?;
        mapped.zeros = Some(file.into());
    }
    Ok(Arc::new(mapped))
}

fn no_room() -> Errno {
    launcher::report_no_room();
    Errno::ENOMEM
}

fn sharing_refused() -> Errno {
    static NEWS: launcher::Once = launcher::Once::new();
    if !host::has(Capabilities::SHARED_MEMORY) {
        NEWS.report(&Report::SharingRefused);
    }
    Errno::ENODEV
}

impl Traits {
    fn implied_by(protection: Protection) -> Self {
        if protection.contains(Protection::WRITE) { Self::WRITTEN } else { Self::empty() }
    }
}

impl Region {
    pub(super) fn mapping(&self) -> Mapping {
        let mut flags = MapFlags::empty();
        // A shared mapping that can never write only needs to see changes, which a private one does too.
        let needs_sharing = !self.traits.contains(Traits::READ_ONLY) || host::has(Capabilities::SHARED_MEMORY);
        flags.set(MapFlags::SHARED, self.traits.contains(Traits::SHARED) && needs_sharing);
        flags.set(MapFlags::SPARSE, self.traits.contains(Traits::SPARSE));
        Mapping { range: self.range, protection: self.protection, flags }
    }

    /// If its pages are a copy of a part of a vault's file, which the host can't fetch again: that file, and the offset.
    pub(super) fn copied_from(&self) -> Option<(&Handle, u64)> {
        let Origin::File(file, offset) = &self.origin else { return None };
        let Ok(Backing::Host(stream)) = file.open.as_ref()?.ops().backing() else { return None };
        (vaults::is_ours(stream) && !self.mapping().flags.contains(MapFlags::SHARED)).then_some((stream, *offset))
    }

    /// Whether it counts towards `RLIMIT_DATA`.
    pub fn is_data(&self) -> bool {
        self.protection.contains(Protection::WRITE) && !self.traits.intersects(Traits::SHARED | Traits::GROWS_DOWN)
    }
}

impl Space {
    /// Chooses the addresses for a mapping.
    pub fn place(&self, placement: Placement, len: usize) -> Result<Range> {
        let guest = host::start().guest_range;
        let in_guest = |start| pages(start, len).filter(|range| guest.intersection(*range) == *range);
        let if_free = |hint| in_guest(page_floor(hint)).filter(|range| self.regions.is_free(*range)).map(|r| r.start);
        let start = match placement {
            Placement::Replacing(start) | Placement::Exactly(start) => {
                ensure!(start >= guest.start, EPERM);
                let range = in_guest(start).ok_or_else(no_room)?;
                ensure!(matches!(placement, Placement::Replacing(_)) || self.regions.is_free(range), EEXIST);
                Some(start)
            }
            Placement::Low(hint) => if_free(hint)
                .filter(|start| start + len <= LOW_WINDOW.end)
                .or_else(|| self.regions.find_room_in(len, LOW_WINDOW)),
            Placement::Near(hint) => if_free(hint)
                .or_else(|| {
                    self.regions.find_room(len, if len.is_multiple_of(LARGE_PAGE) { LARGE_PAGE } else { PAGE_SIZE })
                })
                .or_else(|| self.regions.find_room_in(len, guest)),
        };
        start.map(|start| Range::at(start, len)).ok_or_else(no_room)
    }

    /// `ENOMEM` unless `limits` allow `len` more bytes.
    pub fn admit(&self, limits: &Limits, len: usize, is_data: bool) -> Result<()> {
        let fits = |used: usize, limit: u64| used.saturating_add(len) as u64 <= limit;
        let total = self.regions.total();
        // The first stack is mapped whole, and Linux would count only what has been used of it.
        let stack = || self.regions.at(self.layout.stack_start).map_or(0, |stack| stack.range.len());
        ensure!(fits(total, limits.soft(RLIMIT_AS)) || fits(total - stack(), limits.soft(RLIMIT_AS)), ENOMEM);
        let data_limit = if is_data { limits.soft(RLIMIT_DATA) } else { UNLIMITED };
        ensure!(fits(total, data_limit) || fits(self.regions.measure(Region::is_data), data_limit), ENOMEM);
        Ok(())
    }

    pub fn map(&mut self, request: Request<'_>) -> Result<usize> {
        let range = self.place(request.placement, request.len)?;
        let traits = request.traits | self.future_traits | Traits::implied_by(request.protection);
        let mut region = Region { range, protection: request.protection, traits, origin: request.origin };
        let mut mapping = region.mapping();
        mapping.flags.set(MapFlags::POPULATE, request.populate || traits.contains(Traits::LOCKED));
        self.undo_patches(range)?;
        // Shared zeros are an object of their own, which must not merge with its neighbours.
        let zeros = (traits.contains(Traits::SHARED) && request.stream.is_none()).then(|| shared_zeros(range.len()));
        let zeros = zeros.transpose()?;
        if let Some(zeros) = &zeros {
            region.origin = Origin::File(zeros.clone(), 0);
        }
        match (&region.origin, request.stream.or(zeros.as_ref().and_then(|zeros| zeros.zeros.as_deref()))) {
            (Origin::File(_, offset), Some(stream)) => match self.map_patched_copy(&region, stream) {
                true => Ok(()),
                false => host::map_stream(stream, *offset, mapping),
            },
            _ => host::map_zeroed(mapping),
        }
        .map_err(|error| if error == Errno::EOPNOTSUPP { sharing_refused() } else { error })?;
        self.regions.insert(region);
        Ok(range.start)
    }

    pub fn unmap(&mut self, range: Range) -> Result<()> {
        let range = range.intersection(host::start().guest_range);
        if !range.is_empty() {
            self.undo_patches(range)?;
            host::unmap(range)?;
            self.regions.remove(range);
        }
        Ok(())
    }

    /// Like Linux, it changes the pages before a hole or a refusal.
    pub fn protect(&mut self, range: Range, protection: Protection) -> Result<()> {
        self.undo_patches(range)?;
        let mut done = range.start;
        for part in self.regions.parts(range) {
            ensure!(part.range.start == done, ENOMEM);
            ensure!(!(protection.contains(Protection::WRITE) && part.traits.contains(Traits::READ_ONLY)), EACCES);
            if part.protection != protection {
                host::change_pages(part.range, PageChange::Protect(protection))?;
            }
            done = part.range.end;
            self.regions.insert(Region { protection, traits: part.traits | Traits::implied_by(protection), ..part });
        }
        ensure!(done == range.end, ENOMEM);
        Ok(())
    }

    /// Moves the break to `end` if it can.
    pub fn set_break(&mut self, limits: &Limits, end: usize) -> Result<()> {
        let heap = self.layout.heap;
        let wanted = end.checked_sub(heap.start).and_then(|len| pages(heap.start, len)).ok_or(Errno::ENOMEM)?.end;
        let mapped = heap.end.next_multiple_of(PAGE_SIZE);
        if wanted > mapped {
            let len = wanted - mapped;
            self.admit(limits, len, true)?;
            self.map(Request::zeros(
                Placement::Exactly(mapped),
                len,
                Protection::READ | Protection::WRITE,
                Label::Heap,
            ))?;
        } else {
            self.unmap(Range { start: wanted, end: mapped })?;
        }
        self.layout.heap.end = end;
        Ok(())
    }

    /// Extends the stack above `address` down to it, if that makes it no longer than `limit`.
    pub fn grow_stack(&mut self, address: usize, limit: u64) -> Result<()> {
        let start = page_floor(address);
        let stack = self.regions.after(start).filter(|stack| stack.traits.contains(Traits::GROWS_DOWN));
        let stack = stack.ok_or(Errno::EFAULT)?.clone();
        let floor = self.regions.before(start).map_or(0, |below| below.range.end + STACK_GUARD_GAP);
        ensure!(start >= floor && start < stack.range.start && (stack.range.end - start) as u64 <= limit, ENOMEM);
        let extension = Region { range: Range { start, end: stack.range.start }, ..stack };
        host::map_zeroed(extension.mapping())?;
        self.regions.insert(extension);
        Ok(())
    }

    /// After `RLIMIT_STACK` has risen. The first stack is mapped whole, since a system call can't make it grow.
    pub fn fit_stack_to(&mut self, limit: u64) {
        if let Some(stack) = self.regions.at(self.layout.stack_start) {
            let floor = self.regions.before(stack.range.start).map_or(0, |below| below.range.end + STACK_GUARD_GAP);
            let wanted = stack.range.end.saturating_sub(page_floor(limit as usize).min(LARGEST_FIRST_STACK));
            let _ = self.grow_stack(wanted.max(floor), limit);
        }
    }
}
