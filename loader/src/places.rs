//! What `graphene init` and `import` know of the usual places on a host.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

/// Directories that hold the files of many programs.
#[rustfmt::skip]
const SHARED: &[&str] = &[
    "/boot", "/etc", "/home", "/media", "/mnt", "/opt", "/root", "/run", "/run/lock", "/run/user", "/srv", "/tmp", "/usr",
    "/usr/bin", "/usr/lib", "/usr/local", "/usr/local/bin", "/usr/local/lib", "/usr/local/share", "/usr/sbin",
    "/usr/share", "/var", "/var/cache", "/var/lib", "/var/log", "/var/spool", "/var/tmp",
];
/// Each directory in these is all that one user has.
const USERS: &[&str] = &["/home", "/run/user"];
const SHARED_AT_HOME: &[&str] = &[".cache", ".config", ".local", ".local/share", ".local/state"];
const SECRET: &[&str] = &[".aws", ".azure", ".docker", ".gnupg", ".kube", ".password-store", ".ssh"];
/// How far beneath a directory keys are looked for, and among how many entries.
const SEARCH_DEPTH: usize = 4;
const SEARCH_ENTRIES: usize = 10_000;

/// Tells which directories are not to be mounted whole.
pub struct Places {
    home: PathBuf,
    /// Whether keys were found, for each directory that has been searched.
    searched: RefCell<BTreeMap<PathBuf, bool>>,
}

impl Places {
    pub fn new(home: &Path) -> Self {
        Self { home: home.canonicalize().unwrap_or(home.into()), searched: RefCell::default() }
    }

    /// Whether a canonical path is a directory whose mount would give away far more than any one program needs.
    pub fn is_too_wide(&self, path: &Path) -> bool {
        let is_among = |path: &Path, list: &[&str]| list.iter().any(|place| path == Path::new(place));
        self.home.starts_with(path)
            || is_among(path, SHARED)
            || path.strip_prefix(&self.home).is_ok_and(|rest| is_among(rest, SHARED_AT_HOME))
            || path.is_dir()
                && (path.parent().is_some_and(|parent| is_among(parent, USERS))
                    || is_secret(path)
                    || *self.searched.borrow_mut().entry(path.into()).or_insert_with(|| holds_keys(path)))
    }
}

/// Whether `path` is at or beneath a folder of keys.
pub fn is_secret(path: &Path) -> bool {
    path.iter().any(|name| SECRET.iter().any(|secret| name == *secret))
}

/// Searches the upper levels first, and follows no link.
fn holds_keys(top: &Path) -> bool {
    let (mut queue, mut budget) = (VecDeque::from([(top.to_owned(), 1)]), SEARCH_ENTRIES);
    while let Some((directory, depth)) = queue.pop_front() {
        if SECRET.iter().any(|name| directory.join(name).exists()) {
            return true;
        }
        for entry in
            directory.read_dir().into_iter().flatten().flatten().take(if depth < SEARCH_DEPTH { budget } else { 0 })
        {
            budget -= 1;
            queue.extend(entry.file_type().is_ok_and(|kind| kind.is_dir()).then(|| (entry.path(), depth + 1)));
        }
    }
    false
}

/// Whether programs use `path` where they can, and do as well without.
pub fn is_incidental(path: &Path, home: &Path) -> bool {
    let is_history = |rest: &Path| rest.to_str().is_some_and(|name| name.starts_with('.') && name.contains("_history"));
    ["/proc", "/sys", "/dev", "/run/nscd", "/run/systemd", "/var/cache/fontconfig"]
        .iter()
        .any(|place| path.starts_with(place))
        || path.iter().any(|name| name == "__pycache__")
        || path.strip_prefix(home).is_ok_and(is_history)
        || path.as_os_str().as_encoded_bytes().starts_with(b"/tmp/hsperfdata_")
}
