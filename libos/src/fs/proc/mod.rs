//! `/proc`. Every file is made afresh from the libOS's own state, and from what the host ABI tells of the machine.

mod answer;
mod cpuinfo;
pub(super) mod cpus;
pub(super) mod fixed;
mod machine;
mod maps;
mod mounts;
mod network;
mod process;
mod status;
mod subject;
mod sysctl;

pub use answer::answer;

use super::synthetic::Synthetic;
use crate::{coordination, ipc};
use alloc::format;
use alloc::sync::Arc;
use fixed::Fixed::*;
use fixed::{Numbered, Table};
use libos_protocol::ipc::Kind;
use libos_protocol::{Call, Selection};

pub fn root() -> Arc<dyn Synthetic> {
    Arc::new(Mixed(TOP, &PROCESSES))
}

const TOP: Table = &[
    ("cmdline", Text("\n")),
    ("cpuinfo", Made(cpuinfo::cpuinfo)),
    ("filesystems", Made(mounts::filesystems)),
    ("loadavg", Made(machine::loadavg)),
    ("meminfo", Made(machine::meminfo)),
    ("mounts", Symlink("self/mounts")),
    ("net", Directory(network::NET)),
    ("self", Pointer(|task| format!("{}", task.process.pid))),
    ("stat", Made(machine::stat)),
    ("swaps", Text("Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority\n")),
    ("sys", Directory(sysctl::SYSCTL)),
    ("sysvipc", Directory(SYSTEM_V)),
    ("thread-self", Pointer(|task| format!("{}/task/{}", task.process.pid, task.thread.tid))),
    ("uptime", Made(machine::uptime)),
    ("version", Made(machine::version)),
    ("vmstat", Made(machine::vmstat)),
];

const SYSTEM_V: Table = &[
    ("msg", Made(|task| Ok(ipc::report(task, Kind::Messages)?.into()))),
    ("sem", Made(|task| Ok(ipc::report(task, Kind::Semaphores)?.into()))),
    ("shm", Made(|task| Ok(ipc::report(task, Kind::Segment)?.into()))),
];

const PROCESSES: Numbered = Numbered {
    prefix: "",
    list: |task| coordination::call(task, Call::List(Selection::All)),
    find: process::directory,
};
