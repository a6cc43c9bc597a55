//! `stat`, `statm` and `status`: three views of one [`Status`].

use super::cpus;
use crate::task::{Credentials, Ids};
use crate::time::CLOCK_TICK;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use libos_protocol::{Pid, Record, TerminalId, pty};
use pal_abi::{PAGE_SIZE, Range, Usage};
use serde::{Deserialize, Serialize};

/// A process, seen through one of its threads.
pub struct Status {
    pub record: Record,
    pub thread: Pid,
    /// The foreground group of its terminal.
    pub foreground: Option<Pid>,
    pub live: Live,
}

/// What only the process itself knows.
#[derive(Serialize, Deserialize)]
pub struct Live {
    pub name: Vec<u8>,
    pub is_running: bool,
    pub credentials: Credentials,
    pub threads: usize,
    pub usage: Usage,
    pub reaped_usage: Usage,
    pub numbers: Numbers,
    pub signals: Signals,
    /// Zombies and PID 1 have none.
    pub memory: Option<Memory>,
    pub cpus: Vec<u32>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Numbers {
    pub umask: u32,
    pub nice: i32,
    pub policy: u32,
    pub realtime_priority: u32,
    pub descriptor_slots: usize,
    pub no_new_privileges: bool,
    pub resident_limit: u64,
    pub signal_limit: u64,
}

/// Sets of signals: bit `n - 1` for signal `n`.
#[derive(Default, Serialize, Deserialize)]
pub struct Signals {
    /// The number that wait.
    pub queued: usize,
    pub pending: u64,
    pub shared_pending: u64,
    pub blocked: u64,
    pub ignored: u64,
    pub caught: u64,
}

/// Sizes in bytes, and then addresses.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Memory {
    pub size: usize,
    pub locked: usize,
    pub resident_anonymous: usize,
    pub resident_in_files: usize,
    pub writable: usize,
    pub stack: usize,
    pub executable: usize,
    pub stack_start: usize,
    pub heap_start: usize,
    pub code: Range,
    pub data: Range,
    pub arguments: Range,
    pub environment: Range,
}

impl Memory {
    fn resident(&self) -> usize {
        self.resident_anonymous.saturating_add(self.resident_in_files)
    }
}

/// A `comm` without its padding.
pub fn trim_name(name: &[u8]) -> Vec<u8> {
    name.iter().copied().take_while(|byte| *byte != 0).collect()
}

impl Live {
    /// For a process that runs no program: all that its record tells.
    pub fn from_record(record: &Record) -> Self {
        let known = record.profile.credentials;
        let mut credentials = Credentials::new(known.euid, known.egid, Vec::new());
        (credentials.user.real, credentials.user.saved, credentials.group.real) = (known.uid, known.suid, known.gid);
        Self {
            name: trim_name(&record.profile.name),
            is_running: false,
            credentials,
            threads: 1,
            usage: record.usage,
            reaped_usage: Usage::default(),
            numbers: Numbers::default(),
            signals: Signals::default(),
            memory: None,
            cpus: (0..cpus::count()).collect(),
        }
    }
}

/// A terminal's device number, in the old 32-bit encoding.
fn device_of(terminal: TerminalId) -> u64 {
    // The caller's terminal is `/dev/console`.
    let (major, minor) = pty::number_of(terminal).map_or((5, 1), |pty| (136, u64::from(pty)));
    (minor & 0xf_ff00) << 12 | major << 8 | minor & 0xff
}

/// Writes values with a space between them.
macro_rules! columns {
    ($($value:expr),* $(,)?) => { [$(format!("{}", $value)),*].join(" ") };
}

