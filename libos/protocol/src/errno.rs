//! The errors that a guest gets.

use serde::{Deserialize, Serialize};

/// A Linux error number, positive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Errno(pub u16);

/// A value, or the error that Linux would give.
pub type Result<T, E = Errno> = core::result::Result<T, E>;

macro_rules! errors {
    ($($name:ident)*) => {
        impl Errno {
            $(#[doc = "As on Linux."] pub const $name: Self = Self(linux_raw_sys::errno::$name as u16);)*
        }
    };
}

errors!(
    E2BIG EACCES EAGAIN EBADF EBUSY ECHILD EDEADLK EEXIST EFBIG EIDRM EINTR EINVAL EIO EMFILE EMSGSIZE ENAMETOOLONG
    ENOENT ENOLCK ENOMEM ENOMSG ENOSPC ENOSYS ENOTTY EOVERFLOW EPERM ERANGE ESRCH
);

/// Fails with `error` unless `condition` holds.
pub(crate) fn require(condition: bool, error: Errno) -> Result<()> {
    if condition { Ok(()) } else { Err(error) }
}
