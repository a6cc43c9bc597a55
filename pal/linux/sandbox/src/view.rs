//! The mount namespace: the guest's file tree, and nothing else.
//!
//! Its root is a read-only tmpfs. `view` in it is the guest's root, and `aside` holds the mounts that have no place
//! there: those beneath one of the libOS's own, and those whose mount point the host lacks.

use crate::error::Context;
use crate::plan::guest_path;
use crate::{Error, Plan, os, seed};
use linux_raw_sys::general::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY, MS_PRIVATE, mount_attr};
use pal_abi::PAGE_SIZE;
use pal_abi::launch::{Mount, MountKind};
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use rustix::mount::*;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

/// The files that even the smallest private directories can hold, mount points included.
const SPARE_INODES: u64 = 1024;

/// The handles that a picoprocess starts with.
pub struct Roots {
    /// For each mount that the host backs.
    pub mounts: Vec<Option<OwnedFd>>,
    /// The root of the view, in namespaces.
    pub view: Option<OwnedFd>,
    /// Whether the view resolves every path as the guest would.
    pub is_faithful: bool,
    /// The tmpfs that holds all private directories, where they are measured.
    pub store: Option<OwnedFd>,
}

/// Keeps mounts from spreading to the host or from it. This is the first step that a wary host refuses.
pub fn detach_from_host() -> Result<()> {
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
}

/// An unattached copy of the mounts at and beneath `path`. A link on the way may be a guest's, and is refused.
pub fn copy_tree(path: &Path) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    open_tree(locate(CWD, path)?, "", flags | OpenTreeFlags::AT_EMPTY_PATH)
}

/// Builds the view, and makes it this process's root. `copies` are those that the launcher made, and `procfs` has the
/// host's paths to cover.
pub fn enter(plan: &Plan, copies: &[Option<OwnedFd>], procfs: &[PathBuf]) -> std::result::Result<Roots, Error> {
    // Sources are copied first, so that a copy of `/` doesn't take in the view.
    let mut mounts = Vec::new();
    for ((mount, source), copy) in plan.mounts().zip(copies) {
        mounts.push(match (&mount.kind, source) {
            (&MountKind::Host { writable, .. }, Some(source)) => {
                let tree = copy
                    .as_ref()
                    .map_or_else(|| copy_tree(&source.path), |copy| rustix::io::fcntl_dupfd_cloexec(copy, 0));
                Some(tree.and_then(|tree| restrict(tree, true, writable)).to(format_args!("mount {:?}", source.path))?)
            }
            _ => None,
        });
    }
    let mut builder = Builder::new().to("make the sandbox's root")?;
    let store = plan.limits.counts_private_files().then(|| builder.make_store(plan.limits.tmp_size));
    let store = store.transpose().to("make the private directories")?;
    for (index, mount) in plan.config.mounts.iter().enumerate() {
        if let MountKind::Private { permissions } = mount.kind {
            let mut options =
                plan.container.tmpfs.get(guest_path(mount)).map(|it| it.options.clone()).unwrap_or_default();
            options.push(("mode", format!("{permissions:o}")));
            let root = store.as_ref().map_or_else(|| tmpfs_with(&options), |store| part_of(store, index, permissions));
            mounts[index] = Some(root.to("make a private directory")?);
        }
        let placed = builder.place(&plan.config.mounts[..index], &mounts, mount);
        placed.to(format_args!("mount {:?} in the sandbox", guest_path(mount)))?;
        if let (Some(source), Some(root)) = (&plan.sources[index], &mounts[index]) {
            for point in procfs {
                let covered = point.strip_prefix(&source.path).map_or(Ok(()), |path| cover_procfs(root, path));
                covered.to(format_args!("hide the host's procfs at {point:?}"))?;
            }
        }
    }
    // A checkpoint has the contents already.
    for (mount, root) in plan.config.mounts.iter().zip(&mounts).filter(|_| plan.config.resumption.is_none()) {
        let seed = plan.container.tmpfs.get(guest_path(mount)).and_then(|tmpfs| tmpfs.seed.as_ref());
        if let (MountKind::Private { .. }, Some(seed), Some(root)) = (&mount.kind, seed, root) {
            locate(CWD, seed)
                .map_err(Into::into)
                .and_then(|from| seed::copy(&from, root, 0))
                .to(format_args!("copy {seed:?}"))?;
        }
    }
    let is_faithful = builder.is_faithful;
    Ok(Roots { mounts, view: Some(builder.finish().to("enter the sandbox's root")?), is_faithful, store })
}

