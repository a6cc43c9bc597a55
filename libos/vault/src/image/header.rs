//! An image's first block. It is stored, so a change to it is a new [`VERSION`].

use super::hashes::{Hash, Hashes, hash};
use super::read_blocks;
use crate::format::Pointer;
use crate::seal::{Key, Sealer};
use crate::{BLOCK, Disk, Error, Result};
use alloc::vec;
use alloc::vec::Vec;
use pal_abi::launch::{ImageIdentity, VaultNews};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

pub const MAGIC: &[u8; 16] = b"GRAPHENE-IMAGE\r\n";
pub const VERSION: u32 = 1;
/// The most bytes of defaults.
pub const MAX_DEFAULTS: usize = 1 << 20;
/// 16 TiB.
pub(super) const MAX_BLOCKS: u64 = 1 << 32;

/// What is signed. Its hash is the image's digest.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub(super) struct Contents {
    magic: [u8; 16],
    version: U32,
    is_encrypted: U32,
    salt: [u8; 32],
    /// Tells a wrong key from damage. Every key is derived with all that comes before it.
    check: [u8; 32],
    pub tree: Pointer,
    /// Those between the header and the hashes. The last of them hold the defaults.
    pub blocks: U64,
    pub defaults_len: U32,
    /// Of the last block of the file.
    pub hash: Hash,
}

impl Contents {
    /// For an image that has no block yet, and what is to encrypt those.
    pub fn new(disk: &impl Disk, key: Option<&Key>) -> (Self, Option<Sealer>) {
        let mut contents = Self { magic: *MAGIC, version: VERSION.into(), ..Self::new_zeroed() };
        let sealer = key.map(|key| {
            contents.is_encrypted = 1.into();
            disk.random(&mut contents.salt);
            contents.sealer(key)
        });
        (Self { check: sealer.as_ref().map_or([0; 32], Sealer::check), ..contents }, sealer)
    }

    fn sealer(&self, key: &Key) -> Sealer {
        Sealer::new(key, &self.as_bytes()[..core::mem::offset_of!(Self, check)])
    }

    pub fn sign(self, key: &Ed25519KeyPair) -> Header {
        let mut header = Header { contents: self, ..Header::new_zeroed() };
        header.signer.copy_from_slice(key.public_key().as_ref());
        header.signature.copy_from_slice(key.sign(self.as_bytes()).as_ref());
        header
    }
}

#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct Header {
    pub(super) contents: Contents,
    /// An Ed25519 public key.
    pub signer: [u8; 32],
    signature: [u8; 64],
}

impl Header {
    /// One that its own signer has signed, who may be anybody: see [`Self::check`].
    pub fn read(disk: &impl Disk) -> Result<Self> {
        let mut block = vec![0; BLOCK];
        let len = disk.read_image(0, &mut block)?;
        let (header, rest) = Self::read_from_prefix(&block).map_err(|_| Error::NotAVault)?;
        let Contents { magic, version, blocks, defaults_len, .. } = header.contents;
        let is_whole = || {
            let signer = UnparsedPublicKey::new(&ED25519, header.signer);
            len == BLOCK
                && rest.iter().all(|byte| *byte == 0)
                && signer.verify(header.contents.as_bytes(), &header.signature).is_ok()
                && defaults_len.get() as usize <= MAX_DEFAULTS
                && (header.defaults_blocks() + 1..=MAX_BLOCKS).contains(&blocks.get())
        };
        match version.get() {
            _ if magic != *MAGIC => Err(Error::NotAVault),
            VERSION if is_whole() => Ok(header),
            ..=VERSION => Err(Error::Damaged),
            newer => Err(Error::NewerFormat(newer)),
        }
    }

    /// Refuses any image but the one that a mount expects.
    pub fn check(&self, expected: &ImageIdentity, has_key: bool) -> core::result::Result<(), VaultNews> {
        match *expected {
            ImageIdentity { signer: None, digest: None } => Err(VaultNews::OtherSigner(self.signer)),
            ImageIdentity { signer: Some(key), .. } if key != self.signer => Err(VaultNews::OtherSigner(self.signer)),
            ImageIdentity { digest: Some(hash), .. } if hash != self.digest() => {
                Err(VaultNews::OtherDigest(self.digest()))
            }
            _ if has_key != self.is_encrypted() => Err(VaultNews::Encrypted(self.is_encrypted())),
            _ => Ok(()),
        }
    }

    /// Stands for all of the image but who has signed it.
    pub fn digest(&self) -> [u8; 32] {
        hash(self.contents.as_bytes())
    }

    pub fn version(&self) -> u32 {
        self.contents.version.get()
    }

    pub fn is_encrypted(&self) -> bool {
        self.contents.is_encrypted != 0
    }

    pub fn has_key(&self, key: &Key) -> bool {
        self.sealer(Some(key)).is_ok()
    }

    /// The bytes of the whole file.
    pub fn size(&self) -> u64 {
        self.hashes().end() * BLOCK as u64
    }

    /// What the packer has left for launchers. It is never encrypted.
    pub fn defaults(&self, disk: &impl Disk) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.defaults_blocks() as usize * BLOCK];
        self.hashes().read(disk, 1 + self.contents.blocks.get() - self.defaults_blocks(), &mut bytes)?;
        bytes.truncate(self.contents.defaults_len.get() as usize);
        Ok(bytes)
    }

    /// Checks every block, which takes no key. `progress` is told of the bytes done.
    pub fn verify(&self, disk: &impl Disk, progress: &dyn Fn(u64)) -> Result<()> {
        let (mut hashes, mut bytes, end) = (self.hashes(), vec![0; 64 * BLOCK], 1 + self.contents.blocks.get());
        for block in (1..end).step_by(bytes.len() / BLOCK) {
            let len = bytes.len().min((end - block) as usize * BLOCK);
            hashes.read(disk, block, &mut bytes[..len])?;
            progress(len as u64);
        }
        match read_blocks(disk, hashes.end(), &mut [0]) {
            Ok(()) => Err(Error::Damaged),
            Err(Error::Damaged) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn defaults_blocks(&self) -> u64 {
        u64::from(self.contents.defaults_len.get()).div_ceil(BLOCK as u64)
    }

    pub(super) fn hashes(&self) -> Hashes {
        Hashes::new(self.contents.blocks.get(), self.contents.hash)
    }

    pub(super) fn sealer(&self, key: Option<&Key>) -> Result<Option<Sealer>> {
        match key.map(|key| self.contents.sealer(key)) {
            Some(sealer) if sealer.check() == self.contents.check => Ok(Some(sealer)),
            None if !self.is_encrypted() => Ok(None),
            _ => Err(Error::WrongKey),
        }
    }
}
