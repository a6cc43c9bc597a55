//! How a new leader rebuilds the tables from what the members remember.
//!
//! It only listens until the grace period is over. Then it builds the tables, ends the processes that nobody spoke
//! for, and handles what was sent meanwhile. A parent's word decides whether a child's end is still to be reported.

use super::table::Home;
use crate::record::{SIGCHLD, SIGKILL};
use crate::wire::{Family, Kin, Memory, Notice, Up};
use crate::*;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// The grace period ends once nobody has rejoined for this many ticks.
const GRACE: u8 = 3;

#[derive(Serialize, Deserialize)]
pub struct Recovery<H> {
    quiet_ticks: u8,
    memories: BTreeMap<LinkId, Memory>,
    deferred: Vec<(LinkId, Up, Vec<H>)>,
    /// The links that the driver has closed since.
    ended: BTreeSet<LinkId>,
}

impl<H> Recovery<H> {
    pub fn defer(&mut self, link: LinkId, message: Up, handles: Vec<H>) {
        self.deferred.push((link, message, handles));
    }

    pub fn defer_end(&mut self, link: LinkId) {
        self.ended.insert(link);
    }
}

impl<H: Clone> Leader<H> {
    /// A leader that takes the place of a dead one. It has no links until it [accepts](Self::accept) them.
    pub fn recovering() -> Self {
        let (memories, deferred, ended) = Default::default();
        Self { recovery: Some(Recovery { quiet_ticks: 0, memories, deferred, ended }), ..Self::empty() }
    }

    pub(super) fn rejoin(&mut self, link: LinkId, memory: Memory, handles: Vec<H>) -> Result<(), Malformed> {
        let [process] = <[H; 1]>::try_from(handles).map_err(|_| Malformed)?;
        self.outputs.push_back(Output::Process { link, process });
        // One that comes later was reported dead, or its parent died before announcing it.
        let recovery = self.recovery.as_mut().ok_or(Malformed)?;
        recovery.quiet_ticks = 0;
        recovery.memories.insert(link, memory);
        self.links.entry(link).and_modify(|link| link.joined = true);
        Ok(())
    }

    pub(super) fn age_recovery(&mut self) {
        let Some(recovery) = &mut self.recovery else { return };
        recovery.quiet_ticks += 1;
        let Some(recovery) = self.recovery.take_if(|recovery| recovery.quiet_ticks >= GRACE) else { return };
        let Recovery { memories, deferred, ended, .. } = recovery;
        let first_output = self.outputs.len();
        for &link in &ended {
            self.links.insert(link, super::Link::new(true));
        }
        // Objects are swept of the dead before any parent hears of them, and named before any call looks for them.
        let (offers, deferred): (Vec<_>, _) = deferred.into_iter().partition(|(_, up, _)| matches!(up, Up::Offer(..)));
        self.rebuild(memories, offers);
        deferred.into_iter().for_each(|(link, message, handles)| self.handle(link, message, handles));
        ended.iter().for_each(|&link| self.bury(link));
        let outputs = self.outputs.split_off(first_output);
        self.outputs.extend(outputs.into_iter().filter(|output| !ended.contains(&output.link())));
    }

