//! Arrays whose length the caller decides, without a heap.

use core::mem::MaybeUninit;
use linux_common::{sys, syscall};
use linux_raw_sys::general::{MAP_ANONYMOUS, MAP_PRIVATE, PROT_READ, PROT_WRITE};

const ON_STACK: usize = 256;

/// Collects up to `capacity` items for `work`: on the stack if they are few, and else in a passing mapping.
pub fn with<T: Copy, R>(
    capacity: usize,
    items: impl Iterator<Item = T>,
    work: impl FnOnce(&mut [T]) -> R,
) -> sys::Result<R> {
    let mut few = [MaybeUninit::<T>::uninit(); ON_STACK];
    let size = capacity.saturating_mul(size_of::<T>());
    let start = if capacity <= ON_STACK {
        few.as_mut_ptr().cast::<T>()
    } else {
        // SAFETY: the kernel chooses free addresses, just below the PAL and so above its floor.
        unsafe { syscall!(__NR_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1i32)? as *mut T }
    };
    // SAFETY: there is room for `capacity` items, the slice covers those written, and it is gone before the mapping.
    unsafe {
        let count = items.take(capacity).enumerate().map(|(index, item)| start.add(index).write(item)).count();
        let result = work(core::slice::from_raw_parts_mut(start, count));
        if capacity > ON_STACK {
            syscall!(__NR_munmap, start, size)?;
        }
        Ok(result)
    }
}
