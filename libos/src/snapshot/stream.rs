//! Moving a snapshot over a two-way pipe. Nothing here is interruptible: the peer is a libOS that does nothing else.

use super::{Carried, Restorer, Saver};
use crate::errno::{Errno, Result, ensure};
use crate::guest::{Sinks, Sources};
use crate::host::pal;
use alloc::vec::Vec;
use pal_abi::*;
use zerocopy::IntoBytes;

/// The length of the bytes and the number of handles, then the bytes, then one byte for each batch of handles.
pub fn send(stream: &Handle, snapshot: &Saver) -> Result<()> {
    let lengths = [snapshot.bytes.len(), snapshot.handles.len()];
    write_parts(stream, &[lengths.as_bytes().into(), snapshot.bytes.as_slice().into()])?;
    snapshot.handles.chunks(MAX_HANDLES_SENT).try_for_each(|batch| write(stream, &[0], batch).map(drop))
}

pub fn receive(stream: &Handle) -> Result<Restorer> {
    let mut lengths = [0usize; 2];
    read_all(stream, &lengths.as_mut_bytes().into())?;
    let mut bytes = alloc::vec![0; lengths[0]];
    read_all(stream, &bytes.as_mut_slice().into())?;
    let mut handles: Vec<_> = (0..lengths[1]).map(|_| Handle::NONE).collect();
    for batch in handles.chunks_mut(MAX_HANDLES_SENT) {
        let (how, expected) = (Transfer::next(TransferFlags::empty()), batch.len());
        let got = pal().rpc_recv_handle(stream, &how, [[0].as_mut_slice().into()].as_slice().into(), batch.into())?;
        ensure!(got.handles == expected, EMFILE);
    }
    Ok(Restorer::new(bytes, handles))
}

/// Writes some of `bytes` and all of `handles`, or gives `WouldBlock`.
pub fn try_write(stream: &Handle, bytes: &[u8], handles: &[Carried]) -> pal_abi::Result<usize> {
    if handles.is_empty() {
        return pal().stream_write(stream, &Transfer::next(TransferFlags::NO_WAIT), [bytes.into()].as_slice().into());
    }
    let handles: Vec<&Handle> = handles.iter().map(|handle| &**handle).collect();
    pal().rpc_send_handle(stream, bytes.into(), handles.as_slice().into())
}

/// The same, waiting for room.
pub fn write(stream: &Handle, bytes: &[u8], handles: &[Carried]) -> Result<usize> {
    loop {
        match try_write(stream, bytes, handles) {
            Err(Error::WouldBlock) => {
                let room = pal().stream_get_event(stream, Readiness::WRITE)?;
                let wait = Wait { deadline: Deadline::NEVER, interruptible: false };
                pal().objects_wait_any([WaitItem::new(&room)].as_mut_slice().into(), &wait)?;
            }
            outcome => return Ok(outcome?),
        }
    }
}

pub fn write_all(stream: &Handle, bytes: Source<'_>) -> Result<()> {
    write_parts(stream, &[bytes])
}

/// Writes all of up to [`MAX_BUFFERS`] buffers.
pub fn write_parts(stream: &Handle, parts: &[Source<'_>]) -> Result<()> {
    let mut written = 0;
    while written < parts.total() {
        let rest: Vec<_> = parts.part(written, usize::MAX).collect();
        written += pal().stream_write(stream, &Transfer::next(TransferFlags::empty()), rest.as_slice().into())?;
    }
    Ok(())
}

pub fn read_all(stream: &Handle, buffer: &Sink<'_>) -> Result<()> {
    read_parts(stream, core::slice::from_ref(buffer))
}

/// Fills all of up to [`MAX_BUFFERS`] buffers.
pub fn read_parts(stream: &Handle, parts: &[Sink<'_>]) -> Result<()> {
    let mut filled = 0;
    while filled < parts.total() {
        let rest: Vec<_> = parts.part(filled, usize::MAX).collect();
        match pal().stream_read(stream, &Transfer::next(TransferFlags::empty()), rest.as_slice().into())? {
            0 => return Err(Errno::EIO),
            len => filled += len,
        }
    }
    Ok(())
}
