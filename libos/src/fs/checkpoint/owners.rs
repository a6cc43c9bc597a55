//! The owners that guests have given to the host's files. They are kept by inode, which a move doesn't keep.

use super::locate_path;
use super::private::{names_in, walk};
use crate::checkpoint::{Explain, Outcome, shown};
use crate::errno::Result;
use crate::fs::host_node::HostNode;
use crate::fs::mounts;
use crate::fs::ownership::{self, Owner};
use crate::task::Task;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use pal_abi::FileKind;
use pal_abi::launch::MountKind;
use stored::{HostOwner, NodeId};

/// The files with an owner of their own, whose paths are yet to be found.
pub struct Chowned(BTreeSet<NodeId>);

impl Chowned {
    pub fn list() -> Result<Self> {
        ownership::recorded_files().map(Self)
    }

    /// Gives whether `node` was among them.
    pub(super) fn cross_off(&mut self, node: &HostNode) -> bool {
        self.0.remove(&(node.seen.device, node.seen.inode))
    }

    /// Searches the writable mounts, until none is missing. What can't be read there is passed over.
    pub fn find_in_host_mounts(mut self) -> Vec<HostOwner> {
        let mut owners = Vec::new();
        for mount in mounts().filter(|mount| matches!(mount.kind, MountKind::Host { writable: true, .. })) {
            let _ = walk(mount, |node, path| {
                let Ok(node) = node else { return Ok(Vec::new()) };
                if self.cross_off(node) {
                    let Owner { user, group, set_id } = Owner::of(&ownership::as_seen_by_guest(node.seen));
                    owners.push(HostOwner { path: path.into(), user, group, set_id });
                }
                let is_worth_reading = node.seen.kind == FileKind::Directory && !self.0.is_empty();
                Ok(is_worth_reading.then(|| names_in(node).ok()).flatten().unwrap_or_default())
            });
        }
        owners
    }
}

/// A file that is no longer there needs no owner.
pub fn restore_owners(task: &Task, owners: &[HostOwner]) -> Outcome<()> {
    for &HostOwner { ref path, user, group, set_id } in owners {
        let location = locate_path(task, path, false).ok().filter(|location| location.mount().is_writable());
        if let Some(node) = location.as_ref().and_then(|location| location.host()) {
            let owner = Owner { user, group, set_id: set_id & ownership::SET_ID };
            node.host_metadata().and_then(|file| ownership::record(&file, owner)).about(shown(path))?;
        }
    }
    Ok(())
}
