//! A bundle's root, mounts, and masked and read-only paths, as a policy's tree.

use super::bundle::{NO_DEVICES, OWN_DEVICES};
use super::{Bundle, Context, LEAVE_OUT, is_given, unsupported};
use crate::error::{Result, fail};
use crate::paths::to_bytes;
use crate::policy::{MAX_MOUNTS, Node, Origin, Tree, check_reachable, check_source};
use crate::text::{excerpt, show};
use linux_sandbox::container::{Tmpfs, has_mounts_beneath};
use oci_spec::runtime::Mount;
use pal_abi::launch::MountKind;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use std::collections::BTreeMap;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

/// The libOS's own file systems, which take the place of these: each one's path, and its types.
const OWN: [(&str, &[&str]); 6] = [
    ("/proc", &["proc"]),
    ("/sys", &["sysfs"]),
    ("/sys/fs/cgroup", &["cgroup", "cgroup2"]),
    ("/dev", &["tmpfs", "devtmpfs"]),
    ("/dev/pts", &["devpts"]),
    ("/dev/mqueue", &["mqueue"]),
];

/// The options that [`Options`] takes note of.
pub const EFFECTIVE: [&str; 10] =
    ["bind", "rbind", "ro", "rro", "rw", "rrw", "exec", "noexec", "tmpcopyup", "notmpcopyup"];
/// Those that change nothing: no mount has devices or set-ID programs, none propagates, and the host keeps the times.
#[rustfmt::skip]
pub const MOOT: [&str; 20] = [
    "defaults", "async", "suid", "nosuid", "rnosuid", "dev", "nodev", "rnodev", "private", "rprivate", "unbindable",
    "runbindable", "atime", "noatime", "diratime", "nodiratime", "relatime", "norelatime", "strictatime", "nostrictatime",
];

#[derive(Default)]
struct Options {
    is_bind: bool,
    is_recursive: bool,
    is_read_only: bool,
    is_no_exec: bool,
    copies_up: bool,
    mode: Option<u32>,
    tmpfs: Vec<(&'static str, String)>,
}

impl Options {
    fn of(mount: &Mount) -> Result<Self> {
        let mut options = Self { is_bind: mount.typ().as_deref() == Some("bind"), ..Self::default() };
        let is_tmpfs = mount.typ().as_deref() == Some("tmpfs");
        for option in mount.options().iter().flatten() {
            let (key, value) = option.split_once('=').unwrap_or((option, ""));
            match (key, ["size", "nr_inodes", "uid", "gid"].into_iter().find(|known| *known == key)) {
                ("bind" | "rbind", _) => {
                    (options.is_bind, options.is_recursive) = (true, options.is_recursive || key == "rbind")
                }
                ("ro" | "rro" | "rw" | "rrw", _) => options.is_read_only = key.ends_with('o'),
                ("exec" | "noexec", _) => options.is_no_exec = key == "noexec",
                ("tmpcopyup" | "notmpcopyup", _) => options.copies_up = key == "tmpcopyup",
                ("mode", _) if is_tmpfs => match u32::from_str_radix(value, 8) {
                    Ok(mode @ ..=0o7777) => options.mode = Some(mode),
                    _ => fail!("the mode `{}` isn't an octal one", excerpt(&show(value))),
                },
                (_, Some(key)) if is_tmpfs => options.tmpfs.push((key, value.into())),
                _ if MOOT.contains(&key) => {}
                _ => return Err(unsupported(format_args!("the option `{}`", excerpt(&show(option))), LEAVE_OUT)),
            }
        }
        Ok(options)
    }
}

pub struct Files {
    pub tree: Tree,
    pub tmpfs: BTreeMap<PathBuf, Tmpfs>,
    pub no_exec: Vec<Vec<u8>>,
    /// Where an empty file and an empty directory can be kept.
    store: PathBuf,
}

fn origin() -> Origin {
    Origin::Manifest("config.json".into())
}

impl Files {
    /// As any runtime does, this makes the mount points and the working directory that the image lacks.
    pub fn of(bundle: &Bundle, store: &Path) -> Result<Self> {
        let mut files =
            Self { tree: Tree::default(), tmpfs: BTreeMap::new(), no_exec: Vec::new(), store: store.into() };
        let (mounts, linux) = (bundle.spec.mounts().as_deref().unwrap_or_default(), &bundle.linux);
        let [read_only, masked] =
            [linux.readonly_paths(), linux.masked_paths()].map(|it| it.as_deref().unwrap_or_default());
        if mounts.len() + read_only.len() + masked.len() > MAX_MOUNTS {
            fail!("there are more than {MAX_MOUNTS} mounts, masked paths and read-only paths");
        }
        files.tree.insert("/", Node::host(check_source(&bundle.rootfs)?, true, false, origin()));
        let shared = MountKind::Private { permissions: 0o1777 };
        for (path, kind) in
            [("/proc", MountKind::Proc), ("/sys", MountKind::Sys), ("/dev", MountKind::Dev), ("/dev/shm", shared)]
        {
            files.place(path.into(), Node::new(kind, origin()))?;
        }
        for mount in mounts {
            let place = format!("mounts: {}", excerpt(&show(mount.destination())));
            files.mount(mount, &bundle.path).map_err(|error| error.at(place))?;
        }
        files.make(&files.resolve(bundle.process.cwd())?, true)?;
        if bundle.spec.root().as_ref().is_some_and(|root| root.readonly() == Some(true)) {
            files.protect("/".as_ref())?;
        }
        read_only.iter().try_for_each(|path| files.protect(path.as_ref()))?;
        masked.iter().try_for_each(|path| files.mask(path.as_ref()))?;
        check_reachable(&files.tree).map(|()| files)
    }

