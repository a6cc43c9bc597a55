//! The host's pipes and processes, on which sessions between enclaves are built. The libOS never gets one.

use super::{HostStream, Traits};
use crate::shield;
use alloc::vec::Vec;
use pal_abi::{Error, FileKind, MAX_HANDLES_SENT, Readiness, Result, TransferFlags};
use sgx_calls::{Child, Open, Spawn, StreamId, Watch};

/// A stream that came with a session's bytes. Only a record of that session can say what it is.
pub struct Arrived(HostStream);

impl Arrived {
    pub fn adopt(mut self, traits: Traits) -> HostStream {
        self.0.traits = traits;
        self.0
    }
}

impl HostStream {
    fn carrier(id: StreamId) -> Self {
        Self { id, traits: Traits::of(FileKind::Socket) }
    }

    /// The other end of the stream that [`Self::spawn`] gave.
    pub fn creator() -> Result<Self> {
        Self::request(&Open::Creator)
    }

    /// Asks for another enclave. Gives its process and a stream to it, and no proof of what it is.
    pub fn spawn() -> Result<(Self, Self)> {
        let Child { process, stream } = shield::call(&Spawn)?;
        Ok((Self { id: process, traits: Traits::of(FileKind::Other) }, Self::carrier(stream)))
    }

    pub fn watch(&self, interest: Readiness) -> Watch {
        Watch::new(self.id, interest)
    }

    pub fn traits(&self) -> Traits {
        self.traits
    }

    /// As `RpcSendHandle`: it never waits.
    pub fn send_streams(&self, data: &[u8], streams: &[&Self]) -> Result<usize> {
        if data.is_empty() || streams.len() > MAX_HANDLES_SENT {
            return Err(Error::Invalid);
        }
        shield::send(self.id, data, &streams.iter().map(|stream| stream.id).collect::<Vec<_>>())
    }

    /// As `RpcRecvHandle`.
    pub fn receive_streams(&self, buffer: &mut [u8], flags: TransferFlags) -> Result<(usize, Vec<Arrived>)> {
        let mut ids = [StreamId(0); MAX_HANDLES_SENT];
        let delivery = shield::receive(self.id, flags, buffer, &mut ids)?;
        let streams = ids[..delivery.streams as usize].iter().map(|&id| Arrived(Self::carrier(id))).collect();
        Ok((delivery.len as usize, streams))
    }
}
