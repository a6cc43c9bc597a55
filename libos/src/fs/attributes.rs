//! Asking about and changing a file that has been found: its mode, owner, times, length and storage.

use super::host_node::metadata_of_stream;
use super::mount::{made_up_storage, storage_of};
use super::ownership::{self, Owner, SET_ID};
use super::permission::{self, Want};
use super::{Target, open};
use crate::errno::{Errno, Result, ensure};
use crate::file::OpenFlags;
use crate::host;
use crate::task::Task;
use crate::time::{MILLISECOND, SECOND};
use linux_raw_sys::general::{self as linux, CAP_CHOWN, CAP_FSETID, S_ISGID};
use pal_abi::{Change, Clock, FileKind, FileSystemInfo, Handle, Metadata, NewTime, Resize};

/// Whether the time of its last change is within a tick of Linux's coarsest clock, and so as good as now.
fn has_just_changed(file: &Metadata) -> bool {
    let changed = (file.changed.seconds as u64).wrapping_mul(SECOND).wrapping_add(file.changed.nanoseconds.into());
    host::now(Clock::Calendar).wrapping_sub(changed) < 10 * MILLISECOND
}

impl Target {
    /// Runs `change` with the host's stream and the host's account of it. `EPERM` if the libOS made the file up.
    pub(super) fn change<T>(&self, change: impl FnOnce(&Handle, &Metadata) -> Result<T>) -> Result<T> {
        let apply = |stream: &Handle| change(stream, &metadata_of_stream(stream)?);
        match self.placed() {
            Ok(location) => {
                permission::changing(location, b"", || apply(&*location.host().ok_or(Errno::EPERM)?.stream()?))
            }
            Err(file) => apply(file.ops().host_stream()?.ok_or(Errno::EPERM)?),
        }
    }

    pub fn set_mode(&self, task: &Task, mut mode: u32) -> Result<()> {
        let user = &task.credentials;
        self.change(|stream, on_host| {
            let file = ownership::as_seen_by_guest(*on_host);
            ensure!(file.kind != FileKind::Symlink, EOPNOTSUPP);
            ensure!(permission::acts_as_owner(user, &file), EPERM);
            if !user.is_in_group(file.group) && !user.can(CAP_FSETID) {
                mode &= !S_ISGID;
            }
            host::change(stream, &Change::Permissions(mode & (0o1777 | on_host.permissions & SET_ID)))?;
            ownership::record(&metadata_of_stream(stream)?, Owner { set_id: mode & SET_ID, ..Owner::of(&file) })
        })
    }

    pub fn set_owner(&self, task: &Task, new_user: Option<u32>, new_group: Option<u32>) -> Result<()> {
        let user = &task.credentials;
        self.change(|stream, on_host| {
            // Which mount a file is in may take a call to learn.
            let is_open_to_write = matches!(self, Self::File(file) if file.flags().can_write());
            let is_writable = is_open_to_write && on_host.kind == FileKind::Regular;
            ensure!(is_writable || self.location().is_none_or(|location| location.mount().is_writable()), EROFS);
            let file = ownership::as_seen_by_guest(*on_host);
            let old = Owner::of(&file);
            let mut new = Owner { user: new_user.unwrap_or(old.user), group: new_group.unwrap_or(old.group), ..old };
            if file.kind != FileKind::Directory {
                new = new.without_privileges(&file);
            }
            let asks_nothing = new_user.is_none() && new_group.is_none() && new == old;
            let keeps_it = user.user.files == old.user && new.user == old.user;
            let may = keeps_it && (new.group == old.group || user.is_in_group(new.group));
            ensure!(asks_nothing || may || user.can(CAP_CHOWN), EPERM);
            ensure!(new == old || ownership::is_sandboxs(on_host), EPERM);
            ownership::record(on_host, new)?;
            // This moves the time of the last change, and tells watchers. It would cost the host's own set-ID bits.
            let is_idle = new == old && has_just_changed(on_host);
            if !is_idle && file.kind != FileKind::Symlink && on_host.permissions & SET_ID == 0 {
                let _ = host::change(stream, &Change::Permissions(on_host.permissions));
            }
            Ok(())
        })
    }

    pub fn set_times(&self, task: &Task, accessed: NewTime, modified: NewTime) -> Result<()> {
        let check = |file: &Metadata| match (accessed, modified) {
            _ if permission::acts_as_owner(&task.credentials, file) => Ok(()),
            (NewTime::Now, NewTime::Now) => permission::check(&task.credentials, file, Want::WRITE),
            _ => Err(Errno::EPERM),
        };
        // `touch /dev/null` is common, and the times of a device mean nothing.
        if let Some(device) = self.location().filter(|at| at.host().is_none() && at.kind() == FileKind::CharDevice) {
            return check(&device.metadata(task)?);
        }
        self.change(|stream, on_host| {
            check(&ownership::as_seen_by_guest(*on_host))?;
            host::change(stream, &Change::Times(accessed, modified)).map(drop)
        })
    }

    /// truncate(2).
    pub fn set_length(&self, task: &Task, length: u64) -> Result<()> {
        let kind = self.metadata(task)?.kind;
        ensure!(kind != FileKind::Directory, EISDIR);
        ensure!(kind == FileKind::Regular, EINVAL);
        let open = || open::open_existing(task, self, OpenFlags::O_WRONLY);
        let file = self.placed().map_or_else(|_| open(), |location| task.files.open_sparing_locks(location, open))?;
        file.ops().resize(task, Resize::To(length))
    }

    /// The storage that it is in, and whether that can be written.
    pub fn storage(&self, task: &Task) -> Result<(FileSystemInfo, bool)> {
        match self.placed() {
            Ok(location) => {
                let mount = location.mount();
                let storage = location.host().map_or(Ok(mount.own_storage()), |node| storage_of(&*node.stream()?))?;
                Ok((storage, mount.is_writable()))
            }
            Err(file) => {
                let storage = match (file.metadata(task)?.kind, file.ops().host_stream()?) {
                    (FileKind::Fifo, _) => made_up_storage(linux::PIPEFS_MAGIC),
                    (FileKind::Socket, _) => made_up_storage(linux::SOCKFS_MAGIC),
                    (FileKind::Other, _) | (_, None) => made_up_storage(linux::ANON_INODE_FS_MAGIC),
                    (_, Some(stream)) => storage_of(stream)?,
                };
                Ok((storage, true))
            }
        }
    }
}
