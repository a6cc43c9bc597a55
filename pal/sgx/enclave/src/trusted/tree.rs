//! The hash tree, which lies in the host's copy of the signed manifest.

use crate::machine::sync::Mutex;
use crate::outside::HostStream;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use pal_abi::Error;
use ring::digest::{SHA256, digest};
use sgx_manifest::{Hash, Link, TREE_OFFSET};
use trusted_files::{Fault, Page, Store};

/// The most pages that are kept, at some 8 KiB each.
const MAX_PAGES: usize = 192;

static MOUNT: AtomicUsize = AtomicUsize::new(0);
static FILE: Lazy = Lazy::new();
static PAGES: Mutex<BTreeMap<Hash, Arc<Page>>> = Mutex::new(BTreeMap::new());

/// Says which of the host's mounts is the signed manifest.
pub fn set_mount(index: usize) {
    MOUNT.store(index, Relaxed);
}

/// A stream of the host's that is opened when it is first needed.
pub struct Lazy(Mutex<Option<Arc<HostStream>>>);

impl Lazy {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn get(&self, open: impl FnOnce() -> pal_abi::Result<HostStream>) -> pal_abi::Result<Arc<HostStream>> {
        if let Some(stream) = &*self.0.lock() {
            return Ok(stream.clone());
        }
        let stream = Arc::new(open()?);
        Ok(self.0.lock().get_or_insert(stream).clone())
    }
}

/// A host that is short of something may say so. Any other failure means that it lacks what was signed.
pub fn blame(error: Error, otherwise: Fault<Error>) -> Fault<Error> {
    if matches!(error, Error::TooManyHandles | Error::NoMemory) { Fault::Other(error) } else { otherwise }
}

pub struct Tree;

impl Store for Tree {
    type Error = Error;

    fn fetch(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Fault<Error>> {
        let file = FILE.get(|| HostStream::mount(MOUNT.load(Relaxed))?.open_to_read(b""));
        // What a short read leaves out fails its hash.
        file.and_then(|file| file.read_at(TREE_OFFSET + offset, buffer)).map_err(|error| blame(error, Fault::Tree))?;
        Ok(())
    }

    fn digest(&self, bytes: &[u8]) -> Hash {
        digest(&SHA256, bytes).as_ref().try_into().expect("SHA-256 gives 32 bytes")
    }

    fn recall(&self, link: &Link) -> Option<Arc<Page>> {
        PAGES.lock().get(&link.hash).cloned()
    }

    fn remember(&self, link: &Link, page: &Arc<Page>) {
        let mut pages = PAGES.lock();
        if pages.len() == MAX_PAGES {
            // Hashes are in no order, so this one is as good as chosen at random.
            let victim = pages.range(link.hash..).chain(&*pages).next().map(|(hash, _)| *hash);
            pages.remove(&victim.unwrap_or_default());
        }
        pages.insert(link.hash, page.clone());
    }
}
