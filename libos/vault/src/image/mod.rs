//! A sealed image: a vault's tree, frozen in one file and signed. docs/images.md has the format.
//!
//! ```text
//! header | nodes and data | defaults | hashes of those blocks | hashes of those hashes ...
//! ```
//!
//! An image that is in use is an ordinary vault, its *layer*, whose tree starts out as the image's. Pointers into the
//! image have block numbers from [`FROZEN`] on. Those blocks are never free, and are checked against the signed hashes
//! before any key is used, so knowing the key is no help in forging one.

mod draft;
mod hashes;
mod header;

pub use draft::Draft;
pub use header::{Header, MAGIC, MAX_DEFAULTS, VERSION};

use crate::format::{FROZEN, Pointer, Seal};
use crate::seal::{Key, Purpose, Sealer, UNBOUND};
use crate::store::Store;
use crate::{BLOCK, Disk, Error, Result, Vault};
use hashes::Hashes;

/// An image's blocks.
pub(crate) struct Frozen {
    /// `None` if they are in the clear.
    sealer: Option<Sealer>,
    /// `None` while the image is being made.
    hashes: Option<Hashes>,
}

/// What is missing from the file is damage.
fn read_blocks(disk: &impl Disk, block: u64, buffer: &mut [u8]) -> Result<()> {
    let len = disk.read_image(block.saturating_mul(BLOCK as u64), buffer)?;
    if len == buffer.len() { Ok(()) } else { Err(Error::Damaged) }
}

impl Frozen {
    pub fn read(&mut self, disk: &impl Disk, pointer: &Pointer, purpose: Purpose, buffer: &mut [u8]) -> Result<()> {
        let block = pointer.block.get() - FROZEN;
        match &mut self.hashes {
            Some(hashes) => hashes.read(disk, block, buffer)?,
            None => read_blocks(disk, block, buffer)?,
        }
        self.sealer.as_mut().map_or(Ok(()), |sealer| sealer.open(&pointer.seal, purpose, &UNBOUND, buffer))
    }

    pub fn seal(&mut self, disk: &impl Disk, block: u64, purpose: Purpose, bytes: &mut [u8]) -> Seal {
        match &mut self.sealer {
            Some(sealer) => sealer.seal(disk, purpose, &UNBOUND, bytes),
            // Nodes are known by their tags, so no two may have the same.
            None => Seal { session: [0; 16], counter: 0.into(), tag: u128::from(block).to_le_bytes() },
        }
    }
}

impl<D: Disk> Vault<D> {
    /// The files of the image that `header` is of, under a layer that has no changes yet. It writes nothing.
    ///
    /// `key` is the image's, if that is encrypted. `layer_key` must be a new one, or that of the vault to be followed.
    pub fn on_image(disk: D, header: &Header, key: Option<&Key>, layer_key: &Key) -> Result<Self> {
        let frozen = Frozen { sealer: header.sealer(key)?, hashes: Some(header.hashes()) };
        Ok(Self::of(Store::on_image(disk, layer_key, frozen, header.contents.tree)))
    }
}
