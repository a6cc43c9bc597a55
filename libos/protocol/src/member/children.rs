//! A process's table of its children, from which wait4 is answered.

use crate::record::{SIGCHLD, total};
use crate::{Errno, Pid, Pin, Record, Result, State};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use linux_raw_sys::general::{__WALL, __WCLONE, WCONTINUED, WEXITED, WNOWAIT, WSTOPPED};
use pal_abi::Usage;
use serde::{Deserialize, Serialize};

/// Which children to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Which {
    /// All of them.
    Any,
    /// One.
    Process(Pid),
    /// The one behind a pidfd.
    Pinned(Pin),
    /// Those in a group; 0 is the caller's.
    Group(Pid),
}

/// The options of waitid. For wait4, add `WEXITED`. `WNOHANG` is the caller's business.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitOptions(pub u32);

impl WaitOptions {
    fn has(self, flag: u32) -> bool {
        self.0 & flag != 0
    }

    fn covers(self, is_clone: bool) -> bool {
        self.has(__WALL) || self.has(__WCLONE) == is_clone
    }
}

/// The scope that all children are in, whatever their group.
const ANY_GROUP: Pid = 0;
/// Stands beside `WEXITED`, `WSTOPPED` and `WCONTINUED`, for a child that may yet have something to report.
const LIVING: u32 = 0;

/// A list of children that one kind of wait looks at.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Queue {
    group: Pid,
    is_clone: bool,
    condition: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Child {
    record: Record,
    /// Linux reports the oldest child first.
    rank: u64,
    /// Whether a wait has consumed the current state.
    reported: bool,
}

impl Child {
    fn is_clone(&self) -> bool {
        self.record.exit_signal != SIGCHLD
    }

    /// The option that a wait needs to get this child now.
    fn news(&self) -> Option<u32> {
        match self.record.state {
            _ if self.reported => None,
            State::Running => None,
            State::Stopped(_) => Some(WSTOPPED),
            State::Continued => Some(WCONTINUED),
            State::Exited(_) | State::Killed(_) | State::Dumped(_) => Some(WEXITED),
        }
    }

    fn places(self) -> impl Iterator<Item = (Queue, u64)> {
        let living = (!self.record.state.has_ended()).then_some(LIVING);
        living.into_iter().chain(self.news()).flat_map(move |condition| {
            [ANY_GROUP, self.record.group]
                .map(|group| (Queue { group, is_clone: self.is_clone(), condition }, self.rank))
        })
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Children {
    by_pid: BTreeMap<Pid, Child>,
    queues: BTreeMap<(Queue, u64), Pid>,
    next_rank: u64,
    /// The children of lower rank were born before the parent's last execve.
    rank_at_exec: u64,
    /// What the reaped ones used.
    pub usage: Usage,
}

impl Children {
    pub fn get(&self, pid: Pid) -> Option<&Record> {
        self.by_pid.get(&pid).map(|child| &child.record)
    }

    pub fn records(&self) -> impl Iterator<Item = Record> {
        self.by_pid.values().map(|child| child.record)
    }

    pub fn add(&mut self, record: Record) {
        self.put(Child { record, rank: self.next_rank, reported: false });
        self.next_rank += 1;
    }

    /// Gives whether the child has something new to report, or `None` if it isn't a child any more.
    pub fn update(&mut self, record: Record) -> Option<bool> {
        let old = *self.by_pid.get(&record.pid)?;
        let changed = old.record.state.is_changed_by(record.state);
        let state = if changed { record.state } else { old.record.state };
        self.put(Child { record: Record { state, ..record }, rank: old.rank, reported: old.reported && !changed });
        Some(changed)
    }

    pub fn remove(&mut self, pid: Pid) {
        for place in self.by_pid.remove(&pid).into_iter().flat_map(Child::places) {
            self.queues.remove(&place);
        }
    }

    fn put(&mut self, child: Child) {
        self.remove(child.record.pid);
        self.queues.extend(child.places().map(|place| (place, child.record.pid)));
        self.by_pid.insert(child.record.pid, child);
    }

    pub fn to_stored(&self, reaps_at_once: bool) -> stored::Family {
        let mut all: Vec<&Child> = self.by_pid.values().collect();
        all.sort_by_key(|child| child.rank);
        let born_before_exec = all.partition_point(|child| child.rank < self.rank_at_exec) as u64;
        let children = all.iter().map(|child| (child.record.pid, child.reported)).collect();
        stored::Family { children, born_before_exec, reaped: self.usage.into(), reaps_at_once }
    }

    pub fn from_stored(family: &stored::Family, listed: impl Fn(Pid) -> Option<Record>) -> Option<Self> {
        let (next_rank, rank_at_exec) = (family.children.len() as u64, family.born_before_exec);
        let mut children = Self { next_rank, rank_at_exec, usage: family.reaped.into(), ..Self::default() };
        for (rank, &(pid, reported)) in (0..).zip(&family.children) {
            children.put(Child { record: listed(pid)?, rank, reported });
        }
        Some(children)
    }

    pub fn parent_execed(&mut self) {
        self.rank_at_exec = self.next_rank;
    }

    /// The signal that tells of the child's state. A new program isn't sent one that the old program chose.
    pub fn signal_for(&self, pid: Pid) -> Option<u8> {
        let child = self.by_pid.get(&pid)?;
        let chosen = child.record.state.has_ended() && child.rank >= self.rank_at_exec;
        Some(if chosen { child.record.exit_signal } else { SIGCHLD }).filter(|&signal| signal != 0)
    }

    pub fn wait(&mut self, which: Which, options: WaitOptions) -> Result<Option<Record>> {
        let found = match which {
            Which::Any => self.oldest_in(ANY_GROUP, options),
            Which::Group(group) => self.oldest_in(group, options),
            Which::Process(pid) => Self::only(self.by_pid.get(&pid), options),
            Which::Pinned(pin) => Self::only(self.by_pid.get(&pin.pid).filter(|c| c.record.pin() == pin), options),
        };
        let Some(child) = found? else { return Ok(None) };
        match child.record.state.has_ended() {
            _ if options.has(WNOWAIT) => {}
            true => {
                self.remove(child.record.pid);
                self.usage = total(self.usage, child.record.usage);
            }
            false => self.put(Child { reported: true, ..child }),
        }
        Ok(Some(child.record))
    }

    fn only(child: Option<&Child>, options: WaitOptions) -> Result<Option<Child>> {
        match child.filter(|child| options.covers(child.is_clone())) {
            Some(child) if child.news().is_some_and(|news| options.has(news)) => Ok(Some(*child)),
            Some(child) if !child.record.state.has_ended() => Ok(None),
            _ => Err(Errno::ECHILD),
        }
    }

    fn oldest_in(&self, group: Pid, options: WaitOptions) -> Result<Option<Child>> {
        let heads = |condition| {
            [false, true].into_iter().filter(move |&is_clone| options.covers(is_clone)).filter_map(move |is_clone| {
                let queue = Queue { group, is_clone, condition };
                self.by_pid.get(self.queues.range((queue, 0)..=(queue, u64::MAX)).next()?.1)
            })
        };
        let wanted = [WEXITED, WSTOPPED, WCONTINUED].into_iter().filter(|&condition| options.has(condition));
        match wanted.flat_map(heads).min_by_key(|child| child.rank) {
            Some(child) => Ok(Some(*child)),
            None if heads(LIVING).next().is_some() => Ok(None),
            None => Err(Errno::ECHILD),
        }
    }
}
