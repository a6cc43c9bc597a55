//! Lending a set or a queue that isn't in shared memory to the process that uses it most.
//!
//! The leader keeps the object as it was lent. That copy stays good for as long as the holder does only what its end
//! would undo. Before it does anything else it says so, and from then on its death takes the object with it.

use super::*;
use crate::wire::Down;

/// The lead over all other users that earns a small object. Each operation adds one, and another's takes some away.
const EARNED_AT: usize = 16;
const PENALTY: usize = 4;
/// A larger object takes one more operation for so many words, which pays for moving it there and back.
const WORDS_PER_OPERATION: usize = 512;
/// How many ticks a holder has to give the object back, before those who want it get `EIO`.
const PATIENCE: u8 = 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Leases {
    lent: BTreeMap<ObjectId, Lease>,
    /// Who has used each object most of late, and by how much.
    pub favourites: BTreeMap<ObjectId, (Pid, usize)>,
    /// The last object at each index that died with its holder.
    lost: BTreeMap<(Kind, u32), ObjectId>,
}

#[derive(Serialize, Deserialize)]
struct Lease {
    holder: Pid,
    link: LinkId,
    /// Whether the leader's copy is out of date.
    is_spoilt: bool,
    /// The ticks since it was recalled.
    recalled: Option<u8>,
}

impl Leases {
    pub fn is_lent(&self, id: ObjectId) -> bool {
        self.lent.contains_key(&id)
    }

    pub fn is_lost(&self, id: ObjectId) -> bool {
        self.lost.get(&(id.kind, id.index())) == Some(&id)
    }

    pub fn wants_ticks(&self) -> bool {
        self.lent.values().any(|lease| lease.is_spoilt || lease.recalled.is_some())
    }
}

impl<H: Clone> Leader<H> {
    /// Counts an operation that the caller could have done by itself, and lends it the object if it has earned that.
    pub(super) fn count_use(&mut self, Origin { link, pid, .. }: Origin, id: ObjectId) {
        let Ipc { leases, objects, postponed, .. } = &mut self.ipc;
        let Some(object) = objects.here(id).filter(|_| matches!(id.kind, Kind::Semaphores | Kind::Messages)) else {
            return;
        };
        let (favourite, lead) = leases.favourites.entry(id).or_default();
        let (size, is_favourite) = (object.words().len(), *favourite == pid);
        let needed = EARNED_AT + size / WORDS_PER_OPERATION;
        match lead.checked_sub(PENALTY) {
            _ if is_favourite => *lead = needed.min(*lead + 1),
            Some(rest) => *lead = rest,
            None => (*favourite, *lead) = (pid, 1),
        }
        // A word takes up to five bytes of a message.
        if *lead < needed || size > MAX_FRAME / 8 || object.view().has_waiters() || !postponed.is_empty() {
            return;
        }
        let message = Down::Lease(pid, id, object.clone());
        leases.favourites.remove(&id);
        leases.lent.insert(id, Lease { holder: pid, link, is_spoilt: false, recalled: None });
        objects.set_user(id, pid, true);
        self.send(link, &message, false);
    }

    /// Asks for the object back, and fails, if it is lent.
    pub(super) fn recall(&mut self, id: ObjectId) -> Result<()> {
        let Some(Lease { link, recalled, .. }) = self.ipc.leases.lent.get_mut(&id) else { return Ok(()) };
        if let Some(ticks) = *recalled {
            return Err(if ticks < PATIENCE { POSTPONED } else { Errno::EIO });
        }
        *recalled = Some(0);
        let link = *link;
        self.send(link, &Down::Recall(id), true);
        Err(POSTPONED)
    }

    /// A spoilt lease lasts one tick at most, so that a holder which has gone idle takes nothing to its death.
    pub(in crate::leader) fn age_leases(&mut self) {
        let mut expired = Vec::new();
        for (&id, lease) in &mut self.ipc.leases.lent {
            lease.recalled = lease.recalled.map(|ticks| ticks.saturating_add(1));
            expired.extend(lease.is_spoilt.then_some(id));
        }
        expired.into_iter().for_each(|id| _ = self.recall(id));
    }

    pub(in crate::leader) fn spoil_lease(&mut self, link: LinkId, id: ObjectId) {
        self.ipc.leases.lent.entry(id).and_modify(|lease| lease.is_spoilt |= lease.link == link);
    }

    pub(in crate::leader) fn take_back(&mut self, link: LinkId, id: ObjectId, object: Object) -> Result<(), Malformed> {
        let is_holder = self.ipc.leases.lent.get(&id).is_some_and(|lease| lease.link == link);
        let names = |object: &Object| object.view().status().map(|status| (status.id, status.key));
        let own = self.ipc.objects.here(id).filter(|own| is_holder && names(own) == names(&object));
        *own.ok_or(Malformed)? = object;
        self.ipc.leases.lent.remove(&id);
        self.catch_up_ipc();
        Ok(())
    }

    /// Ends the leases of a process that has died, or that left its member before they had arrived.
    pub(super) fn revoke_leases(&mut self, pid: Pid) {
        let revoked = self.ipc.objects.used_by(pid).into_iter();
        for id in
            revoked.filter(|id| self.ipc.leases.lent.get(id).is_some_and(|it| it.holder == pid)).collect::<Vec<_>>()
        {
            if self.ipc.leases.lent.remove(&id).is_some_and(|lease| lease.is_spoilt)
                && let Ok(status) = self.status(id)
            {
                self.ipc.leases.lost.insert((id.kind, id.index()), id);
                self.retire(&status);
            }
        }
    }
}
