//! Cells, who holds them, and the objects that they keep alive.
//!
//! So that a cell outlives the leader, some holder always has a *current* copy. Before a change is confirmed, each
//! holder that had one is sent the change or is told that its copy is outdated. So a new leader either finds the last
//! confirmed state, or knows that it is lost.

use super::*;
use crate::errno::require;
use crate::pty::View;
use crate::relation::Relation;
use crate::wire::{Down, HeldCell};

#[derive(Default, Serialize, Deserialize)]
pub struct Cells {
    states: BTreeMap<CellId, CellState>,
    holders: Relation<CellId, LinkId>,
    held: Relation<LinkId, CellId>,
    watchers: Relation<CellId, LinkId>,
    /// The holders that have been sent the present state.
    current: Relation<CellId, LinkId>,
    pub anchored: Relation<ObjectId, CellId>,
}

impl Cells {
    pub fn holders(&self, cell: CellId) -> Vec<LinkId> {
        self.holders.list(cell)
    }

    /// The state of a cell that `link` holds.
    pub fn get(&self, link: LinkId, cell: CellId) -> Result<CellState> {
        self.states.get(&cell).filter(|_| self.held.contains(link, cell)).copied().ok_or(Errno::EBADF)
    }
}

impl<H: Clone> Leader<H> {
    /// Makes `link` a holder. `known` is the last that it saw of the cell, which counts if the leader has nothing
    /// later: the cell is new, has outlived a leader, or was sent in a message and then closed.
    pub(in crate::leader) fn hold_cell(&mut self, link: LinkId, cell: CellId, known: CellState) {
        let cells = &mut self.ipc.cells;
        match cells.states.get(&cell).copied() {
            Some(state) if state.version >= known.version => {}
            Some(state) => self.publish_cell(cell, CellState { anchor: state.anchor, ..known }, None),
            None => {
                cells.states.insert(cell, known);
                known.anchor.into_iter().for_each(|id| cells.anchored.insert(id, cell));
                if known.is_pty {
                    self.show_in_cell(cell, View::HUNG_UP);
                }
            }
        }
        self.add_holder(link, cell);
        match self.ipc.cells.get(link, cell) == Ok(known) {
            true => self.ipc.cells.current.insert(cell, link),
            false => self.show_cell(link, cell),
        }
    }

    /// Takes in what the members remember.
    pub(in crate::leader) fn restore_cells(&mut self, mut copies: Vec<(LinkId, CellId, HeldCell)>) {
        copies.sort_by_key(|(_, _, held)| core::cmp::Reverse((held.state.version, held.is_current)));
        for (link, cell, HeldCell { mut state, is_watched, is_current }) in copies {
            if !self.ipc.cells.states.contains_key(&cell) && !is_current && state.is_durable() {
                state = CellState { is_lost: true, version: state.version.wrapping_add(1), author: None, ..state };
            }
            self.hold_cell(link, cell, state);
            self.ipc.cells.watchers.set(cell, link, is_watched);
            self.show_cell(link, cell);
        }
    }

    /// Sends a holder the present state.
    fn show_cell(&mut self, link: LinkId, cell: CellId) {
        let Ok(state) = self.ipc.cells.get(link, cell) else { return };
        self.ipc.cells.current.insert(cell, link);
        self.send(link, &Down::Cell(cell, state), self.ipc.cells.watchers.contains(cell, link));
    }

    /// Sees to it that some holder has a current copy.
    fn entrust_cell(&mut self, cell: CellId) {
        let Cells { states, holders, current, .. } = &self.ipc.cells;
        if !current.has(cell) && states.get(&cell).is_some_and(CellState::is_durable) {
            let oldest = holders.get(cell).next();
            oldest.into_iter().for_each(|link| self.show_cell(link, cell));
        }
    }

    fn add_holder(&mut self, link: LinkId, cell: CellId) {
        let cells = &mut self.ipc.cells;
        let Some(state) = cells.states.get(&cell).copied().filter(|_| !cells.held.contains(link, cell)) else { return };
        cells.held.insert(link, cell);
        cells.holders.insert(cell, link);
        Owner::both_of(cell).into_iter().for_each(|owner| self.mirror_locks(link, owner));
        if let Some(id) = state.anchor {
            self.anchor_held(id, self.oldest_process(link));
        }
    }

    /// A new member holds and watches what the one that it was derived from does.
    pub(in crate::leader) fn inherit_cells(&mut self, from: LinkId, to: LinkId) {
        for cell in self.ipc.cells.held.list(from) {
            self.add_holder(to, cell);
            if self.ipc.cells.watchers.contains(cell, from) {
                self.watch_cell(to, cell);
            }
        }
    }

    pub(in crate::leader) fn oldest_process(&self, link: LinkId) -> Pid {
        self.links.get(&link).and_then(|link| link.hosted.first().copied()).unwrap_or(INIT)
    }

