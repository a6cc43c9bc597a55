//! What belongs to the sandbox and to no process: IDs, sessions, ptys and IPC objects.

use crate::{Bytes, Contents, Pid, Usage};
use alloc::vec::Vec;

records! {
    pub struct Namespace {
        /// The next ID to give out, plus 2^22 for each time that IDs have wrapped.
        pub next_id: u64,
        /// The host name and the like, if they were changed.
        pub values: Vec<(u8, Bytes)>,
        /// All processes, with PID 1 and zombies.
        pub processes: Vec<Listed>,
        /// Each controlling terminal, with its session and foreground group. The caller's is 0.
        pub terminals: Vec<(u64, Pid, Pid)>,
        pub ptys: Vec<(u32, Pty)>,
        pub objects: Vec<Object>,
    }

    /// What other processes can know of one.
    pub struct Listed {
        pub pid: Pid,
        /// How often IDs had wrapped when it got its own.
        pub lap: u32,
        pub parent: Pid,
        pub group: Pid,
        pub session: Pid,
        pub terminal: Option<u64>,
        pub exit_signal: u8,
        pub execed: bool,
        pub started: u64,
        pub profile: Profile,
        pub state: State,
        pub usage: Usage,
    }

    pub struct Profile {
        pub credentials: Identity,
        pub name: [u8; 16],
        pub subreaper: bool,
    }

    pub struct Identity {
        pub uid: u32,
        pub euid: u32,
        pub suid: u32,
        pub gid: u32,
        pub egid: u32,
        pub may_kill: bool,
    }

    /// The last thing that happened to a process, with its signal or exit code.
    pub enum State {
        Running,
        Stopped(u8),
        Continued,
        Exited(u8),
        Killed(u8),
        Dumped(u8),
    }

    pub struct Pty {
        pub user: u32,
        pub size: WindowSize,
        pub is_locked: bool,
        /// The slave has been open, and no longer is.
        pub is_deserted: bool,
        /// In packet mode: the `TIOCPKT_*` that the master has yet to read.
        pub packet_events: Option<u8>,
        pub discipline: Discipline,
    }

    pub struct Discipline {
        pub settings: TerminalSettings,
        /// What the slave can read: each byte, or an end of file, and whether a canonical read stops there.
        pub input: Vec<(Option<u8>, bool)>,
        /// The line that is being edited, and the column where its echo began.
        pub line: (Bytes, usize),
        pub next_is_literal: bool,
        pub is_stopped: bool,
        /// What the master can read, and the column after that.
        pub output: (Bytes, usize),
    }

    /// The kernel's `struct termios`.
    pub struct TerminalSettings {
        pub input: u32,
        pub output: u32,
        pub control: u32,
        pub local: u32,
        pub discipline: u8,
        pub characters: [u8; 19],
    }

    pub struct WindowSize {
        pub rows: u16,
        pub columns: u16,
        pub width: u16,
        pub height: u16,
    }

    /// A System V object, or a POSIX queue. Its times are in seconds since 1970.
    pub struct Object {
        pub number: u32,
        pub key: i32,
        pub ownership: Ownership,
        pub changed: u64,
        pub body: ObjectBody,
    }

    pub struct Ownership {
        pub uid: u32,
        pub gid: u32,
        pub creator_uid: u32,
        pub creator_gid: u32,
        pub mode: u16,
    }

    pub enum ObjectBody {
        Semaphores {
            /// Each with its last user.
            values: Vec<(u16, Pid)>,
            /// What to add to which semaphore when a process ends.
            undo: Vec<(Pid, u16, i16)>,
            operated: u64,
        },
        Queue(Queue),
        Segment { size: u64, creator: Pid, last_user: Pid, attached: u64, detached: u64, contents: Contents },
        Mailbox(Queue, Mailbox),
    }

    pub struct Queue {
        pub capacity: u64,
        pub max_size: u64,
        /// Who last sent and when, as for the next.
        pub sent: (Pid, u64),
        pub received: (Pid, u64),
        /// Each with its type or priority, in the order of the queue.
        pub messages: Vec<(u64, Bytes)>,
    }

    /// What a POSIX queue has beyond its messages.
    pub struct Mailbox {
        pub name: Option<Bytes>,
        /// Whose `RLIMIT_MSGQUEUE` it uses, and how much of it.
        pub user: u32,
        pub charge: u64,
        /// Who has called `mq_notify`.
        pub request: Option<(Pid, Notification)>,
    }

    /// What is to happen when a message comes to an empty queue.
    pub enum Notification {
        Nothing,
        /// With its `si_value`.
        Signal(u8, u64),
        /// `SIGEV_THREAD`: a cookie for the netlink socket on which a thread of the C library waits.
        Cookie(i32, [u8; 32]),
    }
}

mirror!(pal_abi::TerminalSettings, TerminalSettings { input, output, control, local, discipline, characters });
mirror!(pal_abi::WindowSize, WindowSize { rows, columns, width, height });
