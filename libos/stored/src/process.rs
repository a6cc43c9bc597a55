//! Living processes, their threads and their memory.

use crate::{Bytes, FileId, Lock, Pid, Piece, Place, Range, Usage};
use alloc::vec::Vec;

records! {
    pub struct Process {
        pub pid: Pid,
        pub family: Family,
        /// Soft and hard, by `RLIMIT_*`.
        pub limits: [(u64, u64); 16],
        pub settings: Settings,
        pub executable: Option<Place>,
        /// From signal 1.
        pub actions: Vec<Action>,
        pub pending: Vec<SignalInfo>,
        pub timers: Timers,
        pub usage: Usage,
        pub cpu_time: u64,
        /// What the last thread to call `exit` passed.
        pub last_exit_code: u8,
        /// Its record locks, each with an open file that could take it.
        pub locks: Vec<(FileId, Lock)>,
        /// Its tables of descriptors: number, file and `FD_CLOEXEC`.
        pub tables: Vec<Vec<(i32, FileId, bool)>>,
        pub directories: Vec<Directories>,
        pub threads: Vec<Thread>,
        pub memory: Memory,
    }

    pub struct Family {
        /// Oldest first, each with whether a wait has reported its present state.
        pub children: Vec<(Pid, bool)>,
        /// How many of them were born before its last `execve`.
        pub born_before_exec: u64,
        /// What those that it has reaped used.
        pub reaped: Usage,
        pub reaps_at_once: bool,
    }

    /// What `prctl` and `personality` set.
    pub struct Settings {
        pub personality: u32,
        pub undumpable: bool,
        pub no_new_privileges: bool,
        pub subreaper: bool,
        pub parent_death_signal: Option<u8>,
        /// The `membarrier` commands that it has registered for.
        pub barriers: u32,
        pub oom_score_adjustment: i16,
    }

    /// The four words of the kernel's `struct sigaction`.
    pub struct Action(pub [u64; 4]);

    /// The first six words of a `siginfo_t`. The padding after its code is 1 if a timer sent it.
    pub struct SignalInfo(pub [u64; 6]);

    pub struct Timers {
        /// By `ITIMER_*`.
        pub interval: [Timer; 3],
        pub posix: Vec<(u32, Timer)>,
        pub next_id: u32,
    }

    pub struct Timer {
        pub clock: Clock,
        /// The clock that it runs on, and the reading at which it is due.
        pub due: Option<(Clock, u64)>,
        pub period: u64,
        /// Its signal, its value, and the thread that it is for.
        pub notification: Option<(u8, u64, Option<Pid>)>,
        pub overrun: u32,
    }

    #[derive(Copy)]
    pub enum Clock {
        Calendar,
        Monotonic,
        Process,
        /// The process's CPU time in user mode.
        User,
        Thread(Pid),
        OtherProcess(Pid),
    }

    pub struct Directories {
        pub current: Place,
        pub root: Place,
        pub umask: u32,
    }

    pub struct Thread {
        pub tid: Pid,
        pub name: [u8; 16],
        pub cpu: Cpu,
        pub credentials: Credentials,
        pub scheduling: Scheduling,
        pub blocked: u64,
        /// The mask to go back to, while a call has one of its own.
        pub saved_mask: Option<u64>,
        pub pending: Vec<SignalInfo>,
        pub signal_stack: SignalStack,
        pub clear_tid: usize,
        pub robust_list: u64,
        pub cpu_time: u64,
        /// Indexes into its process's `tables` and `directories`.
        pub table: usize,
        pub directories: usize,
        pub call: Option<Call>,
    }

    pub struct Cpu {
        /// From `r8` to `rflags`, as in a `struct sigcontext`.
        pub registers: [u64; 18],
        pub fs_base: usize,
        /// The 512 bytes of FXSAVE.
        pub legacy: Bytes,
        /// The other XSAVE components that are in use, by number.
        pub components: Vec<(u32, Bytes)>,
        /// The vector, error code and address of its last fault.
        pub fault: (u32, u64, u64),
    }

    /// A system call in progress. The registers still hold its number and arguments.
    pub struct Call {
        /// Linux's `ERESTART*`.
        pub reason: u16,
        /// The bytes that it has moved already.
        pub progress: usize,
        /// When it times out, and whether that is on the calendar.
        pub deadline: Option<(u64, bool)>,
        /// The file that it waits for, whatever its descriptor means by now.
        pub file: Option<FileId>,
    }

    pub struct Credentials {
        pub user: Ids,
        pub group: Ids,
        pub groups: Vec<u32>,
        pub effective_capabilities: u64,
        pub permitted_capabilities: u64,
        pub inheritable_capabilities: u64,
        pub bounding_capabilities: u64,
        pub keeps_capabilities: bool,
    }

    pub struct Ids {
        pub real: u32,
        pub effective: u32,
        pub saved: u32,
        pub files: u32,
    }

    pub struct Scheduling {
        pub policy: u32,
        pub priority: u32,
        pub nice: i32,
        pub resets_on_fork: bool,
        pub io_priority: u32,
        pub timer_slack: u64,
        pub default_timer_slack: u64,
    }

    pub struct SignalStack {
        pub base: usize,
        pub len: usize,
        pub disarms: bool,
    }

    pub struct Memory {
        /// Where mappings go unless the program says otherwise.
        pub arena: Range,
        pub layout: Layout,
        /// `MCL_FUTURE`.
        pub locks_future: bool,
        pub regions: Vec<Region>,
    }

    /// Where `execve` put things.
    pub struct Layout {
        pub code: Range,
        pub data: Range,
        pub heap: Range,
        pub stack_start: usize,
        pub arguments: Range,
        pub environment: Range,
        pub auxiliary_vector: Vec<[u64; 2]>,
    }

    pub struct Region {
        pub range: Range,
        /// Its `PROT_*`.
        pub protection: u32,
        pub traits: Vec<Trait>,
        pub backing: Backing,
        /// The private pages that differ from the backing.
        pub pages: Vec<Piece>,
    }

    #[derive(Copy)]
    pub enum Trait {
        Shared,
        NeverWritable,
        GrowsDown,
        Locked,
        Sparse,
        SkippedOnFork,
        WipedOnFork,
    }

    pub enum Backing {
        Zeros,
        Heap,
        Stack,
        /// The libOS's vDSO, whose entries never move.
        Gate,
        /// With the offset of the region's first byte, as for the next.
        File(Place, u64),
        /// The System V segment with this ID.
        Segment(u32, u64),
    }
}
