//! Items that change by transactions: the tree of the last checkpoint, and the journal's edits on top.
//!
//! Nothing that the last durable checkpoint or its journal names is ever overwritten. So whatever reaches the disk before
//! a crash, that checkpoint is whole, and so is the journal up to the last flush.

mod checkpoint;
mod opening;

use crate::format::{Head, Label, Pointer};
use crate::journal::{self, Edits, Transaction};
use crate::seal::{Blocks, Purpose};
use crate::space::{Run, Space};
use crate::tree::{Item, Tree};
use crate::{BLOCK, Disk, Error, Result};
use alloc::vec;
use alloc::vec::Vec;
use core::ops::{Bound, ControlFlow};

/// A checkpoint is made when this many blocks, and an eighth of all, wait for one to be used again.
const WASTE: u64 = 4096;

pub struct Store<D> {
    pub blocks: Blocks<D>,
    label: Label,
    head: Head,
    tree: Tree,
    /// What the journal has changed, taken and freed.
    edits: Edits,
    taken: Vec<Run>,
    freed: Vec<Run>,
    freed_blocks: u64,
    /// Loaded when first needed, since a reader has no use for it.
    space: Option<Space>,
}

impl<D: Disk> Store<D> {
    pub fn head(&self) -> &Head {
        &self.head
    }

