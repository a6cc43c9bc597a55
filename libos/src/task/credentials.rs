//! Who a thread is. These users exist in the libOS alone: the host sees one.

use crate::errno::{Result, ensure};
use alloc::vec::Vec;
use linux_raw_sys::general as linux;
use serde::{Deserialize, Serialize};

pub const ALL_CAPABILITIES: u64 = (1 << (linux::CAP_LAST_CAP + 1)) - 1;
/// Those that follow the file system user.
const FILE_CAPABILITIES: u64 = 1 << linux::CAP_CHOWN
    | 1 << linux::CAP_DAC_OVERRIDE
    | 1 << linux::CAP_DAC_READ_SEARCH
    | 1 << linux::CAP_FOWNER
    | 1 << linux::CAP_FSETID
    | 1 << linux::CAP_LINUX_IMMUTABLE
    | 1 << linux::CAP_MKNOD
    | 1 << linux::CAP_MAC_OVERRIDE;

/// The four forms of a user or a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
    pub files: u32,
}

impl Ids {
    fn all(id: u32) -> Self {
        Self { real: id, effective: id, saved: id, files: id }
    }

    pub fn holds(self, id: u32) -> bool {
        [self.real, self.effective, self.saved].contains(&id)
    }

    /// setuid(2) and setgid(2).
    pub fn set(self, id: u32, privileged: bool) -> Result<Self> {
        if privileged {
            return Ok(Self::all(id));
        }
        ensure!(id == self.real || id == self.saved, EPERM);
        Ok(Self { effective: id, files: id, ..self })
    }

    /// setreuid(2) and setregid(2).
    pub fn set_two(self, real: Option<u32>, effective: Option<u32>, privileged: bool) -> Result<Self> {
        ensure!(privileged || real.is_none_or(|id| id == self.real || id == self.effective), EPERM);
        let saves = real.is_some() || effective.is_some_and(|id| id != self.real);
        self.set_three([real, effective, saves.then_some(effective.unwrap_or(self.effective))], privileged)
    }

    /// setresuid(2) and setresgid(2).
    pub fn set_three(self, ids: [Option<u32>; 3], privileged: bool) -> Result<Self> {
        ensure!(privileged || ids.iter().flatten().all(|id| self.holds(*id)), EPERM);
        let effective = ids[1].unwrap_or(self.effective);
        Ok(Self { real: ids[0].unwrap_or(self.real), effective, saved: ids[2].unwrap_or(self.saved), files: effective })
    }

    /// setfsuid(2) and setfsgid(2), which refuse in silence.
    pub fn set_files(self, id: u32, privileged: bool) -> Self {
        if privileged || self.holds(id) { Self { files: id, ..self } } else { self }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Credentials {
    pub user: Ids,
    pub group: Ids,
    /// Sorted.
    pub groups: Vec<u32>,
    pub effective_capabilities: u64,
    pub permitted_capabilities: u64,
    pub inheritable_capabilities: u64,
    pub bounding_capabilities: u64,
    /// `PR_SET_KEEPCAPS`.
    pub keeps_capabilities: bool,
}

crate::snapshot::saved_by_serde!(Credentials);

impl Credentials {
    pub fn new(user: u32, group: u32, mut groups: Vec<u32>) -> Self {
        groups.sort_unstable();
        let start = Self {
            user: Ids::all(user),
            group: Ids::all(group),
            groups,
            effective_capabilities: 0,
            permitted_capabilities: 0,
            inheritable_capabilities: 0,
            bounding_capabilities: ALL_CAPABILITIES,
            keeps_capabilities: false,
        };
        start.after_exec()
    }

    /// Whether the thread has a `CAP_*`.
    pub fn can(&self, capability: u32) -> bool {
        self.effective_capabilities & 1 << capability != 0
    }

    /// Whether file permissions count the thread as a member of `group`.
    pub fn is_in_group(&self, group: u32) -> bool {
        self.group.files == group || self.groups.binary_search(&group).is_ok()
    }

    /// What access(2) checks with.
    pub fn as_real_user(&self) -> Self {
        Self {
            user: Ids { files: self.user.real, ..self.user },
            group: Ids { files: self.group.real, ..self.group },
            effective_capabilities: if self.user.real == 0 { self.permitted_capabilities } else { 0 },
            ..self.clone()
        }
    }

    /// Capabilities come and go with root, as capabilities(7) describes.
    pub fn with_user(&self, user: Ids) -> Self {
        let mut new = Self { user, ..self.clone() };
        if self.user.holds(0) && !user.holds(0) && !self.keeps_capabilities {
            new.permitted_capabilities = 0;
        }
        let mut follow = |was: u32, is: u32, affected: u64| match (was, is) {
            (0, 1..) => new.effective_capabilities &= !affected,
            (1.., 0) => new.effective_capabilities |= affected,
            _ => {}
        };
        follow(self.user.effective, user.effective, ALL_CAPABILITIES);
        follow(self.user.files, user.files, FILE_CAPABILITIES);
        new.effective_capabilities &= new.permitted_capabilities;
        new
    }

    /// No file is set-user-ID or has capabilities, so only root has any after `execve`.
    pub fn after_exec(&self) -> Self {
        let settle = |ids: Ids| Ids { saved: ids.effective, files: ids.effective, ..ids };
        let is_root = self.user.real == 0 || self.user.effective == 0;
        let permitted = if is_root { self.bounding_capabilities | self.inheritable_capabilities } else { 0 };
        Self {
            user: settle(self.user),
            group: settle(self.group),
            permitted_capabilities: permitted,
            effective_capabilities: if self.user.effective == 0 { permitted } else { 0 },
            keeps_capabilities: false,
            ..self.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::errno::Errno;

    #[test]
    fn root_can_come_back_only_while_it_is_saved() {
        let root = Credentials::new(0, 0, Vec::new());
        let lowered = root.with_user(root.user.set_three([None, Some(33), None], true).unwrap());
        assert!(!lowered.can(linux::CAP_SETUID));
        assert!(lowered.with_user(lowered.user.set(0, false).unwrap()).can(linux::CAP_SETUID));
        let dropped = root.with_user(root.user.set(33, true).unwrap());
        assert_eq!((dropped.permitted_capabilities, dropped.user.set(0, false)), (0, Err(Errno::EPERM)));
    }
}
