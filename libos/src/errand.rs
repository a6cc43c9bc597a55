//! Work that the doorbell brings, and that needs a task which is in no call. The next thread in its loop does it.

use crate::sync::Mutex;
use crate::task::{Task, world};
use crate::{checkpoint, cpu, exec, host};
use alloc::collections::VecDeque;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use pal_abi::Handle;
use pal_abi::launch::{Checkpoint, Progress};

pub enum Errand {
    /// Start a program for `graphene exec`, with its line and its standard streams.
    Visit([Handle; 4]),
    /// Take a checkpoint of the sandbox, with the line to whoever asked, and the output.
    Checkpoint(Checkpoint, [Handle; 2]),
    /// Take part in one.
    Pause,
}

static QUEUE: Mutex<VecDeque<Errand>> = Mutex::new(VecDeque::new());
static IS_WAITING: AtomicBool = AtomicBool::new(false);
static IS_STAND_IN: AtomicBool = AtomicBool::new(false);

pub fn post(errand: Errand) {
    let mut queue = QUEUE.lock();
    if !matches!((&errand, queue.back()), (Errand::Pause, Some(Errand::Pause))) {
        queue.push_back(errand);
    }
    IS_WAITING.store(true, SeqCst);
    cpu::request_attention();
}

/// Errands wait for a `vfork` child to leave, so that a checkpoint finds one process in each picoprocess.
#[inline]
pub fn is_due(task: &Task) -> bool {
    IS_WAITING.load(SeqCst) && task.process.is_alone()
}

/// For a thread that ends, and may be the only one to have heard.
pub fn pass_on() {
    if IS_WAITING.load(SeqCst) {
        cpu::ring_own_doorbell();
    }
}

/// In a copy of the picoprocess.
pub fn forget_all() {
    if IS_WAITING.swap(false, SeqCst) {
        QUEUE.lock().clear();
    }
}

fn take() -> Option<Errand> {
    let mut queue = QUEUE.lock();
    IS_WAITING.store(queue.len() > 1, SeqCst);
    queue.pop_front()
}

#[cold]
#[inline(never)]
pub fn run(task: &mut Task) {
    let Some(errand) = take() else { return };
    if let Errand::Visit(handles) = errand {
        return exec::visit::admit(task, handles);
    }
    // Another thread may have begun to fork, or made a `vfork` child.
    let Some(world) = world::stop(task).ok().filter(|_| task.process.is_alone()) else { return post(errand) };
    match errand {
        Errand::Checkpoint(request, [line, output]) => checkpoint::take(task, world, request, line, output),
        _ => checkpoint::take_part(task, world),
    }
}

/// For what is left of a process that has split off. Its state is elsewhere, so there can be no checkpoint.
pub fn run_as_stand_in(task: &Task) {
    IS_STAND_IN.store(true, SeqCst);
    while let Some(errand) = take() {
        match errand {
            Errand::Visit(handles) => exec::visit::admit(task, handles),
            Errand::Checkpoint(_, [line, _]) => {
                host::launcher::send(&line, &Progress::Refused(checkpoint::split_off(task.process.pid).0));
            }
            Errand::Pause => {}
        }
    }
}

pub fn is_stand_in() -> bool {
    IS_STAND_IN.load(SeqCst)
}
