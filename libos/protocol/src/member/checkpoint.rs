//! A member's part in a checkpoint. It is taken when no call is outstanding, and no notice is on its way.

use super::children::Children;
use super::processes::Process;
use crate::ipc::{Lock, ObjectId, Owner, Platform};
use crate::wire::Up;
use crate::*;
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

impl<H: Clone> Member<H> {
    /// What a process of this member knows of its children.
    pub fn family(&self, pid: Pid) -> Option<stored::Family> {
        self.processes.get(&pid).map(|process| process.children.to_stored(process.reaps_at_once))
    }

    /// The locks that the leader keeps for one of this member's processes or cells.
    pub fn locks_of(&self, owner: Owner) -> Vec<Lock> {
        self.ipc.locks.owned_by(owner).collect()
    }

    /// Takes a segment's pages, after a [`Request::Checkpoint`](crate::ipc::Request::Checkpoint).
    pub fn take_memory(&mut self, pid: Pid, id: ObjectId) -> Option<H> {
        self.ipc.memories.remove(&(pid, id))
    }

    /// The only member of a restored sandbox, with the leader inside. It has every living process, and each but the
    /// first is to [move](Self::derive_moved). `segments` has the pages of each segment, by its ID.
    pub fn resumed(sandbox: &stored::Sandbox, segments: BTreeMap<u32, H>, platform: Platform<H>) -> Result<Self> {
        let living: Vec<Pid> = sandbox.processes.iter().map(|process| process.pid).collect();
        let leader = Leader::resumed(&sandbox.namespace, &living, segments, platform)?;
        let mut processes = sandbox.processes.iter().map(|stored::Process { pid, family, .. }| {
            let children = Children::from_stored(family, |child| leader.listed(child))?;
            Some(Process { children, reaps_at_once: family.reaps_at_once, ..Process::new(leader.listed(*pid)?) })
        });
        let mut member = Self::hosting(processes.next().flatten().ok_or(Errno::EINVAL)?, leader.bulletin().clone());
        for process in processes {
            let process = process.ok_or(Errno::EINVAL)?;
            member.processes.insert(process.record.pid, process.into());
        }
        Ok(Self { lone_leader: Some(Box::new(leader)), ..member })
    }

    /// Takes the IDs that the threads of a restored process have.
    pub fn claim_ids(&mut self, pid: Pid, ids: Vec<Pid>) {
        ids.iter().for_each(|id| self.ids.claim(pid, *id));
        self.send(Up::Claim(ids));
    }
}
