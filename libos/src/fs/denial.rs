//! Telling the launcher what the policy refused, so that it can say which flag would allow it.

use super::mount::{NOWHERE, mounts};
use super::tree::tree;
use super::{Location, Mount, path};
use crate::errno::Errno;
use crate::file::File;
use crate::host::{self, launcher};
use crate::sync::Mutex;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use pal_abi::launch::{Denial, EnclaveProblem, MountKind, Report};

/// The most reports of each kind that one picoprocess sends.
const MOST_REPORTS: usize = 256;

/// Misses in private mounts are common and seldom matter, so they are counted apart and can't crowd the others out.
fn report(denial: Denial, mount: &Mount, path: Vec<u8>) {
    static SENT: [[Mutex<BTreeSet<u64>>; 2]; 3] = [const { [const { Mutex::new(BTreeSet::new()) }; 2] }; 3];
    let mut sent = SENT[denial as usize][usize::from(mount.is_scaffold())].lock();
    let is_news = sent.len() < MOST_REPORTS && sent.insert(path::hash(&path));
    drop(sent);
    if is_news {
        launcher::report(&Report::Denied { denial, path });
    }
}

/// The host found nothing at `relative` from `directory`, and doesn't say whether a link led out of the mounts. Only a
/// walk can tell, so the first few paths are worth one each.
#[cold]
pub(super) fn is_first_miss(directory: &Location, relative: &[u8]) -> bool {
    static SEEN: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());
    let mut seen = SEEN.lock();
    seen.len() < MOST_REPORTS && seen.insert(path::hash(&directory.path_of(relative)))
}

/// There is nothing at `relative` from `directory`. Outside the host's mounts, that may be the policy's doing.
#[cold]
pub(super) fn missing(directory: &Location, relative: &[u8], denial: Denial) -> Errno {
    let path = directory.path_of(relative);
    let mount = tree().deepest(&path).0.mount();
    if mount.is_scaffold() || matches!(mount.kind, MountKind::Private { .. }) {
        report(denial, mount, path);
    }
    Errno::ENOENT
}

/// Whether code may run from a file. As on a `noexec` mount, it may not if the host could have put anything there.
pub fn may_run(file: &File) -> bool {
    if host::config().untrusted.is_none() {
        return true;
    }
    // A memfd is stored with a private mount. Any other file outside the tree is one of the caller's streams.
    let is_private = |file: &Location| {
        mounts().any(|mount| matches!(mount.kind, MountKind::Private { .. }) && mount.device() == file.identity().0)
    };
    let source = match file.location() {
        Some(file) if file.mount().is_untrusted() => file.mount().path.clone(),
        Some(file) if !core::ptr::eq(file.mount(), &NOWHERE) || is_private(file) => return true,
        _ => b"/dev/fd".into(),
    };
    launcher::report(&Report::EnclaveProblem(EnclaveProblem::UntrustedProgram(source)));
    false
}

/// The file at `relative` from `location` can't be changed or made, since its mount is read-only.
#[cold]
pub(super) fn read_only(location: &Location, relative: &[u8]) -> Errno {
    let mount = location.mount();
    if !mount.is_own() {
        let denial = if mount.is_scaffold() { Denial::HiddenWrite } else { Denial::ReadOnly };
        report(denial, mount, path::join(&location.best_path(), relative));
    }
    Errno::EROFS
}
