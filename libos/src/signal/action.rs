//! What a process does with each signal.

use super::{Signal, SignalSet};
use crate::coordination;
use crate::errno::{Errno, Result};
use crate::snapshot::{Restorer, Save, Saver};
use crate::sync::Mutex;
use crate::task::Task;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use linux_raw_sys::general::*;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const DEFAULT: usize = 0;
const IGNORE: usize = 1;
/// Linux drops the other flags, so that a program can tell which it has.
const KNOWN_FLAGS: u32 = SA_NOCLDSTOP
    | SA_NOCLDWAIT
    | SA_SIGINFO
    | SA_ONSTACK
    | SA_RESTART
    | SA_NODEFER
    | SA_RESETHAND
    | SA_RESTORER
    | SA_EXPOSE_TAGBITS;

/// The kernel's `struct sigaction`.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, Serialize, Deserialize)]
pub struct Action {
    pub handler: usize,
    flags: u64,
    pub restorer: usize,
    pub mask: SignalSet,
}

impl Action {
    pub fn has(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }

    pub fn is_default(&self) -> bool {
        self.handler == DEFAULT
    }

    /// Whether it is `SIG_IGN`.
    pub fn is_ignore(&self) -> bool {
        self.handler == IGNORE
    }

    pub fn is_handler(&self) -> bool {
        !self.is_default() && !self.is_ignore()
    }

    fn discards(&self, signal: Signal) -> bool {
        self.is_ignore() || self.is_default() && SignalSet::IGNORED_BY_DEFAULT.contains(signal)
    }
}

pub struct Actions {
    table: Mutex<[Action; 64]>,
    /// The signals whose delivery would do nothing. It follows `table`, and spares senders the lock.
    discarded: AtomicU64,
}

fn index(signal: Signal) -> usize {
    usize::from(signal.number() - 1)
}

impl Actions {
    fn new(table: [Action; 64]) -> Self {
        let discarded = SignalSet::ALL.iter().filter(|signal| table[index(*signal)].discards(*signal));
        let discarded = discarded.fold(SignalSet::default(), |set, signal| set | signal.into());
        Self { table: Mutex::new(table), discarded: discarded.0.into() }
    }

    pub fn ignoring(signals: SignalSet) -> Self {
        let mut table = [Action::default(); 64];
        signals.blockable().iter().for_each(|signal| table[index(signal)].handler = IGNORE);
        Self::new(table)
    }

    pub fn to_stored(&self) -> Vec<stored::Action> {
        self.table.lock().iter().map(|action| stored::Action(zerocopy::transmute!(*action))).collect()
    }

    pub fn from_stored(records: &[stored::Action]) -> Option<Self> {
        let records = <&[stored::Action; 64]>::try_from(records).ok()?;
        Some(Self::new(records.each_ref().map(|record| zerocopy::transmute!(record.0))))
    }

    pub fn duplicate(&self) -> Self {
        Self { table: Mutex::new(*self.table.lock()), discarded: self.discarded.load(Relaxed).into() }
    }

    pub fn get(&self, signal: Signal) -> Action {
        self.table.lock()[index(signal)]
    }

    /// Gives the old action.
    fn set(&self, signal: Signal, action: Action) -> Action {
        let mut table = self.table.lock();
        let others = self.discarded() & !SignalSet::from(signal);
        self.discarded.store(if action.discards(signal) { others | signal.into() } else { others }.0, Relaxed);
        core::mem::replace(&mut table[index(signal)], action)
    }

    pub fn reset(&self, signal: Signal) {
        self.set(signal, Action { handler: DEFAULT, ..self.get(signal) });
    }

    /// For a new program: only `SIG_IGN` stays.
    pub fn reset_handlers(&self) {
        let fresh = Self::ignoring(self.matching(Action::is_ignore));
        let mut table = self.table.lock();
        self.discarded.store(fresh.discarded().0, Relaxed);
        *table = fresh.table.into_inner();
    }

    pub fn discarded(&self) -> SignalSet {
        SignalSet(self.discarded.load(Relaxed))
    }

    /// The signals whose actions pass `test`.
    pub fn matching(&self, test: impl Fn(&Action) -> bool) -> SignalSet {
        SignalSet(self.table.lock().iter().rev().fold(0, |set, action| set << 1 | u64::from(test(action))))
    }
}

impl Save for Actions {
    fn save(&self, out: &mut Saver) -> Result<()> {
        out.put(self.table.lock().as_slice())
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        input.take::<Vec<Action>>()?.try_into().map(Self::new).map_err(|_| Errno::EIO)
    }
}

impl Task {
    /// sigaction(2). Gives the old action.
    pub fn set_action(&self, signal: Signal, new: Action) -> Action {
        let new = Action { flags: new.flags & u64::from(KNOWN_FLAGS), mask: new.mask.blockable(), ..new };
        let old = self.process.actions.set(signal, new);
        if new.discards(signal) {
            super::send::discard(&self.process, signal.into());
        }
        if signal == Signal::SIGCHLD {
            self.publish_reaping();
        }
        old
    }

    /// Tells the protocol whether the process's children leave zombies.
    pub fn publish_reaping(&self) {
        let action = self.process.actions.get(Signal::SIGCHLD);
        let at_once = action.is_ignore() || action.has(SA_NOCLDWAIT);
        coordination::with_member(|member| member.set_reaps_at_once(self.process.pid, at_once));
    }
}
