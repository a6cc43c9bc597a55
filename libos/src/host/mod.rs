//! The libOS's only way to the host: the PAL's table and its start record.
//!
//! The calls that are safe are made straight on [`pal`]. The others have a safe form in [`raw`].

mod calls;
#[cfg(freestanding)]
mod image;
pub mod launcher;
mod raw;
mod window;

pub use calls::pal;
pub use raw::*;
pub use window::Window;

use crate::errno::{Errno, Result};
use crate::time::MILLISECOND;
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use once_cell::race::OnceBox;
use pal_abi::launch::Config;
use pal_abi::{Capabilities, Change, Clock, Deadline, Handle, Holding, Query, Transfer, Uri, Wait, WaitItem};

/// What the launcher asked for. It is the same in every picoprocess.
pub fn config() -> &'static Config {
    static CONFIG: OnceBox<Config> = OnceBox::new();
    CONFIG.get_or_init(|| Box::new(postcard::from_bytes(&start().config).expect("the launcher's config is malformed")))
}

/// The number of [`Together`]s.
static TOGETHER: AtomicUsize = AtomicUsize::new(0);

/// While there is one, the heap prefers a few pages that it keeps for what every `fork` writes. Each page that a
/// parent or its copy writes costs a fault and a copy.
pub struct Together(());

pub fn keep_together() -> Together {
    TOGETHER.fetch_add(1, Relaxed);
    Together(())
}

impl Drop for Together {
    fn drop(&mut self) {
        TOGETHER.fetch_sub(1, Relaxed);
    }
}

pub fn has(capability: Capabilities) -> bool {
    start().capabilities.contains(capability)
}

/// Reads a clock, in nanoseconds.
pub fn now(clock: Clock) -> u64 {
    pal().system_time_query(clock).expect("the host has no clock")
}

pub fn random_bytes(buffer: &mut [u8]) {
    pal().random_bits_read(buffer.into()).expect("the host has no randomness");
}

/// Opens a stream that has no peer.
pub fn open(uri: &Uri<'_>) -> Result<Handle> {
    Ok(pal().stream_open(uri)?.stream)
}

pub fn query(object: &Handle, query: Query<'_>) -> Result<u64> {
    Ok(pal().stream_attr_query_by_handle(object, query)?)
}

pub fn change(object: &Handle, change: &Change<'_>) -> Result<u64> {
    Ok(pal().stream_attr_set_by_handle(object, change)?)
}

/// Reads a file, and gives fewer bytes than asked only at its end.
pub fn read_at(file: &Handle, offset: u64, buffer: &mut [u8]) -> Result<usize> {
    Ok(pal().stream_read(file, &Transfer::at(offset), [buffer.into()][..].into())?)
}

/// All that [`Query::Holdings`] gives.
pub fn holdings(stream: &Handle) -> Result<Vec<Holding>> {
    let (mut all, mut buffer) = (Vec::new(), alloc::vec![0; Holding::MAX_ENCODED]);
    loop {
        let len = query(stream, Query::Holdings(all.len() as u32, buffer.as_mut_slice().into()))? as usize;
        let some: Vec<Holding> =
            buffer.get(..len).and_then(|bytes| postcard::from_bytes(bytes).ok()).ok_or(Errno::EIO)?;
        all.extend(&some);
        if some.len() < Holding::AT_ONCE {
            return Ok(all);
        }
    }
}

/// Sleeps for a millisecond, whatever happens.
pub fn pause() {
    if let Ok(never_set) = pal().notification_event_create() {
        let wait = Wait { deadline: Deadline::monotonic(now(Clock::Monotonic) + MILLISECOND), interruptible: false };
        let _ = pal().objects_wait_any([WaitItem::new(&never_set)].as_mut_slice().into(), &wait);
    }
}
