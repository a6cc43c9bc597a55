//! What a process asks of the sandbox, and what it hears from it.

use crate::ipc::{Answer, IpcEvent, Lock, Request, Status};
use crate::{Pid, Pin, Record, TerminalId};
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// Names an outstanding [`Call`] within its member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ticket(pub(crate) u64);

/// Names an [`Event::Asked`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Question {
    /// Which leader relayed it.
    pub(crate) epoch: u32,
    pub(crate) number: u64,
}

/// A signal on its way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signal {
    /// From 1 to 64, or 0 to test for the target.
    pub number: u8,
    /// Up to 128 bytes of the libOS's choice. Empty in the signals that the leader makes up (`SI_KERNEL`).
    pub info: Vec<u8>,
}

impl Signal {
    /// A signal with no information.
    pub fn plain(number: u8) -> Self {
        Self { number, info: Vec::new() }
    }

    /// Whether each one counts, so that two can't be merged.
    pub(crate) fn is_realtime(&self) -> bool {
        u32::from(self.number) >= linux_raw_sys::general::SIGRTMIN
    }
}

/// Who sent a signal: its `si_pid` and `si_uid`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sender {
    /// The process.
    pub pid: Pid,
    /// Its real user.
    pub uid: u32,
}

/// Whom a signal is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    /// The process that has this ID, or a thread with it.
    Process(Pid),
    /// The process behind a pidfd.
    Pinned(Pin),
    /// One thread.
    Thread {
        /// The process that it must belong to, for tgkill.
        process: Option<Pid>,
        /// Its ID.
        thread: Pid,
    },
    /// A process group; 0 is the caller's.
    Group(Pid),
    /// Every process but PID 1 and the caller.
    All,
    /// A terminal's foreground group.
    Foreground(TerminalId),
}

/// Which processes to list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Selection {
    /// All, with PID 1 and zombies.
    All,
    /// Those of a group.
    Group(Pid),
    /// Those with this real user.
    User(u32),
    /// The children of a process.
    Children(Pid),
}

/// Whom a terminal controls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terminal {
    /// The session.
    pub session: Pid,
    /// Its foreground group, which may have no processes left.
    pub foreground: Pid,
}

/// A request to the leader. Each gives `()`, unless it names another type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    /// Does nothing. Once it is answered, all that this member sent before it is visible to everyone.
    Flush,
    /// Sends a signal, under kill's permission rule. The caller gets its own share as an [`Event::Signal`] too.
    Kill(Target, Signal),
    /// Sends a signal as the kernel does, with no sender and no permission check.
    Raise(Target, Signal),
    /// Gives the [`Record`] of the process that has this ID, or a thread with it.
    Describe(Pid),
    /// Gives a sorted `Vec<Pid>`.
    List(Selection),
    /// Gives the [`Pid`] of the oldest process in the picoprocess with this host identity.
    Identify(u64),
    /// Raises [`Event::Asked`] where this process or thread lives, and gives the answer, a `Vec<u8>`.
    /// `ESRCH` if it has no program, has ended or ends first; `EIO` if it stays silent.
    Ask(Pid, Vec<u8>),
    /// setpgid.
    SetGroup {
        /// The process; 0 is the caller.
        pid: Pid,
        /// The group; 0 is the process's own ID.
        group: Pid,
    },
    /// setsid.
    NewSession,
    /// Gives a `bool`: whether the caller's group is orphaned.
    IsOrphaned,
    /// `TIOCSCTTY`. Opening a terminal without `O_NOCTTY` is the same, with the error ignored.
    AcquireTerminal {
        /// Which.
        terminal: TerminalId,
        /// Whether to take it from another session. The libOS checks for `CAP_SYS_ADMIN`.
        steal: bool,
    },
    /// `TIOCNOTTY`.
    ReleaseTerminal(TerminalId),
    /// Gives the [`Terminal`], or `ENOTTY` if it controls no session. If it is the caller's,
    /// [`Member::foreground`](crate::Member::foreground) knows the answer from now on.
    DescribeTerminal(TerminalId),
    /// `TIOCSPGRP`, after the libOS's check for SIGTTOU.
    SetForeground(TerminalId, Pid),
    /// The terminal is gone, as when a pty's master closes.
    HangUp(TerminalId),
    /// Sets what [`Member::value`](crate::Member::value) gives everywhere, to at most 4,096 bytes.
    SetValue(u8, Vec<u8>),
    /// See [`ipc`](crate::ipc).
    Ipc(Request),
}

