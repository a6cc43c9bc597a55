//! The data and the attributes of open files.

use crate::support::*;
use pal_abi::*;

pub fn offsets() {
    let file = new_file("file", b"abcdef");
    assert_eq!(write_with(&file, &Transfer::at(8), b"z"), Ok(1));
    assert_eq!(read_with(&file, &Transfer::at(4), 99).or_fail(), b"ef\0\0z");
    assert_eq!(read_with(&file, &Transfer::at(9), 99).or_fail(), b"");
    for depth in [Flush::Data, Flush::File, Flush::FileSystem] {
        pal().stream_flush(&file, depth).or_fail();
    }
    let reader = open(mount("/data"), "file", Access::Read).or_fail();
    assert_eq!(content(&reader), b"abcdef\0\0z");
    write_with(&reader, &Transfer::at(0), b"x").fails_with(Error::BadHandle);
    read_with(&open(mount("/data"), "file", Access::Locate).or_fail(), &Transfer::at(0), 1)
        .fails_with(Error::BadHandle);
    read(&Handle::NONE).fails_with(Error::BadHandle);
}

pub fn many_buffers() {
    let file = new_file("file", b"");
    let sources: alloc::vec::Vec<Source<'_>> = b"0123".chunks(1).cycle().take(MAX_BUFFERS).map(Into::into).collect();
    assert_eq!(pal().stream_write(&file, &Transfer::at(0), sources.as_slice().into()), Ok(MAX_BUFFERS));
    let (mut first, mut second) = ([0; 2], [0; 4]);
    let sinks = [Sink::from(&mut first[..]), Sink::from(&mut second[..])];
    assert_eq!(pal().stream_read(&file, &Transfer::at(MAX_BUFFERS as u64 - 5), sinks.as_slice().into()), Ok(5));
    assert_eq!((&first, &second), (b"30", b"123\0"));
}

pub fn bad_buffers() {
    let (file, nowhere) = (new_file("file", b"abc"), Pages::unmapped(1).range().start);
    pal()
        .stream_write(&file, &Transfer::at(0), [Source::at(nowhere, 1)].as_slice().into())
        .fails_with(Error::BadAddress);
    // SAFETY: nothing is there.
    let sinks = [unsafe { Sink::at(nowhere, 1) }];
    pal().stream_read(&file, &Transfer::at(0), sinks.as_slice().into()).fails_with(Error::BadAddress);
}

pub fn modes() {
    let file = new_file("file", b"abc");
    let same = pal().stream_open(&Uri::Same(&file)).or_fail().stream;
    change(&file, Change::Mode(StreamMode::APPEND)).or_fail();
    drop(file);
    let (mut access, mut mode) = (Access::Locate, StreamMode::empty());
    query(&same, Query::Mode(&mut access, &mut mode)).or_fail();
    assert_eq!((access, mode), (Access::ReadWrite, StreamMode::APPEND));
    write_with(&same, &Transfer::at(0), b"d").or_fail();
    assert_eq!(content(&same), b"abcd");
}

pub fn cursors() {
    let file = new_file("file", b"abcdef");
    let Some(first) = given(Capabilities::CURSORS, read_with(&file, &PLAIN, 2)) else { return };
    let same = pal().stream_open(&Uri::Same(&file)).or_fail().stream;
    assert_eq!([first, read_with(&same, &PLAIN, 2).or_fail()], [b"ab", b"cd"]);
    assert_eq!(change(&file, Change::Cursor(Whence::Current, -1)), Ok(3));
    assert_eq!(change(&file, Change::Cursor(Whence::End, -1)), Ok(5));
    assert_eq!(change(&file, Change::Cursor(Whence::Hole, 0)), Ok(6));
    change(&file, Change::Cursor(Whence::Data, 6)).fails_with(Error::NothingThere);
    change(&file, Change::Cursor(Whence::Start, -1)).fails_with(Error::Invalid);
    change(&pipe(PipeKind::OneWay).0, Change::Cursor(Whence::Start, 0)).fails_with(Error::NotSeekable);
}

pub fn lengths() {
    let file = new_file("file", b"abcdef");
    pal().stream_set_length(&file, &Resize::To(2)).or_fail();
    pal().stream_set_length(&file, &Resize::To(4)).or_fail();
    assert_eq!(content(&file), b"ab\0\0");
    let optional = |change| match pal().stream_set_length(&file, &change) {
        Err(Error::Unsupported) => false,
        result => result.map(|()| true).or_fail(),
    };
    if optional(Resize::Punch(Extent { offset: 0, len: 1 })) {
        assert_eq!(content(&file), b"\0b\0\0");
    }
    if optional(Resize::Reserve(Extent { offset: 0, len: 9000 })) {
        assert_eq!(metadata(&file).size, 4);
    }
    if optional(Resize::Allocate(Extent { offset: 0, len: 9000 })) {
        assert_eq!(metadata(&file).size, 9000);
    }
    open_with(place(mount("/data"), "file"), Access::Write, OpenFlags::TRUNCATE, Create::No).or_fail();
    assert_eq!(metadata(&file).size, 0);
}

