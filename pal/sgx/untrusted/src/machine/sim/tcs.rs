//! What the processor keeps for each thread.

use crate::host;
use core::arch::asm;
use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use pal_abi::{Context, PAGE_SIZE};
use sgx_layout::arch::SsaFrame;
use sgx_types::metadata::tcs_t;

/// A thread control structure. Its page can't be read by any code, so the model keeps the fields.
pub struct Tcs {
    pub address: usize,
    ssa: u64,
    pub frames: u32,
    pub entry: u64,
    pub bases: [u64; 2],
    pub is_busy: AtomicBool,
    /// CSSA. This and what follows are for the thread that has made it busy.
    pub frames_in_use: AtomicU32,
    pub async_exit_pointer: AtomicU64,
    pub outside_fs: AtomicU64,
}

impl Tcs {
    /// `None` if EADD, or a later EENTER, would fault on it.
    pub fn parse(address: usize, page: &[u8], size: usize) -> Option<Self> {
        // SAFETY: the structure is a page of integers.
        let tcs = unsafe { page[..size_of::<tcs_t>()].as_ptr().cast::<tcs_t>().read_unaligned() };
        let ssa_end = tcs.ossa.checked_add(u64::from(tcs.nssa) * PAGE_SIZE as u64)?;
        let is_valid = (tcs.ossa | tcs.ofs_base | tcs.ogs_base).is_multiple_of(PAGE_SIZE as u64)
            && ssa_end.max(tcs.oentry).max(tcs.ofs_base).max(tcs.ogs_base) <= size as u64
            && tcs.flags | tcs.reserved0 | tcs.reserved1 | u64::from(tcs.cssa) == 0
            && tcs.reserved == [0; 4024];
        is_valid.then(|| Self {
            address,
            ssa: tcs.ossa,
            frames: tcs.nssa,
            entry: tcs.oentry,
            bases: [tcs.ofs_base, tcs.ogs_base],
            is_busy: false.into(),
            frames_in_use: 0.into(),
            async_exit_pointer: 0.into(),
            outside_fs: 0.into(),
        })
    }

    pub fn frame(&self, index: u32) -> *mut SsaFrame {
        (self.ssa as *mut SsaFrame).wrapping_add(index as usize)
    }

    /// The last step before the thread goes on in the enclave. Its own block is out of reach afterwards.
    pub fn resume(&self) {
        host::thread_words()[1].set(core::ptr::from_ref(self) as usize);
        // SAFETY: the handler does nothing more but return, which doesn't use GS.
        unsafe { asm!("wrgsbase {}", in(reg) self.bases[1], options(nostack, preserves_flags)) };
    }

    /// Both kinds of exit end with this. The Linux PAL has put GS back.
    pub fn leave(&self, context: &mut Context) {
        context.rcx = self.async_exit_pointer.load(Relaxed);
        swap_fs(self.outside_fs.load(Relaxed));
        self.is_busy.store(false, Release);
    }
}

pub fn swap_fs(new: u64) -> u64 {
    let old;
    // SAFETY: this image doesn't use FS, and the address is canonical.
    unsafe { asm!("rdfsbase {}", "wrfsbase {}", out(reg) old, in(reg) new, options(nostack, preserves_flags)) };
    old
}
