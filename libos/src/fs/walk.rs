//! Following a path one name at a time, as path_resolution(7) describes.

use super::host_node::Regime;
use super::lookup::Found;
use super::permission::{self, Want};
use super::tree::tree;
use super::{Link, Location, Lookup, Purpose, Rules, Target, denial, path};
use crate::errno::{Errno, Result, ensure};
use crate::guest::PATH_MAX;
use pal_abi::{FileKind, Place, Resolve};

/// The most symbolic links in one lookup, as on Linux.
const MOST_LINKS: u32 = 40;

pub(super) struct Walk<'a> {
    lookup: &'a Lookup<'a>,
    /// Where absolute paths start and `..` stops, unless that is the sandbox's root.
    root: Option<Location>,
    links: u32,
    /// Whether it has followed a link that the host could have planted.
    was_led_by_host: bool,
    /// Whether the same walk will always end the same way, for any user.
    pub was_constant: bool,
}

impl<'a> Walk<'a> {
    pub fn new(lookup: &'a Lookup<'a>, root: Option<Location>) -> Self {
        Self { lookup, root, links: 0, was_led_by_host: false, was_constant: true }
    }

    pub fn root(&self) -> Result<Location> {
        self.root.clone().map_or_else(|| tree().root().location().cloned(), Ok)
    }

    /// See [`Lookup::run`] for `direct`.
    #[inline]
    pub fn run<T>(
        &mut self,
        mut here: Location,
        mut direct: Option<impl FnOnce(Place<'_>, &Location) -> Result<Option<T>>>,
    ) -> Result<Found<T>> {
        let lookup = self.lookup;
        let mut expanded;
        let mut rest = lookup.path;
        while !rest.is_empty() {
            ensure!(here.is_directory(), ENOTDIR);
            rest = path::skip_slashes(rest);
            if rest.is_empty() {
                break;
            }
            if let Some(place) = self.place_in_view(&here, rest)
                && let Some(direct) = direct.take()
            {
                self.was_constant = false;
                match direct(place, &here) {
                    Ok(Some(done)) => return Ok(Found::Done(done)),
                    Ok(None) | Err(Errno::ELOOP | Errno::EACCES | Errno::EROFS) => {}
                    Err(Errno::ENOENT) if denial::is_first_miss(&here, rest) => {}
                    Err(Errno::ENOENT) => return Err(denial::missing(&here, rest, lookup.purpose.denial())),
                    Err(errno) => return Err(errno),
                }
            }
            let (name, after) = path::split_first(rest);
            let is_last = path::skip_slashes(after).is_empty();
            let creates = is_last && lookup.purpose == Purpose::Create;
            ensure!(!creates || after.is_empty(), EISDIR);
            let next = match self.step(&here, name) {
                Err(Errno::ENOENT) if creates => return Ok(Found::Missing(self.arrive(here)?, name.into())),
                Err(Errno::ENOENT) => return Err(denial::missing(&here, rest, lookup.purpose.denial())),
                next => next?,
            };
            rest = after;
            if next.kind() != FileKind::Symlink || after.is_empty() && !lookup.follow {
                here = next;
                continue;
            }
            match self.read_link(&next)? {
                Link::Text(text) => {
                    if path::is_absolute(&text) {
                        ensure!(!lookup.rules.contains(Rules::RESOLVE_BENEATH), EXDEV);
                        here = self.cross(&here, self.root()?)?;
                    }
                    expanded = [&text, after].concat();
                    rest = &expanded;
                }
                Link::Magic(target) => match target.location() {
                    Some(location) => here = self.cross(&here, location.clone())?,
                    None if self.was_led_by_host => return Err(Errno::EXDEV),
                    None if after.is_empty() => return Ok(Found::Target(target)),
                    None => return Err(Errno::ENOTDIR),
                },
            }
        }
        Ok(Found::Target(Target::Location(self.arrive(here)?)))
    }

    /// A link in an untrusted mount leads only to untrusted files, or a host could have a program copy out its secrets.
    #[inline]
    fn arrive(&self, end: Location) -> Result<Location> {
        ensure!(!self.was_led_by_host || end.mount().is_untrusted(), EXDEV);
        Ok(end)
    }

    /// The rest of the path as a place, if the host can resolve it from `here`.
    #[inline]
    fn place_in_view<'b>(&self, here: &'b Location, rest: &'b [u8]) -> Option<Place<'b>> {
        let base = here.host().filter(|node| node.regime == Regime::Viewed && rest.len() < PATH_MAX)?.held()?;
        let resolve = if self.lookup.follow { Resolve::ViewFollow } else { Resolve::View };
        Some(Place { base, path: rest.into(), resolve })
    }

    fn step(&mut self, here: &Location, name: &[u8]) -> Result<Location> {
        let Lookup { task, user, rules, .. } = *self.lookup;
        if !here.is_constant() {
            self.was_constant = false;
            permission::check_at(task, user, here, Want::SEARCH)?;
        }
        // Whether the walk fails would tell the host what names the program has, so it keeps to the way between mounts.
        if self.was_led_by_host && !here.mount().is_untrusted() && !matches!(name, b"." | b"..") {
            ensure!(tree().deepest(&here.path_of(name)).1, EXDEV);
        }
        let next = match name {
            b"." => here.clone(),
            b".." if self.root.as_ref().is_some_and(|root| root.identity() == here.identity()) => {
                ensure!(!rules.contains(Rules::RESOLVE_BENEATH), EXDEV);
                here.clone()
            }
            b".." => here.parent()?,
            _ => here.child(task, name)?,
        };
        self.cross(here, next)
    }

    /// Gives `to`, unless it is in another mount and the rules forbid that.
    fn cross(&self, from: &Location, to: Location) -> Result<Location> {
        ensure!(!self.lookup.rules.contains(Rules::RESOLVE_NO_XDEV) || from.mount().id == to.mount().id, EXDEV);
        Ok(to)
    }

    fn read_link(&mut self, link: &Location) -> Result<Link> {
        let rules = self.lookup.rules;
        self.links += 1;
        ensure!(self.links <= MOST_LINKS && !rules.contains(Rules::RESOLVE_NO_SYMLINKS), ELOOP);
        self.was_led_by_host |= link.mount().is_untrusted();
        let link = link.node().link(self.lookup.task)?;
        match &link {
            Link::Text(text) => ensure!(!text.is_empty(), ENOENT),
            Link::Magic(_) => {
                ensure!(!rules.contains(Rules::RESOLVE_NO_MAGICLINKS), ELOOP);
                ensure!(!rules.intersects(Rules::RESOLVE_BENEATH | Rules::RESOLVE_IN_ROOT), EXDEV);
            }
        }
        Ok(link)
    }
}
