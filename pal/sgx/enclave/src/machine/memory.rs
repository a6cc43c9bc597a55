//! The PAL's own map of the guest's range and the libOS's heap. The host is never asked what is where.
//!
//! A reservation costs an entry in the map, and no more. With EDMM the same holds for all zeroed memory, until it is
//! touched.

use super::sync::Mutex;
use super::{header, pages};
use alloc::vec::Vec;
use pal_abi::{Allocation, Cause, Error, MapFlags, Mapping, PAGE_SIZE, PageChange, Protection, Range, Result};
use sgx_layout::{Spans, arch::rights};

/// How much one fault accepts. A fault costs as much as accepting several pages.
const BATCH: usize = 128 << 10;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Unmapped,
    /// Zeros, with no pages behind them yet.
    Promised(Protection),
    Present(Protection),
    BeyondFile(Protection),
}

struct Map(Spans<State>);

static MAP: Mutex<Map> = Mutex::new(Map(Spans::EMPTY));

impl Map {
    /// # Safety
    /// The range must hold no Rust value. So it is for all that follow.
    unsafe fn replace(&mut self, range: Range, state: State) {
        let mut runs: Vec<Range> = Vec::new();
        for (part, _) in self.0.parts(range).into_iter().filter(|(_, state)| matches!(state, State::Present(_))) {
            match runs.last_mut() {
                Some(run) if run.end == part.start => run.end = part.end,
                _ => runs.push(part),
            }
        }
        // SAFETY: the pages are present, and the caller vouches for the rest.
        runs.into_iter().for_each(|run| unsafe { pages::withdraw(run) });
        self.0.set(range, state);
    }

    unsafe fn zero(&mut self, range: Range, protection: Protection, is_needed_now: bool) -> Result<()> {
        // Without EDMM, a host could let an access through with no fault, and so pass junk off as zeros.
        let is_eager = !protection.is_empty() && (is_needed_now || !pages::has_edmm());
        // SAFETY: the caller's promise.
        unsafe {
            if pages::has_edmm() || !is_eager {
                self.replace(range, State::Promised(protection));
            }
            if is_eager {
                pages::provide(range, protection)?;
                self.0.set(range, State::Present(protection));
            }
        }
        Ok(())
    }

    unsafe fn change(&mut self, range: Range, state: State, change: &PageChange) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match (*change, state) {
                (PageChange::Protect(new), State::Promised(_)) => self.zero(range, new, false)?,
                (PageChange::Protect(new), State::BeyondFile(_)) => self.0.set(range, State::BeyondFile(new)),
                (PageChange::Protect(new), State::Present(old)) => {
                    pages::protect(range, old, new)?;
                    self.0.set(range, State::Present(new));
                }
                (PageChange::Discard, State::Present(protection)) => self.zero(range, protection, false)?,
                (PageChange::Punch, _) => return Err(Error::Unsupported),
                _ => {}
            }
        }
        Ok(())
    }
}

fn check(range: Range) -> Result<()> {
    let is_whole_pages = (range.start | range.end).is_multiple_of(PAGE_SIZE) && range.start <= range.end;
    let is_within = |allowed: Range| allowed.start <= range.start && range.end <= allowed.end;
    let is_allowed = is_within(header().guest()) || is_within(header().libos_heap());
    if is_whole_pages && is_allowed { Ok(()) } else { Err(Error::Invalid) }
}

/// # Safety
/// As for `Host::virt_mem_alloc`, like the next three.
pub unsafe fn allocate(request: &Allocation) -> Result<()> {
    let &Allocation::Zeroed(Mapping { range, protection, flags }) = request else { return Err(Error::Unsupported) };
    if flags.contains(MapFlags::SHARED) {
        return Err(Error::Unsupported);
    }
    check(range)?;
    // SAFETY: the caller's promise.
    unsafe { MAP.lock().zero(range, protection, flags.contains(MapFlags::POPULATE)) }
}

/// # Safety
/// As for [`allocate`].
pub unsafe fn free(range: Range) -> Result<()> {
    // SAFETY: the caller's promise.
    check(range).map(|()| unsafe { MAP.lock().replace(range, State::Unmapped) })
}

/// Maps pages that raise [`Cause::BeyondFile`] where `protection` allows the access.
///
/// # Safety
/// As for [`allocate`].
pub unsafe fn beyond_file(range: Range, protection: Protection) -> Result<()> {
    // SAFETY: the caller's promise.
    check(range).map(|()| unsafe { MAP.lock().replace(range, State::BeyondFile(protection)) })
}

/// [`PageChange::Discard`] gives zeros.
///
/// # Safety
/// As for [`allocate`].
pub unsafe fn change(range: Range, change: &PageChange) -> Result<()> {
    check(range)?;
    let mut map = MAP.lock();
    map.0.parts(range).into_iter().try_for_each(|(part, state)| match state {
        State::Unmapped => Err(Error::NoMemory),
        // SAFETY: the caller's promise.
        _ => unsafe { map.change(part, state, change) },
    })
}

/// Sets a byte for each page: 1 if it is present.
pub fn residency(range: Range, pages: &mut [u8]) -> Result<()> {
    check(range)?;
    let pages = pages.get_mut(..range.len() / PAGE_SIZE).ok_or(Error::BufferTooSmall)?;
    let parts = MAP.lock().0.parts(range);
    parts.into_iter().try_for_each(|(part, state)| {
        let bytes = &mut pages[(part.start - range.start) / PAGE_SIZE..][..part.len() / PAGE_SIZE];
        bytes.fill(matches!(state, State::Present(_)).into());
        if state == State::Unmapped { Err(Error::NoMemory) } else { Ok(()) }
    })
}

/// The first page of `range` that is more than a promise of zeros, or its end.
pub fn first_used(range: Range) -> usize {
    MAP.lock().0.find(range, |state| !matches!(state, State::Promised(_))).unwrap_or(range.end)
}

/// What a page fault means. `None` if the access should be tried again.
pub(super) fn resolve_fault(address: usize, wanted: Protection) -> Option<Cause> {
    let mut map = MAP.lock();
    match map.0.at(address) {
        State::Unmapped => Some(Cause::Unmapped),
        State::Promised(allowed) | State::Present(allowed) | State::BeyondFile(allowed)
            if rights(wanted) & !rights(allowed) != 0 =>
        {
            Some(Cause::Protection)
        }
        State::BeyondFile(_) => Some(Cause::BeyondFile),
        State::Present(_) => None,
        State::Promised(protection) => {
            let parts = map.0.parts(Range::at(address / BATCH * BATCH, BATCH));
            let (batch, _) = parts.into_iter().find(|(part, _)| part.contains(address))?;
            // SAFETY: no value can live in pages that aren't there yet.
            unsafe { map.zero(batch, protection, true) }.err().map(|_| Cause::BeyondFile)
        }
    }
}
