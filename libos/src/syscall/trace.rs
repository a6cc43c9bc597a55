//! `--trace`: a line for each call and each signal, in strace's form.

use super::dispatch::{handle, is_observed, number};
use super::{TABLE, Traced};
use crate::errno::{Errno, Result};
use crate::host::{self, launcher};
use crate::signal::Info;
use crate::snapshot::stream;
use crate::task::{FIRST_PID, Pid, Task};
use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use core::fmt::Write;
use once_cell::race::OnceBox;
use pal_abi::launch::Report;
use pal_abi::{Device, Handle, Uri};
use syscalls::x86_64::Sysno;

fn emit(tid: Pid, text: &str) {
    static OUTPUT: OnceBox<Handle> = OnceBox::new();
    static FAILURE: launcher::Once = launcher::Once::new();
    let output = OUTPUT.get_or_init(|| Box::new(host::open(&Uri::Device(Device::Trace)).unwrap_or_default()));
    let line = if tid == FIRST_PID { format!("{text}\n") } else { format!("[pid {tid}] {text}\n") };
    match stream::write_all(output, line.as_bytes().into()) {
        // A reader that has left has seen all that it wanted.
        Ok(()) | Err(Errno::EPIPE) => {}
        Err(errno) => FAILURE.report(&Report::TraceFailed(errno.describe().into())),
    }
}

fn describe(number: usize, values: [u64; 6], result: Option<usize>) -> String {
    let mut out =
        Sysno::new(number).map_or_else(|| format!("syscall_{number:#x}("), |call| format!("{}(", call.name()));
    let arguments = TABLE.get(number).copied().flatten().map_or(&[][..], |call| call.arguments);
    for (index, show) in arguments.iter().enumerate() {
        out.push_str(if index > 0 { ", " } else { "" });
        let next = values.get(index + 1).copied().unwrap_or(0);
        let _ = show(Traced { value: values[index], next, result, out: &mut out });
    }
    out + ")"
}

pub(super) fn handle_traced(task: &mut Task) -> Result<usize> {
    let (number, values, tid) = (number(task), task.cpu.arguments(), task.thread.tid);
    let call = Sysno::new(number);
    // The arguments of these are gone once they have succeeded.
    let early = matches!(call, Some(Sysno::execve | Sysno::execveat)).then(|| describe(number, values, None));
    let process = task.process.clone();
    let outcome = handle(task);
    if process.life.lock().moved {
        return outcome;
    }
    let mut line = early.unwrap_or_else(|| describe(number, values, outcome.ok()));
    let _ = match (outcome, call) {
        (_, Some(Sysno::exit | Sysno::exit_group)) => write!(line, " = ?"),
        (Ok(address), Some(Sysno::mmap | Sysno::mremap | Sysno::brk | Sysno::shmat)) => write!(line, " = {address:#x}"),
        (Ok(value), _) => write!(line, " = {}", value as isize),
        (Err(reason), _) if reason.is_restart() => write!(line, " = ? {reason:?}"),
        (Err(error), _) => write!(line, " = -1 {error:?}"),
    };
    emit(if task.process.pid == process.pid { tid } else { task.thread.tid }, &line);
    outcome
}

#[inline]
pub fn trace_signal(task: &Task, info: &Info) {
    if is_observed() && host::config().trace {
        let signal = info.signal();
        emit(
            task.thread.tid,
            &format!("--- {} {{si_signo={}, si_code={}}} ---", signal.name(), signal.number(), info.code),
        );
    }
}
