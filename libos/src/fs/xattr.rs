//! Extended attributes. Only `user.` names are stored: the others would mean something to the host's kernel.

use super::permission::{self, Want};
use super::{Location, Target, ownership};
use crate::errno::{Errno, Result, ensure};
use crate::host;
use crate::task::Task;
use alloc::vec;
use alloc::vec::Vec;
use linux_raw_sys::general::{S_ISVTX, XATTR_LIST_MAX};
use pal_abi::{Change, Existing, FileKind, Metadata, Query};

const STORED: &[u8] = b"user.";

/// Whether a file of this kind can have the attribute.
fn can_have(file: &Metadata, name: &[u8]) -> bool {
    name.starts_with(STORED) && matches!(file.kind, FileKind::Regular | FileKind::Directory)
}

impl Target {
    /// Gives the value's length, and only that for an empty buffer.
    pub fn xattr(&self, task: &Task, name: &[u8], value: &mut [u8]) -> Result<usize> {
        let node = self.location().and_then(Location::host).ok_or(Errno::EOPNOTSUPP)?;
        let file = self.metadata(task)?;
        let is_known =
            [STORED, b"security.", b"trusted.", b"system.posix_acl_"].iter().any(|space| name.starts_with(space));
        ensure!(is_known, EOPNOTSUPP);
        ensure!(can_have(&file, name), ENODATA);
        permission::check(&task.credentials, &file, Want::READ)?;
        let stream = node.stream()?;
        Ok(node.insist(|| host::query(&stream, Query::Xattr(name.into(), (&mut *value).into())))? as usize)
    }

    /// The names, each ended by NUL.
    pub fn xattr_names(&self) -> Result<Vec<u8>> {
        let Some(node) = self.location().and_then(Location::host) else { return Ok(Vec::new()) };
        let mut names = vec![0; XATTR_LIST_MAX as usize];
        let len = host::query(&*node.stream()?, Query::XattrNames(names.as_mut_slice().into()))?;
        names.truncate(len as usize);
        Ok(names
            .split_inclusive(|byte| *byte == 0)
            .filter(|name| name.starts_with(STORED))
            .flatten()
            .copied()
            .collect())
    }

    pub fn set_xattr(&self, task: &Task, name: &[u8], value: &[u8], existing: Existing) -> Result<()> {
        self.change_xattr(task, name, &Change::SetXattr(name.into(), value.into(), existing))
    }

    pub fn remove_xattr(&self, task: &Task, name: &[u8]) -> Result<()> {
        self.change_xattr(task, name, &Change::RemoveXattr(name.into()))
    }

    fn change_xattr(&self, task: &Task, name: &[u8], change: &Change<'_>) -> Result<()> {
        ensure!(name.starts_with(STORED), EOPNOTSUPP);
        self.change(|stream, on_host| {
            let (user, file) = (&task.credentials, ownership::as_seen_by_guest(*on_host));
            let is_sticky = file.kind == FileKind::Directory && file.permissions & S_ISVTX != 0;
            ensure!(can_have(&file, name) && (!is_sticky || permission::acts_as_owner(user, &file)), EPERM);
            permission::check(user, &file, Want::WRITE)?;
            let node = self.location().and_then(Location::host).ok_or(Errno::EOPNOTSUPP)?;
            node.insist(|| host::change(stream, change)).map(drop)
        })
    }
}
