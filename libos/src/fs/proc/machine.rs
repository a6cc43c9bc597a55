//! The files about the whole machine. What the host ABI doesn't tell is 0.

use super::cpus;
use super::fixed::line;
use crate::errno::Result;
use crate::task::{Pid, Task};
use crate::time::{CLOCK_TICK, SECOND};
use crate::{coordination, host, system};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use libos_protocol::{Call, Selection};
use pal_abi::{Clock, PAGE_SIZE, Query, SystemInfo};

fn system_info() -> Result<SystemInfo> {
    let mut info = SystemInfo::default();
    host::query(&host::start().process, Query::System(&mut info)).map(|_| info)
}

/// The number of processes, and the highest ID among them.
fn census(task: &Task) -> Result<(usize, Pid)> {
    let all: Vec<Pid> = coordination::call(task, Call::List(Selection::All))?;
    Ok((all.len(), all.last().copied().unwrap_or(0)))
}

fn ticks_since_boot() -> u64 {
    host::now(Clock::Monotonic) / CLOCK_TICK
}

fn hundredths(value: u64) -> String {
    format!("{}.{:02}", value / 100, value % 100)
}

pub fn meminfo(_task: &Task) -> Result<Vec<u8>> {
    const UNKNOWN: &str = "Buffers Cached SwapCached Active Inactive Active(anon) Inactive(anon) Active(file) \
        Inactive(file) Unevictable Mlocked SwapTotal SwapFree Dirty Writeback AnonPages Mapped Shmem Slab \
        SReclaimable SUnreclaim KernelStack PageTables Committed_AS AnonHugePages";
    let SystemInfo { total_memory: total, free_memory: free, .. } = system_info()?;
    let sizes = [("MemTotal", total), ("MemFree", free), ("MemAvailable", free)].into_iter();
    let sizes = sizes.chain(UNKNOWN.split(' ').map(|name| (name, 0))).chain([("CommitLimit", total)]);
    let sizes: String =
        sizes.map(|(name, bytes)| format!("{:15} {:8} kB\n", format!("{name}:"), bytes >> 10)).collect();
    line(sizes + "HugePages_Total:       0\nHugePages_Free:        0\nHugepagesize:       2048 kB")
}

pub fn vmstat(_task: &Task) -> Result<Vec<u8>> {
    let free = system_info()?.free_memory / PAGE_SIZE as u64;
    line(format_args!("nr_free_pages {free}\npgpgin 0\npgpgout 0\npswpin 0\npswpout 0\npgfault 0\npgmajfault 0"))
}

/// The host doesn't say what its CPUs do, so all their time shows as idle.
pub fn stat(task: &Task) -> Result<Vec<u8>> {
    let (ticks, count, (processes, _)) = (ticks_since_boot(), cpus::count(), census(task)?);
    let times = |name: &str, idle: u64| format!("cpu{name} 0 0 0 {idle} 0 0 0 0 0 0\n");
    let (all, each) = (times(" ", ticks * u64::from(count)), (0..count).map(|cpu| times(&format!("{cpu}"), ticks)));
    let boot = host::now(Clock::Calendar).saturating_sub(host::now(Clock::Monotonic)) / SECOND;
    let each: String = each.collect();
    line(format_args!(
        "{all}{each}intr 0\nctxt 0\nbtime {boot}\nprocesses {processes}\nprocs_running 1\nprocs_blocked 0"
    ))
}

pub fn uptime(_task: &Task) -> Result<Vec<u8>> {
    let ticks = ticks_since_boot();
    line(format_args!("{} {}", hundredths(ticks), hundredths(ticks * u64::from(cpus::count()))))
}

pub fn loadavg(task: &Task) -> Result<Vec<u8>> {
    let loads = system_info()?.load.map(|load| hundredths(load.saturating_mul(100) >> 16)).join(" ");
    let (processes, newest) = census(task)?;
    line(format_args!("{loads} 1/{processes} {newest}"))
}

pub fn version(_task: &Task) -> Result<Vec<u8>> {
    line(format_args!("Linux version {} (graphene) (rustc) {}", system::RELEASE, system::VERSION))
}
