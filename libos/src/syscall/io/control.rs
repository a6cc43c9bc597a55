//! fcntl, ioctl and flock.

use super::descriptor::descriptor_limit;
use crate::coordination;
use crate::errno::{Errno, Result, ensure};
use crate::file::{Fd, File, OpenFlags, Owner};
use crate::guest::GuestPtr;
use crate::host;
use crate::io::lock;
use crate::io::pipe::Pipe;
use crate::syscall::Address;
use crate::task::Task;
use alloc::vec::Vec;
use libos_protocol::{Call, Pid, Record, Selection};
use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::{FIOASYNC, FIOCLEX, FIONBIO, FIONCLEX};
use pal_abi::{Change, Extent, Lock, LockKind, LockOwner, Query, Seals, Whence};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const LAST_SIGNAL: u32 = 64;

fn set_close_on_exec(task: &Task, fd: Fd, value: bool) -> Result<usize> {
    task.files.with(fd, |descriptor| descriptor.close_on_exec = value).map(|()| 0)
}

pub fn fcntl(task: &Task, fd: Fd, command: u32, Address(argument): Address) -> Result<usize> {
    let (file, number) = (task.files.get_any(fd)?, argument as u32);
    match command {
        F_DUPFD | F_DUPFD_CLOEXEC => {
            ensure!(u64::from(number) < descriptor_limit(task), EINVAL);
            Ok(task.reserve_fd(number as usize)?.install(file, command == F_DUPFD_CLOEXEC).0 as usize)
        }
        F_GETFD => task.files.with(fd, |descriptor| descriptor.close_on_exec.into()),
        F_SETFD => set_close_on_exec(task, fd, number & FD_CLOEXEC != 0),
        F_GETFL => Ok(file.current_flags(task)?.bits() as usize),
        F_DUPFD_QUERY => Ok(alloc::sync::Arc::ptr_eq(&file, &task.files.get_any(Fd(number as i32))?).into()),
        _ if file.flags().contains(OpenFlags::O_PATH) => Err(Errno::EBADF),
        F_SETFL => set_flags(task, &file, OpenFlags::from_bits_retain(number)).map(|()| 0),
        F_GETLK | F_SETLK | F_SETLKW | F_OFD_GETLK | F_OFD_SETLK | F_OFD_SETLKW => {
            record_lock(task, &file, command, GuestPtr::new(argument)).map(|()| 0)
        }
        F_GETOWN | F_SETOWN | F_GETOWN_EX | F_SETOWN_EX | F_GETSIG | F_SETSIG => owner(task, &file, command, argument),
        F_GETPIPE_SZ => Pipe::of(&file).ok_or(Errno::EBADF)?.capacity(),
        F_SETPIPE_SZ => Pipe::of(&file).ok_or(Errno::EBADF)?.set_capacity(task, number),
        F_GET_SEALS | F_ADD_SEALS => seals(&file, (command == F_ADD_SEALS).then_some(number)),
        // With no events, it removes watches, of which there are none.
        F_NOTIFY if number & !DN_MULTISHOT == 0 => Ok(0),
        F_GETLEASE => Ok(F_UNLCK as usize),
        _ => Err(Errno::EINVAL),
    }
}

fn set_flags(task: &Task, file: &File, flags: OpenFlags) -> Result<()> {
    if (flags - file.flags()).contains(OpenFlags::O_NOATIME) {
        ensure!(file.metadata(task)?.user == task.credentials.user.files || task.credentials.can(CAP_FOWNER), EPERM);
    }
    file.set_flags(task, flags)
}

fn seals(file: &File, added: Option<u32>) -> Result<usize> {
    let stream = file.ops().host_stream()?.ok_or(Errno::EINVAL)?;
    let outcome = match added {
        None => host::query(stream, Query::Seals),
        Some(seals) => {
            ensure!(file.flags().can_write(), EPERM);
            host::change(stream, &Change::Seals(Seals::from_bits(seals).ok_or(Errno::EINVAL)?))
        }
    };
    outcome.map(|seals| seals as usize).map_err(|errno| if errno == Errno::EOPNOTSUPP { Errno::EINVAL } else { errno })
}

