//! The sets and queues that the leader has lent to this member's processes.

use crate::ipc::*;
use crate::wire::Up;
use crate::{Member, Pid, Result};
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) struct Lease {
    holder: Pid,
    object: Object,
    /// Whether the leader has been told that its copy is out of date.
    is_spoilt: bool,
}

impl<H: Clone> Member<H> {
    /// Does `op` at once, if the object is lent to the process and `op` needn't wait. Else make a
    /// [`Request::Perform`]. Flush before the guest learns the outcome.
    pub fn perform_on_lease(
        &mut self,
        id: ObjectId,
        caller: &Caller<'_>,
        stamp: Stamp,
        op: &Op,
    ) -> Option<Result<Answer>> {
        let lease = self.ipc.leases.get_mut(&id).filter(|lease| lease.holder == stamp.pid && op.is_direct())?;
        lease.object.make_room(op);
        let view = lease.object.view();
        let outcome = match view.admit(caller, op).map(|()| view.apply(stamp, op)) {
            Err(error) => Err(error),
            Ok(Progress::Done(outcome)) => outcome,
            // It waits for another process, which would have the object recalled.
            Ok(Progress::Waiting(waiter)) => {
                view.collect(waiter, true);
                self.give_back(id);
                return None;
            }
        };
        if outcome.is_ok() && !op.leaves_no_trace() && !core::mem::replace(&mut lease.is_spoilt, true) {
            self.send(Up::Spoil(id));
        }
        Some(outcome)
    }

    /// If the process has left, the leader goes back to its own copy when it hears of that.
    pub(super) fn borrow(&mut self, holder: Pid, id: ObjectId, object: Object) {
        if self.processes.contains_key(&holder) {
            self.ipc.leases.insert(id, Lease { holder, object, is_spoilt: false });
        }
    }

    pub(super) fn give_back(&mut self, id: ObjectId) {
        if let Some(Lease { object, .. }) = self.ipc.leases.remove(&id) {
            self.send(Up::Return(id, object));
        }
    }

    pub(super) fn give_back_all(&mut self, pid: Pid) {
        let held: Vec<_> = self.ipc.leases.iter().filter(|(_, lease)| lease.holder == pid).map(|(&id, _)| id).collect();
        held.into_iter().for_each(|id| self.give_back(id));
    }
}
