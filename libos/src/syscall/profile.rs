//! A container's seccomp profile. It shapes what a program sees, and is no guard: the host's own filter is.

use crate::errno::{Errno, Result};
use crate::host;
use crate::signal::Signal;
use crate::task::Task;
use libos_protocol::State;
use pal_abi::container::{CallRule, Verdict};

pub(super) fn rules() -> &'static [CallRule] {
    host::config().container.as_ref().map_or(&[], |container| &container.call_rules)
}

/// The outcome of the task's call, if the profile keeps it from being served.
pub(super) fn judge(task: &Task, number: usize) -> Option<Result<usize>> {
    let (rules, registers) = (rules(), &task.cpu.registers);
    let arguments = [registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9];
    let from_here = &rules[rules.partition_point(|rule| usize::from(rule.number) < number)..];
    let mut own = from_here.iter().take_while(|rule| usize::from(rule.number) == number);
    match own.find(|rule| rule.conditions.iter().all(|condition| condition.holds(&arguments)))?.verdict {
        Verdict::Allow => None,
        Verdict::Fail(0) => Some(Ok(0)),
        Verdict::Fail(errno) => Some(Err(libos_protocol::Errno(errno).into())),
        Verdict::Kill => {
            task.process.end(State::Killed(Signal::SIGSYS.number()));
            Some(Err(Errno::ENOSYS))
        }
    }
}
