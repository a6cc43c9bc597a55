//! What a sandbox needs to be a container, and the host calls of the process that stands for one.

pub use crate::confine::Caller;
pub use crate::os::Child;

use crate::error::Context;
use crate::plan::guest_path;
use crate::{Error, MountSource, host_mounts, os, view};
use pal_abi::launch::{Mount, MountKind};
use rustix::fs::{CWD, Gid, Uid};
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};
use rustix::thread::{self, CapabilitySet};
use std::collections::BTreeMap;
use std::io;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};

/// The host's side of a container. An ordinary sandbox has the default.
#[derive(Clone, Debug, Default)]
pub struct Container {
    /// Whom the host is to take it for, in place of the caller. It then has no user namespace of its own.
    pub user: Option<User>,
    /// For private directories, by their guest paths.
    pub tmpfs: BTreeMap<PathBuf, Tmpfs>,
    /// What its cgroup allows, for the guest to see as the machine's.
    pub memory: Option<u64>,
}

/// How a private directory is made.
#[derive(Clone, Debug, Default)]
pub struct Tmpfs {
    /// As the kernel takes them.
    pub options: Vec<(&'static str, String)>,
    /// A directory of the host's, with no link in its path, whose contents it starts with.
    pub seed: Option<PathBuf>,
}

/// A user of the host's. Only an [administrator](crate::is_administrator) can run a sandbox as one.
#[derive(Clone, Debug)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    /// The container's, by Linux's numbers. The host grants only those that the monitor and the PAL have a use for.
    pub capabilities: u64,
}

impl User {
    /// Becomes this user, and gives the capabilities to keep.
    pub(crate) fn assume(&self) -> rustix::io::Result<CapabilitySet> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        let groups: Vec<_> = self.groups.iter().copied().map(Gid::from_raw).collect();
        // A user namespace that maps one group forbids even an empty list.
        match thread::set_thread_groups(&groups) {
            Err(rustix::io::Errno::PERM) if groups.iter().all(|group| *group == gid) => {}
            result => result?,
        }
        thread::set_thread_res_gid(gid, gid, gid)?;
        thread::set_thread_res_uid(uid, uid, uid)?;
        let useful = CapabilitySet::DAC_OVERRIDE
            | CapabilitySet::DAC_READ_SEARCH
            | CapabilitySet::FOWNER
            | CapabilitySet::NET_BIND_SERVICE;
        Ok(CapabilitySet::from_bits_retain(self.capabilities) & useful & thread::capabilities(None)?.permitted)
    }
}

/// Runs `body` in a copy of this process, which exits with what that gives. There must be one thread.
///
/// The copy has no descriptors but the standard streams and `kept`. `namespaces` are the `CLONE_NEW*` flags of its own.
pub fn spawn(namespaces: u32, kept: &[RawFd], body: impl FnOnce() -> u8) -> io::Result<Child> {
    let kept = [&[0, 1, 2], kept].concat();
    let run = || os::finish_with_only(&kept, || os::exit(body()));
    // Only the C library's own call leaves it fit to start threads.
    Ok(if namespaces == 0 { os::fork_among_threads(run) } else { os::fork(namespaces | libc::SIGCHLD as u32, run) }?)
}

/// In a new user namespace: makes `caller` its only user, by the IDs that it has outside.
pub fn keep_ids(caller: Caller) -> io::Result<()> {
    Ok(caller.map_to(caller)?)
}

/// In a new mount namespace: passes no mount on to the host.
pub fn keep_mounts_in() -> io::Result<()> {
    Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

/// Whether the host has a mount beneath the directory `path`.
pub fn has_mounts_beneath(path: &Path) -> io::Result<bool> {
    Ok(host_mounts::read()?.iter().any(|mount| mount.point.starts_with(path) && mount.point != path))
}

/// Gives this process a mount namespace that holds the host's files of a plan, whose first mount is the root, and no more.
pub fn enter_files(mounts: &[Mount], sources: &[Option<MountSource>]) -> Result<(), Error> {
    os::unshare_mounts().and_then(|()| view::detach_from_host()).to("make a mount namespace")?;
    let copy = |(mount, source): (&Mount, &Option<MountSource>)| {
        let is_writable = matches!(mount.kind, MountKind::Host { writable: true, .. });
        source.as_ref().map(|source| view::restrict(view::copy_tree(&source.path)?, true, is_writable)).transpose()
    };
    let enter = || {
        let trees = mounts.iter().zip(sources).map(copy).collect::<rustix::io::Result<Vec<_>>>()?;
        let Some((Some(root), others)) = trees.split_first() else { return Err(rustix::io::Errno::INVAL) };
        view::attach(root, CWD, "/".as_ref())?;
        for (mount, tree) in mounts[1..].iter().zip(others) {
            let path = guest_path(mount).strip_prefix("/").unwrap_or(guest_path(mount));
            match (view::locate_if_reachable(root, path)?, tree) {
                (Some(point), Some(tree)) => view::attach(tree, point, "".as_ref())?,
                (Some(point), None) if view::is_directory(&point)? => view::cover(point)?,
                _ => {}
            }
        }
        rustix::process::fchdir(root)?;
        rustix::process::pivot_root(".", ".")?;
        unmount(".", UnmountFlags::DETACH)
    };
    enter().to("mount the container's files")
}
