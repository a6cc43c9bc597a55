//! Remembers the last things that the policy refused, and says which flag allows each.

use crate::paths::{self, PATH_MAX};
use crate::policy::Policy;
use crate::text::{quote, show};
use pal_abi::launch::Denial;
use std::collections::VecDeque;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

const MAX_KEPT: usize = 128;
const MAX_SHOWN: usize = 5;

/// Places where C libraries and runtimes look for things that they can do without.
const ROUTINE: [&str; 7] =
    ["/run/nscd", "/run/systemd", "/run/user", "/var/cache", "/var/lib/sss", "/var/run/nscd", "/var/run/utmp"];
/// The same, in the home directory.
#[rustfmt::skip]
const ROUTINE_AT_HOME: [&str; 12] = [
    ".bash_history", ".bash_profile", ".bashrc", ".cache", ".config", ".inputrc", ".local", ".profile",
    ".python_history", ".sqlite_history", ".sqliterc", ".terminfo",
];
/// Java's files in /tmp start so. It makes its own.
const ROUTINE_IN_TMP: [&str; 2] = ["/tmp/.java_pid", "/tmp/hsperfdata_"];

/// Distinct denials, oldest first. Failed lookups are many, so they can't push refused writes out.
#[derive(Default)]
pub struct Denials {
    lookups: VecDeque<(Denial, PathBuf)>,
    writes: VecDeque<(Denial, PathBuf)>,
}

impl Denials {
    pub fn record(&mut self, denial: Denial, path: &[u8]) {
        if !path.starts_with(b"/") || path.len() >= PATH_MAX || path.contains(&0) {
            return;
        }
        let entry = (denial, paths::from_bytes(path).to_owned());
        let queue = if denial == Denial::Hidden { &mut self.lookups } else { &mut self.writes };
        queue.retain(|earlier| earlier.1.as_os_str() != entry.1.as_os_str());
        if queue.len() == MAX_KEPT {
            queue.pop_front();
        }
        queue.push_back(entry);
    }

    /// The last few that a flag would change, with the likeliest cause of a failure last.
    pub fn explain(&self, policy: &Policy) -> Vec<String> {
        let was_written = |path: &PathBuf| self.writes.iter().any(|(_, written)| written == path);
        // Git gives up at the edge of a mount, and never asks for the repository. Its settings show that it ran.
        let git_settings = policy.home.join(".gitconfig");
        let has_git_run = self.lookups.iter().any(|(_, path)| *path == git_settings);
        let repository = has_git_run.then(|| hidden_repository(policy)).flatten().map(|path| (Denial::Hidden, path));
        let is_beside_the_point = |path: &PathBuf| was_written(path) || repository.is_some() && *path == git_settings;
        let lookups = self.lookups.iter().filter(|(_, path)| !is_beside_the_point(path));
        let latest_first = lookups.chain(&repository).chain(&self.writes).rev();
        let mut lines: Vec<_> =
            latest_first.filter_map(|(denial, path)| explain(*denial, path, policy)).take(MAX_SHOWN).collect();
        lines.reverse();
        lines
    }
}

/// The host's `.git` for the first directory, if the guest lacks it. One for the whole home directory doesn't count.
fn hidden_repository(policy: &Policy) -> Option<PathBuf> {
    let folders = policy.directory.ancestors().take_while(|folder| !policy.home.starts_with(folder));
    let nearest = folders.map(|folder| folder.join(".git")).find(|path| path.exists() || policy.tree.has(path))?;
    policy.tree.is_vacant(&nearest).then_some(nearest)
}

/// What to show for the sake of `path`. Some files are of no use without the project that they mark.
fn whole_of<'a>(path: &'a Path, policy: &Policy) -> &'a Path {
    let is_marker = path.ends_with(".git") || path.ends_with("pyvenv.cfg");
    path.parent().filter(|folder| is_marker && !policy.home.starts_with(folder)).unwrap_or(path)
}

