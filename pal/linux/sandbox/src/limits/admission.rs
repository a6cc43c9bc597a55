//! Decides whether there is room for one more process or thread.
//!
//! It keeps an upper bound on each count, and takes a census only when a bound meets its limit. A census misses a
//! child that has been admitted but isn't born yet, so those are counted apart.

use super::Limits;
use super::census::{Census, Task};
use linux_raw_sys::general::{CLONE_PARENT, CLONE_VFORK};
use pal_abi::launch::Limit;
use std::collections::{BTreeMap, BTreeSet};

/// The library OS's PID 1, and the threads outside picoprocesses: a monitor, its witness and a helper.
const OWN_PROCESSES: u64 = 1;
const OWN_THREADS: u64 = OWN_PROCESSES + 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Birth {
    Picoprocess,
    /// A thread, a monitor, or a monitor's helper.
    Other,
}

impl Birth {
    /// A picoprocess is copied as its creator's sibling, or started by the monitor with `vfork`.
    pub fn by_flags(flags: u32) -> Self {
        if flags & (CLONE_PARENT | CLONE_VFORK) != 0 { Self::Picoprocess } else { Self::Other }
    }
}

pub struct Admission {
    process_limit: u64,
    thread_limit: u64,
    /// At the last census.
    live_processes: u64,
    /// No more picoprocesses than this have been admitted, and seen by no census.
    unseen: u64,
    thread_bound: u64,
    /// The picoprocesses of the last census.
    seen: BTreeSet<u32>,
    /// The threads that may still be in an admitted `clone`.
    parents: BTreeMap<u32, Birth>,
}

impl Admission {
    pub fn new(limits: &Limits) -> Self {
        Self {
            process_limit: limits.processes.unwrap_or(u64::MAX).saturating_add(OWN_PROCESSES),
            thread_limit: limits.threads_in_force().unwrap_or(u64::MAX).saturating_add(OWN_THREADS),
            live_processes: 0,
            unseen: 0,
            thread_bound: 0,
            seen: BTreeSet::new(),
            parents: BTreeMap::new(),
        }
    }

    /// Admits a child of the thread `parent`, or says which limit is in the way.
    pub fn ask(&mut self, parent: u32, birth: Birth, census: impl FnOnce() -> Census) -> Result<(), Limit> {
        self.parents.remove(&parent);
        if self.check(birth).is_err() {
            // `clone` never sleeps in a way that a signal could end, so a thread that does has left it.
            self.parents.retain(|&parent, _| Task::find(parent).is_some_and(|parent| parent.is_busy));
            self.recount(&census());
            self.check(birth)?;
        }
        self.parents.insert(parent, birth);
        self.unseen += u64::from(birth == Birth::Picoprocess);
        self.thread_bound += 1;
        Ok(())
    }

    fn check(&self, birth: Birth) -> Result<(), Limit> {
        if birth == Birth::Picoprocess && self.live_processes + self.unseen >= self.process_limit {
            Err(Limit::Processes)
        } else if self.thread_bound >= self.thread_limit {
            Err(Limit::Threads)
        } else {
            Ok(())
        }
    }

    fn recount(&mut self, census: &Census) {
        if !census.is_whole {
            return;
        }
        let picoprocesses = || census.members.iter().filter(|member| member.is_picoprocess);
        let seen: BTreeSet<_> = picoprocesses().map(|member| member.id).collect();
        let newly_seen = seen.difference(&self.seen).count() as u64;
        let expected = self.parents.values().filter(|&&birth| birth == Birth::Picoprocess).count() as u64;
        self.unseen = self.unseen.saturating_sub(newly_seen).min(expected);
        self.seen = seen;
        self.live_processes = picoprocesses().filter(|member| !member.is_ending).count() as u64;
        self.thread_bound = census.members.iter().map(|member| member.threads).sum::<u64>() + self.parents.len() as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nobody() -> Census {
        Census { members: Vec::new(), cpu_time: Default::default(), is_whole: true }
    }

    #[test]
    fn a_child_that_is_not_born_yet_takes_its_place() {
        let mut admission = Admission::new(&Limits { processes: Some(0), ..Limits::default() });
        let (running, gone) = (rustix::thread::gettid().as_raw_pid() as u32, u32::MAX);
        assert_eq!(admission.ask(running, Birth::Picoprocess, nobody), Ok(()));
        assert_eq!(admission.ask(gone, Birth::Picoprocess, nobody), Err(Limit::Processes));
        // The same thread asks again, so its first call is over, and has left no child.
        assert_eq!(admission.ask(running, Birth::Picoprocess, nobody), Ok(()));
    }

    #[test]
    fn a_census_with_gaps_frees_no_place() {
        let mut admission = Admission::new(&Limits { processes: Some(0), ..Limits::default() });
        assert_eq!(admission.ask(u32::MAX, Birth::Picoprocess, nobody), Ok(()));
        let partial = || Census { is_whole: false, ..nobody() };
        assert_eq!(admission.ask(u32::MAX, Birth::Picoprocess, partial), Err(Limit::Processes));
        assert_eq!(admission.ask(u32::MAX, Birth::Picoprocess, nobody), Ok(()));
    }
}
