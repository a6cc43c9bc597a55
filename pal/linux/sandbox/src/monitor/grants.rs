//! The mounts as rules about the host's paths, for a host without namespaces.

use super::policy::Reach;
use crate::Plan;
use crate::plan::guest_path;
use crate::scratch::{Scratch, is_scratch};
use pal_abi::launch::MountKind;
use std::path::{Path, PathBuf};

#[derive(Default)]
struct Grant {
    guest: PathBuf,
    /// `None` for one of the libOS's own mounts, which only hides what lies beneath it.
    host: Option<PathBuf>,
    writable: bool,
    is_private: bool,
    hides_root_files: bool,
}

pub struct Grants {
    mounts: Vec<Grant>,
    /// Where the host has a procfs.
    procfs: Vec<PathBuf>,
}

impl Grants {
    pub fn new(plan: &Plan, scratch: &Scratch, procfs: &[PathBuf]) -> Self {
        let is_root = rustix::process::geteuid().is_root();
        let mounts = plan.mounts().enumerate().filter(|(_, (mount, _))| !matches!(mount.kind, MountKind::Symlink(_)));
        let mounts = mounts.map(|(index, (mount, source))| Grant {
            guest: guest_path(mount).into(),
            host: scratch.host_path(plan, index),
            writable: matches!(mount.kind, MountKind::Private { .. } | MountKind::Host { writable: true, .. }),
            is_private: matches!(mount.kind, MountKind::Private { .. }),
            hides_root_files: is_root && source.is_some_and(|source| source.unprivileged),
        });
        Self { mounts: mounts.collect(), procfs: procfs.into() }
    }

    pub fn is_private(&self, mount: usize) -> bool {
        self.mounts[mount].is_private
    }

    pub fn hides_root_files(&self) -> bool {
        self.mounts.iter().any(|mount| mount.hides_root_files)
    }

    /// If only mounts that hide root's files show `path`, the source of the deepest.
    pub fn public_root(&self, path: &Path) -> Option<&Path> {
        let showing = (0..self.mounts.len()).filter(|&mount| self.shows(mount, path)).map(|mount| &self.mounts[mount]);
        let sources = showing.map(|mount| mount.host.as_deref().filter(|_| mount.hides_root_files));
        sources.collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    /// Where the guest would see the host's `path` through a mount, were nothing mounted on top.
    fn translate(&self, mount: usize, path: &Path) -> Option<PathBuf> {
        let grant = &self.mounts[mount];
        let rest = path.strip_prefix(grant.host.as_ref()?).ok()?;
        // No mount leads into the private directories of a sandbox.
        (!rest.iter().any(is_scratch)).then(|| grant.guest.join(rest))
    }

    fn shows(&self, mount: usize, path: &Path) -> bool {
        // Each mount comes after those above it.
        self.translate(mount, path)
            .is_some_and(|seen| !self.mounts[mount + 1..].iter().any(|later| seen.starts_with(&later.guest)))
    }

    /// The most that any mount allows. A pipe, a counter or the like has no absolute path, and is the guest's own.
    pub fn reach(&self, path: &Path) -> Reach {
        if path.is_relative() {
            return Reach::Writable(None);
        }
        if path.parent().is_some_and(|parent| self.procfs.iter().any(|point| parent.starts_with(point))) {
            return Reach::Hidden;
        }
        let showing = (0..self.mounts.len()).filter(|&mount| self.shows(mount, path));
        match showing.min_by_key(|&mount| !self.mounts[mount].writable) {
            Some(mount) if self.mounts[mount].writable => Reach::Writable(Some(mount)),
            Some(_) => Reach::ReadOnly,
            None => Reach::Hidden,
        }
    }

    /// Whether another mount of any sandbox is at or beneath `path`. Moving that would take it out from under its rule.
    pub fn holds_a_mount(&self, mount: usize, path: &Path) -> bool {
        self.translate(mount, path).is_none_or(|seen| self.mounts.iter().any(|other| other.guest.starts_with(&seen)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grants(mounts: &[(&str, Option<&str>, bool)]) -> Grants {
        let grant = |&(guest, host, writable): &(&str, Option<&str>, bool)| Grant {
            guest: guest.into(),
            host: host.map(Into::into),
            writable,
            ..Grant::default()
        };
        Grants { mounts: mounts.iter().map(grant).collect(), procfs: Vec::new() }
    }

    #[test]
    fn a_mount_on_top_narrows_and_one_elsewhere_does_not() {
        let grants =
            grants(&[("/w", Some("/a"), true), ("/w/b/c", Some("/a/b/c"), false), ("/x", Some("/a/d"), false)]);
        assert_eq!(grants.reach("/a/b/c/file".as_ref()), Reach::ReadOnly);
        assert_eq!(grants.reach("/a/d/file".as_ref()), Reach::Writable(Some(0)));
        assert_eq!(grants.reach("/ab".as_ref()), Reach::Hidden);
        assert!(grants.holds_a_mount(0, "/a/b".as_ref()) && !grants.holds_a_mount(0, "/a/d".as_ref()));
    }

    #[test]
    fn the_libos_own_mounts_hide_the_hosts() {
        let grants = grants(&[("/", Some("/"), false), ("/proc", None, false)]);
        assert_eq!(grants.reach("/proc/1".as_ref()), Reach::Hidden);
        assert_eq!(grants.reach("/usr".as_ref()), Reach::ReadOnly);
    }
}
