//! The mounts that a run needs.

use super::places::{is_incidental, is_too_wide};
use crate::caller::Caller;
use crate::error::Result;
use crate::manifest::Manifest;
use crate::manifest::draft::{self, Item};
use crate::policy::{Origin, Policy, Request, Tree};
use crate::text::{quote, show};
use pal_abi::launch::PathUse;
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

/// A directory is mounted whole once this many of its entries are needed.
const FOLD_AT: usize = 5;
/// While there are more mounts of one access than this, fewer entries are enough.
const SHORT: usize = 16;
const MAX_NOTES: usize = 8;

/// Why each canonical host path is to be mounted.
type Needs = BTreeMap<PathBuf, String>;

pub struct Plan {
    pub mounts: Vec<Item>,
    /// The host's side of those that are writable.
    pub writable: Vec<PathBuf>,
    /// What a later run won't be able to do.
    pub notes: Vec<String>,
}

struct Planner<'a> {
    /// What an empty manifest gives.
    usual: Policy,
    caller: &'a Caller,
    read: Needs,
    written: Needs,
    /// Directories that must exist, and may be empty.
    present: BTreeSet<PathBuf>,
    /// Each spelling with a link in it, and where it leads.
    aliases: BTreeMap<PathBuf, PathBuf>,
    notes: BTreeSet<String>,
}

pub fn plan(used: &BTreeSet<(PathUse, PathBuf)>, sockets: &[PathBuf], caller: &Caller) -> Result<Plan> {
    let usual = Policy::compile(Request { manifest: Some(Manifest::default()), ..Request::default() }, caller)?;
    let (read, written, aliases, notes) = Default::default();
    let mut planner =
        Planner { usual, caller, read, written, present: caller.directory.iter().cloned().collect(), aliases, notes };
    let made = used.iter().filter(|(how, _)| *how == PathUse::Make);
    let made: BTreeSet<_> = made.filter_map(|(how, path)| follow(*how, path)).collect();
    let sockets: Vec<_> = sockets.iter().filter_map(|socket| socket.canonicalize().ok()).collect();
    for (how, spelt) in used {
        // The guest's /proc/self and /dev/stdin aren't this process's.
        let is_wanted = |path: &Path| !is_incidental(path, &planner.usual.home);
        let Some(path) = Some(spelt)
            .filter(|path| is_wanted(path))
            .and_then(|path| follow(*how, path))
            .filter(|path| is_wanted(path))
        else {
            continue;
        };
        planner.note_route(spelt, &path);
        // A first run may make ~/.local too, and what counts is its own folder in that.
        let new = path.ancestors().filter(|above| made.contains(*above));
        match new.clone().filter(|new| !planner.is_too_wide(new)).last().or(new.last()) {
            Some(new) => planner.need_entry(new, true),
            None if *how == PathUse::Connect && !sockets.contains(&path) => {
                planner.notes.insert(format!(
                    "it couldn't reach the socket {0}; run init again with --socket {0}",
                    quote(&path)
                ));
            }
            None => planner.need(*how, &path),
        }
    }
    Ok(planner.finish())
}

/// The canonical path that a use was about. A change to a name doesn't follow a link of that name.
fn follow(how: PathUse, spelt: &Path) -> Option<PathBuf> {
    let host = |path| Tree::default().route(path).ok().map(|route| route.end);
    match (how, spelt.parent().zip(spelt.file_name())) {
        (PathUse::Make | PathUse::Remove, Some((parent, name))) => Some(host(parent)?.join(name)),
        _ => host(spelt),
    }
}

fn covering<'a>(needs: &Needs, path: &'a Path) -> Option<&'a Path> {
    path.ancestors().find(|above| needs.contains_key(*above))
}

