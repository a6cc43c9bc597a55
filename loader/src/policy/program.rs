//! Finds the program, and shows it to the guest if no mount does.

use super::{Node, Origin, Tree};
use std::path::{Path, PathBuf};

/// Gives the path for the guest to execute. A bare name is left for the libOS to look up on `PATH`.
///
/// A relative `program` starts at `guest_directory` if that was chosen, and else, or failing that, at `host_directory`.
pub fn locate(tree: &mut Tree, program: &Path, guest_directory: Option<&Path>, host_directory: &Path) -> PathBuf {
    let is_bare_name = !program.as_os_str().as_encoded_bytes().contains(&b'/');
    if is_bare_name || guest_directory.is_some_and(|directory| tree.has(&directory.join(program))) {
        return program.to_owned();
    }
    let absolute = host_directory.join(program);
    if let Ok(route) = tree.route(&absolute) {
        if tree.is_vacant(&route.end) && route.end.is_file() {
            let file = tree.pave(route);
            tree.insert(file.clone(), Node::host(file, false, false, Origin::Default));
        } else if tree.has(&route.end) {
            tree.pave(route);
        }
    }
    if tree.has(&absolute) { without_detours(tree, &absolute) } else { program.to_owned() }
}

/// `path`, less any `..`, since the directories that those climb out of may be hidden. The last name stays: a program
/// can depend on the link that it was run by.
fn without_detours(tree: &Tree, path: &Path) -> PathBuf {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) if parent.iter().any(|name| name == "..") => {
            tree.resolve(parent).map_or_else(|_| path.to_owned(), |parent| parent.join(name))
        }
        _ => path.to_owned(),
    }
}

/// `typed` if it leads from the guest's first directory to `located` as it stands, since a script sees that spelling.
pub fn spelling(tree: &Tree, typed: &Path, located: PathBuf, first_directory: &Path) -> PathBuf {
    let from_directory = first_directory.join(typed);
    if without_detours(tree, &from_directory) == located && from_directory.ancestors().all(|step| tree.has(step)) {
        typed.to_owned()
    } else {
        located
    }
}