impl Status {
    fn state(&self) -> &'static str {
        match self.record.state {
            state if state.has_ended() => "Z (zombie)",
            state if state.is_stopped() => "T (stopped)",
            _ if self.live.is_running => "R (running)",
            _ => "S (sleeping)",
        }
    }

    /// The 52 columns of proc_pid_stat(5).
    #[rustfmt::skip]
    pub fn stat(&self) -> Vec<u8> {
        let (record, Live { usage, reaped_usage: reaped, numbers, signals, .. }) = (&self.record, &self.live);
        let (memory, ticks) = (self.live.memory.unwrap_or_default(), |time: u64| time / CLOCK_TICK);
        let terminal = record.terminal.map_or(0, device_of);
        let priority = match numbers.realtime_priority { 0 => 20 + i64::from(numbers.nice), level => -1 - i64::from(level) };
        let classic = |set: u64| set & 0x7fff_ffff;
        let columns = columns![
            &self.state()[..1], record.parent, record.group, record.session,
            terminal, self.foreground.map_or(-1, i64::from), 0,
            usage.minor_faults, reaped.minor_faults, usage.major_faults, reaped.major_faults,
            ticks(usage.user_time), ticks(usage.system_time), ticks(reaped.user_time), ticks(reaped.system_time),
            priority, numbers.nice, self.live.threads, 0, ticks(record.started),
            memory.size, memory.resident() / PAGE_SIZE, numbers.resident_limit,
            memory.code.start, memory.code.end, memory.stack_start, 0, 0,
            classic(signals.pending), classic(signals.blocked), classic(signals.ignored), classic(signals.caught),
            0, 0, 0, record.exit_signal, 0, numbers.realtime_priority, numbers.policy, 0, 0, 0,
            memory.data.start, memory.data.end, memory.heap_start,
            memory.arguments.start, memory.arguments.end, memory.environment.start, memory.environment.end,
            if record.state.has_ended() { record.state.wait_status() } else { 0 },
        ];
        [format!("{} (", self.thread).as_bytes(), &self.live.name, format!(") {columns}\n").as_bytes()].concat()
    }

    pub fn statm(&self) -> Vec<u8> {
        let memory = self.live.memory.unwrap_or_default();
        let [size, resident, shared, code, data] =
            [memory.size, memory.resident(), memory.resident_in_files, memory.code_size(), memory.private_size()]
                .map(|bytes| bytes / PAGE_SIZE);
        format!("{size} {resident} {shared} {code} 0 {data} 0\n").into()
    }

    pub fn status(&self) -> Vec<u8> {
        let (record, Live { credentials, numbers, signals, usage, cpus, .. }) = (&self.record, &self.live);
        let ids = |ids: Ids| format!("{}\t{}\t{}\t{}", ids.real, ids.effective, ids.saved, ids.files);
        let groups: Vec<_> = credentials.groups.iter().map(|group| format!("{group}")).collect();
        let (number, set) = (|number: u64| format!("{number}"), |bits: u64| format!("{bits:016x}"));
        let mut rows = Vec::from([
            ("Umask", format!("{:04o}", numbers.umask)),
            ("State", self.state().into()),
            ("Tgid", number(record.pid.into())),
            ("Ngid", number(0)),
            ("Pid", number(self.thread.into())),
            ("PPid", number(record.parent.into())),
            ("TracerPid", number(0)),
            ("Uid", ids(credentials.user)),
            ("Gid", ids(credentials.group)),
            ("FDSize", number(numbers.descriptor_slots as u64)),
            ("Groups", groups.join(" ") + " "),
            ("NStgid", number(record.pid.into())),
            ("NSpid", number(self.thread.into())),
            ("NSpgid", number(record.group.into())),
            ("NSsid", number(record.session.into())),
        ]);
        let sizes = self.live.memory.iter().flat_map(|memory| memory.rows(usage.peak_resident as usize));
        rows.extend(sizes.map(|(name, bytes)| (name, format!("{:8} kB", bytes >> 10))));
        rows.extend([
            ("Threads", number(self.live.threads as u64)),
            ("SigQ", format!("{}/{}", signals.queued, numbers.signal_limit)),
            ("SigPnd", set(signals.pending)),
            ("ShdPnd", set(signals.shared_pending)),
            ("SigBlk", set(signals.blocked)),
            ("SigIgn", set(signals.ignored)),
            ("SigCgt", set(signals.caught)),
            ("CapInh", set(credentials.inheritable_capabilities)),
            ("CapPrm", set(credentials.permitted_capabilities)),
            ("CapEff", set(credentials.effective_capabilities)),
            ("CapBnd", set(credentials.bounding_capabilities)),
            ("CapAmb", set(0)),
            ("NoNewPrivs", number(numbers.no_new_privileges.into())),
            ("Seccomp", number(0)),
            ("Cpus_allowed", cpus::mask(cpus.iter().copied(), cpus::count())),
            ("Cpus_allowed_list", cpus::list(cpus.iter().copied())),
            ("Mems_allowed", number(1)),
            ("Mems_allowed_list", number(0)),
            ("voluntary_ctxt_switches", number(usage.voluntary_switches)),
            ("nonvoluntary_ctxt_switches", number(usage.involuntary_switches)),
        ]);
        let rows: String = rows.iter().map(|(name, value)| format!("{name}:\t{value}\n")).collect();
        let name = self.live.name.iter().flat_map(|byte| match byte {
            b'\n' => b"\\n",
            b'\\' => b"\\\\",
            _ => core::slice::from_ref(byte),
        });
        b"Name:\t".iter().chain(name).chain(b"\n").chain(rows.as_bytes()).copied().collect()
    }
}

impl Memory {
    fn code_size(&self) -> usize {
        self.code.end.saturating_sub(self.code.start)
    }

    fn private_size(&self) -> usize {
        self.writable.saturating_add(self.stack)
    }

    fn rows(&self, peak_resident: usize) -> [(&'static str, usize); 14] {
        [
            ("VmPeak", self.size),
            ("VmSize", self.size),
            ("VmLck", self.locked),
            ("VmPin", 0),
            ("VmHWM", peak_resident.max(self.resident())),
            ("VmRSS", self.resident()),
            ("RssAnon", self.resident_anonymous),
            ("RssFile", self.resident_in_files),
            ("RssShmem", 0),
            ("VmData", self.writable),
            ("VmStk", self.stack),
            ("VmExe", self.code_size()),
            ("VmLib", self.executable.saturating_sub(self.code_size())),
            ("VmSwap", 0),
        ]
    }
}
