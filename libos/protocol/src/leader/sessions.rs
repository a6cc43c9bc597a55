//! Process groups, sessions and controlling terminals.

use crate::errno::require;
use crate::record::{SIGCONT, SIGHUP};
use crate::wire::Notice;
use crate::*;

impl<H: Clone> Leader<H> {
    pub(super) fn set_group(&mut self, caller: &Record, target: Record, group: Pid) -> Result<()> {
        if target.parent == caller.pid {
            require(target.session == caller.session, Errno::EPERM)?;
            require(!target.execed, Errno::EACCES)?;
        } else {
            require(target.pid == caller.pid, Errno::ESRCH)?;
        }
        require(target.session != target.pid, Errno::EPERM)?;
        let group = if group == 0 { target.pid } else { group };
        require(group == target.pid || self.table.session_of_group(group) == Some(caller.session), Errno::EPERM)?;
        if group != target.group {
            self.regroup(Record { group, ..target });
        }
        Ok(())
    }

    pub(super) fn new_session(&mut self, caller: Record) -> Result<()> {
        if caller.session != caller.pid {
            require(!self.table.groups.has(caller.pid), Errno::EPERM)?;
            self.regroup(Record { group: caller.pid, session: caller.pid, terminal: None, ..caller });
        }
        Ok(())
    }

    fn regroup(&mut self, record: Record) {
        self.rekin(record);
        self.tell(record.parent, Notice::Child(record));
    }

    /// Whether no process of the group has a parent that could do job control for it.
    pub(super) fn is_orphaned(&self, group: Pid) -> bool {
        let is_anchor = |record: Record| {
            // The first process's real parent is the user's shell.
            let is_first = record.pid == self.bulletin.first && record.pid == group;
            let parent = self.table.get(record.parent).filter(|parent| self.homes.contains_key(&parent.pid));
            !record.state.has_ended() && (is_first || parent.is_some_and(|parent| controls(&parent, &record)))
        };
        !self.table.groups.get(group).filter_map(|pid| self.table.get(pid)).any(is_anchor)
    }

    /// The tie between `child` and `parent` is cut. If nobody is left to continue its stopped group, does so.
    pub(super) fn hang_up_if_orphaned(&mut self, child: &Record, parent: &Record) {
        let was_anchor = controls(parent, child) && (parent.pid != INIT || self.homes.contains_key(&INIT));
        if was_anchor && self.table.stopped.has(child.group) && self.is_orphaned(child.group) {
            self.raise_each(Target::Group(child.group), &[SIGHUP, SIGCONT]);
        }
    }

    pub(super) fn acquire_terminal(&mut self, caller: Record, terminal: TerminalId, steal: bool) -> Result<()> {
        require(caller.session == caller.pid, Errno::EPERM)?;
        let owner = self.terminals.get(&terminal).map(|terminal| terminal.session);
        if owner == Some(caller.session) {
            return Ok(());
        }
        require(caller.terminal.is_none() && (owner.is_none() || steal), Errno::EPERM)?;
        self.free_terminal(terminal);
        self.terminals.insert(terminal, Terminal { session: caller.session, foreground: caller.group });
        self.homes.entry(caller.pid).and_modify(|home| home.last_foreground = None);
        self.rekin(Record { terminal: Some(terminal), ..caller });
        self.follow(caller.pid, terminal, caller.group);
        Ok(())
    }

    pub(super) fn release_terminal(&mut self, caller: Record, terminal: TerminalId) -> Result<()> {
        require(caller.terminal == Some(terminal), Errno::ENOTTY)?;
        if caller.session == caller.pid {
            self.raise_each(Target::Foreground(terminal), &[SIGHUP, SIGCONT]);
            self.free_terminal(terminal);
        } else {
            self.rekin(Record { terminal: None, ..caller });
        }
        Ok(())
    }

    pub(super) fn describe_terminal(&mut self, caller: &Record, id: TerminalId) -> Result<Terminal> {
        let terminal = *self.terminals.get(&id).ok_or(Errno::ENOTTY)?;
        if caller.terminal == Some(id) {
            self.follow(caller.pid, id, terminal.foreground);
        }
        Ok(terminal)
    }

    pub(super) fn follow(&mut self, pid: Pid, terminal: TerminalId, foreground: Pid) {
        self.followers.insert(terminal, pid);
        self.tell(pid, Notice::Foreground(foreground));
    }

    pub(super) fn set_foreground(&mut self, caller: &Record, id: TerminalId, group: Pid) -> Result<()> {
        let terminal = self.terminals.get_mut(&id).filter(|_| caller.terminal == Some(id)).ok_or(Errno::ENOTTY)?;
        // Linux also takes the ID of a process that has yet to make its group.
        let session = self.table.session_of_group(group).or(self.table.get(group).map(|record| record.session));
        require(session.ok_or(Errno::ESRCH)? == caller.session, Errno::EPERM)?;
        terminal.foreground = group;
        self.followers.insert(id, caller.pid);
        for follower in self.followers.list(id) {
            self.tell(follower, Notice::Foreground(group));
        }
        Ok(())
    }

    /// Does what [`Call::HangUp`] does, for a terminal that PID 1 itself serves.
    pub fn hang_up(&mut self, terminal: TerminalId) {
        let Some(Terminal { session, foreground }) = self.free_terminal(terminal) else { return };
        if let Some(home) = self.homes.get_mut(&session) {
            home.last_foreground = Some(foreground);
            self.raise_each(Target::Process(session), &[SIGHUP, SIGCONT]);
        } else {
            // The session has no leader inside the sandbox, whose exit would pass the signal on.
            self.raise_each(Target::Group(foreground), &[SIGHUP, SIGCONT]);
        }
    }

    pub(super) fn leave_terminal_at_exit(
        &mut self,
        record: &Record,
        terminal: Option<TerminalId>,
        last_foreground: Option<Pid>,
    ) {
        if let Some(terminal) = terminal {
            self.followers.remove(terminal, record.pid);
            if record.session == record.pid {
                self.raise_each(Target::Foreground(terminal), &[SIGHUP]);
                self.free_terminal(terminal);
            }
        } else if let Some(group) = last_foreground {
            self.raise_each(Target::Group(group), &[SIGHUP, SIGCONT]);
        }
    }

    /// Takes a terminal from its session.
    fn free_terminal(&mut self, id: TerminalId) -> Option<Terminal> {
        let terminal = self.terminals.remove(&id)?;
        for pid in self.table.sessions.list(terminal.session) {
            if let Some(record) = self.table.get(pid).filter(|record| record.terminal.is_some()) {
                self.rekin(Record { terminal: None, ..record });
            }
        }
        Some(terminal)
    }
}

fn controls(parent: &Record, child: &Record) -> bool {
    parent.group != child.group && parent.session == child.session
}
