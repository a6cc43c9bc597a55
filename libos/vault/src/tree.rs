//! A B-tree of items, ordered by their keys' bytes. No node changes once it is written, and a pointer to one vouches for
//! all beneath it.
//!
//! A node is its height, and then items: two 16-bit lengths, a key and a value. An empty key ends it. Above the leaves,
//! a key is the first of a child's, and its value points to that child.

use crate::format::{Pointer, Tag};
use crate::seal::{Blocks, Purpose};
use crate::space::{Run, Space};
use crate::{BLOCK, Disk, Error, Result};
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::ControlFlow;
use zerocopy::{FromZeros, IntoBytes};

const NODES_KEPT: usize = 8192;
const ITEM_HEADER: usize = 4;

pub type Item = (Vec<u8>, Vec<u8>);
/// A new value for a key, or its removal.
pub type Edit<'a> = (&'a [u8], Option<&'a [u8]>);
pub type Visitor<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> ControlFlow<()>;

struct Node {
    bytes: Vec<u8>,
    /// Where each item's key starts, where its value does, and where that ends.
    items: Vec<[u32; 3]>,
}

impl Node {
    fn parse(bytes: Vec<u8>) -> Result<Self> {
        let (mut items, mut at) = (Vec::new(), 1);
        while let Some(&[a, b, c, d]) = bytes.get(at..at + ITEM_HEADER).filter(|header| header[..2] != [0, 0]) {
            let key = at + ITEM_HEADER;
            let value = key + usize::from(u16::from_le_bytes([a, b]));
            at = value + usize::from(u16::from_le_bytes([c, d]));
            items.push([key, value, at].map(|offset| offset as u32));
        }
        let (is_whole, node) = (at <= bytes.len() && !items.is_empty(), Self { bytes, items });
        let is_sound = is_whole && node.items.is_sorted_by(|left, right| node.item(left).0 < node.item(right).0);
        if is_sound { Ok(node) } else { Err(Error::Damaged) }
    }

    fn height(&self) -> u8 {
        self.bytes[0]
    }

    fn item(&self, &[key, value, end]: &[u32; 3]) -> (&[u8], &[u8]) {
        (&self.bytes[key as usize..value as usize], &self.bytes[value as usize..end as usize])
    }

    /// Its items, from the first that is, or can lead to, `key` or a later one.
    fn items_from(&self, key: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
        let first = match self.height() {
            0 => self.items.partition_point(|item| self.item(item).0 < key),
            _ => self.items.partition_point(|item| self.item(item).0 <= key).saturating_sub(1),
        };
        self.items[first..].iter().map(|item| self.item(item))
    }
}

/// The nodes that have been read, by their tags.
#[derive(Default)]
pub struct Tree(BTreeMap<Tag, Arc<Node>>);

impl Tree {
    fn load(&mut self, blocks: &mut Blocks<impl Disk>, pointer: &Pointer) -> Result<Arc<Node>> {
        if let Some(node) = self.0.get(&pointer.seal.tag) {
            return Ok(node.clone());
        }
        let node = Arc::new(Node::parse(blocks.read_whole(pointer, Purpose::Node)?)?);
        if self.0.len() >= NODES_KEPT {
            // Tags are random, so this is any node.
            let victim = self.0.range(pointer.seal.tag..).chain(&self.0).next().map(|(tag, _)| *tag);
            victim.map(|tag| self.0.remove(&tag));
        }
        self.0.insert(pointer.seal.tag, node.clone());
        Ok(node)
    }

    /// Shows `visit` the items from `from` up to `to`, in order.
    pub fn scan(
        &mut self,
        blocks: &mut Blocks<impl Disk>,
        root: &Pointer,
        range: (&[u8], &[u8]),
        visit: Visitor<'_>,
    ) -> Result<ControlFlow<()>> {
        if root.len() == 0 {
            return Ok(ControlFlow::Continue(()));
        }
        let node = self.load(blocks, root)?;
        self.scan_beneath(blocks, &node, range, visit)
    }