    fn rebuild(&mut self, memories: BTreeMap<LinkId, Memory>, offers: Vec<(LinkId, Up, Vec<H>)>) {
        let newest = memories.values().map(|memory| &memory.bulletin).max_by_key(|bulletin| bulletin.edition);
        self.bulletin = newest.cloned().unwrap_or_default();
        let epoch = self.bulletin.edition.epoch;
        let listed: BTreeMap<Pid, Record> = (memories.values())
            .filter(|memory| memory.bulletin.edition.epoch == epoch)
            .flat_map(|memory| &memory.families)
            .flat_map(|Family { record, children, .. }| children.iter().map(|c| Record { parent: record.pid, ..*c }))
            .map(|child| (child.pid, child))
            .collect();
        let (mut families, mut endings) = (Vec::new(), BTreeMap::new());
        let (mut cells, mut locks) = (Vec::new(), Vec::new());
        for (link, memory) in memories {
            let is_taken = |pid| self.table.get(pid).is_some() || listed.get(&pid).is_some_and(|c| c.state.has_ended());
            let is_sound = |record: &Record| record.pid != 0 && !record.state.has_ended() && !is_taken(record.pid);
            // One that missed a whole leader was given up by it.
            if memory.bulletin.edition.epoch != epoch || !memory.families.iter().all(|f| is_sound(&f.record)) {
                self.expel(link);
                continue;
            }
            memory.batches.into_iter().for_each(|batch| self.ids.claim(link, batch));
            endings.extend(memory.ended.into_iter().map(|record| (record.pin(), record)));
            cells.extend(memory.cells.into_iter().map(|(cell, held)| (link, cell, held)));
            locks.extend(memory.locks.into_iter().map(|lock| (link, lock)));
            for family in memory.families {
                self.table.put(family.record);
                self.settle(family.record.pid, Home::new(link));
                families.push(family);
            }
        }
        if self.table.get(INIT).is_none() {
            let started = self.table.all().map(|record| record.started).min().unwrap_or_default();
            self.table.put(Record { started, ..Record::init() });
        }
        self.ids.cursor = self.bulletin.horizon;
        self.bulletin.edition.epoch = epoch.wrapping_add(1);
        self.publish(true);
        self.restore_cells(cells);
        self.restore_locks(locks);
        offers.into_iter().for_each(|(link, message, handles)| self.handle(link, message, handles));
        self.catch_up_ipc();

        let absent = listed.values().filter(|child| self.homes.contains_key(&child.parent));
        let absent: Vec<Record> = absent.filter(|child| self.table.get(child.pid).is_none()).copied().collect();
        absent.iter().for_each(|&child| self.table.put(child));
        for family in &families {
            self.reunite(family.record, listed.get(&family.record.pid));
        }
        self.restore_terminals(&families);
        for child in absent {
            let Some(record) = self.table.get(child.pid) else { continue };
            match endings.get(&child.pin()) {
                Some(&Record { state, usage, profile, .. }) => self.change(Record { usage, profile, ..record }, state),
                None => self.change(record, State::Killed(SIGKILL)),
            }
        }
    }

    /// Makes a living process and its parent agree. `listed` is what a parent says of it.
    fn reunite(&mut self, own: Record, listed: Option<&Record>) {
        let can_parent = |pid: &Pid| self.table.get(*pid).is_some_and(|parent| !parent.state.has_ended());
        let listed = listed.filter(|listed| self.homes.contains_key(&listed.parent));
        let parent = listed.map(|listed| listed.parent).or(Some(own.parent).filter(can_parent));
        let parent = if own.pid == INIT { 0 } else { parent.unwrap_or(INIT) };
        let record = if parent == own.parent { own } else { Record { parent, exit_signal: SIGCHLD, ..own } };
        if Kin::of(&record) != Kin::of(&own) {
            self.rekin(record);
        }
        self.tell(parent, if listed.is_some() { Notice::Child(record) } else { Notice::Adopted(record) });
    }

    fn restore_terminals(&mut self, families: &[Family]) {
        for Family { record, .. } in families {
            // A session has the terminal that its leader says it has. The first session's leader is outside.
            let leader = self.table.get(record.session).filter(|leader| !leader.state.has_ended());
            let is_backed = |&id: &TerminalId| match leader {
                Some(leader) if self.homes.contains_key(&leader.pid) => leader.terminal == Some(id),
                leader => leader.is_some(),
            };
            if let Some(id) = record.terminal.filter(is_backed) {
                self.terminals.entry(id).or_insert(Terminal { session: record.session, foreground: record.group });
            }
        }
        for Family { record, foreground, .. } in families {
            let terminal = record.terminal.and_then(|id| self.terminals.get_mut(&id));
            if let Some(terminal) = terminal.filter(|terminal| terminal.session == record.session) {
                terminal.foreground = foreground.unwrap_or(terminal.foreground);
            }
        }
        let held: BTreeMap<Pid, TerminalId> = self.terminals.iter().map(|(&id, t)| (t.session, id)).collect();
        for record in self.table.all().copied().collect::<Vec<_>>() {
            let terminal = held.get(&record.session).copied();
            // A leader that didn't rejoin is about to end, and must take its session's terminal with it.
            let is_absent_leader = record.pid == record.session && record.pid != INIT;
            let terminal = terminal.filter(|&id| is_absent_leader || record.terminal == Some(id));
            if terminal != record.terminal {
                self.rekin(Record { terminal, ..record });
            }
        }
        for Family { record, .. } in families.iter().filter(|family| family.foreground.is_some()) {
            let id = self.table.get(record.pid).and_then(|record| record.terminal);
            if let Some((id, terminal)) = id.and_then(|id| Some((id, *self.terminals.get(&id)?))) {
                self.follow(record.pid, id, terminal.foreground);
            }
        }
    }
}
