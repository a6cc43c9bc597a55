//! Why a sandbox couldn't be built.

use std::fmt;

/// Why a sandbox couldn't be built, or broke down. Its text names the cause and the fix.
#[derive(Debug)]
pub struct Error(pub(crate) String);

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Error {}
