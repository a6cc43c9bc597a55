//! The fixed structures of a vault's file. They are stored, so a change to one is a new [`VERSION`].
//!
//! ```text
//! label | header 0 | header 1 | journal | blocks ...
//! ```

use crate::space::Run;
use crate::{BLOCK, Disk, Error, Result};
use ring::digest::{Context, SHA256};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

pub const VERSION: u32 = 1;
/// In a vault's folder: its file, and what that is called until it is whole.
pub const FILE_NAME: &str = "graphene.vault";
pub const NEW_FILE_NAME: &str = "graphene.vault.new";
/// The blocks of a new vault's journal.
pub const STANDARD_JOURNAL: u32 = 512;
/// A pointer to this block or a later one leads into an [image](crate::image).
pub const FROZEN: u64 = 1 << 48;

const MAGIC: [u8; 16] = *b"GRAPHENE-VAULT\r\n";
const JOURNAL_START: u64 = 3;
/// The longest record must fit, and a journal must fit in memory.
pub const JOURNAL_BLOCKS: core::ops::RangeInclusive<u32> = 8..=1 << 16;

/// The longest extent, which no node exceeds either.
pub const MAX_RUN: usize = 64 << 10;
pub const MAX_FREE_LIST: usize = 256 << 20;

/// Those of the program and the machine that a host derived the key for. Zeros for a key that was given.
pub type Versions = [u8; pal_abi::Evidence::VERSIONS];
pub type Tag = [u8; 16];
/// Stands for one state of a whole vault.
pub type Root = [u8; 32];

/// The start of the file, in the clear. Every key is derived with all that comes before `check`.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct Label {
    magic: [u8; 16],
    version: U32,
    journal_blocks: U32,
    salt: [u8; 32],
    /// Tells a wrong key from damage.
    pub(crate) check: [u8; 32],
    /// Nothing need vouch for these, since others give another key.
    pub versions: Versions,
}

impl Label {
    pub(crate) fn new(journal_blocks: u32, salt: [u8; 32]) -> Self {
        Self {
            magic: MAGIC,
            version: VERSION.into(),
            journal_blocks: journal_blocks.into(),
            salt,
            ..Self::new_zeroed()
        }
    }

    pub fn read(disk: &impl Disk) -> Result<Self> {
        let mut bytes = [0; size_of::<Self>()];
        disk.read(0, &mut bytes)?;
        Self::parse(&bytes)
    }

    /// From the first bytes of a file.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let label = Self::read_from_prefix(bytes).ok().filter(|(label, _)| label.magic == MAGIC);
        match label.ok_or(Error::NotAVault)?.0 {
            label if label.version.get() > VERSION => Err(Error::NewerFormat(label.version.get())),
            label if JOURNAL_BLOCKS.contains(&label.journal_blocks.get()) => Ok(label),
            _ => Err(Error::Damaged),
        }
    }

    pub(crate) fn identity(&self) -> &[u8] {
        &self.as_bytes()[..core::mem::offset_of!(Self, check)]
    }

    pub(crate) fn header_offset(slot: u64) -> u64 {
        (1 + slot % 2) * BLOCK as u64
    }

    pub(crate) fn journal_offset(&self) -> u64 {
        JOURNAL_START * BLOCK as u64
    }

    pub(crate) fn journal_len(&self) -> u64 {
        u64::from(self.journal_blocks.get()) * BLOCK as u64
    }

    pub(crate) fn first_block(&self) -> u64 {
        JOURNAL_START + u64::from(self.journal_blocks.get())
    }

    /// The free blocks that data leaves alone, so that a checkpoint can free more on a full disk.
    pub(crate) fn reserve(&self) -> u64 {
        u64::from(self.journal_blocks.get()) / 2
    }

    /// Where those are at first.
    pub(crate) fn first_reserve(&self) -> Run {
        Run { start: self.first_block(), len: self.reserve() }
    }
}

/// How something was encrypted: under which session's key, with which nonce, and to which tag.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Seal {
    pub session: [u8; 16],
    pub counter: U32,
    pub tag: Tag,
}

/// Where some blocks are, and the one content that they may have. No blocks means nothing.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Pointer {
    pub block: U64,
    pub blocks: U32,
    pub seal: Seal,
}

impl Pointer {
    pub fn len(&self) -> usize {
        self.blocks.get() as usize * BLOCK
    }

    /// One to a node or to data.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        Self::read_from_bytes(bytes).ok().filter(|pointer| (1..=MAX_RUN).contains(&pointer.len())).ok_or(Error::Damaged)
    }
}

/// What a checkpoint leaves.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Anchor {
    pub generation: U64,
    pub tree: Pointer,
    pub free_list: Pointer,
    /// The first block that has never been used.
    pub end: U64,
    /// The root at which the run that wrote this began, and any runs before it that never closed the vault.
    pub origin: Root,
    pub is_closed: U32,
}

impl Anchor {
    /// Whether it is the one that an image's layer starts from, which no checkpoint wrote.
    pub fn is_bare(&self) -> bool {
        self.free_list.len() == 0
    }

    pub fn root(&self, label: &Label) -> Root {
        let mut hash = Context::new(&SHA256);
        [label.identity(), self.as_bytes()].iter().for_each(|part| hash.update(part));
        Root::read_from_bytes(hash.finish().as_ref()).unwrap_or_default()
    }
}

/// What a header's slot holds, after its seal.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Header {
    pub anchor: Anchor,
    /// The bytes of the journal that are known to be durable, with the data that they name.
    pub synced: U64,
}

/// The present state of an open vault. It isn't stored.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Head {
    pub(crate) header: Header,
    pub(crate) journal_len: U64,
    /// The last record's tag, which the next one is bound to.
    pub(crate) chain: Tag,
    /// Non-zero while the anchor may not be durable yet, so that nothing of the one before may be overwritten.
    pub(crate) is_unsettled: U32,
    /// Non-zero if the anchor was found in its own slot, which may then be the only good one.
    pub(crate) is_in_slot: U32,
    /// Non-zero once a flush has failed.
    pub(crate) has_lost_writes: U32,
}

impl Head {
    /// With an empty journal.
    pub(crate) fn at(anchor: Anchor, label: &Label) -> Self {
        let chain = Tag::read_from_prefix(&anchor.root(label)).map_or([0; 16], |(chain, _)| chain);
        Self { header: Header { anchor, synced: 0.into() }, chain, is_unsettled: 1.into(), ..Self::new_zeroed() }
    }
}