fn owner(task: &Task, file: &File, command: u32, argument: usize) -> Result<usize> {
    let (old, pair) = (*file.owner.lock(), GuestPtr::<[u32; 2]>::new(argument));
    let [kind, id] = match (command, argument as i32) {
        (F_GETOWN, _) if old.kind == F_OWNER_PGRP => return Ok((old.id as usize).wrapping_neg()),
        (F_GETOWN, _) => return Ok(old.id as usize),
        (F_GETOWN_EX, _) => return pair.write(&[old.kind, old.id]).map(|()| 0),
        (F_GETSIG, _) => return Ok(old.signal as usize),
        (F_SETSIG, signal) => {
            ensure!(signal as u32 <= LAST_SIGNAL, EINVAL);
            file.owner.lock().signal = signal as u32;
            return Ok(0);
        }
        (F_SETOWN, id) => [if id < 0 { F_OWNER_PGRP } else { F_OWNER_PID }, id.unsigned_abs()],
        _ => pair.read()?,
    };
    ensure!(kind <= F_OWNER_PGRP, EINVAL);
    if id != 0 && coordination::call::<Record>(task, Call::Describe(id)).is_err() {
        ensure!(!coordination::call::<Vec<Pid>>(task, Call::List(Selection::Group(id)))?.is_empty(), ESRCH);
    }
    *file.owner.lock() = Owner { kind, id, ..old };
    Ok(0)
}

/// `struct flock`.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
struct RecordLock {
    kind: u16,
    whence: u16,
    _padding: u32,
    start: i64,
    len: i64,
    pid: i32,
    _end_padding: u32,
}

impl RecordLock {
    fn extent(&self, task: &Task, file: &File) -> Result<Extent> {
        let base = match self.whence.into() {
            SEEK_SET => 0,
            SEEK_CUR => file.ops().seek(task, Whence::Current, 0).unwrap_or(0),
            SEEK_END => file.metadata(task)?.size,
            _ => return Err(Errno::EINVAL),
        };
        let start = self.start.checked_add_unsigned(base).ok_or(Errno::EOVERFLOW)?;
        ensure!(start >= 0 && start + self.len.min(0) >= 0, EINVAL);
        ensure!(self.len <= 0 || start.checked_add(self.len - 1).is_some(), EOVERFLOW);
        Ok(Extent { offset: (start + self.len.min(0)) as u64, len: self.len.unsigned_abs() })
    }
}

fn record_lock(task: &Task, file: &File, command: u32, pointer: GuestPtr<RecordLock>) -> Result<()> {
    let request = pointer.read()?;
    let extent = request.extent(task, file)?;
    let (kind, is_allowed) = match request.kind.into() {
        F_RDLCK => (LockKind::Shared, file.flags().can_read()),
        F_WRLCK => (LockKind::Exclusive, file.flags().can_write()),
        F_UNLCK if command != F_GETLK => (LockKind::Unlocked, true),
        _ => return Err(Errno::EINVAL),
    };
    let owner = if matches!(command, F_GETLK | F_SETLK | F_SETLKW) { LockOwner::Process } else { LockOwner::Stream };
    ensure!(owner == LockOwner::Process || request.pid == 0, EINVAL);
    let wanted = Lock { owner, kind, extent };
    if !matches!(command, F_GETLK | F_OFD_GETLK) {
        ensure!(is_allowed, EBADF);
        return lock::set(task, file, wanted, matches!(command, F_SETLKW | F_OFD_SETLKW));
    }
    pointer.write(&match lock::conflict(task, file, wanted)? {
        None => RecordLock { kind: F_UNLCK as u16, ..request },
        Some((found, holder)) => RecordLock {
            kind: if found.kind == LockKind::Shared { F_RDLCK } else { F_WRLCK } as u16,
            whence: SEEK_SET as u16,
            start: found.extent.offset as i64,
            len: found.extent.len as i64,
            pid: if found.owner == LockOwner::Process { holder } else { -1 },
            ..request
        },
    })
}

pub fn flock(task: &Task, fd: Fd, operation: u32) -> Result<()> {
    let kind = match operation & !LOCK_NB {
        LOCK_SH => LockKind::Shared,
        LOCK_EX => LockKind::Exclusive,
        LOCK_UN => LockKind::Unlocked,
        _ => return Err(Errno::EINVAL),
    };
    let wanted = Lock { owner: LockOwner::WholeFile, kind, extent: Extent::default() };
    lock::set(task, &*task.files.get(fd)?, wanted, operation & LOCK_NB == 0)
}

pub fn ioctl(task: &Task, fd: Fd, Address(request): Address, Address(argument): Address) -> Result<usize> {
    let (file, request) = (task.files.get(fd)?, request as u32);
    let set_flag = |flag| {
        let is_on = GuestPtr::<i32>::new(argument).read()? != 0;
        let mut flags = file.current_flags(task)?;
        flags.set(flag, is_on);
        file.set_flags(task, flags).map(|()| 0)
    };
    match request {
        FIOCLEX | FIONCLEX => set_close_on_exec(task, fd, request == FIOCLEX),
        FIONBIO => set_flag(OpenFlags::O_NONBLOCK),
        FIOASYNC => set_flag(OpenFlags::FASYNC),
        _ => file.ops().ioctl(task, &file, request, argument),
    }
}