    pub fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        match self.edits.get(key) {
            Some(value) => Ok(value.clone()),
            None => Ok(self.stored(key, &[key, &[0]].concat(), 1)?.pop().map(|(_, value)| value)),
        }
    }

    /// Those of the tree's items that the journal hasn't touched.
    fn stored(&mut self, from: &[u8], to: &[u8], most: usize) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        let mut visit = |key: &[u8], value: &[u8]| {
            if !self.edits.contains_key(key) {
                items.push((key.into(), value.into()));
            }
            if items.len() < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        self.tree.scan(&mut self.blocks, &self.head.header.anchor.tree, (from, to), &mut visit).map(|_| items)
    }

    /// The first `most` items from `from` up to `to`.
    pub fn scan(&mut self, from: &[u8], to: &[u8], most: usize) -> Result<Vec<Item>> {
        if from >= to {
            return Ok(Vec::new());
        }
        let mut items = self.stored(from, to, most)?;
        let edits = self.edits.range::<[u8], _>((Bound::Included(from), Bound::Excluded(to)));
        items.extend(edits.filter_map(|(key, value)| Some((key.clone(), value.clone()?))).take(most));
        items.sort();
        items.truncate(most);
        Ok(items)
    }

    fn space(&mut self) -> Result<&mut Space> {
        let anchor = &self.head.header.anchor;
        match &mut self.space {
            Some(space) => Ok(space),
            missing => {
                let holes = match anchor.is_bare() {
                    true => vec![self.label.first_reserve()],
                    false => postcard::from_bytes(&self.blocks.read_whole(&anchor.free_list, Purpose::FreeList)?)
                        .map_err(|_| Error::Damaged)?,
                };
                let space = missing.insert(Space::new(holes, anchor.end.get()));
                self.taken.iter().for_each(|run| space.take(*run));
                Ok(space)
            }
        }
    }

    /// The bytes that are free within the file, or soon will be.
    pub fn spare_bytes(&mut self) -> Result<u64> {
        Ok((self.space()?.in_holes() + self.freed_blocks).saturating_sub(self.label.reserve()) * BLOCK as u64)
    }

    /// Encrypts `bytes` in place, in pieces of these lengths, and writes them to free blocks.
    pub fn write_data(
        &mut self,
        change: &mut Transaction,
        bytes: &mut [u8],
        lengths: &[usize],
    ) -> Result<Vec<Pointer>> {
        let (reserve, mut pointers, mut at) = (self.label.reserve(), Vec::new(), 0);
        // Pieces that lie in a row are written together.
        let mut rows: Vec<(u64, core::ops::Range<usize>)> = Vec::new();
        for &len in lengths {
            let offset = self.space()?.allocate((len / BLOCK) as u64, reserve).start * BLOCK as u64;
            pointers.push(self.blocks.seal(offset / BLOCK as u64, Purpose::Data, &mut bytes[at..at + len]));
            match rows.last_mut().filter(|(start, row)| start + row.len() as u64 == offset) {
                Some((_, row)) => row.end += len,
                None => rows.push((offset, at..at + len)),
            }
            at += len;
        }
        pointers.iter().for_each(|pointer| change.note_written(pointer));
        rows.into_iter().try_for_each(|(offset, row)| self.blocks.disk.write(offset, &bytes[row]))?;
        Ok(pointers)
    }

    /// Commits what `build` puts together, which sees the items as they were before. `build` runs again if a checkpoint
    /// makes room for it.
    pub fn change<T>(&mut self, mut build: impl FnMut(&mut Self, &mut Transaction) -> Result<T>) -> Result<T> {
        self.settle()?;
        if self.freed_blocks >= WASTE.max(self.head.header.anchor.end.get() / 8) {
            // The change itself may need no room.
            self.checkpoint(false).or_else(|_| self.settle())?;
        }
        match self.attempt(&mut build) {
            Err(Error::Plain(pal_abi::Error::NoSpace | pal_abi::Error::Quota)) if self.head.journal_len != 0 => {
                self.checkpoint(false)?;
                self.attempt(&mut build)
            }
            outcome => outcome,
        }
    }

    fn attempt<T>(&mut self, build: &mut impl FnMut(&mut Self, &mut Transaction) -> Result<T>) -> Result<T> {
        let mut change = Transaction::default();
        let outcome = build(self, &mut change).and_then(|value| self.append(&change).map(|head| (value, head)));
        let (value, head) = outcome.inspect_err(|_| _ = self.space.take_if(|_| change.written().next().is_some()))?;
        self.head = head;
        self.apply(change);
        Ok(value)
    }

    /// A journal that is full gives `NoSpace`.
    fn append(&mut self, change: &Transaction) -> Result<Head> {
        if change.edits.is_empty() {
            return Ok(self.head);
        }
        let (mut record, start) = (change.encode(), self.head.journal_len.get());
        if start + record.len() as u64 > self.label.journal_len() {
            return Err(pal_abi::Error::NoSpace.into());
        }
        let chain = journal::seal(&mut self.blocks, &self.head.chain, &mut record);
        self.blocks.disk.write(self.label.journal_offset() + start, &record)?;
        let head = Head { journal_len: (start + record.len() as u64).into(), chain, ..self.head };
        self.blocks.disk.announce(&head)?;
        Ok(head)
    }

    fn apply(&mut self, change: Transaction) {
        for run in change.written().map(|pointer| Run::from(&pointer)) {
            self.space.iter_mut().for_each(|space| space.take(run));
            self.taken.push(run);
        }
        let lengths = change.freed.iter().filter(|run| run.can_be_freed()).map(|run| run.len);
        self.freed_blocks = lengths.fold(self.freed_blocks, u64::saturating_add);
        self.freed.extend(change.freed);
        self.edits.extend(change.edits);
    }

    fn restart_at(&mut self, head: Head) {
        (self.head, self.space, self.freed_blocks) = (head, None, 0);
        (self.edits, self.taken, self.freed) = Default::default();
    }

    /// Applies the records up to `end`, as far as they are good. Past `trusted`, so must their data be.
    fn replay(&mut self, end: u64, trusted: u64) -> Result<()> {
        let start = self.head.journal_len.get();
        let mut bytes = vec![0; end.saturating_sub(start) as usize];
        self.blocks.disk.read(self.label.journal_offset() + start, &mut bytes)?;
        loop {
            let at = self.head.journal_len.get();
            let record = journal::open(&mut self.blocks, &self.head.chain, &mut bytes[(at - start) as usize..]);
            let Ok((change, chain, len)) = record else { return Ok(()) };
            for pointer in change.written().filter(|_| at >= trusted) {
                match self.blocks.read_whole(&pointer, Purpose::Data) {
                    Err(Error::Damaged) => return Ok(()),
                    outcome => outcome?,
                };
            }
            (self.head.journal_len, self.head.chain) = ((at + len as u64).into(), chain);
            self.apply(change);
        }
    }

    /// Catches up with another that works on the same file.
    pub fn follow(&mut self, head: &Head) -> Result<()> {
        let mut is_behind = self.head.header.anchor == head.header.anchor;
        while (self.head.journal_len, self.head.chain) != (head.journal_len, head.chain) {
            let is_last_try = !core::mem::take(&mut is_behind);
            if is_last_try {
                self.restart_at(Head::at(head.header.anchor, &self.label));
            }
            self.replay(head.journal_len.get(), u64::MAX)?;
            if is_last_try && self.head.chain != head.chain {
                return Err(Error::Damaged);
            }
        }
        self.head = *head;
        Ok(())
    }
}
