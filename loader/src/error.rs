//! Errors for people.

use std::{fmt, io};

/// The exit status for an error of Graphene's own.
pub const OWN_ERROR: u8 = 125;
/// The exit status for a program that can't be executed.
pub const NOT_EXECUTABLE: u8 = 126;
/// The exit status for a program that isn't there.
pub const NOT_FOUND: u8 = 127;

/// One line that names a cause and, where it isn't plain, the fix.
#[derive(Debug)]
pub struct Error(pub String);

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Says where the mistake was made: a flag, or a line of a file.
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self(format!("{place}: {}", self.0))
    }
}

/// Returns an [`Error`] with a formatted message.
macro_rules! fail {
    ($($message:tt)*) => { return Err($crate::error::Error(format!($($message)*))) };
}
pub(crate) use fail;

/// The system's words for `error`, without its number.
pub fn reason(error: &io::Error) -> String {
    let text = error.to_string();
    let words = text.split(" (os error").next().unwrap_or_default();
    // A unit keeps its capitals.
    let lower = |word: &str| if word.contains("iB") { word.into() } else { word.to_lowercase() };
    words.split(' ').map(lower).collect::<Vec<_>>().join(" ")
}
