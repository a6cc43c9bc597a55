//! Whom a signal reaches, and who may send it.

use crate::errno::require;
use crate::record::{SIGCONT, SIGKILL};
use crate::wire::Notice;
use crate::*;
use alloc::vec::Vec;

const MAX_SIGNAL: u8 = 64;
const MAX_INFO: usize = 128;
/// Past this many unread notices, real-time signals to a process fail and the others merge.
const MAX_BACKLOG: usize = 4096;

impl<H: Clone> Leader<H> {
    /// Sends a signal as the kernel does, for what PID 1 itself serves.
    pub fn raise(&mut self, target: Target, signal: &Signal) -> Result<()> {
        let named = match target {
            Target::Process(id) | Target::Thread { thread: id, .. } => self.table.get(id),
            _ => None,
        };
        self.signal(None, target, named, signal)
    }

    /// `named` is the process that has the ID in `target`, or a thread with it.
    pub(super) fn signal(
        &mut self,
        from: Option<&Record>,
        target: Target,
        named: Option<Record>,
        signal: &Signal,
    ) -> Result<()> {
        let (record, thread) = match target {
            Target::Process(_) => (named, None),
            Target::Pinned(pin) => (self.table.get(pin.pid).filter(|record| record.pin() == pin), None),
            Target::Thread { process, thread } => {
                (named.filter(|record| process.is_none_or(|pid| pid == record.pid)), Some(thread))
            }
            Target::Group(group) => return self.signal_group(from, group, signal),
            Target::Foreground(terminal) => {
                let group = self.terminals.get(&terminal).ok_or(Errno::ESRCH)?.foreground;
                return self.signal_group(from, group, signal);
            }
            Target::All => {
                let spared = [INIT, from.map_or(INIT, |from| from.pid)];
                let records: Vec<Record> = self.table.all().filter(|r| !spared.contains(&r.pid)).copied().collect();
                let outcomes = records.iter().map(|record| self.signal_one(from, record, None, signal, true));
                // Linux reports success even if every process refused.
                let outcomes = outcomes.map(|outcome| if outcome == Err(Errno::EPERM) { Ok(()) } else { outcome });
                return outcomes.fold(Err(Errno::ESRCH), Result::or);
            }
        };
        self.signal_one(from, &record.ok_or(Errno::ESRCH)?, thread, signal, false)
    }

    fn signal_group(&mut self, from: Option<&Record>, group: Pid, signal: &Signal) -> Result<()> {
        let records: Vec<Record> = self.table.groups.get(group).filter_map(|pid| self.table.get(pid)).collect();
        // Newest first, as on Linux: the end of a pipeline should get the signal before the end of its input.
        records.iter().rev().map(|to| self.signal_one(from, to, None, signal, true)).fold(Err(Errno::ESRCH), Result::or)
    }

    /// Sends the kernel's signals to whoever is there.
    pub(super) fn raise_each(&mut self, target: Target, numbers: &[u8]) {
        for &number in numbers {
            let _ = self.raise(target, &Signal::plain(number));
        }
    }

    fn signal_one(
        &mut self,
        from: Option<&Record>,
        to: &Record,
        thread: Option<Pid>,
        signal: &Signal,
        broadcast: bool,
    ) -> Result<()> {
        require(signal.number <= MAX_SIGNAL && signal.info.len() <= MAX_INFO, Errno::EINVAL)?;
        require(from.is_none_or(|from| may_signal(from, to, signal.number)), Errno::EPERM)?;
        let Some(home) = self.homes.get(&to.pid).filter(|_| signal.number != 0) else { return Ok(()) };
        if to.pid == INIT && signal.number == SIGKILL && from.is_some() {
            return Ok(());
        }
        if home.unseen.len() >= MAX_BACKLOG {
            require(!signal.is_realtime(), Errno::EAGAIN)?;
            let is_same = |notice: &Notice| matches!(notice, Notice::Signal { signal: s, thread: t, .. } if s.number == signal.number && *t == thread);
            // The order of SIGCONT among the stop signals matters, so it merges only with the very last notice.
            let reach = if signal.number == SIGCONT { 1 } else { MAX_SIGNAL.into() };
            let is_continue = |n: &Notice| matches!(n, Notice::Signal { signal, .. } if signal.number == SIGCONT);
            if home.unseen.iter().rev().take(reach).find(|n| is_same(n) || is_continue(n)).is_some_and(is_same) {
                return Ok(());
            }
        }
        let sender = from.map(|from| Sender { pid: from.pid, uid: from.profile.credentials.uid });
        self.deliver(to.pid, Notice::Signal { thread, signal: signal.clone(), sender, broadcast });
        Ok(())
    }

    /// Sends the notice of a signal, and does what the signal does without the target's help.
    pub(super) fn deliver(&mut self, pid: Pid, notice: Notice) {
        let number = if let Notice::Signal { signal, .. } = &notice { signal.number } else { 0 };
        self.tell(pid, notice);
        let (Some(record), Some(home)) = (self.table.get(pid), self.homes.get(&pid)) else { return };
        match number {
            SIGCONT => self.change(record, State::Continued),
            SIGKILL if self.links.get(&home.link).is_some_and(|link| link.hosted == [pid]) => {
                self.outputs.push_back(Output::Kill(home.link))
            }
            _ => {}
        }
    }
}

fn may_signal(from: &Record, to: &Record, number: u8) -> bool {
    let (sender, target) = (from.profile.credentials, to.profile.credentials);
    from.pid == to.pid
        || sender.may_kill
        || [sender.uid, sender.euid].iter().any(|uid| [target.uid, target.suid].contains(uid))
        || (number == SIGCONT && from.session == to.session)
}
