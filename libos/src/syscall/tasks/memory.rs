//! Mapping and protecting memory.

use super::locking::lock_limit;
use crate::errno::{Errno, Result, ensure};
use crate::file::Fd;
use crate::guest::{GuestPtr, OutBytes};
use crate::host;
use crate::memory::{Advice, Destination, Label, Origin, Placement, Request, Traits, pages};
use crate::syscall::{Address, Flags, linux_flags};
use crate::task::Task;
use linux_raw_sys::general::*;
use pal_abi::{Flush, PAGE_SIZE, PageChange, Protection, Query, Range};

linux_flags! {
    pub struct Rights: u32 { PROT_READ, PROT_WRITE, PROT_EXEC, PROT_SEM, PROT_GROWSDOWN }
    pub struct MapFlags: u32 {
        MAP_SHARED, MAP_PRIVATE, MAP_FIXED, MAP_ANONYMOUS, MAP_32BIT, MAP_GROWSDOWN, MAP_DENYWRITE, MAP_EXECUTABLE,
        MAP_LOCKED, MAP_NORESERVE, MAP_POPULATE, MAP_NONBLOCK, MAP_STACK, MAP_HUGETLB, MAP_FIXED_NOREPLACE,
    }
    pub struct RemapFlags: u32 { MREMAP_MAYMOVE, MREMAP_FIXED, MREMAP_DONTUNMAP }
    pub struct SyncFlags: u32 { MS_ASYNC, MS_INVALIDATE, MS_SYNC }
}

impl From<Rights> for Protection {
    fn from(rights: Rights) -> Self {
        Self::from_bits_truncate(rights.bits())
    }
}

/// The pages from `start`, which must be aligned. `overflow` is the error if they wrap round.
pub fn aligned(Address(start): Address, len: usize, overflow: Errno) -> Result<Range> {
    ensure!(start.is_multiple_of(PAGE_SIZE), EINVAL);
    pages(start, len).ok_or(overflow)
}

pub fn brk(task: &Task, Address(end): Address) -> Result<usize> {
    let mut space = task.memory.lock();
    let _ = space.set_break(&task.process.limits, end);
    Ok(space.layout.heap.end)
}

pub fn mmap(
    task: &Task,
    start: Address,
    len: usize,
    rights: Rights,
    flags: MapFlags,
    fd: Fd,
    offset: u64,
) -> Result<usize> {
    use MapFlags as F;
    ensure!(offset.is_multiple_of(PAGE_SIZE as u64), EINVAL);
    let file = (!flags.contains(F::MAP_ANONYMOUS)).then(|| task.files.get(fd)).transpose()?;
    ensure!(len > 0, EINVAL);
    let len = len.checked_next_multiple_of(PAGE_SIZE).ok_or(Errno::ENOMEM)?;
    let is_shared = match flags.bits() & MAP_TYPE {
        MAP_PRIVATE => false,
        MAP_SHARED => true,
        MAP_SHARED_VALIDATE if file.is_some() => flags.known().map(|_| true).map_err(|_| Errno::EOPNOTSUPP)?,
        _ => return Err(Errno::EINVAL),
    };
    // There is no pool of huge pages.
    if flags.contains(F::MAP_HUGETLB) {
        return Err(if file.is_some() { Errno::EINVAL } else { Errno::ENOMEM });
    }
    ensure!(!flags.contains(F::MAP_GROWSDOWN) || !is_shared && file.is_none(), EINVAL);
    let placement = match flags {
        _ if flags.contains(F::MAP_FIXED_NOREPLACE) => Placement::Exactly(aligned(start, len, Errno::ENOMEM)?.start),
        _ if flags.contains(F::MAP_FIXED) => Placement::Replacing(aligned(start, len, Errno::ENOMEM)?.start),
        _ if flags.contains(F::MAP_32BIT) => Placement::Low(start.0),
        _ => Placement::Near(start.0),
    };
    let mut request = Request::zeros(placement, len, rights.into(), Label::None);
    request.populate = flags & (F::MAP_POPULATE | F::MAP_NONBLOCK) == F::MAP_POPULATE;
    request.traits.set(Traits::SHARED, is_shared);
    request.traits.set(Traits::SPARSE, flags.contains(F::MAP_NORESERVE));
    request.traits.set(Traits::GROWS_DOWN, flags.contains(F::MAP_GROWSDOWN));
    request.traits.set(Traits::LOCKED, flags.contains(F::MAP_LOCKED));
    if let Some(file) = &file {
        ensure!(offset.checked_add(len as u64).is_some_and(|end| end <= i64::MAX as u64), EOVERFLOW);
        let is_read_only = is_shared && !file.flags().can_write();
        ensure!(file.flags().can_read() && !(is_read_only && rights.contains(Rights::PROT_WRITE)), EACCES);
        ensure!(!rights.contains(Rights::PROT_EXEC) || crate::fs::may_run(file), EPERM);
        request.traits.set(Traits::READ_ONLY, is_read_only);
        request = request.of_file(task, file, offset)?;
    }
    let space = task.memory.lock();
    if (request.traits | space.future_traits).contains(Traits::LOCKED) {
        ensure!(space.locked().saturating_add(len) as u64 <= lock_limit(task)?, EAGAIN);
    }
    let replaced = match placement {
        Placement::Replacing(start) => {
            space.regions.parts(Range::at(start, len)).iter().map(|part| part.range.len()).sum()
        }
        _ => 0,
    };
    space.admit(&task.process.limits, len - replaced, !is_shared && rights.contains(Rights::PROT_WRITE))?;
    drop(space);
    task.memory.map(request)
}

