//! Operations on objects, and cleaning up after their users.

use super::store::Store;
use super::*;
use crate::errno::require;
use crate::relation::Relation;
use crate::wire::Down;
use alloc::vec;
use linux_raw_sys::general::CAP_IPC_OWNER;

#[derive(Serialize, Deserialize)]
struct Entry<H> {
    store: Store<H>,
    /// A segment's pages.
    pages: Option<H>,
    /// It stays only for those who still have to collect an outcome from its memory.
    removed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Objects<H> {
    entries: BTreeMap<ObjectId, Entry<H>>,
    /// How many are in shared memory.
    shared: usize,
    /// The processes that may have left a wait, an undo or the lock in each object; and the reverse.
    users: Relation<ObjectId, Pid>,
    used: Relation<Pid, ObjectId>,
    /// The calls that wait in the objects that are kept here.
    waiters: BTreeMap<(ObjectId, WaiterId), Origin>,
    /// The objects that may hold something of dead processes: of these, or with `None` of any.
    pub unswept: BTreeMap<ObjectId, Option<Vec<Pid>>>,
}

impl<H> Objects<H> {
    pub fn new() -> Self {
        let (entries, users, used, waiters, unswept) = Default::default();
        Self { entries, shared: 0, users, used, waiters, unswept }
    }

    pub fn has(&self, id: ObjectId) -> bool {
        self.entries.contains_key(&id)
    }

    pub fn add(&mut self, platform: &Platform<H>, id: ObjectId, object: Object, pages: Option<H>) {
        let is_hot = matches!(id.kind, Kind::Semaphores | Kind::Messages) && self.shared < limits::SHARED_OBJECTS;
        self.insert(id, if is_hot { Store::shared_if_possible(platform, object) } else { Store::Here(object) }, pages);
    }

    fn insert(&mut self, id: ObjectId, store: Store<H>, pages: Option<H>) {
        self.shared += usize::from(store.memory().is_some());
        self.entries.insert(id, Entry { store, pages, removed: false });
    }

    fn delete_if_spent(&mut self, id: ObjectId) {
        let Some(entry) = self.entries.get(&id).filter(|entry| entry.removed) else { return };
        let is_shared = entry.store.memory().is_some();
        if !(is_shared && self.users.has(id)) {
            self.shared -= usize::from(is_shared);
            self.entries.remove(&id);
            self.users.take(id).into_iter().for_each(|pid| self.used.remove(pid, id));
        }
    }

    pub fn used_by(&self, pid: Pid) -> Vec<ObjectId> {
        self.used.list(pid)
    }

    pub fn set_user(&mut self, id: ObjectId, pid: Pid, present: bool) {
        self.users.set(id, pid, present);
        self.used.set(pid, id, present);
        self.delete_if_spent(id);
    }

    fn is_removed(&self, id: ObjectId) -> bool {
        self.entries.get(&id).is_some_and(|entry| entry.removed)
    }

