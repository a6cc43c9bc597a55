//! Private mounts on a host without namespaces: directories in the host's temporary one.

use crate::error::Context;
use crate::view::{self, Roots};
use crate::{Error, Plan};
use pal_abi::launch::MountKind;
use rustix::fs::{self, AtFlags, CWD, Dir, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use std::ffi::{CString, OsStr};
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Instant;

/// How the name of every sandbox's [`Scratch`] starts.
const PREFIX: &str = "graphene-private-";

/// Whether `name` is that of a [`Scratch`], this sandbox's or another's.
pub fn is_scratch(name: &OsStr) -> bool {
    name.as_encoded_bytes().strip_prefix(PREFIX.as_bytes()).is_some_and(|number| number.len() == 16)
}

/// A directory that only the caller can enter, with one inside for each private mount.
pub struct Scratch {
    pub path: PathBuf,
}

impl Scratch {
    pub fn create() -> std::result::Result<Self, Error> {
        // The copies of a launcher all have its random keys.
        let name = format!("{PREFIX}{:016x}", RandomState::new().hash_one((std::process::id(), Instant::now())));
        let create = |parent: &Path| {
            let path = parent.canonicalize().ok()?.join(&name);
            fs::mkdir(&path, Mode::RWXU).ok().map(|()| Self { path })
        };
        create(&std::env::temp_dir()).or_else(|| create("/dev/shm".as_ref())).ok_or_else(|| {
            Error(
                "without namespaces the guest's /tmp needs a directory on the host; set TMPDIR to a writable one"
                    .into(),
            )
        })
    }

    /// Where the host keeps the mount with this index, if anywhere.
    pub fn host_path(&self, plan: &Plan, index: usize) -> Option<PathBuf> {
        match plan.config.mounts[index].kind {
            MountKind::Private { .. } => Some(self.path.join(index.to_string())),
            _ => plan.sources[index].as_ref().map(|source| source.path.clone()),
        }
    }

    /// Opens every mount where the host has it.
    pub fn open_roots(&self, plan: &Plan) -> std::result::Result<Roots, Error> {
        let mut roots: Vec<Option<OwnedFd>> = Vec::new();
        for (index, mount) in plan.config.mounts.iter().enumerate() {
            let open = |path: PathBuf| {
                if let MountKind::Private { permissions } = mount.kind {
                    fs::mkdir(&path, Mode::from(permissions)).to("make a private directory")?;
                }
                fs::openat2(CWD, &path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
                    .to(format_args!("open {path:?}"))
            };
            let root = self.host_path(plan, index).map(open).transpose()?;
            if let Some((parent, path)) = view::parent_of(&plan.config.mounts[..index], mount)
                && let (MountKind::Private { .. }, Some(base)) = (&plan.config.mounts[parent].kind, &roots[parent])
            {
                view::make_point(base.as_fd(), path, mount, root.as_ref()).to("make a mount point")?;
            }
            roots.push(root);
        }
        Ok(Roots { mounts: roots, view: None, is_faithful: false, store: None })
    }

    /// Removes it all. No guest may be left.
    pub fn remove(&self) {
        if let Ok(top) = open_directory(CWD, &self.path) {
            let _ = empty(top);
            let _ = fs::rmdir(&self.path);
        }
    }
}

fn open_directory(base: impl AsFd, name: impl rustix::path::Arg) -> Result<OwnedFd> {
    fs::openat(base, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// The guest chose the depth and the permissions, so this neither recurses nor holds a descriptor for each level.
fn empty(mut directory: OwnedFd) -> Result<()> {
    let mut levels = vec![remove_files(&directory)?];
    while let Some(subdirectories) = levels.last() {
        if let Some(name) = subdirectories.last() {
            fs::chmodat(&directory, name, Mode::RWXU, AtFlags::empty())?;
            directory = open_directory(&directory, name)?;
            levels.push(remove_files(&directory)?);
            continue;
        }
        levels.pop();
        if let Some(name) = levels.last_mut().and_then(Vec::pop) {
            directory = open_directory(&directory, c"..")?;
            fs::unlinkat(&directory, name, AtFlags::REMOVEDIR)?;
        }
    }
    Ok(())
}

/// Gives the names of the subdirectories, which stay.
fn remove_files(directory: &OwnedFd) -> Result<Vec<CString>> {
    let mut subdirectories = Vec::new();
    for entry in Dir::read_from(directory)? {
        let name = entry?.file_name().to_owned();
        if !matches!(name.as_bytes(), b"." | b"..") {
            match fs::unlinkat(directory, &name, AtFlags::empty()) {
                Err(Errno::ISDIR) => subdirectories.push(name),
                result => result?,
            }
        }
    }
    Ok(subdirectories)
}
