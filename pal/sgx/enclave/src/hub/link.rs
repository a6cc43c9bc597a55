//! A session, on the stream of the host's that carries it.

use super::{Cargo, parcels};
use crate::buffers::Sources;
use crate::machine::identity;
use crate::object::Object;
use crate::outside::{Arrived, HostStream};
use crate::shield;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::{Error, Readiness, Transfer, TransferFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sgx_calls::Watch;
use sgx_hub::{Breach, Processor, Report, Role, Session};

/// How much one read of the carrier takes.
pub const READ_SIZE: usize = 128 << 10;

/// The host has ended the stream.
pub struct Cut;

pub struct Link {
    carrier: HostStream,
    session: Session<Arc<HostStream>, Arrived>,
    /// The carrier has had no room for something.
    pub is_backed_up: bool,
}

/// An honest host never causes a breach, so one ends this enclave. If that is the keeper, it ends the sandbox.
fn unbreached<T>(outcome: Result<T, Breach>) -> T {
    outcome.unwrap_or_else(|breach| shield::abort(breach.describe()))
}

const PROCESSOR: Processor = Processor {
    report: |data| identity::report_for(&identity::own_target_bytes(), data),
    // SAFETY: a report is integers with no padding between them, so any bytes are one.
    is_genuine: |report| identity::verify(&unsafe { core::mem::transmute::<Report, sgx_types::sgx_report_t>(*report) }),
};

impl Link {
    pub fn new(role: Role, carrier: HostStream) -> Self {
        Self { carrier, session: Session::new(role, PROCESSOR), is_backed_up: false }
    }

    pub fn is_attested(&self) -> bool {
        self.session.is_attested()
    }

    pub fn watch(&self, interest: Readiness) -> Watch {
        self.carrier.watch(interest)
    }

    /// Starts the handshake, unless it has started.
    pub fn greet(&mut self) {
        unbreached(self.session.receive(&[], []));
    }

    /// Reads the carrier once, without waiting. Gives whether more may be there.
    pub fn fill(&mut self, buffer: &mut [u8]) -> Result<bool, Cut> {
        match self.carrier.receive_streams(buffer, TransferFlags::NO_WAIT) {
            Err(Error::WouldBlock) => Ok(false),
            Ok((0, _)) | Err(_) => Err(Cut),
            Ok((len, streams)) => {
                // A read stops short at bytes that bring descriptors.
                let has_more = len == buffer.len() || !streams.is_empty();
                unbreached(self.session.receive(&buffer[..len], streams));
                Ok(has_more)
            }
        }
    }

    pub fn next_message<M: DeserializeOwned>(&mut self) -> Option<(M, Cargo)> {
        let (message, cargo) = unbreached(self.session.next_message())?;
        Some((message, Cargo { data: cargo.data, parcels: cargo.parcels.into_iter().map(parcels::adopt).collect() }))
    }

    pub fn send(&mut self, message: &impl Serialize, cargo: Cargo) {
        self.session.send(message, cargo);
    }

    /// Writes what the carrier has room for.
    pub fn flush(&mut self) -> Result<(), Cut> {
        let mut outcome = Ok(());
        let write = |bytes: &[u8], streams: &[Arc<HostStream>]| {
            let written = match streams {
                [] => self.carrier.write(&Transfer::next(TransferFlags::NO_WAIT), &mut Sources::of(bytes)),
                // The host relays bytes that bring descriptors, so they are few.
                _ => self.carrier.send_streams(&bytes[..1], &streams.iter().map(|it| &**it).collect::<Vec<_>>()),
            };
            outcome = if matches!(written, Ok(_) | Err(Error::WouldBlock)) { Ok(()) } else { Err(Cut) };
            written.ok()
        };
        self.is_backed_up = !unbreached(self.session.flush(write));
        outcome
    }
}
