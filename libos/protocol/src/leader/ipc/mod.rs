//! The leader's side of [`crate::ipc`]: requests, the calls that wait, and what ends with a process.

mod cells;
mod leases;
mod locks;
mod mailboxes;
mod names;
mod objects;
mod ptys;
mod store;

use super::calls::Origin;
use crate::ipc::*;
use crate::*;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// No guest sees this: a living process has the object or its lock, so the request is served again later.
const POSTPONED: Errno = Errno(512);

#[derive(Serialize, Deserialize)]
pub struct Ipc<H> {
    #[serde(skip, default = "Platform::bare")]
    platform: Platform<H>,
    cells: cells::Cells,
    locks: locks::Locks,
    objects: objects::Objects<H>,
    leases: leases::Leases,
    names: [names::Names; 4],
    mailboxes: mailboxes::Mailboxes,
    ptys: ptys::Ptys,
    /// The calls that wait, and what for.
    parked: BTreeMap<(Pid, Ticket), Parked>,
    /// With whether each has been cancelled. It is then tried all the same, since it might not have had to wait.
    postponed: Vec<(Origin, Request, bool)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Parked {
    Lock(Lock),
    Object(ObjectId, WaiterId),
}

impl<H> Ipc<H> {
    pub fn new() -> Self {
        let (cells, locks, names, mailboxes, parked, postponed) = Default::default();
        Self {
            platform: Platform::bare(),
            cells,
            locks,
            objects: objects::Objects::new(),
            leases: leases::Leases::default(),
            names,
            mailboxes,
            ptys: ptys::Ptys::default(),
            parked,
            postponed,
        }
    }

    /// Whether something is to be tried again.
    pub fn is_behind(&self) -> bool {
        !self.postponed.is_empty() || !self.objects.unswept.is_empty() || self.leases.wants_ticks()
    }

    /// Whether an object may still hold something of this dead process's.
    pub fn awaits_sweep(&self, pid: Pid) -> bool {
        self.objects.unswept.values().flatten().any(|departed| departed.contains(&pid))
    }

    fn parked_by(&self, pid: Pid) -> impl Iterator<Item = (Ticket, Parked)> {
        self.parked.range((pid, Ticket(0))..=(pid, Ticket(u64::MAX))).map(|(&(_, ticket), &parked)| (ticket, parked))
    }

    fn stamp(&self, pid: Pid) -> Stamp {
        Stamp { pid, time: (self.platform.now)() }
    }
}

impl<H: Clone> Leader<H> {
    /// Gives the leader a clock and shared memory. One that was loaded from its saved form needs them again.
    pub fn set_platform(&mut self, platform: Platform<H>) {
        self.ipc.platform = platform;
    }

    pub(super) fn serve_ipc(&mut self, origin: Origin, request: Request) {
        match self.ipc_outcome(origin, &request).transpose() {
            Some(Err(POSTPONED)) => self.ipc.postponed.push((origin, request, false)),
            Some(reply) => self.reply(origin, reply),
            None => {}
        }
    }

    /// `None` means that the call is parked.
    fn ipc_outcome(&mut self, origin: Origin, request: &Request) -> Result<Option<Reply>> {
        // Only a broken member uses a ticket twice.
        errno::require(!self.ipc.parked.contains_key(&(origin.pid, origin.ticket)), Errno::EINVAL)?;
        let status = |status: Status| Answer::Status(status.into()).into();
        Ok(Some(match *request {
            Request::Swap(cell, version, value) => self.swap_cell(origin, cell, version, value)?.into(),
            Request::Lock { lock, wait } => return Ok(self.lock(origin, lock, wait)?.then_some(Reply::Done(()))),
            Request::Conflict(lock) => self.ipc.locks.table.conflicts(lock).min_by_key(|held| held.start).into(),
            Request::Get(ref caller, lookup) => self.get_object(origin.pid, caller, lookup)?.number.into(),
            Request::Perform(ref caller, id, ref op) => {
                return Ok(self.perform(origin, caller, id, op)?.map(Reply::from));
            }
            Request::StatusAt(ref caller, kind, index) => status(self.status_at(caller.as_ref(), kind, index)?),
            Request::List(kind) => self.list_objects(kind)?.into(),
            Request::Attach(ref caller, id, access, cell) => status(self.attach(origin, caller, id, access, cell)?),
            Request::OpenMailbox(ref caller, ref lookup, cell) => {
                status(self.open_mailbox(origin, caller, lookup, cell)?)
            }
            Request::UseMailbox(cell, ref op) => return Ok(self.use_mailbox(origin, cell, op)?.map(Reply::from)),
            Request::UnlinkMailbox(ref caller, ref name) => Reply::Done(self.unlink_mailbox(caller, name)?),
            Request::Checkpoint => self.encode_namespace(origin)?.into(),
            Request::ReopenMailbox(number, cell) => status(self.reopen_mailbox(origin, number, cell)?),
            Request::Pty(ref request) => self.serve_pty(origin.link, request)?,
            Request::Notify(id, ref text) => Reply::Done(self.request_mail(origin.pid, id, text.as_deref())?),
        }))
    }

    pub(super) fn cancel_ipc(&mut self, link: LinkId, ticket: Ticket) {
        for pid in self.links.get(&link).map(|link| link.hosted.clone()).unwrap_or_default() {
            let origin = Origin { link, pid, ticket };
            self.ipc.postponed.iter_mut().for_each(|(other, _, is_cancelled)| *is_cancelled |= *other == origin);
            if self.unpark(pid, ticket) {
                self.reply(origin, Err(Errno::EINTR));
            }
        }
    }

    /// Gives whether the call was parked.
    fn unpark(&mut self, pid: Pid, ticket: Ticket) -> bool {
        match self.ipc.parked.remove(&(pid, ticket)) {
            Some(Parked::Lock(lock)) => self.ipc.locks.dequeue(lock.file, pid, ticket),
            Some(Parked::Object(id, waiter)) => self.withdraw(id, waiter),
            None => return false,
        }
        true
    }

    /// A process has ended, or left the member that made these calls.
    pub(super) fn abandon_ipc_calls(&mut self, pid: Pid) {
        self.revoke_leases(pid);
        self.ipc.postponed.retain(|(origin, ..)| origin.pid != pid);
        for (ticket, _) in self.ipc.parked_by(pid).collect::<Vec<_>>() {
            self.unpark(pid, ticket);
        }
    }

    /// Releases what a process had, before anyone hears of its end. `link` is where it lived.
    pub(super) fn end_ipc(&mut self, pid: Pid, link: Option<LinkId>) {
        self.abandon_ipc_calls(pid);
        self.release_locks(Owner::Process(pid));
        self.ipc.mailboxes.forget(pid);
        if let Some(link) = link.filter(|link| self.links.get(link).is_none_or(|link| link.hosted.is_empty())) {
            self.release_cells(link, pid);
        }
        self.leave_objects(pid);
        self.retry_ipc();
    }

    /// Tries again what a lease, or a lock in shared memory, has held up.
    pub(super) fn catch_up_ipc(&mut self) {
        self.retry_ipc();
        self.report_ends();
    }

    fn retry_ipc(&mut self) {
        for (id, departed) in core::mem::take(&mut self.ipc.objects.unswept) {
            self.sweep(id, departed);
        }
        for (origin, request, is_cancelled) in core::mem::take(&mut self.ipc.postponed) {
            self.serve_ipc(origin, request);
            if is_cancelled {
                self.cancel_ipc(origin.link, origin.ticket);
            }
        }
    }
}
