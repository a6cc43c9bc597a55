//! Threads. Each has a TCS, and a thread of the host's to enter it.

use super::control::{Control, mode, state};
use super::processor::{Introduction, copy_in};
use super::sync::Mutex;
use super::{gate, header, is_outside, pages};
use crate::shield;
use core::arch::asm;
use core::mem::offset_of;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use pal_abi::launch::{EnclaveProblem, Report};
use pal_abi::{Clock, DOORBELL, Deadline, Error, INTERRUPT, Range, Result, SegmentAccess};
use sgx_calls::Frame;
use sgx_layout::entry::{Exit, Hosting};
use sgx_layout::thread::STACKS;

type Entry = extern "C" fn(usize) -> !;

/// A thread that has been joined may need this long to give up its TCS.
const GRACE: u64 = 20_000_000;

/// Held while a TCS is given out or taken back, and while a doorbell is left with a thread.
static ASSIGNMENTS: Mutex<()> = Mutex::new(());
/// No TCS of the libOS's from this one on has ever been used.
static USED: AtomicUsize = AtomicUsize::new(1);

/// A thread, which may have ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Id {
    pub index: u32,
    pub generation: u32,
}

impl Id {
    fn of(control: &Control) -> Self {
        Self { index: control.index() as u32, generation: control.generation.load(SeqCst) }
    }
}

pub fn current() -> Id {
    Id::of(Control::own())
}

pub fn index() -> u32 {
    Control::own().index() as u32
}

/// The indices of the threads that may be running.
pub(super) fn used() -> impl Iterator<Item = usize> {
    (0..USED.load(SeqCst)).chain([header().threads])
}

fn attention() -> &'static AtomicU32 {
    Control::own().attention()
}

pub fn wants_attention() -> bool {
    attention().load(SeqCst) != 0
}

/// Does `work` as if nobody had asked for the thread's attention before it began.
pub fn undisturbed<T>(work: impl FnOnce() -> T) -> T {
    let asked = attention().swap(0, SeqCst);
    let outcome = work();
    attention().fetch_or(asked, SeqCst);
    outcome
}

/// Where the calling thread's next call goes. An exception may come in the middle of one, and has its own.
pub fn frame() -> &'static Frame {
    let control = Control::own();
    let address = control.frames.get()[usize::from(control.mode.get() != mode::ORDINARY)];
    // SAFETY: `begin` saw that it is aligned and outside the enclave, and a frame is only atomics and cells.
    unsafe { &*(address as *const Frame) }
}

/// Leaves the enclave for the call in the [`frame`].
pub fn leave() {
    let control = Control::own();
    let mode = control.mode.get();
    gate::sgx_leave(if mode == mode::ORDINARY { Exit::Call } else { Exit::NestedCall });
    if mode != mode::ENDING && control.take_news() && mode == mode::HANDLING {
        control.missed_news.set(1);
    }
}

/// The first Rust of each thread. `before` is the state that its TCS had.
pub(super) extern "C" fn begin(hosting: usize, parcel: usize, before: u32) -> ! {
    let control = Control::own();
    let fits = |address: usize, len, alignment| is_outside(address, len) && address.is_multiple_of(alignment);
    let mut frames = [0usize; 2];
    if fits(hosting, size_of::<Hosting>(), align_of::<Hosting>()) {
        copy_in(hosting + offset_of!(Hosting, frames), &mut frames);
    }
    // With no frame there is no way to say why. The TCS is lost.
    if !frames.iter().all(|&frame| fits(frame, size_of::<Frame>(), align_of::<Frame>())) {
        gate::sgx_depart(Exit::Refused);
    }
    control.frames.set(frames);
    control.news.set(hosting + offset_of!(Hosting, news));
    // SAFETY: other threads use only the attention word.
    unsafe { (&raw mut (*control.block.get()).libos).write(Default::default()) };
    control.mode.set(mode::ORDINARY);
    core::sync::atomic::compiler_fence(SeqCst);
    control.take_news();
    if before == state::NEVER_USED {
        crate::boot::start(Introduction::take(parcel));
    }
    let [entry, argument] = control.task.each_ref().map(|word| word.load(SeqCst));
    // SAFETY: `start` stored an `Entry` before it let this thread in.
    unsafe { core::mem::transmute::<usize, Entry>(entry)(argument) }
}

fn is_free(index: usize) -> bool {
    Control::of(index).state.load(SeqCst) <= state::FREE
}

