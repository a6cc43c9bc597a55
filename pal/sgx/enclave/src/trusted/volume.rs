//! One trusted mount.

use super::tree::{Lazy, Tree};
use crate::machine::sync::Mutex;
use crate::outside::HostStream;
use crate::shield;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::launch::{EnclaveProblem, Report};
use pal_abi::{Error, Result};
use sgx_manifest::{Backing, resolver};
use trusted_files::{Body, Content, Entry, Fault, find};

const NAME_MAX: usize = 255;

pub struct Volume {
    pub index: usize,
    /// Where the guest sees it.
    path: Vec<u8>,
    backing: Backing,
    host: Lazy,
    /// What one of the resolver's files holds, once it has been written.
    text: Mutex<Option<Arc<str>>>,
}

impl Volume {
    pub fn new(index: usize, path: &[u8], backing: Backing) -> Self {
        Self { index, path: path.into(), backing, host: Lazy::new(), text: Mutex::new(None) }
    }

    pub fn root(&self) -> Result<Entry> {
        if let Backing::Trusted(top) = self.backing {
            return signed(find(&Tree, top, b"")).ok_or(Error::Io);
        }
        let size = self.text().ok_or(Error::Io)?.len() as u64;
        let body = Body::File(Some(Content { size, root: Default::default(), levels: 0 }));
        Ok(Entry { name: Vec::new(), inode: 1, permissions: 0o644, is_own: false, modified: 0, body })
    }

    /// The entry at a path of plain names from `entry`.
    pub fn descend(&self, mut entry: Entry, path: &[u8]) -> Result<Entry> {
        for name in path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            entry = match entry.body {
                Body::Directory(_) if name.len() > NAME_MAX => return Err(Error::NameTooLong),
                Body::Directory(Some(page)) => signed(find(&Tree, page, name)).ok_or(Error::NotFound)?,
                Body::Directory(None) => return Err(Error::Denied),
                Body::Symlink(_) => return Err(Error::Symlink),
                Body::File(_) => return Err(Error::NotDirectory),
            };
        }
        Ok(entry)
    }

    /// The host's copy of a file.
    pub fn open(&self, path: &[u8]) -> Result<HostStream> {
        self.host.get(|| HostStream::mount(self.index))?.open_to_read(path)
    }

    /// All that it holds, if it is one of the resolver's files. A host may have none.
    pub fn text(&self) -> Option<Arc<str>> {
        let Backing::Resolver(file) = self.backing else { return None };
        if let Some(text) = &*self.text.lock() {
            return Some(text.clone());
        }
        let text = file.rewrite(&self.open(b"").map(|stream| slurp(&stream)).unwrap_or_default()).into();
        Some(self.text.lock().get_or_insert(text).clone())
    }

    /// Tells the launcher what failed its check at `path`, and gives the guest's error.
    pub fn explain(&self, fault: Fault<Error>, path: &[u8]) -> Error {
        shield::report(&Report::EnclaveProblem(match fault {
            Fault::Other(error) => return error,
            Fault::Tree => EnclaveProblem::TreeChanged,
            Fault::File => EnclaveProblem::FileChanged(join(&self.path, path)),
        }));
        Error::Io
    }
}

/// What the tree says of names. A program takes any error for a missing file, and goes on without it or takes the next
/// on its path, so a host that withholds a page ends the enclave.
pub fn signed<T>(outcome: core::result::Result<T, Fault<Error>>) -> T {
    outcome.unwrap_or_else(|fault| match fault {
        Fault::Other(_) => shield::abort("it wouldn't read the names in the signed manifest"),
        Fault::Tree | Fault::File => shield::give_up(EnclaveProblem::TreeChanged),
    })
}

pub fn join(directory: &[u8], path: &[u8]) -> Vec<u8> {
    let needs_slash = !directory.is_empty() && !directory.ends_with(b"/") && !path.is_empty();
    [directory, if needs_slash { b"/" } else { b"" }, path].concat()
}

fn slurp(stream: &HostStream) -> Vec<u8> {
    let (mut bytes, mut part) = (Vec::new(), alloc::vec![0; 4096]);
    while bytes.len() < resolver::MAX_LEN
        && let Ok(len @ 1..) = stream.read_at(bytes.len() as u64, &mut part)
    {
        bytes.extend_from_slice(&part[..len]);
    }
    bytes
}
