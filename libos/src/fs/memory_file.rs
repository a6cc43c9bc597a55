//! Files with no name, that last while they are open or mapped.

use super::host_file::{self, request_for};
use super::host_node::{HostNode, Regime, itself, metadata_of_stream};
use super::{Location, mounts, ownership};
use crate::errno::{Errno, Result, ensure};
use crate::file::{File, OpenFlags};
use crate::host;
use crate::task::Task;
use alloc::sync::Arc;
use pal_abi::launch::MountKind;
use pal_abi::{Capabilities, Change, Create, Device, FileOpen, Handle, Seals, Uri};

/// An empty file for reading and writing: in the host's memory if it offers that, else in a private mount.
pub fn unnamed() -> Result<Handle> {
    if host::has(Capabilities::SHARED_MEMORY) {
        return host::open(&Uri::Device(Device::Memory));
    }
    let mut private = mounts().filter(|mount| matches!(mount.kind, MountKind::Private { .. }));
    let root = private.find_map(|mount| mount.root).ok_or(Errno::ENOSPC)?;
    host::open(&Uri::File(FileOpen { create: Create::Unnamed(0o777), ..request_for(itself(root), OpenFlags::O_RDWR) }))
}

/// memfd_create(2).
pub fn create_memory_file(task: &Task, name: &[u8], sealable: bool, executable: bool) -> Result<Arc<File>> {
    let has_seals = host::has(Capabilities::SHARED_MEMORY);
    ensure!(has_seals || !sealable, EINVAL);
    let handle = unnamed()?;
    if !executable {
        host::change(&handle, &Change::Permissions(0o666))?;
    }
    if has_seals && !sealable {
        host::change(&handle, &Change::Seals(Seals::SEAL))?;
    }
    let seen = metadata_of_stream(&handle)?;
    ownership::record_new(task, None, &seen, 0)?;
    let place = |stream| Location::nowhere([b"/memfd:", name].concat(), HostNode::new(stream, seen, Regime::Walked));
    host_file::wrap(handle, seen.kind, OpenFlags::O_RDWR | OpenFlags::O_LARGEFILE, place)
}
