//! The words that an object is made of: nodes, rings of them, and a journal that makes changes atomic.
//!
//! In shared memory, the old value of a word is journalled before the word changes, and one store commits a *step* by
//! emptying the journal. So whoever finds entries there knows of a death, and undoes them.
//!
//! A guest may have written over the words. Then an access out of bounds, or an endless ring, *breaks* the heap: reads
//! give 0 and writes do nothing from there on, so every loop ends.

use crate::errno::require;
use crate::{Errno, Result};
use alloc::vec::Vec;
use core::cell::Cell;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, Release};

/// Where the words that have never been used start.
pub const TOP: usize = 0;
/// The blocks that are free again, linked by their first words.
const FREE: usize = 1;
const FREE_COUNT: usize = 2;
/// The first word that isn't the allocator's.
pub const HEADER: usize = 3;

/// The words in a block. A *node* is a block with these fields, and more blocks if its text needs them.
pub const BLOCK: usize = 16;
/// Two pairs of links, each for one [`Ring`].
pub const LINKS: [usize; 2] = [0, 2];
const MORE: usize = 4;
const TEXT_LEN: usize = 5;
/// The first of the six words that are its user's.
pub const FIELDS: usize = 6;
const TEXT: usize = 12;

/// A circular list of nodes.
#[derive(Clone, Copy)]
pub struct Ring {
    /// The word that holds the first, or 0.
    pub head: usize,
    /// Which of [`LINKS`] it uses.
    pub links: usize,
}

pub struct Heap<'a> {
    words: &'a [AtomicU32],
    /// The number of words in use, and then pairs of an index and an old value. Empty for a private heap.
    journal: &'a [AtomicU32],
    is_broken: Cell<bool>,
}

/// The blocks that a node with so many bytes of text takes.
pub fn blocks_for(len: usize) -> usize {
    1 + len.saturating_sub(4 * (BLOCK - TEXT)).div_ceil(4 * (BLOCK - 1))
}

impl<'a> Heap<'a> {
    pub fn new(words: &'a [AtomicU32], journal: &'a [AtomicU32]) -> Self {
        Self { words, journal, is_broken: Cell::new(false) }
    }

    /// `EIO` if it is broken.
    #[inline]
    pub fn check(&self) -> Result<()> {
        require(!self.is_broken.get(), Errno::EIO)
    }

