//! Turning a path into a file, by the quickest of three ways: the cache, one call of the host's, or a [`Walk`].

use super::cache::{self, Key};
use super::host_node::{HostNode, Regime, is_stand_in, link_text_at, locate, metadata_at};
use super::permission::{self, Want};
use super::tree::tree;
use super::walk::Walk;
use super::{Link, Location, Target, ownership, path};
use crate::errno::{Errno, Result, ensure};
use crate::file::DirFd;
use crate::syscall::linux_flags;
use crate::task::{Credentials, Task};
use alloc::vec::Vec;
use pal_abi::launch::Denial;
use pal_abi::{FileKind, Metadata, Place};

linux_flags! {
    /// The limits that `openat2` can put on a lookup.
    pub struct Rules: u64 {
        RESOLVE_NO_XDEV, RESOLVE_NO_MAGICLINKS, RESOLVE_NO_SYMLINKS, RESOLVE_BENEATH, RESOLVE_IN_ROOT, RESOLVE_CACHED,
    }
}

/// A path, and how to read it.
#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    pub task: &'a Task,
    /// Whose permissions count.
    pub user: &'a Credentials,
    pub base: DirFd,
    pub path: &'a [u8],
    /// Whether a last symbolic link is followed.
    pub follow: bool,
    /// Whether an empty path means `base`.
    pub may_be_empty: bool,
    pub rules: Rules,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Use,
    Change,
    /// The last name needn't exist.
    Create,
}

impl Purpose {
    pub(super) fn denial(self) -> Denial {
        if self == Self::Use { Denial::Hidden } else { Denial::HiddenWrite }
    }
}

pub(super) enum Found<T> {
    /// The host took the rest of the path, and did what was wanted.
    Done(T),
    Target(Target),
    /// All but the last name was there.
    Missing(Location, Vec<u8>),
}

/// A name in a directory, whether or not a file has it.
pub(super) struct Name<'a> {
    pub directory: Location,
    /// It may be `.`, `..`, or empty for the root.
    pub name: &'a [u8],
    /// Whether a slash followed it.
    pub wants_directory: bool,
}

#[inline(always)]
fn host_metadata(place: Place<'_>, _directory: &Location) -> Result<Option<Metadata>> {
    Ok(Some(metadata_at(&place)?).filter(|found| !is_stand_in(found)))
}

/// Whether the text of the link at `link` plainly leads to an untrusted mount. `realpath` follows links by reading
/// them, and so would pass by the guard of a [`Walk`].
fn stays_with_host(link: &[u8], text: &[u8]) -> bool {
    let start = if path::is_absolute(text) { b"/".into() } else { path::join(link, b"..") };
    // What a `..` after a name means is up to the host, which can make that name a link.
    let is_plain = path::names(text).skip_while(|name| matches!(*name, b"." | b"..")).all(|name| name != b"..");
    is_plain && tree().deepest(&path::join(&start, text)).0.mount().is_untrusted()
}

impl<'a> Lookup<'a> {
    #[inline]
    pub fn new(task: &'a Task, base: DirFd, path: &'a [u8]) -> Self {
        let (user, rules) = (&*task.credentials, Rules::empty());
        Self { task, user, base, path, follow: true, may_be_empty: false, rules, purpose: Purpose::Use }
    }

    pub fn target(&self) -> Result<Target> {
        let found = self.run(|place, directory| {
            let node = HostNode::from_handle(locate(place)?, Regime::Viewed)?;
            Ok((!is_stand_in(&node.seen)).then(|| directory.loose_relative(&place.path, node)))
        });
        match found? {
            Found::Done(location) => Ok(Target::Location(location)),
            Found::Target(target) => Ok(target),
            Found::Missing(..) => Err(Errno::ENOENT),
        }
    }

    #[inline]
    pub fn metadata(&self) -> Result<Metadata> {
        match self.run(host_metadata)? {
            Found::Done(metadata) => Ok(ownership::as_seen_by_guest(metadata)),
            Found::Target(target) => target.metadata(self.task),
            Found::Missing(..) => Err(Errno::ENOENT),
        }
    }

    /// access(2).
    pub fn check_access(&self, want: Want) -> Result<()> {
        // Only the file's location can tell whether its mount is writable.
        let found = match want.contains(Want::WRITE) {
            true => Found::Target(self.target()?),
            false => self.run(host_metadata)?,
        };
        let target = match found {
            Found::Done(on_host) => {
                permission::check(self.user, &ownership::as_seen_by_guest(on_host), want)?;
                return permission::check_as_host_would(self.user, &on_host, want);
            }
            Found::Target(target) => target,
            Found::Missing(..) => return Err(Errno::ENOENT),
        };
        let file = target.metadata(self.task)?;
        permission::check(self.user, &file, want)?;
        let Some(location) = target.location() else { return Ok(()) };
        let is_stored = matches!(file.kind, FileKind::Regular | FileKind::Directory | FileKind::Symlink);
        ensure!(!want.contains(Want::WRITE) || !is_stored || location.mount().is_writable(), EROFS);
        location.host().map_or(Ok(()), |node| permission::check_as_host_would(self.user, &node.seen, want))
    }

