//! What a POSIX queue has beyond a System V one: a name, open descriptions, a quota, and mq_notify.

use super::*;
use crate::errno::require;
use crate::wire::Notice;
use limits::*;
use linux_raw_sys::general::{CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_SYS_RESOURCE, NAME_MAX};
use pal_abi::{Readiness, StreamMode};

const MAX_MAIL: usize = 128;
/// What Linux charges to `RLIMIT_MSGQUEUE` for each message, beyond its text.
const MESSAGE_OVERHEAD: u64 = 96;

#[derive(Default, Serialize, Deserialize)]
pub struct Mailboxes {
    by_name: BTreeMap<Vec<u8>, ObjectId>,
    all: BTreeMap<ObjectId, Mailbox>,
    /// Who is to hear of a message in each empty queue, and with what.
    requests: BTreeMap<ObjectId, (Pid, Vec<u8>)>,
}

#[derive(Serialize, Deserialize)]
struct Mailbox {
    is_linked: bool,
    /// Whose quota it uses, and how much of it.
    user: u32,
    charge: u64,
}

impl Mailboxes {
    pub fn forget(&mut self, pid: Pid) {
        self.requests.retain(|_, (requester, _)| *requester != pid);
    }

    /// Adds what a POSIX queue has beyond its messages. A request's text is an encoded [`stored::Notification`].
    pub fn complete(&self, id: ObjectId, mut record: stored::Object) -> Result<stored::Object> {
        if let (Some(&Mailbox { user, charge, .. }), stored::ObjectBody::Queue(queue)) =
            (self.all.get(&id), &record.body)
        {
            let name = self.by_name.iter().find(|(_, named)| **named == id).map(|(name, _)| name.clone());
            let request = self.requests.get(&id).map(|(pid, text)| postcard::from_bytes(text).map(|it| (*pid, it)));
            let request = request.transpose().map_err(|_| Errno::EIO)?;
            record.body = stored::ObjectBody::Mailbox(queue.clone(), stored::Mailbox { name, user, charge, request });
        }
        Ok(record)
    }

    pub fn restore(&mut self, id: ObjectId, record: &stored::Mailbox) -> Result<()> {
        let charge = record.charge.min(u32::MAX.into());
        self.all.insert(id, Mailbox { is_linked: record.name.is_some(), user: record.user, charge });
        self.by_name.extend(record.name.clone().map(|name| (name, id)));
        if let Some((pid, notification)) = &record.request {
            self.requests.insert(id, (*pid, postcard::to_allocvec(notification).map_err(|_| Errno::EINVAL)?));
        }
        Ok(())
    }
}

impl<H: Clone> Leader<H> {
    pub(super) fn open_mailbox(
        &mut self,
        origin: Origin,
        caller: &Caller<'_>,
        lookup: &MailboxLookup,
        cell: CellId,
    ) -> Result<Status> {
        self.check_unanchored(origin.link, cell)?;
        let id = match (self.find_mailbox(&lookup.name)?, lookup.create) {
            (None, None) => return Err(Errno::ENOENT),
            (None, Some(new)) => self.create_mailbox(origin.pid, caller, &lookup.name, new)?,
            (Some(_), Some(_)) if lookup.exclusive => return Err(Errno::EEXIST),
            (Some(id), _) => {
                self.status(id)?.ownership.check_access(caller, lookup.access, CAP_DAC_OVERRIDE).map(|()| id)?
            }
        };
        self.anchor_cell(origin, cell, id, None);
        self.status(id)
    }

    pub(super) fn reopen_mailbox(&mut self, origin: Origin, number: u32, cell: CellId) -> Result<Status> {
        let id = ObjectId { kind: Kind::Mailbox, number };
        self.check_unanchored(origin.link, cell)
            .and(self.status(id))
            .inspect(|_| self.anchor_cell(origin, cell, id, None))
    }

    fn find_mailbox(&self, name: &[u8]) -> Result<Option<ObjectId>> {
        require(!name.is_empty(), Errno::ENOENT)?;
        require(!name.contains(&b'/') && name != b"." && name != b"..", Errno::EACCES)?;
        require(name.len() <= NAME_MAX as usize, Errno::ENAMETOOLONG)?;
        Ok(self.ipc.mailboxes.by_name.get(name).copied())
    }

    fn create_mailbox(&mut self, pid: Pid, caller: &Caller<'_>, name: &[u8], new: NewMailbox) -> Result<ObjectId> {
        let (queues, messages, size) = match caller.can(CAP_SYS_RESOURCE) {
            true => (MSGMNI, HARD_MSGMAX, HARD_MSGSIZEMAX),
            false => (MQ_QUEUES_MAX, MQ_MSG_MAX, MQ_MSGSIZE_MAX),
        };
        let id = self.new_object_id(Kind::Mailbox, queues)?;
        require((1..=messages.into()).contains(&new.max_messages), Errno::EINVAL)?;
        require((1..=size.into()).contains(&new.max_size), Errno::EINVAL)?;
        let (capacity, max_size) = (new.max_messages as u64, new.max_size as u64);
        let (user, charge) = (self.sender(pid).uid, capacity * (max_size + MESSAGE_OVERHEAD));
        let mailboxes = &mut self.ipc.mailboxes;
        let used: u64 = mailboxes.all.values().filter(|other| other.user == user).map(|other| other.charge).sum();
        require(used + charge <= new.allowance, Errno::EMFILE)?;
        mailboxes.by_name.insert(name.into(), id);
        mailboxes.all.insert(id, Mailbox { is_linked: true, user, charge });
        let body = Body::Queue { capacity, max_size: max_size as u32 };
        self.add_object(Object::new(id, 0, Ownership::new(caller, new.mode), self.ipc.stamp(pid).time, body), None)
    }