    /// Whoever has the key can make nodes that form no tree. So each child is held to its own keys, and to a lower height.
    fn scan_beneath(
        &mut self,
        blocks: &mut Blocks<impl Disk>,
        node: &Node,
        (from, to): (&[u8], &[u8]),
        visit: Visitor<'_>,
    ) -> Result<ControlFlow<()>> {
        let mut items = node.items_from(from).take_while(|(key, _)| *key < to).peekable();
        while let Some((key, value)) = items.next() {
            let flow = if node.height() == 0 {
                visit(key, value)
            } else {
                let child = self.load(blocks, &Pointer::parse(value)?)?;
                if child.height() >= node.height() || child.item(&child.items[0]).0 != key {
                    return Err(Error::Damaged);
                }
                self.scan_beneath(blocks, &child, (from, items.peek().map_or(to, |next| next.0)), visit)?
            };
            if flow.is_break() {
                return Ok(flow);
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// Writes the tree that some edits make of another, in blocks that the old one doesn't use.
pub struct Rewrite<'a, D> {
    pub tree: &'a mut Tree,
    pub blocks: &'a mut Blocks<D>,
    pub space: &'a mut Space,
    /// The old nodes.
    pub replaced: Vec<Run>,
}

fn size((key, value): &Item) -> usize {
    ITEM_HEADER + key.len() + value.len()
}

impl<D: Disk> Rewrite<'_, D> {
    /// The edits are in order. Gives the new root.
    pub fn apply(&mut self, root: &Pointer, edits: &[Edit<'_>]) -> Result<Pointer> {
        let (mut height, mut items) = match root.len() {
            0 => (0, merge(core::iter::empty(), edits)),
            _ => self.edited(root, edits)?,
        };
        loop {
            match items.as_slice() {
                [] => return Ok(Pointer::new_zeroed()),
                [(_, only)] if height != 0 => return Pointer::parse(only),
                _ => (items, height) = (self.write(height, items)?, height + 1),
            }
        }
    }

    /// The height of a node, and its items after the edits.
    fn edited(&mut self, pointer: &Pointer, mut edits: &[Edit<'_>]) -> Result<(u8, Vec<Item>)> {
        let node = self.tree.load(self.blocks, pointer)?;
        self.tree.0.remove(&pointer.seal.tag);
        self.replaced.push(pointer.into());
        if node.height() == 0 {
            return Ok((0, merge(node.items_from(&[]), edits)));
        }
        // Neighbours that change are packed together, which joins those that have shrunk.
        let (mut children, mut loose, mut height) = (Vec::new(), Vec::new(), 0);
        let mut old = node.items_from(&[]).peekable();
        while let Some((key, child)) = old.next() {
            let own;
            (own, edits) =
                edits.split_at(old.peek().map_or(edits.len(), |next| edits.partition_point(|edit| edit.0 < next.0)));
            if own.is_empty() {
                children.extend(self.write(height, core::mem::take(&mut loose))?);
                children.push((key.into(), child.into()));
            } else {
                let items;
                (height, items) = self.edited(&Pointer::parse(child)?, own)?;
                loose.extend(items);
            }
        }
        children.extend(self.write(height, loose)?);
        Ok((node.height(), children))
    }

    /// Packs items into nodes of about the same size, and gives the items that point to those.
    fn write(&mut self, height: u8, items: Vec<Item>) -> Result<Vec<Item>> {
        let total: usize = items.iter().map(size).sum();
        let share = total.div_ceil(total.div_ceil(BLOCK * 7 / 8).max(1));
        let (mut items, mut parents) = (items.into_iter().peekable(), Vec::new());
        while let Some(first) = items.peek().map(|item| item.0.clone()) {
            let mut bytes = vec![height];
            while let Some((key, value)) =
                items.next_if(|item| bytes.len() == 1 || bytes.len() <= share && bytes.len() + size(item) <= BLOCK)
            {
                bytes.extend([key.len(), value.len()].iter().flat_map(|len| (*len as u16).to_le_bytes()));
                bytes.extend(key.iter().chain(&value));
            }
            bytes.resize(bytes.len().next_multiple_of(BLOCK), 0);
            let run = self.space.allocate((bytes.len() / BLOCK) as u64, 0);
            parents.push((first, self.blocks.write(run.start, Purpose::Node, &mut bytes)?.as_bytes().into()));
        }
        Ok(parents)
    }
}

fn merge<'a>(old: impl Iterator<Item = (&'a [u8], &'a [u8])>, edits: &[Edit<'_>]) -> Vec<Item> {
    let (mut old, mut items) = (old.peekable(), Vec::new());
    for &(key, value) in edits {
        while let Some((earlier, value)) = old.next_if(|item| item.0 <= key) {
            items.extend((earlier != key).then(|| (earlier.into(), value.into())));
        }
        items.extend(value.map(|value| (key.into(), value.into())));
    }
    items.extend(old.map(|(key, value)| (key.into(), value.into())));
    items
}
