//! Checkpoints of the whole sandbox. docs/checkpoints.md has the design, and the crate `stored` has the records.
//!
//! This module has the order of events. Each subsystem converts its own state, in a module named `checkpoint`.

mod body;
mod files;
mod pause;
mod restore;
mod save;
mod warm;

pub use body::{Body, Writer, is_zero};
pub use files::Files;
pub use pause::{ask_to_pause, is_paused, take_part};
pub use restore::{Kit, Restoring, arrive, resume};
pub use save::{Saving, split_off, take};
pub use warm::WarmFile;

use crate::errno::Errno;
use alloc::borrow::Cow;
use alloc::string::String;
use core::fmt;

/// Why a checkpoint can't be taken or restored, in words for a person.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Problem(pub String);

pub type Outcome<T> = Result<T, Problem>;

impl From<Errno> for Problem {
    fn from(errno: Errno) -> Self {
        Self(errno.describe().into())
    }
}

impl From<pal_abi::Error> for Problem {
    fn from(error: pal_abi::Error) -> Self {
        Errno::from(error).into()
    }
}

impl Problem {
    /// For records that no libOS writes.
    pub fn malformed() -> Self {
        Self("its records are malformed".into())
    }
}

/// Returns a [`Problem`] with a formatted message.
macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::checkpoint::Problem(alloc::format!($($message)*))) };
}
pub(crate) use refuse;

pub trait Explain<T> {
    /// Says what a failure is about.
    fn about(self, subject: impl fmt::Display) -> Outcome<T>;
}

impl<T, E: Into<Problem>> Explain<T> for Result<T, E> {
    fn about(self, subject: impl fmt::Display) -> Outcome<T> {
        self.map_err(|error| Problem(alloc::format!("{subject}: {}", error.into().0)))
    }
}

/// A guest's path or name, for a message.
pub fn shown(text: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(text)
}
