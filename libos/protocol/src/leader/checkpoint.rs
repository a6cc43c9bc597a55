//! The leader's tables in a checkpoint.

use super::calls::Origin;
use super::table::Home;
use super::{HORIZON_STRIDE, Leader};
use crate::errno::require;
use crate::ipc::Platform;
use crate::wire::{Batch, Bulletin};
use crate::*;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

stored::mirror!(Credentials, stored::Identity { uid, euid, suid, gid, egid, may_kill });
stored::mirror!(Profile, stored::Profile { credentials, name, subreaper });
stored::mirror!(
    Record,
    stored::Listed { pid, lap, parent, group, session, terminal, exit_signal, execed, started, profile, state, usage }
);

impl From<State> for stored::State {
    fn from(state: State) -> Self {
        match state {
            State::Running => Self::Running,
            State::Stopped(signal) => Self::Stopped(signal),
            State::Continued => Self::Continued,
            State::Exited(code) => Self::Exited(code),
            State::Killed(signal) => Self::Killed(signal),
            State::Dumped(signal) => Self::Dumped(signal),
        }
    }
}

impl From<stored::State> for State {
    fn from(state: stored::State) -> Self {
        match state {
            stored::State::Running => Self::Running,
            stored::State::Stopped(signal) => Self::Stopped(signal),
            stored::State::Continued => Self::Continued,
            stored::State::Exited(code) => Self::Exited(code),
            stored::State::Killed(signal) => Self::Killed(signal),
            stored::State::Dumped(signal) => Self::Dumped(signal),
        }
    }
}

impl<H: Clone> Leader<H> {
    pub(super) fn encode_namespace(&mut self, origin: Origin) -> Result<Vec<u8>> {
        let namespace = stored::Namespace {
            next_id: self.ids.cursor,
            values: self.bulletin.values.clone().into_iter().collect(),
            processes: self.table.all().map(|record| (*record).into()).collect(),
            terminals: self
                .terminals
                .iter()
                .map(|(id, terminal)| (*id, terminal.session, terminal.foreground))
                .collect(),
            ptys: self.ptys_to_stored(),
            objects: self.objects_to_stored()?,
        };
        let bytes = postcard::to_allocvec(&namespace).ok().filter(|bytes| bytes.len() <= MAX_FRAME / 2);
        bytes.ok_or(Errno::E2BIG).inspect(|_| self.send_segments(origin))
    }

    /// A leader whose first link has the `living` processes.
    pub(crate) fn resumed(
        record: &stored::Namespace,
        living: &[Pid],
        segments: BTreeMap<u32, H>,
        platform: Platform<H>,
    ) -> Result<Self> {
        let mut leader = Self::empty();
        let (link, first) = (leader.open_link(true), *living.first().ok_or(Errno::EINVAL)?);
        let (horizon, values) =
            (record.next_id.saturating_add(2 * HORIZON_STRIDE), record.values.iter().cloned().collect());
        leader.bulletin = Bulletin { first, horizon, values, ..Bulletin::default() };
        leader.ids.cursor = record.next_id;
        record.processes.iter().for_each(|listed| leader.table.put(listed.clone().into()));
        for &pid in living {
            let is_alive = leader.table.get(pid).is_some_and(|listed| !listed.state.has_ended());
            require(is_alive && pid < PID_MAX && !leader.homes.contains_key(&pid), Errno::EINVAL)?;
            leader.settle(pid, Home::new(link));
        }
        let terminals = record.terminals.iter();
        leader.terminals = terminals.map(|&(id, session, foreground)| (id, Terminal { session, foreground })).collect();
        leader.set_platform(platform);
        leader.restore_ptys(&record.ptys);
        leader.restore_objects(&record.objects, segments).map(|()| leader)
    }

    pub(crate) fn listed(&self, pid: Pid) -> Option<Record> {
        self.table.get(pid)
    }

    pub(super) fn claim_ids(&mut self, link: LinkId, ids: Vec<Pid>) {
        ids.into_iter().for_each(|id| self.ids.claim(link, Batch::of(id)));
    }
}
