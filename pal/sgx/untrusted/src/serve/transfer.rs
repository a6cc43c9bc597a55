//! Moves bytes between streams and a frame's data.

use super::streams;
use crate::host::pal;
use alloc::vec::Vec;
use core::cell::Cell;
use once_cell::race::OnceBox;
use pal_abi::*;
use sgx_calls::{Arrival, Delivery, List, Read, Receive, Send, StreamId, Write};
use zerocopy::{FromBytes, IntoBytes};

fn first(data: &mut [u8], len: u32) -> Result<&mut [u8]> {
    data.get_mut(..len as usize).ok_or(Error::Invalid)
}

fn read_into(stream: &Handle, how: &Transfer, buffer: &mut [u8]) -> Result<usize> {
    pal().stream_read(stream, how, [buffer.into()].as_slice().into())
}

pub fn read(call: Read, data: &mut [u8]) -> Result<Arrival> {
    let place = Cell::new(Label::to(Address::default()));
    let label = call.wants_label.then_some(&place);
    let how = Transfer { position: call.position, label, ..Transfer::next(call.flags) };
    let len = read_into(&*streams::get(call.stream)?, &how, first(data, call.room)?)?;
    Ok(Arrival { len: len as u64, label: label.map(Cell::get) })
}

pub fn list(call: List, data: &mut [u8]) -> Result<u32> {
    let how = Transfer { position: call.position, ..Transfer::next(TransferFlags::ENTRIES) };
    Ok(read_into(&*streams::get(call.directory)?, &how, first(data, call.room)?)? as u32)
}

pub fn write(call: Write, data: &mut [u8]) -> Result<u64> {
    let (stream, label) = (streams::get(call.stream)?, call.label.map(Cell::new));
    let how = Transfer { position: call.position, label: label.as_ref(), ..Transfer::next(call.flags) };
    let written = match call.source {
        Some((file, extent)) => {
            let file = streams::get(file)?;
            let part = FilePart { file: &file, extent };
            pal().stream_write(&stream, &Transfer { source: Some(&part), ..how }, [].as_slice().into())
        }
        None => pal().stream_write(&stream, &how, [Source::from(&*first(data, call.len)?)].as_slice().into()),
    };
    Ok(written? as u64)
}

pub fn send(call: Send, data: &mut [u8]) -> Result<u64> {
    let (ids, rest) = <[StreamId]>::mut_from_prefix_with_elems(data, call.streams as usize).or(Err(Error::Invalid))?;
    let (carrier, bytes) = (streams::get(call.carrier)?, &*first(rest, call.len)?);
    let attached = ids.iter().map(|&id| streams::get(id)).collect::<Result<Vec<_>>>()?;
    let attached: Vec<&Handle> = attached.iter().map(|stream| &**stream).collect();
    Ok(pal().rpc_send_handle(&carrier, bytes.into(), attached.as_slice().into())? as u64)
}

pub fn receive(call: Receive, data: &mut [u8]) -> Result<Delivery> {
    let (carrier, mut arrived) = (streams::get(call.carrier)?, [Handle::NONE; MAX_HANDLES_SENT]);
    let (how, sinks) = (Transfer::next(call.flags), [Sink::from(first(data, call.room)?)]);
    let received = pal().rpc_recv_handle(&carrier, &how, sinks.as_slice().into(), arrived.as_mut_slice().into())?;
    let places = data.get_mut(received.bytes..).unwrap_or_default().chunks_exact_mut(size_of::<StreamId>());
    for (place, stream) in places.zip(&mut arrived[..received.handles]) {
        place.copy_from_slice(streams::add(core::mem::take(stream)).as_bytes());
    }
    Ok(Delivery { len: received.bytes as u32, streams: received.handles as u32 })
}

fn launcher() -> Result<&'static Handle> {
    static LAUNCHER: OnceBox<Handle> = OnceBox::new();
    LAUNCHER.get_or_try_init(|| Ok(pal().stream_open(&Uri::Device(Device::Launcher))?.stream.into()))
}

pub fn tell_launcher(message: &[u8]) -> Result<()> {
    pal().stream_write(launcher()?, &Transfer::next(TransferFlags::empty()), [message.into()].as_slice().into())?;
    Ok(())
}

/// For a problem that the enclave can only see as an error.
pub fn tell_problem(problem: launch::EnclaveProblem) {
    let _ = postcard::to_allocvec(&launch::Report::EnclaveProblem(problem)).map(|message| tell_launcher(&message));
}

pub fn take_order() -> Result<launch::Order> {
    let mut message = [0; sgx_calls::MAX_REPLY - 1];
    let len = read_into(launcher()?, &Transfer::next(TransferFlags::NO_WAIT), &mut message)?;
    postcard::from_bytes(&message[..len]).or(Err(Error::Io))
}
