//! Hands out IDs in batches, and knows who has each batch.

use super::LinkId;
use crate::relation::Relation;
use crate::wire::{Batch, MAX_BATCH};
use crate::{PID_MAX, Pid};
use alloc::collections::BTreeMap;
use serde::{Deserialize, Serialize};

/// As on Linux, the IDs below this are given out on the first lap only.
const RESERVED: Pid = 300;

#[derive(Serialize, Deserialize)]
struct Grant {
    batch: Batch,
    link: LinkId,
    /// A bit for each ID that became a process, and so isn't a thread.
    born: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Ids {
    /// The next ID to try, with its lap: `lap * PID_MAX + id`.
    pub cursor: u64,
    /// By their first ID.
    grants: BTreeMap<Pid, Grant>,
    by_link: Relation<LinkId, Pid>,
}

impl Ids {
    /// Gives `link` the next run of up to `count` free IDs.
    pub fn allocate(&mut self, link: LinkId, count: u32, in_use: impl Fn(Pid) -> bool) -> Option<Batch> {
        for _ in 0..PID_MAX {
            let (lap, start) = ((self.cursor / u64::from(PID_MAX)) as u32, (self.cursor % u64::from(PID_MAX)) as Pid);
            let is_free = |&id: &Pid| (lap == 0 || id >= RESERVED) && !in_use(id) && self.grant_of(id).is_none();
            let free = (start..PID_MAX).take(count.clamp(1, MAX_BATCH) as usize).take_while(is_free).count() as u32;
            self.cursor = self.cursor.wrapping_add(free.max(1).into());
            if free > 0 {
                let batch = Batch { start, end: start + free, lap };
                self.claim(link, batch);
                return Some(batch);
            }
        }
        None
    }

    /// Records that `link` has `batch`, unless that can't be so.
    pub fn claim(&mut self, link: LinkId, batch: Batch) {
        let sound = batch.start < batch.end && batch.end <= PID_MAX && batch.end - batch.start <= MAX_BATCH;
        if sound && self.grants.range(..batch.end).next_back().is_none_or(|(_, other)| other.batch.end <= batch.start) {
            self.grants.insert(batch.start, Grant { batch, link, born: 0 });
            self.by_link.insert(link, batch.start);
        }
    }

    fn grant_of(&self, id: Pid) -> Option<&Grant> {
        self.grants.range(..=id).next_back().map(|(_, grant)| grant).filter(|grant| id < grant.batch.end)
    }

    /// The member that may have a thread with this ID, or be about to announce a process with it.
    pub fn holder(&self, id: Pid) -> Option<LinkId> {
        self.grant_of(id).filter(|grant| grant.born & 1 << (id - grant.batch.start) == 0).map(|grant| grant.link)
    }

    pub fn mark_born(&mut self, id: Pid) {
        if let Some((start, grant)) = self.grants.range_mut(..=id).next_back().filter(|(_, g)| id < g.batch.end) {
            grant.born |= 1 << (id - start);
        }
    }

    pub fn release(&mut self, link: LinkId, start: Pid) {
        if self.grants.get(&start).is_some_and(|grant| grant.link == link) {
            self.grants.remove(&start);
            self.by_link.remove(link, start);
        }
    }

    pub fn release_all(&mut self, link: LinkId) {
        for start in self.by_link.take(link) {
            self.grants.remove(&start);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapping_skips_reserved_used_and_granted_ids() {
        let mut ids = Ids { cursor: u64::from(PID_MAX) - 3, ..Ids::default() };
        ids.claim(LinkId::FIRST, Batch { start: 300, end: 310, lap: 0 });
        let mut next = || ids.allocate(LinkId::FIRST, 8, |id| id == 313);
        assert_eq!(next(), Some(Batch { start: PID_MAX - 3, end: PID_MAX, lap: 0 }));
        assert_eq!(next(), Some(Batch { start: 310, end: 313, lap: 1 }));
        assert_eq!(next(), Some(Batch { start: 314, end: 322, lap: 1 }));
    }
}
