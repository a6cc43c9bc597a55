//! The file tree. See docs/files.md.
//!
//! A [`Lookup`] turns a path into a [`Location`]: a node, which is an inode of the host's or a [`synthetic`] file,
//! together with its place among the mounts. No lock is shared by all lookups, and none here is held while
//! another is taken.

mod attributes;
mod cache;
pub mod checkpoint;
mod context;
mod cursor;
mod denial;
mod dev;
pub mod dev_attestation;
mod dev_graphene;
mod host_file;
mod host_node;
mod inotify;
mod listing;
mod location;
mod lookup;
mod memory_file;
mod mount;
mod names;
mod node;
mod open;
mod ownership;
mod path;
mod permission;
pub mod proc;
mod rename;
mod saved;
mod survey;
pub mod synthetic;
mod sys;
mod terminals;
mod tree;
mod unexamined;
mod walk;
mod widening;
mod xattr;

pub use context::{FsContext, change_directory, change_root, enter_directory, is_at_top};
pub use denial::may_run;
pub use dev::MemoryDevice;
pub use host_file::HostFile;
pub use host_node::metadata_of_stream;
pub use inotify::Inotify;
pub use listing::Listing;
pub use location::Location;
pub use lookup::{Lookup, Purpose, Rules};
pub use memory_file::{create_memory_file, unnamed as unnamed_file};
pub use mount::{Mount, flush_all, mounts};
pub use names::{create_socket, find_socket, make_directory, make_link, make_node, make_symlink, remove};
pub use node::{Link, Target};
pub use open::{PathOnly, open, open_executable};
pub use permission::Want;
pub use rename::rename;
pub use survey::spell;
pub use unexamined::Unexamined;

use crate::errno::{Errno, Result};
use crate::file::File;
use crate::task::Task;
use pal_abi::Metadata;

/// The metadata of an open file that has a location.
pub fn metadata_of(task: &Task, file: &File) -> Result<Metadata> {
    file.location().ok_or(Errno::EBADF)?.metadata(task)
}
