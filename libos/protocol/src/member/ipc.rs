//! What a member keeps of [`crate::ipc`], to use it and to tell a new leader.

use crate::ipc::*;
use crate::wire::{HeldCell, Up};
use crate::{Event, Member, Pid};
use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) struct Ipc<H> {
    pub cells: BTreeMap<CellId, HeldCell>,
    /// A copy of the locks of its processes and cells.
    pub locks: LockTable,
    /// The pages of the segments that are being attached.
    segments: BTreeMap<CellId, H>,
    pub memories: BTreeMap<(Pid, ObjectId), H>,
    pub leases: BTreeMap<ObjectId, super::leases::Lease>,
}

impl<H> Ipc<H> {
    pub fn new() -> Self {
        let (cells, locks, segments, memories, leases) = Default::default();
        Self { cells, locks, segments, memories, leases }
    }

    /// What a process takes to a new picoprocess. The locks of the cells come from the leader, since other holders
    /// may be changing them. For the same reason it can't vouch for its copies of the cells.
    pub fn inherited_by(&self, pid: Pid) -> Self {
        let mut new = Self { cells: self.cells.clone(), ..Self::new() };
        new.cells.values_mut().for_each(|held| held.is_current = false);
        self.locks.owned_by(Owner::Process(pid)).for_each(|lock| new.locks.set(lock));
        new
    }

    pub fn evict(&mut self, pid: Pid) {
        self.locks.release(Owner::Process(pid));
        self.memories.retain(|&(user, _), _| user != pid);
    }
}

impl<H: Clone> Member<H> {
    /// Does [`Leader::set_platform`](crate::Leader::set_platform) to the lone leader, if there is one.
    pub fn set_platform(&mut self, platform: Platform<H>) {
        if let Some(leader) = &mut self.lone_leader {
            leader.set_platform(platform);
        }
    }

    /// Makes this picoprocess a holder of a cell. If the leader has no such cell, it starts as `state`.
    ///
    /// A member that is derived from this one holds the same cells.
    pub fn hold_cell(&mut self, cell: CellId, state: CellState) {
        if let alloc::collections::btree_map::Entry::Vacant(place) = self.ipc.cells.entry(cell) {
            place.insert(HeldCell { state, is_watched: false, is_current: true });
            self.send(Up::Hold(cell, state));
        }
    }

    /// Has the leader send each change of a cell, which raises an [`IpcEvent::Cell`]. Gives whether that is new; if
    /// so, [`cell`](Self::cell) is up to date once a later call is answered.
    pub fn watch_cell(&mut self, cell: CellId) -> bool {
        let is_new = self.ipc.cells.get_mut(&cell).is_some_and(|held| !core::mem::replace(&mut held.is_watched, true));
        if is_new {
            self.send(Up::WatchCell(cell));
        }
        is_new
    }

    /// Lets go of a cell. It ends with its last holder.
    pub fn release_cell(&mut self, cell: CellId) {
        if self.ipc.cells.remove(&cell).is_some() {
            self.ipc.segments.remove(&cell);
            Owner::both_of(cell).into_iter().for_each(|owner| drop(self.ipc.locks.release(owner)));
            self.send(Up::Release(cell));
        }
    }

    /// The cells that it holds.
    pub fn cells(&self) -> impl Iterator<Item = CellId> {
        self.ipc.cells.keys().copied()
    }

    /// The last that it saw of a cell that it holds.
    pub fn cell(&self, cell: CellId) -> Option<CellState> {
        self.ipc.cells.get(&cell).map(|held| held.state)
    }

    /// The files on which a process of this member has record locks.
    pub fn locked_files(&self, pid: Pid) -> impl Iterator<Item = FileId> {
        self.ipc.locks.files_of(Owner::Process(pid))
    }

    /// Takes the pages of a segment, after a [`Request::Attach`] with this cell.
    pub fn take_segment(&mut self, cell: CellId) -> Option<H> {
        self.ipc.segments.remove(&cell)
    }

    /// The memory of an object, after an [`Answer::Direct`] to this process. No other process may use it, not even
    /// a child: the leader has to know whom to clean up after.
    pub fn memory(&self, pid: Pid, id: ObjectId) -> Option<&H> {
        self.ipc.memories.get(&(pid, id))
    }

    /// Lets go of the memory of an object that was removed.
    pub fn close_memory(&mut self, pid: Pid, id: ObjectId) {
        if self.ipc.memories.remove(&(pid, id)).is_some() {
            self.send(Up::Close(pid, id));
        }
    }

    pub(super) fn cell_changed(&mut self, cell: CellId, state: CellState, segment: Option<H>) {
        let Some(held) = self.ipc.cells.get_mut(&cell) else { return };
        self.ipc.segments.extend(segment.map(|pages| (cell, pages)));
        let old = core::mem::replace(&mut held.state, state);
        held.is_current = true;
        if held.is_watched && state.is_lost {
            self.events.push_back(Event::Ipc(IpcEvent::CellLost(cell)));
        } else if held.is_watched && old != state {
            self.events.push_back(Event::Ipc(IpcEvent::Cell { cell, old: old.value, new: state.value }));
        }
    }

    pub(super) fn lock_changed(&mut self, lock: Lock) {
        let is_ours = match lock.owner {
            Owner::Process(pid) => self.processes.contains_key(&pid),
            Owner::Description(cell) | Owner::Flock(cell) => self.ipc.cells.contains_key(&cell),
        };
        if is_ours {
            self.ipc.locks.set(lock);
        }
    }

    pub(super) fn memory_given(&mut self, pid: Pid, id: ObjectId, memory: Option<H>) {
        self.ipc
            .memories
            .extend(memory.filter(|_| self.processes.contains_key(&pid)).map(|memory| ((pid, id), memory)));
    }

    /// Tells a new leader of the objects in shared memory.
    pub(super) fn offer_memories(&mut self) {
        let memories: Vec<_> = self.ipc.memories.iter().map(|(&key, memory)| (key, memory.clone())).collect();
        memories.into_iter().for_each(|((pid, id), memory)| self.send_with(Up::Offer(pid, id), vec![memory]));
    }
}
