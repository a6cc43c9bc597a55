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

/// The test has a lease on `/data/leased`, until it reads a byte of output.
pub fn leased_file() {
    let how = Opening { access: Access::Read, mode: StreamMode::empty(), flags: OpenFlags::empty(), new: NewFile::No };
    let opening = postcard::to_allocvec(&Request::Open(b"leased", how)).expect("it can be encoded");
    let (ours, theirs) = pipe(PipeKind::Messages);
    raw::send_on(raw::monitor(), &opening, &[fd(&theirs), fd(mount("/data"))]).expect("the monitor is there");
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
