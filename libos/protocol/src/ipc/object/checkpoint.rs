//! Objects in a checkpoint. No operation waits at that time, since every call has been unwound.

use super::*;
use stored::ObjectBody;

stored::mirror!(Ownership, stored::Ownership { uid, gid, creator_uid, creator_gid, mode });

impl View<'_> {
    /// A POSIX queue comes as a System V one, and a segment without its pages.
    pub fn to_stored(&self) -> Result<stored::Object> {
        let Status { id, key, ownership, changed, detail } = self.status()?;
        let body = match detail {
            Detail::Semaphores { operated, .. } => self.set_to_stored(operated),
            Detail::Queue(status) => ObjectBody::Queue(self.queue_to_stored(status)),
            Detail::Segment(Segment { size, creator, last_user, attached, detached, attachments: _ }) => {
                ObjectBody::Segment { size, creator, last_user, attached, detached, contents: Default::default() }
            }
        };
        self.heap.check().map(|()| stored::Object {
            number: id.number,
            key,
            ownership: ownership.into(),
            changed,
            body,
        })
    }
}

impl Object {
    pub(crate) fn from_stored(record: &stored::Object) -> Result<Self> {
        let new = |kind, body| {
            let (id, ownership) = (ObjectId { kind, number: record.number }, record.ownership.clone().into());
            Self::new(id, record.key, ownership, record.changed, body)
        };
        let queue = |kind, queue: &stored::Queue| {
            new(kind, Body::Queue { capacity: queue.capacity, max_size: queue.max_size as u32 }).with_messages(queue)
        };
        match record.body {
            ObjectBody::Semaphores { ref values, ref undo, operated } => {
                require((1..=limits::SEMMSL as usize).contains(&values.len()), Errno::EINVAL)?;
                new(Kind::Semaphores, Body::Semaphores(values.len())).with_values(values, undo, operated)
            }
            ObjectBody::Queue(ref messages) => queue(Kind::Messages, messages),
            ObjectBody::Mailbox(ref messages, _) => queue(Kind::Mailbox, messages),
            ObjectBody::Segment { size, creator, last_user, attached, detached, .. } => {
                let segment = Segment { size, creator, last_user, attached, detached, attachments: 0 };
                Ok(new(Kind::Segment, Body::Segment(segment)))
            }
        }
    }
}