pub fn munmap(task: &Task, start: Address, len: usize) -> Result<()> {
    let range = aligned(start, len, Errno::EINVAL)?;
    ensure!(len > 0 && range.end < 1 << 47, EINVAL);
    task.memory.lock().unmap(range)
}

pub fn mprotect(task: &Task, start: Address, len: usize, rights: Rights) -> Result<()> {
    let mut range = aligned(start, len, Errno::ENOMEM)?;
    if len == 0 {
        return Ok(());
    }
    let mut space = task.memory.lock();
    if rights.known()?.contains(Rights::PROT_GROWSDOWN) {
        let stack = space.regions.at(range.start).ok_or(Errno::ENOMEM)?;
        ensure!(stack.traits.contains(Traits::GROWS_DOWN), EINVAL);
        range.start = stack.range.start;
    }
    space.protect(range, rights.into())
}

pub fn pkey_mprotect(task: &Task, start: Address, len: usize, rights: Rights, key: i32) -> Result<()> {
    ensure!(matches!(key, -1 | 0), EINVAL);
    mprotect(task, start, len, rights)
}

pub fn mremap(
    task: &Task,
    start: Address,
    old_len: usize,
    len: usize,
    flags: RemapFlags,
    to: Address,
) -> Result<usize> {
    use RemapFlags as F;
    let old = aligned(start, old_len, Errno::EINVAL)?;
    let len = len.checked_next_multiple_of(PAGE_SIZE).filter(|len| *len > 0).ok_or(Errno::EINVAL)?;
    let keeps_old = flags.known()?.contains(F::MREMAP_DONTUNMAP);
    ensure!(flags.is_empty() || flags.contains(F::MREMAP_MAYMOVE), EINVAL);
    ensure!(!keeps_old || len == old.len(), EINVAL);
    let destination = match flags {
        _ if flags.contains(F::MREMAP_FIXED) => {
            ensure!(!aligned(to, len, Errno::EINVAL)?.overlaps(old), EINVAL);
            Destination::Elsewhere(Placement::Replacing(to.0))
        }
        _ if keeps_old => Destination::Elsewhere(Placement::Near(to.0)),
        _ if flags.contains(F::MREMAP_MAYMOVE) => Destination::Anywhere,
        _ => Destination::InPlace,
    };
    let mut space = task.memory.lock();
    let is_data = space.regions.at(old.start).ok_or(Errno::EFAULT)?.is_data();
    space.admit(&task.process.limits, if keeps_old { len } else { len.saturating_sub(old.len()) }, is_data)?;
    space.remap(old, len, destination, keeps_old)
}

