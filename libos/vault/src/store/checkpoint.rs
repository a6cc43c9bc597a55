//! Making changes durable.
//!
//! A checkpoint's header goes to the slot of its generation, which is then left alone until the next but one. The other
//! slot gets copies, which say how much of the journal has been flushed: that much can't be taken for a torn write.

use super::Store;
use crate::format::{Anchor, Head, Header, Label, MAX_FREE_LIST, Pointer, Root};
use crate::seal::{Purpose, UNBOUND};
use crate::space::{Run, Space};
use crate::tree::Rewrite;
use crate::{BLOCK, Disk, Result};
use alloc::vec;
use alloc::vec::Vec;
use pal_abi::Error::{Io, NoSpace, Quota};
use zerocopy::IntoBytes;

/// The most that postcard makes of a number.
const NUMBER_SIZE: usize = 10;

impl<D: Disk> Store<D> {
    pub fn root(&self) -> Root {
        self.head.header.anchor.root(&self.label)
    }

    pub fn is_closed(&self) -> bool {
        self.head.header.anchor.is_closed != 0 && self.head.journal_len == 0
    }

    /// Whether the vault is in the state `root`, or in one that the next run made of it.
    pub fn descends_from(&self, root: &Root) -> bool {
        [self.root(), self.head.header.anchor.origin].contains(root)
    }

    pub(super) fn write_header(&mut self, slot: u64, mut header: Header) -> Result<()> {
        let seal = self.blocks.sealer.seal(&self.blocks.disk, Purpose::Header, &UNBOUND, header.as_mut_bytes());
        Ok(self.blocks.disk.write(Label::header_offset(slot), &[seal.as_bytes(), header.as_bytes()].concat())?)
    }

    fn announce(&mut self, head: Head) -> Result<()> {
        self.blocks.disk.announce(&head)?;
        self.head = head;
        Ok(())
    }

    /// Linux reports a failure once, and drops the writes. So a later flush would succeed, and vouch for what is lost.
    fn flush_disk(&mut self) -> Result<()> {
        self.blocks.disk.flush().or_else(|error| {
            self.head.has_lost_writes = 1.into();
            self.blocks.disk.announce(&self.head)?;
            Err(error.into())
        })
    }

    /// Makes the anchor durable, if whoever announced it hasn't. It comes before every change.
    pub(super) fn settle(&mut self) -> Result<()> {
        if self.head.has_lost_writes != 0 {
            return Err(Io.into());
        }
        if self.head.is_unsettled == 0 {
            return Ok(());
        }
        let (header, generation) = (self.head.header, self.head.header.anchor.generation.get());
        if header.anchor.is_bare() {
            self.lay_out()?;
        }
        if self.head.is_in_slot == 0 {
            self.write_header(generation, header)?;
        }
        self.flush_disk()?;
        self.announce(Head { is_unsettled: 0.into(), ..self.head })?;
        self.write_header(generation + 1, header)?;
        if header.anchor.is_closed != 0 && self.head.journal_len == 0 {
            self.blocks.disk.shorten(header.anchor.end.get() * BLOCK as u64)?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.settle()?;
        if self.head.header.synced == self.head.journal_len {
            return Ok(());
        }
        self.flush_disk()?;
        let header = Header { synced: self.head.journal_len, ..self.head.header };
        self.write_header(header.anchor.generation.get() + 1, header)?;
        self.announce(Head { header, ..self.head })
    }

    /// Gives the reserve what new nodes have taken of it, unless the disk is full.
    fn top_up(&self, space: &mut Space) -> Result<()> {
        let run = Run { start: space.end, len: self.label.reserve().saturating_sub(space.in_holes()) };
        if run.can_be_freed() {
            match self.blocks.disk.write(run.start * BLOCK as u64, &vec![0; run.len as usize * BLOCK]) {
                Err(NoSpace | Quota) => return Ok(()),
                outcome => outcome?,
            }
            space.take(run);
            space.give(run);
        }
        Ok(())
    }

    /// Writes the list of what is free once `released` is, in blocks that are free now.
    pub(super) fn write_free_list(&mut self, space: &mut Space, released: &[Run]) -> Result<Pointer> {
        let mut after = space.clone();
        released.iter().for_each(|run| after.give(*run));
        // The list itself may split a hole, and the reserve may add one.
        let room = ((1 + 2 * (after.hole_count() + 2)) * NUMBER_SIZE).next_multiple_of(BLOCK);
        if room > MAX_FREE_LIST {
            return Err(NoSpace.into());
        }
        let run = space.allocate((room / BLOCK) as u64, 0);
        after.take(run);
        after.trim(self.label.reserve());
        self.top_up(&mut after)?;
        *space = after;
        let mut list = postcard::to_allocvec(&space.holes()).expect("a vector has room");
        list.resize(room, 0);
        self.blocks.write(run.start, Purpose::FreeList, &mut list)
    }

    /// Moves the journal into the tree, and lets what it has freed be used again.
    pub fn checkpoint(&mut self, closes: bool) -> Result<()> {
        self.settle()?;
        let (old, mut space) = (self.head.header.anchor, self.space()?.clone());
        let edits: Vec<_> = self.edits.iter().map(|(key, value)| (key.as_slice(), value.as_deref())).collect();
        let (tree, blocks) = (&mut self.tree, &mut self.blocks);
        let mut rewrite = Rewrite { tree, blocks, space: &mut space, replaced: self.freed.clone() };
        let tree = rewrite.apply(&old.tree, &edits)?;
        let mut released = rewrite.replaced;
        released.push((&old.free_list).into());
        let free_list = self.write_free_list(&mut space, &released)?;
        self.flush_disk()?;
        let anchor = Anchor {
            generation: old.generation + 1,
            tree,
            free_list,
            end: space.end.into(),
            origin: if old.is_closed != 0 { self.root() } else { old.origin },
            is_closed: u32::from(closes).into(),
        };
        let head = Head::at(anchor, &self.label);
        self.blocks.disk.announce(&head)?;
        self.restart_at(head);
        self.space = Some(space);
        self.settle()
    }
}
