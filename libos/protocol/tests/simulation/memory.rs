//! The simulated host's shared memory. A platform is plain functions, so its state is the thread's.

use crate::host::Handle;
use libos_protocol::Errno;
use libos_protocol::ipc::{LOG_BYTES, Pages, Platform, Word};
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use zerocopy::FromZeros;

thread_local! {
    static MEMORIES: RefCell<Vec<Arc<Box<[AtomicU32]>>>> = RefCell::default();
    /// The memories and words on which sleepers have been woken.
    pub static WAKES: RefCell<Vec<(usize, usize)>> = RefCell::default();
}

pub struct Mapping {
    pub number: usize,
    words: Arc<Box<[AtomicU32]>>,
}

impl Mapping {
    pub fn of(memory: &Handle) -> Self {
        let Handle::Memory(number) = *memory else { panic!("{memory:?} isn't memory") };
        Self { number, words: MEMORIES.with_borrow(|all| all[number].clone()) }
    }
}

impl Pages for Mapping {
    fn words(&self) -> &[AtomicU32] {
        &self.words
    }

    fn wake(&self, index: usize) {
        WAKES.with_borrow_mut(|wakes| wakes.push((self.number, index)));
    }

    fn nap(&self, _word: Word) {}
}

pub fn reset() {
    MEMORIES.take();
    WAKES.take();
}

pub fn platform(has_shared_memory: bool) -> Platform<Handle> {
    let create = |_| {
        MEMORIES.with_borrow_mut(|all| {
            all.push(Arc::new(<[AtomicU32]>::new_box_zeroed_with_elems(LOG_BYTES / 4).unwrap()));
            Ok(Handle::Memory(all.len() - 1))
        })
    };
    Platform {
        now: || 1,
        create_memory: if has_shared_memory { create } else { |_| Err(Errno::ENOSYS) },
        map: |memory| Ok(Box::new(Mapping::of(memory))),
    }
}
