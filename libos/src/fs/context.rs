//! A task's working directory, root directory and umask.

use super::permission::{self, Want};
use super::tree::tree;
use super::{Location, Lookup, Target, ownership};
use crate::errno::{Errno, Result, ensure};
use crate::file::DirFd;
use crate::sync::Mutex;
use crate::task::Task;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use linux_raw_sys::general::CAP_SYS_CHROOT;
use pal_abi::launch::Config;

pub struct FsContext {
    cwd: Mutex<Location>,
    root: Mutex<Location>,
    /// Whether `root` isn't the sandbox's. Until then a lookup needn't lock it.
    root_changed: AtomicBool,
    umask: AtomicU32,
}

impl FsContext {
    /// It starts in the root directory.
    pub fn new(config: &Config) -> Result<Self> {
        let root = tree().root().location()?;
        Ok(Self::from_parts(root.clone(), root.clone(), config.umask))
    }

    pub(super) fn from_parts(cwd: Location, root: Location, umask: u32) -> Self {
        Self {
            root_changed: (!is_top(&root)).into(),
            cwd: Mutex::new(cwd),
            root: Mutex::new(root),
            umask: umask.into(),
        }
    }

    pub fn duplicate(&self) -> Self {
        Self::from_parts(self.cwd(), self.root(), self.umask())
    }

    /// Called before another picoprocess is made.
    pub fn prepare_to_share(&self) -> Result<()> {
        ownership::prepare_to_share()
    }

    #[inline]
    pub fn cwd(&self) -> Location {
        self.cwd.lock().clone()
    }

    pub fn root(&self) -> Location {
        self.root.lock().clone()
    }

    /// The root directory, if it isn't the sandbox's.
    #[inline]
    pub(super) fn changed_root(&self) -> Option<Location> {
        self.root_changed.load(Relaxed).then(|| self.root())
    }

    pub fn umask(&self) -> u32 {
        self.umask.load(Relaxed)
    }

    /// Gives the old mask.
    pub fn set_umask(&self, mask: u32) -> u32 {
        self.umask.swap(mask & 0o777, Relaxed)
    }
}

fn is_top(directory: &Location) -> bool {
    directory.point().is_some_and(|point| point.path == b"/")
}

/// Whether the task's root is the sandbox's.
pub fn is_at_top(task: &Task) -> bool {
    task.fs.changed_root().is_none()
}

fn enterable(task: &Task, target: &Target) -> Result<Location> {
    let directory = target.location().filter(|location| location.is_directory()).ok_or(Errno::ENOTDIR)?;
    permission::check_at(task, &task.credentials, directory, Want::SEARCH)?;
    directory.pinned()
}

pub fn enter_directory(task: &Task, target: &Target) -> Result<()> {
    *task.fs.cwd.lock() = enterable(task, target)?;
    Ok(())
}

pub fn change_directory(task: &Task, path: &[u8]) -> Result<()> {
    enter_directory(task, &Lookup::new(task, DirFd::Cwd, path).target()?)
}

pub fn change_root(task: &Task, path: &[u8]) -> Result<()> {
    let directory = enterable(task, &Lookup::new(task, DirFd::Cwd, path).target()?)?;
    ensure!(task.credentials.can(CAP_SYS_CHROOT), EPERM);
    let mut root = task.fs.root.lock();
    task.fs.root_changed.store(!is_top(&directory), Relaxed);
    *root = directory;
    Ok(())
}
