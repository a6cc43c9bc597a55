//! System V IPC and POSIX message queues, and what the three System V families have in common.

pub mod mailbox;
pub mod messages;
pub mod segments;
pub mod semaphores;

use super::linux_flags;
use crate::errno::{Errno, Result};
use crate::guest::GuestPtr;
use crate::ipc::sysv;
use crate::task::Task;
use libos_protocol::ipc::{Answer, Kind, Lookup, ObjectId, Op, Status};
use pal_abi::Deadline;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const IPC_RMID: i32 = 0;
const IPC_SET: i32 = 1;
const IPC_STAT: i32 = 2;
const IPC_INFO: i32 = 3;
const IPC_NOWAIT: u32 = 0o4000;

linux_flags! {
    /// The low nine bits are permissions.
    pub struct GetFlags: u32 { IPC_CREAT = 0o1000, IPC_EXCL = 0o2000, SHM_HUGETLB = 0o4000 }
}

/// `struct ipc64_perm`.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
struct Permissions {
    key: i32,
    uid: u32,
    gid: u32,
    creator_uid: u32,
    creator_gid: u32,
    mode: u32,
    sequence: u16,
    unused: [u16; 11],
}

impl Permissions {
    fn of(&Status { id, key, ownership, .. }: &Status) -> Self {
        Self {
            key,
            uid: ownership.uid,
            gid: ownership.gid,
            creator_uid: ownership.creator_uid,
            creator_gid: ownership.creator_gid,
            mode: ownership.mode.into(),
            sequence: id.sequence() as u16,
            unused: [0; 11],
        }
    }
}

/// The structure that one family's `IPC_STAT` fills, and the commands that differ from the others' only in number.
trait Description: Sized + FromBytes + IntoBytes + Immutable {
    const KIND: Kind;
    /// `IPC_STAT` by index; and the same without a permission check.
    const STAT: i32;
    const STAT_ANY: i32;

    fn of(status: &Status) -> Option<Self>;

    /// What `IPC_SET` takes from it: the permissions, and a queue's capacity.
    fn settings(&self) -> (Permissions, u64);
}

fn object(kind: Kind, number: i32) -> Result<ObjectId> {
    Ok(ObjectId { kind, number: number.try_into().map_err(|_| Errno::EINVAL)? })
}

fn get(task: &Task, kind: Kind, key: i32, size: u64, flags: GetFlags) -> Result<u32> {
    let (create, exclusive) = (flags.contains(GetFlags::IPC_CREAT), flags.contains(GetFlags::IPC_EXCL));
    sysv::get(task, Lookup { kind, key, size, mode: flags.bits() as u16 & 0o777, create, exclusive })
}

/// Does an operation that doesn't wait, and gives the number that it answers, or 0.
fn command(task: &Task, id: ObjectId, op: Op) -> Result<u32> {
    Ok(if let Answer::Number(number) = sysv::perform(task, id, &op, Deadline::NEVER)? { number } else { 0 })
}

/// The commands that every family has, but for `IPC_INFO`.
fn control<D: Description>(task: &Task, id: ObjectId, which: i32, buffer: GuestPtr<D>) -> Result<u32> {
    let (status, result) = match which {
        IPC_RMID => return command(task, id, Op::Remove),
        IPC_SET => {
            let (Permissions { uid, gid, mode, .. }, capacity) = buffer.read()?.settings();
            return command(task, id, Op::Configure { uid, gid, mode: mode as u16, capacity });
        }
        IPC_STAT => (sysv::status(task, id)?, 0),
        _ if which == D::STAT || which == D::STAT_ANY => {
            sysv::status_at(task, D::KIND, id.number, which == D::STAT).map(|status| (status, status.id.number))?
        }
        _ => return Err(Errno::EINVAL),
    };
    buffer.write(&D::of(&status).ok_or(Errno::EIO)?).map(|()| result)
}

/// `IPC_INFO` and its kin: writes what `summary` makes of all objects of a kind, and gives the highest index in use.
fn inform<T: IntoBytes + Immutable>(
    task: &Task,
    kind: Kind,
    buffer: GuestPtr<T>,
    summary: impl FnOnce(&[Status]) -> T,
) -> Result<u32> {
    let all = sysv::list(task, kind)?;
    buffer.write(&summary(&all))?;
    Ok(all.last().map_or(0, |status| status.id.index()))
}

fn saturated(total: u64) -> u32 {
    total.min(i32::MAX as u64) as u32
}
