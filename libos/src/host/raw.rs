//! Safe forms of the PAL's unsafe calls.
#![allow(unsafe_code)]

use crate::errno::{Errno, Result};
use alloc::boxed::Box;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use once_cell::race::OnceRef;
use pal_abi::{Allocation, Created, Creation, Handle, MapFlags, Mapping, PageChange, Pal, Protection, Range, Start};

static PAL: OnceRef<'static, Pal> = OnceRef::new();
static START: OnceRef<'static, Start> = OnceRef::new();
static HAS_ONE_THREAD: AtomicBool = AtomicBool::new(false);

/// For the first thread of a picoprocess.
pub fn init(pal: &'static Pal, start: &'static Start) {
    HAS_ONE_THREAD.store(true, Relaxed);
    PAL.get_or_init(|| pal);
    START.get_or_init(|| start);
}

/// The PAL itself, which must be given no handle of a vault's.
#[inline]
pub fn bare() -> &'static Pal {
    PAL.get().expect("no host")
}

#[inline]
pub fn start() -> &'static Start {
    START.get().expect("no host")
}

/// Whether no second thread has started since this picoprocess began, or was copied.
#[inline(always)]
pub fn has_one_thread() -> bool {
    HAS_ONE_THREAD.load(Relaxed)
}

/// A handle that the libOS serves itself. `value` isn't 0.
pub fn own_handle(value: u64, release: extern "C" fn(u64)) -> Handle {
    // SAFETY: `release` is a safe function, and `Calls` keeps the handle from the PAL.
    unsafe { Handle::new(value, Some(release)) }
}

/// No Rust value lives in the guest's range, which is why the memory calls below are safe.
fn in_guest(range: Range) -> Result<()> {
    let guest = start().guest_range;
    if guest.start <= range.start && range.start <= range.end && range.end <= guest.end {
        Ok(())
    } else {
        Err(Errno::ENOMEM)
    }
}

pub fn map_zeroed(mapping: Mapping) -> Result<()> {
    in_guest(mapping.range)?;
    // SAFETY: the range is the guest's.
    Ok(unsafe { bare().virt_mem_alloc(&Allocation::Zeroed(mapping)) }?)
}

pub fn map_stream(stream: &Handle, offset: u64, mapping: Mapping) -> Result<()> {
    in_guest(mapping.range)?;
    if crate::vaults::is_ours(stream) {
        return crate::vaults::calls::map(stream, offset, mapping);
    }
    // SAFETY: the range is the guest's.
    Ok(unsafe { bare().stream_map(stream, offset, &mapping) }?)
}

/// The first word of a file, mapped for good and shared with every picoprocess that maps it.
pub fn map_shared_word(file: &Handle) -> Result<&'static AtomicU32> {
    #[repr(C, align(4096))]
    struct Page(AtomicU32);
    let start = Box::into_raw(Box::<Page>::new_uninit()) as usize;
    let range = Range { start, end: start + size_of::<Page>() };
    let mapping = Mapping { range, protection: Protection::READ | Protection::WRITE, flags: MapFlags::SHARED };
    // SAFETY: the page is the heap's, holds no value yet, and is never freed. Any bytes are a valid atomic word.
    unsafe {
        bare().stream_map(file, 0, &mapping)?;
        Ok(&(*(start as *const Page)).0)
    }
}

pub fn map_stored(store: &Handle, offset: u64, mapping: Mapping) -> Result<()> {
    in_guest(mapping.range)?;
    // SAFETY: the range is the guest's.
    Ok(unsafe { bare().physical_memory_map(store, offset, &mapping) }?)
}

pub fn move_pages(from: Range, to: Range) -> Result<()> {
    in_guest(from).and(in_guest(to))?;
    // SAFETY: both ranges are the guest's.
    Ok(unsafe { bare().virt_mem_alloc(&Allocation::Move(from, to)) }?)
}

pub fn change_pages(range: Range, change: PageChange) -> Result<()> {
    in_guest(range)?;
    // SAFETY: the range is the guest's.
    Ok(unsafe { bare().virt_mem_protect(range, &change) }?)
}

pub fn unmap(range: Range) -> Result<()> {
    in_guest(range)?;
    // SAFETY: the range is the guest's.
    Ok(unsafe { bare().virt_mem_free(range) }?)
}

/// Runs `body` on a new host thread, which ends when it returns.
pub fn spawn<F: FnOnce() + Send + 'static>(body: F) -> Result<Handle> {
    extern "C" fn run<F: FnOnce()>(body: usize) -> ! {
        // The box is freed first: once `body` has left the world, this thread must not take the heap's lock.
        // SAFETY: `spawn` leaked this box for this thread alone.
        let body = *unsafe { Box::from_raw(body as *mut F) };
        body();
        end_thread()
    }
    let body = Box::into_raw(Box::new(body));
    HAS_ONE_THREAD.store(false, Relaxed);
    bare().thread_create(run::<F>, body as usize).map_err(|_| {
        // SAFETY: no thread started, so the box is still ours.
        drop(unsafe { Box::from_raw(body) });
        Errno::EAGAIN
    })
}

/// For the outermost function of a thread.
pub fn end_thread() -> ! {
    // SAFETY: the libOS never lends a thread's stack to another thread.
    let _ = unsafe { bare().thread_exit() };
    unreachable!("the host didn't end a thread")
}

pub fn end_picoprocess(code: u8) -> ! {
    loop {
        let _ = bare().process_exit(code);
    }
}

pub fn start_fresh_picoprocess() -> Result<Created> {
    // SAFETY: only a copy has conditions.
    Ok(unsafe { bare().process_create(Creation::Fresh) }?)
}

/// The stopped world is the proof that a copy of this picoprocess would be consistent.
pub fn copy_picoprocess(mode: Creation, _world: &crate::task::StoppedWorld) -> Result<Created> {
    crate::vaults::prepare_copy()?;
    // SAFETY: every other thread is parked in a wait, and holds no lock.
    let created = unsafe { bare().process_create(mode) }?;
    if created.process.value() == Handle::NONE.value() {
        HAS_ONE_THREAD.store(true, Relaxed);
        crate::vaults::become_copy();
    }
    Ok(created)
}
