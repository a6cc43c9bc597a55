//! Paths, and the entries of directories.

use crate::support::*;
use alloc::collections::BTreeMap;
use alloc::string::String;
use core::sync::atomic::Ordering::SeqCst;
use pal_abi::*;
use zerocopy::FromBytes;

pub fn creation() {
    for base in [mount("/data"), mount("/tmp")] {
        for (name, create, kind, permissions) in [
            ("directory", Create::Directory(0o1777), FileKind::Directory, 0o1777),
            ("directory/file", Create::File(0o4666), FileKind::Regular, 0o666),
            ("directory/fifo", Create::Fifo(0o2622), FileKind::Fifo, 0o622),
            ("socket", Create::Socket(0o700), FileKind::Socket, 0o700),
        ] {
            let is_open = make(base, name, create).or_fail().into_option().is_some();
            let made = stat(place(base, name)).or_fail();
            assert_eq!((made.kind, made.permissions, is_open), (kind, permissions, kind == FileKind::Regular));
            make(base, name, create).fails_with(Error::Exists);
        }
        open_with(place(base, "directory/file"), Access::Read, OpenFlags::empty(), Create::File(0)).or_fail();
        open_with(place(base, "socket"), Access::Locate, OpenFlags::DIRECTORY, Create::No)
            .fails_with(Error::NotDirectory);
        open(base, "directory", Access::Write).fails_with(Error::IsDirectory);
        open(base, "absent", Access::Read).fails_with(Error::NotFound);
        make(base, "absent/file", Create::File(0o644)).fails_with(Error::NotFound);
        make(base, &"n".repeat(256), Create::File(0o644)).fails_with(Error::NameTooLong);
        stat(place(base, &"n/".repeat(2048))).fails_with(Error::NameTooLong);
    }
}

/// Each name, and its kind.
fn list(directory: &Handle) -> BTreeMap<String, u8> {
    let mut entries = BTreeMap::new();
    loop {
        let records = read_with(directory, &Transfer::next(TransferFlags::ENTRIES), 100).or_fail();
        if records.is_empty() {
            return entries;
        }
        let mut rest = records.as_slice();
        while let Ok((header, name)) = EntryHeader::read_from_prefix(rest) {
            let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
            assert_eq!(entries.insert(String::from_utf8_lossy(name).into(), header.kind), None);
            rest = &rest[header.len.into()..];
        }
    }
}

pub fn directories() {
    let base = mount("/tmp");
    make(base, "d", Create::Directory(0o755)).or_fail();
    let directory = open(base, "d", Access::Read).or_fail();
    let names = ["a", "bb", "a longer name", "c", "e"];
    names.iter().for_each(|name| drop(make(&directory, name, Create::File(0o644)).or_fail()));
    let entries = list(&directory);
    assert_eq!(entries.len(), names.len() + 2);
    assert!(names.iter().all(|&name| [0, FileKind::Regular as u8].contains(&entries[name])));
    change(&directory, Change::Cursor(Whence::Start, 0)).or_fail();
    assert_eq!(list(&directory), entries);
    assert_eq!(stat(place(&directory, "..")).or_fail().inode, metadata(base).inode);

    change(base, Change::RemoveDirectory(bytes("d"))).fails_with(Error::NotEmpty);
    change(base, Change::Unlink(bytes("d"))).fails_with(Error::IsDirectory);
    names.iter().for_each(|name| assert_eq!(change(&directory, Change::Unlink(bytes(name))), Ok(0)));
    change(base, Change::RemoveDirectory(bytes("d"))).or_fail();
    make(&directory, "late", Create::File(0o644)).fails_with(Error::NotFound);
}

pub fn links() {
    let (base, file) = (mount("/data"), new_file("file", b"abc"));
    make(base, "hard", Create::Link(&file)).or_fail();
    assert_eq!((stat(place(base, "hard")).or_fail().inode, metadata(&file).links), (metadata(&file).inode, 2));
    make(mount("/tmp"), "hard", Create::Link(&file)).fails_with(Error::CrossMount);

    make(base, "soft", Create::Symlink(bytes("file"))).or_fail();
    open(base, "soft", Access::Read).fails_with(Error::Symlink);
    let (link, mut text) = (open(base, "soft", Access::Locate).or_fail(), [0; 8]);
    assert_eq!(metadata(&link).kind, FileKind::Symlink);
    assert_eq!(pal().stream_attr_query(&place(base, "soft"), Query::LinkTarget((&mut text[..2]).into())), Ok(2));
    assert_eq!(query(&link, Query::LinkTarget((&mut text[2..]).into())), Ok(4));
    assert_eq!(&text, b"fifile\0\0");
    query(&file, Query::LinkTarget((&mut text[..]).into())).fails_with(Error::Invalid);
    let time = Timestamp { seconds: 7, nanoseconds: 0 };
    change(&link, Change::Times(NewTime::Keep, NewTime::At(time))).or_fail();
    assert!(metadata(&link).modified == time && metadata(&file).modified != time);
}

fn rename(name: &str, to: &Handle, new_name: &str, existing: Existing) -> Result<u64> {
    change(mount("/data"), Change::Rename(Rename { name: bytes(name), to, new_name: bytes(new_name), existing }))
}