    /// `pid` is the process to name as the one that let go.
    pub(in crate::leader) fn release_cell(&mut self, link: LinkId, cell: CellId, pid: Pid) {
        let cells = &mut self.ipc.cells;
        let Ok(state) = cells.get(link, cell) else { return };
        cells.held.remove(link, cell);
        cells.holders.remove(cell, link);
        cells.watchers.remove(cell, link);
        cells.current.remove(cell, link);
        if !cells.holders.has(cell) {
            cells.states.remove(&cell);
            state.anchor.into_iter().for_each(|id| cells.anchored.remove(id, cell));
            Owner::both_of(cell).into_iter().for_each(|owner| self.release_locks(owner));
            self.close_pty_end(cell);
        }
        self.entrust_cell(cell);
        if let Some(id) = state.anchor {
            self.anchor_released(id, pid);
        }
    }

    pub(in crate::leader) fn release_cells(&mut self, link: LinkId, pid: Pid) {
        for cell in self.ipc.cells.held.list(link) {
            self.release_cell(link, cell, pid);
        }
    }

    pub(super) fn swap_cell(
        &mut self,
        origin: Origin,
        cell: CellId,
        version: u64,
        value: Option<Value>,
    ) -> Result<bool> {
        let mut state = self.ipc.cells.get(origin.link, cell)?;
        require(!state.is_lost, Errno::EIO)?;
        let author = Some((origin.pid, origin.ticket));
        let is_repeat = state.author == author && state.version == version.wrapping_add(1);
        let matches = state.version == version;
        if let Some(value) = value.filter(|_| matches) {
            state = CellState { value, version: version.wrapping_add(1), author, ..state };
            self.publish_cell(cell, state, Some(origin.link));
        }
        if state.version != version && !self.ipc.cells.current.contains(cell, origin.link) {
            self.show_cell(origin.link, cell);
        }
        Ok(matches || is_repeat)
    }

    pub(in crate::leader) fn watch_cell(&mut self, link: LinkId, cell: CellId) {
        self.ipc.cells.watchers.set(cell, link, self.ipc.cells.get(link, cell).is_ok());
        self.show_cell(link, cell);
    }

    /// The new state goes out before any copy is declared outdated, since the leader may die in between.
    fn publish_cell(&mut self, cell: CellId, state: CellState, author: Option<LinkId>) {
        self.ipc.cells.states.insert(cell, state);
        let (informed, watchers) = (self.ipc.cells.current.take(cell), self.ipc.cells.watchers.list(cell));
        for link in author.into_iter().chain(watchers.into_iter().filter(|&link| Some(link) != author)) {
            self.show_cell(link, cell);
        }
        self.entrust_cell(cell);
        for link in informed {
            if state.is_durable() && !self.ipc.cells.current.contains(cell, link) {
                self.send(link, &Down::Outdated(cell), false);
            }
        }
    }

    /// Changes the cells that are anchored to an object.
    pub(super) fn update_anchored(&mut self, id: ObjectId, change: impl Fn(&mut Value)) {
        for cell in self.ipc.cells.anchored.list(id) {
            let Some(&old) = self.ipc.cells.states.get(&cell) else { continue };
            let mut new = CellState { version: old.version.wrapping_add(1), author: None, ..old };
            change(&mut new.value);
            if new.value != old.value {
                self.publish_cell(cell, new, None);
            }
        }
    }

    /// Makes a cell an open file of a pty, if it isn't one yet, and tells its watchers what has changed.
    pub(super) fn show_in_cell(&mut self, cell: CellId, view: View) {
        let Some(&old) = self.ipc.cells.states.get(&cell) else { return };
        let mut new = CellState { version: old.version.wrapping_add(1), author: None, is_pty: true, ..old };
        view.store(&mut new.value);
        if new.value != old.value || !old.is_pty {
            self.publish_cell(cell, new, None);
        }
    }

    /// Checks that a cell is fit for [`anchor_cell`](Self::anchor_cell).
    pub(super) fn check_unanchored(&mut self, link: LinkId, cell: CellId) -> Result<()> {
        let state = self.ipc.cells.get(link, cell)?;
        // An anchor to nothing is from a dead leader, whose reply was lost.
        require(state.anchor.is_none_or(|id| !self.ipc.objects.has(id)), Errno::EBADF)
    }

    /// Ties a cell to an object, and gives `memory` to the member that asked.
    pub(super) fn anchor_cell(&mut self, origin: Origin, cell: CellId, id: ObjectId, memory: Option<H>) {
        let cells = &mut self.ipc.cells;
        let Some(state) = cells.states.get_mut(&cell) else { return };
        state.anchor.replace(id).into_iter().for_each(|lost| cells.anchored.remove(lost, cell));
        state.version = state.version.wrapping_add(1);
        cells.anchored.insert(id, cell);
        cells.current.take(cell);
        let message = Down::Cell(cell, *state);
        self.send_with(origin.link, &message, memory.into_iter().collect(), false);
        self.ipc.cells.holders(cell).iter().for_each(|_| self.anchor_held(id, origin.pid));
    }
}
