//! A vault: a file system in one file, encrypted and authenticated under one root. docs/vaults.md has the format.
//!
//! ```text
//! image       a tree that is frozen and signed, with a vault on top
//! files       inodes, names and data, as items
//! store       transactions on items: a journal, and checkpoints that move it into the tree
//! tree space  a copy-on-write B-tree; the free blocks
//! seal        AES-256-GCM, under a key for each session
//! ```
//!
//! It makes no host call of its own, and takes no lock. Several [`Vault`]s can work on one file if they take turns, and
//! each starts its turn by [following](Vault::follow) the [`Head`] that was last announced.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod files;
mod format;
pub mod image;
mod journal;
mod seal;
mod space;
mod store;
mod tree;

pub use files::{Inode, MAX_SIZE, New, ROOT, Vault};
pub use format::{FILE_NAME, Head, Label, NEW_FILE_NAME, Root, STANDARD_JOURNAL, VERSION, Versions};
pub use seal::{KEY_SIZE, Key};

use pal_abi::Timestamp;

/// The unit of storage.
pub const BLOCK: usize = 4096;
/// In a sandbox that has a vault: a private mount, hidden from the guest, for the pipes of the vaults' FIFOs.
pub const FIFO_MOUNT: &str = "/proc/fifos";

/// The vault's file, and the little else that a vault needs of its host.
pub trait Disk {
    /// Gives fewer bytes only at the file's end.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> pal_abi::Result<usize>;
    /// The same, from the image that the vault lies on.
    fn read_image(&self, _offset: u64, _buffer: &mut [u8]) -> pal_abi::Result<usize> {
        Err(pal_abi::Error::NotFound)
    }
    fn write(&self, offset: u64, bytes: &[u8]) -> pal_abi::Result<()>;
    /// Returns once all that was written would survive a power cut.
    fn flush(&self) -> pal_abi::Result<()>;
    /// Cuts the file, if it is longer.
    fn shorten(&self, len: u64) -> pal_abi::Result<()>;
    /// Bytes fit for keys.
    fn random(&self, buffer: &mut [u8]);
    fn now(&self) -> Timestamp;
    /// Tells the others that work on this file of a change, in a way that the host can't forge.
    fn announce(&self, _head: &Head) -> pal_abi::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// Something on the disk isn't what was written there.
    Damaged,
    NotAVault,
    /// Its format has this version, which is newer than [`VERSION`], or than an image's.
    NewerFormat(u32),
    WrongKey,
    /// From the disk, or as any file system would give it.
    Plain(pal_abi::Error),
}

pub type Result<T> = core::result::Result<T, Error>;

impl From<pal_abi::Error> for Error {
    fn from(error: pal_abi::Error) -> Self {
        Self::Plain(error)
    }
}

/// What is missing from the file is damage.
fn read_exactly(disk: &impl Disk, offset: u64, buffer: &mut [u8]) -> Result<()> {
    if disk.read(offset, buffer)? == buffer.len() { Ok(()) } else { Err(Error::Damaged) }
}