    /// `None` means that the call is parked.
    pub(super) fn use_mailbox(&mut self, origin: Origin, cell: CellId, op: &Op) -> Result<Option<Answer>> {
        let state = self.ipc.cells.get(origin.link, cell)?;
        let id = state.anchor.filter(|id| id.kind == Kind::Mailbox).ok_or(Errno::EBADF)?;
        let mut op = op.clone();
        if let Op::Send { wait, .. } | Op::Receive { wait, .. } = &mut op {
            *wait &= !StreamMode::from_bits_retain(state.value[MAILBOX_MODE] as u32).contains(StreamMode::NONBLOCKING);
        }
        self.perform(origin, &Caller::default(), id, &op)
    }

    fn sender(&self, pid: Pid) -> Sender {
        Sender { pid, uid: self.table.get(pid).map_or(0, |record| record.profile.credentials.uid) }
    }

    pub(super) fn unlink_mailbox(&mut self, caller: &Caller<'_>, name: &[u8]) -> Result<()> {
        let id = self.find_mailbox(name)?.ok_or(Errno::ENOENT)?;
        self.status(id)?.ownership.check_owner(caller, CAP_FOWNER)?;
        self.ipc.mailboxes.by_name.remove(name);
        self.ipc.mailboxes.all.entry(id).and_modify(|mailbox| mailbox.is_linked = false);
        self.reap_mailbox(id);
        Ok(())
    }

    pub(super) fn close_mailbox(&mut self, id: ObjectId, pid: Pid) {
        let _ = self.request_mail(pid, id, None);
        self.reap_mailbox(id);
    }

    fn reap_mailbox(&mut self, id: ObjectId) {
        let is_unlinked = self.ipc.mailboxes.all.get(&id).is_some_and(|mailbox| !mailbox.is_linked);
        let Some(status) = self.status(id).ok().filter(|_| is_unlinked && !self.ipc.cells.anchored.has(id)) else {
            return;
        };
        // A call keeps its description open, so only a broken member can still be waiting.
        let _ = self.hold(id, |view| Ok(view.apply(Stamp::default(), &Op::Remove)));
        self.ipc.mailboxes.all.remove(&id);
        self.ipc.mailboxes.requests.remove(&id);
        self.retire(&status);
    }

    pub(super) fn request_mail(&mut self, pid: Pid, id: ObjectId, text: Option<&[u8]>) -> Result<()> {
        require(self.ipc.mailboxes.all.contains_key(&id), self.error_for_missing(id))?;
        let requester = self.ipc.mailboxes.requests.get(&id).map(|(requester, _)| *requester);
        if let Some(text) = text {
            require(text.len() <= MAX_MAIL, Errno::EINVAL)?;
            require(requester.is_none(), Errno::EBUSY)?;
            self.ipc.mailboxes.requests.insert(id, (pid, text.into()));
        } else if requester == Some(pid) {
            self.send_mail(id, None);
        }
        Ok(())
    }

    fn send_mail(&mut self, id: ObjectId, sender: Option<Sender>) {
        if let Some((pid, text)) = self.ipc.mailboxes.requests.remove(&id) {
            self.tell(pid, Notice::Mail { text, sender });
        }
    }

    /// A message that a waiting receiver takes at once is never in the queue, and so sends no mail.
    pub(super) fn mailbox_changed(&mut self, pid: Pid, before: &Status, after: &Status) {
        if let (Detail::Queue(QueueStatus { messages: 0, .. }), Detail::Queue(QueueStatus { messages: 1.., .. })) =
            (before.detail, after.detail)
        {
            self.send_mail(after.id, Some(self.sender(pid)));
        }
        self.show_mailbox(after.id);
    }

    /// Brings the cells of a queue's descriptions up to date. One that was lost with a leader is ready, for its error.
    pub(super) fn show_mailbox(&mut self, id: ObjectId) {
        let (mut readiness, mut messages) = (Readiness::READ | Readiness::WRITE | Readiness::ERROR, 0);
        if let Ok(Status { detail: Detail::Queue(queue), .. }) = self.status(id) {
            (readiness, messages) = (Readiness::empty(), queue.messages);
            readiness.set(Readiness::READ, queue.messages > 0);
            readiness.set(Readiness::WRITE, queue.messages < queue.capacity);
        }
        self.update_anchored(id, |value| {
            value[MAILBOX_READINESS] = readiness.bits().into();
            value[MAILBOX_MESSAGES] = messages;
        });
    }
}
