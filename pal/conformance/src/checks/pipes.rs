//! Pipes, their names, and the handles that they carry.

use crate::support::*;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;
use pal_abi::*;

const NO_WAIT: Transfer = Transfer::next(TransferFlags::NO_WAIT);
const PEEK: Transfer = Transfer::next(TransferFlags::PEEK);

pub fn one_way() {
    let (reader, writer) = pipe(PipeKind::OneWay);
    assert_eq!(metadata(&reader).kind, FileKind::Fifo);
    assert!(change(&writer, Change::Capacity(100_000)).or_fail() >= 100_000);
    assert!(query(&reader, Query::Capacity).or_fail() >= 100_000);
    read_with(&reader, &PEEK, 1).fails_with(Error::WouldBlock);
    change(&reader, Change::Mode(StreamMode::NONBLOCKING)).or_fail();
    read(&reader).fails_with(Error::WouldBlock);
    write(&writer, b"abc").or_fail();
    assert_eq!(read_with(&reader, &PEEK, 2).or_fail(), b"ab");
    assert_eq!(query(&reader, Query::Unread), Ok(3));
    drop(writer);
    assert_eq!([read(&reader).or_fail(), read(&reader).or_fail()], [&b"abc"[..], b""]);
    let (_, writer) = pipe(PipeKind::OneWay);
    write(&writer, b"abc").fails_with(Error::BrokenPipe);
}

pub fn two_way() {
    let (near, far) = pipe(PipeKind::Bytes);
    read_with(&far, &NO_WAIT, 9).fails_with(Error::WouldBlock);
    write(&near, b"abc").or_fail();
    assert!(query(&near, Query::Unsent).or_fail() >= 3);
    assert_eq!(read_with(&far, &PEEK, 2).or_fail(), b"ab");
    change(&near, Change::Shutdown(Readiness::WRITE)).or_fail();
    assert_eq!([read(&far).or_fail(), read(&far).or_fail()], [&b"abc"[..], b""]);
    write(&near, b"x").fails_with(Error::BrokenPipe);

    assert!(query(&far, Query::Capacity).or_fail() >= 4096);
    while write_with(&far, &NO_WAIT, &[1; 4096]).is_ok() {}
    let halves = [Source::from(&b"a"[..]), Source::from(&b"b"[..])];
    pal().stream_write(&far, &NO_WAIT, halves.as_slice().into()).fails_with(Error::WouldBlock);
    assert_eq!(read_with(&near, &PLAIN, 1).or_fail(), [1]);
}

pub fn messages() {
    let (near, far) = pipe(PipeKind::Messages);
    let large = alloc::vec![7; 128 << 10];
    for message in [&b"first"[..], b"second", &large] {
        assert_eq!(write(&near, message), Ok(message.len()));
    }
    assert_eq!(read_with(&far, &PLAIN, 3).or_fail(), b"fir");
    let mut byte = [0];
    let whole = Transfer::next(TransferFlags::WHOLE_LENGTH);
    assert_eq!(pal().stream_read(&far, &whole, [Sink::from(&mut byte[..])].as_slice().into()), Ok(6));
    assert_eq!(read_with(&far, &PLAIN, 256 << 10).or_fail(), large);
}

fn name(kind: PipeKind) -> PipeName<'static> {
    PipeName { name: bytes("a\0name"), kind }
}

fn named(uri: Uri<'_>) -> Result<Handle> {
    Ok(pal().stream_open(&uri)?.stream)
}

