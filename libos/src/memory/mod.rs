//! The guest's address space. The libOS chooses every address, and keeps the only record of what is where.

mod advice;
pub mod checkpoint;
mod map;
mod pages;
mod regions;
mod remap;
mod split;
mod transfer;

pub use advice::Advice;
pub use map::{LARGEST_FIRST_STACK, Placement, Request};
pub use pages::Courier;
pub use regions::{Label, MappedFile, Origin, Region, Regions, Traits};
pub use remap::Destination;
pub use split::restore_after_split;
pub use transfer::restore;

use crate::errno::{Errno, Result};
use crate::file::File;
use crate::host;
use crate::rewrite::Patches;
use crate::sync::{Mutex, MutexGuard};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use pal_abi::launch::MountKind;
use pal_abi::{PAGE_SIZE, Range};

pub const fn page_floor(address: usize) -> usize {
    address & !(PAGE_SIZE - 1)
}

/// The pages that `len` bytes from the start of a page touch. `None` if they wrap round.
pub fn pages(start: usize, len: usize) -> Option<Range> {
    Some(Range { start, end: start.checked_add(len.checked_next_multiple_of(PAGE_SIZE)?)? })
}

/// Where `execve` put things.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Layout {
    pub code: Range,
    pub data: Range,
    /// From the first break to the present one, which need not be aligned.
    pub heap: Range,
    /// The first stack pointer.
    pub stack_start: usize,
    pub arguments: Range,
    pub environment: Range,
    /// Pairs of type and value, with the closing `AT_NULL`.
    pub auxiliary_vector: Vec<[u64; 2]>,
}

/// The address space of a picoprocess.
#[derive(Default)]
pub struct AddressSpace {
    space: Mutex<Space>,
    has_shared_memory: AtomicBool,
}

/// The address space, locked. The lock is held over the host's calls, so that record and host always agree.
#[derive(Default)]
pub struct Space {
    pub regions: Regions,
    pub layout: Layout,
    pub patches: Patches,
    /// What `mlockall` asked for future mappings.
    pub future_traits: Traits,
}

impl AddressSpace {
    pub fn lock(&self) -> MutexGuard<'_, Space> {
        self.space.lock()
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, Space>> {
        self.space.try_lock()
    }

    /// Maps for the guest, and gives the address.
    pub fn map(&self, request: Request<'_>) -> Result<usize> {
        if request.traits.contains(Traits::SHARED) {
            self.has_shared_memory.store(true, Relaxed);
        }
        self.lock().map(request)
    }

    /// Whether the program has ever mapped any.
    pub fn has_shared_memory(&self) -> bool {
        self.has_shared_memory.load(Relaxed)
    }

    /// Whether other processes may see the memory at `address`.
    pub fn is_shared(&self, address: usize) -> bool {
        self.has_shared_memory()
            && self.lock().regions.at(address).is_some_and(|region| region.traits.contains(Traits::SHARED))
    }

    /// Whether something outside the sandbox may have the page mapped too.
    pub fn is_shared_with_host(&self, address: usize) -> bool {
        let space = self.lock();
        let Some(Origin::File(file, _)) = space.regions.at(address).map(|region| &region.origin) else { return false };
        let is_hosts = |location: &crate::fs::Location| matches!(location.mount().kind, MountKind::Host { .. });
        file.location.as_ref().is_some_and(is_hosts)
    }

    /// At exit: what shared mappings hold must be free by the time that the parent hears of it.
    pub fn release_shared(&self) {
        if self.has_shared_memory() {
            let mut space = self.lock();
            let shared = space.regions.iter().filter(|region| region.traits.contains(Traits::SHARED));
            shared.map(|region| region.range).collect::<Vec<_>>().into_iter().for_each(|range| _ = space.unmap(range));
        }
    }

    /// Empties the space, for a new program whose mappings go in `arena`.
    pub fn reset(&self, arena: Range) -> Result<()> {
        let mut space = self.lock();
        if space.regions.total() > 0 {
            host::unmap(host::start().guest_range)?;
        }
        *space = Space { regions: Regions::new(arena), ..Space::default() };
        self.has_shared_memory.store(false, Relaxed);
        Ok(())
    }
}

impl Space {
    /// The open files that mappings keep of the file with this device and inode.
    pub fn files_held(&self, identity: (u64, u64)) -> Vec<Arc<File>> {
        let held = |region: &Region| match &region.origin {
            Origin::File(mapped, _) if mapped.location.as_ref()?.identity() == identity => mapped.open.clone(),
            _ => None,
        };
        self.regions.iter().filter_map(held).collect()
    }

    /// The regions in `range`, cut to it. `ENOMEM` if it has holes.
    pub fn covering(&self, range: Range) -> Result<Vec<Region>> {
        let parts = self.regions.parts(range);
        let covered: usize = parts.iter().map(|part| part.range.len()).sum();
        if covered == range.len() { Ok(parts) } else { Err(Errno::ENOMEM) }
    }
}
