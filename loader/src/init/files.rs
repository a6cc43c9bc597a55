//! The mounts that a run needs.

use crate::caller::Caller;
use crate::error::Result;
use crate::manifest::Manifest;
use crate::manifest::draft::{self, Item};
use crate::paths::directories_above;
use crate::places::{Places, is_incidental, is_secret};
use crate::policy::{Node, Origin, Policy, Request, Tree};
use crate::text::{quote, show, some_of};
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
    /// Where it may lose data, or read keys.
    pub warnings: Vec<String>,
}

struct Planner<'a> {
    /// What an empty manifest gives.
    usual: Policy,
    caller: &'a Caller,
    places: Places,
    /// The names that the run made.
    made: &'a BTreeSet<PathBuf>,
    read: Needs,
    written: Needs,
    /// Directories that must exist, and may be empty.
    present: BTreeSet<PathBuf>,
    /// Each spelling with a link in it, and where it leads.
    aliases: BTreeMap<PathBuf, PathBuf>,
    /// The names that came or went in each directory that can't be mounted, but for new folders.
    unsettled: BTreeMap<PathBuf, BTreeSet<PathBuf>>,
    notes: BTreeSet<String>,
    warnings: BTreeSet<String>,
}

pub fn plan(used: &BTreeSet<(PathUse, PathBuf)>, sockets: &[PathBuf], caller: &Caller) -> Result<Plan> {
    let usual = Policy::compile(Request { manifest: Some(Manifest::default()), ..Request::default() }, caller)?;
    let made = used.iter().filter(|(how, _)| *how == PathUse::Make);
    let made: BTreeSet<_> = made.filter_map(|(how, path)| follow(*how, path)).collect();
    let (read, written, aliases, unsettled, notes, warnings) = Default::default();
    let (places, present) = (Places::new(&usual.home), caller.directory.iter().cloned().collect());
    let mut planner =
        Planner { usual, caller, places, made: &made, read, written, present, aliases, unsettled, notes, warnings };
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
        self.places.is_too_wide(directory)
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
            PathUse::Write if self.is_too_wide(path) => {}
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
        if !self.is_too_wide(directory) {
            self.written.insert(directory.into(), "files are made or removed here".into());
            return;
        }
        // The mount of a link would be one of whatever it leads to.
        let kind = path.symlink_metadata().map(|file| file.file_type()).ok();
        let (remains, name) = (kind.is_some_and(|kind| !kind.is_socket() && !kind.is_symlink()), show(path));
        if !kind.is_some_and(|kind| kind.is_dir() || kind.is_socket()) {
            self.unsettled.entry(directory.into()).or_default().insert(path.into());
        }
        if is_new && path.is_symlink() {
            self.notes.insert(format!("it made the link {name}, which isn't mounted; a later run must make it again"));
        }
        if !is_new {
            self.present.insert(directory.into());
            self.warnings.insert(format!("it removed or replaced {name}, whose directory holds too much to mount, so in later runs that fails or is lost; move that file to a folder of its own"));
        } else if directory == Path::new("/tmp") && remains {
            self.notes.insert(format!(
                "it left {name}, but its /tmp will be private; to keep that, have it written elsewhere"
            ));
        } else if remains && !self.is_too_wide(path) {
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
            for (directory, entries) in directories_above(needs.keys()) {
                let is_due = entries >= least && (least == FOLD_AT || needs.len() > SHORT);
                if is_due && covering(&needs, &directory).is_none() && !self.is_too_wide(&directory) {
                    needs.retain(|path, _| !path.starts_with(&directory));
                    needs.insert(directory, format!("{entries} of its entries were {verb}"));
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

    /// The last check of what a mount would show. The program wrote the reports, and has changed files since.
    fn may_mount(&mut self, path: &Path) -> bool {
        let problem = match path.canonicalize() {
            Err(_) => return false,
            Ok(source) if source != path => "is a link",
            Ok(_) if self.is_too_wide(path) => "holds too much",
            Ok(_) => return true,
        };
        self.notes.insert(format!("{} {problem}, so it isn't mounted", show(path)));
        false
    }

    /// A file that is mounted alone can't be replaced, and its journal would be written where nothing lasts.
    fn warn_of_lone_files(&mut self, written: &Needs) {
        for (directory, names) in &self.unsettled {
            let is_lone = |file: &&PathBuf| {
                file.parent() == Some(directory) && file.is_file() && names.iter().any(|name| name != *file)
            };
            let files: Vec<_> = written.keys().filter(is_lone).collect();
            let Some(first) = files.first() else { continue };
            let others: Vec<_> = names.iter().filter(|name| name != first).collect();
            self.warnings.insert(format!(
                "later runs can lose data in {}: {} holds too much to mount, but the run also made, removed or renamed {} \
                 there. A journal beside such a file is lost, and renaming onto it fails. Move the data to a folder of its \
                 own, and run init again",
                some_of(&files),
                show(directory),
                some_of(&others)
            ));
        }
    }

    /// The guest's and the host's path of a further mount in place of each link that the guest won't have.
    fn copies(&mut self, shown: &Needs, written: &Needs) -> BTreeMap<PathBuf, PathBuf> {
        let (mut tree, mut copies) = (self.usual.tree.clone(), BTreeMap::new());
        let node = |host: &Path| Node::host(host.into(), false, false, Origin::Default);
        shown.keys().for_each(|path| tree.insert(path, node(path)));
        for (alias, target) in std::mem::take(&mut self.aliases) {
            let Ok(alias) = tree.resolve(&alias) else { continue };
            let (mut alias, mut target) = (alias.as_path(), target.as_path());
            let mount = covering(shown, target);
            let is_runs_own = |link: &Path| {
                link.is_symlink() && follow(PathUse::Make, link).is_some_and(|link| self.made.contains(&link))
            };
            if alias == target || mount.is_none() && !self.is_given(target) || alias.ancestors().any(is_runs_own) {
                continue;
            }
            while Some(target) != mount
                && !alias.is_symlink()
                && alias.file_name() == target.file_name()
                && let Some(above) = alias.parent().zip(target.parent()).filter(|(_, above)| !self.is_too_wide(above))
            {
                (alias, target) = above;
            }
            if target.parent().is_some_and(|parent| covering(written, parent).is_some()) {
                self.notes.insert(format!(
                    "the link {} is left out, as the program could swap its target for another link; have it use {}",
                    show(alias),
                    show(target)
                ));
            } else if alias.to_str().and(target.to_str()).is_some() && self.may_mount(target) {
                tree.insert(alias, node(target));
                copies.insert(alias.into(), target.into());
            }
        }
        copies
    }

    fn finish(mut self) -> Plan {
        let [mut read, written] = [std::mem::take(&mut self.read), std::mem::take(&mut self.written)].map(|needs| {
            let mut needs = self.spellable(needs);
            needs.retain(|path, _| self.may_mount(path));
            needs
        });
        let written = self.fold(written, "written");
        read.retain(|path, _| covering(&written, path).is_none());
        let mut shown = self.fold(read, "used");
        shown.extend(written.clone());
        self.warn_of_lone_files(&written);
        let keys: Vec<_> = shown.keys().filter(|path| is_secret(path)).collect();
        if !keys.is_empty() {
            self.warnings.insert(format!("it is given {}, from a folder of keys", some_of(&keys)));
        }

        let copies = self.copies(&shown, &written);
        let mount = |path: Option<&Path>, host: &Path| {
            let access = covering(&written, host).map(|_| "rw");
            draft::mount(&[("path", path.and_then(Path::to_str)), ("host", host.to_str()), ("access", access)])
        };
        let mut mounts: Vec<_> = shown.iter().map(|(host, why)| (mount(None, host), why.clone())).collect();
        mounts.extend(copies.iter().map(|(alias, host)| (mount(Some(alias), host), "in place of a link".into())));
        let places: Vec<&Path> = shown.keys().chain(copies.keys()).map(PathBuf::as_path).collect();
        mounts.extend(self.stand_ins(&shown, &places).map(|directory| {
            let keys = [("path", directory.to_str()), ("type", Some("tmpfs"))];
            (draft::mount(&keys), "it only had to exist: what is written here is lost".into())
        }));
        let few = |all: &BTreeSet<String>| {
            let more = all.len().checked_sub(MAX_NOTES + 1).map(|more| format!("and {} more like these", more + 1));
            all.iter().take(MAX_NOTES).cloned().chain(more).collect()
        };
        Plan { mounts, writable: written.into_keys().collect(), notes: few(&self.notes), warnings: few(&self.warnings) }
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