    /// Links are followed as the guest would follow them, so none leads out of the container.
    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        self.tree.resolve(&Path::new("/").join(path))
    }

    fn mount(&mut self, mount: &Mount, bundle: &Path) -> Result<()> {
        let (path, kind) = (self.resolve(mount.destination())?, mount.typ().as_deref().unwrap_or_default());
        let source = bundle.join(mount.source().clone().unwrap_or_default());
        // A rootless engine binds the host's where it can't make one.
        let is_own = |(own, kinds): &(&str, &[&str])| {
            path == Path::new(own) && (kinds.contains(&kind) || source == path && *own != "/dev")
        };
        if OWN.iter().any(is_own) || source == path && OWN_DEVICES.iter().any(|own| path == Path::new(own)) {
            return Ok(());
        }
        if path.starts_with("/proc") || path.parent().is_none() || self.tree.get(&path).is_some_and(Node::is_synthetic)
        {
            return Err(unsupported("a mount there", "the container has its own"));
        } else if is_given(mount.uid_mappings()) || is_given(mount.gid_mappings()) {
            return Err(unsupported("an ID-mapped mount", "leave out its mappings"));
        } else if !["bind", "none", "tmpfs", ""].contains(&kind) {
            return Err(unsupported(
                format_args!("the type `{}`", excerpt(&show(kind))),
                "mount it on the host, and bind that",
            ));
        }
        let options = Options::of(mount)?;
        let seed = self.tree.host_path(&path).filter(|seed| options.copies_up && seed.is_dir());
        let node = match () {
            () if options.is_bind => self.bind(&source, &options)?,
            () if kind != "tmpfs" => fail!("it is neither a bind mount nor a tmpfs; add the option `rbind`"),
            // A copy that nothing can change is as good as the original.
            () if options.is_read_only => {
                seed.map_or_else(|| self.empty(true), |seed| Ok(Node::host(seed, false, false, origin())))?
            }
            () => {
                self.tmpfs.insert(path.clone(), Tmpfs { options: options.tmpfs, seed });
                Node::new(MountKind::Private { permissions: options.mode.unwrap_or(0o1777) }, origin())
            }
        };
        self.no_exec.retain(|other| *other != to_bytes(&path));
        self.no_exec.extend(options.is_no_exec.then(|| to_bytes(&path)));
        self.place(path, node)
    }

    fn bind(&self, source: &Path, options: &Options) -> Result<Node> {
        let kind = source.metadata().to(format_args!("find {}", show(source)))?.file_type();
        if source == Path::new("/dev/null") {
            return self.empty(false);
        } else if kind.is_char_device() || kind.is_block_device() {
            return Err(unsupported(format_args!("the device {}", show(source)), NO_DEVICES));
        }
        let source = check_source(source)?;
        if !options.is_recursive && kind.is_dir() && has_mounts_beneath(&source).to("read the host's mounts")? {
            return Err(unsupported("leaving out the mounts beneath its source", "use the option `rbind`"));
        }
        Ok(Node::host(source, !options.is_read_only, false, origin()))
    }

    fn empty(&self, is_directory: bool) -> Result<Node> {
        let path = self.store.join(if is_directory { "empty" } else { "blank" });
        let made = if is_directory { std::fs::create_dir_all(&path) } else { std::fs::write(&path, "") };
        made.to(format_args!("make {}", show(&path))).map(|()| Node::host(path, false, false, origin()))
    }

