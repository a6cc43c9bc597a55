//! The patched glibc, whose system calls are direct calls to the libOS. docs/glibc.md is its guide.

pub mod build;
mod store;
mod version;

pub use store::Installed;

use crate::caller::Caller;
use crate::error::{Error, Result, fail, reason};
use crate::policy::{Node, Origin, Tree};
use crate::text::show;
use std::path::{Path, PathBuf};
use version::Release;

const LOADER: &str = "ld-linux-x86-64.so.2";
const LIBRARY: &str = "libc.so.6";

/// Which C library dynamic programs run on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Libc {
    /// Their own.
    #[default]
    Stock,
    Patched,
}

impl Libc {
    pub const NAMES: [&str; 2] = ["stock", "patched"];

    /// `name` is one of [`Self::NAMES`].
    pub fn named(name: &str) -> Self {
        if name == "patched" { Self::Patched } else { Self::Stock }
    }
}

/// Mounts the patched loader and library over the guest's own. `program` is the host's path of the first program.
///
/// The rest of glibc stays the guest's, and shares private interfaces with these two. So the releases must be equal.
pub fn mount(tree: &mut Tree, program: Option<&Path>, caller: &Caller) -> Result<()> {
    let Some(installed) = Installed::find(caller) else {
        fail!(
            "the patched glibc isn't installed for this Graphene; run `graphene libc build`, or use --libc stock, \
             which in a manifest is `libc = \"stock\"`"
        );
    };
    // A guest with no glibc has only static or musl programs.
    let Some((loader, own_loader)) = guest_file(tree, &Path::new("/lib64").join(LOADER)) else { return Ok(()) };
    let Some((library, _)) = guest_file(tree, &Path::new("/lib/x86_64-linux-gnu").join(LIBRARY)) else {
        fail!("the patched glibc replaces /lib/x86_64-linux-gnu/{LIBRARY}, which the guest lacks; use --libc stock");
    };
    let Some(ours) = release_of(&installed.file(LOADER))? else {
        fail!("the patched glibc is damaged; remove {}, and run `graphene libc build`", show(&installed.directory));
    };
    if let Some(program) = program
        && let Some(needed) = Release::needed_by(program).filter(|needed| *needed > ours)
    {
        fail!(
            "the patched glibc is {ours}, older than the GLIBC_{needed} that {} needs; {}",
            show(program),
            fix(needed)
        );
    }
    match release_of(&own_loader)? {
        Some(own) if own == ours => {}
        Some(own) => {
            let age = if ours < own { "older" } else { "newer" };
            fail!("the patched glibc is {ours}, {age} than the guest's glibc {own}; {}", fix(own));
        }
        None => fail!("the patched glibc is {ours}, and the guest's is of an unknown release; use --libc stock"),
    }
    for (path, name) in [(loader, LOADER), (library, LIBRARY)] {
        tree.insert(path, Node::host(installed.file(name), false, true, Origin::Default));
    }
    Ok(())
}

/// The caller's own copy of a file of the patched glibc, which `path` names in somebody's cache.
pub fn own_copy(path: &Path, caller: &Caller) -> Option<PathBuf> {
    let name = [LOADER, LIBRARY].into_iter().find(|name| path.ends_with(name))?;
    path.ancestors().find(|above| above.ends_with("graphene/glibc"))?;
    Some(Installed::find(caller)?.file(name))
}

fn fix(release: Release) -> String {
    format!("install glibc-source {release} and run `graphene libc build`, or use --libc stock")
}

/// A file's canonical path in the guest, and its path on the host.
fn guest_file(tree: &Tree, path: &Path) -> Option<(PathBuf, PathBuf)> {
    let path = tree.resolve(path).ok()?;
    let host = tree.host_path(&path).filter(|host| host.is_file())?;
    Some((path, host))
}

fn release_of(loader: &Path) -> Result<Option<Release>> {
    Release::of_loader(loader).map_err(|error| Error(format!("can't read {}: {}", show(loader), reason(&error))))
}
