//! What the threads of a process share, and the list of the processes that live in this picoprocess.
//!
//! That is one, but for a `vfork` or `CLONE_VM` child that hasn't called `execve` yet.

use super::{Limits, Pid, Thread, WaitQueue};
use crate::file::FdTable;
use crate::fs::{FsContext, Location};
use crate::host;
use crate::ipc::Replicas;
use crate::memory::AddressSpace;
use crate::signal::{Actions, Pending, Signal, SignalSet};
use crate::snapshot::{saved_by_serde, saved_fields};
use crate::sync::Mutex;
use crate::time::Timers;
use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use libos_protocol::State;
use pal_abi::{Query, Usage};
use serde::{Deserialize, Serialize};

/// The usual ID of the process that runs the program.
pub const FIRST_PID: Pid = 2;

/// The process with which the sandbox ends. One that splits off keeps its ID.
pub fn first_pid() -> Pid {
    host::config().first_pid.unwrap_or(FIRST_PID)
}

static HOSTED: Mutex<BTreeMap<Pid, Arc<Process>>> = Mutex::new(BTreeMap::new());

/// What `prctl` and `personality` set.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Settings {
    pub personality: u32,
    pub undumpable: bool,
    pub no_new_privileges: bool,
    pub subreaper: bool,
    pub parent_death_signal: Option<Signal>,
    /// The `membarrier` commands that it has registered for.
    pub barriers: u32,
    pub oom_score_adjustment: i16,
}

saved_by_serde!(Settings);

#[derive(Default)]
pub struct Life {
    /// How it ends, once that is decided.
    pub ending: Option<State>,
    /// It has gone to another picoprocess, so its threads end here in silence.
    pub moved: bool,
    /// What the last thread to call `exit` passed.
    pub last_exit_code: u8,
}

impl Life {
    pub(super) fn outcome(&self) -> State {
        self.ending.unwrap_or(State::Exited(self.last_exit_code))
    }
}

pub struct Process {
    pub pid: Pid,
    /// A copy of what the protocol's record says.
    pub parent: AtomicU32,
    pub memory: Arc<AddressSpace>,
    pub limits: Limits,
    pub settings: Mutex<Settings>,
    pub executable: Mutex<Option<Location>>,
    pub actions: Arc<Actions>,
    /// The signals that any thread may take.
    pub pending: Pending,
    pub timers: Mutex<Timers>,
    /// Notified when a child changes.
    pub children: WaitQueue,
    pub life: Mutex<Life>,
    pub replicas: Replicas,
    /// Changed under `life`.
    pub stopped: AtomicBool,
    /// How many SIGCONTs it has been sent. Changed under `life`.
    pub continuations: AtomicU32,
    /// What it had used when it was restored, and the CPU time of that.
    pub used_before: (Usage, u64),
    /// To the `graphene exec` that started it.
    pub line: Mutex<Option<pal_abi::Handle>>,
    pub(super) threads: Mutex<BTreeMap<Pid, Arc<Thread>>>,
    pub(super) resources: Mutex<(Weak<FdTable>, Weak<FsContext>)>,
}

saved_fields!(Process { pid, parent, limits, settings, executable, actions, pending, timers } skip {
    memory, children, life, replicas, stopped, continuations, used_before, line, threads, resources,
});

impl Process {
    pub fn new(pid: Pid, parent: Pid, memory: Arc<AddressSpace>, limits: Limits, actions: Arc<Actions>) -> Self {
        Self {
            pid,
            parent: parent.into(),
            memory,
            limits,
            settings: Mutex::default(),
            executable: Mutex::default(),
            actions,
            pending: Pending::default(),
            timers: Mutex::default(),
            children: WaitQueue::default(),
            life: Mutex::default(),
            replicas: Replicas::default(),
            stopped: AtomicBool::new(false),
            continuations: AtomicU32::new(0),
            used_before: Default::default(),
            line: Mutex::default(),
            threads: Mutex::default(),
            resources: Mutex::default(),
        }
    }

