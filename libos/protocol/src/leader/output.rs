//! What the leader tells its driver.

use crate::Packet;
use serde::{Deserialize, Serialize};

/// Names the leader's connection to one member. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LinkId(pub u64);

impl LinkId {
    /// The link to the member that the first leader was taken from.
    pub const FIRST: Self = Self(0);
}

/// What the leader's driver must do. None follows the `Close` of its link.
#[derive(Debug, Serialize, Deserialize)]
pub enum Output<H> {
    /// Start reading from a new member.
    Stream {
        /// The new link.
        link: LinkId,
        /// Its stream.
        stream: H,
    },
    /// Keep a member's picoprocess, to ring and to kill.
    Process {
        /// Its link.
        link: LinkId,
        /// The picoprocess.
        process: H,
    },
    /// The same for a picoprocess that the driver has to open, once it needs to.
    Identity {
        /// Its link.
        link: LinkId,
        /// The host's name for it.
        identity: u64,
    },
    /// Write to a member, without blocking.
    Send {
        /// Its link.
        link: LinkId,
        /// What to write.
        packet: Packet<H>,
        /// Whether to ring its doorbell afterwards.
        ring: bool,
    },
    /// End the picoprocess through the host. Go on reading its stream to the end.
    Kill(LinkId),
    /// Drop the link's stream and process.
    Close(LinkId),
}

impl<H> Output<H> {
    /// The link that it is about.
    pub fn link(&self) -> LinkId {
        match *self {
            Self::Stream { link, .. } | Self::Process { link, .. } | Self::Send { link, .. } => link,
            Self::Identity { link, .. } | Self::Kill(link) | Self::Close(link) => link,
        }
    }
}