    fn place(&mut self, path: PathBuf, node: Node) -> Result<()> {
        let is_directory = node.source.as_ref().is_none_or(|source| source.path.is_dir());
        let beneath = self.tree.host_path(&path).and_then(|host| host.symlink_metadata().ok());
        if beneath.is_some_and(|found| found.is_dir() != is_directory) {
            let (wanted, found) = if is_directory { ("directory", "something else") } else { ("file", "a directory") };
            fail!("can't mount a {wanted} at {}, where the image has {found}", show(&path));
        }
        self.make(&path, is_directory)?;
        self.tree.cover(path, node);
        Ok(())
    }

    /// Makes what is missing of a canonical path in a writable mount. A mount does without a point, where that fails.
    fn make(&self, path: &Path, is_directory: bool) -> Result<()> {
        let Some((top, Node { kind: MountKind::Host { writable: true, .. }, source: Some(source), .. })) =
            self.tree.covering(path)
        else {
            return Ok(());
        };
        // Another container may be changing the same files, so no link is followed.
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let make = || {
            let mut names = path.strip_prefix(top).unwrap_or(path).iter().peekable();
            let mut directory = fs::open(&source.path, flags - OFlags::DIRECTORY, Mode::empty())?;
            while let Some(name) = names.next() {
                if names.peek().is_none() && !is_directory {
                    return fs::mknodat(&directory, name, fs::FileType::RegularFile, Mode::from(0o644), 0);
                }
                fs::mkdirat(&directory, name, Mode::from(0o755))
                    .or_else(|it| if it == Errno::EXIST { Ok(()) } else { Err(it) })?;
                directory = fs::openat(&directory, name, flags, Mode::empty())?;
            }
            Ok(())
        };
        match make() {
            Err(Errno::EXIST | Errno::ROFS | Errno::ACCESS) => Ok(()),
            made => made.to(format_args!("make {} in the container", show(path))),
        }
    }

    /// Whether a tmpfs starts out with something at a canonical path beneath its top, or with a link on the way.
    fn is_inside_tmpfs(&self, path: &Path) -> bool {
        let Some((top, _)) = self.tree.covering(path).filter(|(top, node)| node.is_private() && *top != path) else {
            return false;
        };
        let rest = path.strip_prefix(top).unwrap_or(path);
        let is_copied =
            |seed: &PathBuf| seed.join(rest).exists() || rest.ancestors().any(|part| seed.join(part).is_symlink());
        self.tree.leads_to_mount(path)
            || self.tmpfs.get(top).and_then(|tmpfs| tmpfs.seed.as_ref()).is_some_and(is_copied)
    }

    /// The canonical form of a path in `linux.KEY`.
    fn resolve_listed(&self, key: &str, path: &Path) -> Result<PathBuf> {
        let path = self.resolve(path)?;
        if self.is_inside_tmpfs(&path) {
            let what = format!("linux.{key}: {}, inside a tmpfs,", show(&path));
            return Err(unsupported(what, "put a read-only mount there instead"));
        }
        Ok(path)
    }

    /// The mounts beneath it stay as they are. Nothing in the libOS's `/proc/sys` or `/sys` can be changed anyway.
    fn protect(&mut self, path: &Path) -> Result<()> {
        let path = self.resolve_listed("readonlyPaths", path)?;
        if self.tree.get(&path).is_some_and(Node::is_private) {
            return Err(unsupported(
                format_args!("linux.readonlyPaths: the tmpfs {}", show(path)),
                "mount it with `ro`",
            ));
        }
        if let Some(host) = self.tree.host_path(&path).filter(|host| host.exists()) {
            let is_no_exec = self.tree.covering(&path).is_some_and(|(top, _)| self.no_exec.contains(&to_bytes(top)));
            self.no_exec.extend(is_no_exec.then(|| to_bytes(&path)));
            self.tree.insert(path, Node::host(host, false, false, origin()));
        }
        Ok(())
    }

    /// The libOS's `/proc` and `/sys` have nothing of the host's to hide.
    fn mask(&mut self, path: &Path) -> Result<()> {
        let path = self.resolve_listed("maskedPaths", path)?;
        let found = self.tree.host_path(&path).and_then(|host| host.metadata().ok()).map(|found| found.is_dir());
        if let Some(is_directory) = found.or(self.tree.get(&path).is_some_and(Node::is_private).then_some(true)) {
            let empty = self.empty(is_directory)?;
            self.tree.cover(path, empty);
        }
        Ok(())
    }
}
