//! The machine's names and state, and randomness.

use crate::errno::{Result, ensure};
use crate::guest::{GuestPtr, InBytes, MAX_TRANSFER, OutBytes};
use crate::syscall::{Flags, linux_flags};
use crate::system::{self, Name};
use crate::task::{Pid, Task};
use crate::time::SECOND;
use crate::{coordination, host};
use alloc::vec::Vec;
use libos_protocol::{Call, Selection};
use linux_raw_sys::general::CAP_SYS_ADMIN;
use pal_abi::{Clock, PAGE_SIZE, Query, SystemInfo};
use zerocopy::{Immutable, IntoBytes};

const MAX_NAME: usize = 64;

linux_flags! {
    pub struct RandomFlags: u32 { GRND_NONBLOCK, GRND_RANDOM, GRND_INSECURE }
}

pub fn uname(_task: &Task, out: GuestPtr<[[u8; MAX_NAME + 1]; 6]>) -> Result<()> {
    let (host, domain) = (Name::Host.get(), Name::Domain.get());
    let names = [b"Linux", &*host, system::RELEASE.as_bytes(), system::VERSION.as_bytes(), b"x86_64", &domain];
    out.write(
        &names.map(|name| core::array::from_fn(|at| name.get(at).filter(|_| at < MAX_NAME).copied().unwrap_or(0))),
    )
}

fn set_name(task: &Task, name: Name, text: InBytes, len: u32) -> Result<()> {
    ensure!(task.credentials.can(CAP_SYS_ADMIN), EPERM);
    ensure!(len as usize <= MAX_NAME, EINVAL);
    name.set(task, text.read(len as usize)?)
}

pub fn sethostname(task: &Task, text: InBytes, len: u32) -> Result<()> {
    set_name(task, Name::Host, text, len)
}

pub fn setdomainname(task: &Task, text: InBytes, len: u32) -> Result<()> {
    set_name(task, Name::Domain, text, len)
}

/// `struct sysinfo`.
#[repr(C)]
#[derive(Default, IntoBytes, Immutable)]
pub struct GuestSystemInfo {
    uptime: u64,
    load: [u64; 3],
    total_memory: u64,
    free_memory: u64,
    shared_buffers_and_swap: [u64; 4],
    processes: u64,
    high_memory: [u64; 2],
    memory_unit: u64,
}

pub fn sysinfo(task: &Task, out: GuestPtr<GuestSystemInfo>) -> Result<()> {
    let mut machine = SystemInfo::default();
    host::query(&host::start().process, Query::System(&mut machine))?;
    let processes: Vec<Pid> = coordination::call(task, Call::List(Selection::All))?;
    out.write(&GuestSystemInfo {
        uptime: host::now(Clock::Monotonic).div_ceil(SECOND),
        load: machine.load,
        total_memory: machine.total_memory,
        free_memory: machine.free_memory,
        processes: processes.len().min(u16::MAX.into()) as u64,
        memory_unit: 1,
        ..GuestSystemInfo::default()
    })
}

pub fn getrandom(task: &Task, out: OutBytes, len: usize, flags: RandomFlags) -> Result<usize> {
    ensure!(!flags.known()?.contains(RandomFlags::GRND_RANDOM | RandomFlags::GRND_INSECURE), EINVAL);
    let len = len.min(MAX_TRANSFER);
    out.sink(len)?;
    let mut block = [0; PAGE_SIZE / 16];
    for done in (task.restart.progress.take()..len).step_by(block.len()) {
        if done > 0 {
            task.check_interrupt().inspect_err(|_| task.restart.progress.set(done))?;
        }
        let bytes = &mut block[..(len - done).min(PAGE_SIZE / 16)];
        host::random_bytes(bytes);
        if let Err(error) = OutBytes(out.0 + done).write(bytes) {
            return if done > 0 { Ok(done) } else { Err(error) };
        }
    }
    Ok(len)
}
