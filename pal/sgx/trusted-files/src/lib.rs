//! The hash tree over trusted files: contents, listings, links and metadata.
//!
//! The tree stays with the host, and is fetched a page at a time. Each page is checked against a hash in the page
//! above it before it is parsed, and the topmost hash is measured. So a lookup costs the same whatever else was signed.
//!
//! ```text
//! Link ─► Page::Entries[the mount's root] ─► Page::Index ─► Page::Entries ─► Content ─► hashes ─► chunks
//! ```

#![no_std]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

extern crate alloc;

mod content;
mod directory;

pub use content::*;
pub use directory::*;

use alloc::sync::Arc;
use sgx_manifest::{Hash, Link};

/// Why nothing can be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault<E> {
    /// The host's copy of the tree isn't what was signed.
    Tree,
    /// Its copy of the file isn't.
    File,
    /// An error of the caller's own.
    Other(E),
}

/// Where the tree comes from.
pub trait Store {
    /// What reading can fail with.
    type Error;

    /// Copies the tree's bytes at `offset`. They may be lies, but mustn't change afterwards.
    fn fetch(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Fault<Self::Error>>;

    /// SHA-256.
    fn digest(&self, bytes: &[u8]) -> Hash;

    /// A page that was given to [`Self::remember`], if it is still kept.
    fn recall(&self, link: &Link) -> Option<Arc<Page>>;

    /// Offers a page that has been verified.
    fn remember(&self, link: &Link, page: &Arc<Page>);
}

fn fetch_verified<S: Store>(store: &S, link: &Link) -> Result<alloc::vec::Vec<u8>, Fault<S::Error>> {
    let mut bytes = alloc::vec![0; link.len as usize];
    store.fetch(link.offset, &mut bytes)?;
    if store.digest(&bytes) == link.hash { Ok(bytes) } else { Err(Fault::Tree) }
}
