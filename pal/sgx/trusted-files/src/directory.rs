//! Directories, as B-trees of entries in the order of their names.

use crate::{Content, Fault, Store, fetch_verified};
use alloc::sync::Arc;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};
use sgx_manifest::Link;

/// The most items in a [`Page`].
pub const PAGE_ITEMS: usize = 64;

/// A file, directory or link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Its name, which is empty for a mount's root.
    pub name: Vec<u8>,
    /// A number that nothing else in the mount has.
    pub inode: u64,
    /// The low nine bits of its mode.
    pub permissions: u16,
    /// Whether it belongs to the guest's user. Else it is root's.
    pub is_own: bool,
    /// When it last changed, in seconds since 1970.
    pub modified: i64,
    /// What it holds.
    pub body: Body,
}

/// What an [`Entry`] holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body {
    /// Bytes, unless the signer couldn't read them.
    File(Option<Content>),
    /// The top page of its entries, unless the signer couldn't list them.
    Directory(Option<Link>),
    /// A symbolic link's text.
    Symlink(Vec<u8>),
}

/// A part of a directory.
#[derive(Debug, Serialize, Deserialize)]
pub enum Page {
    /// Entries.
    Entries(Vec<Entry>),
    /// The pages beneath this one.
    Index(Vec<Branch>),
}

/// An item of a [`Page::Index`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Branch {
    /// The first name beneath it.
    pub first: Vec<u8>,
    /// The number of entries beneath it.
    pub count: u64,
    /// Its page.
    pub page: Link,
}

fn load<S: Store>(store: &S, link: &Link) -> Result<Arc<Page>, Fault<S::Error>> {
    if let Some(page) = store.recall(link) {
        return Ok(page);
    }
    let page = Arc::new(postcard::from_bytes(&fetch_verified(store, link)?).map_err(|_| Fault::Tree)?);
    store.remember(link, &page);
    Ok(page)
}

/// The entry of `directory` that has this name.
pub fn find<S: Store>(store: &S, mut directory: Link, name: &[u8]) -> Result<Option<Entry>, Fault<S::Error>> {
    loop {
        match &*load(store, &directory)? {
            Page::Entries(entries) => {
                let found = entries.binary_search_by(|entry| entry.name.as_slice().cmp(name));
                return Ok(found.ok().map(|index| entries[index].clone()));
            }
            Page::Index(branches) => match branches.iter().rfind(|branch| branch.first.as_slice() <= name) {
                Some(branch) => directory = branch.page,
                None => return Ok(None),
            },
        }
    }
}

/// Visits the entries of `directory` after the first `skip`, while `visit` gives true. Gives whether it always did.
pub fn list<S: Store>(
    store: &S,
    directory: Link,
    mut skip: u64,
    visit: &mut impl FnMut(&Entry) -> bool,
) -> Result<bool, Fault<S::Error>> {
    match &*load(store, &directory)? {
        Page::Entries(entries) => Ok(entries.iter().skip(skip as usize).all(visit)),
        Page::Index(branches) => {
            for branch in branches {
                if skip < branch.count && !list(store, branch.page, skip, visit)? {
                    return Ok(false);
                }
                skip = skip.saturating_sub(branch.count);
            }
            Ok(true)
        }
    }
}
