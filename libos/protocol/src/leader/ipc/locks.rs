//! Granting file locks, waiting for them, and finding deadlocks.

use super::*;
use crate::errno::require;
use crate::wire::Down;
use alloc::collections::BTreeSet;
use alloc::vec;
use pal_abi::LockKind;

#[derive(Default, Serialize, Deserialize)]
pub struct Locks {
    pub table: LockTable,
    /// The calls that wait for each file, oldest first.
    queues: BTreeMap<FileId, Vec<(Origin, Lock)>>,
}

impl Locks {
    pub fn dequeue(&mut self, file: FileId, pid: Pid, ticket: Ticket) {
        let Some(queue) = self.queues.get_mut(&file) else { return };
        queue.retain(|(origin, _)| (origin.pid, origin.ticket) != (pid, ticket));
        if queue.is_empty() {
            self.queues.remove(&file);
        }
    }

    fn is_blocked(&self, lock: Lock) -> bool {
        self.table.conflicts(lock).next().is_some()
    }
}

impl<H: Clone> Leader<H> {
    /// Gives false if the call is parked.
    pub(super) fn lock(&mut self, origin: Origin, lock: Lock, wait: bool) -> Result<bool> {
        require(self.mirrors_of(lock.owner).contains(&origin.link), Errno::EBADF)?;
        require(lock.start < lock.end, Errno::EINVAL)?;
        let frees_all = lock == Lock::release(lock.file, lock.owner);
        require(self.ipc.locks.table.len() < limits::LOCKS || frees_all, Errno::ENOLCK)?;
        // As on Linux, flock gives up the old lock before it waits for the new one.
        if matches!(lock.owner, Owner::Flock(_)) && self.ipc.locks.is_blocked(lock) {
            self.grant(Lock::release(lock.file, lock.owner));
            self.serve_lock_queue(lock.file);
        }
        if !self.ipc.locks.is_blocked(lock) {
            self.grant(lock);
            self.serve_lock_queue(lock.file);
            return Ok(true);
        }
        require(wait, Errno::EAGAIN)?;
        require(!self.would_deadlock(lock), Errno::EDEADLK)?;
        self.ipc.locks.queues.entry(lock.file).or_default().push((origin, lock));
        self.ipc.parked.insert((origin.pid, origin.ticket), Parked::Lock(lock));
        Ok(false)
    }

    /// Whether a chain of waiting processes leads from `wanted` back to its owner. Descriptions take no part, since
    /// any of their holders could release them.
    fn would_deadlock(&self, wanted: Lock) -> bool {
        let (mut visited, mut frontier) = (BTreeSet::new(), vec![wanted]);
        while let Some(lock) = frontier.pop() {
            for held in self.ipc.locks.table.conflicts(lock) {
                let (Owner::Process(_), Owner::Process(holder)) = (lock.owner, held.owner) else { continue };
                if held.owner == wanted.owner {
                    return true;
                }
                if visited.insert(holder) {
                    frontier.extend(self.ipc.parked_by(holder).filter_map(|(_, parked)| match parked {
                        Parked::Lock(lock) => Some(lock),
                        Parked::Object(..) => None,
                    }));
                }
            }
        }
        false
    }

    /// The members that keep a copy of an owner's locks.
    fn mirrors_of(&self, owner: Owner) -> Vec<LinkId> {
        match owner {
            Owner::Process(pid) => self.homes.get(&pid).map(|home| home.link).into_iter().collect(),
            Owner::Description(cell) | Owner::Flock(cell) => self.ipc.cells.holders(cell),
        }
    }

    fn grant(&mut self, lock: Lock) {
        if lock.kind != LockKind::Unlocked || self.ipc.locks.table.has(lock.file, lock.owner) {
            self.ipc.locks.table.set(lock);
            self.mirrors_of(lock.owner).into_iter().for_each(|link| self.send(link, &Down::Locked(lock), false));
        }
    }

    fn serve_lock_queue(&mut self, file: FileId) {
        loop {
            let locks = &self.ipc.locks;
            let mut queue = locks.queues.get(&file).into_iter().flatten();
            let Some(&(origin, lock)) = queue.find(|(_, lock)| !locks.is_blocked(*lock)) else { return };
            self.unpark(origin.pid, origin.ticket);
            let is_open = self.mirrors_of(lock.owner).contains(&origin.link);
            if is_open {
                self.grant(lock);
            }
            self.reply(origin, require(is_open, Errno::EBADF).map(Reply::Done));
        }
    }

    pub(super) fn release_locks(&mut self, owner: Owner) {
        for file in self.ipc.locks.table.release(owner) {
            self.serve_lock_queue(file);
        }
    }

    /// Sends an owner's locks to a member that is to keep a copy from now on.
    pub(in crate::leader) fn mirror_locks(&mut self, link: LinkId, owner: Owner) {
        for lock in self.ipc.locks.table.owned_by(owner).collect::<Vec<_>>() {
            self.send(link, &Down::Locked(lock), false);
        }
    }

    /// Takes in the members' copies. Where the old leader's last words reached only some of them, these may
    /// disagree; then the first counts, and everyone is corrected.
    pub(in crate::leader) fn restore_locks(&mut self, copies: Vec<(LinkId, Lock)>) {
        let (mut owners, mut stale) = (BTreeMap::new(), BTreeSet::new());
        for &(link, lock) in &copies {
            let is_first =
                self.mirrors_of(lock.owner).contains(&link) && *owners.entry(lock.owner).or_insert(link) == link;
            if is_first && !self.ipc.locks.is_blocked(lock) {
                self.ipc.locks.table.set(lock);
            } else {
                stale.insert((link, lock.file, lock.owner));
            }
        }
        for (link, file, owner) in stale {
            self.send(link, &Down::Locked(Lock::release(file, owner)), false);
        }
        for owner in owners.into_keys() {
            self.mirrors_of(owner).into_iter().for_each(|link| self.mirror_locks(link, owner));
        }
    }
}
