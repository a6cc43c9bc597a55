//! The address space, in a checkpoint. Only the pages that differ from their zeros or their file are stored.

use super::{Label, Layout, MappedFile, Origin, Placement, Region, Regions, Request, Space, Traits};
use crate::checkpoint::{Explain, Outcome, Problem, Restoring, Saving, is_zero, refuse};
use crate::cpu::gate;
use crate::errno::{Errno, Result};
use crate::file::{File, OpenFlags};
use crate::ipc::segment::{self, Attachment};
use crate::{fs, guest, host};
use alloc::collections::btree_map::{BTreeMap, Entry};
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use pal_abi::{Handle, Mapping, PAGE_SIZE, PageChange, Protection, Query, Range};
use stored::{Backing, MAX_PIECE, Piece, Place, Trait};

const READ_WRITE: Protection = Protection::READ.union(Protection::WRITE);
/// A shorter run of a warm checkpoint is read, since it isn't worth a mapping of its own.
const SHORTEST_MAPPED: usize = 16 * PAGE_SIZE;

const TRAITS: [(Traits, Trait); 7] = [
    (Traits::SHARED, Trait::Shared),
    (Traits::READ_ONLY, Trait::NeverWritable),
    (Traits::GROWS_DOWN, Trait::GrowsDown),
    (Traits::LOCKED, Trait::Locked),
    (Traits::SPARSE, Trait::Sparse),
    (Traits::SKIP_ON_FORK, Trait::SkippedOnFork),
    (Traits::WIPE_ON_FORK, Trait::WipedOnFork),
];

stored::mirror!(Layout, stored::Layout { code, data, heap, stack_start, arguments, environment, auxiliary_vector });

pub fn save(saving: &mut Saving<'_>) -> Outcome<stored::Memory> {
    // The lock isn't held, since saving may have to answer a question about this memory.
    let space = saving.task.memory.lock();
    let (arena, layout) = (space.regions.arena().into(), space.layout.clone().into());
    let locks_future = space.future_traits.contains(Traits::LOCKED);
    let regions: Vec<_> =
        space.regions.iter().filter(|region| !region.has_label(Label::Trampolines)).cloned().collect();
    drop(space);
    let mut buffer = Vec::new();
    let regions = regions.iter().map(|region| save_region(region, saving, &mut buffer)).collect::<Outcome<_>>()?;
    Ok(stored::Memory { arena, layout, locks_future, regions })
}

fn save_region(region: &Region, saving: &mut Saving<'_>, buffer: &mut Vec<u8>) -> Outcome<stored::Region> {
    // Each copy of a warm checkpoint must draw its own randomness, as a fork's child does.
    let is_wiped = saving.ledger.request.is_warm && region.traits.contains(Traits::WIPE_ON_FORK);
    let is_written = region.traits & (Traits::WRITTEN | Traits::SHARED) == Traits::WRITTEN && !is_wiped;
    let mut zeros = |backing, saving: &mut Saving<'_>| -> Outcome<_> {
        let pages = is_written.then(|| save_pages(region, region.range.start as u64, None, saving, buffer));
        Ok((backing, pages.transpose()?.unwrap_or_default()))
    };
    let (backing, pages) = match &region.origin {
        Origin::Zeros(Label::Gate) => (Backing::Gate, Vec::new()),
        Origin::Zeros(Label::Heap) => zeros(Backing::Heap, saving)?,
        Origin::Zeros(Label::Stack) => zeros(Backing::Stack, saving)?,
        Origin::Zeros(Label::None | Label::Trampolines) => zeros(Backing::Zeros, saving)?,
        Origin::File(file, offset) => save_mapping(region, file, *offset, is_written, saving, buffer)?,
    };
    let traits = TRAITS.iter().filter(|(ours, _)| region.traits.contains(*ours)).map(|(_, stored)| *stored).collect();
    Ok(stored::Region { range: region.range.into(), protection: region.protection.bits(), traits, backing, pages })
}

fn save_mapping(
    region: &Region,
    file: &MappedFile,
    offset: u64,
    is_written: bool,
    saving: &mut Saving<'_>,
    buffer: &mut Vec<u8>,
) -> Outcome<(Backing, Vec<Piece>)> {
    let is_shared = region.traits.contains(Traits::SHARED);
    if let Some(attachment) = file.open.as_ref().and_then(|open| open.downcast::<Attachment>()) {
        return Ok((Backing::Segment(attachment.number(), offset), Vec::new()));
    }
    if file.serial != 0 {
        let (id, len) = ((0, file.serial), region.range.len() as u64);
        if saving.ledger.unnamed.insert((id, offset, len)) {
            let pieces = save_pages(region, offset, None, saving, buffer)?;
            let (origin, contents) =
                (stored::UnnamedOrigin::Memory(b"zero".into()), stored::Contents { len: offset + len, pieces });
            let (owner, modified) = ((host::config().uid, host::config().gid), pal_abi::Timestamp::default().into());
            let record = stored::Unnamed { id, origin, permissions: 0o777, owner, modified, seals: 0, contents };
            saving.shared.unnamed.push(record);
        }
        return Ok((Backing::File(Place::Unnamed(id), offset), Vec::new()));
    }
    let Some(location) = &file.location else { refuse!("one of the caller's streams is mapped") };
    let place = fs::checkpoint::save_mapped(location, is_shared, saving)?;
    if !is_written {
        return Ok((Backing::File(place, offset), Vec::new()));
    }
    let (original, len) = fs::checkpoint::open_to_read(location)?;
    // Pages past the file's end can't be touched.
    let backed = (len.saturating_sub(offset) as usize).next_multiple_of(PAGE_SIZE).min(region.range.len());
    let part = region.over(Range::at(region.range.start, backed));
    let pages = save_pages(&part, region.range.start as u64, Some((&original, offset)), saving, buffer)?;
    Ok((Backing::File(place, offset), pages))
}

