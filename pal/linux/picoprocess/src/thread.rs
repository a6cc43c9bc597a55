//! Threads, and the memory that each has.
//!
//! ```text
//! unmapped guard | stack | thread block | signal stack
//! ```
//!
//! A span is mapped when first used, and kept for later threads.

use crate::handle::{self, Kind};
use crate::layout::{MAX_THREADS, THREAD_SPAN};
use crate::{enclave, exception, memory, monitor, process, sandbox};
use core::arch::asm;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use linux_common::allowed::{CLONE_A_THREAD, INTERRUPT_SIGNAL};
use linux_common::boot::restriction;
use linux_common::protocol::Request;
use linux_common::{sys, syscall};
use linux_raw_sys::general::__NR_clone;
use pal_abi::*;

/// Where in a span the stack ends and the block is. The busy top of the stack shares the block's page.
const BLOCK: usize = 2 * PAGE_SIZE + THREAD_STACK_SIZE - 256;
const SIGNAL_STACK: usize = BLOCK.next_multiple_of(PAGE_SIZE);

/// Who uses a span. It is free when no handle holds it and no thread runs in it.
pub struct Slot {
    /// The host's ID of the thread. The kernel zeroes it when the thread has ended.
    pub id: AtomicU32,
    held: AtomicBool,
    mapped: AtomicBool,
}

/// What a copy of the process changes lies on one page.
#[repr(C, align(64))]
pub struct Roster {
    /// The host's ID of this process.
    pub process: AtomicU32,
    /// No slot from this one on has ever been used.
    used: AtomicUsize,
    slots: [Slot; MAX_THREADS],
}

pub static ROSTER: Roster = Roster {
    process: AtomicU32::new(0),
    used: AtomicUsize::new(0),
    slots: [const { Slot { id: AtomicU32::new(0), held: AtomicBool::new(false), mapped: AtomicBool::new(false) } };
        MAX_THREADS],
};

fn span(index: usize) -> usize {
    sandbox::get().anchor - (index + 1) * THREAD_SPAN
}

fn block(span: usize) -> &'static ThreadBlock {
    // SAFETY: every caller has the span of a slot that was claimed, and spans are never unmapped.
    unsafe { &*((span + BLOCK) as *const ThreadBlock) }
}

fn current_span() -> usize {
    let block: usize;
    // SAFETY: GS points to the thread's block, which starts with its own address.
    unsafe { asm!("mov {}, gs:[0]", out(reg) block, options(nostack, readonly, preserves_flags)) };
    block - BLOCK
}

/// The calling thread's slot.
pub fn current() -> &'static Slot {
    &ROSTER.slots[(sandbox::get().anchor - current_span()) / THREAD_SPAN - 1]
}

#[inline]
pub fn wants_attention() -> bool {
    block(current_span()).attention.load(Acquire) != 0
}

/// Points GS at the calling thread's block, found by the stack: a new thread starts with its creator's GS.
pub fn recover_block() -> &'static ThreadBlock {
    let marker = 0u8;
    let block = block(&raw const marker as usize & !(THREAD_SPAN - 1));
    set_gs(block);
    block
}

fn set_gs(block: &'static ThreadBlock) {
    // SAFETY: this is what GS must hold.
    unsafe { asm!("wrgsbase {}", in(reg) block, options(nostack, preserves_flags)) };
}

/// Takes a free slot, and gives its index, and the handle that holds it.
fn claim() -> Result<(usize, Handle)> {
    extern "C" fn release(value: u64) {
        ROSTER.slots[value as usize % MAX_THREADS].held.store(false, Release);
    }
    let take = |slot: &Slot| {
        if slot.id.load(Relaxed) != 0 || slot.held.swap(true, Acquire) {
            return false;
        }
        // Between the two looks, another thread may have used the slot and dropped its handle.
        let free = slot.id.load(Acquire) == 0;
        slot.held.store(free, Release);
        free
    };
    let index = ROSTER.slots.iter().position(take).ok_or(Error::LimitReached)?;
    let handle = handle::new(Kind::Thread, index as u64, Some(release));
    ROSTER.used.fetch_max(index + 1, Relaxed);
    let span = span(index);
    let this = (span + BLOCK) as *mut ThreadBlock;
    // SAFETY: the span is this slot's, which nobody else is using.
    unsafe {
        if !ROSTER.slots[index].mapped.load(Relaxed) {
            memory::map_zeros(Range { start: span + PAGE_SIZE, end: span + THREAD_SPAN })?;
            ROSTER.slots[index].mapped.store(true, Relaxed);
        }
        this.write(ThreadBlock { this, attention: AtomicU32::new(0), libos: [0; 14] });
    }
    Ok((index, handle))
}

