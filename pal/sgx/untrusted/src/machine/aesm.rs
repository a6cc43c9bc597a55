//! A client of `aesmd`, Intel's service that runs the quoting enclave.
//!
//! Each request has a connection of its own. A message is its length in four bytes, and a protocol buffer whose one
//! field says what kind it is.

use crate::host::pal;
use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};
use pal_abi::*;
use quick_protobuf::{BytesReader, BytesWriter, Writer};
use sgx_calls::{QUOTED_BODY, Quote};

/// The fields for InitQuoteEx and GetQuoteEx, in a request and in a response.
const INITIALISE: u32 = 15;
const GET_QUOTE: u32 = 17;

/// The first request may have the service fetch the platform's certificate. In nanoseconds.
const PATIENCE: u64 = 60_000_000_000;
const MAX_RESPONSE: usize = 2 * Evidence::MAX;

/// The MRSIGNER of Intel's quoting enclave.
const INTEL: [u8; 32] = [
    0x8c, 0x4f, 0x57, 0x75, 0xd7, 0x96, 0x50, 0x3e, 0x96, 0x13, 0x7f, 0x77, 0xc6, 0x8a, 0x82, 0x9a, 0x00, 0x56, 0xac,
    0x8d, 0xed, 0x70, 0x14, 0x0b, 0x08, 0x1b, 0x09, 0x44, 0x90, 0xc5, 0x7b, 0xff,
];

#[derive(Clone, Copy)]
enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// Gives a target or a quote, or what went wrong, in words that follow the service's name.
pub fn ask(service: &Handle, request: Quote<'_>) -> core::result::Result<Vec<u8>, String> {
    use Field::{Bytes, Number};
    let key = attestation_key();
    let (kind, fields) = match request {
        // The key is made only for a caller that wants its identifier, which is a hash.
        Quote::Target => (INITIALISE, [(1, Bytes(&key)), (3, Number(1)), (4, Number(32))]),
        Quote::Of(report) => (GET_QUOTE, [(1, Bytes(report)), (2, Bytes(&key)), (4, Number(Evidence::MAX as u64))]),
    };
    let response = exchange(service, &encode(&[(kind, Bytes(&encode(&fields)))]));
    let response = response.map_err(|error| format!("doesn't answer ({error:?}); start it again"))?;
    let malformed = || String::from("gives an answer that can't be read; upgrade it");
    let Some(Bytes(answer)) = field(&response, kind) else { return Err(malformed()) };
    match (field(answer, 1), field(answer, 2)) {
        (Some(Number(0)), Some(Bytes(target))) if kind == INITIALISE => {
            (target.len() == Evidence::TARGET).then(|| target.into()).ok_or_else(malformed)
        }
        (Some(Number(0)), Some(Bytes(padded))) => trim(padded).map(Vec::from).ok_or_else(malformed),
        (Some(Number(code @ 1..)), _) => Err(format!(
            "fails with error {code}; install its ECDSA plug-in, and a provider of this platform's certificate"
        )),
        _ => Err(malformed()),
    }
}

/// An `sgx_att_key_id_t` that chooses product 1 of Intel's, with ECDSA on P-256.
fn attestation_key() -> [u8; 256] {
    let mut key = [0; 256];
    key[4] = INTEL.len() as u8;
    key[6..][..INTEL.len()].copy_from_slice(&INTEL);
    (key[54], key[154]) = (1, 2);
    key
}

/// The service fills all the room that it is offered.
fn trim(padded: &[u8]) -> Option<&[u8]> {
    let signature_len = u32::from_le_bytes(*padded.get(QUOTED_BODY.end..)?.first_chunk()?) as usize;
    padded.get(..QUOTED_BODY.end + 4 + signature_len).filter(|quote| quote.len() <= Evidence::MAX)
}

fn encode(fields: &[(u32, Field<'_>)]) -> Vec<u8> {
    use quick_protobuf::sizeofs::{sizeof_len, sizeof_varint};
    let len = |&(number, field): &(u32, Field<'_>)| {
        sizeof_varint(u64::from(number) << 3)
            + match field {
                Field::Number(value) => sizeof_varint(value),
                Field::Bytes(bytes) => sizeof_len(bytes.len()),
            }
    };
    let mut message = vec![0; fields.iter().map(len).sum()];
    let mut writer = Writer::new(BytesWriter::new(&mut message));
    for &(number, field) in fields {
        let written = match field {
            Field::Number(value) => writer.write_with_tag(number << 3, |writer| writer.write_uint64(value)),
            Field::Bytes(bytes) => writer.write_with_tag(number << 3 | 2, |writer| writer.write_bytes(bytes)),
        };
        written.expect("it has been measured");
    }
    message
}

fn field(message: &[u8], number: u32) -> Option<Field<'_>> {
    let mut reader = BytesReader::from_bytes(message);
    loop {
        match reader.next_tag(message).ok()? {
            tag if tag == number << 3 => return reader.read_uint64(message).ok().map(Field::Number),
            tag if tag == number << 3 | 2 => return reader.read_bytes(message).ok().map(Field::Bytes),
            tag => reader.read_unknown(message, tag).ok()?,
        }
    }
}

fn exchange(service: &Handle, request: &[u8]) -> Result<Vec<u8>> {
    let stream = pal().stream_open(&Uri::HostServer(service))?.stream;
    let framed = [&(request.len() as u32).to_le_bytes(), request].concat();
    let (how, mut rest) = (Transfer::next(TransferFlags::empty()), framed.as_slice());
    while !rest.is_empty() {
        rest = &rest[pal().stream_write(&stream, &how, [rest.into()].as_slice().into())?..];
    }

    let arrival = pal().stream_get_event(&stream, Readiness::READ)?;
    let deadline = Deadline::monotonic(pal().system_time_query(Clock::Monotonic)? + PATIENCE);
    let fill = |mut rest: &mut [u8]| {
        while !rest.is_empty() {
            let wait = Wait { deadline, interruptible: false };
            pal().objects_wait_any([WaitItem::new(&arrival)].as_mut_slice().into(), &wait)?;
            match pal().stream_read(&stream, &how, [(&mut *rest).into()].as_slice().into())? {
                0 => return Err(Error::Reset),
                len => rest = &mut rest[len..],
            }
        }
        Ok(())
    };
    let mut len = [0; 4];
    fill(&mut len)?;
    let len = Some(u32::from_le_bytes(len) as usize).filter(|len| *len <= MAX_RESPONSE).ok_or(Error::TooLarge)?;
    let mut response = vec![0; len];
    fill(&mut response).map(|()| response)
}
