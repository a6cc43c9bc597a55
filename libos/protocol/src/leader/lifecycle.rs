//! Births, moves and deaths, and who hears of them.

use super::table::Home;
use crate::ipc::Owner;
use crate::record::SIGCHLD;
use crate::wire::{Kin, Notice};
use crate::*;
use alloc::vec::Vec;

impl<H: Clone> Leader<H> {
    pub(super) fn settle(&mut self, pid: Pid, home: Home) {
        self.links.entry(home.link).and_modify(|link| link.hosted.push(pid));
        self.homes.insert(pid, home);
    }

    fn unsettle(&mut self, pid: Pid) -> Option<Home> {
        let home = self.homes.remove(&pid)?;
        self.links.entry(home.link).and_modify(|link| link.hosted.retain(|&other| other != pid));
        Some(home)
    }

    /// `claimed` is what the child believes, from a creator that had seen `seen` notices.
    pub(super) fn born(&mut self, creator: Record, seen: u64, sibling: bool, claimed: Record, link: LinkId) {
        let mut record = Record { state: State::Running, ..claimed };
        let kin = Kin { parent: if sibling { creator.parent } else { creator.pid }, ..Kin::of(&creator) };
        kin.apply(&mut record);
        self.ids.mark_born(record.pid);
        self.table.put(record);
        self.settle(record.pid, Home::new(link));
        if sibling {
            self.tell(record.parent, Notice::Adopted(record));
        }
        if kin != Kin::of(&claimed) {
            self.tell(record.pid, Notice::Kin(kin));
            self.tell(record.parent, Notice::Child(record));
        }
        // A signal to a group must not miss a child that was being born.
        let Some(home) = self.homes.get_mut(&creator.pid) else { return };
        home.acknowledge(seen);
        let missed: Vec<Notice> =
            home.unseen.iter().filter(|n| matches!(n, Notice::Signal { broadcast: true, .. })).cloned().collect();
        missed.into_iter().for_each(|notice| self.deliver(record.pid, notice));
    }

    pub(super) fn moved(&mut self, pid: Pid, seen: u64, link: LinkId) {
        let Some(mut home) = self.unsettle(pid) else { return };
        home.acknowledge(seen);
        let missed = core::mem::take(&mut home.unseen);
        self.settle(pid, Home { link, ..home });
        missed.into_iter().for_each(|notice| self.tell(pid, notice));
        self.abandon_ipc_calls(pid);
        self.mirror_locks(link, Owner::Process(pid));
        self.catch_up_ipc();
    }

    pub(super) fn updated(&mut self, old: Record, profile: Profile, execed: bool) {
        let exit_signal = if execed { SIGCHLD } else { old.exit_signal };
        let record = Record { profile, execed: old.execed || execed, exit_signal, ..old };
        self.table.put(record);
        if exit_signal != old.exit_signal {
            self.tell(record.parent, Notice::Child(record));
        }
    }

    /// Stores a record whose kin has changed, and tells the process.
    pub(super) fn rekin(&mut self, record: Record) {
        if let Some(old) = self.table.get(record.pid).and_then(|old| old.terminal)
            && record.terminal != Some(old)
        {
            self.followers.remove(old, record.pid);
        }
        self.table.put(record);
        self.tell(record.pid, Notice::Kin(Kin::of(&record)));
    }

    /// Stops, continues or ends a process.
    pub(super) fn change(&mut self, old: Record, state: State) {
        if !old.state.is_changed_by(state) {
            return;
        }
        let record = Record { state, ..old };
        if state.has_ended() {
            return self.end(Record { terminal: None, ..record }, old.terminal);
        }
        self.table.put(record);
        self.tell(record.parent, Notice::Child(record));
    }

    fn end(&mut self, record: Record, terminal: Option<TerminalId>) {
        let pid = record.pid;
        self.table.put(record);
        let home = self.unsettle(pid);
        for &watched in home.iter().flat_map(|home| &home.watching) {
            self.watchers.remove(watched, pid);
        }
        self.abandon_relays_of(pid);
        self.end_ipc(pid, home.as_ref().map(|home| home.link));
        self.leave_terminal_at_exit(&record, terminal, home.and_then(|home| home.last_foreground));
        if self.table.children.has(pid) && pid != INIT {
            let reaper = self.reaper_above(&record);
            for child in self.table.children.list(pid) {
                self.reparent(child, &record, reaper);
            }
        }
        if let Some(parent) = self.table.get(record.parent) {
            self.hang_up_if_orphaned(&record, &parent);
        }
        self.unreported.insert(pid);
        self.report_ends();
    }

    /// An end is kept quiet while an object, whose lock or lease another process has, still awaits its `SEM_UNDO`.
    pub(super) fn report_ends(&mut self) {
        for pid in core::mem::take(&mut self.unreported) {
            if self.ipc.awaits_sweep(pid) {
                self.unreported.insert(pid);
            } else if let Some(record) = self.table.get(pid) {
                self.tell_parent(record, Notice::Child);
                self.tell_watchers(&record);
            }
        }
    }

    fn tell_watchers(&mut self, ended: &Record) {
        for watcher in self.watchers.take(ended.pid) {
            self.homes.get_mut(&watcher).map(|home| home.watching.remove(&ended.pid));
            self.tell(watcher, Notice::Ended(ended.pin()));
        }
    }

    fn reaper_above(&self, record: &Record) -> Pid {
        core::iter::successors(self.table.get(record.parent), |ancestor| self.table.get(ancestor.parent))
            .take(self.table.all().len()) // Rejoining members could describe a cycle.
            .find(|ancestor| ancestor.profile.subreaper && !ancestor.state.has_ended())
            .map_or(INIT, |ancestor| ancestor.pid)
    }

    fn reparent(&mut self, child: Pid, old_parent: &Record, reaper: Pid) {
        let Some(old) = self.table.get(child) else { return };
        let record = Record { parent: reaper, exit_signal: SIGCHLD, ..old };
        self.rekin(record);
        self.tell_parent(record, Notice::Adopted);
        if self.unreported.remove(&child) {
            self.tell_watchers(&record);
        }
        self.hang_up_if_orphaned(&record, old_parent);
    }

    /// A PID 1 with no program reaps at once, and so does a parent outside the sandbox.
    fn tell_parent(&mut self, record: Record, notice: fn(Record) -> Notice) {
        let has_no_waiter = record.parent <= INIT && record.pid != INIT && !self.homes.contains_key(&record.parent);
        if record.state.has_ended() && has_no_waiter {
            self.table.remove(record.pid);
        } else {
            self.tell(record.parent, notice(record));
        }
    }

    pub(super) fn reaped(&mut self, parent: Record, child: Pid) {
        if self.table.get(child).is_some_and(|child| child.parent == parent.pid && child.state.has_ended()) {
            self.table.remove(child);
        }
    }

    pub(super) fn watch(&mut self, pid: Pid, watched: Pin, on: bool) {
        let lives = self.table.get(watched.pid).is_some_and(|r| r.pin() == watched && !r.state.has_ended());
        if let Some(home) = self.homes.get_mut(&pid).filter(|_| lives) {
            self.watchers.set(watched.pid, pid, on);
            match on {
                true => home.watching.insert(watched.pid),
                false => home.watching.remove(&watched.pid),
            };
        } else if on {
            self.tell(pid, Notice::Ended(watched));
        }
    }
}
