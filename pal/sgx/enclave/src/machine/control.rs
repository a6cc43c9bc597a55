//! A thread's control page, which GS points to.

use super::header;
use core::arch::asm;
use core::cell::{Cell, UnsafeCell};
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU32, AtomicUsize};
use pal_abi::{Context, DOORBELL, PAGE_SIZE, ThreadBlock};
use sgx_layout::thread::CONTROL;

/// The values of [`Control::state`].
pub mod state {
    pub const NEVER_USED: u32 = 0;
    pub const FREE: u32 = 1;
    /// The next entry starts a thread.
    pub const ASSIGNED: u32 = 2;
    pub const RUNNING: u32 = 3;
}

/// The values of [`Control::mode`]. An exception is taken in the first alone.
pub mod mode {
    pub const ORDINARY: u64 = 0;
    /// In the second stage of an exception, or not yet started.
    pub const HANDLING: u64 = 1;
    pub const ENDING: u64 = 2;
}

/// What the first stage tells the second.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Fault {
    pub is_fault: bool,
    pub vector: u8,
    pub error_code: u32,
    pub address: usize,
}

/// It starts as measured zeros. Other threads use only the atomics.
#[repr(C, align(4096))]
pub struct Control {
    pub block: UnsafeCell<ThreadBlock>,
    /// The registers at the exception that is being handled.
    pub xmm: UnsafeCell<[u128; 16]>,
    pub context: UnsafeCell<Context>,
    pub fault: Cell<Fault>,
    pub mode: Cell<u64>,
    /// Non-zero if a call of the second stage's has taken news, which the stage has yet to act on.
    pub missed_news: Cell<u32>,
    /// Non-zero while the thread is out for a call.
    pub saved_rsp: Cell<usize>,
    /// For each SSA frame: the host's RSP, RBP and return address at its EENTER.
    pub outside: UnsafeCell<[[usize; 3]; 2]>,
    /// From the thread's [`Hosting`](sgx_layout::entry::Hosting), checked to lie outside.
    pub news: Cell<usize>,
    pub frames: Cell<[usize; 2]>,
    pub state: AtomicU32,
    /// Goes up when a thread ends.
    pub generation: AtomicU32,
    /// What the next thread runs, and its argument.
    pub task: [AtomicUsize; 2],
    /// The address of the lock that the thread is asleep on, or 0.
    pub awaited_lock: AtomicUsize,
}

const _: () = assert!(size_of::<Control>() == PAGE_SIZE);

impl Control {
    /// `index` must be at most the header's `threads`.
    pub fn of(index: usize) -> &'static Self {
        assert!(index <= header().threads);
        // SAFETY: the layout has a control page there, and zeros are a valid value.
        unsafe { &*((header().thread(index) + CONTROL) as *const Self) }
    }

    #[inline]
    pub fn own() -> &'static Self {
        let own: *const Self;
        // SAFETY: GS points to the control page, which starts with its own address from the thread's first entry.
        unsafe {
            asm!("mov {}, gs:[0]", out(reg) own, options(nostack, readonly, preserves_flags, pure));
            &*own
        }
    }

    pub fn span(&self) -> usize {
        core::ptr::from_ref(self) as usize - CONTROL
    }

    pub fn index(&self) -> usize {
        header().thread_at(self.span())
    }

    pub fn attention(&self) -> &AtomicU32 {
        // SAFETY: only this field is borrowed, and it is an atomic.
        unsafe { &(*self.block.get()).attention }
    }

    /// For the thread itself, once it has started.
    pub fn news(&self) -> &AtomicU32 {
        // SAFETY: the word is aligned and outside the enclave. Whatever the host does to it, it is an atomic's value.
        unsafe { &*(self.news.get() as *const AtomicU32) }
    }

    /// Says whether there was any. All that a host can do this way is ring the doorbell, which may be spurious.
    pub fn take_news(&self) -> bool {
        let news = if self.news().load(SeqCst) == 0 { 0 } else { self.news().swap(0, SeqCst) };
        if news & DOORBELL != 0 && self.index() < header().threads {
            self.attention().fetch_or(DOORBELL, SeqCst);
        }
        news != 0
    }
}