/// Gives slot 0 to the thread that the process started with.
pub fn adopt_first() -> Result<Handle> {
    let (index, handle) = claim()?;
    // SAFETY: the kernel zeroes the word when the thread ends, as it does for the others.
    let id = unsafe { syscall!(__NR_set_tid_address, ROSTER.slots[index].id.as_ptr()) }? as u32;
    ROSTER.slots[index].id.store(id, Relaxed);
    process::set_id(id);
    Ok(handle)
}

/// Moves that thread to its own stack.
pub fn become_first(entry: extern "C" fn(usize) -> !, argument: usize) -> ! {
    begin(entry, argument, span(0))
}

extern "C" fn begin(entry: extern "C" fn(usize) -> !, argument: usize, span: usize) -> ! {
    set_gs(block(span));
    enclave::prepare_thread();
    // SAFETY: the span is this thread's, and holds nothing yet.
    unsafe { restart(span, entry, argument, exception::RUNNING) }
}

/// # Safety
/// The span must be the calling thread's, and nothing may borrow from its stack.
unsafe fn restart(span: usize, entry: extern "C" fn(usize) -> !, argument: usize, mask: u64) -> ! {
    let signal_stack = Range { start: span + SIGNAL_STACK, end: span + THREAD_SPAN };
    // SAFETY: the caller's promise.
    unsafe { exception::restart(entry, argument, span + BLOCK, signal_stack, mask) }
}

pub fn create(entry: extern "C" fn(usize) -> !, argument: usize) -> Result<Handle> {
    let (index, handle) = claim()?;
    process::until_judged(|| start(index, entry, argument))?;
    Ok(handle)
}

/// The slot must have just been claimed.
fn start(index: usize, entry: extern "C" fn(usize) -> !, argument: usize) -> sys::Result<usize> {
    let (span, id) = (span(index), ROSTER.slots[index].id.as_ptr());
    let result;
    // SAFETY: the new thread runs on the span's stack, and never comes back here. The kernel writes to `id` alone.
    unsafe {
        asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, r12",
            "mov rsi, r13",
            "mov rdx, r14",
            "call {begin}",
            "2:",
            begin = sym begin,
            inlateout("rax") __NR_clone as usize => result,
            in("rdi") CLONE_A_THREAD as usize, in("rsi") span + BLOCK, in("rdx") id, in("r10") id,
            in("r12") entry, in("r13") argument, in("r14") span,
            lateout("rcx") _, lateout("r11") _,
        );
    }
    sys::decode(result)
}

/// # Safety
/// Nothing may borrow from the thread's stack.
pub unsafe fn exit() -> ! {
    /// Runs with signals blocked, so the kernel gives any later ring to another thread.
    extern "C" fn finish(span: usize) -> ! {
        if block(span).attention.load(Acquire) & DOORBELL != 0 {
            let _ = process::ring(&handle::this_process());
        }
        loop {
            // SAFETY: nothing borrows from this thread.
            let _ = unsafe { syscall!(__NR_exit, 0) };
        }
    }
    let span = current_span();
    // SAFETY: the caller's promise.
    unsafe { restart(span, finish, span, exception::DEAF) }
}

/// In a copy of the process: frees the spans of the threads that weren't copied.
pub fn forget_others() {
    let own = current();
    for slot in ROSTER.slots[..ROSTER.used.load(Relaxed)].iter().filter(|slot| !core::ptr::eq(*slot, own)) {
        slot.id.store(0, Relaxed);
    }
}

fn index_of(thread: &Handle) -> Result<usize> {
    match handle::parts(thread)? {
        (Kind::Thread, index) => Ok(index as usize % MAX_THREADS),
        _ => Err(Error::BadHandle),
    }
}

/// The host's ID of a thread that hasn't ended.
pub fn id(thread: &Handle) -> Result<u32> {
    Some(ROSTER.slots[index_of(thread)?].id.load(Acquire)).filter(|&id| id != 0).ok_or(Error::Gone)
}

pub fn interrupt(thread: &Handle) -> Result<()> {
    block(span(index_of(thread)?)).attention.fetch_or(INTERRUPT, SeqCst);
    if sandbox::restricts(restriction::NO_SIGNALS_BY_ID) {
        monitor::call(&Request::Interrupt(process::name_thread(thread)?), &[])?;
        return Ok(());
    }
    let id = id(thread)?;
    // SAFETY: no memory is involved.
    unsafe { syscall!(__NR_tgkill, process::id(), id, INTERRUPT_SIGNAL) }?;
    Ok(())
}

pub fn access_fs(access: SegmentAccess) -> Result<usize> {
    let base;
    match access {
        // SAFETY: this only reads a register.
        SegmentAccess::Get => unsafe { asm!("rdfsbase {}", out(reg) base, options(nostack, preserves_flags)) },
        SegmentAccess::Set(address) if address >> 47 != 0 => return Err(Error::Invalid),
        SegmentAccess::Set(address) => {
            base = address;
            // SAFETY: FS is the guest's, and the address is canonical.
            unsafe { asm!("wrfsbase {}", in(reg) base, options(nostack, preserves_flags)) }
        }
    }
    Ok(base)
}
