//! From the guest's registers to a handler, and back.

use super::stats::{self, Entry};
use super::table::busiest;
use super::{REFUSED, TABLE, trace};
use crate::cpu::{SYSCALL_LEN, Stop};
use crate::errno::{Errno, Result};
use crate::host;
use crate::task::Task;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use pal_abi::Capabilities;

/// Whether `--trace` or `--stats` is on. One flag keeps both off the fast path.
static OBSERVED: AtomicBool = AtomicBool::new(false);

pub fn start_observing() {
    OBSERVED.store(host::config().trace || host::config().stats, Relaxed);
}

pub(super) fn is_observed() -> bool {
    OBSERVED.load(Relaxed)
}

/// Linux looks at the low half of `rax` alone.
pub(super) fn number(task: &Task) -> usize {
    task.cpu.registers.rax as u32 as usize
}

#[inline(always)]
pub(super) fn handle(task: &mut Task) -> Result<usize> {
    match TABLE.get(number(task)) {
        Some(Some(call)) => (call.handler)(task),
        _ => Err(refusal(number(task))),
    }
}

#[cold]
fn refusal(number: usize) -> Errno {
    if REFUSED.iter().any(|call| *call as usize == number) { Errno::EPERM } else { Errno::ENOSYS }
}

#[inline(always)]
fn serve(task: &mut Task, entry: Option<Entry>) {
    let outcome = if is_observed() { observe(task, entry) } else { handle(task) };
    task.complete_call(outcome);
}

#[cold]
fn observe(task: &mut Task, entry: Option<Entry>) -> Result<usize> {
    entry.inspect(|entry| stats::count(*entry, number(task)));
    if host::config().trace { trace::handle_traced(task) } else { handle(task) }
}

/// A call from a rewritten site, or from the patched glibc.
#[inline(always)]
pub fn from_jump(task: &mut Task, stop: Stop) {
    let outcome = match is_observed() {
        true => observe(task, Some(if stop == Stop::Patched { Entry::Patched } else { Entry::Rewritten })),
        false => busiest::serve(task, number(task), handle),
    };
    task.complete_call(outcome);
}

#[inline(never)]
pub fn from_trap(task: &mut Task) {
    if host::config().rewrite
        && host::has(Capabilities::PATCHABLE_CODE)
        && let Some(mut space) = task.memory.try_lock()
    {
        space.note_trap(task.cpu.registers.rip.wrapping_sub(SYSCALL_LEN) as usize);
    }
    serve(task, Some(Entry::Trapped));
}

/// As on Linux, these aren't system calls to a tracer.
#[inline(always)]
pub fn from_vdso(task: &mut Task) {
    let outcome = handle(task);
    task.complete_call(outcome);
}

/// Makes an interrupted call again.
#[inline(never)]
pub fn repeat(task: &mut Task) {
    serve(task, None);
}
