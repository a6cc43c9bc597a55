//! What the value of a handle means: a [`Kind`] in the top byte, and the rest as the kind says.

use linux_common::sys::{self, Fd, Owned};
use pal_abi::{Error, Handle, Result};

const KIND_SHIFT: u32 = 56;
/// The bits below the kind.
pub const CONTENT: u64 = (1 << KIND_SHIFT) - 1;

/// The first four hold a descriptor in their low half.
#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A stream or a store. Whatever comes from another picoprocess has this kind.
    Stream = 1,
    /// A regular file, where `Capabilities::CURSORS` isn't declared.
    CursorlessFile,
    ReadinessSet,
    /// A pidfd, with the process's ID above it.
    Process,
    /// A stream's descriptor, with the interest above it.
    StreamEvent,
    ThisProcess,
    /// The index of a thread's slot.
    Thread,
    /// The index of a word of the PAL's, as for the next two.
    Mutex,
    SynchronizationEvent,
    NotificationEvent,
    /// The address of a word of the caller's, as for the next.
    Word,
    SharedWord,
}

/// The kind and the content of a handle.
#[inline(always)]
pub fn parts(handle: &Handle) -> Result<(Kind, u64)> {
    let kind = (handle.value() >> KIND_SHIFT) as u8;
    if !(Kind::Stream as u8..=Kind::SharedWord as u8).contains(&kind) {
        return Err(Error::BadHandle);
    }
    // SAFETY: the kinds are numbered without a gap.
    Ok((unsafe { core::mem::transmute::<u8, Kind>(kind) }, handle.value() & CONTENT))
}

#[inline(always)]
pub fn is(handle: &Handle, kind: Kind) -> bool {
    (handle.value() >> KIND_SHIFT) as u8 == kind as u8
}

/// The descriptor that a handle owns.
#[inline(always)]
pub fn fd(handle: &Handle) -> Result<Fd> {
    match parts(handle)? {
        (Kind::Stream | Kind::CursorlessFile | Kind::ReadinessSet | Kind::Process, content) => Ok(content as Fd),
        _ => Err(Error::BadHandle),
    }
}

/// A handle that calls `release` with its whole value when dropped.
#[inline(always)]
pub fn new(kind: Kind, content: u64, release: Option<extern "C" fn(u64)>) -> Handle {
    // SAFETY: the kind makes the value non-zero, and `release` is a safe function.
    unsafe { Handle::new((kind as u64) << KIND_SHIFT | content, release.map(|release| release as _)) }
}

/// A handle that owns `fd`, and remembers a number of up to 24 bits.
#[inline(always)]
pub fn owning(kind: Kind, fd: Owned, number: u32) -> Handle {
    extern "C" fn close(value: u64) {
        sys::close(value as Fd);
    }
    new(kind, u64::from(number) << 32 | fd.release() as u64, Some(close))
}

#[inline(always)]
pub fn stream(fd: Owned) -> Handle {
    owning(Kind::Stream, fd, 0)
}

pub fn this_process() -> Handle {
    new(Kind::ThisProcess, 0, None)
}