fn explain(denial: Denial, path: &Path, policy: &Policy) -> Option<String> {
    let tree = &policy.tree;
    let path = &tree.resolve(path).ok()?;
    let (action, why, flag) = match denial {
        Denial::Hidden if !tree.is_vacant(path) || is_routine(path, policy) || !path.exists() => return None,
        Denial::Hidden => ("read", "not in the sandbox", format!("--ro {}", quote(whole_of(path, policy)))),
        // Python does without its bytecode cache.
        Denial::ReadOnly if path.iter().any(|name| name == "__pycache__") => return None,
        Denial::ReadOnly
            if tree
                .covering(path)
                .is_some_and(|(_, node)| node.device.is_some() || node.vault.is_some() || node.shows_image) =>
        {
            ("write", "read-only", r#"access = "rw" in its mount"#.into())
        }
        Denial::ReadOnly if !tree.is_vacant(path) => ("write", "read-only", unlock(path, policy)?),
        Denial::ReadOnly | Denial::HiddenWrite => ("write", "not in the sandbox", provide(path)),
    };
    Some(format!("denied: {action} {} ({why}); allow with {flag}", show(path)))
}

/// What to say of a request that was refused on the device at `path`, if the policy is why.
pub fn ioctl(path: &[u8], request: u32, policy: &Policy) -> Option<String> {
    let path = paths::from_bytes(path);
    let node = policy
        .tree
        .get(path)
        .filter(|node| node.device.as_ref().is_some_and(|rule| !rule.ioctls.contains(&request)))?;
    let why = match pal_abi::Ioctl::of(request) {
        Some(_) => format!("(not listed); add it to `ioctls` at {}", node.origin),
        None => "(it may carry a pointer or a descriptor, and can't be relayed)".into(),
    };
    Some(format!("denied: ioctl {request:#x} on {} {why}", show(path)))
}

fn is_routine(path: &Path, policy: &Policy) -> bool {
    ROUTINE.iter().any(|place| path.starts_with(place))
        || ROUTINE_AT_HOME.iter().any(|place| path.starts_with(policy.home.join(place)))
        || ROUTINE_IN_TMP.iter().any(|start| path.as_os_str().as_encoded_bytes().starts_with(start.as_bytes()))
        || policy.search_path().any(|directory| path == directory || path.parent() == Some(&directory))
}

/// The flag that makes `path` writable in its read-only mount. Most changes are changes to the directory.
fn unlock(path: &Path, policy: &Policy) -> Option<String> {
    let (root, _) = policy.tree.covering(path)?;
    let is_directory = |guest: &&Path| policy.tree.host_path(guest).is_some_and(|host| host.is_dir());
    let above = path.ancestors().skip(1).take_while(|above| above.starts_with(root));
    let guest = above.into_iter().find(is_directory).unwrap_or(root);
    let host = policy.tree.host_path(guest)?;
    let mount = if host == guest { host.into() } else { [host.as_os_str(), guest.as_os_str()].join(OsStr::new(":")) };
    Some(format!("--rw {}", quote(mount)))
}

/// The flag that gives the guest somewhere to write `path`. It never offers the host's root.
fn provide(path: &Path) -> String {
    let directory = path.parent().filter(|parent| parent.parent().is_some()).unwrap_or(path);
    if directory.parent().is_some() && directory.exists() {
        format!("--rw {}", quote(directory))
    } else {
        format!("--rw HOST_PATH:{}", quote(directory))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::caller::Caller;
    use crate::policy::{Grant, Origin, Request, Shown};

    fn lines(host: &Path, reports: &[(Denial, String)]) -> Vec<String> {
        let shown = Shown::Host { path: host.into(), writable: false, cached: false };
        let mounts = vec![Grant {
            guest: Some("/data".into()),
            shown,
            origin: Origin::Flag(String::new()),
            signing: Default::default(),
        }];
        let policy = Policy::compile(Request { mounts, ..Request::default() }, &Caller::default()).unwrap();
        let mut denials = Denials::default();
        for (denial, path) in reports {
            denials.record(*denial, path.as_bytes());
        }
        assert!(denials.lookups.len() <= MAX_KEPT);
        denials.explain(&policy)
    }

    #[test]
    fn each_denial_comes_with_its_flag() {
        let folder = tempfile::tempdir().unwrap();
        let host = folder.path().canonicalize().unwrap();
        let name = host.display();
        std::fs::write(host.join("a b"), "").unwrap();
        let reports = [
            (Denial::ReadOnly, "/data/new/\x1b".into()),
            (Denial::HiddenWrite, format!("{name}/out")),
            (Denial::HiddenWrite, "/top".into()),
            (Denial::Hidden, format!("{name}/a b")),
        ];
        let expected = [
            format!("denied: read {name}/a b (not in the sandbox); allow with --ro '{name}/a b'"),
            format!(r"denied: write /data/new/\x1b (read-only); allow with --rw {name}:/data"),
            format!("denied: write {name}/out (not in the sandbox); allow with --rw {name}"),
            "denied: write /top (not in the sandbox); allow with --rw HOST_PATH:/top".into(),
        ];
        assert_eq!(lines(&host, &reports), expected);
    }

    #[test]
    fn noise_is_dropped_and_hides_no_write() {
        let mut reports = vec![(Denial::ReadOnly, "/data/out".to_owned()); 3];
        reports.extend((0..1000).map(|n| (Denial::Hidden, format!("/absent/{n}"))));
        reports.extend(["/var/cache", "relative", "/usr/bin"].map(|path| (Denial::Hidden, path.into())));
        let javas = tempfile::Builder::new().prefix("hsperfdata_").tempdir_in("/tmp").unwrap();
        reports.push((Denial::Hidden, javas.path().display().to_string()));
        reports.push((Denial::ReadOnly, "/data/__pycache__/a.pyc".into()));
        let expected = "denied: write /data/out (read-only); allow with --rw /usr/share:/data";
        assert_eq!(lines(Path::new("/usr/share"), &reports), [expected]);
    }

    #[test]
    fn only_the_last_few_are_shown() {
        let reports: Vec<_> = (0..50).map(|n| (Denial::ReadOnly, format!("/data/{n}"))).collect();
        let lines = lines(Path::new("/usr/share"), &reports);
        assert!(lines.len() == MAX_SHOWN && lines[MAX_SHOWN - 1].contains("/data/49 "), "{lines:?}");
    }
}
