//! Host system calls without a C library.

use core::arch::asm;
use linux_raw_sys::errno::*;
use pal_abi::Error;

#[doc(hidden)]
pub use linux_raw_sys::general as numbers;

/// A descriptor that something else keeps open.
pub type Fd = i32;

/// What a host call gives.
pub type Result<T> = core::result::Result<T, Errno>;

/// Why a host call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub u32);

/// No kernel gives this number: the PAL turned a call back before it began.
pub const PREEMPTED: u32 = 4095;

/// Makes a host call, again if a signal interrupts it: `syscall!(__NR_fsync, fd)`.
#[macro_export]
macro_rules! syscall {
    ($number:ident $(, $argument:expr)* $(,)?) => {
        $crate::sys::call($crate::sys::numbers::$number, $crate::arguments![$($argument),*])
    };
}

/// The six words of a host call. Those that aren't given are zero, as the filter expects.
#[macro_export]
macro_rules! arguments {
    ($($argument:expr),* $(,)?) => { $crate::sys::padded([$($argument as usize),*]) };
}

#[doc(hidden)]
#[inline(always)]
pub fn padded<const N: usize>(given: [usize; N]) -> [usize; 6] {
    core::array::from_fn(|index| if index < N { given[index] } else { 0 })
}

/// Splits what the kernel left in `rax`.
#[inline(always)]
pub fn decode(value: usize) -> Result<usize> {
    if value > -4096isize as usize { Err(Errno(value.wrapping_neg() as u32)) } else { Ok(value) }
}

/// Makes a host call once.
///
/// # Safety
/// What the call does with these arguments must break no Rust value.
#[inline(always)]
pub unsafe fn call_once(number: u32, arguments: [usize; 6]) -> Result<usize> {
    let value;
    // SAFETY: the kernel changes these three registers alone, and the caller vouches for the rest.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number as usize => value,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    decode(value)
}

/// Makes a host call until no signal interrupts it.
///
/// # Safety
/// As for [`call_once`].
#[inline(always)]
pub unsafe fn call(number: u32, arguments: [usize; 6]) -> Result<usize> {
    loop {
        // SAFETY: the caller's promise.
        match unsafe { call_once(number, arguments) } {
            Err(Errno(EINTR)) => {}
            result => return result,
        }
    }
}

/// Closes a descriptor that the caller owns.
#[inline]
pub fn close(fd: Fd) {
    // SAFETY: no memory is involved. The descriptor is gone whatever the result, so there is no second try.
    let _ = unsafe { call_once(numbers::__NR_close, arguments![fd]) };
}

/// A descriptor that is closed when dropped.
#[derive(Debug)]
pub struct Owned(pub Fd);

impl Owned {
    /// Leaves closing it to the caller.
    pub fn release(self) -> Fd {
        core::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        close(self.0);
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        match errno.0 {
            ENOSYS | EOPNOTSUPP => Self::Unsupported,
            EINVAL => Self::Invalid,
            EBADF | ENOTSOCK => Self::BadHandle,
            EFAULT => Self::BadAddress,
            PREEMPTED => Self::Preempted,
            EINTR => Self::Interrupted,
            ETIMEDOUT => Self::TimedOut,
            EAGAIN => Self::WouldBlock,
            EDEADLK => Self::Deadlock,
            EACCES => Self::Denied,
            EPERM => Self::NotPermitted,
            EROFS => Self::ReadOnly,
            ENOENT => Self::NotFound,
            EEXIST => Self::Exists,
            ENOTDIR => Self::NotDirectory,
            EISDIR => Self::IsDirectory,
            ENOTEMPTY => Self::NotEmpty,
            ELOOP => Self::Symlink,
            ENAMETOOLONG => Self::NameTooLong,
            EXDEV => Self::CrossMount,
            EMLINK => Self::TooManyLinks,
            EBUSY => Self::Busy,
            ETXTBSY => Self::ProgramBusy,
            ESPIPE => Self::NotSeekable,
            ENOTTY => Self::NotTerminal,
            ENODEV => Self::NotMappable,
            ENXIO => Self::NothingThere,
            ENODATA => Self::NoAttribute,
            ERANGE => Self::BufferTooSmall,
            E2BIG | EMSGSIZE => Self::TooLarge,
            EFBIG => Self::FileTooLarge,
            EOVERFLOW => Self::Overflow,
            ENOSPC => Self::NoSpace,
            EDQUOT => Self::Quota,
            ENOMEM | ENOBUFS => Self::NoMemory,
            EMFILE | ENFILE | ETOOMANYREFS => Self::TooManyHandles,
            ENOLCK => Self::LimitReached,
            EPIPE => Self::BrokenPipe,
            ECONNRESET => Self::Reset,
            ECONNREFUSED => Self::Refused,
            ECONNABORTED => Self::Aborted,
            EADDRINUSE => Self::AddressInUse,
            EADDRNOTAVAIL => Self::AddressUnavailable,
            ENETUNREACH | ENETDOWN => Self::NetworkUnreachable,
            EHOSTUNREACH | EHOSTDOWN => Self::HostUnreachable,
            ENOTCONN => Self::NotConnected,
            EDESTADDRREQ => Self::NoDestination,
            EISCONN => Self::AlreadyConnected,
            EINPROGRESS => Self::InProgress,
            EALREADY => Self::StillInProgress,
            EAFNOSUPPORT => Self::WrongFamily,
            ENOPROTOOPT => Self::NoOption,
            ESRCH => Self::Gone,
            ECANCELED => Self::Cancelled,
            ESTALE => Self::Stale,
            _ => Self::Io,
        }
    }
}
