//! The frame in which a signal handler runs, laid out as Linux lays it out.

use super::{Action, AlternateStack, GuestInfo, GuestStack, Info, SignalSet};
use crate::cpu::{ExtendedState, rflags};
use crate::errno::{Result, ensure};
use crate::guest::{self, GuestPtr};
use crate::host;
use crate::task::Task;
use core::mem::offset_of;
use linux_raw_sys::general::{RLIMIT_STACK, SA_NODEFER, SA_ONSTACK, SA_RESTORER};
use pal_abi::Context;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const RED_ZONE: usize = 128;
/// `UC_FP_XSTATE`, `UC_SIGCONTEXT_SS` and `UC_STRICT_RESTORE_SS`.
const CONTEXT_FLAGS: u64 = 7;
/// CS, GS, FS and SS.
const SEGMENTS: [u16; 4] = [0x33, 0, 0, 0x2b];

/// Where in the vector state's spare bytes its [`Extent`] is.
const EXTENT: usize = 464;
const EXTENT_MAGIC: u32 = 0x4650_5853;
const END_MAGIC: u32 = 0x4650_5845;

/// `struct _fpx_sw_bytes`: it says that more than the legacy state follows.
#[repr(C)]
#[derive(PartialEq, FromBytes, IntoBytes, Immutable)]
struct Extent {
    magic: u32,
    len_with_end_magic: u32,
    features: u64,
    len: u64,
}

impl Extent {
    fn of_this_machine() -> Self {
        let len = ExtendedState::len() as u32;
        Self {
            magic: EXTENT_MAGIC,
            len_with_end_magic: len + 4,
            features: host::start().xsave_features,
            len: len.into(),
        }
    }
}

/// `struct ucontext`.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct UserContext {
    flags: u64,
    link: usize,
    stack: GuestStack,
    registers: Context,
    segments: [u16; 4],
    error_code: u64,
    vector: u64,
    old_mask: SignalSet,
    fault_address: usize,
    vector_state: usize,
    reserved: [u64; 8],
    mask: SignalSet,
}

#[repr(C)]
#[derive(IntoBytes, Immutable)]
struct Frame {
    return_address: usize,
    context: UserContext,
    info: GuestInfo,
}

impl Task {
    /// The least room that a handler's frame needs: `AT_MINSIGSTKSZ`.
    pub fn signal_frame_len() -> usize {
        (size_of::<Frame>() + ExtendedState::len() + RED_ZONE).next_multiple_of(16)
    }

    /// Sets the thread up to run `action`'s handler next.
    pub(super) fn enter_handler(&mut self, action: &Action, info: Info) -> Result<()> {
        ensure!(action.has(SA_RESTORER), EFAULT);
        let mut registers = self.cpu.registers;
        if self.cpu.was_stopped_anywhere() {
            registers.rip = self.memory.lock().patches.original_address(registers.rip as usize) as u64;
        }
        let (stack, stack_pointer) = (self.signal_stack, registers.rsp as usize);
        let is_nested = stack.is_in_use(stack_pointer);
        let switch_to = stack.top().filter(|_| action.has(SA_ONSTACK) && !is_nested);
        let top = switch_to.unwrap_or(stack_pointer.wrapping_sub(RED_ZONE));
        let vector_state = top.wrapping_sub(ExtendedState::len() + 4) & !63;
        let address = (vector_state.wrapping_sub(size_of::<Frame>()) & !15).wrapping_sub(8);
        ensure!(!(is_nested || switch_to.is_some()) || stack.holds(address), EFAULT);

        let blocked = self.thread.blocked();
        let mask = self.restart.saved_mask.get().unwrap_or(blocked);
        let exception = self.cpu.exception;
        let context = UserContext {
            flags: CONTEXT_FLAGS,
            link: 0,
            stack: stack.describe(stack_pointer),
            registers,
            segments: SEGMENTS,
            error_code: exception.error_code.into(),
            vector: exception.vector.into(),
            old_mask: mask,
            fault_address: exception.address,
            vector_state,
            reserved: [0; 8],
            mask,
        };
        let frame = Frame { return_address: action.restorer, context, info: info.into() };
        GuestPtr::new(address).write(&frame).or_else(|_| {
            self.memory.lock().grow_stack(address, self.process.limits.soft(RLIMIT_STACK))?;
            GuestPtr::new(address).write(&frame)
        })?;
        self.push_vector_state(vector_state)?;

        self.cpu.registers = Context {
            rip: action.handler as u64,
            rsp: address as u64,
            rax: 0,
            rdi: info.signal().number().into(),
            rsi: (address + offset_of!(Frame, info)) as u64,
            rdx: (address + offset_of!(Frame, context)) as u64,
            rflags: registers.rflags & !(rflags::DIRECTION | rflags::TRAP),
            ..registers
        };
        if stack.disarms {
            self.signal_stack = AlternateStack::default();
        }
        self.restart.saved_mask.set(None);
        let own = if action.has(SA_NODEFER) { SignalSet::default() } else { info.signal().into() };
        self.set_blocked(blocked | action.mask | own);
        Ok(())
    }

    /// Moves the vector state to the guest's memory. A handler starts with a clean one.
    fn push_vector_state(&mut self, address: usize) -> Result<()> {
        guest::save_vectors(address, &self.cpu.xmm)?;
        GuestPtr::new(address + EXTENT).write(&Extent::of_this_machine())?;
        GuestPtr::new(address + ExtendedState::len()).write(&END_MAGIC)?;
        self.cpu.reset_for_handler(GuestPtr::new(address).read()?);
        Ok(())
    }

    fn pop_vector_state(&mut self, address: usize) -> Result<()> {
        if address == 0 {
            self.cpu.reset_extended_state();
            return Ok(());
        }
        if GuestPtr::<Extent>::new(address.saturating_add(EXTENT)).read()? == Extent::of_this_machine() {
            return guest::load_vectors(address, &mut self.cpu.xmm);
        }
        let mut state = ExtendedState::new();
        guest::read_bytes(address, &mut state.bytes()[..ExtendedState::LEGACY_LEN])?;
        state.keep_legacy_only();
        self.cpu.load_extended_state(&mut state)
    }

    /// rt_sigreturn(2): goes back to what the frame on the stack describes.
    pub fn leave_handler(&mut self) -> Result<()> {
        let Context { rsp, rflags: flags, .. } = self.cpu.registers;
        let context: UserContext = GuestPtr::new(rsp as usize).read()?;
        self.set_blocked(context.mask);
        self.pop_vector_state(context.vector_state)?;
        let rflags = flags & !rflags::WRITABLE | context.registers.rflags & rflags::WRITABLE;
        self.cpu.registers = Context { rflags, ..context.registers };
        // Linux ignores a refusal too.
        let _ = self.signal_stack.set(context.stack, context.registers.rsp as usize);
        Ok(())
    }
}
