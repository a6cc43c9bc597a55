//! Mappings of files. The host's pages can't be trusted, so a mapping is a copy, made at once by the file's own reads.
//!
//! The pieces are remembered so that `Discard` can copy them again. Their lock is never held across a read.

use crate::buffers::Sinks;
use crate::machine::{memory, sync::Mutex};
use crate::object::Object;
use crate::shield;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::*;

#[derive(Clone)]
struct Piece {
    range: Range,
    protection: Protection,
    file: Arc<dyn Object>,
    offset: u64,
    /// Whether it has ever been writable.
    may_differ: bool,
}

/// By their first address.
static PIECES: Mutex<BTreeMap<usize, Piece>> = Mutex::new(BTreeMap::new());

impl Piece {
    fn within(&self, range: Range) -> Option<Self> {
        let range = Some(self.range.intersection(range)).filter(|range| !range.is_empty())?;
        Some(Self { range, offset: self.offset + (range.start - self.range.start) as u64, ..self.clone() })
    }

    /// # Safety
    /// As for `Host::virt_mem_alloc`.
    unsafe fn load(&self) -> Result<()> {
        let (range, mut file) = (self.range, Metadata::default());
        self.file.query(Query::Metadata(&mut file))?;
        if file.kind != FileKind::Regular {
            return Err(Error::NotMappable);
        }
        let len = file.size.saturating_sub(self.offset).min(range.len() as u64) as usize;
        let filled = Range::at(range.start, len.next_multiple_of(PAGE_SIZE));
        let beyond = Range { start: filled.end, end: range.end };
        let zeroed = |range, protection, flags| Allocation::Zeroed(Mapping { range, protection, flags });
        // SAFETY: both parts lie in the range that the caller vouches for.
        unsafe {
            if !filled.is_empty() {
                memory::allocate(&zeroed(filled, Protection::READ | Protection::WRITE, MapFlags::POPULATE))?;
                let read = self.file.read(&Transfer::at(self.offset), &mut Sinks::new(&[Sink::at(range.start, len)]));
                // A part of a file mustn't pass for the whole, with zeros in place of what failed its check.
                if read != Ok(len) {
                    memory::free(filled)?;
                    return Err(read.err().unwrap_or(Error::Io));
                }
                memory::change(filled, &PageChange::Protect(self.protection))?;
            }
            if !beyond.is_empty() {
                memory::beyond_file(beyond, self.protection)?;
            }
        }
        Ok(())
    }
}

/// Forgets what is mapped in `range`, and gives it. The files close only once the lock is free.
fn cut(range: Range) -> Vec<Piece> {
    let mut pieces = PIECES.lock();
    let overlapping = pieces.range(..range.end).rev().take_while(|(_, piece)| piece.range.overlaps(range));
    let starts: Vec<_> = overlapping.map(|(&start, _)| start).collect();
    let mut inside = Vec::new();
    for piece in starts.iter().filter_map(|start| pieces.remove(start)).collect::<Vec<_>>() {
        let rests = [Range { start: 0, end: range.start }, Range { start: range.end, end: usize::MAX }];
        pieces.extend(rests.into_iter().filter_map(|rest| piece.within(rest)).map(|rest| (rest.range.start, rest)));
        inside.extend(piece.within(range));
    }
    inside
}

fn remember(pieces: impl IntoIterator<Item = Piece>) {
    PIECES.lock().extend(pieces.into_iter().map(|piece| (piece.range.start, piece)));
}

/// # Safety
/// As for `Host::stream_map`.
pub unsafe fn map(file: &Arc<dyn Object>, offset: u64, mapping: &Mapping) -> Result<()> {
    let Mapping { range, protection, flags } = *mapping;
    if flags.contains(MapFlags::SHARED) {
        return Err(Error::Unsupported);
    }
    offset.checked_add(range.len() as u64).ok_or(Error::Overflow)?;
    let piece =
        Piece { range, protection, file: file.clone(), offset, may_differ: protection.contains(Protection::WRITE) };
    // SAFETY: the caller's promise.
    let loaded = unsafe { piece.load() };
    // Only a refusal leaves what was there.
    if loaded != Err(Error::NotMappable) {
        cut(range);
    }
    loaded.map(|()| remember([piece]))
}

/// # Safety
/// As for `Host::virt_mem_alloc`.
pub unsafe fn allocate(request: &Allocation) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { memory::allocate(request) }?;
    if let Allocation::Zeroed(mapping) = request {
        cut(mapping.range);
    }
    Ok(())
}

/// # Safety
/// As for `Host::virt_mem_free`.
pub unsafe fn free(range: Range) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { memory::free(range) }.map(|()| drop(cut(range)))
}

/// # Safety
/// As for `Host::virt_mem_protect`.
pub unsafe fn change(range: Range, change: &PageChange) -> Result<()> {
    if matches!(change, PageChange::Discard) {
        // SAFETY: the caller's promise.
        return unsafe { discard(range) };
    }
    // SAFETY: the caller's promise.
    unsafe { memory::change(range, change) }?;
    if let PageChange::Protect(protection) = *change {
        let writes = protection.contains(Protection::WRITE);
        remember(cut(range).into_iter().map(|piece| Piece {
            protection,
            may_differ: piece.may_differ || writes,
            ..piece
        }));
    }
    Ok(())
}

/// A copy that can't have changed is left alone, so that no other thread finds zeros in it while the host dawdles.
///
/// # Safety
/// As for `Host::virt_mem_protect`.
unsafe fn discard(range: Range) -> Result<()> {
    // SAFETY: this hint changes nothing, and only checks the range.
    unsafe { memory::change(range, &PageChange::LargePages(false)) }?;
    let mut pieces = cut(range);
    remember(pieces.iter().cloned());
    pieces.sort_unstable_by_key(|piece| piece.range.start);
    let (mut start, end) = (range.start, Range { start: range.end, end: range.end });
    for (taken, piece) in pieces.iter().map(|piece| (piece.range, Some(piece))).chain([(end, None)]) {
        // SAFETY: both the gap and the piece lie in the range that the caller vouches for.
        unsafe {
            if start < taken.start {
                memory::change(Range { start, end: taken.start }, &PageChange::Discard)?;
            }
            // Few programs look at the outcome of `madvise`, and they would take zeros for the file.
            if piece.is_some_and(|piece| piece.may_differ && piece.load().is_err()) {
                shield::abort("it wouldn't give a mapped file's contents again");
            }
        }
        start = taken.end;
    }
    Ok(())
}
