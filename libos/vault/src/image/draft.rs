//! Making an image: a vault is filled, of which only the tree and the data are kept.

use super::header::{Contents, MAX_BLOCKS};
use super::{Frozen, Header, MAX_DEFAULTS, hashes};
use crate::format::FROZEN;
use crate::seal::Key;
use crate::store::Store;
use crate::{BLOCK, Disk, Result, Vault};
use pal_abi::Error::FileTooLarge;
use pal_abi::Timestamp;
use ring::signature::Ed25519KeyPair;
use zerocopy::IntoBytes;

/// The disk of a vault that is to be an image. Its journal and headers go nowhere, since a crash means starting over.
pub struct Draft<D> {
    file: D,
    contents: Contents,
}

impl<D: Disk> Disk for Draft<D> {
    fn read(&self, _offset: u64, _buffer: &mut [u8]) -> pal_abi::Result<usize> {
        Ok(0)
    }

    fn read_image(&self, offset: u64, buffer: &mut [u8]) -> pal_abi::Result<usize> {
        self.file.read_image(offset, buffer)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> pal_abi::Result<()> {
        offset.checked_sub(FROZEN * BLOCK as u64).map_or(Ok(()), |offset| self.file.write(offset, bytes))
    }

    fn flush(&self) -> pal_abi::Result<()> {
        Ok(())
    }

    fn shorten(&self, _len: u64) -> pal_abi::Result<()> {
        Ok(())
    }

    fn random(&self, buffer: &mut [u8]) {
        self.file.random(buffer);
    }

    /// So that the same files make the same image.
    fn now(&self) -> Timestamp {
        Timestamp::default()
    }
}

impl<D: Disk> Vault<Draft<D>> {
    /// Starts an image in an empty file, which is read with [`Disk::read_image`].
    pub fn draft(file: D, key: Option<&Key>) -> Result<Self> {
        let (contents, sealer) = Contents::new(&file, key);
        Self::of(Store::draft(Draft { file, contents }, Frozen { sealer, hashes: None })?).with_root()
    }

    /// Hashes and signs it. `progress` is told of the bytes done.
    pub fn freeze(mut self, defaults: &[u8], signer: &Ed25519KeyPair, progress: &dyn Fn(u64)) -> Result<Header> {
        self.store.checkpoint(false)?;
        let (anchor, Draft { file, contents }) = (self.head().header.anchor, self.disk());
        let (end, mut padded) = (anchor.end.get() - FROZEN, defaults.to_vec());
        padded.resize(defaults.len().next_multiple_of(BLOCK), 0);
        let blocks = end - 1 + (padded.len() / BLOCK) as u64;
        if blocks > MAX_BLOCKS || defaults.len() > MAX_DEFAULTS {
            return Err(FileTooLarge.into());
        }
        file.write(end * BLOCK as u64, &padded)?;
        let mut contents = *contents;
        (contents.tree, contents.blocks) = (anchor.tree, blocks.into());
        (contents.defaults_len, contents.hash) =
            ((defaults.len() as u32).into(), hashes::write(file, blocks, progress)?);
        let header = contents.sign(signer);
        file.write(0, header.as_bytes())?;
        file.shorten(header.size())?;
        Ok(header)
    }
}
