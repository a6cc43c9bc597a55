//! For `graphene init`: paths as the launcher can follow them.

use super::{Location, path};
use crate::file::DirFd;
use crate::host::{self, launcher};
use crate::task::Task;
use alloc::vec::Vec;
use pal_abi::launch::{PathUse, Use};

/// `path` from the sandbox's root. Its links and `..` stay, since a later run must get past them too.
pub fn spell(task: &Task, base: DirFd, path: &[u8]) -> Option<Vec<u8>> {
    let start = match base {
        _ if path::is_absolute(path) => task.fs.root(),
        DirFd::Cwd => task.fs.cwd(),
        DirFd::Fd(fd) => task.files.get_any(fd).ok()?.location().filter(|file| !Location::is_nowhere(file))?.clone(),
    };
    Some([&start.best_path(), &b"/"[..], path].concat())
}

#[inline]
pub(super) fn note(task: &Task, how: PathUse, base: DirFd, path: &[u8]) {
    if host::config().survey
        && let Some(path) = spell(task, base, path)
    {
        launcher::report_use(Use::Path(how, path));
    }
}
