//! What the guest's users may do to files. The host checks again, for the one user that it knows.

use super::tree::tree;
use super::{Location, denial, ownership};
use crate::errno::{Errno, Result, ensure};
use crate::host;
use crate::task::{Credentials, Task};
use linux_raw_sys::general::{CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH, CAP_FOWNER, S_ISVTX};
use pal_abi::{FileKind, Metadata};

bitflags::bitflags! {
    /// The bits of one class of users in a mode.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Want: u32 {
        const READ = 4;
        const WRITE = 2;
        const EXECUTE = 1;
        const SEARCH = 1;
    }
}

/// Whether `user` may do all that the host lets the sandbox do, so that the host's checks are enough. A sandbox
/// that starts without root has one user for good, and that user owns what the host's does.
#[inline]
pub(super) fn host_checks_suffice(user: &Credentials) -> bool {
    user.can(CAP_DAC_OVERRIDE) || tree().user != 0 && user.user.files == tree().user
}

pub(super) fn check(user: &Credentials, file: &Metadata, want: Want) -> Result<()> {
    let class = match () {
        () if user.user.files == file.user => file.permissions >> 6,
        () if user.is_in_group(file.group) => file.permissions >> 3,
        () => file.permissions,
    };
    let is_directory = file.kind == FileKind::Directory;
    let only_reads = if is_directory { !want.contains(Want::WRITE) } else { want == Want::READ };
    let can_be_overridden = is_directory || !want.contains(Want::EXECUTE) || file.permissions & 0o111 != 0;
    let allowed = Want::from_bits_truncate(class).contains(want)
        || only_reads && user.can(CAP_DAC_READ_SEARCH)
        || can_be_overridden && user.can(CAP_DAC_OVERRIDE);
    ensure!(allowed, EACCES);
    Ok(())
}

#[inline]
pub(super) fn check_at(task: &Task, user: &Credentials, file: &Location, want: Want) -> Result<()> {
    if user.can(CAP_DAC_OVERRIDE) && (!want.contains(Want::EXECUTE) || file.is_directory()) {
        return Ok(());
    }
    check(user, &file.metadata(task)?, want)
}

/// To the host, the guest's root is a stranger to the files of other users.
pub(super) fn check_as_host_would(user: &Credentials, on_host: &Metadata, want: Want) -> Result<()> {
    let start = host::start();
    let class = on_host.permissions >> if on_host.group == start.host_group { 3 } else { 0 };
    ensure!(
        user.user.files != 0 || ownership::is_sandboxs(on_host) || Want::from_bits_truncate(class).contains(want),
        EACCES
    );
    Ok(())
}

pub(super) fn acts_as_owner(user: &Credentials, file: &Metadata) -> bool {
    user.user.files == file.user || user.can(CAP_FOWNER)
}

/// In a sticky directory, only the owner of an entry or of the directory may remove it.
pub(super) fn check_sticky(task: &Task, directory: &Location, entry: &Location) -> Result<()> {
    let user = &task.credentials;
    if !user.can(CAP_FOWNER) && !acts_as_owner(user, &entry.metadata(task)?) {
        let directory = directory.metadata(task)?;
        ensure!(directory.permissions & S_ISVTX == 0 || acts_as_owner(user, &directory), EPERM);
    }
    Ok(())
}

/// Runs `change` on `location`, or on its entry `name`. On a read-only mount that fails with `EROFS`, whatever else is
/// wrong. Which mount a file is in may be costly to learn, so the host is left to refuse where it can.
pub(super) fn changing<T>(location: &Location, name: &[u8], change: impl FnOnce() -> Result<T>) -> Result<T> {
    if location.known_mount().is_some_and(|mount| !mount.is_writable()) {
        return Err(denial::read_only(location, name));
    }
    change().map_err(|errno| match errno {
        Errno::EROFS | Errno::EACCES | Errno::EPERM if !location.mount().is_writable() => {
            denial::read_only(location, name)
        }
        errno => errno,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec;

    #[test]
    fn the_first_class_that_matches_decides() {
        let file = Metadata { kind: FileKind::Regular, permissions: 0o064, user: 5, group: 6, ..Metadata::default() };
        let may = |user, group, want| check(&Credentials::new(user, 9, vec![group]), &file, want).is_ok();
        assert!(!may(5, 6, Want::READ));
        assert!(may(7, 6, Want::WRITE));
        assert!(may(7, 7, Want::READ) && !may(7, 7, Want::WRITE));
        assert!(may(0, 0, Want::WRITE) && !may(0, 0, Want::EXECUTE));
    }
}
