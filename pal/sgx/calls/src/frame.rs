//! The host's memory through which one thread makes its calls.

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicU32;

/// The longest encoded request. The value of an extended attribute fits.
pub const MAX_REQUEST: usize = 80 << 10;
/// The longest encoded reply.
pub const MAX_REPLY: usize = 256;
/// The most bytes that go with a request or a reply.
pub const MAX_DATA: usize = 1 << 20;

/// Starts as zeros. To the enclave, all of it may change at any moment.
#[repr(C, align(64))]
pub struct Frame {
    /// A [`Stage`].
    pub stage: AtomicU32,
    /// A [`Number`](crate::Number).
    pub call: AtomicU32,
    pub request_len: AtomicU32,
    /// Non-zero if the thread wants attention already, so that an interruptible call mustn't wait.
    pub wants_attention: AtomicU32,
    pub reply: UnsafeCell<[u8; MAX_REPLY]>,
    pub request: UnsafeCell<[u8; MAX_REQUEST]>,
    /// The bytes that go with a request, and then those that come with its reply. Each implies their length.
    pub data: UnsafeCell<[u8; MAX_DATA]>,
}

// SAFETY: the arrays can only be reached by raw pointers, whose users take turns by `stage`.
unsafe impl Sync for Frame {}

/// How far an exitless call is. A host that lies about this only makes the enclave check a reply too early.
#[repr(u32)]
#[derive(Clone, Copy)]
pub enum Stage {
    /// No worker is involved. A thread that leaves the enclave now wants its call served.
    Idle,
    /// A worker may take the call, until the enclave takes it back.
    Offered,
    /// A worker has it. A thread that leaves the enclave now wants to wait for that worker.
    Taken,
    /// The reply is there.
    Served,
}
