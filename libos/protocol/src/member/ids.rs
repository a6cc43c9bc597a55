//! A member's stock of IDs.

use crate::wire::{Batch, MAX_BATCH, Up};
use crate::{Errno, Pid, Result};
use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::ops::Range;
use serde::{Deserialize, Serialize};

/// Batches start small and double, so that a subshell wastes few IDs.
const FIRST_BATCH: u32 = 4;
/// A member that is past its first batch asks for the next while it has this many IDs left.
const LOW_WATER: usize = 2;

#[derive(Default, Serialize, Deserialize)]
pub struct Ids {
    /// By their first ID. A batch stays until it is used up and its threads have ended.
    batches: BTreeMap<Pid, Batch>,
    unused: VecDeque<Range<Pid>>,
    /// The process of each ID that was taken, and neither released nor born as a process.
    threads: BTreeMap<Pid, Pid>,
    /// The batches to return with the next request.
    spent: Vec<Pid>,
    /// The size of the last request.
    size: u32,
    asking: bool,
    refused: bool,
}

impl Ids {
    pub fn take(&mut self, owner: Pid) -> Result<Option<Pid>> {
        let id = self.unused.front_mut().and_then(Iterator::next);
        if self.unused.front().is_some_and(Range::is_empty) {
            self.unused.pop_front();
        }
        self.threads.extend(id.map(|id| (id, owner)));
        if id.is_none() && core::mem::take(&mut self.refused) { Err(Errno::EAGAIN) } else { Ok(id) }
    }

    /// The request to send now, if any. `starved` says that a thread is waiting for an ID.
    pub fn request(&mut self, starved: bool) -> Option<Up> {
        let low = self.size > FIRST_BATCH && self.unused.iter().map(Range::len).sum::<usize>() <= LOW_WATER;
        if self.asking || !(starved || low) {
            return None;
        }
        self.asking = true;
        self.size = (self.size * 2).clamp(FIRST_BATCH, MAX_BATCH);
        Some(Up::WantIds { count: self.size, spent: core::mem::take(&mut self.spent) })
    }

    pub fn grant(&mut self, batch: Option<Batch>) {
        (self.asking, self.refused) = (false, batch.is_none());
        self.unused.extend(batch.map(|batch| batch.start..batch.end));
        self.batches.extend(batch.map(|batch| (batch.start, batch)));
    }

    pub fn claim(&mut self, owner: Pid, id: Pid) {
        self.batches.insert(id, Batch::of(id));
        self.threads.insert(id, owner);
    }

    pub fn batch_of(&self, id: Pid) -> Option<Batch> {
        self.batches.range(..=id).next_back().map(|(_, batch)| *batch).filter(|batch| id < batch.end)
    }

    pub fn owner(&self, id: Pid) -> Option<Pid> {
        self.threads.get(&id).copied()
    }

    pub fn release(&mut self, id: Pid) {
        let Some(batch) = self.threads.remove(&id).and(self.batch_of(id)) else { return };
        let used_up = self.unused.iter().all(|range| range.end != batch.end);
        if used_up && self.threads.range(batch.start..batch.end).next().is_none() {
            self.batches.remove(&batch.start);
            self.spent.push(batch.start);
        }
    }

    pub fn release_all_of(&mut self, pid: Pid) {
        let ids: Vec<Pid> = self.threads.iter().filter(|(_, owner)| **owner == pid).map(|(id, _)| *id).collect();
        ids.into_iter().for_each(|id| self.release(id));
    }

    /// Forgets what was owed to and by the old leader. Gives the batches, and whether a request was lost.
    pub fn rejoin(&mut self) -> (Vec<Batch>, bool) {
        self.spent.clear();
        (self.batches.values().copied().collect(), core::mem::take(&mut self.asking))
    }
}
