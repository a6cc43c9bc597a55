//! The leader's table of processes, with the indexes that keep each operation from scanning it.

use super::LinkId;
use crate::relation::Relation;
use crate::wire::Notice;
use crate::{Pid, Record};
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use serde::{Deserialize, Serialize};

/// Where a living process is, and what it was sent.
#[derive(Serialize, Deserialize)]
pub struct Home {
    pub link: LinkId,
    /// The notices that it isn't known to have seen, and how many came before them.
    pub unseen: VecDeque<Notice>,
    pub seen: u64,
    /// The processes that it watches.
    pub watching: BTreeSet<Pid>,
    /// The group that was in the foreground when the terminal of this session leader hung up.
    pub last_foreground: Option<Pid>,
}

impl Home {
    pub fn new(link: LinkId) -> Self {
        Self { link, unseen: VecDeque::new(), seen: 0, watching: BTreeSet::new(), last_foreground: None }
    }

    pub fn acknowledge(&mut self, seen: u64) {
        let count = seen.saturating_sub(self.seen).min(self.unseen.len() as u64);
        self.unseen.drain(..count as usize);
        self.seen += count;
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Table {
    records: BTreeMap<Pid, Record>,
    pub children: Relation<Pid, Pid>,
    pub groups: Relation<Pid, Pid>,
    pub sessions: Relation<Pid, Pid>,
    /// The stopped processes of each group.
    pub stopped: Relation<Pid, Pid>,
}

impl Table {
    pub fn get(&self, pid: Pid) -> Option<Record> {
        self.records.get(&pid).copied()
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &Record> {
        self.records.values()
    }

    /// Whether a process, group or session has this ID.
    pub fn uses(&self, id: Pid) -> bool {
        self.records.contains_key(&id) || self.groups.has(id) || self.sessions.has(id)
    }

    pub fn session_of_group(&self, group: Pid) -> Option<Pid> {
        Some(self.get(self.groups.get(group).next()?)?.session)
    }

    /// Adds or replaces a record.
    pub fn put(&mut self, record: Record) {
        let keys = |record: &Record| (record.parent, record.group, record.session, record.state.is_stopped());
        match self.records.insert(record.pid, record) {
            Some(old) if keys(&old) == keys(&record) => return,
            Some(old) => self.index(&old, false),
            None => {}
        }
        self.index(&record, true);
    }

    pub fn remove(&mut self, pid: Pid) {
        if let Some(record) = self.records.remove(&pid) {
            self.index(&record, false);
        }
    }

    fn index(&mut self, record: &Record, present: bool) {
        self.children.set(record.parent, record.pid, present);
        self.groups.set(record.group, record.pid, present);
        self.sessions.set(record.session, record.pid, present);
        self.stopped.set(record.group, record.pid, present && record.state.is_stopped());
    }
}
