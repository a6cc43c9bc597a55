//! Messages to and from `graphene-run`.

use super::pal;
use crate::sync::Mutex;
use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use once_cell::race::OnceBox;
use pal_abi::launch::{EnclaveProblem, MAX_MESSAGE, Order, Report, Use};
use pal_abi::{Device, Handle, Transfer, TransferFlags, Uri};

fn stream() -> &'static Handle {
    static STREAM: OnceBox<Handle> = OnceBox::new();
    STREAM.get_or_init(|| Box::new(super::open(&Uri::Device(Device::Launcher)).unwrap_or_default()))
}

/// Tells the launcher something. Without a launcher there is nobody to tell, so failure is silent.
pub fn report(report: &Report) {
    send(stream(), report);
}

/// Tells a launcher that makes a survey, unless this picoprocess has done so lately.
#[cold]
pub fn report_use(used: Use) {
    const MOST_REMEMBERED: usize = 1 << 16;
    static SENT: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());
    let hash = xxhash_rust::xxh3::xxh3_64(&postcard::to_allocvec(&used).unwrap_or_default());
    let mut sent = SENT.lock();
    if sent.len() == MOST_REMEMBERED {
        sent.clear();
    }
    let is_news = sent.insert(hash);
    drop(sent);
    if is_news {
        report(&Report::Used(used));
    }
}

/// Sends on a *line*: a message stream to one of the commands.
pub fn send(line: &Handle, message: &impl serde::Serialize) {
    if let Some(message) = postcard::to_allocvec(message).ok().filter(|message| message.len() <= MAX_MESSAGE) {
        let how = Transfer::next(TransferFlags::empty());
        let _ = pal().stream_write(line, &how, [message.as_slice().into()].as_slice().into());
    }
}

/// Waits for a message on a line.
pub fn receive<T: serde::de::DeserializeOwned>(line: &Handle) -> Option<T> {
    let read =
        |flags, buffer: &mut [u8]| pal().stream_read(line, &Transfer::next(flags), [buffer.into()][..].into()).ok();
    let mut message = alloc::vec![0; read(TransferFlags::PEEK | TransferFlags::WHOLE_LENGTH, &mut [])?];
    read(TransferFlags::empty(), &mut message).and_then(|_| postcard::from_bytes(&message).ok())
}

/// Waits for the launcher's next message, which is to bring `N` handles.
pub fn take_handles<const N: usize>() -> Option<[Handle; N]> {
    let (how, mut handles) = (Transfer::next(TransferFlags::empty()), [Handle::NONE; N]);
    let got = pal().rpc_recv_handle(stream(), &how, [[0].as_mut_slice().into()][..].into(), (&mut handles[..]).into());
    got.is_ok_and(|got| got.handles == N).then_some(handles)
}

/// News that is worth telling only once.
pub struct Once(AtomicBool);

impl Once {
    pub const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    #[cold]
    pub fn report(&self, news: &Report) {
        if !self.0.swap(true, Relaxed) {
            report(news);
        }
    }
}

/// Says that addresses have run out, if the host gives so few that its user can ask for more.
#[cold]
pub fn report_no_room() {
    const LARGEST_ENCLAVE: usize = 1 << 40;
    static NEWS: Once = Once::new();
    if super::start().guest_range.end < LARGEST_ENCLAVE {
        NEWS.report(&Report::EnclaveProblem(EnclaveProblem::OutOfMemory));
    }
}

/// In the first picoprocess of a split sandbox: the streams that its creator has passed on.
pub fn take_kept_streams() -> crate::errno::Result<alloc::vec::Vec<Handle>> {
    let mut handles: alloc::vec::Vec<_> = (0..pal_abi::split::MAX_KEPT).map(|_| Handle::NONE).collect();
    let (how, mut byte) = (Transfer::next(TransferFlags::empty()), [0]);
    let sinks = [byte.as_mut_slice().into()];
    let count = pal().rpc_recv_handle(stream(), &how, sinks.as_slice().into(), handles.as_mut_slice().into())?.handles;
    handles.truncate(count);
    Ok(handles)
}

/// The next order, if one has come.
pub fn take_order() -> Option<Order> {
    let mut message = [0; 16];
    let how = Transfer::next(TransferFlags::NO_WAIT);
    let len = pal().stream_read(stream(), &how, [message.as_mut_slice().into()].as_slice().into()).ok()?;
    postcard::from_bytes(message.get(..len)?).ok()
}