pub fn restrict(root: OwnedFd, recursive: bool, writable: bool) -> Result<OwnedFd> {
    let set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | if writable { 0 } else { MOUNT_ATTR_RDONLY };
    let attributes = mount_attr { attr_set: set.into(), attr_clr: 0, propagation: MS_PRIVATE.into(), userns_fd: 0 };
    os::set_mount_attributes(root.as_fd(), recursive, &attributes).map(|()| root)
}

/// An unattached mount of a new directory in `store`.
fn part_of(store: &OwnedFd, index: usize, permissions: u32) -> Result<OwnedFd> {
    fs::mkdirat(store, index.to_string(), Mode::from(permissions))?;
    open_tree(store, index.to_string(), OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)
}

fn tmpfs(permissions: u32) -> Result<OwnedFd> {
    tmpfs_with(&[("mode", format!("{permissions:o}"))])
}

fn tmpfs_with(options: &[(&str, String)]) -> Result<OwnedFd> {
    let context = fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    options.iter().try_for_each(|(key, value)| fsconfig_set_string(&context, *key, value))?;
    fsconfig_create(&context)?;
    fsmount(
        &context,
        FsMountFlags::FSMOUNT_CLOEXEC,
        MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV,
    )
}

pub fn attach(root: &OwnedFd, base: impl AsFd, path: &Path) -> Result<()> {
    move_mount(root, "", base, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH)
}

/// Puts an empty, read-only directory on top of `point`.
pub fn cover(point: OwnedFd) -> Result<()> {
    attach(&restrict(tmpfs(0o555)?, false, false)?, point, "".as_ref())
}

fn cover_procfs(base: &OwnedFd, path: &Path) -> Result<()> {
    match locate_if_reachable(base, path)? {
        Some(point) if fs::fstatfs(&point)?.f_type == fs::PROC_SUPER_MAGIC => cover(point),
        _ => Ok(()),
    }
}

fn locate(base: impl AsFd, path: &Path) -> Result<OwnedFd> {
    fs::openat2(base, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// `None` where the guest wouldn't get there either.
pub fn locate_if_reachable(base: impl AsFd, path: &Path) -> Result<Option<OwnedFd>> {
    match locate(base, path) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS) => Ok(None),
        result => result.map(Some),
    }
}

/// Those that a relative path goes through, the deepest first.
pub fn directories_above(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1).filter(|above| !above.as_os_str().is_empty())
}

pub fn is_directory(file: impl AsFd) -> Result<bool> {
    Ok(FileType::from_raw_mode(fs::fstat(file)?.st_mode).is_dir())
}

/// The index of the deepest of `earlier` that lies above `mount`, and the path from there.
pub fn parent_of<'a>(earlier: &[Mount], mount: &'a Mount) -> Option<(usize, &'a Path)> {
    let paths = earlier.iter().enumerate().filter(|(_, above)| mount.path.starts_with(&above.path));
    let above =
        paths.filter_map(|(index, above)| Some((index, guest_path(mount).strip_prefix(guest_path(above)).ok()?)));
    above.min_by_key(|(_, rest)| rest.as_os_str().len())
}

/// Makes what stands for `mount` at `path`, in a directory of the sandbox's own that no guest has touched yet.
pub fn make_point(base: BorrowedFd<'_>, path: &Path, mount: &Mount, root: Option<&OwnedFd>) -> Result<()> {
    let directories: Vec<_> = directories_above(path).collect();
    for directory in directories.into_iter().rev() {
        match fs::mkdirat(base, directory, Mode::from(0o755)) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error),
        }
    }
    match (&mount.kind, root) {
        (_, Some(root)) if is_directory(root)? => fs::mkdirat(base, path, Mode::from(0o755)),
        (_, Some(_)) => fs::mknodat(base, path, FileType::RegularFile, Mode::from(0o444), 0),
        (MountKind::Symlink(text), None) => fs::symlinkat(text.as_slice(), base, path),
        // A link to itself: a path that enters one of the libOS's own mounts fails, and says so.
        (_, None) => fs::symlinkat(path.file_name().ok_or(Errno::INVAL)?, base, path),
    }
}

