//! The errors that a guest sees.

use core::fmt;
use linux_raw_sys::errno as linux;
use pal_abi::Error;
use serde::{Deserialize, Serialize};

pub type Result<T> = core::result::Result<T, Errno>;

/// As wide as a result, so that a `Result<usize>` travels in two registers.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Errno(u64);

macro_rules! errnos {
    ($($name:ident)*) => {
        impl Errno {
            $(pub const $name: Self = Self(linux::$name as u64);)*

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                    Self::RESTART => "ERESTARTSYS",
                    Self::RESTART_ALWAYS => "ERESTARTNOINTR",
                    Self::RESTART_UNHANDLED => "ERESTARTNOHAND",
                    _ => "E?",
                }
            }
        }
    };
}

errnos! {
    EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM EACCES EFAULT EBUSY EEXIST EXDEV
    ENODEV ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOTTY ETXTBSY EFBIG ENOSPC ESPIPE EROFS EMLINK EPIPE EDOM ERANGE
    EDEADLK ENAMETOOLONG ENOLCK ENOSYS ENOTEMPTY ELOOP ENOMSG EIDRM ENODATA EBADMSG EOVERFLOW ELIBBAD ENOTSOCK
    EDESTADDRREQ EMSGSIZE EPROTOTYPE ENOPROTOOPT EPROTONOSUPPORT ESOCKTNOSUPPORT EOPNOTSUPP EAFNOSUPPORT EADDRINUSE
    EADDRNOTAVAIL ENETUNREACH ECONNABORTED ECONNRESET ENOBUFS EISCONN ENOTCONN ETOOMANYREFS ETIMEDOUT ECONNREFUSED
    EHOSTUNREACH EALREADY EINPROGRESS ESTALE EDQUOT ECANCELED EOWNERDEAD
}

/// An interrupted call unwinds with one of these, which no guest sees. If no signal handler runs, the call is made
/// again; they differ in what happens if one does.
impl Errno {
    /// Made again after a handler with `SA_RESTART`, and else `EINTR`.
    pub const RESTART: Self = Self(512);
    /// Made again after any handler, as if the signal had come before the call.
    pub const RESTART_ALWAYS: Self = Self(513);
    /// `EINTR` after any handler.
    pub const RESTART_UNHANDLED: Self = Self(514);

    pub fn number(self) -> u32 {
        self.0 as u32
    }

    /// The reason to restart a call that has this number.
    pub fn restart_of(number: u16) -> Option<Self> {
        [Self::RESTART, Self::RESTART_ALWAYS, Self::RESTART_UNHANDLED].into_iter().find(|it| it.0 == number.into())
    }

    pub fn is_restart(self) -> bool {
        self.0 >= Self::RESTART.0
    }

    /// For calls that `SA_RESTART` doesn't apply to: sleeps, polls and the like.
    pub fn ignoring_sa_restart(self) -> Self {
        if self.is_restart() { Self::RESTART_UNHANDLED } else { self }
    }

    /// For a person, the errors that a path can give.
    pub fn describe(self) -> &'static str {
        match self {
            Self::ENOENT => "no such file or directory",
            Self::ENOTDIR => "not a directory",
            Self::EACCES => "permission denied",
            Self::ELOOP => "too many symbolic links",
            Self::ENAMETOOLONG => "the name is too long",
            Self::EROFS => "the mount is read-only",
            Self::ENOMEM => "there is too little memory",
            Self::ENOSPC => "there is no space left",
            Self::EMFILE => "too many files are open",
            Self::EPIPE => "the output has closed",
            _ => self.name(),
        }
    }

    /// The value of `rax` that reports this error.
    pub fn to_register(self) -> u64 {
        self.0.wrapping_neg()
    }
}

impl fmt::Debug for Errno {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        match error {
            Error::Unsupported => Self::EOPNOTSUPP,
            Error::Invalid => Self::EINVAL,
            Error::BadHandle => Self::EBADF,
            Error::BadAddress => Self::EFAULT,
            Error::Preempted => Self::RESTART_ALWAYS,
            Error::Interrupted => Self::RESTART,
            Error::TimedOut => Self::ETIMEDOUT,
            Error::WouldBlock | Error::LimitReached => Self::EAGAIN,
            Error::Deadlock => Self::EDEADLK,
            Error::Denied => Self::EACCES,
            Error::NotPermitted => Self::EPERM,
            Error::ReadOnly => Self::EROFS,
            Error::NotFound => Self::ENOENT,
            Error::Exists => Self::EEXIST,
            Error::NotDirectory => Self::ENOTDIR,
            Error::IsDirectory => Self::EISDIR,
            Error::NotEmpty => Self::ENOTEMPTY,
            Error::Symlink => Self::ELOOP,
            Error::NameTooLong => Self::ENAMETOOLONG,
            Error::CrossMount => Self::EXDEV,
            Error::TooManyLinks => Self::EMLINK,
            Error::Busy => Self::EBUSY,
            Error::ProgramBusy => Self::ETXTBSY,
            Error::NotSeekable => Self::ESPIPE,
            Error::NotTerminal => Self::ENOTTY,
            Error::NotMappable => Self::ENODEV,
            Error::NothingThere => Self::ENXIO,
            Error::NoAttribute => Self::ENODATA,
            Error::BufferTooSmall => Self::ERANGE,
            Error::TooLarge => Self::EMSGSIZE,
            Error::FileTooLarge => Self::EFBIG,
            Error::Overflow => Self::EOVERFLOW,
            Error::NoSpace => Self::ENOSPC,
            Error::Quota => Self::EDQUOT,
            Error::NoMemory => Self::ENOMEM,
            Error::TooManyHandles => Self::EMFILE,
            Error::BrokenPipe => Self::EPIPE,
            Error::Reset => Self::ECONNRESET,
            Error::Refused => Self::ECONNREFUSED,
            Error::Aborted => Self::ECONNABORTED,
            Error::AddressInUse => Self::EADDRINUSE,
            Error::AddressUnavailable => Self::EADDRNOTAVAIL,
            Error::NetworkUnreachable => Self::ENETUNREACH,
            Error::HostUnreachable => Self::EHOSTUNREACH,
            Error::NotConnected => Self::ENOTCONN,
            Error::NoDestination => Self::EDESTADDRREQ,
            Error::AlreadyConnected => Self::EISCONN,
            Error::InProgress => Self::EINPROGRESS,
            Error::StillInProgress => Self::EALREADY,
            Error::WrongFamily => Self::EAFNOSUPPORT,
            Error::NoOption => Self::ENOPROTOOPT,
            Error::Gone => Self::ESRCH,
            Error::Cancelled => Self::ECANCELED,
            Error::Stale => Self::ESTALE,
            Error::Io => Self::EIO,
        }
    }
}

impl From<libos_protocol::Errno> for Errno {
    fn from(error: libos_protocol::Errno) -> Self {
        Self(error.0.into())
    }
}

impl From<Errno> for libos_protocol::Errno {
    fn from(error: Errno) -> Self {
        Self(error.0 as u16)
    }
}

/// Returns early with `errno` unless `condition` holds.
macro_rules! ensure {
    ($condition:expr, $errno:ident) => {
        if !$condition {
            return Err($crate::errno::Errno::$errno.into());
        }
    };
}
pub(crate) use ensure;
