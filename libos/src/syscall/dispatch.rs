//! From the guest's registers to a handler, and back.

use super::stats::{self, Entry};
use super::table::busiest;
use super::{CALL_NUMBERS, REFUSED, TABLE, profile, survey, trace};
use crate::cpu::{SYSCALL_LEN, Stop};
use crate::errno::{Errno, Result};
use crate::host::{self, launcher};
use crate::task::Task;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use pal_abi::Capabilities;
use pal_abi::launch::Report;
use syscalls::x86_64::Sysno;

/// Whether `--trace`, `--stats`, a survey or a seccomp profile is on. One flag keeps them all off the fast path.
static OBSERVED: AtomicBool = AtomicBool::new(false);

pub fn start_observing() {
    let config = host::config();
    OBSERVED.store(config.trace || config.stats || config.survey || !profile::rules().is_empty(), Relaxed);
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
    static REPORTED: [launcher::Once; CALL_NUMBERS] = [const { launcher::Once::new() }; CALL_NUMBERS];
    // Every program that has glibc asks for `rseq`, and does without.
    if let Some((call, news)) = Sysno::new(number).filter(|call| *call != Sysno::rseq).zip(REPORTED.get(number)) {
        news.report(&Report::Unserved(call.name().into()));
    }
    if REFUSED.iter().any(|call| *call as usize == number) { Errno::EPERM } else { Errno::ENOSYS }
}

#[inline(always)]
fn serve(task: &mut Task, entry: Option<Entry>) {
    let outcome = if is_observed() { observe(task, entry) } else { handle(task) };
    task.complete_call(outcome);
}

#[cold]
fn observe(task: &mut Task, entry: Option<Entry>) -> Result<usize> {
    entry.filter(|_| host::config().stats).inspect(|entry| stats::count(*entry, number(task)));
    if let Some(outcome) = profile::judge(task, number(task)) {
        return outcome;
    }
    let handle = if host::config().trace { trace::handle_traced } else { handle };
    if host::config().survey { survey::handle_surveyed(task, handle) } else { handle(task) }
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
