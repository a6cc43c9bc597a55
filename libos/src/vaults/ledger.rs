//! What the picoprocesses that use a vault share: one private file, and a lock.
//!
//! ```text
//! the head, and a count of mirrors | the mirrors' table | claims | each mirror, a terabyte apart
//! ```
//!
//! In an enclave a private file is out of the host's reach, so the host can't show two processes different states.

use super::disk::{read_at, write_at};
use crate::host::{self, bare};
use crate::time::MILLISECOND;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::*;
use vault::Head;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

pub const MAX_MIRRORS: usize = 512;
pub const MIRROR_SPAN: u64 = 1 << 40;
/// The ledger is never this long.
pub const PAST_THE_END: u64 = (MAX_MIRRORS as u64 + 1) * MIRROR_SPAN;

const TABLE: u64 = 4096;
const CLAIMS: u64 = TABLE + (MAX_MIRRORS * size_of::<Mirror>()) as u64;
/// Inodes that share a counter only wait for each other to be closed.
const COUNTERS: u64 = 1 << 16;

/// A place for a file that is mapped shared.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct Mirror {
    /// 0 if the place is free.
    pub inode: u64,
    /// Non-zero if a mapping may have changed it.
    pub may_differ: u64,
}

#[repr(C, packed)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Front {
    head: Head,
    mirrors: u32,
}

#[derive(Clone)]
pub struct Ledger {
    index: usize,
    file: Arc<Handle>,
}

/// While it lives, no other picoprocess has its turn. It is given up by a death too.
pub enum Exclusion<'a> {
    Lock(&'a Handle),
    /// A name that only one can have.
    Name(#[expect(dead_code, reason = "it is only held")] Handle),
}

fn whole(kind: LockKind) -> Lock {
    Lock { owner: LockOwner::Process, kind, extent: Extent::default() }
}

impl Drop for Exclusion<'_> {
    fn drop(&mut self) {
        if let Self::Lock(file) = self {
            let _ = bare().stream_attr_set_by_handle(file, &Change::Lock(whole(LockKind::Unlocked)));
        }
    }
}

impl Ledger {
    pub fn of(index: usize, file: Arc<Handle>) -> Self {
        Self { index, file }
    }

    pub fn file(&self) -> &Arc<Handle> {
        &self.file
    }

    /// No signal ends the wait: a turn is one operation.
    pub fn exclude(&self) -> Result<Exclusion<'_>> {
        if !host::has(Capabilities::LOCKS) {
            return self.take_name().map(Exclusion::Name);
        }
        let lock = whole(LockKind::Exclusive);
        loop {
            let waited = bare().stream_attr_set_by_handle(&self.file, &Change::LockWaiting(lock));
            match waited.or_else(|_| bare().stream_attr_set_by_handle(&self.file, &Change::Lock(lock))) {
                Ok(_) => return Ok(Exclusion::Lock(&self.file)),
                Err(Error::WouldBlock) => host::pause(),
                Err(error) => return Err(error),
            }
        }
    }

    fn take_name(&self) -> Result<Handle> {
        let name = format!("vault/{}", self.index);
        let name = PipeName { name: name.as_bytes().into(), kind: PipeKind::Bytes };
        loop {
            match bare().stream_open(&Uri::PipeServer(name)) {
                Err(Error::Exists) => {}
                outcome => return outcome.map(|opened| opened.stream),
            }
            // A connection that is never taken hangs up when the name is given back.
            if let Ok(Opened { stream, .. }) = bare().stream_open(&Uri::Pipe(name)) {
                let hang_up = bare().stream_get_event(&stream, Readiness::READ)?;
                let deadline = Deadline::monotonic(host::now(Clock::Monotonic) + 20 * MILLISECOND);
                let wait = Wait { deadline, interruptible: false };
                let _ = bare().objects_wait_any([WaitItem::new(&hang_up)].as_mut_slice().into(), &wait);
            }
        }
    }

    fn read<T: FromBytes + IntoBytes>(&self, offset: u64) -> Result<T> {
        let mut value = T::new_zeroed();
        read_at(&self.file, offset, value.as_mut_bytes()).map(|_| value)
    }

    /// Without the lock, it may be torn.
    pub fn head(&self) -> Result<Head> {
        self.read(0)
    }

    pub fn head_and_mirrors(&self) -> Result<(Head, Vec<Mirror>)> {
        let Front { head, mirrors } = self.read(0)?;
        let mut mirrors = alloc::vec![Mirror::new_zeroed(); MAX_MIRRORS.min(mirrors as usize)];
        if !mirrors.is_empty() {
            read_at(&self.file, TABLE, mirrors.as_mut_bytes())?;
        }
        Ok((head, mirrors))
    }

    pub fn set_head(&self, head: &Head) -> Result<()> {
        write_at(&self.file, 0, head.as_bytes())
    }

    pub fn set_mirrors(&self, mirrors: &[Mirror]) -> Result<()> {
        let count = mirrors.iter().rposition(|mirror| mirror.inode != 0).map_or(0, |last| last as u32 + 1);
        write_at(&self.file, TABLE, mirrors.as_bytes())?;
        write_at(&self.file, size_of::<Head>() as u64, count.as_bytes())
    }

    /// Changes the number of claims on a file, and gives it. One that a killed picoprocess had stays until the end.
    pub fn claim(&self, inode: u64, more: i32) -> Result<u32> {
        let offset = CLAIMS + inode % COUNTERS * size_of::<u32>() as u64;
        let count = self.read::<u32>(offset)?.saturating_add_signed(more);
        if more != 0 {
            write_at(&self.file, offset, count.as_bytes())?;
        }
        Ok(count)
    }
}