pub fn attributes() {
    new_file("file", b"abc");
    let file = open(mount("/data"), "file", Access::Locate).or_fail();
    let (before, time) = (metadata(&file), Timestamp { seconds: 86_400, nanoseconds: 5 });
    assert_eq!((before.kind, before.permissions, before.links, before.size), (FileKind::Regular, 0o644, 1, 3));
    assert_eq!((before.user, before.group), (start().host_user, start().host_group));
    change(&file, Change::Permissions(0o6751)).or_fail();
    change(&file, Change::Times(NewTime::Keep, NewTime::At(time))).or_fail();
    let after = stat(place(mount("/data"), "file")).or_fail();
    assert_eq!((after.permissions, after.accessed, after.modified), (0o751, before.accessed, time));
    assert_eq!(after, metadata(&file));
    let mut storage = FileSystemInfo::default();
    query(&file, Query::FileSystem(&mut storage)).or_fail();
    assert!(storage.block_size >= 512 && storage.name_limit >= 255);
}

pub fn xattrs() {
    let (file, name) = (new_file("file", b""), bytes("user.colour"));
    let set = |name, existing| change(&file, Change::SetXattr(name, bytes("red"), existing));
    match set(name, Existing::Require) {
        Err(Error::Unsupported) => return,
        result => result.fails_with(Error::NoAttribute),
    }
    set(name, Existing::Refuse).or_fail();
    set(name, Existing::Refuse).fails_with(Error::Exists);
    set(bytes("security.capability"), Existing::Replace).fails_with(Error::Unsupported);
    let mut buffer = [0; 12];
    assert_eq!(query(&file, Query::Xattr(name, (&mut buffer[..0]).into())), Ok(3));
    query(&file, Query::Xattr(name, (&mut buffer[..2]).into())).fails_with(Error::BufferTooSmall);
    assert_eq!(query(&file, Query::Xattr(name, (&mut buffer[..]).into())), Ok(3));
    assert_eq!(&buffer[..3], b"red");
    assert_eq!(query(&file, Query::XattrNames((&mut buffer[..]).into())), Ok(12));
    assert_eq!(&buffer, b"user.colour\0");
    change(&file, Change::RemoveXattr(name)).or_fail();
    change(&file, Change::RemoveXattr(name)).fails_with(Error::NoAttribute);
}

fn exclusive(owner: LockOwner) -> Lock {
    Lock { owner, kind: LockKind::Exclusive, extent: Extent { offset: 2, len: 3 } }
}

pub fn locks() {
    let reopen = || open(mount("/data"), "file", Access::ReadWrite).or_fail();
    let other = new_file("file", b"");
    for owner in [LockOwner::Stream, LockOwner::WholeFile] {
        let holder = reopen();
        let Some(_) = given(Capabilities::LOCKS, change(&holder, Change::Lock(exclusive(owner)))) else { return };
        change(&other, Change::Lock(exclusive(owner))).fails_with(Error::WouldBlock);
        drop(holder);
        change(&reopen(), Change::Lock(exclusive(owner))).or_fail();
    }
    let child = fresh(|creator| {
        let file = open(mount("/data"), "file", Access::Write).or_fail();
        change(&file, Change::Lock(exclusive(LockOwner::Process))).or_fail();
        write(&creator, b"locked").or_fail();
        read(&creator).or_fail();
    });
    read(&child.stream).or_fail();
    let mut lock = Lock { kind: LockKind::Shared, extent: Extent::default(), ..exclusive(LockOwner::Process) };
    assert_eq!(query(&other, Query::LockConflict(&mut lock)), query(&child.process, Query::Identity));
    assert_eq!(lock, exclusive(LockOwner::Process));
    drop(child);
    change(&other, Change::LockWaiting(lock)).or_fail();
}

pub fn read_only_mounts() {
    let fixed = mount("/fixed");
    let file = open(fixed, "greeting", Access::Read).or_fail();
    assert_eq!(content(&file), b"hello\n");
    open(fixed, "greeting", Access::Write).fails_with(Error::ReadOnly);
    open(&file, "", Access::Write).fails_with(Error::ReadOnly);
    make(fixed, "new", Create::File(0o644)).fails_with(Error::ReadOnly);
    make(fixed, "new", Create::Directory(0o755)).fails_with(Error::ReadOnly);
    make(fixed, "greeting", Create::Directory(0o755)).fails_with(Error::Exists);
    change(fixed, Change::Unlink(bytes("greeting"))).fails_with(Error::ReadOnly);
    change(&file, Change::Permissions(0o600)).fails_with(Error::ReadOnly);
    change(&file, Change::Times(NewTime::Now, NewTime::Now)).fails_with(Error::ReadOnly);
}
