//! Descriptors and credentials on their way.
//!
//! They travel in an *envelope*: a pipe of their own that holds their saved form. It is attached to the guest's
//! bytes as a handle, so the stream needs no framing, and a plain read drops it as Linux drops descriptors.

use super::pipe;
use crate::errno::{Errno, Result, ensure};
use crate::file::File;
use crate::host::pal;
use crate::net::{Details, Identity, Kind, MessageFlags};
use crate::snapshot::{Restorer, Save, Saver, stream};
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::{Error, Handle, MAX_HANDLES_SENT, Transfer, TransferFlags};

/// The longest saved form of the files of one message.
const MAX_SAVED: usize = 64 << 10;

/// The first message in an envelope has the saved form. Later ones only bring the handles that it had no room for.
pub fn seal(files: &[Arc<File>], sender: Option<Identity>) -> Result<Handle> {
    seal_for_bytes(0, files, sender)
}

/// The same for `len` bytes of a stream. No peek shows where they begin, and a checkpoint must know.
pub fn seal_for_bytes(len: usize, files: &[Arc<File>], sender: Option<Identity>) -> Result<Handle> {
    files.iter().try_for_each(File::prepare_to_share)?;
    let mut saved = Saver::default();
    saved.put(&(len, sender))?;
    files.to_vec().save(&mut saved)?;
    ensure!(saved.bytes.len() <= MAX_SAVED, ETOOMANYREFS);
    let [envelope, opening] = pipe(Kind::Sequenced)?;
    let mut batches = saved.handles.chunks(MAX_HANDLES_SENT);
    let write = |bytes, handles| stream::try_write(&opening, bytes, handles).map_err(|_| Errno::ETOOMANYREFS);
    write(&saved.bytes, batches.next().unwrap_or_default())?;
    batches.try_for_each(|batch| write(&[0], batch).map(drop))?;
    Ok(envelope)
}

/// Writes `bytes` with the envelope attached, and doesn't wait.
pub fn post(stream: &Handle, bytes: &[u8], envelope: &Handle) -> Result<usize> {
    Ok(pal().rpc_send_handle(stream, bytes.into(), [envelope][..].into())?)
}

/// Puts the files in `details`, and gives the sender if one is named. With `peek` the envelope can be opened again.
pub fn open(envelope: &Handle, peek: bool, details: &mut Details) -> Option<Identity> {
    let mut sender = None;
    let files = read(envelope, peek).and_then(|mut saved| {
        (_, sender) = saved.take::<(usize, _)>()?;
        saved.restore()
    });
    details.flags.set(MessageFlags::MSG_CTRUNC, files.is_err());
    details.control.files = files.unwrap_or_default();
    sender
}

/// What [`seal_for_bytes`] was told.
pub fn bytes_of(envelope: &Handle) -> Result<usize> {
    read(envelope, true)?.take()
}

fn read(envelope: &Handle, peek: bool) -> Result<Restorer> {
    let peeking = TransferFlags::PEEK | TransferFlags::NO_WAIT;
    let len = pal().stream_read(envelope, &Transfer::next(peeking | TransferFlags::WHOLE_LENGTH), [][..].into())?;
    let (mut bytes, mut handles) = (alloc::vec![0; len.min(MAX_SAVED)], Vec::new());
    let how = Transfer::next(if peek { peeking } else { TransferFlags::NO_WAIT });
    let mut take = |bytes: &mut [u8]| {
        let mut batch = [Handle::NONE; MAX_HANDLES_SENT];
        let got = pal().rpc_recv_handle(envelope, &how, [bytes.into()][..].into(), (&mut batch[..]).into())?;
        handles.extend(batch.into_iter().take(got.handles));
        Ok::<_, Error>(got.handles == MAX_HANDLES_SENT)
    };
    let mut is_full = take(&mut bytes)?;
    while is_full && !peek {
        is_full = take(&mut [0])?;
    }
    Ok(Restorer::new(bytes, handles))
}
