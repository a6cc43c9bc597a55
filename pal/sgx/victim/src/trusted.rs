//! Trusted files.

use crate::{cue, pattern};
use pal_abi::*;
use pal_conformance::support::*;

fn large() -> Result<Handle> {
    open(mount("/fixed"), "large", Access::Read)
}

/// Says whether all of the file came. What did come must be right, and a part mustn't look like its end.
fn is_read_whole(file: &Handle, expected: &[u8]) -> bool {
    let mut done = 0;
    while done < expected.len() {
        let Ok(part) = read_with(file, &Transfer::at(done as u64), 50_000) else { return false };
        assert!(!part.is_empty() && expected[done..].starts_with(&part));
        done += part.len();
    }
    true
}

pub fn opens() {
    new_file("forged", &pattern().into_iter().rev().collect::<alloc::vec::Vec<_>>());
    cue();
    assert!(!large().is_ok_and(|file| is_read_whole(&file, &pattern())));
}

pub fn reads() {
    let file = large().or_fail();
    cue();
    assert!(!is_read_whole(&file, &pattern()));
}

/// Having passed its check once earns a file nothing.
pub fn reads_again() {
    let (file, expected) = (large().or_fail(), pattern());
    assert!(is_read_whole(&file, &expected));
    cue();
    (0..20).for_each(|_| _ = is_read_whole(&file, &expected));
}

pub fn maps() {
    let (file, pages) = (large().or_fail(), Pages::unmapped(pattern().len() / PAGE_SIZE));
    cue();
    pages.map(&file, 0, Protection::READ, MapFlags::empty()).fails_with(Error::Io);
}
