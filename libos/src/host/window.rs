//! Shared memory that the libOS maps for itself, in the top of the heap's range.
#![allow(unsafe_code)]

use super::{has, pal, start};
use crate::errno::{Errno, Result};
use crate::sync::Mutex;
use crate::time::MILLISECOND;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU32;
use libos_protocol::ipc::{LOG_BYTES, Pages, Word};
use pal_abi::{
    Capabilities, Clock, Deadline, Error, EventState, Handle, MapFlags, Mapping, Protection, Range, Wait, WaitItem,
};

const SLOT: usize = LOG_BYTES.next_multiple_of(pal_abi::PAGE_SIZE);

/// The number of slots ever used, and those of them that are free again.
static SLOTS: Mutex<(usize, Vec<usize>)> = Mutex::new((0, Vec::new()));

/// The part of the heap's range that is kept for windows.
pub(super) fn window_range() -> Range {
    let heap = start().heap_range;
    let len = if has(Capabilities::SHARED_MEMORY) { heap.len() / 2 / SLOT * SLOT } else { 0 };
    Range { start: heap.end - len, end: heap.end }
}

/// The memory of one System V object.
pub struct Window(Range);

impl Window {
    /// `memory` must have [`LOG_BYTES`].
    pub fn map(memory: &Handle) -> Result<Self> {
        let mut slots = SLOTS.lock();
        let (used, free) = &mut *slots;
        let start = free.pop().unwrap_or_else(|| window_range().start + core::mem::replace(used, *used + 1) * SLOT);
        drop(slots);
        let window =
            Self(Some(Range::at(start, SLOT)).filter(|range| range.end <= window_range().end).ok_or(Errno::ENOMEM)?);
        let flags = MapFlags::SHARED | MapFlags::SPARSE;
        let mapping = Mapping { range: window.0, protection: Protection::READ | Protection::WRITE, flags };
        // SAFETY: the heap never grows into `window_range`, and no other window has this slot.
        unsafe { pal().stream_map(memory, 0, &mapping) }.map_err(|_| Errno::ENOMEM)?;
        Ok(window)
    }

    fn event(&self, index: usize) -> pal_abi::Result<Handle> {
        pal().synchronization_event_create(EventState::SharedWord(self.words()[index].as_ptr() as usize))
    }

    /// Sleeps while a word holds a value. It may return for no reason.
    pub fn wait(&self, word: Word, wait: Wait) -> pal_abi::Result<()> {
        let event = self.event(word.index)?;
        let mut items = [WaitItem { expected: word.expected, ..WaitItem::new(&event) }];
        match pal().objects_wait_any(items.as_mut_slice().into(), &wait) {
            Err(Error::WouldBlock) => Ok(()),
            outcome => outcome.map(drop),
        }
    }
}

impl Pages for Window {
    #[inline]
    fn words(&self) -> &[AtomicU32] {
        // SAFETY: the pages stay mapped as long as `self`. Any bits are valid atomics, whoever else writes them.
        unsafe { core::slice::from_raw_parts(self.0.start as *const AtomicU32, LOG_BYTES / size_of::<AtomicU32>()) }
    }

    fn wake(&self, index: usize) {
        let _ = self.event(index).and_then(|event| pal().event_set(&event, u32::MAX));
    }

    fn nap(&self, word: Word) {
        let deadline = Deadline::monotonic(super::now(Clock::Monotonic) + 10 * MILLISECOND);
        let _ = self.wait(word, Wait { deadline, interruptible: false });
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // SAFETY: the slot is this window's, and what `words` lent can't outlive it.
        let _ = unsafe { pal().virt_mem_free(self.0) };
        SLOTS.lock().1.push(self.0.start);
    }
}