impl Call {
    /// Whether it may go to a new leader, though the old one may have carried it out.
    pub(crate) fn can_repeat(&self) -> bool {
        match self {
            Self::Kill(_, signal) | Self::Raise(_, signal) => !signal.is_realtime(),
            Self::Ipc(request) => request.can_repeat(),
            _ => true,
        }
    }
}

/// A type that a [`Call`] can give.
pub trait FromReply: Sized {
    /// `None` if the reply holds another type.
    fn from_reply(reply: Reply) -> Option<Self>;
}

macro_rules! replies {
    ($($variant:ident($type:ty),)*) => {
        /// Any of the types that a [`Call`] can give.
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Reply {
            $(#[doc = concat!("A `", stringify!($type), "`.")] $variant($type),)*
        }

        $(impl From<$type> for Reply {
            fn from(value: $type) -> Self {
                Self::$variant(value)
            }
        }

        impl FromReply for $type {
            fn from_reply(reply: Reply) -> Option<Self> {
                if let Reply::$variant(value) = reply { Some(value) } else { None }
            }
        })*
    };
}

replies! {
    Done(()),
    Flag(bool),
    Number(u32),
    Numbers(Vec<u32>),
    Bytes(Vec<u8>),
    Record(Record),
    Terminal(Terminal),
    Pty(crate::pty::Status),
    Lock(Option<Lock>),
    Answer(Answer),
    Statuses(Vec<Status>),
}

impl FromReply for Reply {
    fn from_reply(reply: Reply) -> Option<Self> {
        Some(reply)
    }
}

/// Something that the libOS must act on. `pid` is always a process of this member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// [`Member::reply`](crate::Member::reply) has something for this ticket: wake the thread that waits for it.
    Replied(Ticket),
    /// [`Member::take_id`](crate::Member::take_id) is worth trying again.
    Ids,
    /// Make a signal pending.
    Signal {
        /// In which process.
        pid: Pid,
        /// For which thread, if only one may take it.
        thread: Option<Pid>,
        /// The signal.
        signal: Signal,
        /// `None` for the kernel.
        sender: Option<Sender>,
    },
    /// A child changed, or was adopted: wake the threads in wait4.
    Child {
        /// The parent.
        pid: Pid,
        /// The child.
        child: Record,
        /// The signal to send the parent, unless it ignores SIGCHLD or `SA_NOCLDSTOP` applies.
        signal: Option<u8>,
    },
    /// The parent ended: send the signal of `PR_SET_PDEATHSIG`, if there is one.
    ParentEnded {
        /// The orphan.
        pid: Pid,
        /// Its former parent.
        parent: Pid,
    },
    /// A process given to [`Member::watch`](crate::Member::watch) has ended, and so has the watch.
    Ended {
        /// The watcher.
        pid: Pid,
        /// The process that ended.
        watched: Pin,
    },
    /// Another process made a [`Call::Ask`]: give it a [`Member::answer`](crate::Member::answer).
    Asked {
        /// The process asked.
        pid: Pid,
        /// The ID that the asker named: `pid`, or one of its threads.
        thread: Pid,
        /// What to pass to `answer`.
        question: Question,
        /// What the asker sent.
        text: Vec<u8>,
    },
    /// See [`ipc`](crate::ipc).
    Ipc(IpcEvent),
}