struct Builder {
    skeleton: OwnedFd,
    is_faithful: bool,
}

impl Builder {
    fn new() -> Result<Self> {
        let skeleton = tmpfs(0o755)?;
        attach(&skeleton, CWD, "/".as_ref())?;
        fs::mkdirat(&skeleton, "view", Mode::from(0o755))?;
        fs::mkdirat(&skeleton, "aside", Mode::RWXU)?;
        Ok(Self { skeleton, is_faithful: true })
    }

    /// One tmpfs for all private directories, so that one size holds for them together.
    fn make_store(&self, size: Option<u64>) -> Result<OwnedFd> {
        // An empty file takes no block, but the kernel's memory.
        let bounds =
            size.map(|size| [("nr_blocks", size / PAGE_SIZE as u64), ("nr_inodes", size / 2048 + SPARE_INODES)]);
        let options: Vec<_> = bounds.into_iter().flatten().map(|(key, count)| (key, count.to_string())).collect();
        let store = tmpfs_with(&options)?;
        fs::mkdirat(&self.skeleton, "aside/store", Mode::RWXU)?;
        attach(&store, &self.skeleton, "aside/store".as_ref()).map(|()| store)
    }

    fn place(&mut self, earlier: &[Mount], roots: &[Option<OwnedFd>], mount: &Mount) -> Result<()> {
        let root = roots[earlier.len()].as_ref();
        let make = |base: &OwnedFd, path: &Path| {
            make_point(base.as_fd(), path, mount, root)?;
            root.map_or(Ok(()), |root| attach(root, base, path))
        };
        match parent_of(earlier, mount).map(|(index, path)| (&earlier[index].kind, &roots[index], path)) {
            None if mount.path == b"/" => return attach(root.ok_or(Errno::INVAL)?, &self.skeleton, "view".as_ref()),
            None => {
                let path = guest_path(mount).strip_prefix("/").map_err(|_| Errno::INVAL)?;
                return make(&self.skeleton, &Path::new("view").join(path));
            }
            Some((MountKind::Private { .. }, Some(base), path)) => return make(base, path),
            Some((_, Some(base), path)) if self.place_on_host(base, path, mount, root)? => return Ok(()),
            Some(_) => {}
        }
        make(&self.skeleton, format!("aside/{}", earlier.len()).as_ref())
    }

    /// Nothing is ever made in a host's directory, so this works only if a like file is there.
    fn place_on_host(&mut self, base: &OwnedFd, path: &Path, mount: &Mount, root: Option<&OwnedFd>) -> Result<bool> {
        match (locate(base, path), root, &mount.kind) {
            (Ok(point), Some(root), _) if is_directory(&point)? == is_directory(root)? => {
                return attach(root, point, "".as_ref()).map(|()| true);
            }
            (_, _, MountKind::Symlink(text))
                if fs::readlinkat(base, path, []).is_ok_and(|found| found.as_bytes() == text) =>
            {
                return Ok(true);
            }
            // What the guest isn't to see, such as the host's own /proc, is covered.
            (Ok(point), _, _) if is_directory(&point)? => cover(point)?,
            _ => {}
        }
        self.is_faithful = false;
        Ok(false)
    }

    /// Lets go of the host's tree, and gives the view's root.
    fn finish(self) -> Result<OwnedFd> {
        fs::chmodat(&self.skeleton, "aside", Mode::empty(), AtFlags::empty())?;
        let skeleton = restrict(self.skeleton, false, false)?;
        let view = locate(&skeleton, "view".as_ref())?;
        rustix::process::fchdir(&skeleton)?;
        rustix::process::pivot_root(".", ".")?;
        unmount(".", UnmountFlags::DETACH)?;
        rustix::process::fchdir(&view)?;
        rustix::process::chroot(".")?;
        Ok(view)
    }
}
