//! Between a policy and a signed manifest, in both directions. docs/sgx.md is the reference.

pub mod draft;
pub mod hardware;
pub mod launch;
mod secrets;

use crate::error::Error;
use std::path::{Component, Path, PathBuf};

impl From<sgx_signing::Error> for Error {
    fn from(error: sgx_signing::Error) -> Self {
        Self(error.0)
    }
}

/// Rewrites a path that starts at the canonical folder `from`, so that it starts at `to`. An absolute one stays.
pub fn rebase(path: &Path, from: &Path, to: &Path) -> PathBuf {
    if path.is_absolute() {
        return path.into();
    }
    // Only the `..`s in front can be worked out here, as a later one may follow a link.
    let mut names = path.components().filter(|name| *name != Component::CurDir).peekable();
    let mut target = from.to_owned();
    while names.next_if_eq(&Component::ParentDir).is_some() {
        target.pop();
    }
    target.extend(names);
    let shared = target.components().zip(to.components()).take_while(|(a, b)| a == b).count();
    let up = to.components().skip(shared).map(|_| Component::ParentDir);
    Some(up.chain(target.components().skip(shared)).collect::<PathBuf>())
        .filter(|path| !path.as_os_str().is_empty())
        .unwrap_or_else(|| ".".into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_is_rebased_to_another_folder() {
        for (path, to, expected) in [
            ("./data/", "/a/b", "data"),
            (".", "/a/b", "."),
            ("data", "/a/b/out", "../data"),
            ("../c/link/../d", "/a", "c/link/../d"),
            ("../../../x", "/y", "../x"),
            ("/srv", "/y", "/srv"),
        ] {
            assert_eq!(super::rebase(path.as_ref(), "/a/b".as_ref(), to.as_ref()).to_str(), Some(expected));
        }
    }
}
