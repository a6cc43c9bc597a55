//! Control messages: see cmsg(3).

use crate::errno::{Errno, Result, ensure};
use crate::file::{Fd, File};
use crate::guest::GuestPtr;
use crate::net::{Control, Identity, MAX_CONTROL, MessageFlags, Note};
use crate::task::{Ids, Task};
use alloc::sync::Arc;
use alloc::vec::Vec;
use libos_protocol::{Call, Record};
use linux_raw_sys::general::{CAP_SETGID, CAP_SETUID, CAP_SYS_ADMIN};
use linux_raw_sys::net::{SCM_CREDENTIALS, SCM_RIGHTS, SOL_SOCKET};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Linux's `SCM_MAX_FD`.
const MAX_FILES: usize = 253;
const HEADER: usize = size_of::<Header>();
const ALIGNMENT: usize = size_of::<usize>();

/// `struct cmsghdr`.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Header {
    len: usize,
    level: u32,
    kind: u32,
}

pub fn read_control(task: &Task, address: GuestPtr<u8>, len: usize) -> Result<Control> {
    ensure!(len <= MAX_CONTROL, ENOBUFS);
    let (bytes, mut control) = (address.read_array(len)?, Control::default());
    let mut rest = bytes.as_slice();
    while let Ok((header, _)) = Header::read_from_prefix(rest) {
        let data = rest.get(HEADER..header.len).ok_or(Errno::EINVAL)?;
        match (header.level, header.kind) {
            (SOL_SOCKET, SCM_RIGHTS) => {
                let numbers = data.as_chunks().0;
                ensure!(control.files.len() + numbers.len() <= MAX_FILES, EINVAL);
                for number in numbers {
                    control.files.push(task.files.get_any(Fd(i32::from_ne_bytes(*number)))?);
                }
            }
            (SOL_SOCKET, SCM_CREDENTIALS) => {
                let claimed = Identity::read_from_bytes(data).map_err(|_| Errno::EINVAL)?;
                control.sender = Some(check_claim(task, claimed)?);
            }
            (SOL_SOCKET, _) => return Err(Errno::EINVAL),
            (level, kind) => control.notes.push(Note { level, kind, value: data.into() }),
        }
        rest = rest.get(header.len.next_multiple_of(ALIGNMENT)..).unwrap_or_default();
    }
    Ok(control)
}

/// unix(7): only the privileged may send as someone else.
fn check_claim(task: &Task, claimed: Identity) -> Result<Identity> {
    let credentials = &task.credentials;
    let may_be = |ids: Ids, id, capability| ids.holds(id) || credentials.can(capability);
    ensure!(claimed.user != u32::MAX && claimed.group != u32::MAX, EINVAL);
    ensure!(may_be(credentials.user, claimed.user, CAP_SETUID), EPERM);
    ensure!(may_be(credentials.group, claimed.group, CAP_SETGID), EPERM);
    if claimed.pid != task.process.pid {
        ensure!(credentials.can(CAP_SYS_ADMIN), EPERM);
        crate::coordination::call::<Record>(task, Call::Describe(claimed.pid))?;
    }
    Ok(claimed)
}

/// The guest's buffer for control messages.
pub struct ControlBuffer {
    address: GuestPtr<u8>,
    room: usize,
    pub used: usize,
    pub is_truncated: bool,
}

impl ControlBuffer {
    pub fn new(address: GuestPtr<u8>, len: usize) -> Self {
        Self { address, room: if address.is_null() { 0 } else { len }, used: 0, is_truncated: false }
    }

    pub fn deliver(&mut self, task: &Task, control: Control, flags: MessageFlags) {
        for Note { level, kind, value } in &control.notes {
            self.is_truncated |= self.push(*level, *kind, value).is_err();
        }
        if let Some(sender) = control.sender {
            self.is_truncated |= self.push(SOL_SOCKET, SCM_CREDENTIALS, sender.as_bytes()).is_err();
        }
        if !control.files.is_empty() {
            self.install(task, control.files, flags.contains(MessageFlags::MSG_CMSG_CLOEXEC));
        }
    }

    /// Files that find no room, here or in the descriptor table, are closed.
    fn install(&mut self, task: &Task, files: Vec<Arc<File>>, close_on_exec: bool) {
        let fitting = (self.room - self.used).saturating_sub(HEADER) / size_of::<i32>();
        let slots: Vec<_> = files.iter().take(fitting).map_while(|_| task.reserve_fd(0).ok()).collect();
        let numbers: Vec<_> = slots.iter().map(|slot| slot.fd().0).collect();
        let is_told = !slots.is_empty() && self.push(SOL_SOCKET, SCM_RIGHTS, numbers.as_bytes()).is_ok();
        self.is_truncated |= !is_told || slots.len() < files.len();
        for (slot, file) in slots.into_iter().zip(files).filter(|_| is_told) {
            slot.install(file, close_on_exec);
        }
    }

    /// Writes as much of a message as fits.
    fn push(&mut self, level: u32, kind: u32, data: &[u8]) -> Result<()> {
        let room = self.room - self.used;
        let len = data.len().min(room.checked_sub(HEADER).ok_or(Errno::ENOBUFS)?);
        self.is_truncated |= len < data.len();
        let header = Header { len: HEADER + len, level, kind };
        self.address.at(self.used).write_array(&[header.as_bytes(), &data[..len]].concat())?;
        self.used += room.min(header.len.next_multiple_of(ALIGNMENT));
        Ok(())
    }
}
