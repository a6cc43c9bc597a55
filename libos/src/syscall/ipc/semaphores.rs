//! System V semaphores.

use super::*;
use crate::errno::ensure;
use crate::syscall::Address;
use crate::time::Timespec;
use libos_protocol::ipc::limits::{SEMMNI, SEMMNS, SEMMSL, SEMOPM, SEMVMX};
use libos_protocol::ipc::{Adjustment, Adjustments, Detail};

const GETPID: i32 = 11;
const GETVAL: i32 = 12;
const GETALL: i32 = 13;
const GETNCNT: i32 = 14;
const GETZCNT: i32 = 15;
const SETVAL: i32 = 16;
const SETALL: i32 = 17;
const SEM_INFO: i32 = 19;
const SEM_UNDO: u16 = 0x1000;
/// The size of an undo record, which `IPC_INFO` reports.
const SEMUSZ: u32 = 20;

/// `struct sembuf`.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes)]
pub struct Operation {
    index: u16,
    change: i16,
    flags: u16,
}

/// `struct semid64_ds`.
#[repr(C)]
#[derive(Default, FromBytes, IntoBytes, Immutable)]
struct SetDescription {
    permissions: Permissions,
    operated: [u64; 2],
    changed: [u64; 2],
    count: u64,
    unused: [u64; 2],
}

impl Description for SetDescription {
    const KIND: Kind = Kind::Semaphores;
    const STAT: i32 = 18;
    const STAT_ANY: i32 = 20;

    fn of(status: &Status) -> Option<Self> {
        let Detail::Semaphores { count, operated } = status.detail else { return None };
        let permissions = Permissions::of(status);
        Some(Self {
            permissions,
            operated: [operated, 0],
            changed: [status.changed, 0],
            count: count.into(),
            unused: [0; 2],
        })
    }

    fn settings(&self) -> (Permissions, u64) {
        (self.permissions, 0)
    }
}

pub fn semget(task: &Task, key: i32, count: i32, flags: GetFlags) -> Result<u32> {
    get(task, Kind::Semaphores, key, count.try_into().map_err(|_| Errno::EINVAL)?, flags)
}

pub fn semop(task: &Task, set: i32, operations: GuestPtr<Operation>, count: u32) -> Result<()> {
    semtimedop(task, set, operations, count, GuestPtr::default())
}

#[inline]
pub fn semtimedop(
    task: &Task,
    set: i32,
    operations: GuestPtr<Operation>,
    count: u32,
    timeout: GuestPtr<Timespec>,
) -> Result<()> {
    ensure!(count <= SEMOPM, E2BIG);
    ensure!(count > 0, EINVAL);
    let mut list = Adjustments::new();
    for position in 0..count as usize {
        let Operation { index, change, flags } = operations.at(position).read()?;
        list.push(Adjustment { index, change, wait: u32::from(flags) & IPC_NOWAIT == 0, undo: flags & SEM_UNDO != 0 });
    }
    let id = object(Kind::Semaphores, set)?;
    let deadline = task.deadline_of(timeout)?;
    match sysv::perform(task, id, &Op::Adjust(list), deadline) {
        Err(Errno::ETIMEDOUT) => Err(Errno::EAGAIN),
        outcome => outcome.map(drop),
    }
}

pub fn semctl(task: &Task, set: i32, index: u32, which: i32, Address(argument): Address) -> Result<u32> {
    let id = object(Kind::Semaphores, set)?;
    let values = GuestPtr::<u16>::new(argument);
    match which {
        GETPID => command(task, id, Op::LastUser(index)),
        GETVAL => command(task, id, Op::Value(index)),
        GETNCNT | GETZCNT => command(task, id, Op::Waiting(index, which == GETZCNT)),
        SETVAL => {
            let value = u16::try_from(argument as i32).ok().filter(|value| *value <= SEMVMX).ok_or(Errno::ERANGE)?;
            command(task, id, Op::SetValue(index, value))
        }
        GETALL => match sysv::perform(task, id, &Op::Values, Deadline::NEVER)? {
            Answer::Values(all) => values.write_array(&all).map(|()| 0),
            _ => Err(Errno::EIO),
        },
        SETALL => {
            let count = command(task, id, Op::Count)?.min(SEMMSL);
            command(task, id, Op::SetValues(values.read_array(count as usize)?))
        }
        IPC_INFO | SEM_INFO => inform(task, id.kind, values.cast(), |all| {
            let used = [all.len() as u32, saturated(all.iter().map(|status| status.detail.size()).sum())];
            let [usz, aem] = if which == SEM_INFO { used } else { [SEMUSZ, SEMVMX.into()] };
            // `struct seminfo`: map, mni, mns, mnu, msl, opm, ume, usz, vmx, aem.
            [SEMMNS, SEMMNI, SEMMNS, SEMMNS, SEMMSL, SEMOPM, SEMOPM, usz, SEMVMX.into(), aem]
        }),
        _ => control::<SetDescription>(task, id, which, values.cast()),
    }
}
