//! The vector and floating-point state, in the standard XSAVE form that signal frames use.
#![allow(unsafe_code)]

use super::Cpu;
use crate::errno::{Result, ensure};
use crate::host;
use alloc::boxed::Box;
use core::arch::asm;
use core::ops::Range;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const X87_AND_SSE: u64 = 3;
const SSE: u64 = 2;

const MXCSR: Range<usize> = 24..28;
const XMM: Range<usize> = 160..416;
const PRESENT_COMPONENTS: Range<usize> = 512..520;
const HEADER_REST: Range<usize> = 520..576;
const DEFAULT_MXCSR: u32 = 0x1f80;
/// The default control word, a clear status word, and no register in use.
const CLEAN_X87: [u8; 5] = [0x7f, 0x03, 0, 0, 0];

#[repr(C, align(64))]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
struct Line([u8; 64]);

#[derive(Clone)]
pub struct ExtendedState(Box<[Line]>);

impl ExtendedState {
    /// The part that predates XSAVE.
    pub const LEGACY_LEN: usize = 512;

    pub fn new() -> Self {
        Self(alloc::vec![Line([0; 64]); Self::len().div_ceil(size_of::<Line>())].into())
    }

    pub fn len() -> usize {
        host::start().xsave_size as usize
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.0.as_mut_bytes()[..Self::len()]
    }

    /// Declares that only the legacy part holds anything.
    pub fn keep_legacy_only(&mut self) {
        self.set_present(X87_AND_SSE);
        self.bytes()[HEADER_REST].fill(0);
    }

    pub fn mxcsr(&mut self) -> u32 {
        u32::read_from_bytes(&self.bytes()[MXCSR]).unwrap_or_default()
    }

    /// The x87 control and status words.
    pub fn x87_words(&mut self) -> [u16; 2] {
        <[u16; 2]>::read_from_bytes(&self.bytes()[..4]).unwrap_or_default()
    }

    /// Where this processor keeps a component after x87 and SSE.
    pub(super) fn component(&mut self, number: u32) -> Option<&mut [u8]> {
        #[allow(unused_unsafe, reason = "it is safe from Rust 1.94 on")]
        // SAFETY: a processor with XSAVE has this leaf.
        let leaf = unsafe { core::arch::x86_64::__cpuid_count(0xd, number) };
        self.bytes().get_mut(leaf.ebx as usize..)?.get_mut(..leaf.eax as usize)
    }

    pub(super) fn present(&mut self) -> u64 {
        u64::read_from_bytes(&self.bytes()[PRESENT_COMPONENTS]).unwrap_or_default()
    }

    pub(super) fn set_present(&mut self, components: u64) {
        self.bytes()[PRESENT_COMPONENTS].copy_from_slice(components.as_bytes());
    }
}

/// # Safety
/// `area` must be a valid standard XSAVE area for the components that it marks as present.
unsafe fn restore(area: *const Line) {
    let features = host::start().xsave_features;
    // SAFETY: the caller vouches for the area. The libOS does no floating-point arithmetic, so the guest's rounding
    // and exception settings can't affect it.
    unsafe {
        asm!("xrstor64 [{}]", in(reg) area, in("eax") features as u32, in("edx") (features >> 32) as u32,
            clobber_abi("C"), options(nostack, readonly));
    }
}

/// These act on the calling thread, which must be running this `Cpu`.
impl Cpu {
    pub fn save_extended_state(&self, state: &mut ExtendedState) {
        let features = host::start().xsave_features;
        state.keep_legacy_only();
        // SAFETY: the area is aligned, and as long as the host says these features need.
        unsafe {
            asm!("xsave64 [{}]", in(reg) state.0.as_mut_ptr(), in("eax") features as u32,
                in("edx") (features >> 32) as u32, options(nostack));
        }
        state.bytes()[XMM].copy_from_slice(self.xmm.as_bytes());
        let present = state.present();
        state.set_present(present | SSE);
    }

    /// `EINVAL` for a state that the processor would refuse.
    pub fn load_extended_state(&mut self, state: &mut ExtendedState) -> Result<()> {
        let present = state.present() & host::start().xsave_features;
        state.set_present(present);
        ensure!(state.mxcsr() >> 16 == 0 && state.bytes()[HEADER_REST] == [0; 56], EINVAL);
        // SAFETY: XRSTOR faults only on reserved bits in MXCSR or the header, and there are none.
        unsafe { restore(state.0.as_ptr()) };
        match present & SSE {
            0 => self.xmm = Default::default(),
            _ => self.xmm.as_mut_bytes().copy_from_slice(&state.bytes()[XMM]),
        }
        Ok(())
    }

    /// `saved` is the start of an XSAVE area with the present state. To a function the vector registers are scratch,
    /// so only the rest must be clean.
    pub fn reset_for_handler(&mut self, saved: [u8; MXCSR.end]) {
        if saved[..CLEAN_X87.len()] != CLEAN_X87 || saved[MXCSR] != *DEFAULT_MXCSR.as_bytes() {
            self.reset_extended_state();
        }
    }

    pub fn reset_extended_state(&mut self) {
        /// XRSTOR may touch the whole area, whatever is present.
        static AREA: once_cell::race::OnceBox<ExtendedState> = once_cell::race::OnceBox::new();
        let area = AREA.get_or_init(|| {
            let mut state = ExtendedState::new();
            state.bytes()[MXCSR].copy_from_slice(DEFAULT_MXCSR.as_bytes());
            Box::new(state)
        });
        // SAFETY: the header is zero, and MXCSR has its default value.
        unsafe { restore(area.0.as_ptr()) };
        self.xmm = Default::default();
    }
}

/// Room for the guest's vector registers beyond `xmm0` to `xmm15`, while code that uses those runs.
#[derive(Default)]
pub struct WideVectors(Option<ExtendedState>);

impl WideVectors {
    pub fn spare<T>(&mut self, body: impl FnOnce() -> T) -> T {
        const LEGACY: u64 = 3;
        let area = self.0.get_or_insert_with(ExtendedState::new).0.as_mut_ptr();
        let (low, high) =
            ((host::start().xsave_features & !LEGACY) as u32, (host::start().xsave_features >> 32) as u32);
        // SAFETY: the area is aligned and long enough, and its header is zeros but for what XSAVE puts there. The
        // registers that are restored are ones that compiled code doesn't use.
        unsafe {
            asm!("xsave64 [{}]", in(reg) area, in("eax") low, in("edx") high, options(nostack));
            let value = body();
            asm!("xrstor64 [{}]", in(reg) area, in("eax") low, in("edx") high, options(nostack, readonly));
            value
        }
    }
}
