//! What a launcher that is root does for the monitor, which has no privileges on the host.
//!
//! Root owns root's files even with no capability. An ID-mapped mount that maps none of the host's users leaves the
//! guest only the rights of "others".

use crate::host_mounts::{self, HostMount};
use crate::layers::Layers;
use crate::{Error, Plan, os, view};
use linux_raw_sys::general::{MOUNT_ATTR_IDMAP, mount_attr};
use rustix::thread::CapabilitySet;
use std::fs;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::LazyLock;

/// The file systems that have taken ID mappings since Linux 5.15.
const MAPPABLE: [&str; 3] = ["ext4", "xfs", "btrfs"];
/// The kernel's fixed number for the initial user namespace.
const INITIAL_USER_NAMESPACE: u64 = 0xefff_fffd;

/// Those that this process may try to map: all of the host's, or none.
static HOST_MOUNTS: LazyLock<&[HostMount]> =
    LazyLock::new(|| can_map_ids().then(host_mounts::all).and_then(Result::ok).unwrap_or_default());

/// Whether this process is root, and may mount, in its user namespace.
pub fn is_administrator() -> bool {
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::SETFCAP;
    rustix::process::geteuid().is_root()
        && rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(needed))
}

fn can_map_ids() -> bool {
    is_administrator()
        && Layers::wanted().is_ok_and(|layers| layers.namespaces)
        && fs::metadata("/proc/self/ns/user").is_ok_and(|namespace| namespace.ino() == INITIAL_USER_NAMESPACE)
        && fs::read("/proc/sys/user/max_user_namespaces").is_ok_and(|limit| limit != b"0\n")
}

/// Whether [`MountSource::unprivileged`](crate::MountSource::unprivileged) can be honoured for `path`.
pub fn hides_root_files(path: &Path) -> bool {
    is_mappable(&HOST_MOUNTS, path)
}

fn is_mappable(mounts: &[HostMount], path: &Path) -> bool {
    let takes_mapping = |mount: &HostMount| MAPPABLE.contains(&mount.kind.as_str()) && !mount.is_id_mapped;
    let above = mounts.iter().filter(|mount| path.starts_with(&mount.point));
    let mut beneath = mounts.iter().filter(|mount| mount.point.starts_with(path) && mount.point != path);
    above.max_by_key(|mount| mount.point.as_os_str().len()).is_some_and(takes_mapping) && beneath.all(takes_mapping)
}

/// Copies of the mounts' sources, made with root's right to search any directory.
pub struct Trees {
    /// For each mount. Where there is none, the monitor makes its own.
    pub copies: Vec<Option<OwnedFd>>,
    /// The mounts in which root's files must be hidden.
    pub to_hide: Vec<usize>,
}

impl Trees {
    pub fn new(plan: &Plan, layers: Layers) -> Self {
        let privileged = layers.namespaces && is_administrator();
        let copies =
            plan.sources.iter().map(|source| view::copy_tree(&source.as_ref().filter(|_| privileged)?.path).ok());
        let hides = |&index: &usize| {
            plan.sources[index].as_ref().is_some_and(|source| source.unprivileged && hides_root_files(&source.path))
        };
        Self { copies: copies.collect(), to_hide: (0..plan.sources.len()).filter(hides).collect() }
    }

    /// Maps the trees by the sandbox's user namespace, whose one user owns no file on the host's disks.
    pub fn hide_root_files(&self, namespace: &OwnedFd) -> Result<(), Error> {
        let mapping = mount_attr {
            attr_set: MOUNT_ATTR_IDMAP.into(),
            attr_clr: 0,
            propagation: 0,
            userns_fd: namespace.as_raw_fd() as u64,
        };
        self.to_hide.iter().try_for_each(|&index| {
            let tree = self.copies[index].as_ref().ok_or(rustix::io::Errno::PERM);
            tree.and_then(|tree| os::set_mount_attributes(tree.as_fd(), true, &mapping)).map_err(|_| refusal())
        })
    }
}

/// For a host that turns out unable to do what [`hides_root_files`] promised.
pub fn refusal() -> Error {
    Error(
        "this host can't hide root's files from the guest; run as another user, or set GRAPHENE_DISABLE=namespaces"
            .into(),
    )
}

#[cfg(test)]
mod tests {
    use super::{HostMount, is_mappable};

    #[test]
    fn only_local_file_systems_without_a_mapping_take_one() {
        let mounts = [
            ("/", "overlay", false),
            ("/usr", "ext4", false),
            ("/home", "ext4", true),
            ("/opt", "xfs", false),
            ("/opt/shared", "nfs", false),
        ]
        .map(|(point, kind, is_id_mapped)| HostMount { point: point.into(), kind: kind.into(), is_id_mapped });
        let mappable = ["/usr", "/usr/lib", "/etc", "/home", "/opt"].map(|path| is_mappable(&mounts, path.as_ref()));
        assert_eq!(mappable, [true, true, false, false, false]);
    }
}
