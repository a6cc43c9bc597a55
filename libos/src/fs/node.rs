//! What every file system provides.

use super::Location;
use super::host_node::HostNode;
use super::listing::Entry;
use super::synthetic::SyntheticNode;
use crate::errno::Result;
use crate::file::{File, OpenFlags};
use crate::task::Task;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::{FileKind, Metadata};

/// A file, directory or link. `here` is always the node's own location. Callers check the guest's permissions,
/// cross mounts and follow links.
pub(super) trait Node: Send + Sync + 'static {
    fn kind(&self) -> FileKind;

    /// Its device and inode.
    fn identity(&self) -> (u64, u64);

    /// The file as the guest sees it.
    fn metadata(&self, task: &Task) -> Result<Metadata>;

    /// Of a directory: the entry with this name, which is never `.` or `..`.
    fn lookup(&self, task: &Task, here: &Location, name: &[u8]) -> Result<Location>;

    /// Of a directory: all its entries, without `.` and `..`.
    fn list(&self, task: &Task, here: &Location) -> Result<Vec<Entry>>;

    fn link(&self, task: &Task) -> Result<Link>;

    fn open(&self, task: &Task, here: &Location, flags: OpenFlags) -> Result<Arc<File>>;

    /// The host's file behind it. Only such a file can be changed.
    fn host(&self) -> Option<&HostNode> {
        None
    }

    fn synthetic(&self) -> Option<&SyntheticNode> {
        None
    }
}

/// Where a symbolic link leads.
pub enum Link {
    Text(Vec<u8>),
    /// Straight to a file, whatever its name is by now, as `/proc/self/fd/0` does.
    Magic(Target),
}

/// What a lookup finds.
#[derive(Clone)]
pub enum Target {
    Location(Location),
    /// An open file, which may be a pipe or the like, with no place in the tree.
    File(Arc<File>),
}

impl Target {
    /// Its location, or else the open file that has none.
    pub(super) fn placed(&self) -> core::result::Result<&Location, &Arc<File>> {
        match self {
            Self::Location(location) => Ok(location),
            Self::File(file) => file.location().ok_or(file),
        }
    }

    pub fn location(&self) -> Option<&Location> {
        self.placed().ok()
    }

    pub fn metadata(&self, task: &Task) -> Result<Metadata> {
        match self {
            Self::Location(location) => location.metadata(task),
            Self::File(file) => file.metadata(task),
        }
    }

    /// What `readlink` gives for a magic link to it.
    pub fn describe(&self, task: &Task) -> Vec<u8> {
        self.placed().map_or_else(|file| file.ops().describe(), |location| location.describe(task))
    }
}
