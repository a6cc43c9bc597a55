//! Messages to and from `graphene-run`.

use super::pal;
use alloc::boxed::Box;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use once_cell::race::OnceBox;
use pal_abi::launch::{EnclaveProblem, MAX_MESSAGE, Order, Report};
use pal_abi::{Device, Handle, Transfer, TransferFlags, Uri};

fn stream() -> &'static Handle {
    static STREAM: OnceBox<Handle> = OnceBox::new();
    STREAM.get_or_init(|| Box::new(super::open(&Uri::Device(Device::Launcher)).unwrap_or_default()))
}

/// Tells the launcher something. Without a launcher there is nobody to tell, so failure is silent.
pub fn report(report: &Report) {
    if let Some(message) = postcard::to_allocvec(report).ok().filter(|message| message.len() <= MAX_MESSAGE) {
        let how = Transfer::next(TransferFlags::empty());
        let _ = pal().stream_write(stream(), &how, [message.as_slice().into()].as_slice().into());
    }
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
