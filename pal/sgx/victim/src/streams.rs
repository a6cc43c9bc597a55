//! The host's own streams. A check that ends with [`caught`] expects the enclave to end first.

use crate::cue;
use pal_abi::*;
use pal_conformance::support::*;

#[track_caller]
fn caught<T>(_: Result<T>) {
    panic!("the lie got through");
}

fn file() -> Handle {
    let file = new_file("file", b"abc");
    cue();
    file
}

pub fn opens() {
    caught(open(&file(), "", Access::Read));
}

pub fn closes() {
    let kept = new_file("kept", b"kept");
    drop(file());
    assert_eq!(content(&kept), b"kept");
}

pub fn reads() {
    caught(read_with(&file(), &Transfer::at(0), 2));
}

pub fn reads_fail() {
    read_with(&file(), &Transfer::at(0), 2).fails_with(Error::Io);
}

pub fn reads_go_on() {
    let input = device(Device::Standard(0)).or_fail();
    cue();
    assert_eq!(read_with(&input, &Transfer::next(TransferFlags::INTERRUPTIBLE), 9).or_fail(), b"input");
}

pub fn writes() {
    caught(write_with(&file(), &Transfer::at(0), b"ab"));
}

pub fn lists() {
    let directory = open(mount("/data"), "", Access::Read).or_fail();
    cue();
    caught(read_with(&directory, &Transfer::next(TransferFlags::ENTRIES), 256));
}

pub fn flushes() {
    let file = file();
    let outcomes = [pal().stream_flush(&file, Flush::File), pal().stream_set_length(&file, &Resize::To(3))];
    assert!(outcomes.contains(&Err(Error::Io)) && outcomes.contains(&Ok(())));
}

pub fn accepts() {
    let server = pal().stream_open(&Uri::Network(Protocol::Tcp, Family::V4)).or_fail().stream;
    cue();
    caught(pal().server_wait_for_client(&server));
}

pub fn describes() {
    caught(stat(place(&file(), "")));
}

pub fn asks() {
    caught(query(&file(), Query::PathFrom(mount("/data"), (&mut [0; 16][..]).into())));
}

pub fn seeks() {
    caught(change(&file(), Change::Cursor(Whence::Start, 0)));
}

pub fn quotes() {
    let quoting = device(Device::Attestation(Evidence::Quote)).or_fail();
    cue();
    caught(write(&quoting, &[0; Evidence::DATA]));
}
