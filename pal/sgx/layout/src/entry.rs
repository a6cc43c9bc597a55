//! How the untrusted half enters the enclave, and why the enclave leaves.
//!
//! The enclave's own state decides what an EENTER does, and the host's registers are only arguments to that:
//!
//! | state of the TCS | what happens | arguments |
//! | --- | --- | --- |
//! | a thread was asked for | it starts | RSI: its [`Hosting`]; RDX: for the first, the [`Parcel`] |
//! | out for a call | the call returns | |
//! | stopped by an asynchronous exit | the first stage of an exception | RDI: an [`Event`] |
//! | any other | it leaves with [`Exit::Refused`] | |
//!
//! At EEXIT, RDI holds an [`Exit`], and RSP and RBP what they held at EENTER. All other state is cleared.

use core::sync::atomic::AtomicU32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What the host says has stopped a thread. Only the SSA is believed about a fault.
#[repr(u64)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Interrupt,
    Fault,
}

/// Why the enclave has left.
#[repr(u64)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Serve the call in the thread's first frame, and enter again.
    Call,
    /// The same for the second frame, which is for calls that an exception needs.
    NestedCall,
    /// The first stage is done: go on with ERESUME.
    Resume,
    /// The thread has ended.
    Ended,
    /// The entry made no sense, and changed nothing.
    Refused,
    /// The fault is in code that can't take one, or the SSA knows of none. Nothing was changed.
    Unhandled,
}

impl Exit {
    pub fn decode(rdi: u64) -> Option<Self> {
        let all = [Self::Call, Self::NestedCall, Self::Resume, Self::Ended, Self::Refused, Self::Unhandled];
        all.into_iter().find(|exit| *exit as u64 == rdi)
    }
}

/// The host's memory for one thread.
#[repr(C)]
#[derive(Default)]
pub struct Hosting {
    /// The host sets [`pal_abi::INTERRUPT`] at each signal, and [`pal_abi::DOORBELL`] if that rang. The enclave takes
    /// them after every entry, so a signal that comes just before one isn't lost. A thread that ends puts back a
    /// ring that it hasn't answered.
    pub news: AtomicU32,
    /// The addresses of the two frames for calls.
    pub frames: [usize; 2],
}

/// What the host says at the first entry.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct Parcel {
    /// The address and the length of what it would add to the manifest.
    pub offer: [usize; 2],
    /// The address and the number of its [`Leaf`](crate::cpuid::Leaf) records.
    pub cpuid: [usize; 2],
    /// As in [`pal_abi::Start`], like the next two.
    pub host_user: u32,
    pub host_group: u32,
    pub cpu_count: u64,
}

#[cfg(test)]
mod tests {
    use super::*;
    use core::mem::offset_of;

    /// Enclaves that were signed long ago are entered in this way.
    #[test]
    fn version_1_keeps_its_records() {
        let parcel = [offset_of!(Parcel, cpuid), offset_of!(Parcel, host_user), offset_of!(Parcel, cpu_count)];
        assert_eq!((crate::VERSION, parcel, size_of::<Parcel>()), (1, [16, 32, 40], 48));
        assert_eq!((offset_of!(Hosting, frames), size_of::<Hosting>()), (8, 24));
        assert_eq!((Event::Fault as u64, Exit::Unhandled as u64), (1, 5));
    }
}