/// The parts of zeroed memory that may have been touched.
fn resident_parts(range: Range) -> Result<Vec<Range>> {
    const WINDOW: usize = 256 << 20;
    let (mut parts, mut pages) = (Vec::<Range>::new(), vec![0; range.len().min(WINDOW) / PAGE_SIZE]);
    for start in (range.start..range.end).step_by(WINDOW) {
        let window = Range::at(start, WINDOW).intersection(range);
        let pages = &mut pages[..window.len() / PAGE_SIZE];
        host::query(&host::start().process, Query::Residency(window, (&mut *pages).into()))?;
        if is_zero(pages) {
            continue;
        }
        for (address, _) in (start..).step_by(PAGE_SIZE).zip(pages).filter(|(_, state)| **state & 1 != 0) {
            match parts.last_mut() {
                Some(last) if last.end == address => last.end += PAGE_SIZE,
                _ => parts.push(Range::at(address, PAGE_SIZE)),
            }
        }
    }
    Ok(parts)
}

/// Stores the pages that differ from zeros, or from a file at an offset. The first would be `at`.
fn save_pages(
    region: &Region,
    at: u64,
    original: Option<(&Handle, u64)>,
    saving: &mut Saving<'_>,
    buffer: &mut Vec<u8>,
) -> Result<Vec<Piece>> {
    let may_skip = saving.ledger.request.has_no_swap && original.is_none() && !region.traits.contains(Traits::STORED);
    let parts = may_skip.then(|| resident_parts(region.range).ok()).flatten().unwrap_or_else(|| vec![region.range]);
    let chunks = parts.iter().flat_map(|part| {
        (part.start..part.end).step_by(MAX_PIECE).map(|start| Range::at(start, MAX_PIECE).intersection(*part))
    });
    let (mut pieces, mut clean) = (Vec::new(), Vec::new());
    let mut store = |chunk: Range| {
        let within = (chunk.start - region.range.start) as u64;
        buffer.resize(buffer.len().max(chunk.len()), 0);
        let bytes = &mut buffer[..chunk.len()];
        guest::read_bytes(chunk.start, bytes)?;
        let Some((file, offset)) = original else {
            return saving.writer.store(at + within, bytes, |_, page| !is_zero(page), &mut pieces);
        };
        clean.clear();
        clean.resize(chunk.len(), 0);
        host::read_at(file, offset + within, &mut clean)?;
        saving.writer.store(at + within, bytes, |start, page| *page != clean[start..][..PAGE_SIZE], &mut pieces)
    };
    let is_hidden = region.protection.is_empty() && !region.range.is_empty();
    let protect = |rights| is_hidden.then(|| host::change_pages(region.range, PageChange::Protect(rights))).transpose();
    protect(Protection::READ)?;
    let stored = chunks.into_iter().try_for_each(&mut store);
    protect(region.protection).and(stored).map(|()| pieces)
}

/// What regions that came from one mapping have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source<'a> {
    /// With whether it is shared, and whether it can write to the file.
    File(&'a Place, bool, bool),
    /// With the address of its first byte.
    Segment(u32, usize),
}

#[derive(Default)]
struct Sources<'a>(BTreeMap<Source<'a>, (Arc<File>, Option<Origin>)>);

pub fn restore(restoring: &Restoring<'_>, record: &stored::Memory) -> Outcome<()> {
    let (memory, arena) = (&restoring.task.memory, checked(record.arena)?);
    let layout: Layout = record.layout.clone().into();
    [layout.code, layout.data, layout.heap, layout.arguments, layout.environment]
        .into_iter()
        .all(|range| range.start <= range.end && range.end <= host::start().guest_range.end)
        .then_some(())
        .ok_or_else(Problem::malformed)?;
    *memory.lock() = Space { regions: Regions::new(arena), layout, ..Space::default() };
    let (mut sources, mut buffer) = (Sources::default(), Vec::new());
    for region in &record.regions {
        restore_region(restoring, region, &mut sources, &mut buffer)?;
    }
    memory.lock().future_traits.set(Traits::LOCKED, record.locks_future);
    Ok(())
}