    /// A process that inherits what `fork` passes on.
    pub(super) fn heir(&self, pid: Pid, parent: Pid, actions: Arc<Actions>) -> Self {
        let settings = Settings { subreaper: false, parent_death_signal: None, ..*self.settings.lock() };
        let executable = self.executable.lock().clone();
        let new = Self::new(pid, parent, self.memory.clone(), Limits::new(self.limits.all()), actions);
        Self { settings: Mutex::new(settings), executable: Mutex::new(executable), ..new }
    }

    /// The process with this ID, if it lives here.
    pub fn find(pid: Pid) -> Option<Arc<Self>> {
        HOSTED.lock().get(&pid).cloned()
    }

    pub fn all_hosted() -> Vec<Arc<Self>> {
        HOSTED.lock().values().cloned().collect()
    }

    /// Whether it is a container's program, which takes no signal that it has no handler for.
    pub fn is_init(&self) -> bool {
        self.pid == libos_protocol::INIT
    }

    /// Whether no other process lives in this picoprocess.
    pub fn is_alone(&self) -> bool {
        HOSTED.lock().keys().all(|pid| *pid == self.pid)
    }

    pub(super) fn host(self: &Arc<Self>) {
        HOSTED.lock().insert(self.pid, self.clone());
    }

    /// Gives whether it was the last.
    pub(super) fn evict(&self) -> bool {
        let mut hosted = HOSTED.lock();
        hosted.remove(&self.pid);
        hosted.is_empty()
    }

    pub(super) fn forget_all() {
        drop(core::mem::take(&mut *HOSTED.lock()));
    }

    pub fn thread(&self, tid: Pid) -> Option<Arc<Thread>> {
        self.threads.lock().get(&tid).cloned()
    }

    /// Its living threads, in the order of their IDs.
    pub fn threads(&self) -> Vec<Arc<Thread>> {
        self.threads.lock().values().cloned().collect()
    }

    /// The first thread that passes `test`, trying the main one before the others.
    pub fn find_thread(&self, test: impl Fn(&Thread) -> bool) -> Option<Arc<Thread>> {
        let threads = self.threads.lock();
        threads.get(&self.pid).into_iter().chain(threads.values()).find(|thread| test(thread)).cloned()
    }

    /// Interrupts a thread that wants `signal`, and gives whether there is one.
    pub fn interrupt_taker(&self, signal: Signal) -> bool {
        if let Some(taker) = self.find_thread(|thread| thread.wants(signal) && !thread.is_lending.load(SeqCst)) {
            taker.carrier.interrupt();
            return true;
        }
        // A thread in `vfork` takes no signal until its child has left, but it can be killed.
        let is_fatal = !(SignalSet::STOPS | SignalSet::IGNORED_BY_DEFAULT).contains(signal) && !self.is_init();
        if self.find_thread(|thread| thread.wants(signal) && thread.is_lending.load(SeqCst)).is_some()
            && is_fatal
            && self.actions.get(signal).is_default()
        {
            self.end(State::Killed(signal.number()));
        }
        false
    }

    /// Makes `thread` the only one.
    pub fn retain_only(&self, thread: &Arc<Thread>) {
        *self.threads.lock() = [(thread.tid, thread.clone())].into();
    }

    pub fn thread_count(&self) -> usize {
        self.threads.lock().len()
    }

    /// The main thread's descriptors.
    pub fn files(&self) -> Option<Arc<FdTable>> {
        self.resources.lock().0.upgrade()
    }

    /// The main thread's root and working directory.
    pub fn fs(&self) -> Option<Arc<FsContext>> {
        self.resources.lock().1.upgrade()
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    /// What its picoprocess has used.
    pub fn usage(&self) -> Usage {
        let mut usage = Usage::default();
        let _ = host::query(&host::start().process, Query::Usage(&mut usage));
        libos_protocol::total(usage, self.used_before.0)
    }
}
