//! Requests that the PAL would never send.

use crate::raw::{self, argument, fd, host, request};
use linux_common::files::{NewFile, Opening};
use linux_common::protocol::{Request, Thread};
use linux_common::sys::Errno;
use linux_raw_sys::errno::ESRCH;
use linux_raw_sys::general::{__NR_shutdown, __NR_write};
use linux_raw_sys::net::SHUT_RDWR;
use pal_abi::*;
use pal_conformance::support::*;

/// The argument is the ID of a process of the test's.
pub fn strangers() {
    let own = query(&start().process, Query::Identity).or_fail() as u32;
    for id in [argument(0).parse().expect("it is a number"), 0, u32::MAX] {
        assert_eq!(request(Request::Process(id), &[]), Err(Errno(ESRCH)));
        for thread in [Thread { process: id, thread: id }, Thread { process: own, thread: id }] {
            assert_eq!(request(Request::SetAffinity(thread, CpuSet([1; 16])), &[]), Err(Errno(ESRCH)));
        }
    }
    assert_eq!(request(Request::Process(own), &[]), Ok(0));
}

/// Each kind of request, with small random fields and the wrong descriptors, leaves the monitor answering.
pub fn garbage() {
    let (file, (near, _far)) = (new_file("file", b""), pipe(PipeKind::Messages));
    let objects = [fd(mount("/tmp")), fd(&file), fd(&near)];
    let mut state = 1u64;
    let mut random = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % bound
    };
    let spawn = postcard::to_allocvec(&Request::Spawn).expect("it can be encoded")[0];
    for _ in 0..3000 {
        let mut bytes = [0; 12].map(|_| [0, 0, 1, 1, 2, 3, b'/', b'.', 0xff][random(9)]);
        bytes[0] = Some(random(48) as u8).filter(|&kind| kind != spawn).unwrap_or(0xff);
        // Nobody reads the reply, or the place for it isn't a socket at all.
        let fds = [0; 4].map(|_| objects[random(3)]);
        raw::send(&bytes[..random(13)], &fds[..random(5)]);
    }
    assert_eq!(host!(__NR_write, raw::monitor(), b"".as_ptr(), 0), Ok(0));
    assert_eq!(request(Request::System, &[]), Ok(0));
}

/// The test has a lease on `/data/leased`, until it reads a byte of output.
pub fn leased_file() {
    let how = Opening { access: Access::Read, mode: StreamMode::empty(), flags: OpenFlags::empty(), new: NewFile::No };
    let opening = postcard::to_allocvec(&Request::Open(b"leased", how)).expect("it can be encoded");
    let (ours, theirs) = pipe(PipeKind::Messages);
    raw::send(&opening, &[fd(&theirs), fd(mount("/data"))]);
    assert_eq!(request(Request::System, &[]), Ok(0));
    assert_eq!(query(&ours, Query::Unread), Ok(0));
    assert_eq!(host!(__NR_write, 1, b"!".as_ptr(), 1), Ok(1));
    assert_eq!(read(&ours).or_fail(), [0; 8]);
}

/// With both of its sockets shut down, the sandbox still ends in order.
pub fn silence() {
    let both = Readiness::READ | Readiness::WRITE;
    change(&device(Device::Launcher).or_fail(), Change::Shutdown(both)).or_fail();
    assert_eq!(host!(__NR_shutdown, raw::monitor(), SHUT_RDWR), Ok(0));
    exit(pal_conformance::PASSED)
}