impl Planner<'_> {
    fn is_too_wide(&self, directory: &Path) -> bool {
        is_too_wide(directory, &self.usual.home)
    }

    fn is_in_system(&self, path: &Path) -> bool {
        self.usual.tree.covering(path).is_some_and(|(_, node)| node.origin == Origin::System)
    }

    /// The system directories hide what only root can read.
    fn is_given(&self, path: &Path) -> bool {
        let is_public = |path: &Path| {
            path.metadata()
                .map_or(true, |file| file.mode() & if file.is_dir() { libc::S_IXOTH } else { libc::S_IROTH } != 0)
        };
        self.is_in_system(path) && (self.caller.uid != 0 || path.ancestors().all(is_public))
    }

    fn note_route(&mut self, spelt: &Path, path: &Path) {
        let mut plain = PathBuf::new();
        for name in spelt {
            if name == ".." {
                plain = plain.canonicalize().unwrap_or(plain);
                self.present.insert(plain.clone());
                plain.pop();
            } else {
                plain.push(name);
            }
        }
        if plain != path && self.usual.tree.resolve(&plain).ok().is_none_or(|end| end != path) {
            self.aliases.insert(plain, path.into());
        }
    }

    fn need(&mut self, how: PathUse, path: &Path) {
        let add = |needs: &mut Needs, why: &str| _ = needs.insert(path.into(), why.into());
        match how {
            PathUse::Make | PathUse::Remove => self.need_entry(path, false),
            _ if !path.exists() => {}
            PathUse::Write if path.is_dir() && self.is_too_wide(path) => {}
            PathUse::Write => add(&mut self.written, "written"),
            PathUse::Connect => add(&mut self.written, "connected to"),
            _ if self.is_given(path) || path == Path::new("/tmp") => {}
            PathUse::List if self.is_too_wide(path) => {
                self.notes.insert(format!("it listed {}, and will find there only what is mounted", show(path)));
                self.present.insert(path.into());
            }
            PathUse::List => add(&mut self.read, "listed"),
            _ if path.is_dir() => _ = self.present.insert(path.into()),
            PathUse::Look => add(&mut self.read, "examined"),
            PathUse::Read => add(&mut self.read, "read"),
            PathUse::Run => add(&mut self.read, "run"),
        }
    }

    /// A name was made or removed, which is a change to its directory.
    fn need_entry(&mut self, path: &Path, is_new: bool) {
        let Some(directory) = path.parent() else { return };
        let remains = path.metadata().is_ok_and(|file| !file.file_type().is_socket());
        let name = show(path);
        if !self.is_too_wide(directory) {
            self.written.insert(directory.into(), "files are made or removed here".into());
        } else if !is_new {
            self.present.insert(directory.into());
            self.notes.insert(format!("it removed or replaced {name}, whose directory holds too much to mount; move that file to a folder of its own"));
        } else if directory == Path::new("/tmp") && remains {
            self.notes.insert(format!(
                "it left {name}, but its /tmp will be private; to keep that, have it written elsewhere"
            ));
        } else if remains && !(path.is_dir() && self.is_too_wide(path)) {
            self.written
                .insert(path.into(), "made by the run, and must exist; its directory holds too much to mount".into());
        } else if self.is_in_system(directory) || directory.parent().is_none() {
            self.notes
                .insert(format!("it made {name}, whose directory will be read-only; have that written elsewhere"));
        } else {
            self.present.insert(directory.into());
        }
    }

    /// Replaces the entries of a directory with the directory, from the deepest up.
    fn fold(&self, mut needs: Needs, verb: &str) -> Needs {
        for least in (2..=FOLD_AT).rev() {
            let mut entries = BTreeMap::<PathBuf, BTreeSet<PathBuf>>::new();
            for (entry, directory) in needs.keys().flat_map(|path| path.ancestors().zip(path.ancestors().skip(1))) {
                entries.entry(directory.into()).or_default().insert(entry.into());
            }
            let mut full: Vec<_> =
                entries.iter().filter(|(path, entries)| entries.len() >= least && !self.is_too_wide(path)).collect();
            full.sort_by_key(|(path, _)| std::cmp::Reverse(path.components().count()));
            for (directory, entries) in full {
                if (least == FOLD_AT || needs.len() > SHORT) && covering(&needs, directory).is_none() {
                    needs.retain(|path, _| !path.starts_with(directory));
                    needs.insert(directory.clone(), format!("{} of its entries were {verb}", entries.len()));
                }
            }
        }
        let is_outermost = |path: &PathBuf| path.parent().and_then(|parent| covering(&needs, parent)).is_none();
        needs.iter().filter(|(path, _)| is_outermost(path)).map(|(path, why)| (path.clone(), why.clone())).collect()
    }

    /// TOML can't hold a name that isn't UTF-8, so the directory above it is mounted.
    fn spellable(&mut self, needs: Needs) -> Needs {
        let lift = |(path, why): (PathBuf, String)| match path.ancestors().find(|above| above.to_str().is_some())? {
            above if above == path => Some((path, why)),
            above if !self.is_too_wide(above) => Some((above.into(), "a name in it isn't UTF-8".into())),
            _ => {
                self.notes.insert(format!(
                    "a manifest can't name {}, which isn't UTF-8; rename it, or use --ro",
                    show(&path)
                ));
                None
            }
        };
        needs.into_iter().filter_map(lift).collect()
    }

    fn finish(mut self) -> Plan {
        let (read, written) = (std::mem::take(&mut self.read), std::mem::take(&mut self.written));
        let (mut read, written) = (self.spellable(read), self.spellable(written));
        let written = self.fold(written, "written");
        read.retain(|path, _| covering(&written, path).is_none());
        let mut shown = self.fold(read, "used");
        shown.extend(written.clone());

        // A mount at its own path brings the links on its way, so it is spelt as the program did.
        let mut spellings: BTreeMap<&Path, &Path> = shown.keys().map(|path| (&**path, &**path)).collect();
        let mut copies = BTreeMap::new();
        for (alias, target) in &self.aliases {
            let (mut alias, mut target) = (alias.as_path(), target.as_path());
            let mount = covering(&shown, target);
            let links = alias.ancestors().filter(|above| above.is_symlink());
            let is_seen = |link: &Path| {
                follow(PathUse::Make, link)
                    .is_some_and(|link| covering(&shown, &link).is_some() || self.is_in_system(&link))
            };
            if mount.is_none() && !(self.is_given(target) && target.exists())
                || links.into_iter().all(is_seen)
                || alias.to_str().is_none()
            {
                continue;
            }
            while Some(target) != mount && !alias.is_symlink() && alias.file_name() == target.file_name() {
                (alias, target) = (alias.parent().unwrap_or(alias), target.parent().unwrap_or(target));
            }
            match *spellings.entry(target).or_insert(target) {
                spelling if spelling == target => _ = spellings.insert(target, alias),
                spelling if spelling != alias => _ = copies.insert(alias, target),
                _ => {}
            }
        }

        let access = |path: &Path| covering(&written, path).map(|_| "rw");
        let why = |path: &Path| shown.get(path).cloned().unwrap_or("reached by a link".into());
        let mut mounts: Vec<_> = (spellings.iter())
            .map(|(path, spelling)| (draft::mount(&[("host", spelling.to_str()), ("access", access(path))]), why(path)))
            .collect();
        mounts.extend(copies.iter().filter(|(_, target)| target.to_str().is_some()).map(|(alias, target)| {
            let keys = [("path", alias.to_str()), ("host", target.to_str()), ("access", access(target))];
            (draft::mount(&keys), "in place of a link".into())
        }));
        let places: Vec<&Path> =
            spellings.iter().flat_map(|(path, spelling)| [*path, *spelling]).chain(copies.keys().copied()).collect();
        mounts.extend(self.stand_ins(&shown, &places).map(|directory| {
            let keys = [("path", directory.to_str()), ("type", Some("tmpfs"))];
            (draft::mount(&keys), "it only had to exist: what is written here is lost".into())
        }));
        let more = self.notes.len().checked_sub(MAX_NOTES + 1).map(|more| format!("and {} more like these", more + 1));
        Plan {
            mounts,
            writable: written.keys().cloned().collect(),
            notes: self.notes.iter().take(MAX_NOTES).cloned().chain(more).collect(),
        }
    }

    /// The directories that must exist, and that no mount at `places` implies.
    fn stand_ins(&self, shown: &Needs, places: &[&Path]) -> impl Iterator<Item = &PathBuf> {
        let is_lacking = |directory: &&PathBuf| {
            let is_searched = self.usual.search_path().any(|searched| searched == **directory);
            directory.to_str().is_some()
                && directory.is_dir()
                && covering(shown, directory).is_none()
                && !self.usual.tree.has(directory)
                && !places.iter().any(|place| place.starts_with(directory))
                && (!is_searched || self.caller.directory.as_ref() == Some(directory))
        };
        let lacking: Vec<_> = self.present.iter().filter(is_lacking).collect();
        let next = lacking.iter().skip(1).map(Some).chain([None]);
        let innermost =
            lacking.iter().zip(next).filter(|(directory, next)| next.is_none_or(|next| !next.starts_with(directory)));
        innermost.map(|(directory, _)| *directory).collect::<Vec<_>>().into_iter()
    }
}
