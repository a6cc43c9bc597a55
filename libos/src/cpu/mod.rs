//! The guest's processor state, and the switch between the guest and the libOS.
//!
//! The guest runs as a coroutine of its thread: [`Cpu::resume`] jumps into it, and returns when it makes a system
//! call, faults or is interrupted. So all of the libOS runs as ordinary code on its own stack, never inside an
//! exception handler.

mod checkpoint;
mod extended;
pub mod gate;
mod switch;

pub use extended::{ExtendedState, WideVectors};
pub use switch::{
    Stop, call_debugger, catch_exceptions, held_locks, request_attention, ring_own_doorbell, set_held_locks,
    take_attention, thread_key, wants_attention,
};

use crate::errno::{Errno, Result, ensure};
use crate::host::pal;
use crate::snapshot::{Restorer, Save, Saver};
use alloc::vec::Vec;
use pal_abi::{Cause, Context, Exception, SegmentAccess};

/// The length of the `syscall` instruction.
pub const SYSCALL_LEN: u64 = 2;

pub type Xmm = [[u8; 16]; 16];

pub mod rflags {
    /// Interrupts enabled, and the bit that is always set.
    pub const CLEAN: u64 = 0x202;
    pub const ARITHMETIC: u64 = 0x8d5;
    pub const TRAP: u64 = 1 << 8;
    pub const DIRECTION: u64 = 1 << 10;
    pub const ALIGNMENT_CHECK: u64 = 1 << 18;
    /// What a signal handler may change in the context that it returns to.
    pub const WRITABLE: u64 = ARITHMETIC | TRAP | DIRECTION | ALIGNMENT_CHECK;
}

/// The registers of a guest thread. While it runs on a carrier, FS and the vector state beyond `xmm` stay in the
/// processor, since the libOS never touches them.
#[repr(C, align(16))]
#[derive(Clone)]
pub struct Cpu {
    pub xmm: Xmm,
    pub registers: Context,
    /// The last fault.
    pub exception: Exception,
    /// The rest, while the thread isn't on a carrier.
    suspended: Option<(ExtendedState, usize)>,
}

impl Cpu {
    pub fn new() -> Self {
        Self {
            xmm: Default::default(),
            registers: Context { rflags: rflags::CLEAN, ..Context::default() },
            exception: Exception { cause: Cause::Interrupt, vector: 0, error_code: 0, address: 0 },
            suspended: None,
        }
    }

    /// The arguments of a system call.
    #[inline(always)]
    pub fn arguments(&self) -> [u64; 6] {
        let Context { rdi, rsi, rdx, r10, r8, r9, .. } = self.registers;
        [rdi, rsi, rdx, r10, r8, r9]
    }

    /// Whether it may have stopped elsewhere than after a system call, which leaves its return address in `rcx`.
    pub fn was_stopped_anywhere(&self) -> bool {
        self.registers.rip != self.registers.rcx
    }

    /// Puts the calling thread in the state in which a program starts.
    pub fn start_program(&mut self, entry: usize, stack: usize) {
        *self = Self::new();
        self.registers.rip = entry as u64;
        self.registers.rsp = stack as u64;
        self.reset_extended_state();
        set_fs_base(0);
    }

    /// A copy of the calling thread's whole state, which [`Cpu::reload`] can put on any carrier.
    pub fn suspended_copy(&self, new_fs_base: Option<usize>) -> Self {
        let mut state = ExtendedState::new();
        self.save_extended_state(&mut state);
        Self { suspended: Some((state, new_fs_base.unwrap_or_else(fs_base))), ..self.clone() }
    }

    pub fn reload(&mut self) {
        if let Some((mut state, fs_base)) = self.suspended.take() {
            self.load_extended_state(&mut state).expect("the processor refused the state that it saved");
            set_fs_base(fs_base);
        }
    }
}

/// For a [`Cpu::suspended_copy`].
impl Save for Cpu {
    fn save(&self, out: &mut Saver) -> Result<()> {
        let (mut state, fs_base) = self.suspended.clone().ok_or(Errno::EINVAL)?;
        out.put(&(self.registers, fs_base, &*state.bytes()))
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        let (registers, fs_base, bytes): (_, _, Vec<u8>) = input.take()?;
        ensure!(bytes.len() == ExtendedState::len(), EIO);
        let mut state = ExtendedState::new();
        state.bytes().copy_from_slice(&bytes);
        Ok(Self { registers, suspended: Some((state, fs_base)), ..Self::new() })
    }
}

pub fn fs_base() -> usize {
    pal().segment_register_access(SegmentAccess::Get).expect("the host can't read FS")
}

/// `base` must be in the lower half of the address space.
pub fn set_fs_base(base: usize) {
    pal().segment_register_access(SegmentAccess::Set(base)).expect("the host can't set FS");
}