pub fn madvise(task: &Task, start: Address, len: usize, advice: u32) -> Result<()> {
    let advice = match advice {
        MADV_NORMAL | MADV_RANDOM | MADV_SEQUENTIAL | MADV_COLD | MADV_PAGEOUT => Advice::Hint,
        // Nothing is merged, and no core is ever dumped.
        MADV_MERGEABLE | MADV_UNMERGEABLE | MADV_DONTDUMP | MADV_DODUMP => Advice::Hint,
        MADV_WILLNEED => Advice::Change(PageChange::Prefetch),
        MADV_DONTNEED => Advice::Change(PageChange::Discard),
        MADV_FREE => Advice::Change(PageChange::MayDiscard),
        MADV_REMOVE => Advice::Change(PageChange::Punch),
        MADV_HUGEPAGE | MADV_NOHUGEPAGE => Advice::Change(PageChange::LargePages(advice == MADV_HUGEPAGE)),
        MADV_DONTFORK => Advice::Set(Traits::SKIP_ON_FORK),
        MADV_DOFORK => Advice::Clear(Traits::SKIP_ON_FORK),
        MADV_WIPEONFORK => Advice::Set(Traits::WIPE_ON_FORK),
        MADV_KEEPONFORK => Advice::Clear(Traits::WIPE_ON_FORK),
        MADV_POPULATE_READ => Advice::Populate(Protection::READ),
        MADV_POPULATE_WRITE => Advice::Populate(Protection::WRITE),
        _ => return Err(Errno::EINVAL),
    };
    task.memory.lock().advise(aligned(start, len, Errno::EINVAL)?, advice)
}

/// Shared mappings are coherent with their files, so only `MS_SYNC` has anything to do.
pub fn msync(task: &Task, start: Address, len: usize, flags: SyncFlags) -> Result<()> {
    ensure!(!flags.known()?.contains(SyncFlags::MS_ASYNC | SyncFlags::MS_SYNC), EINVAL);
    let parts = task.memory.lock().covering(aligned(start, len, Errno::ENOMEM)?)?;
    for part in parts {
        ensure!(!(flags.contains(SyncFlags::MS_INVALIDATE) && part.traits.contains(Traits::LOCKED)), EBUSY);
        let must_flush =
            flags.contains(SyncFlags::MS_SYNC) && part.traits & (Traits::SHARED | Traits::READ_ONLY) == Traits::SHARED;
        if let (true, Origin::File(mapped, _)) = (must_flush, &part.origin) {
            // What can't be flushed has no storage.
            match mapped.open.as_ref().map(|file| file.ops().flush(Flush::Data)) {
                Some(Err(error)) if error != Errno::EINVAL => return Err(error),
                _ => {}
            }
        }
    }
    Ok(())
}

pub fn mincore(task: &Task, start: Address, len: usize, out: GuestPtr<u8>) -> Result<()> {
    const BATCH: usize = 4096;
    let range = aligned(start, len, Errno::ENOMEM)?;
    let space = task.memory.lock();
    space.covering(range)?;
    for (index, first) in (range.start..range.end).step_by(BATCH * PAGE_SIZE).enumerate() {
        let batch = range.intersection(Range::at(first, BATCH * PAGE_SIZE));
        let present = &mut [0; BATCH][..batch.len() / PAGE_SIZE];
        host::query(&host::start().process, Query::Residency(batch, (&mut *present).into()))?;
        OutBytes(out.at(index * BATCH).address()).write(present)?;
    }
    Ok(())
}

/// An interrupt is a full barrier for a thread, and makes it fetch its instructions anew.
pub fn membarrier(task: &Task, command: u32, flags: u32) -> Result<u32> {
    const EXPEDITED: u32 = membarrier_cmd::MEMBARRIER_CMD_PRIVATE_EXPEDITED as u32;
    const SYNC_CORE: u32 = membarrier_cmd::MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE as u32;
    const BARRIERS: u32 = EXPEDITED | SYNC_CORE;
    ensure!(flags == 0, EINVAL);
    match command {
        0 => return Ok(BARRIERS | BARRIERS << 1),
        EXPEDITED | SYNC_CORE => {
            ensure!(task.process.settings.lock().barriers & command != 0, EPERM);
            task.await_barriers()?;
        }
        // Each barrier is registered for by the next bit.
        _ if [EXPEDITED << 1, SYNC_CORE << 1].contains(&command) => {
            task.process.settings.lock().barriers |= command >> 1
        }
        _ => return Err(Errno::EINVAL),
    }
    Ok(0)
}