    /// readlink(2). The lookup must not follow the link.
    pub fn link_text(&self) -> Result<Vec<u8>> {
        let found = self.run(|place, _| {
            let text = link_text_at(&place)?;
            Ok((!is_stand_in(&metadata_at(&place)?)).then_some(text))
        });
        let link = match found? {
            Found::Done(text) => return Ok(text),
            Found::Target(target) => target.location().filter(|link| link.kind() == FileKind::Symlink).cloned(),
            Found::Missing(..) => None,
        };
        let link = link.ok_or(if self.path.is_empty() { Errno::ENOENT } else { Errno::EINVAL })?;
        Ok(match link.node().link(self.task)? {
            Link::Text(text) if link.mount().is_untrusted() => {
                ensure!(stays_with_host(link.last_path(), &text), EXDEV);
                text
            }
            Link::Text(text) => text,
            Link::Magic(target) => target.describe(self.task),
        })
    }

    /// Looks up all but the last name, for a call that makes or removes it.
    pub(super) fn name(&self) -> Result<Name<'a>> {
        ensure!(!self.path.is_empty(), ENOENT);
        let (leading, name) = path::split_last(self.path);
        let target =
            Self { path: leading, follow: true, may_be_empty: true, purpose: Purpose::Change, ..*self }.target()?;
        let directory = target.location().filter(|location| location.is_directory()).ok_or(Errno::ENOTDIR)?;
        permission::check_at(self.task, self.user, directory, Want::SEARCH)?;
        Ok(Name { directory: directory.clone(), name, wants_directory: self.path.ends_with(b"/") })
    }

    /// Where the host can take the rest of the path, `direct` gets its place and the directory that it starts in. If
    /// that gives `None`, or an error that the libOS must look into, the walk goes on.
    #[inline]
    pub(super) fn run<T>(&self, direct: impl FnOnce(Place<'_>, &Location) -> Result<Option<T>>) -> Result<Found<T>> {
        if self.path.is_empty() {
            ensure!(self.may_be_empty, ENOENT);
            return self.base_target().map(Found::Target);
        }
        let root = self.task.fs.changed_root();
        if root.is_some() || !self.rules.is_empty() {
            return self.run_confined(root);
        }
        let direct = permission::host_checks_suffice(self.user).then_some(direct);
        if !path::is_absolute(self.path) {
            return Walk::new(self, None).run(self.base_directory()?, direct);
        }
        let key = if self.follow { Key::LookupFollowing } else { Key::Lookup };
        let is_cacheable = self.purpose == Purpose::Use;
        if let Some(outcome) = is_cacheable.then(|| cache::get(key, self.path)).flatten() {
            return outcome.map(|location| Found::Target(Target::Location(location)));
        }
        let mut walk = Walk::new(self, None);
        let outcome = walk.run(tree().root().location()?.clone(), direct);
        match &outcome {
            _ if !is_cacheable || !walk.was_constant => {}
            Ok(Found::Target(Target::Location(location))) => cache::put(key, self.path, Ok(location)),
            Ok(_) => {}
            Err(errno) => cache::put(key, self.path, Err(*errno)),
        }
        outcome
    }

    /// Neither the cache nor the host knows of another root, or of rules.
    #[cold]
    fn run_confined<T>(&self, mut root: Option<Location>) -> Result<Found<T>> {
        ensure!(!self.rules.contains(Rules::RESOLVE_CACHED), EAGAIN);
        let is_absolute = path::is_absolute(self.path);
        ensure!(!is_absolute || !self.rules.contains(Rules::RESOLVE_BENEATH), EXDEV);
        if self.rules.intersects(Rules::RESOLVE_BENEATH | Rules::RESOLVE_IN_ROOT) {
            root = Some(self.base_directory()?);
        }
        let mut walk = Walk::new(self, root);
        let start = if is_absolute { walk.root()? } else { self.base_directory()? };
        walk.run(start, None::<fn(Place<'_>, &Location) -> _>)
    }

    fn base_target(&self) -> Result<Target> {
        match self.base {
            DirFd::Cwd => Ok(Target::Location(self.task.fs.cwd())),
            DirFd::Fd(fd) => self.task.files.get_any(fd).map(Target::File),
        }
    }

    #[inline]
    fn base_directory(&self) -> Result<Location> {
        match self.base {
            DirFd::Cwd => Ok(self.task.fs.cwd()),
            DirFd::Fd(fd) => {
                let location = self.task.files.with(fd, |descriptor| descriptor.file.location().cloned())?;
                location.filter(Location::is_directory).ok_or(Errno::ENOTDIR)
            }
        }
    }
}

impl Name<'_> {
    /// Whether it isn't `.`, `..` or the root.
    pub fn is_plain(&self) -> bool {
        !matches!(self.name, b"" | b"." | b"..")
    }

    /// The file that has this plain name.
    pub fn file(&self, task: &Task) -> Result<Option<Location>> {
        match self.directory.child(task, self.name) {
            Err(Errno::ENOENT) => Ok(None),
            found => found.map(Some),
        }
    }
}
