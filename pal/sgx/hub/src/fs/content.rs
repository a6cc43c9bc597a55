//! The bytes of a regular file. Pages that were never written take no memory.

use crate::budget::Budget;
use crate::ensure;
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;
use alloc::vec::Vec;
use core::ops::Range;
use pal_abi::{Error, Extent, PAGE_SIZE, Resize, Result};

const PAGE: u64 = PAGE_SIZE as u64;
/// A page with its share of the map and of the heap's own records.
pub const PAGE_COST: usize = PAGE_SIZE + 64;
const MAX_LEN: u64 = i64::MAX as u64;

#[derive(Default)]
pub struct Content {
    pub len: u64,
    /// By number. Every byte past `len` is zero.
    pages: BTreeMap<u64, Box<[u8]>>,
}

fn span(extent: Extent) -> Result<Range<u64>> {
    ensure!(extent.len > 0, Invalid);
    let end = extent.offset.checked_add(extent.len).filter(|end| *end <= MAX_LEN);
    Ok(extent.offset..end.ok_or(Error::FileTooLarge)?)
}

fn numbers(bytes: &Range<u64>) -> Range<u64> {
    bytes.start / PAGE..bytes.end.div_ceil(PAGE)
}

/// The part of page `number` that lies in `bytes`.
fn within(number: u64, bytes: &Range<u64>) -> Range<usize> {
    let start = number * PAGE;
    bytes.start.saturating_sub(start) as usize..(bytes.end - start).min(PAGE) as usize
}

impl Content {
    pub fn pages(&self) -> usize {
        self.pages.len()
    }

    pub fn read(&self, offset: u64, limit: usize) -> Vec<u8> {
        let bytes = offset.min(self.len)..offset.saturating_add(limit as u64).min(self.len);
        let mut data = Vec::with_capacity((bytes.end - bytes.start) as usize);
        for number in numbers(&bytes) {
            let part = within(number, &bytes);
            match self.pages.get(&number) {
                Some(page) => data.extend_from_slice(&page[part]),
                None => data.resize(data.len() + part.len(), 0),
            }
        }
        data
    }

    fn page(&mut self, number: u64, budget: &mut Budget) -> Option<&mut [u8]> {
        match self.pages.entry(number) {
            Entry::Occupied(page) => Some(page.into_mut()),
            Entry::Vacant(place) => {
                budget.take(PAGE_COST).then(|| &mut **place.insert(alloc::vec![0; PAGE_SIZE].into()))
            }
        }
    }

    /// Writes as much of `data`, which isn't empty, as there is room for.
    pub fn write(&mut self, offset: u64, data: &[u8], budget: &mut Budget) -> Result<usize> {
        ensure!(offset < MAX_LEN, FileTooLarge);
        let (bytes, mut done) = (offset..(offset + data.len() as u64).min(MAX_LEN), 0);
        for number in numbers(&bytes) {
            let Some(page) = self.page(number, budget) else { break };
            let part = &mut page[within(number, &bytes)];
            part.copy_from_slice(&data[done..][..part.len()]);
            done += part.len();
        }
        ensure!(done > 0, NoSpace);
        self.len = self.len.max(offset + done as u64);
        Ok(done)
    }

    pub fn resize(&mut self, change: Resize, budget: &mut Budget) -> Result<()> {
        match change {
            Resize::To(len) => {
                ensure!(len <= MAX_LEN, Invalid);
                if len <= self.len {
                    self.punch(len..MAX_LEN + 1, budget);
                }
                self.len = len;
            }
            Resize::Allocate(extent) => {
                self.reserve(span(extent)?, budget)?;
                self.len = self.len.max(extent.offset + extent.len);
            }
            Resize::Reserve(extent) => self.reserve(span(extent)?, budget)?,
            Resize::Punch(extent) => self.punch(span(extent)?, budget),
            Resize::Collapse(_) | Resize::Insert(_) => return Err(Error::Unsupported),
        }
        Ok(())
    }

    fn reserve(&mut self, bytes: Range<u64>, budget: &mut Budget) -> Result<()> {
        let numbers = numbers(&bytes);
        let missing = numbers.end - numbers.start - self.pages.range(numbers.clone()).count() as u64;
        ensure!(missing <= (budget.free() / PAGE_COST) as u64, NoSpace);
        numbers.for_each(|number| _ = self.page(number, budget));
        Ok(())
    }

    fn punch(&mut self, bytes: Range<u64>, budget: &mut Budget) {
        let mut emptied = Vec::new();
        for (number, page) in self.pages.range_mut(numbers(&bytes)) {
            match within(*number, &bytes) {
                Range { start: 0, end: PAGE_SIZE } => emptied.push(*number),
                part => page[part].fill(0),
            }
        }
        budget.refund(emptied.len() * PAGE_COST);
        emptied.iter().for_each(|number| drop(self.pages.remove(number)));
    }

    pub fn next_data(&self, offset: u64) -> Option<u64> {
        let (number, _) = self.pages.range(offset / PAGE..).next()?;
        Some(offset.max(number * PAGE)).filter(|data| *data < self.len)
    }

    pub fn next_hole(&self, offset: u64) -> Option<u64> {
        let first = offset / PAGE;
        let filled = self.pages.range(first..).zip(first..).take_while(|((number, _), next)| *number == next).count();
        (offset < self.len).then(|| ((first + filled as u64) * PAGE).clamp(offset, self.len))
    }
}
