//! What `graphene` asks of a named sandbox's launcher, and how that answers.
//!
//! The answer to a [`Request`] is a `Result<T, String>`, where each request says what `T` is.

mod client;
mod server;
pub mod visit;

pub use client::Sandbox;
pub use server::{SEALED, Server, answer};

use crate::error::{Result, fail};
use crate::text::{excerpt, show};
use linux_sandbox::control::MAX_NAME;
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::fmt;

/// A sandbox may outlive an upgrade, so new requests go at the end.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Gives a [`Description`].
    Describe,
    /// Ends the sandbox. There is no answer: the connection closes when the launcher has gone.
    Kill,
    /// Sends this signal to the program, and gives `()`.
    Signal(u8),
    /// Withdraws or grants the device at this path of the guest's, and gives `()`.
    Device { path: Vec<u8>, is_granted: bool },
    /// Passes on `Order::Visit` with the request's descriptors, and gives `()`.
    Visit,
    /// Sends a signal to the process with this ID, and gives `()`.
    ProcessSignal(u32, u8),
    /// Passes on `Order::Checkpoint` with the request's descriptors, and gives `()`.
    Checkpoint(pal_abi::launch::Checkpoint),
    /// Gives `()`, and then writes the sandbox's [`Origin`](crate::checkpoint::Origin) to the request's pipe, in JSON.
    Origin,
    /// Like `Kill`, for a sandbox that has been saved: its launcher succeeds.
    Retire,
    /// Starts a container's program, and gives `()` once it runs.
    Start,
    /// Sends this signal to every process, and gives `()`.
    SignalAll(u8),
    /// Passes on `Order::VisitorsTerminalSignal`, and gives `()`.
    VisitorsTerminalSignal(u32, u8),
    /// Names the process to kill when this connection closes, if any, and gives `()`.
    Tie(Option<u32>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    /// The start of the command line, as a shell would take it.
    pub command: String,
    /// How long it has run.
    pub seconds: u64,
}

/// The name of a sandbox. It is safe to show, and can't be taken for a flag.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name(String);

impl Name {
    /// What messages call a container, whose ID has been checked.
    pub fn of_container(id: &str) -> Self {
        Self(id.into())
    }

    pub fn new(text: &OsStr) -> Result<Self> {
        let is_valid = |text: &&str| {
            text.len() <= MAX_NAME
                && text.starts_with(|first: char| first.is_ascii_alphanumeric())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let Some(name) = text.to_str().filter(is_valid) else {
            fail!(
                "`{}` can't name a sandbox; use up to {MAX_NAME} letters, digits, `.`, `_` and `-`, starting with a \
                 letter or digit",
                excerpt(&show(text))
            );
        };
        Ok(Self(name.to_owned()))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}