fn checked(range: stored::Range) -> Outcome<Range> {
    let is_sound = range.start < range.end && (range.start | range.end).is_multiple_of(PAGE_SIZE);
    (is_sound && range.end <= host::start().guest_range.end).then(|| range.into()).ok_or_else(Problem::malformed)
}

fn restore_region<'a>(
    restoring: &Restoring<'_>,
    record: &'a stored::Region,
    sources: &mut Sources<'a>,
    buffer: &mut Vec<u8>,
) -> Outcome<()> {
    let (task, range) = (restoring.task, checked(record.range)?);
    let protection = Protection::from_bits_truncate(record.protection);
    let traits: Traits =
        TRAITS.iter().filter(|(_, stored)| record.traits.contains(stored)).map(|(ours, _)| *ours).collect();
    let (is_shared, may_write) = (traits.contains(Traits::SHARED), !traits.contains(Traits::READ_ONLY));
    let is_filled = !record.pages.is_empty() || record.backing == Backing::Gate;
    let first_rights = if is_filled { READ_WRITE } else { protection };
    let zeros =
        |label| Request { traits, ..Request::zeros(Placement::Exactly(range.start), range.len(), first_rights, label) };
    let mut of_file = |source: Source<'a>, offset: u64| -> Outcome<usize> {
        if let Entry::Vacant(entry) = sources.0.entry(source) {
            let file = match source {
                Source::File(place, _, true) => fs::checkpoint::open_place(restoring, place, OpenFlags::O_RDWR)?,
                Source::File(place, ..) => fs::checkpoint::open_place(restoring, place, OpenFlags::empty())?,
                Source::Segment(number, _) => segment::attach_again(task, number, may_write)?,
            };
            entry.insert((file, None));
        }
        let (file, origin) = sources.0.get_mut(&source).ok_or_else(Problem::malformed)?;
        let mut request = zeros(Label::None).of_file(task, file, offset)?;
        if let Origin::File(first, _) = origin.get_or_insert_with(|| request.origin.clone()) {
            request.origin = Origin::File(first.clone(), offset);
        }
        task.memory.map(request).map_err(explain)
    };
    match &record.backing {
        Backing::Zeros => task.memory.map(zeros(Label::None)).map_err(explain),
        Backing::Heap => task.memory.map(zeros(Label::Heap)).map_err(explain),
        Backing::Stack => task.memory.map(zeros(Label::Stack)).map_err(explain),
        Backing::Gate => task.memory.map(zeros(Label::Gate)).map_err(explain),
        Backing::File(_, offset) | Backing::Segment(_, offset) if *offset >> 62 != 0 => Err(Problem::malformed()),
        Backing::File(place, offset) => of_file(Source::File(place, is_shared, is_shared && may_write), *offset),
        Backing::Segment(number, offset) => {
            of_file(Source::Segment(*number, range.start.wrapping_sub(*offset as usize)), *offset)
        }
    }
    .about(format_args!("the mapping at {:#x}", range.start))?;
    if record.backing == Backing::Gate {
        guest::write_bytes(range.start, &gate::image())?;
    }
    if is_filled {
        // The checkpoint may lie on a file system that forbids code.
        let may_map = restoring.kit.is_warm && !protection.contains(Protection::EXECUTE);
        fill(restoring, range, &record.pages, may_map, buffer)?;
        task.memory.lock().protect(range, protection)?;
    }
    Ok(())
}

fn explain(errno: Errno) -> Problem {
    match errno {
        Errno::ENODEV => Problem("it is shared memory, which this host lacks; use --host linux".into()),
        other => other.into(),
    }
}

fn fill(restoring: &Restoring<'_>, range: Range, pieces: &[Piece], may_map: bool, buffer: &mut Vec<u8>) -> Outcome<()> {
    let (body, mut space) = (&restoring.kit.body, restoring.task.memory.lock());
    let span = |piece: &Piece| Range::at(piece.at as usize, piece.len as usize);
    if !pieces.iter().all(|piece| range.contains(piece.at as usize) && span(piece).end <= range.end) {
        return Err(Problem::malformed());
    }
    let mut region = space.regions.at(range.start).ok_or_else(Problem::malformed)?.clone();
    region = region.over(range);
    // A file's pages must stay a mapping of that file.
    let may_map = may_map && matches!(region.origin, Origin::Zeros(_));
    let follows =
        |a: &Piece, b: &Piece| span(a).end == span(b).start && b.offset.wrapping_sub(a.offset) == a.len.into();
    for run in pieces.chunk_by(follows) {
        let whole = Range { start: span(&run[0]).start, end: span(&run[run.len() - 1]).end };
        if may_map && whole.len() >= SHORTEST_MAPPED {
            body.map(run[0].offset, Mapping { range: whole, ..region.mapping() })?;
            region.traits |= Traits::STORED;
        } else {
            run.iter().try_for_each(|piece| body.fill_memory(piece, buffer))?;
        }
    }
    space.regions.insert(region);
    Ok(())
}
