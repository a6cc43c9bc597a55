//! Turning the guest's faults into signals.

use super::{Info, Signal};
use crate::cpu::ExtendedState;
use crate::task::Task;
use linux_raw_sys::general::*;
use pal_abi::{Cause, Exception, Protection};

/// In a page fault's error code.
const INSTRUCTION_FETCH: u32 = 1 << 4;
const X87_VECTOR: u32 = 16;

impl Task {
    #[inline(never)]
    pub fn take_fault(&mut self) {
        let Exception { cause, address, error_code, vector } = self.cpu.exception;
        let mut space = self.memory.lock();
        let rights = space.regions.at(address).map(|region| region.protection);
        // The page was being patched.
        let may_run = error_code & INSTRUCTION_FETCH != 0 && rights.is_some_and(|r| r.contains(Protection::EXECUTE));
        if cause == Cause::Protection && may_run
            || cause == Cause::Unmapped && space.grow_stack(address, self.process.limits.soft(RLIMIT_STACK)).is_ok()
        {
            return;
        }
        let instruction = space.patches.original_address(self.cpu.registers.rip as usize);
        drop(space);
        self.force(match cause {
            Cause::Unmapped | Cause::Protection => {
                Info::from_fault(Signal::SIGSEGV, if rights.is_some() { SEGV_ACCERR } else { SEGV_MAPERR }, address)
            }
            Cause::BeyondFile => Info::from_fault(Signal::SIGBUS, BUS_ADRERR, address),
            Cause::Misaligned => Info::from_fault(Signal::SIGBUS, BUS_ADRALN, 0),
            Cause::IllegalInstruction => Info::from_fault(Signal::SIGILL, ILL_ILLOPN, instruction),
            Cause::Divide => Info::from_fault(Signal::SIGFPE, FPE_INTDIV, instruction),
            Cause::FloatingPoint => Info::from_fault(Signal::SIGFPE, self.floating_point_code(vector), instruction),
            Cause::Breakpoint => Info::from_kernel(Signal::SIGTRAP),
            Cause::Step => Info::from_fault(Signal::SIGTRAP, TRAP_TRACE, instruction),
            Cause::General | Cause::Syscall | Cause::ForeignSyscall | Cause::Interrupt => {
                Info::from_kernel(Signal::SIGSEGV)
            }
        });
    }

    /// The first exception that is both flagged and unmasked. x87 and SSE number them alike.
    fn floating_point_code(&self, vector: u32) -> u32 {
        const CODES: [u32; 6] = [FPE_FLTINV, FPE_FLTUND, FPE_FLTDIV, FPE_FLTOVF, FPE_FLTUND, FPE_FLTRES];
        let mut state = ExtendedState::new();
        self.cpu.save_extended_state(&mut state);
        let ([control, status], mxcsr) = (state.x87_words(), state.mxcsr());
        let raised = if vector == X87_VECTOR { u32::from(status & !control) } else { mxcsr & !(mxcsr >> 7) };
        CODES.get(raised.trailing_zeros() as usize).copied().unwrap_or(FPE_FLTUNK)
    }
}
