//! What the launcher asks for, and what it is told.

use pal_abi::launch::{Config, Limit, Mount};
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A sandbox to run.
#[derive(Default)]
pub struct Plan {
    /// What the libOS is told. Its mounts are also the policy that the kernel enforces.
    pub config: Config,
    /// For each mount of `config`, in order: where a `MountKind::Host` comes from.
    pub sources: Vec<Option<MountSource>>,
    /// The addresses that it may use.
    pub network: crate::Rules,
    pub limits: crate::Limits,
    /// For the mounts of kind `MountKind::Device`. One that isn't here can't be opened.
    pub devices: Vec<std::sync::Arc<crate::Device>>,
    /// The libOS's ELF image. The start is quicker if the program embeds it at a page boundary.
    pub libos: &'static [u8],
    /// Where `--trace` goes.
    pub trace: Option<OwnedFd>,
    /// The file of `config.resumption`. It is closed once it has been restored, and else left here.
    pub checkpoint: std::rc::Rc<std::cell::Cell<Option<OwnedFd>>>,
    /// Declare no optional capability.
    pub basic: bool,
    /// What runs the enclave, if `libos` is the untrusted half of one.
    pub enclave: Option<crate::Enclave>,
    pub container: crate::container::Container,
}

impl Plan {
    /// Each mount, with its source if it has one.
    pub(crate) fn mounts(&self) -> impl Iterator<Item = (&Mount, Option<&MountSource>)> {
        self.config.mounts.iter().zip(self.sources.iter().map(Option::as_ref))
    }
}

/// Where the guest sees `mount`.
pub(crate) fn guest_path(mount: &Mount) -> &Path {
    Path::new(OsStr::from_bytes(&mount.path))
}

/// The host's side of a mount.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MountSource {
    /// An absolute path with no symbolic link in it.
    pub path: PathBuf,
    /// Show it as a user with no privileges sees it, even to a caller who is root. That holds wherever
    /// [`hides_root_files`](crate::hides_root_files) says that it can.
    pub unprivileged: bool,
}

/// How a sandbox ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Ending {
    /// The program exited with this code.
    Exited(u8),
    /// The program died of this signal, from inside the sandbox or outside.
    Killed(u8),
    /// The sandbox was ended, since it had passed this limit.
    Passed(Limit),
}

/// One thing that `graphene doctor` reports about the host.
#[derive(Clone, Debug)]
pub struct Finding {
    /// What was looked for, such as "seccomp".
    pub feature: &'static str,
    /// What was found.
    pub detail: String,
    /// If it is missing or weak: what follows from that, and what to do.
    pub advice: Option<String>,
    /// No sandbox can start without it, and it is missing.
    pub fatal: bool,
}
