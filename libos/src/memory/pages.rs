//! Sending what a region holds to a picoprocess that isn't a copy of this one.
//!
//! Pages go in runs that leave out zeros. A table on the stream names the next runs, and their bytes follow it,
//! unless they are in the page store. A table that isn't full ends the region. So most regions take one write, which
//! matters where each costs a message between enclaves.

use super::{Origin, Region, Traits};
use crate::errno::{Errno, Result};
use crate::snapshot::{Carried, stream};
use crate::{guest, host};
use alloc::vec::Vec;
use pal_abi::{Capabilities, Handle, Mapping, PAGE_SIZE, Query, Range};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// A shorter run isn't worth a mapping of its own.
const SHORTEST_STORED: usize = 64 * PAGE_SIZE;
const ON_STREAM: u64 = u64::MAX;
const RUNS_IN_TABLE: usize = 64;

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Run {
    start: usize,
    len: usize,
    /// Where it is in the store, or [`ON_STREAM`].
    offset: u64,
}

type Table = [Run; RUNS_IN_TABLE];

fn is_last(table: &Table) -> bool {
    table[RUNS_IN_TABLE - 1].len == 0
}

/// One end of the way that pages take. The default has no page store.
#[derive(Default)]
pub struct Courier {
    store: Option<Carried>,
    stored: u64,
}

crate::snapshot::saved_fields!(Courier { store } skip { stored });

impl Courier {
    pub fn new() -> Result<Self> {
        let store = host::has(Capabilities::BULK_IPC).then(|| host::pal().physical_memory_store()).transpose()?;
        Ok(Self { store: store.map(Carried::from), stored: 0 })
    }

    /// The region must be readable.
    pub(super) fn send(&mut self, region: &Region, to: &Handle) -> Result<()> {
        let is_file = matches!(region.origin, Origin::File(..));
        let mut runs = runs_of(region, is_file);
        loop {
            let (mut table, mut on_stream) = (Table::new_zeroed(), Vec::new());
            for (run, range) in table.iter_mut().zip(&mut runs) {
                *run = Run { start: range.start, len: range.len(), offset: ON_STREAM };
                // A file's pages must stay a mapping of that file.
                match self.store.as_ref().filter(|_| !is_file && run.len >= SHORTEST_STORED) {
                    Some(store) => {
                        host::pal().physical_memory_commit(store, self.stored, range)?;
                        run.offset = self.stored;
                        self.stored += run.len as u64;
                    }
                    None => on_stream.push(guest::source(run.start, run.len)?),
                }
            }
            on_stream.insert(0, table.as_bytes().into());
            stream::write_parts(to, &on_stream)?;
            if is_last(&table) {
                return Ok(());
            }
        }
    }

    /// Fills a region that is mapped and writable.
    pub(super) fn receive(&self, region: &mut Region, from: &Handle) -> Result<()> {
        loop {
            let (mut table, mut on_stream) = (Table::new_zeroed(), Vec::new());
            stream::read_all(from, &table.as_mut_bytes().into())?;
            for &Run { start, len, offset } in table.iter().take_while(|run| run.len > 0) {
                if offset == ON_STREAM {
                    on_stream.push(guest::sink(start, len)?);
                } else {
                    let mapping = Mapping { range: Range::at(start, len), ..region.mapping() };
                    host::map_stored(self.store.as_ref().ok_or(Errno::EIO)?, offset, mapping)?;
                    region.traits |= Traits::STORED;
                }
            }
            stream::read_parts(from, &on_stream)?;
            if is_last(&table) {
                return Ok(());
            }
        }
    }
}

/// The runs of pages that a fresh mapping of the region wouldn't have.
fn runs_of(region: &Region, is_file: bool) -> impl Iterator<Item = Range> {
    let (mut rest, was_zeroed) = (region.range, !is_file && !region.traits.contains(Traits::STORED));
    let mut page = [0u64; PAGE_SIZE / 8];
    core::iter::from_fn(move || {
        let mut run: Option<Range> = None;
        while !rest.is_empty() {
            // Reading a page that was never used may make the host bring it in.
            let used = was_zeroed.then(|| host::query(&host::start().process, Query::FirstUsed(rest)).ok()).flatten();
            let (at, used) = (rest.start, used.map_or(rest.start, |address| address as usize));
            rest.start = used.max(at + PAGE_SIZE);
            let matters = used == at
                && guest::read_bytes(at, page.as_mut_bytes()).is_ok()
                && (is_file || page.iter().any(|word| *word != 0));
            if matters {
                run = Some(Range { start: run.map_or(at, |run| run.start), end: rest.start });
            } else if run.is_some() {
                break;
            }
        }
        run
    })
}
