//! Sending what a region holds to a picoprocess that isn't a copy of this one.
//!
//! Pages go in runs that leave out zeros. Each run has a header on the stream, and an empty one ends the region. Its
//! bytes follow the header, unless they are in the page store.

use super::{Origin, Region, Traits};
use crate::errno::{Errno, Result};
use crate::snapshot::{Carried, stream};
use crate::{guest, host};
use pal_abi::{Capabilities, Handle, Mapping, PAGE_SIZE, Range};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// A shorter run isn't worth a mapping of its own.
const SHORTEST_STORED: usize = 64 * PAGE_SIZE;
const ON_STREAM: u64 = u64::MAX;

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Run {
    start: usize,
    len: usize,
    /// Where it is in the store, or [`ON_STREAM`].
    offset: u64,
}

/// One end of the way that pages take.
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
        let mut page = [0u64; PAGE_SIZE / 8];
        let mut matters = |address: usize| {
            guest::read_bytes(address, page.as_mut_bytes()).is_ok() && (is_file || page.iter().any(|word| *word != 0))
        };
        let mut pages = (region.range.start..region.range.end).step_by(PAGE_SIZE);
        while let Some(start) = pages.find(|address| matters(*address)) {
            let len = pages.find(|address| !matters(*address)).unwrap_or(region.range.end) - start;
            // A file's pages must stay a mapping of that file.
            match self.store.as_ref().filter(|_| !is_file && len >= SHORTEST_STORED) {
                Some(store) => {
                    host::pal().physical_memory_commit(store, self.stored, Range::at(start, len))?;
                    stream::write_all(to, Run { start, len, offset: self.stored }.as_bytes().into())?;
                    self.stored += len as u64;
                }
                None => {
                    stream::write_all(to, Run { start, len, offset: ON_STREAM }.as_bytes().into())?;
                    stream::write_all(to, guest::source(start, len)?)?;
                }
            }
        }
        stream::write_all(to, Run::new_zeroed().as_bytes().into())
    }

    /// Fills a region that is mapped and writable.
    pub(super) fn receive(&self, region: &mut Region, from: &Handle) -> Result<()> {
        loop {
            let mut run = Run::new_zeroed();
            stream::read_all(from, &run.as_mut_bytes().into())?;
            match run {
                Run { len: 0, .. } => return Ok(()),
                Run { start, len, offset: ON_STREAM } => stream::read_all(from, &guest::sink(start, len)?)?,
                Run { start, len, offset } => {
                    let mapping = Mapping { range: Range::at(start, len), ..region.mapping() };
                    host::map_stored(self.store.as_ref().ok_or(Errno::EIO)?, offset, mapping)?;
                    region.traits |= Traits::STORED;
                }
            }
        }
    }
}
