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
    // The hash tree is a file too, and has lies of its own.
    large().or_fail();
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

pub fn discards() {
    let (file, pages) = (large().or_fail(), Pages::unmapped(pattern().len() / PAGE_SIZE));
    pages.map(&file, 0, Protection::READ, MapFlags::empty()).or_fail();
    pages.page(0).change(PageChange::Protect(Protection::READ | Protection::WRITE)).or_fail();
    cue();
    pages.page(1).change(PageChange::Discard).or_fail();
    assert_eq!(pages.page(1).get(), pattern()[PAGE_SIZE]);
    let _ = pages.page(0).change(PageChange::Discard);
    panic!("the program goes on with zeros");
}

pub fn finds() {
    cue();
    let _ = large();
    panic!("the program goes on without the file");
}
