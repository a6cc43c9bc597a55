//! Streams for the children that this picoprocess has yet to make.
//!
//! Sending a handle can cost the host half as much as a copy of the picoprocess. So one that forks again and again
//! gives the leader its ends of many streams at once, and then announces each child with bytes alone.

use super::Member;
use crate::errno::Result;
use crate::host::{self, pal};
use crate::snapshot::Carried;
use alloc::vec::Vec;
use libos_protocol::{LeadersEnd, MAX_HANDLES};
use pal_abi::{Capabilities, Handle, PipeKind, Query, Uri};

/// Most picoprocesses make no more children than this, and need no spares.
const FEW_CHILDREN: usize = 3;

#[derive(Default)]
pub(super) struct Spares {
    /// The other ends of the streams that the leader has.
    streams: Vec<Handle>,
    children: usize,
}

/// The leader's end of the stream of a picoprocess that is being made.
pub enum FarEnd {
    Unsent(Carried),
    Deposited(usize),
}

impl FarEnd {
    pub fn of(self, process: &Handle) -> LeadersEnd<Carried> {
        match self {
            Self::Unsent(stream) => stream.into(),
            Self::Deposited(index) => {
                LeadersEnd::Deposited { index, identity: host::query(process, Query::Identity).unwrap_or_default() }
            }
        }
    }
}

pub(super) fn new_stream() -> Result<(Handle, Carried)> {
    let ends = pal().stream_open(&Uri::PipePair(PipeKind::Bytes))?;
    Ok((ends.stream, ends.peer.into()))
}

impl Spares {
    /// Makes more if none is left, as many as there have been children.
    pub fn restock(&mut self, member: &mut Member) {
        if self.streams.is_empty() && self.children >= FEW_CHILDREN && host::has(Capabilities::COPY_ON_WRITE) {
            let far_ends;
            (self.streams, far_ends) = (0..self.children.min(MAX_HANDLES)).map_while(|_| new_stream().ok()).unzip();
            member.deposit(far_ends);
        }
    }

    /// Both ends of a child's stream.
    pub fn take(&mut self) -> Result<(Handle, FarEnd)> {
        self.children += 1;
        match self.streams.pop() {
            Some(stream) => Ok((stream, FarEnd::Deposited(self.streams.len()))),
            None => new_stream().map(|(stream, far_end)| (stream, FarEnd::Unsent(far_end))),
        }
    }
}
