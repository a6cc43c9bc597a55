//! Transactions, and their records in the journal: a 32-bit length, a seal, and that many bytes.
//!
//! Each record is bound to the tag of the one before, and the first to the root. So none can be dropped, moved, or taken
//! from another history.

use crate::format::{Pointer, Seal, Tag};
use crate::seal::{Blocks, Purpose};
use crate::space::Run;
use crate::{Disk, Error, Result};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Records are padded to this, which hides the exact lengths of names.
const GRAIN: usize = 128;

/// New values by their keys. `None` removes an item.
pub type Edits = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// A change that happens whole, or not at all.
#[derive(Default, Serialize, Deserialize)]
pub struct Transaction {
    pub edits: Edits,
    /// The pointers to the data that was written for it, one after another.
    written: Vec<u8>,
    pub freed: Vec<Run>,
}

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Prefix {
    len: U32,
    seal: Seal,
}

impl Transaction {
    pub fn put(&mut self, key: Vec<u8>, value: impl Into<Vec<u8>>) {
        self.edits.insert(key, Some(value.into()));
    }

    pub fn remove(&mut self, key: Vec<u8>) {
        self.edits.insert(key, None);
    }

    pub fn note_written(&mut self, pointer: &Pointer) {
        self.written.extend_from_slice(pointer.as_bytes());
    }

    pub fn written(&self) -> impl Iterator<Item = Pointer> {
        self.written.chunks_exact(size_of::<Pointer>()).filter_map(|bytes| Pointer::parse(bytes).ok())
    }

    /// Its record, with room for the prefix.
    pub fn encode(&self) -> Vec<u8> {
        let mut record = Vec::with_capacity(4 * GRAIN);
        record.resize(size_of::<Prefix>(), 0);
        let mut record = postcard::to_extend(self, record).expect("a vector has room");
        record.resize(record.len().next_multiple_of(GRAIN), 0);
        record
    }
}

/// Encrypts what [`Transaction::encode`] gave, and gives its tag.
pub fn seal(blocks: &mut Blocks<impl Disk>, chain: &Tag, record: &mut [u8]) -> Tag {
    let (prefix, body) = record.split_at_mut(size_of::<Prefix>());
    let seal = blocks.sealer.seal(&blocks.disk, Purpose::Record, chain, body);
    prefix.copy_from_slice(Prefix { len: (body.len() as u32).into(), seal }.as_bytes());
    seal.tag
}

/// The transaction at the start of `bytes`, its tag, and the length of its record.
pub fn open(blocks: &mut Blocks<impl Disk>, chain: &Tag, bytes: &mut [u8]) -> Result<(Transaction, Tag, usize)> {
    let (prefix, _) = Prefix::read_from_prefix(bytes).map_err(|_| Error::Damaged)?;
    let end = size_of::<Prefix>() + prefix.len.get() as usize;
    let body = bytes.get_mut(size_of::<Prefix>()..end).ok_or(Error::Damaged)?;
    blocks.sealer.open(&prefix.seal, Purpose::Record, chain, body)?;
    Ok((postcard::from_bytes(body).map_err(|_| Error::Damaged)?, prefix.seal.tag, end))
}
