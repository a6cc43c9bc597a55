//! What a guest sees without asking.

use super::{Node, Origin, Tree};
use crate::caller::Caller;
use pal_abi::launch::MountKind;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const SYSTEM_DIRECTORIES: [&str; 8] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/opt"];

/// Files that a host often keeps elsewhere, such as in /run, behind a link.
const LINKED_FILES: [&str; 3] = ["/etc/resolv.conf", "/etc/hosts", "/etc/localtime"];

/// All that there is of /etc where root's files can't be hidden. A last `*` stands for any ending.
#[rustfmt::skip]
const PUBLIC_ETC: &[&str] = &[
    "alternatives", "bash.bashrc", "debian_version", "fonts", "gai.conf", "group", "host.conf", "hostname", "hosts",
    "inputrc", "java-*", "ld-musl-*", "ld.so.*", "locale.alias", "localtime", "lsb-release", "magic", "mime.types",
    "mtab", "networks", "nsswitch.conf", "os-release", "passwd", "perl", "profile", "protocols", "python3*", "R",
    "resolv.conf", "rpc", "services", "shells", "ssl/certs", "ssl/openssl.cnf", "terminfo", "timezone",
];

/// The guest's home, where the caller's can't serve.
const SPARE_HOME: &str = "/home/user";

/// The file systems that every guest has.
pub fn add_own(tree: &mut Tree) {
    let shared = MountKind::Private { permissions: 0o1777 };
    let own = [
        ("/proc", MountKind::Proc),
        ("/sys", MountKind::Sys),
        ("/dev", MountKind::Dev),
        ("/dev/shm", shared.clone()),
        ("/tmp", shared),
    ];
    for (path, kind) in own {
        tree.insert(path, Node::new(kind, Origin::Default));
    }
}

/// The read-only system directories. With `whole_etc` unset, /etc has only its public files.
pub fn add_system(tree: &mut Tree, whole_etc: bool) {
    for path in SYSTEM_DIRECTORIES {
        add_as_on_host(tree, path.into(), true);
    }
    if whole_etc {
        add_as_on_host(tree, "/etc".into(), false);
    } else {
        for path in public_etc() {
            add_as_on_host(tree, path, false);
        }
    }
    for path in LINKED_FILES.map(Path::new) {
        if let Ok(route) = tree.route(path)
            && tree.is_vacant(&route.end)
            && route.end.metadata().is_ok_and(|metadata| metadata.is_file() && is_public(&metadata))
        {
            let file = tree.pave(route);
            tree.insert(file.clone(), Node::host(file, false, false, Origin::System));
        }
    }
}

/// The host's side of each system directory.
pub fn system_directories() -> Vec<PathBuf> {
    let mut tree = Tree::default();
    add_system(&mut tree, true);
    tree.iter().filter_map(|(_, node)| Some(node.source.clone()?.path)).filter(|path| path.is_dir()).collect()
}

fn add_as_on_host(tree: &mut Tree, path: PathBuf, cached: bool) {
    let Ok(metadata) = path.symlink_metadata() else { return };
    if !metadata.is_symlink() {
        if is_public(&metadata) {
            tree.insert(path.clone(), Node::host(path, false, cached, Origin::System));
        }
    } else if let Ok(text) = path.read_link() {
        tree.insert(&path, Node::link(&text));
        // /opt, for one, may lead to another disk.
        if cached
            && let Ok(route) = tree.route(&path)
            && tree.is_vacant(&route.end)
            && route.end.is_dir()
        {
            let directory = tree.pave(route);
            add_as_on_host(tree, directory, cached);
        }
    }
}

fn is_public(metadata: &fs::Metadata) -> bool {
    metadata.mode() & libc::S_IROTH != 0
}

fn public_etc() -> Vec<PathBuf> {
    let etc = Path::new("/etc");
    let mut paths: Vec<_> = PUBLIC_ETC.iter().filter(|name| !name.ends_with('*')).map(|name| etc.join(name)).collect();
    for entry in fs::read_dir(etc).into_iter().flatten().flatten() {
        let mut prefixes = PUBLIC_ETC.iter().filter_map(|name| name.strip_suffix('*'));
        if prefixes.any(|prefix| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes())) {
            paths.push(entry.path());
        }
    }
    paths
}

/// Adds a private home directory, and gives its path: the caller's, unless that would hide the system.
pub fn add_home(tree: &mut Tree, caller: &Caller) -> PathBuf {
    let can_serve = |home: &PathBuf| match tree.covering(home) {
        Some((_, node)) if node.is_private() => true,
        // Service accounts have homes such as /dev/null and /usr/sbin.
        Some((root, node)) => !node.is_synthetic() && home != root && home.parent() != Some(Path::new("/usr")),
        None => !tree.leads_to_mount(home),
    };
    let home = caller.home.as_ref().and_then(|home| tree.resolve(home).ok()).filter(can_serve);
    let home = home.unwrap_or_else(|| SPARE_HOME.into());
    if tree.get(&home).is_none() {
        tree.insert(&home, Node::new(MountKind::Private { permissions: 0o700 }, Origin::Default));
    }
    home
}

/// Shows the caller's directory read-only, unless the policy has already decided about it.
pub fn add_current_directory(tree: &mut Tree, caller: &Caller) {
    let Some(directory) = caller.directory.as_ref() else { return };
    let is_undecided = match tree.covering(directory) {
        Some((root, _)) if root == directory => false,
        // A project under /usr or /opt is the caller's, and may change during the run.
        Some((_, node)) => {
            node.origin == Origin::Default && node.is_private()
                || node.origin == Origin::System && matches!(node.kind, MountKind::Host { cached: true, .. })
        }
        None => directory.parent().is_some(),
    };
    let is_in_etc = directory.starts_with("/etc");
    if is_undecided && !is_in_etc && caller.home.as_ref() != Some(directory) {
        tree.clear_system(directory);
        tree.insert(directory, Node::host(directory.clone(), false, false, Origin::Default));
    }
}
