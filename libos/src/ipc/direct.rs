//! Operating on a semaphore set or a queue in shared memory, without PID 1.

use crate::coordination::with_member;
use crate::errno::{Errno, Result};
use crate::host::Window;
use crate::sync::Mutex;
use crate::task::Task;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use libos_protocol::ipc::{Answer, Attempt, ObjectId, Op, Pages, Replica, WaiterId, Word};
use pal_abi::{Deadline, Wait};

/// Each time a process has mapped this many more objects, it looks for those that others have removed.
const PRUNE_EVERY: usize = 32;

/// The objects that one process has mapped. A child starts with none, so that PID 1 knows every user.
#[derive(Default)]
pub struct Replicas(Mutex<BTreeMap<ObjectId, Mapped>>);

struct Mapped {
    /// A thread that sleeps on it has a clone.
    window: Arc<Window>,
    replica: Replica,
}

impl Mapped {
    #[inline]
    fn attempt(&mut self, task: &Task, op: &Op) -> Attempt {
        self.replica.perform(&*self.window, &super::caller(task), super::stamp(task), op)
    }

    fn is_spent(&self) -> bool {
        self.replica.is_removed() && Arc::strong_count(&self.window) == 1
    }
}

/// Maps an object for which PID 1 has answered [`Answer::Direct`].
pub fn open(task: &Task, id: ObjectId) -> Result<()> {
    let mut all = task.process.replicas.0.lock();
    if all.len() % PRUNE_EVERY == PRUNE_EVERY - 1 {
        all.retain(|&id, mapped| keep(task, id, mapped));
    }
    if !all.contains_key(&id)
        && let Some(memory) = with_member(|member| member.memory(task.process.pid, id).cloned())
    {
        all.insert(id, Mapped { window: Arc::new(Window::map(&memory)?), replica: Replica::default() });
    }
    Ok(())
}

/// Unmaps an object if it has been removed, and gives whether it did.
pub fn close_if_removed(task: &Task, id: ObjectId) -> bool {
    let mut all = task.process.replicas.0.lock();
    all.get_mut(&id).is_some_and(|mapped| !keep(task, id, mapped)) && all.remove(&id).is_some()
}

fn keep(task: &Task, id: ObjectId, mapped: &mut Mapped) -> bool {
    mapped.attempt(task, &Op::Status);
    let is_spent = mapped.is_spent();
    if is_spent {
        with_member(|member| member.close_memory(task.process.pid, id));
    }
    !is_spent
}

/// `None` if the process hasn't mapped the object.
#[inline]
pub fn perform(task: &Task, id: ObjectId, op: &Op, deadline: Deadline) -> Option<Result<Answer>> {
    loop {
        let mut all = task.process.replicas.0.lock();
        let mapped = all.get_mut(&id)?;
        let (word, waiter) = match mapped.attempt(task, op) {
            Attempt::Done(outcome) => return Some(outcome.map_err(Errno::from)),
            Attempt::Busy(word) => (word, None),
            Attempt::Waiting(waiter, word) => (word, Some(waiter)),
        };
        let window = mapped.window.clone();
        drop(all);
        match waiter {
            Some(waiter) => return Some(await_outcome(task, id, &window, waiter, word, deadline)),
            None => window.nap(word),
        }
        if task.check_interrupt().is_err() {
            return Some(Err(Errno::RESTART_ALWAYS));
        }
    }
}

/// A call that unwinds leaves nothing in the object, unless its outcome came first; then it gives that.
fn await_outcome(
    task: &Task,
    id: ObjectId,
    window: &Window,
    waiter: WaiterId,
    mut bell: Word,
    deadline: Deadline,
) -> Result<Answer> {
    loop {
        let reason = task.wait_in_host(|| window.wait(bell, Wait { deadline, interruptible: true })).err();
        let op = if reason.is_some() { Op::Withdraw(waiter) } else { Op::Collect(waiter) };
        bell = loop {
            let attempt = task.process.replicas.0.lock().get_mut(&id).ok_or(Errno::EIDRM)?.attempt(task, &op);
            match attempt {
                Attempt::Done(Err(libos_protocol::Errno::EINTR)) => return Err(reason.unwrap_or(Errno::EINTR)),
                Attempt::Done(outcome) => return Ok(outcome?),
                Attempt::Waiting(_, bell) => break bell,
                Attempt::Busy(word) => window.nap(word),
            }
            // If the holder has died with the leader, the next leader has to hear from this process.
            let _ = task.check_interrupt();
        };
    }
}
