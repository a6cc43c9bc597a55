//! The tools of a lie.

use core::sync::atomic::Ordering::SeqCst;
use pal_abi::launch::Report;
use pal_abi::{Device, Error, Result, Transfer, TransferFlags, Uri};
use serde::{Deserialize, Serialize};
use sgx_calls::{Call, Frame, MAX_DATA};
use sgx_untrusted::host::pal;
use sgx_untrusted::serve::{Exchange, answer};

fn exchange(frame: &Frame) -> Exchange<'_> {
    // SAFETY: the frame's thread waits. Only a lie that means to race with it keeps a part for longer.
    unsafe { Exchange::of(frame) }
}

pub fn request<'a, C: Deserialize<'a>>(frame: &'a Frame) -> C {
    postcard::from_bytes(exchange(frame).request).expect("the enclave is honest")
}

pub fn data(frame: &Frame) -> &'static mut [u8; MAX_DATA] {
    // SAFETY: as for `exchange`, and a frame is never freed.
    unsafe { &mut *frame.data.get() }
}

pub fn reply<C: Call>(frame: &Frame) -> Result<C::Reply> {
    postcard::from_bytes(exchange(frame).reply).expect("it is the honest one")
}

/// Puts any value where the reply belongs.
pub fn put(frame: &Frame, reply: impl Serialize) {
    postcard::to_slice(&reply, exchange(frame).reply).expect("it fits");
}

pub fn succeed(frame: &Frame, reply: impl Serialize) {
    put(frame, Ok::<_, Error>(reply));
}

pub fn fail(frame: &Frame, error: Error) {
    put(frame, Err::<(), _>(error));
}

/// Neither success nor failure.
pub fn babble(_: u32, frame: &Frame) {
    put(frame, [0xffu8; 32]);
}

/// Serves the call, and has `change` alter a reply of success and its data.
pub fn tamper<C: Call>(thread: u32, frame: &Frame, change: impl FnOnce(&mut C::Reply, &mut [u8])) {
    answer(thread, frame);
    if let Ok(mut reply) = reply::<C>(frame) {
        change(&mut reply, data(frame));
        succeed(frame, reply);
    }
}

/// Serves another call than the one that was made.
pub fn serve_instead<C: Call>(thread: u32, frame: &Frame, call: &C) {
    let encoded = postcard::to_allocvec(call).expect("a vector takes any value");
    // SAFETY: as for `exchange`.
    unsafe { (&mut *frame.request.get())[..encoded.len()].copy_from_slice(&encoded) };
    frame.request_len.store(encoded.len() as u32, SeqCst);
    frame.call.store(C::NUMBER as u32, SeqCst);
    answer(thread, frame);
}

pub fn tell_launcher(report: &Report) {
    let launcher = pal().stream_open(&Uri::Device(Device::Launcher)).expect("there is a launcher").stream;
    let (how, message) = (Transfer::next(TransferFlags::empty()), postcard::to_allocvec(report).expect("it fits"));
    pal().stream_write(&launcher, &how, [message.as_slice().into()].as_slice().into()).expect("it listens");
}