    #[inline]
    fn word_in(&self, words: &'a [AtomicU32], index: usize) -> Option<&'a AtomicU32> {
        let word = words.get(index).filter(|_| !self.is_broken.get());
        self.is_broken.set(word.is_none());
        word
    }

    #[inline]
    pub fn get(&self, index: usize) -> u32 {
        self.word_in(self.words, index).map_or(0, |word| word.load(Relaxed))
    }

    /// A word that holds an index or a count.
    #[inline]
    pub fn index(&self, index: usize) -> usize {
        self.get(index) as usize
    }

    #[inline]
    pub fn wide(&self, index: usize) -> u64 {
        u64::from(self.get(index)) | u64::from(self.get(index + 1)) << 32
    }

    #[inline]
    pub fn set(&self, index: usize, value: u32) {
        let old = self.get(index);
        if old == value {
            return;
        }
        if let Some((used, entries)) = self.journal.split_first() {
            let at = used.load(Relaxed) as usize;
            let (Some(place), Some(content)) = (self.word_in(entries, at), self.word_in(entries, at + 1)) else {
                return;
            };
            place.store(index as u32, Relaxed);
            content.store(old, Relaxed);
            used.store(at as u32 + 2, Release);
        }
        self.initialise(index, value);
    }

    #[inline]
    pub fn set_wide(&self, index: usize, value: u64) {
        self.set(index, value as u32);
        self.set(index + 1, (value >> 32) as u32);
    }

    pub fn add(&self, index: usize, amount: i32) {
        self.set(index, self.get(index).wrapping_add_signed(amount));
    }

    /// Sets a word, other than the first, of a block that was free when the step began. It needs no journal.
    #[inline]
    fn initialise(&self, index: usize, value: u32) {
        self.word_in(self.words, index).inspect(|word| word.store(value, Release));
    }

    /// Ends a step.
    #[inline]
    pub fn commit(&self) {
        self.journal.first().filter(|_| !self.is_broken.get()).inspect(|used| used.store(0, Release));
    }

    /// Undoes a step that was never committed. A death in here leaves it to be done again.
    #[inline]
    pub fn roll_back(&self) {
        let Some((used, entries)) = self.journal.split_first() else { return };
        for [index, old] in entries.get(..used.load(Relaxed) as usize).unwrap_or_default().as_chunks().0.iter().rev() {
            self.words.get(index.load(Relaxed) as usize).inspect(|word| word.store(old.load(Relaxed), Release));
        }
        self.commit();
    }

    /// As many turns as a sound heap can need of a loop that deals with one block in each.
    pub fn turns(&self) -> impl Iterator<Item = usize> {
        (0..).take_while(|turn| self.word_in(self.words, turn * BLOCK).is_some())
    }

    /// `ENOMEM` unless so many blocks are free.
    pub fn require_room(&self, blocks: usize) -> Result<()> {
        let unused = self.words.len().saturating_sub(self.index(TOP)) / BLOCK;
        require(blocks <= unused + self.index(FREE_COUNT), Errno::ENOMEM)
    }

    fn take_block(&self) -> usize {
        let (free, top) = (self.index(FREE), self.index(TOP));
        if free == 0 {
            self.add(TOP, BLOCK as i32);
            return top;
        }
        self.set(FREE, self.get(free));
        self.add(FREE_COUNT, -1);
        free
    }

    /// Makes a node. No step may free one first.
    pub fn allocate(&self, fields: [u32; TEXT - FIELDS], text: &[u8]) -> Result<usize> {
        self.require_room(blocks_for(text.len()))?;
        let store = |start: usize, bytes: &[u8]| {
            let (whole, rest) = bytes.as_chunks();
            let last = (!rest.is_empty()).then(|| rest.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)));
            let words = whole.iter().map(|bytes| u32::from_le_bytes(*bytes)).chain(last);
            words.zip(start..).for_each(|(word, index)| self.initialise(index, word));
        };
        let (node, (first, rest)) = (self.take_block(), text.split_at(text.len().min(4 * (BLOCK - TEXT))));
        self.initialise(node + TEXT_LEN, text.len() as u32);
        fields.into_iter().zip(node + FIELDS..).for_each(|(field, index)| self.initialise(index, field));
        store(node + TEXT, first);
        let mut link = node + MORE;
        for part in rest.chunks(4 * (BLOCK - 1)) {
            let block = self.take_block();
            self.set(link, block as u32);
            store(block + 1, part);
            link = block;
        }
        self.set(link, 0);
        Ok(node)
    }

    /// The further blocks of a node.
    fn chain(&self, node: usize) -> impl Iterator<Item = usize> {
        let blocks = core::iter::successors(Some(node + MORE), |&link| Some(self.index(link)).filter(|&it| it != 0));
        blocks.skip(1).zip(self.turns()).map(|(block, _)| block)
    }

    pub fn text_len(&self, node: usize) -> usize {
        self.index(node + TEXT_LEN)
    }

    pub fn text(&self, node: usize) -> Vec<u8> {
        let len = self.text_len(node).min(4 * self.words.len());
        let mut text = Vec::with_capacity(len.next_multiple_of(4));
        let words = (node + TEXT..node + BLOCK).chain(self.chain(node).flat_map(|block| block + 1..block + BLOCK));
        words.take(len.div_ceil(4)).for_each(|index| text.extend(self.get(index).to_le_bytes()));
        text.truncate(len);
        text
    }

    /// Frees a node that is in no ring.
    pub fn free(&self, node: usize) {
        let (count, last) = self.chain(node).fold((1, node), |(count, _), block| (count + 1, block));
        self.set(node, self.get(node + MORE));
        self.set(last, self.get(FREE));
        self.set(FREE, node as u32);
        self.add(FREE_COUNT, count);
    }

    pub fn first(&self, ring: Ring) -> Option<usize> {
        Some(self.index(ring.head)).filter(|&node| node != 0)
    }

    pub fn previous(&self, ring: Ring, node: usize) -> usize {
        self.index(node + ring.links + 1)
    }

    /// The nodes of a ring, each of which may be taken out when its turn has come.
    pub fn nodes(&self, ring: Ring) -> impl Iterator<Item = usize> {
        let mut next = self.first(ring);
        let last = next.map(|first| self.previous(ring, first));
        self.turns().map_while(move |_| {
            let node = next?;
            next = (Some(node) != last).then(|| self.index(node + ring.links));
            Some(node)
        })
    }

    /// Puts `node` in a ring, before `successor` or else last.
    pub fn insert(&self, ring: Ring, node: usize, successor: Option<usize>) {
        let first = self.first(ring);
        let next = successor.or(first).unwrap_or(node);
        let previous = if first.is_some() { self.previous(ring, next) } else { node };
        self.join(ring, previous, node);
        self.join(ring, node, next);
        if first == successor {
            self.set(ring.head, node as u32);
        }
    }

    pub fn remove(&self, ring: Ring, node: usize) {
        let next = self.index(node + ring.links);
        self.join(ring, self.previous(ring, node), next);
        if self.index(ring.head) == node {
            self.set(ring.head, if next == node { 0 } else { next as u32 });
        }
    }

    fn join(&self, ring: Ring, left: usize, right: usize) {
        self.set(left + ring.links, right as u32);
        self.set(right + ring.links + 1, left as u32);
    }
}
