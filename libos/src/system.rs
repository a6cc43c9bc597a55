//! What the guest's Linux calls itself and its machine.

use crate::errno::Result;
use crate::task::Task;
use crate::{coordination, host};
use alloc::vec::Vec;
use libos_protocol::Call;

/// The Linux whose interface the libOS follows.
pub const RELEASE: &str = "6.6.0-graphene";
pub const VERSION: &str = concat!("#1 SMP Graphene ", env!("CARGO_PKG_VERSION"));

/// A name that the whole sandbox shares. The number is its key in the protocol.
#[derive(Clone, Copy)]
pub enum Name {
    Host = 0,
    Domain = 1,
    /// The `boot_id` of random(4). It is empty until someone sets it.
    Boot = 2,
}

impl Name {
    pub fn get(self) -> Vec<u8> {
        coordination::with_member(|member| member.value(self as u8).map(Vec::from)).unwrap_or_else(|| match self {
            Self::Host => host::config().hostname.clone(),
            Self::Domain => b"(none)".into(),
            Self::Boot => Vec::new(),
        })
    }

    pub fn set(self, task: &Task, text: Vec<u8>) -> Result<()> {
        coordination::call(task, Call::SetValue(self as u8, text))
    }
}
