//! Making a store, and finding the last state of one that exists.

use super::Store;
use crate::format::{Anchor, FROZEN, Head, Header, JOURNAL_BLOCKS, Label, Pointer, Seal, Versions};
use crate::image::Frozen;
use crate::seal::{Blocks, Key, Purpose, Sealer, UNBOUND};
use crate::space::Space;
use crate::{BLOCK, Disk, Error, Result};
use alloc::vec;
use alloc::vec::Vec;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// The blocks of a layer's journal. It is short, since each fresh picoprocess replays it.
const LAYER_JOURNAL: u32 = 64;

impl<D: Disk> Store<D> {
    fn with(disk: D, sealer: Sealer, label: Label, frozen: Option<Frozen>) -> Self {
        let (blocks, head, tree) = (Blocks { disk, sealer, frozen }, Head::new_zeroed(), Default::default());
        let (edits, taken, freed) = Default::default();
        Self { blocks, label, head, tree, edits, taken, freed, freed_blocks: 0, space: None }
    }

    /// On an empty disk.
    pub fn create(versions: Versions, disk: D, key: &Key, journal_blocks: u32) -> Result<Self> {
        let mut salt = [0; 32];
        disk.random(&mut salt);
        let mut label = Label::new(journal_blocks, salt);
        let sealer = Sealer::new(key, label.identity());
        (label.check, label.versions) = (sealer.check(), versions);
        let (store, reserve) = (Self::with(disk, sealer, label, None), label.first_reserve());
        store.lay_out()?;
        store.begin(Space::new([reserve], reserve.start + reserve.len))
    }

    /// The journal and the reserve get their storage first, so that files can be removed on a full disk.
    pub(super) fn lay_out(&self) -> Result<()> {
        let mut start = vec![0; (self.label.first_block() + self.label.reserve()) as usize * BLOCK];
        start[..size_of::<Label>()].copy_from_slice(self.label.as_bytes());
        Ok(self.blocks.disk.write(0, &start)?)
    }

    fn begin(mut self, mut space: Space) -> Result<Self> {
        let free_list = self.write_free_list(&mut space, &[])?;
        let anchor = Anchor { free_list, end: space.end.into(), is_closed: 1.into(), ..Anchor::new_zeroed() };
        self.head = Head::at(anchor, &self.label);
        Ok(self)
    }

    /// One whose blocks are all an image's. Its journal is long, since each checkpoint leaves old nodes in the image.
    pub fn draft(disk: D, frozen: Frozen) -> Result<Self> {
        let label = Label::new(*JOURNAL_BLOCKS.end(), [0; 32]);
        let unused = Sealer::new(&Key::default(), label.identity());
        Self::with(disk, unused, label, Some(frozen)).begin(Space::new([], FROZEN + 1))
    }

    /// One that starts out with an image's tree. The disk stays empty until the first change.
    pub fn on_image(disk: D, key: &Key, frozen: Frozen, tree: Pointer) -> Self {
        let label = Label::new(LAYER_JOURNAL, [0; 32]);
        let anchor = Anchor { tree, end: (label.first_block() + label.reserve()).into(), ..Anchor::new_zeroed() };
        let store = Self::with(disk, Sealer::new(key, label.identity()), label, Some(frozen));
        Self { head: Head::at(anchor, &label), ..store }
    }

    /// With no state yet: it is to follow a head, or to be recovered.
    pub fn attach(disk: D, key: &Key) -> Result<Self> {
        let label = Label::read(&disk)?;
        let sealer = Sealer::new(key, label.identity());
        if sealer.check() == label.check { Ok(Self::with(disk, sealer, label, None)) } else { Err(Error::WrongKey) }
    }

    fn read_header(&mut self, slot: u64) -> Result<Option<Header>> {
        let mut bytes = [0; size_of::<Seal>() + size_of::<Header>()];
        self.blocks.disk.read(Label::header_offset(slot), &mut bytes)?;
        let (seal, body) = bytes.split_at_mut(size_of::<Seal>());
        let seal = Seal::read_from_bytes(seal).map_err(|_| Error::Damaged)?;
        let opened = self.blocks.sealer.open(&seal, Purpose::Header, &UNBOUND, body);
        Ok(opened.ok().and_then(|()| Header::read_from_bytes(body).ok()))
    }

    /// Finds the newest state that is whole. It writes nothing.
    pub fn recover(&mut self) -> Result<()> {
        let slots = [self.read_header(0)?, self.read_header(1)?];
        let headers: Vec<_> = slots.into_iter().flatten().collect();
        let newest = headers.iter().max_by_key(|header| (header.anchor.generation.get(), header.synced.get()));
        let header = *newest.ok_or(Error::Damaged)?;
        self.restart_at(Head::at(header.anchor, &self.label));
        self.replay(self.label.journal_len(), header.synced.get())?;
        if self.head.journal_len < header.synced {
            return Err(Error::Damaged);
        }
        // A copy is written only once the header in its generation's own slot is durable.
        let has_it = slots.map(|slot| slot.is_some_and(|slot| slot.anchor == header.anchor));
        (self.head.header, self.head.is_unsettled) = (header, u32::from(has_it != [true; 2]).into());
        self.head.is_in_slot = u32::from(has_it[(header.anchor.generation.get() % 2) as usize]).into();
        Ok(())
    }
}