/// Starts a thread on the first of these TCSes that is free.
fn start(mut indices: core::ops::Range<usize>, entry: Entry, argument: usize) -> Option<Result<Id>> {
    let assignments = ASSIGNMENTS.lock();
    let index = indices.find(|&index| is_free(index))?;
    let control = Control::of(index);
    if control.state.load(SeqCst) == state::NEVER_USED {
        // SAFETY: no thread has run on them.
        STACKS
            .iter()
            .for_each(|part| unsafe { pages::take_for_pal(Range::at(control.span() + part.start, part.len())) });
    }
    USED.fetch_max(if index < header().threads { index + 1 } else { 0 }, SeqCst);
    control.attention().store(0, SeqCst);
    control.task[0].store(entry as usize, SeqCst);
    control.task[1].store(argument, SeqCst);
    let id = Id::of(control);
    control.state.store(state::ASSIGNED, SeqCst);
    // A host that says no, and starts the thread all the same, has started it.
    let is_withdrawn = || control.state.compare_exchange(state::ASSIGNED, state::FREE, SeqCst, SeqCst).is_ok();
    let outcome = match shield::start_thread(id.index) {
        Err(_) if is_withdrawn() => Err(Error::LimitReached),
        _ => Ok(id),
    };
    drop(assignments);
    Some(outcome)
}

pub fn create(entry: Entry, argument: usize) -> Result<Id> {
    static HAS_RUN_OUT: AtomicBool = AtomicBool::new(false);
    let attempt = || start(0..header().threads, entry, argument);
    if let Some(outcome) = attempt() {
        return outcome;
    }
    shield::yield_now();
    if let Some(outcome) = attempt() {
        return outcome;
    }
    shield::sleep(Deadline::monotonic(shield::now(Clock::Monotonic)? + GRACE));
    attempt().unwrap_or_else(|| {
        if !HAS_RUN_OUT.swap(true, Relaxed) {
            shield::report(&Report::EnclaveProblem(EnclaveProblem::OutOfThreads));
        }
        Err(Error::LimitReached)
    })
}

/// Starts the PAL's own thread, which never gets the doorbell.
pub fn spawn_helper(body: fn()) -> Result<()> {
    extern "C" fn run(body: usize) -> ! {
        // SAFETY: the argument is the function below, and nothing borrows from this frame.
        unsafe {
            core::mem::transmute::<usize, fn()>(body)();
            exit()
        }
    }
    start(header().threads..header().threads + 1, run, body as usize).unwrap_or(Err(Error::LimitReached)).map(drop)
}

/// # Safety
/// Nothing may borrow from the thread's stack.
pub unsafe fn exit() -> ! {
    let control = Control::own();
    let assignments = ASSIGNMENTS.lock();
    control.mode.set(mode::ENDING);
    core::sync::atomic::compiler_fence(SeqCst);
    control.news().fetch_or(control.attention().swap(0, SeqCst) & DOORBELL, SeqCst);
    control.generation.fetch_add(1, SeqCst);
    // The processor lets nobody else in on this TCS until this thread has left.
    control.state.store(state::FREE, SeqCst);
    drop(assignments);
    gate::sgx_depart(Exit::Ended)
}

pub fn is_alive(thread: Id) -> bool {
    Id::of(Control::of(thread.index as usize)) == thread
}

fn raise(index: usize, bit: u32) {
    Control::of(index).attention().fetch_or(bit, SeqCst);
    shield::interrupt(index as u32);
}

pub fn interrupt(thread: Id) -> Result<()> {
    // If it ends just now, the next thread on its TCS may get a spurious one.
    is_alive(thread).then(|| raise(thread.index as usize, INTERRUPT)).ok_or(Error::Gone)
}

/// Rings this picoprocess's doorbell, with no need to trust the host to.
pub fn ring_doorbell() {
    let _assignments = ASSIGNMENTS.lock();
    if let Some(index) = (0..USED.load(SeqCst)).find(|&index| !is_free(index)) {
        raise(index, DOORBELL);
    }
}

pub fn access_fs(access: SegmentAccess) -> Result<usize> {
    let base;
    // SAFETY: FS is the guest's, and the address is canonical.
    unsafe {
        match access {
            SegmentAccess::Get => {}
            SegmentAccess::Set(address) if address >> 47 != 0 => return Err(Error::Invalid),
            SegmentAccess::Set(address) => asm!("wrfsbase {}", in(reg) address, options(nostack, preserves_flags)),
        }
        asm!("rdfsbase {}", out(reg) base, options(nostack, preserves_flags));
    }
    Ok(base)
}
