//! What passes between two enclaves.

use crate::{cue, pattern};
use pal_abi::*;
use pal_conformance::support::*;

/// More than one record holds.
const PIECE: usize = 20_000;

/// Each piece waits for the last to be taken.
fn send(stream: &Handle) {
    let _ = pattern().chunks(PIECE).try_for_each(|piece| write(stream, piece).and_then(|_| read(stream)).map(drop));
}

/// Says whether it all came. What did come must be right.
fn receive(stream: &Handle) -> bool {
    pattern().chunks(PIECE).all(|mut piece| {
        while !piece.is_empty() {
            let Some(got) = read_with(stream, &PLAIN, 2 * PIECE).ok().filter(|got| !got.is_empty()) else {
                return false;
            };
            piece = piece.strip_prefix(got.as_slice()).expect("the data is right");
        }
        write(stream, b"next").is_ok()
    })
}

/// Gives the stream to a child that is up and attested.
fn child(body: fn(Handle)) -> Handle {
    let child = fresh(body).stream;
    assert_eq!(read(&child).or_fail(), b"ready");
    cue();
    child
}

pub fn to_a_child() {
    send(&child(|creator| {
        write(&creator, b"ready").or_fail();
        assert!(!receive(&creator), "the lie went unnoticed");
    }));
}

pub fn from_a_child() {
    let child = child(|creator| {
        write(&creator, b"ready").or_fail();
        let _ = read(&creator).map(|_| send(&creator));
    });
    assert!(write(&child, b"go").is_err() || !receive(&child), "the lie went unnoticed");
}

pub fn handles() {
    let file = new_file("file", b"");
    let child = child(|creator| {
        write(&creator, b"ready").or_fail();
        receive_handles::<1>(&creator);
    });
    send_handles(&child, &[&file]);
    let _ = read(&child);
}

/// Lets the test change the signed manifest first.
pub fn late_child() {
    write(&device(Device::Standard(1)).or_fail(), b"ready\n").or_fail();
    read(&device(Device::Standard(0)).or_fail()).or_fail();
    new_child();
}

/// A child that isn't this enclave's like is told nothing, and says nothing.
pub fn new_child() {
    cue();
    // SAFETY: nothing is copied.
    let Ok(child) = (unsafe { pal().process_create(Creation::Fresh) }) else { return };
    instruct(&child, |creator| _ = write(&creator, b"let in"));
    assert_eq!(read(&child.stream).unwrap_or_default(), b"");
}

pub fn one_owner() {
    let child = fresh(|creator| _ = write(&creator, &start().host_user.to_le_bytes()));
    assert_eq!(read(&child.stream).or_fail(), start().host_user.to_le_bytes());
}