pub fn renames() {
    let (base, _a, b) = (mount("/data"), new_file("a", b"A"), new_file("b", b"B"));
    let read = |name| content(&open(base, name, Access::Read).or_fail());
    rename("a", base, "b", Existing::Refuse).fails_with(Error::Exists);
    rename("a", base, "c", Existing::Require).fails_with(Error::NotFound);
    rename("a", mount("/tmp"), "a", Existing::Replace).fails_with(Error::CrossMount);
    rename("a", base, "b", Existing::Require).or_fail();
    assert_eq!([read("a"), read("b")], [b"B", b"A"]);
    rename("b", base, "a", Existing::Replace).or_fail();
    assert_eq!([read("a"), content(&b)], [b"A", b"B"]);
    make(base, "d", Create::Directory(0o755)).or_fail();
    rename("a", &open(base, "d", Access::Locate).or_fail(), "moved", Existing::Refuse).or_fail();
    assert_eq!(read("d/moved"), b"A");
}

pub fn unlinked_files() {
    let (base, file) = (mount("/data"), new_file("file", b"abc"));
    change(base, Change::Unlink(bytes("file"))).or_fail();
    let again = open(&file, "", Access::ReadWrite).or_fail();
    change(&again, Change::Permissions(0o600)).or_fail();
    assert_eq!((content(&again), metadata(&file).links, metadata(&file).permissions), (b"abc".into(), 0, 0o600));

    let unnamed = |flags| open_with(place(base, ""), Access::ReadWrite, flags, Create::Unnamed(0o640)).or_fail();
    make(base, "named", Create::Link(&unnamed(OpenFlags::EXCLUSIVE))).fails_with(Error::NotFound);
    make(base, "named", Create::Link(&unnamed(OpenFlags::empty()))).or_fail();
    assert_eq!(stat(place(base, "named")).or_fail().permissions, 0o640);
}

fn path_from(file: &Handle, directory: &Handle) -> Result<String> {
    let mut path = [0; 64];
    let len = query(file, Query::PathFrom(directory, (&mut path[..]).into()))?;
    Ok(String::from_utf8_lossy(&path[..len as usize]).into())
}

pub fn paths_from() {
    let base = mount("/data");
    make(base, "d", Create::Directory(0o755)).or_fail();
    let (file, _lookalike) = (new_file("d/file", b""), new_file("d/file (deleted)", b""));
    rename("d", base, "e", Existing::Refuse).or_fail();
    assert_eq!([path_from(&file, base).or_fail(), path_from(base, base).or_fail()], ["e/file", ""]);
    path_from(&file, mount("/tmp")).fails_with(Error::NotFound);
    if has(Capabilities::GUEST_VIEW) {
        assert_eq!(path_from(&file, &start().view).or_fail(), "data/e/file");
    }
    change(&open(base, "e", Access::Locate).or_fail(), Change::Unlink(bytes("file"))).or_fail();
    path_from(&file, base).fails_with(Error::NotFound);
}

pub fn fifos() {
    let base = mount("/tmp");
    make(base, "fifo", Create::Fifo(0o600)).or_fail();
    let (flags, create, mode) = (OpenFlags::empty(), Create::No, StreamMode::NONBLOCKING);
    let lone_writer = Uri::File(FileOpen { place: place(base, "fifo"), access: Access::Write, mode, flags, create });
    pal().stream_open(&lone_writer).fails_with(Error::NothingThere);

    let located = forever(open(base, "fifo", Access::Locate).or_fail());
    for (base, path) in [(base, "fifo"), (located, "")] {
        let writer =
            Thread::spawn(move || assert_eq!(write(&open(base, path, Access::Write).or_fail(), b"abc"), Ok(3)));
        let reader = open(base, path, Access::Read).or_fail();
        writer.join();
        assert_eq!([read(&reader).or_fail(), read(&reader).or_fail()], [&b"abc"[..], b""]);
        drop(reader);

        change(&start().process, Change::Alarm(20 * MILLISECOND)).or_fail();
        open(base, path, Access::Read).fails_with(Error::Interrupted);
        block().attention.store(0, SeqCst);
        // The reader that gave up doesn't linger.
        eventually(|| pal().stream_open(&lone_writer).err() == Some(Error::NothingThere));
    }
}

pub fn guest_view() {
    let at = |path, resolve| stat(Place { base: mount("/data"), path: bytes(path), resolve });
    let Some(greeting) = given(Capabilities::GUEST_VIEW, at("../link/greeting", Resolve::View)) else {
        return assert_eq!(start().view.value(), Handle::NONE.value());
    };
    make(mount("/data"), "soft", Create::Symlink(bytes("/../fixed/greeting"))).or_fail();
    assert_eq!(at("soft", Resolve::View).or_fail().kind, FileKind::Symlink);
    assert_eq!(at("soft", Resolve::ViewFollow), Ok(greeting));
    at("/proc/self", Resolve::View).fails_with(Error::Symlink);
    let view = metadata(&start().view);
    assert_eq!(at("../..", Resolve::View), Ok(view));
    assert_eq!(at("/link", Resolve::View).or_fail().device, view.device);
    assert_ne!(metadata(mount("/tmp")).device, view.device);
    let names = list(&open(&start().view, "", Access::Read).or_fail());
    assert!(names.keys().eq([".", "..", "data", "fixed", "link", "proc", "tmp"]));
}
