//! Lies about the records of a session.

use crate::forge::{data, request, serve_instead, succeed, tamper};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
use sgx_calls::{Delivery, Frame, Receive, Write};
use sgx_untrusted::serve::answer;

/// Counts the transfers, and is true for the one that is meddled with.
fn is_chosen() -> bool {
    static SEEN: AtomicU32 = AtomicU32::new(0);
    SEEN.fetch_add(1, SeqCst) == 5
}

/// Sends what `change` makes of the records, and says that they went.
fn send(thread: u32, frame: &Frame, change: impl FnOnce(Vec<u8>) -> Vec<u8>) {
    let call: Write = request(frame);
    let records = change(data(frame)[..call.len as usize].into());
    data(frame)[..records.len()].copy_from_slice(&records);
    if !records.is_empty() {
        serve_instead(thread, frame, &Write { len: records.len() as u32, ..call });
    }
    succeed(frame, u64::from(call.len));
}

/// The session's first five transfers are honest.
fn send_once(thread: u32, frame: &Frame, change: impl FnOnce(Vec<u8>) -> Vec<u8>) {
    if is_chosen() { send(thread, frame, change) } else { answer(thread, frame) }
}

pub fn send_twice(thread: u32, frame: &Frame) {
    send_once(thread, frame, |records| records.repeat(2));
}

pub fn send_changed(thread: u32, frame: &Frame) {
    send_once(thread, frame, |mut records| {
        *records.last_mut().expect("there are some") ^= 1;
        records
    });
}

/// A lone record that is held back only stalls a session, so this and the next wait for a transfer that has several.
pub fn send_swapped(thread: u32, frame: &Frame) {
    send(thread, frame, |records| {
        let (first, rest) = split_records(&records);
        [rest, first].concat()
    });
}

pub fn send_with_a_gap(thread: u32, frame: &Frame) {
    send(thread, frame, |records| match split_records(&records) {
        (_, []) => records,
        (_, rest) => rest.into(),
    });
}

/// The first whole TLS record, and the rest.
fn split_records(records: &[u8]) -> (&[u8], &[u8]) {
    const HEADER: usize = 5;
    let len = records.get(3..HEADER).map_or(0, |len| HEADER + usize::from(len[0]) * 256 + usize::from(len[1]));
    records.split_at(len.min(records.len()))
}

pub fn receive_changed(thread: u32, frame: &Frame) {
    tamper::<Receive>(thread, frame, |&mut Delivery { len, .. }, data| {
        if len > 0 && is_chosen() {
            data[len as usize - 1] ^= 1;
        }
    });
}

pub fn receive_twice(thread: u32, frame: &Frame) {
    tamper::<Receive>(thread, frame, |delivery, data| {
        if delivery.len > 0 && is_chosen() {
            data.copy_within(..delivery.len as usize, delivery.len as usize);
            delivery.len *= 2;
        }
    });
}
