//! Errors for people.

use std::path::Path;
use std::{fmt, io};

/// One line that names a cause and the fix. It may hold a file's name as it is.
#[derive(Debug)]
pub struct Error(pub String);

/// What this crate's functions give.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn io(verb: &str, path: &Path, error: &io::Error) -> Self {
        let text = error.to_string().to_lowercase();
        Self(format!("can't {verb} {}: {}", path.display(), text.split(" (os error").next().unwrap_or_default()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

macro_rules! fail {
    ($($message:tt)*) => { return Err($crate::error::Error(format!($($message)*))) };
}
pub(crate) use fail;
