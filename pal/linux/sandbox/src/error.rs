//! Why a sandbox couldn't be built.

use std::{fmt, io};

/// Why a sandbox couldn't be built, or broke down. Its text names the cause and the fix.
#[derive(Debug)]
pub struct Error(pub(crate) String);

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// Turns a host's error into an [`Error`].
pub(crate) trait Context<T> {
    /// `step` completes "can't ...".
    fn to(self, step: impl fmt::Display) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn to(self, step: impl fmt::Display) -> Result<T, Error> {
        self.map_err(|error| {
            let error = error.into();
            let fix = match error.raw_os_error() {
                Some(libc::EMFILE) => "raise `ulimit -n`",
                Some(libc::EAGAIN) => "raise `ulimit -u`",
                Some(libc::EFBIG) => "raise `ulimit -f`",
                Some(libc::ENOMEM) => "free some memory, or raise `ulimit -v`",
                _ => "`graphene doctor` says what this host offers",
            };
            let text = error.to_string();
            Error(format!("can't {step}: {}; {fix}", text.split(" (os error").next().unwrap_or_default()))
        })
    }
}
