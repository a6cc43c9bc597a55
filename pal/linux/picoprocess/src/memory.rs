//! Mappings and page stores.

use crate::{files, monitor, sandbox};
use linux_common::boot::restriction;
use linux_common::protocol::{Object, Request};
use linux_common::sys::{Errno, Fd, Owned};
use linux_common::syscall;
use linux_raw_sys::errno::EFAULT;
use linux_raw_sys::general::*;
use pal_abi::{Allocation, Capabilities, Error, MapFlags, Mapping, PAGE_SIZE, PageChange, Protection, Range, Result};

/// The ABI's bits are Linux's. Code without `PROT_READ` would be unreadable where there are protection keys.
fn rights(protection: Protection) -> u32 {
    if protection.is_empty() { PROT_NONE } else { protection.bits() | PROT_READ }
}

/// # Safety
/// The range must hold no Rust value.
#[inline]
unsafe fn map(mapping: &Mapping, origin: u32, fd: Fd, offset: u64) -> Result<()> {
    let option = |ours, hosts| if mapping.flags.contains(ours) { hosts } else { 0 };
    let sharing = if mapping.flags.contains(MapFlags::SHARED) {
        sandbox::require(Capabilities::SHARED_MEMORY)?;
        MAP_SHARED
    } else {
        MAP_PRIVATE
    };
    let hints = option(MapFlags::SPARSE, MAP_NORESERVE) | option(MapFlags::POPULATE, MAP_POPULATE);
    let (range, flags) = (mapping.range, MAP_FIXED | origin | sharing | hints);
    // SAFETY: the caller's promise.
    unsafe { syscall!(__NR_mmap, range.start, range.len(), rights(mapping.protection), flags, fd, offset) }?;
    Ok(())
}

/// # Safety
/// The range must hold no Rust value.
#[inline]
pub unsafe fn map_file(file: Fd, offset: u64, mapping: &Mapping) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { map(mapping, 0, file, offset) }
}

/// Maps writable memory for the PAL's own use.
///
/// # Safety
/// The range must hold no Rust value.
pub unsafe fn map_zeros(range: Range) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { allocate(&Allocation::Zeroed(Mapping { range, protection: Protection::WRITE, flags: MapFlags::empty() })) }
}

#[cold]
fn file_of_zeros(len: usize) -> Result<Owned> {
    let file = monitor::call(&Request::Create(Object::Memory), &[])?.take_fd()?;
    files::set_length(file.0, len as u64).map(|()| file)
}

/// # Safety
/// The ranges must hold no Rust value.
#[inline]
pub unsafe fn allocate(request: &Allocation) -> Result<()> {
    let (from, to) = match *request {
        Allocation::Zeroed(ref mapping)
            if mapping.flags.contains(MapFlags::SHARED) && sandbox::restricts(restriction::NO_ANONYMOUS_SHARING) =>
        {
            // SAFETY: the caller's promise.
            return unsafe { map(mapping, 0, file_of_zeros(mapping.range.len())?.0, 0) };
        }
        // SAFETY: the caller's promise.
        Allocation::Zeroed(ref mapping) => return unsafe { map(mapping, MAP_ANONYMOUS, -1, 0) },
        Allocation::Move(from, to) => (from, to),
    };
    sandbox::require(Capabilities::REMAP)?;
    let in_place = from.start == to.start;
    let flags = if in_place { 0 } else { MREMAP_MAYMOVE | MREMAP_FIXED };
    // SAFETY: the caller's promise.
    unsafe {
        if in_place && to.end > from.end {
            free(Range { start: from.end, end: to.end })?;
        }
        syscall!(__NR_mremap, from.start, from.len(), to.len(), flags, to.start)?;
    }
    Ok(())
}

/// # Safety
/// The range must hold no Rust value.
#[inline]
pub unsafe fn free(range: Range) -> Result<()> {
    if !range.is_empty() {
        // SAFETY: the caller's promise.
        unsafe { syscall!(__NR_munmap, range.start, range.len()) }?;
    }
    Ok(())
}

/// # Safety
/// The range must hold no Rust value.
#[inline]
pub unsafe fn change(range: Range, change: &PageChange) -> Result<()> {
    let advice = match *change {
        PageChange::Protect(protection) => {
            // SAFETY: the caller's promise.
            unsafe { syscall!(__NR_mprotect, range.start, range.len(), rights(protection)) }?;
            return Ok(());
        }
        PageChange::Discard => MADV_DONTNEED,
        PageChange::MayDiscard => MADV_FREE,
        PageChange::Punch => MADV_REMOVE,
        PageChange::Prefetch => MADV_WILLNEED,
        PageChange::LargePages(true) => MADV_HUGEPAGE,
        PageChange::LargePages(false) => MADV_NOHUGEPAGE,
    };
    // SAFETY: the caller's promise.
    match unsafe { syscall!(__NR_madvise, range.start, range.len(), advice) }.map_err(Error::from) {
        // A kernel without large pages doesn't know the hint.
        Err(Error::Invalid) if matches!(change, PageChange::LargePages(_)) => Ok(()),
        result => result.map(drop),
    }
}

pub fn residency(range: Range, pages: &mut [u8]) -> Result<()> {
    if pages.len() < range.len().div_ceil(PAGE_SIZE) {
        return Err(Error::BufferTooSmall);
    }
    // SAFETY: the kernel writes a byte for each page, and there is room for them.
    unsafe { syscall!(__NR_mincore, range.start, range.len(), pages.as_mut_ptr()) }?;
    Ok(())
}

/// Copies the readable pages of `range` to a store, which is a file in memory.
pub fn commit(store: Fd, offset: u64, range: Range) -> Result<()> {
    let end = offset.checked_add(range.len() as u64).ok_or(Error::Invalid)?;
    let mut done = 0;
    while done < range.len() {
        // SAFETY: the kernel only reads.
        done += match unsafe {
            syscall!(__NR_pwrite64, store, range.start + done, range.len() - done, offset + done as u64)
        } {
            Err(Errno(EFAULT)) => PAGE_SIZE,
            result => result?,
        };
    }
    if files::metadata_of(store)?.size < end {
        files::set_length(store, end)?;
    }
    Ok(())
}

/// Fills all of `buffer` from a file.
pub fn read_at(file: Fd, buffer: &mut [u8], offset: u64) -> Result<()> {
    // SAFETY: the kernel writes within `buffer`.
    let len = unsafe { syscall!(__NR_pread64, file, buffer.as_mut_ptr(), buffer.len(), offset) }?;
    if len == buffer.len() { Ok(()) } else { Err(Error::Io) }
}
