//! What a guest may do with a file that it holds a descriptor of.
//!
//! In namespaces the kernel decides, except for the streams that came from outside. Without them [`Grants`] do.

use super::Accounts;
use super::grants::Grants;
use super::pinned::Pinned;
use crate::limits::Note;
use rustix::fs::{self, AtFlags, CWD, FileType, OFlags, StatxFlags};
use rustix::io::{Errno, Result};
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

/// Permissions of "others".
pub const READ: u32 = 4;
const SEARCH: u32 = 1;

/// A path to the file of `fd`, from the monitor's working directory.
pub fn own_path(fd: &OwnedFd) -> String {
    fd.as_raw_fd().to_string()
}

/// Where the kernel says that the file is now.
pub fn host_path(fd: &OwnedFd) -> Result<PathBuf> {
    Ok(OsString::from_vec(fs::readlinkat(CWD, own_path(fd), [])?.into_bytes()).into())
}

/// A file, as reached through one mount.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    pub mount: u64,
    device: (u32, u32),
    inode: u64,
}

pub fn identify(file: impl AsFd) -> Result<Identity> {
    identify_entry(file, b"")
}

pub fn identify_entry(directory: impl AsFd, name: &[u8]) -> Result<Identity> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
    let info = fs::statx(directory, name, flags, StatxFlags::INO | StatxFlags::MNT_ID)?;
    Ok(Identity { mount: info.stx_mnt_id, device: (info.stx_dev_major, info.stx_dev_minor), inode: info.stx_ino })
}

/// A stream from outside the sandbox. The guest may open it again, but with no more rights than it came with.
pub struct Inherited {
    identity: Identity,
    pub readable: bool,
    pub writable: bool,
}

impl Inherited {
    pub fn describe(stream: BorrowedFd<'_>) -> Result<Self> {
        let access = fs::fcntl_getfl(stream)? & (OFlags::ACCMODE | OFlags::PATH);
        let allows = |one_way| access == one_way || access == OFlags::RDWR;
        Ok(Self { identity: identify(stream)?, readable: allows(OFlags::RDONLY), writable: allows(OFlags::WRONLY) })
    }
}

fn is_nameless(file: &OwnedFd) -> Result<bool> {
    fs::fstat(file).map(|info| info.st_nlink == 0 && FileType::from_raw_mode(info.st_mode).is_file())
}

/// The guest's rights to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Hidden,
    ReadOnly,
    Inherited {
        readable: bool,
        writable: bool,
    },
    /// Through the mount with this index. `None` where the kernel keeps mounts apart, or the file is in none.
    Writable(Option<usize>),
}

impl Reach {
    /// Gives the mount, if the guest may change the file.
    pub fn for_change(self) -> Result<Option<usize>> {
        match self {
            Self::Hidden => Err(Errno::NOENT),
            Self::ReadOnly => Err(Errno::ROFS),
            Self::Inherited { .. } => Err(Errno::PERM),
            Self::Writable(mount) => Ok(mount),
        }
    }
}

pub struct Policy {
    pub inherited: Vec<Inherited>,
    pub pinned: Pinned,
    pub grants: Option<Grants>,
    pub host_servers: Vec<Identity>,
    pub accounts: Accounts,
    /// The kernel's own mount for files in memory, whose paths are made up.
    pub memory_mount: u64,
    pub is_split: bool,
}

