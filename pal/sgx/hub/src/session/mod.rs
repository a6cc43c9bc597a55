//! Messages between two enclaves, on a stream of the host's.
//!
//! Inside TLS, a message is two lengths, its encoding, and its cargo's bytes. The host's descriptors can't be in
//! there: they are attached to the records, and taken in order. They are the host's to lie about in any case.

mod attestation;
mod remote;
mod tls;

pub use attestation::{Processor, Report, is_reserved};
pub use remote::Remote;

use crate::{Cargo, Parcel};
use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tls::{Tls, Traffic};
use zerocopy::{FromBytes, IntoBytes};

type Lengths = [u32; 2];

/// Which end of a session this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The first enclave.
    Hub,
    /// Any other.
    Member,
}

/// What the host has done to a session, which is then of no more use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    /// The peer isn't an enclave like this one, on this processor, in the other role; or isn't the expected server.
    Stranger,
    /// A record was changed, made up, repeated, dropped or moved.
    Tampering,
}

impl Breach {
    /// What happened, for people.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Stranger => "the host offered a different enclave as a process of this sandbox",
            Self::Tampering => "the host changed, repeated, dropped or reordered what two enclaves sent each other",
        }
    }
}

/// Bytes, and the descriptors that go with the first of them.
struct Batch<D> {
    bytes: Vec<u8>,
    descriptors: Vec<D>,
}

/// One end of a session. `D` is a descriptor of the host's that is sent, and `A` one that has arrived.
pub struct Session<D, A = D> {
    role: Role,
    processor: Processor,
    tls: Option<Box<Tls>>,
    breach: Option<Breach>,
    is_attested: bool,
    records_in: Vec<u8>,
    plain_in: Vec<u8>,
    /// How much of `plain_in` has been given out.
    read: usize,
    arrived: VecDeque<A>,
    unsealed: VecDeque<Batch<D>>,
    sealed: VecDeque<Batch<D>>,
    /// How much of the first sealed batch the host has.
    written: usize,
}

impl<D, A> Session<D, A> {
    /// A session whose handshake starts at the first [`Self::receive`].
    pub fn new(role: Role, processor: Processor) -> Self {
        Self {
            role,
            processor,
            tls: None,
            breach: None,
            is_attested: false,
            records_in: Vec::new(),
            plain_in: Vec::new(),
            read: 0,
            arrived: VecDeque::new(),
            unsealed: VecDeque::new(),
            sealed: VecDeque::new(),
            written: 0,
        }
    }

    /// Whether the peer has shown what it is.
    pub fn is_attested(&self) -> bool {
        self.is_attested
    }

    /// Takes in what the host gave.
    pub fn receive(&mut self, bytes: &[u8], descriptors: impl IntoIterator<Item = A>) -> Result<(), Breach> {
        if self.tls.is_none() {
            self.tls = Some(Box::new(Tls::new(self.role, self.processor)?));
        }
        self.arrived.extend(descriptors);
        self.records_in.extend_from_slice(bytes);
        self.plain_in.drain(..core::mem::take(&mut self.read));
        self.advance(Batch { bytes: Vec::new(), descriptors: Vec::new() })
    }

    fn advance(&mut self, plain: Batch<D>) -> Result<(), Breach> {
        let (Some(tls), None) = (&mut self.tls, self.breach) else { return self.breach.map_or(Ok(()), Err) };
        let mut bytes = Vec::new();
        let (records_in, plain_in) = (&mut self.records_in, &mut self.plain_in);
        let outcome = tls.advance(Traffic { records_in, plain_in, plain_out: &plain.bytes, records_out: &mut bytes });
        self.is_attested = outcome.inspect_err(|breach| self.breach = Some(*breach))?;
        if !bytes.is_empty() {
            self.sealed.push_back(Batch { bytes, descriptors: plain.descriptors });
        }
        Ok(())
    }

    /// The next whole message. A parcel whose descriptor the host didn't bring has none.
    pub fn next_message<M: DeserializeOwned>(&mut self) -> Result<Option<(M, Cargo<A>)>, Breach> {
        let Ok((lengths, rest)) = Lengths::read_from_prefix(&self.plain_in[self.read..]) else { return Ok(None) };
        let [head, body] = lengths.map(|len| len as usize);
        let Some((encoding, data)) = rest.get(..head + body).map(|whole| whole.split_at(head)) else { return Ok(None) };
        let (message, parcels): (M, Vec<Parcel<()>>) = postcard::from_bytes(encoding).map_err(|_| Breach::Tampering)?;
        let parcels = parcels.into_iter().map(|parcel| parcel.map(|()| self.arrived.pop_front())).collect();
        let cargo = Cargo { data: data.into(), parcels };
        self.read += size_of::<Lengths>() + head + body;
        if self.read == self.plain_in.len() {
            (self.plain_in, self.read) = (Vec::new(), 0);
        }
        Ok(Some((message, cargo)))
    }

    /// Queues a message. Those that are queued together share a record, and none leaves for an unattested peer.
    pub fn send(&mut self, message: &impl Serialize, cargo: Cargo<D>) {
        let mut descriptors = Vec::new();
        let mut set_aside = |descriptor| {
            descriptors.push(descriptor);
            Some(())
        };
        let parcels: Vec<_> = cargo.parcels.into_iter().map(|parcel| parcel.map(&mut set_aside)).collect();
        let encoding = postcard::to_allocvec(&(message, parcels)).expect("every length is known");
        let lengths: Lengths = [encoding.len() as u32, cargo.data.len() as u32];
        let parts = [lengths.as_bytes(), &encoding, &cargo.data];
        match self.unsealed.back_mut().filter(|_| descriptors.is_empty()) {
            Some(batch) => parts.iter().for_each(|part| batch.bytes.extend_from_slice(part)),
            None => self.unsealed.push_back(Batch { bytes: parts.concat(), descriptors }),
        }
    }

    /// Seals what is queued, and offers it to `write`, which gives how much it took. Once it takes any bytes, it has
    /// taken the descriptors. Gives whether all that can leave has left.
    pub fn flush(&mut self, mut write: impl FnMut(&[u8], &[D]) -> Option<usize>) -> Result<bool, Breach> {
        while self.is_attested
            && let Some(batch) = self.unsealed.pop_front()
        {
            self.advance(batch)?;
        }
        while let Some(batch) = self.sealed.front_mut() {
            let Some(len @ 1..) = write(&batch.bytes[self.written..], &batch.descriptors) else { return Ok(false) };
            batch.descriptors.clear();
            self.written += len;
            if self.written >= batch.bytes.len() {
                self.written = 0;
                self.sealed.pop_front();
            }
        }
        Ok(true)
    }
}