pub fn servers() {
    named(Uri::Pipe(name(PipeKind::Bytes))).fails_with(Error::NotFound);
    named(Uri::PipeServer(name(PipeKind::OneWay))).fails_with(Error::Invalid);
    let server = named(Uri::PipeServer(name(PipeKind::Bytes))).or_fail();
    named(Uri::PipeServer(name(PipeKind::Bytes))).fails_with(Error::Exists);
    named(Uri::Pipe(name(PipeKind::Messages))).fails_with(Error::NotFound);

    let child = fresh(|_| assert_eq!(write(&named(Uri::Pipe(name(PipeKind::Bytes))).or_fail(), b"hello"), Ok(5)));
    wait(&child.process, &FOREVER).or_fail();
    assert_eq!(wait(&pal().stream_get_event(&server, Readiness::READ).or_fail(), &NOT_AT_ALL), Ok(Readiness::READ));
    assert_eq!(read(&pal().server_wait_for_client(&server).or_fail()).or_fail(), b"hello");

    block().attention.store(INTERRUPT, SeqCst);
    pal().server_wait_for_client(&server).fails_with(Error::Interrupted);
    change(&server, Change::Mode(StreamMode::NONBLOCKING)).or_fail();
    pal().server_wait_for_client(&server).fails_with(Error::WouldBlock);
    drop(server);
    named(Uri::Pipe(name(PipeKind::Bytes))).fails_with(Error::NotFound);
    named(Uri::PipeServer(name(PipeKind::Bytes))).or_fail();
}

pub fn published_ends() {
    let name = name(PipeKind::Messages);
    let _server = named(Uri::PipeServer(name)).or_fail();
    let (near, far) = pipe(PipeKind::Messages);
    change(&far, Change::Publish(name.name)).or_fail();
    change(&near, Change::Publish(name.name)).fails_with(Error::Exists);
    drop(far);
    write(&named(Uri::Published(name.name)).or_fail(), b"abc").or_fail();
    assert_eq!(read(&near).or_fail(), b"abc");
    drop(near);
    named(Uri::Published(name.name)).fails_with(Error::NotFound);
}

pub fn handles_travel() {
    let child = fresh(|creator| {
        let [file, writer, process] = receive_handles(&creator);
        write(&writer, &content(&file)).or_fail();
        write(&creator, &query(&process, Query::Identity).or_fail().to_ne_bytes()).or_fail();
        pal().thread_interrupt(&process).or_fail();
    });
    let (reader, writer) = pipe(PipeKind::OneWay);
    send_handles(&child.stream, &[&new_file("file", b"abc"), &writer, &start().process]);
    drop(writer);
    assert_eq!([read(&reader).or_fail(), read(&reader).or_fail()], [&b"abc"[..], b""]);
    assert_eq!(read(&child.stream).or_fail(), query(&start().process, Query::Identity).or_fail().to_ne_bytes());
    take_attention(DOORBELL);

    let ((near, far), (reader, writer)) = (pipe(PipeKind::Bytes), pipe(PipeKind::OneWay));
    pal().rpc_send_handle(&near, bytes(""), [&writer].as_slice().into()).fails_with(Error::Invalid);
    send_handles(&near, &[&writer; MAX_HANDLES_SENT]);
    send_handles(&near, &[&writer]);
    drop(writer);
    // Those that find no room, or that a plain read passes over, are released.
    receive_handles::<2>(&far);
    read(&far).or_fail();
    assert_eq!(read(&reader).or_fail(), b"");
}

pub fn interrupted_reads() {
    let (reader, writer) = pipe(PipeKind::OneWay);
    change(&start().process, Change::Alarm(10 * MILLISECOND)).or_fail();
    let outcome = read_with(&reader, &Transfer::next(TransferFlags::INTERRUPTIBLE), 1);
    assert!(matches!(outcome, Err(Error::Interrupted | Error::Preempted)));

    // Without the flag, neither the bit that is set nor a new interrupt ends the wait.
    Thread::spawn(move || {
        for _ in 0..20 {
            pal().thread_interrupt(&start().thread).or_fail();
            pal().thread_yield_execution().or_fail();
        }
        write(&writer, b"late").or_fail();
    });
    assert_eq!(read(&reader).or_fail(), b"late");
}

pub fn many_handles() {
    let (reader, writer) = pipe(PipeKind::OneWay);
    let readers: Vec<_> = (0..10_000).map(|_| named(Uri::Same(&reader)).or_fail()).collect();
    let events: Vec<_> =
        readers.iter().map(|reader| pal().stream_get_event(reader, Readiness::READ).or_fail()).collect();
    let mut items: Vec<_> = events.iter().map(WaitItem::new).collect();
    write(&writer, b"x").or_fail();
    assert_eq!(pal().objects_wait_any(items.as_mut_slice().into(), &FOREVER), Ok(10_000));
}
