//! Users, groups and capabilities.

use crate::errno::{Errno, Result, ensure};
use crate::guest::GuestPtr;
use crate::task::{Credentials, Ids, Task, remote::Request};
use libos_protocol::Profile;
use linux_raw_sys::general::*;

/// In place of an ID: leave it as it is.
const UNCHANGED: u32 = u32::MAX;

fn given(id: u32) -> Option<u32> {
    (id != UNCHANGED).then_some(id)
}

/// Other processes know a process by its main thread's credentials.
pub(super) fn commit(task: &mut Task, new: Credentials) -> Result<()> {
    let effective = |who: &Credentials| [who.user.effective, who.user.files, who.group.effective, who.group.files];
    if effective(&new) != effective(&task.credentials) {
        let mut settings = task.process.settings.lock();
        (settings.undumpable, settings.parent_death_signal) = (true, None);
    }
    task.set_credentials(new);
    let credentials = task.profile().credentials;
    if task.is_main_thread() { task.update_profile(|old| Profile { credentials, ..old }) } else { Ok(()) }
}

fn change_user(task: &mut Task, change: impl FnOnce(Ids, bool) -> Result<Ids>) -> Result<()> {
    let old = &task.credentials;
    commit(task, old.with_user(change(old.user, old.can(CAP_SETUID))?))
}

fn change_group(task: &mut Task, change: impl FnOnce(Ids, bool) -> Result<Ids>) -> Result<()> {
    let old = &task.credentials;
    commit(task, Credentials { group: change(old.group, old.can(CAP_SETGID))?, ..Credentials::clone(old) })
}

/// The calls on users and those on groups differ only in their names.
macro_rules! id_calls {
    ($ids:ident $change:ident: $get:ident $get_effective:ident $get_three:ident $set:ident $set_two:ident $set_three:ident $set_files:ident) => {
        pub fn $get(task: &Task) -> Result<u32> {
            Ok(task.credentials.$ids.real)
        }

        pub fn $get_effective(task: &Task) -> Result<u32> {
            Ok(task.credentials.$ids.effective)
        }

        pub fn $get_three(
            task: &Task,
            real: GuestPtr<u32>,
            effective: GuestPtr<u32>,
            saved: GuestPtr<u32>,
        ) -> Result<()> {
            real.write(&task.credentials.$ids.real)?;
            effective.write(&task.credentials.$ids.effective)?;
            saved.write(&task.credentials.$ids.saved)
        }

        pub fn $set(task: &mut Task, id: u32) -> Result<()> {
            $change(task, |ids, privileged| ids.set(given(id).ok_or(Errno::EINVAL)?, privileged))
        }

        pub fn $set_two(task: &mut Task, real: u32, effective: u32) -> Result<()> {
            $change(task, |ids, privileged| ids.set_two(given(real), given(effective), privileged))
        }

        pub fn $set_three(task: &mut Task, real: u32, effective: u32, saved: u32) -> Result<()> {
            $change(task, |ids, privileged| ids.set_three([real, effective, saved].map(given), privileged))
        }

        pub fn $set_files(task: &mut Task, id: u32) -> Result<u32> {
            let old = task.credentials.$ids.files;
            $change(task, |ids, privileged| Ok(ids.set_files(given(id).unwrap_or(old), privileged))).map(|()| old)
        }
    };
}

id_calls!(user change_user: getuid geteuid getresuid setuid setreuid setresuid setfsuid);
id_calls!(group change_group: getgid getegid getresgid setgid setregid setresgid setfsgid);

pub fn getgroups(task: &Task, room: i32, out: GuestPtr<u32>) -> Result<usize> {
    let groups = &task.credentials.groups;
    if room != 0 {
        ensure!(room > 0 && room as usize >= groups.len(), EINVAL);
        out.write_array(groups)?;
    }
    Ok(groups.len())
}

pub fn setgroups(task: &mut Task, count: u32, list: GuestPtr<u32>) -> Result<()> {
    ensure!(task.credentials.can(CAP_SETGID), EPERM);
    ensure!(count <= NGROUPS_MAX, EINVAL);
    let mut groups = list.read_array(count as usize)?;
    groups.sort_unstable();
    ensure!(groups.last() != Some(&UNCHANGED), EINVAL);
    commit(task, Credentials { groups, ..Credentials::clone(&task.credentials) })
}

/// The version and the thread.
type Header = GuestPtr<u32>;
/// 32 of the effective, the permitted and the inheritable capabilities.
type Words = GuestPtr<[u32; 3]>;

/// The number of [`Words`] that the guest has. An unknown version is answered with ours.
fn word_count(header: Header) -> Result<usize> {
    match header.read()? {
        _LINUX_CAPABILITY_VERSION_1 => Ok(1),
        _LINUX_CAPABILITY_VERSION_2 | _LINUX_CAPABILITY_VERSION_3 => Ok(2),
        _ => header.write(&_LINUX_CAPABILITY_VERSION_3).and(Err(Errno::EINVAL)),
    }
}

pub fn capget(task: &Task, header: Header, out: Words) -> Result<()> {
    let count = match word_count(header) {
        Ok(_) | Err(Errno::EINVAL) if out.is_null() => return Ok(()),
        count => count?,
    };
    let tid = header.at(1).read()? as i32;
    ensure!(tid >= 0, EINVAL);
    let of: Credentials = task.request(tid, Request::Credentials)?;
    let sets = [of.effective_capabilities, of.permitted_capabilities, of.inheritable_capabilities];
    out.write_array(&[0, 32].map(|shift| sets.map(|set| (set >> shift) as u32))[..count])
}

pub fn capset(task: &mut Task, header: Header, words: Words) -> Result<()> {
    let count = word_count(header)?;
    ensure!([0, task.thread.tid].contains(&header.at(1).read()?), EPERM);
    let words = words.read_array(count)?;
    let set = |index: usize| {
        words.iter().rev().fold(0, |set, word| set << 32 | u64::from(word[index])) & crate::task::ALL_CAPABILITIES
    };
    let (old, [effective, permitted, inheritable]) = (&task.credentials, [0, 1, 2].map(set));
    let may_inherit = if old.can(CAP_SETPCAP) { u64::MAX } else { old.permitted_capabilities };
    ensure!(inheritable & !(old.inheritable_capabilities | may_inherit & old.bounding_capabilities) == 0, EPERM);
    ensure!(permitted & !old.permitted_capabilities == 0 && effective & !permitted == 0, EPERM);
    let new = Credentials {
        effective_capabilities: effective,
        permitted_capabilities: permitted,
        inheritable_capabilities: inheritable,
        ..Credentials::clone(old)
    };
    commit(task, new)
}