impl Policy {
    /// Gives `file` back if it is a Unix socket of the host's that the guest may connect to.
    pub fn connectable<'a>(&self, file: &'a OwnedFd) -> Result<&'a OwnedFd> {
        if self.host_servers.contains(&identify(file)?) { Ok(file) } else { Err(Errno::ACCESS) }
    }

    pub fn reach(&self, file: &OwnedFd) -> Result<Reach> {
        let identity = identify(file)?;
        let granted = match &self.grants {
            Some(grants) if identity.mount != self.memory_mount => grants.reach(&host_path(file)?),
            _ => Reach::Writable(None),
        };
        let streams = self.inherited.iter().filter(|stream| stream.identity == identity);
        let rights = streams.map(|stream| (stream.readable, stream.writable)).reduce(|a, b| (a.0 | b.0, a.1 | b.1));
        Ok(match (granted, rights) {
            (Reach::Writable(Some(_)), _) | (_, None) => granted,
            (_, Some((readable, writable))) => {
                Reach::Inherited { readable: readable || granted == Reach::ReadOnly, writable }
            }
        })
    }

    /// How the limits count `file`, if they do. The guest has this `reach` to it.
    pub fn account_of(&self, file: &OwnedFd, reach: Reach) -> Result<Option<Note>> {
        let kind = match (reach, &self.grants) {
            (Reach::Writable(Some(mount)), Some(grants)) if grants.is_private(mount) => Note::PrivateFile,
            (Reach::Writable(None) | Reach::Inherited { .. }, _)
                if self.accounts.counts_memfds && identify(file)?.mount == self.memory_mount =>
            {
                Note::Memfd
            }
            // A worker may have brought it out of a private directory of its old sandbox's.
            (Reach::Inherited { .. }, Some(_)) if self.is_split && is_nameless(file)? => Note::PrivateFile,
            _ => return Ok(None),
        };
        Ok(self.accounts.counts(kind).then_some(kind))
    }

    /// Gives `file` back if the guest may change its attributes.
    pub fn changeable<'a>(&self, file: &'a OwnedFd) -> Result<&'a OwnedFd> {
        self.reach(file)?.for_change().map(|_| file)
    }

    /// The same for extended attributes, which in a memfd would take memory that only a cgroup counts.
    pub fn extensible<'a>(&self, file: &'a OwnedFd) -> Result<&'a OwnedFd> {
        let is_uncounted = self.accounts.counts_memfds && identify(file)?.mount == self.memory_mount;
        if is_uncounted { Err(Errno::OPNOTSUPP) } else { self.changeable(file) }
    }

    /// If the guest may make or remove the entry `name`, gives the mount that it is in.
    pub fn changeable_entry(&self, directory: &OwnedFd, name: &[u8]) -> Result<Option<usize>> {
        let Some(grants) = &self.grants else { return Ok(None) };
        let directory = host_path(directory)?;
        let mount = grants.reach(&directory).for_change()?.ok_or(Errno::NOTDIR)?;
        if grants.holds_a_mount(mount, &directory.join(OsStr::from_bytes(name))) {
            Err(Errno::BUSY)
        } else {
            Ok(Some(mount))
        }
    }

    /// The same for either side of a rename, which could also carry a mount away.
    pub fn movable_entry(&self, directory: &OwnedFd, name: &[u8]) -> Result<Option<usize>> {
        let mount = self.changeable_entry(directory, name)?;
        if self.pinned.contains(directory, name)? { Err(Errno::BUSY) } else { Ok(mount) }
    }

    /// Whether the mounts keep this path of the host's from the guest, where the kernel doesn't.
    pub fn hides(&self, path: &std::path::Path) -> bool {
        self.grants.as_ref().is_some_and(|grants| grants.reach(path) == Reach::Hidden)
    }

    /// The permissions that "others" have, where the guest is to have no more although the kernel takes it for root.
    pub fn require_public(&self, file: &OwnedFd, permissions: u32) -> Result<()> {
        let Some(grants) = self.grants.as_ref().filter(|grants| grants.hides_root_files()) else { return Ok(()) };
        let path = host_path(file)?;
        let Some(top) = grants.public_root(&path) else { return Ok(()) };
        let allows = |info: fs::Stat, wanted| if info.st_mode & wanted == wanted { Ok(()) } else { Err(Errno::ACCESS) };
        let mut above = path.ancestors().skip(1).take_while(|directory| directory.starts_with(top));
        above.try_for_each(|directory| allows(fs::stat(directory)?, SEARCH))?;
        allows(fs::fstat(file)?, permissions)
    }

    /// Whether a path may lead to `file`, leaving aside that it may be an inherited stream.
    pub fn shows(&self, file: &OwnedFd) -> Result<bool> {
        self.grants.as_ref().map_or(Ok(true), |grants| Ok(grants.reach(&host_path(file)?) != Reach::Hidden))
    }
}
