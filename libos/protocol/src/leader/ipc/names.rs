//! The keys and IDs of objects.

use super::*;
use crate::errno::require;
use linux_raw_sys::general::CAP_IPC_OWNER;

/// A sequence number is the leader's epoch in 4 bits, and then a count below this.
const SEQUENCES: u32 = 1 << 12;
const EPOCHS: u32 = 1 << 4;
/// As on Linux, indexes cycle through at least this many.
const MIN_CYCLE: u32 = 64;

/// The names in one table.
#[derive(Default, Serialize, Deserialize)]
pub struct Names {
    by_index: BTreeMap<u32, ObjectId>,
    by_key: BTreeMap<i32, ObjectId>,
    /// The semaphores in all sets.
    semaphores: u64,
    next_index: u32,
    sequence: u32,
}

fn semaphores_in(status: &Status) -> u64 {
    if let Detail::Semaphores { count, .. } = status.detail { count.into() } else { 0 }
}

impl Names {
    pub fn len(&self) -> u32 {
        self.by_index.len() as u32
    }

    /// Does nothing if the place is taken.
    pub fn list(&mut self, status: &Status) {
        if let alloc::collections::btree_map::Entry::Vacant(place) = self.by_index.entry(status.id.index()) {
            place.insert(status.id);
            self.semaphores += semaphores_in(status);
            if status.key != 0 {
                self.by_key.entry(status.key).or_insert(status.id);
            }
        }
    }

    pub fn unlist(&mut self, status: &Status) {
        if self.by_index.get(&status.id.index()) == Some(&status.id) {
            self.by_index.remove(&status.id.index());
            self.semaphores = self.semaphores.saturating_sub(semaphores_in(status));
            self.drop_key(status);
        }
    }

    pub fn drop_key(&mut self, status: &Status) {
        if self.by_key.get(&status.key) == Some(&status.id) {
            self.by_key.remove(&status.key);
        }
    }
}

impl<H> Ipc<H> {
    pub(super) fn names(&mut self, kind: Kind) -> &mut Names {
        &mut self.names[kind as usize]
    }
}

impl<H: Clone> Leader<H> {
    /// An object may have been lost with its holder, or with the earlier leader that gave out its ID. Any
    /// other was never there, or was removed.
    pub(super) fn error_for_missing(&self, id: ObjectId) -> Errno {
        let (made, now) = (id.sequence() / SEQUENCES, self.bulletin.edition.epoch);
        if made != now % EPOCHS && made < now || self.ipc.leases.is_lost(id) { Errno::EIDRM } else { Errno::EINVAL }
    }

    /// An unused ID, or `ENOSPC` if the table has `limit` objects.
    pub(super) fn new_object_id(&mut self, kind: Kind, limit: u32) -> Result<ObjectId> {
        let epoch = self.bulletin.edition.epoch % EPOCHS;
        let names = &mut self.ipc.names[kind as usize];
        require(names.len() < limit.min(ObjectId::INDEXES), Errno::ENOSPC)?;
        let cycle = (names.len() * 3 / 2).clamp(MIN_CYCLE, ObjectId::INDEXES);
        loop {
            if names.next_index >= cycle {
                (names.next_index, names.sequence) = (0, (names.sequence + 1) % SEQUENCES);
            }
            let id =
                ObjectId { kind, number: (epoch * SEQUENCES + names.sequence) * ObjectId::INDEXES + names.next_index };
            names.next_index += 1;
            if !names.by_index.contains_key(&id.index()) && !self.ipc.objects.has(id) {
                return Ok(id);
            }
        }
    }

    pub(super) fn add_object(&mut self, object: Object, pages: Option<H>) -> Result<ObjectId> {
        let status = object.view().status()?;
        self.ipc.names(status.id.kind).list(&status);
        self.ipc.objects.add(&self.ipc.platform, status.id, object, pages);
        Ok(status.id)
    }

    pub(super) fn get_object(&mut self, pid: Pid, caller: &Caller<'_>, lookup: Lookup) -> Result<ObjectId> {
        require(lookup.kind != Kind::Semaphores || lookup.size <= limits::SEMMSL.into(), Errno::EINVAL)?;
        let Some(&id) = self.ipc.names(lookup.kind).by_key.get(&lookup.key) else {
            // An object from before a recovery may still be waiting to get its key back.
            let names = &self.ipc.names[lookup.kind as usize];
            let is_unnamed = |id: &ObjectId| id.kind == lookup.kind && !names.by_index.contains_key(&id.index());
            require(lookup.key == 0 || !self.ipc.objects.unswept.keys().any(is_unnamed), POSTPONED)?;
            require(lookup.key == 0 || lookup.create, Errno::ENOENT)?;
            return self.create_object(pid, caller, lookup);
        };
        require(!(lookup.create && lookup.exclusive), Errno::EEXIST)?;
        let status = self.status(id)?;
        require(lookup.size <= status.detail.size(), Errno::EINVAL)?;
        status.ownership.check_access(caller, lookup.mode >> 6 | lookup.mode >> 3 | lookup.mode, CAP_IPC_OWNER)?;
        Ok(id)
    }

    fn create_object(&mut self, pid: Pid, caller: &Caller<'_>, lookup: Lookup) -> Result<ObjectId> {
        let Lookup { kind, key, size, mode, .. } = lookup;
        let (limit, body, pages) = match kind {
            Kind::Semaphores => {
                require(size > 0, Errno::EINVAL)?;
                require(self.ipc.names(kind).semaphores + size <= limits::SEMMNS.into(), Errno::ENOSPC)?;
                (limits::SEMMNI, Body::Semaphores(size as usize), None)
            }
            Kind::Messages => {
                (limits::MSGMNI, Body::Queue { capacity: limits::MSGMNB.into(), max_size: limits::MSGMAX }, None)
            }
            Kind::Segment => {
                require((1..=i64::MAX as u64).contains(&size), Errno::EINVAL)?;
                let pages = (self.ipc.platform.create_memory)(size.next_multiple_of(pal_abi::PAGE_SIZE as u64))?;
                (limits::SHMMNI, Body::Segment(Segment { size, creator: pid, ..Segment::default() }), Some(pages))
            }
            Kind::Mailbox => return Err(Errno::EINVAL),
        };
        let id = self.new_object_id(kind, limit)?;
        self.add_object(Object::new(id, key, Ownership::new(caller, mode), self.ipc.stamp(pid).time, body), pages)
    }

    pub(super) fn status_at(&mut self, caller: Option<&Caller<'_>>, kind: Kind, index: u32) -> Result<Status> {
        let id = *self.ipc.names(kind).by_index.get(&(index % ObjectId::INDEXES)).ok_or(Errno::EINVAL)?;
        let status = self.status(id)?;
        caller.map_or(Ok(()), |caller| status.ownership.check_access(caller, READ, CAP_IPC_OWNER)).map(|()| status)
    }

    pub(super) fn list_objects(&mut self, kind: Kind) -> Result<Vec<Status>> {
        let ids: Vec<ObjectId> = self.ipc.names(kind).by_index.values().copied().collect();
        // One whose memory a guest has written over is left out.
        ids.into_iter().map(|id| self.status(id)).filter(|status| *status != Err(Errno::EIO)).collect()
    }
}
