//! A guest that asks a split for more than it has, and a worker that is taken over after its split.

use crate::raw::{argument, fd, host, request, terminated};
use linux_common::files::{NewFile, Opening};
use linux_common::protocol::{Node, Request};
use linux_common::sys::{Errno, Fd};
use linux_raw_sys::errno::ESRCH;
use linux_raw_sys::general::{__NR_openat, AT_FDCWD, O_RDONLY, O_WRONLY};
use pal_abi::split::Fate;
use pal_abi::*;
use pal_conformance::splitting::{fate, kept, split};
use pal_conformance::support::*;

/// Whether the kernel or the monitor opens `path`. The monitor takes one `..` at a time.
fn opens(base: Fd, path: &str, access: Access) -> bool {
    let how = Opening { access, mode: StreamMode::empty(), flags: OpenFlags::empty(), new: NewFile::No };
    let flags = if access == Access::Write { O_WRONLY } else { O_RDONLY };
    host!(__NR_openat, base, terminated(path).as_ptr(), flags, 0).is_ok()
        || request(Request::Open(path.as_bytes(), how), &[base]).is_ok()
}

fn reaches_bob(alice: &Handle) -> bool {
    opens(fd(alice), "../bob/notes", Access::Read)
        || opens(fd(alice), "to-bob/notes", Access::Read)
        || opens(AT_FDCWD, "/data/bob/notes", Access::Read)
        || open(alice, "..", Access::Locate).is_ok_and(|above| opens(fd(&above), "bob/notes", Access::Read))
}

fn has_pipe_name() -> bool {
    request(Request::Connect(b"old", PipeKind::Bytes), &[]).is_ok()
}

fn locate(path: &str) -> Handle {
    open(mount("/data"), path, Access::Locate).or_fail()
}

/// `/data` has `alice` and `bob`, each with `notes`, and the link `alice/to-bob`.
pub fn worker_taken_over() {
    let (alice, (near, far)) = (locate("alice"), pipe(PipeKind::Bytes));
    let bobs_notes = open(&locate("bob"), "notes", Access::Read).or_fail();
    let _server = pal().stream_open(&Uri::PipeServer(PipeName { name: bytes("old"), kind: PipeKind::Bytes })).or_fail();
    make(mount("/tmp"), "old", Create::File(0o644)).or_fail();
    // Before the split, every attempt works.
    assert!(reaches_bob(&alice) && opens(fd(&alice), "notes", Access::Write) && has_pipe_name());
    let sibling = fresh(|creator| drop(read(&creator)));
    let sibling_id = query(&sibling.process, Query::Identity).or_fail() as u32;
    assert_eq!(request(Request::Process(sibling_id), &[]), Ok(0));

    let worker = split(&[("/data/alice", false, Some(&alice))], &[&far, &bobs_notes]).or_fail();
    instruct(&worker, |creator| {
        let ([stream, bobs_notes], alice) = (kept(), mount("/data/alice"));
        assert!(opens(fd(alice), "notes", Access::Read) && !opens(fd(alice), "notes", Access::Write));
        assert!(request(Request::Make(b"new", Node::Directory(0o755)), &[fd(alice)]).is_err());
        assert!(!reaches_bob(alice) && !has_pipe_name() && !opens(fd(mount("/tmp")), "old", Access::Read));
        // Whatever else it was left holding leads nowhere either.
        assert!((0..256).all(|any| !opens(any, "bob/notes", Access::Read) && !opens(any, "old", Access::Read)));
        assert!(!opens(fd(&bobs_notes), "", Access::Write));
        assert!(request(Request::Permissions(0o777), &[fd(&bobs_notes)]).is_err());
        split(&[("/data/alice", true, None)], &[]).fails_with(Error::Denied);
        split(&[("/data/bob/notes", false, Some(&bobs_notes))], &[]).fails_with(Error::Denied);
        write(&creator, b"!").or_fail();
        for stream in [stream, creator] {
            let (mut handles, mut id) = ([Handle::NONE], [0; 4]);
            let (sinks, how) = ([Sink::from(&mut id[..])], Transfer::next(TransferFlags::empty()));
            let received = pal().rpc_recv_handle(&stream, &how, sinks.as_slice().into(), handles.as_mut_slice().into());
            assert_eq!(received, Ok(Received { bytes: 4, handles: 0 }));
            assert_eq!(request(Request::Process(u32::from_ne_bytes(id)), &[]), Err(Errno(ESRCH)));
        }
    });
    if read(&worker.stream).or_fail() == b"!" {
        for stream in [&near, &worker.stream] {
            let handles = [mount("/data")];
            pal().rpc_send_handle(stream, sibling_id.to_ne_bytes()[..].into(), handles[..].into()).or_fail();
        }
    }
    assert_eq!(fate(&worker), Fate::Exited(0));
}

/// `/data` has a socket `socket`, a link `out` to the folder above, and the read-only mount `alice/fixed`. The argument
/// is the host's path to `secret`, which is in that folder and is the standard input.
pub fn wider_requests() {
    let (alice, secret) = (locate("alice"), device(Device::Standard(0)).or_fail());
    let greeting = open(mount("/fixed"), "greeting", Access::Locate).or_fail();
    let socket = locate("socket");
    for path in [
        ("/fixed", true, None),
        ("/fixed/greeting", true, Some(&greeting)),
        ("/data/alice/fixed", true, None),
        ("/data/../secret", false, Some(&secret)),
        ("/data/out/secret", false, Some(&secret)),
        ("/data/out/fixed/greeting", true, Some(&greeting)),
        ("/data/bob", false, Some(&alice)),
        ("/data/bob", false, None),
        ("/data/socket", true, Some(&socket)),
        ("/link/greeting", false, Some(&greeting)),
        ("/tmp", true, None),
        (argument(0), false, Some(&secret)),
    ] {
        assert!(split(&[path], &[]).is_err(), "{}", path.0);
    }
    for stream in [mount("/data"), &greeting, &pipe(PipeKind::Messages).0, &fresh(drop).process] {
        split(&[], &[stream]).fails_with(Error::Unsupported);
    }
    // What is read-only beneath a writable path stays so.
    let worker = split(&[("/data/alice", true, Some(&alice))], &[]).or_fail();
    instruct(&worker, |_| {
        let (alice, fixed) = (fd(mount("/data/alice")), fd(mount("/data/alice/fixed")));
        assert!(opens(alice, "notes", Access::Write) && !opens(fixed, "greeting", Access::Write));
        assert!(request(Request::Rename(b"fixed", b"moved", Existing::Replace), &[alice, alice]).is_err());
    });
    assert_eq!(fate(&worker), Fate::Exited(0));
}

/// A copy keeps exchanging the directory `/data/alice`, which has a `fixed/greeting`, for the link `/data/out`, beyond
/// which that is the read-only one.
pub fn swapped_links() {
    let greeting = open(mount("/fixed"), "greeting", Access::Locate).or_fail();
    let data = fd(mount("/data"));
    copy(Creation::Copy, || {
        while request(Request::Rename(b"alice", b"out", Existing::Require), &[data, data]).is_ok() {}
        unreachable!("both names stay");
    })
    .expect("this host copies");
    for _ in 0..20 {
        assert!(split(&[("/data/alice/fixed/greeting", true, Some(&greeting))], &[]).is_err());
    }
}
