//! The limits of a sandbox. Unless it says otherwise, each has Linux's name and default.

/// Semaphores in a set.
pub const SEMMSL: u32 = 32_000;
/// Semaphores in all sets. Linux allows 1,024,000,000.
pub const SEMMNS: u32 = 1 << 22;
/// Operations in one semop.
pub const SEMOPM: u32 = 500;
/// A semaphore's value.
pub const SEMVMX: u16 = 32_767;
/// Semaphore sets.
pub const SEMMNI: u32 = 32_000;

/// Bytes in a message.
pub const MSGMAX: u32 = 8192;
/// Bytes in a queue, unless `CAP_SYS_RESOURCE` raises its capacity.
pub const MSGMNB: u32 = 16_384;
/// Queues.
pub const MSGMNI: u32 = 32_000;

/// Bytes in a segment, and pages in all of them.
pub const SHMMAX: u64 = u64::MAX - (1 << 24);
/// Segments.
pub const SHMMNI: u32 = 4096;

/// POSIX queues, without `CAP_SYS_RESOURCE`.
pub const MQ_QUEUES_MAX: u32 = 256;
/// The default and, without `CAP_SYS_RESOURCE`, the highest `mq_maxmsg`.
pub const MQ_MSG_MAX: u32 = 10;
/// The same for `mq_msgsize`.
pub const MQ_MSGSIZE_MAX: u32 = 8192;
/// The highest `mq_maxmsg`.
pub const HARD_MSGMAX: u32 = 65_536;
/// The highest `mq_msgsize`.
pub const HARD_MSGSIZEMAX: u32 = 16 << 20;

/// Ours: a System V queue is full at this many bytes, counting 16 more for each message, whatever its capacity.
pub const QUEUE_FOOTPRINT: u64 = 2 << 20;
/// Ours: the sets and queues that are in shared memory, each of which takes a handle. The leader serves the rest.
pub const SHARED_OBJECTS: usize = 512;
/// Ours: the locked ranges of all files.
pub const LOCKS: usize = 1 << 20;