    /// An object that is kept here.
    pub fn here(&mut self, id: ObjectId) -> Option<&mut Object> {
        if let Store::Here(object) = &mut self.entries.get_mut(&id)?.store { Some(object) } else { None }
    }
}

impl<H: Clone> Leader<H> {
    /// Lends an object to `body`, and then answers the calls whose wait that has ended.
    pub(super) fn hold<T>(&mut self, id: ObjectId, body: impl FnOnce(&View<'_>) -> Result<T>) -> Result<T> {
        self.recall(id)?;
        let missing = self.error_for_missing(id);
        let entry = self.ipc.objects.entries.get_mut(&id).ok_or(missing)?;
        let mut woken = Vec::new();
        // Only a process that the leader knows is given an object's memory.
        let outcome = entry.store.hold(&self.ipc.platform, |pid| !self.homes.contains_key(&pid), &mut woken, body);
        for waiter in woken {
            let Some(origin) = self.ipc.objects.waiters.remove(&(id, waiter)) else { continue };
            self.ipc.parked.remove(&(origin.pid, origin.ticket));
            let object = self.ipc.objects.here(id);
            if let Some(Progress::Done(answer)) = object.map(|object| object.view().collect(waiter, false)) {
                self.reply(origin, answer.map(Reply::from));
            }
        }
        outcome
    }

    /// `None` means that the call is parked.
    pub(super) fn perform(
        &mut self,
        origin: Origin,
        caller: &Caller<'_>,
        id: ObjectId,
        op: &Op,
    ) -> Result<Option<Answer>> {
        let objects = &mut self.ipc.objects;
        require(!matches!(op, Op::Collect(_) | Op::Withdraw(_)) && !objects.is_removed(id), Errno::EINVAL)?;
        let memory = objects.entries.get(&id).and_then(|entry| entry.store.memory()).cloned();
        if objects.has(id) && (matches!(op, Op::Adjust(_)) || memory.is_some() && op.is_direct()) {
            objects.set_user(id, origin.pid, true);
        }
        if let Some(memory) = memory.filter(|_| op.is_direct()) {
            self.send_with(origin.link, &Down::Memory(origin.pid, id), vec![memory], false);
            return Ok(Some(Answer::Direct));
        }
        let stamp = self.ipc.stamp(origin.pid);
        self.ipc.objects.here(id).into_iter().for_each(|object| object.make_room(op));
        let (before, progress, after) = self.hold(id, |view| {
            let before = view.status()?;
            view.admit(caller, op)?;
            Ok((before, view.apply(stamp, op), view.status()?))
        })?;
        if op.is_direct() {
            self.count_use(origin, id);
        }
        let answer = match progress {
            Progress::Done(answer) => answer?,
            Progress::Waiting(waiter) => {
                self.ipc.objects.waiters.insert((id, waiter), origin);
                self.ipc.parked.insert((origin.pid, origin.ticket), Parked::Object(id, waiter));
                return Ok(None);
            }
        };
        match (id.kind, op) {
            (Kind::Mailbox, _) => self.mailbox_changed(origin.pid, &before, &after),
            (Kind::Segment, Op::Remove) => {
                self.ipc.names(id.kind).drop_key(&before);
                self.reap_segment(id);
            }
            (_, Op::Remove) => self.retire(&before),
            _ => {}
        }
        Ok(Some(answer))
    }

    pub(super) fn withdraw(&mut self, id: ObjectId, waiter: WaiterId) {
        self.ipc.objects.waiters.remove(&(id, waiter));
        self.ipc.objects.here(id).map(|object| object.view().collect(waiter, true));
    }

    /// Takes away the names of an object that is gone.
    pub(super) fn retire(&mut self, status: &Status) {
        self.ipc.names(status.id.kind).unlist(status);
        self.ipc.leases.favourites.remove(&status.id);
        self.ipc.objects.entries.entry(status.id).and_modify(|entry| entry.removed = true);
        self.ipc.objects.delete_if_spent(status.id);
    }

    /// A process has unmapped a removed object.
    pub(in crate::leader) fn close_object(&mut self, pid: Pid, id: ObjectId) {
        if self.ipc.objects.is_removed(id) {
            self.ipc.objects.set_user(id, pid, false);
        }
    }

    pub(super) fn leave_objects(&mut self, pid: Pid) {
        for id in self.ipc.objects.used.list(pid) {
            self.ipc.objects.unswept.entry(id).or_insert(Some(Vec::new())).iter_mut().for_each(|dead| dead.push(pid));
            self.ipc.objects.set_user(id, pid, false);
        }
    }

    /// Takes in an object that has outlived a leader in shared memory. It gets its name back when it is swept.
    pub(in crate::leader) fn adopt_object(&mut self, pid: Pid, id: ObjectId, memory: H) {
        let objects = &mut self.ipc.objects;
        if matches!(id.kind, Kind::Semaphores | Kind::Messages) {
            if !objects.has(id) {
                objects.insert(id, Store::Shared(memory, None), None);
                objects.unswept.insert(id, None);
            }
            objects.set_user(id, pid, true);
        }
    }

    /// Takes out of an object all that dead processes have left in it.
    pub(super) fn sweep(&mut self, id: ObjectId, departed: Option<Vec<Pid>>) {
        let Stamp { time, .. } = self.ipc.stamp(0);
        let swept = departed.clone().map_or_else(|| self.find_departed(id), Ok).and_then(|dead| {
            self.hold(id, |view| {
                // A process may have died before it had woken them.
                view.woken.borrow_mut().extend(view.finished());
                dead.into_iter().for_each(|pid| drop(view.apply(Stamp { pid, time }, &Op::Forget(pid))));
                Ok((view.status()?, view.is_removed()))
            })
        });
        match swept {
            Ok((status, _)) if status.id != id => {}
            Ok((status, true)) => self.retire(&status),
            Ok((status, false)) => self.ipc.names(id.kind).list(&status),
            Err(error) if error == POSTPONED || self.ipc.leases.is_lent(id) => {
                self.ipc.objects.unswept.insert(id, departed);
            }
            Err(_) => {}
        }
    }

    /// The dead among those who have left something in an object.
    fn find_departed(&mut self, id: ObjectId) -> Result<Vec<Pid>> {
        let all = self.hold(id, |view| Ok(view.participants()))?;
        let (living, dead): (Vec<Pid>, Vec<Pid>) = all.into_iter().partition(|pid| self.homes.contains_key(pid));
        // A process that has moved no longer has the memory, and so hasn't told a new leader that it is a user.
        living.into_iter().for_each(|pid| self.ipc.objects.set_user(id, pid, true));
        Ok(dead)
    }

    pub(super) fn attach(
        &mut self,
        origin: Origin,
        caller: &Caller<'_>,
        id: ObjectId,
        access: u16,
        cell: CellId,
    ) -> Result<Status> {
        require(id.kind == Kind::Segment, Errno::EINVAL)?;
        let status = self.status(id)?;
        status.ownership.check_access(caller, access, CAP_IPC_OWNER)?;
        self.check_unanchored(origin.link, cell)?;
        let pages = self.ipc.objects.entries.get(&id).and_then(|entry| entry.pages.clone());
        self.anchor_cell(origin, cell, id, pages);
        Ok(status)
    }

    /// One more picoprocess holds a cell that is anchored to the object.
    pub(super) fn anchor_held(&mut self, id: ObjectId, pid: Pid) {
        if id.kind == Kind::Mailbox {
            return self.show_mailbox(id);
        }
        self.use_segment(id, pid, |old, now| Segment { attachments: old.attachments + 1, attached: now, ..old });
    }

    pub(super) fn anchor_released(&mut self, id: ObjectId, pid: Pid) {
        if id.kind == Kind::Mailbox {
            return self.close_mailbox(id, pid);
        }
        let detach =
            |old: Segment, now| Segment { attachments: old.attachments.saturating_sub(1), detached: now, ..old };
        self.use_segment(id, pid, detach);
    }

    /// `change` gets the time too.
    fn use_segment(&mut self, id: ObjectId, last_user: Pid, change: fn(Segment, u64) -> Segment) {
        let Stamp { time, .. } = self.ipc.stamp(last_user);
        if let Some(view) = self.ipc.objects.here(id).map(|object| object.view())
            && let Some(old) = view.segment()
        {
            view.set_segment(change(Segment { last_user, ..old }, time));
            drop(view);
            self.reap_segment(id);
        }
    }

    fn reap_segment(&mut self, id: ObjectId) {
        if let Ok(status @ Status { detail: Detail::Segment(Segment { attachments: 0, .. }), .. }) = self.status(id)
            && status.ownership.mode & SHM_DEST != 0
        {
            self.retire(&status);
        }
    }

    pub(super) fn status(&mut self, id: ObjectId) -> Result<Status> {
        self.hold(id, |view| view.status())
    }
}

/// Checkpoints.
impl<H: Clone> Leader<H> {
    pub(in crate::leader) fn objects_to_stored(&mut self) -> Result<Vec<stored::Object>> {
        require(self.ipc.objects.unswept.is_empty(), POSTPONED)?;
        let present = self.ipc.objects.entries.iter().filter(|(_, entry)| !entry.removed);
        let ids: Vec<ObjectId> = present.map(|(id, _)| *id).collect();
        // All are tried, so that every lease is recalled at once.
        let records: Vec<_> = ids.iter().map(|&id| self.hold(id, |view| view.to_stored())).collect();
        ids.into_iter().zip(records).map(|(id, record)| self.ipc.mailboxes.complete(id, record?)).collect()
    }

    pub(in crate::leader) fn send_segments(&mut self, Origin { link, pid, .. }: Origin) {
        let entries = self.ipc.objects.entries.iter();
        for (id, pages) in entries.filter_map(|(id, entry)| Some((*id, entry.pages.clone()?))).collect::<Vec<_>>() {
            self.send_with(link, &Down::Memory(pid, id), vec![pages], false);
        }
    }

    pub(in crate::leader) fn restore_objects(
        &mut self,
        records: &[stored::Object],
        mut segments: BTreeMap<u32, H>,
    ) -> Result<()> {
        for record in records {
            let object = Object::from_stored(record)?;
            let debtors = object.view().participants();
            let pages = object.view().segment().and_then(|_| segments.remove(&record.number));
            let id = self.add_object(object, pages)?;
            debtors.into_iter().for_each(|pid| self.ipc.objects.set_user(id, pid, true));
            if let stored::ObjectBody::Mailbox(_, mailbox) = &record.body {
                self.ipc.mailboxes.restore(id, mailbox)?;
            }
        }
        Ok(())
    }
}
