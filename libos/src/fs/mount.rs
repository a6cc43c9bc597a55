//! The mounts, which never change.

use super::Location;
use super::host_file::request_for;
use super::host_node::itself;
use super::tree::tree;
use crate::errno::Result;
use crate::file::OpenFlags;
use crate::host;
use alloc::vec::Vec;
use linux_raw_sys::general as linux;
use pal_abi::launch::MountKind;
use pal_abi::{FileSystemInfo, Flush, Handle, PAGE_SIZE, Query, Uri};

pub struct Mount {
    pub id: u32,
    pub path: Vec<u8>,
    pub kind: MountKind,
    /// Its root, if the host backs it.
    pub(super) root: Option<&'static Handle>,
    /// Whether it is part of the host's view, where the host resolves whole paths.
    pub(super) in_view: bool,
}

/// Each mount, after those above it.
pub fn mounts() -> impl Iterator<Item = &'static Mount> {
    tree().mounts.iter()
}

/// sync(2), for every mount whose files outlast the sandbox.
pub fn flush_all() {
    let lasting = mounts().filter(|mount| matches!(mount.kind, MountKind::Host { writable: true, .. }));
    for root in lasting.filter_map(|mount| mount.root) {
        let flags = OpenFlags::O_NONBLOCK;
        if let Ok(opened) = host::open(&Uri::File(request_for(itself(root), flags))) {
            let _ = host::pal().stream_flush(&opened, Flush::FileSystem);
        }
    }
}

/// Holds the files of `memfd_create`, and is nowhere in the tree.
pub(super) static NOWHERE: Mount =
    Mount { id: 0, path: Vec::new(), kind: MountKind::Private { permissions: 0 }, root: None, in_view: false };

impl Mount {
    pub fn is_writable(&self) -> bool {
        !matches!(self.kind, MountKind::Host { writable: false, .. } | MountKind::Sys)
    }

    /// Whether a hostile host could have put anything here.
    pub fn is_untrusted(&self) -> bool {
        host::config().untrusted.as_ref().is_some_and(|paths| paths.contains(&self.path))
    }

    /// Whether it only holds the directories and links that lead to the other mounts.
    pub(super) fn is_scaffold(&self) -> bool {
        matches!(self.kind, MountKind::Host { .. }) && self.root.is_none()
    }

    pub(super) fn is_cached(&self) -> bool {
        matches!(self.kind, MountKind::Host { cached: true, .. })
    }

    pub(super) fn is_own(&self) -> bool {
        matches!(self.kind, MountKind::Proc | MountKind::Sys | MountKind::Dev | MountKind::Device { .. })
    }

    pub fn root_location(&self) -> Result<Location> {
        tree().deepest(&self.path).0.location().cloned()
    }

    /// The device that its root is on.
    pub fn device(&self) -> u64 {
        self.root_location().map_or(self.own_device(), |root| root.identity().0)
    }

    /// The device of the files that the libOS makes up in it. Linux hands such numbers out from the bottom.
    pub(super) fn own_device(&self) -> u64 {
        0xf_0000 + u64::from(self.id)
    }

    /// Its type, as `/proc/mounts` names it.
    pub fn format(&self) -> &'static str {
        match self.kind {
            MountKind::Proc => "proc",
            MountKind::Sys => "sysfs",
            MountKind::Dev | MountKind::Device { .. } => "devtmpfs",
            MountKind::Host { .. } if !self.is_scaffold() => "hostfs",
            _ => "tmpfs",
        }
    }

    /// The storage of the files that the libOS makes up in it.
    pub(super) fn own_storage(&self) -> FileSystemInfo {
        made_up_storage(match self.kind {
            MountKind::Proc => linux::PROC_SUPER_MAGIC,
            MountKind::Sys => linux::SYSFS_MAGIC,
            _ => linux::TMPFS_MAGIC,
        })
    }
}

pub(super) fn made_up_storage(format: u32) -> FileSystemInfo {
    let name_limit = super::path::NAME_MAX as u64;
    FileSystemInfo { format: format.into(), block_size: PAGE_SIZE as u64, name_limit, ..FileSystemInfo::default() }
}

pub(super) fn storage_of(file: &Handle) -> Result<FileSystemInfo> {
    let mut storage = FileSystemInfo::default();
    host::query(file, Query::FileSystem(&mut storage))?;
    Ok(storage)
}
