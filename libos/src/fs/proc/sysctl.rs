//! `/proc/sys`: the libOS's own limits. None can be changed.

use super::fixed::Fixed::{self, *};
use super::fixed::{Table, line};
use crate::errno::Result;
use crate::file::MAX_DESCRIPTORS;
use crate::system::{self, Name};
use crate::task::Task;
use crate::{host, io, net};
use alloc::vec::Vec;
use libos_protocol::PID_MAX;
use libos_protocol::ipc::limits::*;
use linux_raw_sys::general::{CAP_LAST_CAP, NGROUPS_MAX};
use zerocopy::IntoBytes;

pub const SYSCTL: Table = &[
    ("fs", Directory(FS)),
    ("kernel", Directory(KERNEL)),
    ("net", Directory(&[("core", Directory(NET_CORE))])),
    ("vm", Directory(VM)),
];

/// Whom a file appears to belong to when its owner is hidden.
const OVERFLOW_ID: Fixed = Number(65534);

const FS: Table = &[
    ("aio-max-nr", Number(io::aio::MAX_EVENTS as u64)),
    ("file-max", Number(i64::MAX as u64)),
    ("inotify", Directory(INOTIFY)),
    ("mqueue", Directory(MAILBOXES)),
    ("nr_open", Number(MAX_DESCRIPTORS as u64)),
    ("overflowgid", OVERFLOW_ID),
    ("overflowuid", OVERFLOW_ID),
    ("pipe-max-size", Number(io::pipe::MAX_UNPRIVILEGED_CAPACITY as u64)),
    ("protected_hardlinks", Number(1)),
    ("suid_dumpable", Number(0)),
];

/// Linux's defaults. The host's own limits apply, and it doesn't tell them.
const INOTIFY: Table =
    &[("max_queued_events", Number(16384)), ("max_user_instances", Number(128)), ("max_user_watches", Number(8192))];

const MAILBOXES: Table = &[
    ("msg_default", Number(MQ_MSG_MAX as u64)),
    ("msg_max", Number(MQ_MSG_MAX as u64)),
    ("msgsize_default", Number(MQ_MSGSIZE_MAX as u64)),
    ("msgsize_max", Number(MQ_MSGSIZE_MAX as u64)),
    ("queues_max", Number(MQ_QUEUES_MAX as u64)),
];

const KERNEL: Table = &[
    ("cap_last_cap", Number(CAP_LAST_CAP as u64)),
    ("core_pattern", Text("core\n")),
    ("domainname", Made(|_| name(Name::Domain))),
    ("hostname", Made(|_| name(Name::Host))),
    ("msgmax", Number(MSGMAX as u64)),
    ("msgmnb", Number(MSGMNB as u64)),
    ("msgmni", Number(MSGMNI as u64)),
    ("ngroups_max", Number(NGROUPS_MAX as u64)),
    ("osrelease", Made(|_| line(system::RELEASE))),
    ("ostype", Text("Linux\n")),
    ("overflowgid", OVERFLOW_ID),
    ("overflowuid", OVERFLOW_ID),
    ("pid_max", Number(PID_MAX as u64)),
    ("random", Directory(RANDOM)),
    ("randomize_va_space", Number(2)),
    ("sem", Made(|_| line(format_args!("{SEMMSL}\t{SEMMNS}\t{SEMOPM}\t{SEMMNI}")))),
    ("shmall", Number(SHMMAX)),
    ("shmmax", Number(SHMMAX)),
    ("shmmni", Number(SHMMNI as u64)),
    ("tainted", Number(0)),
    ("threads-max", Number(PID_MAX as u64)),
    ("version", Made(|_| line(system::VERSION))),
];

const RANDOM: Table = &[
    ("boot_id", Made(boot_id)),
    // Since Linux 5.18 the pool is a 256-bit key, and always full.
    ("entropy_avail", Number(256)),
    ("poolsize", Number(256)),
    ("uuid", Made(|_| uuid())),
];

const NET_CORE: Table = &[
    ("optmem_max", Number(net::MAX_CONTROL as u64)),
    ("rmem_default", Number(net::DEFAULT_BUFFER as u64)),
    ("rmem_max", Number(net::MAX_BUFFER as u64)),
    ("somaxconn", Number(net::MAX_BACKLOG as u64)),
    ("wmem_default", Number(net::DEFAULT_BUFFER as u64)),
    ("wmem_max", Number(net::MAX_BUFFER as u64)),
];

const VM: Table = &[
    ("max_map_count", Number(65530)),
    ("min_free_kbytes", Number(0)),
    ("mmap_min_addr", Made(|_| line(host::start().guest_range.start))),
    ("nr_hugepages", Number(0)),
    ("overcommit_memory", Number(0)),
    ("overcommit_ratio", Number(100)),
    ("swappiness", Number(0)),
];

fn name(name: Name) -> Result<Vec<u8>> {
    Ok([&name.get()[..], b"\n"].concat())
}

/// It is made on first need.
fn boot_id(task: &Task) -> Result<Vec<u8>> {
    if Name::Boot.get().is_empty() {
        Name::Boot.set(task, uuid()?)?;
    }
    Ok(Name::Boot.get())
}

/// A new random UUID, of version 4.
fn uuid() -> Result<Vec<u8>> {
    let mut bits = 0u128;
    host::random_bytes(bits.as_mut_bytes());
    let part = |shift: u32, width: u32| bits >> shift & ((1 << width) - 1);
    let (time, variant) = ([part(96, 32), part(80, 16), part(64, 12)], 0x8000 | part(48, 14));
    line(format_args!("{:08x}-{:04x}-4{:03x}-{variant:04x}-{:012x}", time[0], time[1], time[2], part(0, 48)))
}
