//! The handles of files in vaults.

use super::turn::{Mounted, Turn};
use crate::host;
use crate::sync::Mutex;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::{Access, Error, FileKind, Handle, Result, StreamMode};
use serde::{Deserialize, Serialize};

/// By their handles' values.
static FILES: Mutex<BTreeMap<u64, Arc<Open>>> = Mutex::new(BTreeMap::new());

/// All that a handle is, for another picoprocess.
#[derive(Clone, Serialize, Deserialize)]
pub struct Portable {
    pub vault: usize,
    pub inode: u64,
    pub kind: FileKind,
    pub access: Access,
    /// Whether each write is flushed.
    pub is_synchronous: bool,
    /// Whether it may get a name though it has none.
    pub is_linkable: bool,
    /// By which it was found, from the top of the vault. It is only for messages.
    pub path: Vec<u8>,
    pub state: State,
}

/// What changes while a file is open. Each picoprocess has its own.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    pub mode: StreamMode,
    /// Of a directory: the number of entries read, `.` and `..` included, and the last of the others.
    pub entries_read: u64,
    pub last_name: Vec<u8>,
}

pub struct Open {
    pub file: Portable,
    pub state: Mutex<State>,
}

/// Its address tells a vault's handles, so it must have only one.
#[inline(never)]
extern "C" fn release(value: u64) {
    let open = FILES.lock().remove(&value);
    drop(open);
}

#[inline]
pub fn is_ours(handle: &Handle) -> bool {
    handle.is_released_by(release)
}

pub fn find(handle: &Handle) -> Result<Arc<Open>> {
    FILES.lock().get(&handle.value()).filter(|_| is_ours(handle)).cloned().ok_or(Error::CrossMount)
}

pub fn handle_of(open: Arc<Open>) -> Handle {
    let mut files = FILES.lock();
    let value = files.last_key_value().map_or(1, |(last, _)| last + 1);
    files.insert(value, open);
    host::own_handle(value, release)
}

pub fn locate_root(vault: usize) -> Handle {
    Portable::located(vault, vault::ROOT, FileKind::Directory, Vec::new()).into_handle()
}

impl Portable {
    pub fn located(vault: usize, inode: u64, kind: FileKind, path: Vec<u8>) -> Self {
        let (access, state) = (Access::Locate, State::default());
        Self { vault, inode, kind, access, is_synchronous: false, is_linkable: false, path, state }
    }

    /// One that only locates a file doesn't keep it: its inode is then as a removed one's.
    pub fn holds_its_file(&self) -> bool {
        self.access != Access::Locate && self.kind == FileKind::Regular
    }

    pub fn can_write(&self) -> bool {
        matches!(self.access, Access::Write | Access::ReadWrite)
    }

    pub fn mounted(&self) -> Result<&'static Mounted> {
        super::all().get(self.vault).ok_or(Error::BadHandle)
    }

    pub fn turn<T>(&self, body: impl FnOnce(&mut Turn<'_>) -> vault::Result<T>) -> Result<T> {
        self.mounted()?.turn(|| self.path.clone(), body)
    }

    /// The file must be held for it, if it needs that.
    pub fn into_handle(self) -> Handle {
        handle_of(Arc::new(Open { state: Mutex::new(self.state.clone()), file: self }))
    }

    /// `None` for a handle of the host's. It makes the claim that [`Self::revive`] takes over.
    pub fn of(handle: &Handle) -> Result<Option<Self>> {
        let Some(open) = is_ours(handle).then(|| find(handle)).transpose()? else { return Ok(None) };
        if open.file.holds_its_file() {
            open.file.turn(|turn| Ok(turn.ledger.claim(open.file.inode, 1)?))?;
        }
        Ok(Some(Self { state: open.state.lock().clone(), ..open.file.clone() }))
    }

    pub fn revive(self) -> Result<Handle> {
        let mounted = self.mounted()?;
        if self.holds_its_file() {
            mounted.adopt(self.inode);
        }
        Ok(self.into_handle())
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        if self.file.holds_its_file() {
            // If this fails, the end of the run tries again.
            let _ = self.file.turn(|turn| turn.release(self.file.inode));
        }
    }
}
