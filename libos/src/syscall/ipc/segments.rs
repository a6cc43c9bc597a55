//! System V shared memory.

use super::*;
use crate::errno::ensure;
use crate::ipc::segment;
use crate::memory::{Placement, page_floor};
use crate::syscall::Address;
use libos_protocol::ipc::Detail;
use libos_protocol::ipc::limits::{SHMMAX, SHMMNI};
use linux_raw_sys::general::{CAP_IPC_LOCK, RLIMIT_MEMLOCK};
use pal_abi::{PAGE_SIZE, Protection};

const SHM_LOCK: i32 = 11;
const SHM_UNLOCK: i32 = 12;
const SHM_INFO: i32 = 14;

linux_flags! {
    pub struct AttachFlags: u32 { SHM_RDONLY = 0o10000, SHM_RND = 0o20000, SHM_REMAP = 0o40000, SHM_EXEC = 0o100000 }
}

/// `struct shmid64_ds`.
#[repr(C)]
#[derive(Default, FromBytes, IntoBytes, Immutable)]
pub struct SegmentDescription {
    permissions: Permissions,
    size: u64,
    attached: u64,
    detached: u64,
    changed: u64,
    creator: u32,
    last_user: u32,
    attachments: u64,
    unused: [u64; 2],
}

impl Description for SegmentDescription {
    const KIND: Kind = Kind::Segment;
    const STAT: i32 = 13;
    const STAT_ANY: i32 = 15;

    fn of(status: &Status) -> Option<Self> {
        let Detail::Segment(segment) = status.detail else { return None };
        Some(Self {
            permissions: Permissions::of(status),
            size: segment.size,
            attached: segment.attached,
            detached: segment.detached,
            changed: status.changed,
            creator: segment.creator,
            last_user: segment.last_user,
            attachments: segment.attachments,
            unused: [0; 2],
        })
    }

    fn settings(&self) -> (Permissions, u64) {
        (self.permissions, 0)
    }
}

pub fn shmget(task: &Task, key: i32, size: u64, flags: GetFlags) -> Result<u32> {
    let creates = key == 0 || flags.contains(GetFlags::IPC_CREAT);
    ensure!(!(creates && flags.contains(GetFlags::SHM_HUGETLB)), ENOMEM);
    get(task, Kind::Segment, key, size, flags)
}

pub fn shmat(task: &Task, segment: i32, Address(wanted): Address, flags: AttachFlags) -> Result<usize> {
    let (id, address) = (object(Kind::Segment, segment)?, page_floor(wanted));
    let replaces = flags.contains(AttachFlags::SHM_REMAP);
    ensure!((address == wanted || flags.contains(AttachFlags::SHM_RND)) && !(replaces && address == 0), EINVAL);
    let placement = match wanted {
        0 => Placement::Near(0),
        _ if replaces => Placement::Replacing(address),
        _ => Placement::Exactly(address),
    };
    let mut protection = Protection::READ;
    protection.set(Protection::WRITE, !flags.contains(AttachFlags::SHM_RDONLY));
    protection.set(Protection::EXECUTE, flags.contains(AttachFlags::SHM_EXEC));
    segment::attach(task, id, placement, protection)
}

pub fn shmdt(task: &Task, Address(address): Address) -> Result<()> {
    ensure!(address.is_multiple_of(PAGE_SIZE), EINVAL);
    segment::detach(task, address)
}

pub fn shmctl(task: &Task, segment: i32, which: i32, buffer: GuestPtr<SegmentDescription>) -> Result<u32> {
    let id = object(Kind::Segment, segment)?;
    match which {
        SHM_LOCK | SHM_UNLOCK => {
            let may_lock = task.credentials.can(CAP_IPC_LOCK) || task.process.limits.soft(RLIMIT_MEMLOCK) > 0;
            ensure!(may_lock || which == SHM_UNLOCK, EPERM);
            command(task, id, Op::SetLocked(which == SHM_LOCK))
        }
        // `struct shminfo64`: max, min, mni, seg, all, and four unused words.
        IPC_INFO => {
            inform(task, id.kind, buffer.cast(), |_| [SHMMAX, 1, SHMMNI.into(), SHMMNI.into(), SHMMAX, 0, 0, 0, 0])
        }
        // `struct shm_info`: segments, pages, and four counts of resident and swapped pages.
        SHM_INFO => inform(task, id.kind, buffer.cast(), |all| {
            let pages = all.iter().map(|status| status.detail.size().div_ceil(PAGE_SIZE as u64));
            [all.len() as u64, pages.fold(0, u64::saturating_add), 0, 0, 0, 0]
        }),
        _ => control(task, id, which, buffer),
    }
}
