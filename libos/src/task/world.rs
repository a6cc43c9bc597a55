//! Stopping every thread of the picoprocess at a point where it holds no lock.
//!
//! Each one unwinds to its loop, leaves its task here, and waits. So whoever stopped the world owns all tasks.

use super::{Carrier, Task};
use crate::errno::{Errno, Result};
use crate::host;
use crate::sync::{Mutex, MutexGuard, wait_on_word, wake_word};
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
use pal_abi::{Deadline, Wait};

struct World {
    carriers: BTreeMap<usize, Arc<Carrier>>,
    parked: BTreeMap<u64, Box<Task>>,
    next_ticket: u64,
}

static WORLD: Mutex<World> = Mutex::new(World { carriers: BTreeMap::new(), parked: BTreeMap::new(), next_ticket: 0 });
/// The key of the carrier that is stopping the world, or 0. Changed under `WORLD`.
static STOPPER: AtomicUsize = AtomicUsize::new(0);
/// Counts the carriers that have parked or left, for the stopper to wait on.
static ARRIVALS: AtomicU32 = AtomicU32::new(0);
/// Counts the times that the world has gone on, for parked carriers to wait on.
static RESUMPTIONS: AtomicU32 = AtomicU32::new(0);

/// Waits for `counter` to change, with the world unlocked.
fn wait(world: &mut MutexGuard<'static, World>, counter: &AtomicU32) {
    let seen = counter.load(SeqCst);
    let wait = Wait { deadline: Deadline::NEVER, interruptible: false };
    let _ = MutexGuard::unlocked(world, || wait_on_word(counter, seen, wait));
}

fn advance(counter: &AtomicU32) {
    counter.fetch_add(1, SeqCst);
    wake_word(counter, u32::MAX);
}

fn note_arrival() {
    if STOPPER.load(SeqCst) != 0 {
        advance(&ARRIVALS);
    }
}

pub fn join(carrier: &Arc<Carrier>) {
    WORLD.lock().carriers.insert(carrier.key(), carrier.clone());
}

/// Runs `task` on a new host thread.
pub(super) fn spawn(task: Task) -> Result<()> {
    let (carrier, task) = (task.thread.carrier.clone(), Box::new(task));
    let started = carrier.start(|| {
        join(&carrier);
        host::spawn(move || super::run(task))
    });
    started.inspect_err(|_| {
        let mut world = WORLD.lock();
        world.carriers.remove(&carrier.key());
        note_arrival();
    })
}

/// The task is dropped under the lock: once the world can stop without this thread, it must not use the heap.
pub(super) fn leave(task: Box<Task>) {
    let mut world = WORLD.lock();
    world.carriers.remove(&task.thread.carrier.key());
    drop(task);
    note_arrival();
}

pub fn has_one_carrier() -> bool {
    WORLD.lock().carriers.len() == 1
}

pub(super) fn wants_parked(carrier: &Carrier) -> bool {
    ![0, carrier.key()].contains(&STOPPER.load(SeqCst))
}

/// Waits until the world goes on, and gives the task back, unless the stopper has ended it.
pub(super) fn park(mut task: Box<Task>) -> Option<Box<Task>> {
    // A checkpoint may follow whatever this stop is for.
    task.cpu = task.cpu.suspended_copy(None);
    let mut world = WORLD.lock();
    let ticket = world.next_ticket;
    world.next_ticket += 1;
    world.parked.insert(ticket, task);
    note_arrival();
    while STOPPER.load(SeqCst) != 0 {
        wait(&mut world, &RESUMPTIONS);
    }
    world.parked.remove(&ticket).map(|mut task| {
        task.cpu.reload();
        task
    })
}

/// The world goes on when this is dropped.
pub struct StoppedWorld {
    world: MutexGuard<'static, World>,
    has_waiters: bool,
}

/// Gives [`Errno::RESTART_ALWAYS`] if another thread is stopping the world, so that this one parks first.
pub fn stop(task: &Task) -> Result<StoppedWorld> {
    let mut world = WORLD.lock();
    let own = task.thread.carrier.key();
    STOPPER.compare_exchange(0, own, SeqCst, SeqCst).map_err(|_| Errno::RESTART_ALWAYS)?;
    world.carriers.values().filter(|carrier| carrier.key() != own).for_each(|carrier| carrier.interrupt());
    while world.parked.len() + 1 < world.carriers.len() {
        wait(&mut world, &ARRIVALS);
    }
    Ok(StoppedWorld { has_waiters: !world.parked.is_empty(), world })
}

impl StoppedWorld {
    pub fn tasks(&mut self) -> impl Iterator<Item = &mut Task> {
        self.world.parked.values_mut().map(|task| &mut **task)
    }

    /// Takes the parked tasks that pass `test`. Their host threads end when the world goes on.
    pub fn take_tasks(&mut self, test: impl Fn(&Task) -> bool) -> Vec<Task> {
        let World { carriers, parked, .. } = &mut *self.world;
        let tickets: Vec<u64> = parked.iter().filter(|(_, task)| test(task)).map(|(ticket, _)| *ticket).collect();
        let tasks: Vec<Task> = tickets.iter().filter_map(|ticket| parked.remove(ticket)).map(|task| *task).collect();
        for task in &tasks {
            carriers.remove(&task.thread.carrier.key());
        }
        tasks
    }
}

impl Drop for StoppedWorld {
    fn drop(&mut self) {
        STOPPER.store(0, SeqCst);
        if self.has_waiters {
            advance(&RESUMPTIONS);
        }
    }
}
