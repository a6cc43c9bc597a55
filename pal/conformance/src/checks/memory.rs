//! Mappings and page stores.

use super::exceptions::touch;
use crate::support::*;
use pal_abi::*;

const PRIVATE: MapFlags = MapFlags::empty();

pub fn zeroed_pages() {
    let pages = Pages::zeroed(3);
    (0..2).for_each(|index| pages.page(index).set(1));
    let mut resident = [9; 3];
    query(&start().process, Query::Residency(pages.range(), (&mut resident[..]).into())).or_fail();
    assert_eq!(resident[..2], [1, 1]);
    assert_eq!(query(&start().process, Query::FirstUsed(pages.range())), Ok(pages.range().start as u64));
    for hint in [PageChange::Prefetch, PageChange::LargePages(true), PageChange::LargePages(false)] {
        pages.change(hint).or_fail();
    }
    pages.page(0).change(PageChange::Discard).or_fail();
    assert_eq!([pages.get(), pages.page(1).get()], [0, 1]);
    pages.allocate(Protection::READ, MapFlags::POPULATE).or_fail();
    assert_eq!(pages.page(1).get(), 0);
    pages.page(1).free().or_fail();
    touch(pages.page(1), Protection::READ, Some(Cause::Unmapped));
    pages.doubled().free().or_fail();
    touch(pages.page(2), Protection::READ, Some(Cause::Unmapped));
}

pub fn protection() {
    let page = Pages::zeroed(1);
    let jump_to_r12 = [0x41, 0xff, 0xe4];
    // SAFETY: the page is writable, and holds no Rust value.
    unsafe { (page.range().start as *mut [u8; 3]).write(jump_to_r12) };
    for rights in [Protection::empty(), Protection::READ, Protection::WRITE, Protection::EXECUTE] {
        page.change(PageChange::Protect(rights)).or_fail();
        for wanted in Protection::all() {
            let is_allowed = rights == wanted || wanted == Protection::READ && !rights.is_empty();
            touch(page, wanted, (!is_allowed).then_some(Cause::Protection));
        }
    }
}

pub fn moves() {
    let (old, new) = (Pages::zeroed(1), Pages::unmapped(2));
    old.set(5);
    let Some(()) = given(Capabilities::REMAP, old.move_to(new)) else { return };
    touch(old, Protection::READ, Some(Cause::Unmapped));
    new.move_to(new.doubled()).or_fail();
    assert_eq!([new.get(), new.doubled().page(3).get()], [5, 0]);
}

pub fn private_files() {
    let mut data = alloc::vec![1; PAGE_SIZE];
    data.push(2);
    let (file, pages) = (new_file("file", &data), Pages::unmapped(2));
    pages
        .map(&open(mount("/data"), "file", Access::Read).or_fail(), PAGE_SIZE as u64, Protection::WRITE, PRIVATE)
        .or_fail();
    pages.set(3);
    assert_eq!(read_with(&file, &Transfer::at(PAGE_SIZE as u64), 9).or_fail(), [2]);
    pages.change(PageChange::Discard).or_fail();
    assert_eq!(pages.get(), 2);
    touch(pages.page(1), Protection::READ, Some(Cause::BeyondFile));
    pages.map(&pipe(PipeKind::OneWay).0, 0, Protection::READ, PRIVATE).fails_with(Error::NotMappable);
}

pub fn shared_files() {
    let (file, page) = (new_file("file", b"a"), Pages::unmapped(1));
    let Some(()) = given(Capabilities::SHARED_MEMORY, page.map(&file, 0, Protection::WRITE, MapFlags::SHARED)) else {
        return;
    };
    page.set(b'b');
    assert_eq!(content(&file), b"b");
    write_with(&file, &Transfer::at(0), b"c").or_fail();
    assert_eq!(page.get(), b'c');
    page.map(&open(&file, "", Access::Read).or_fail(), 0, Protection::READ, MapFlags::SHARED).or_fail();
    page.change(PageChange::Protect(Protection::WRITE)).fails_with(Error::Denied);

    page.allocate(Protection::WRITE, MapFlags::SHARED).or_fail();
    page.set(1);
    page.change(PageChange::Punch).or_fail();
    assert_eq!(page.get(), 0);
}

pub fn stores() {
    let pages = Pages::zeroed(3);
    let Some(store) = given(Capabilities::BULK_IPC, pal().physical_memory_store()) else {
        pal().physical_memory_commit(&Handle::NONE, 0, pages.range()).fails_with(Error::Unsupported);
        return pages.map_store(&Handle::NONE, 0).fails_with(Error::Unsupported);
    };
    (0..3).for_each(|index| pages.page(index).set(10 + index as u8));
    pages.page(1).change(PageChange::Protect(Protection::empty())).or_fail();
    pal().physical_memory_commit(&store, PAGE_SIZE as u64, pages.range()).or_fail();
    pages.set(99);
    let child = fresh(|creator| {
        let ([store], pages) = (receive_handles(&creator), Pages::unmapped(3));
        pages.map_store(&store, PAGE_SIZE as u64).or_fail();
        let seen = [0, 1, 2].map(|index| pages.page(index).get());
        pages.set(98);
        write(&creator, &seen).or_fail();
    });
    send_handles(&child.stream, &[&store]);
    assert_eq!(read(&child.stream).or_fail(), [10, 0, 12]);
    pages.map_store(&store, PAGE_SIZE as u64).or_fail();
    assert_eq!(pages.get(), 10);
}
