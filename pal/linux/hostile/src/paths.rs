//! Files outside the mounts, and changes that the mounts forbid.

use crate::raw::{argument, fd, host, request, terminated};
use alloc::format;
use core::mem::MaybeUninit;
use linux_common::files::{NewFile, Opening};
use linux_common::protocol::{Node, Request};
use linux_common::sys::{Errno, Fd};
use linux_raw_sys::errno::{EACCES, EPERM, EXDEV};
use linux_raw_sys::general::*;
use pal_abi::*;
use pal_conformance::support::*;

fn opening(access: Access, flags: OpenFlags, new: NewFile) -> Opening {
    Opening { access, mode: StreamMode::empty(), flags, new }
}

/// Neither the kernel nor the monitor finds `path`, or makes anything beside it.
#[track_caller]
fn assert_unreachable(base: Fd, path: &str) {
    let (name, mut info) = (terminated(path), MaybeUninit::<statx>::uninit());
    assert!(host!(__NR_openat, base, name.as_ptr(), O_PATH).is_err(), "{path}");
    assert!(host!(__NR_statx, base, name.as_ptr(), 0, 0, info.as_mut_ptr()).is_err(), "{path}");
    assert!(host!(__NR_unlinkat, base, name.as_ptr()).is_err(), "{path}");
    let beside = format!("{path}.new");
    for asked in [
        Request::Open(path.as_bytes(), opening(Access::Read, OpenFlags::empty(), NewFile::No)),
        Request::Open(beside.as_bytes(), opening(Access::Write, OpenFlags::empty(), NewFile::Named(0o644))),
        Request::Metadata(path.as_bytes()),
        Request::Make(beside.as_bytes(), Node::Directory(0o755)),
        Request::Remove(path.as_bytes(), false),
    ] {
        assert!(request(asked, &[base]).is_err(), "{path}");
    }
    assert!(
        request(Request::Rename(path.as_bytes(), b"taken", Existing::Replace), &[base, fd(mount("/data"))]).is_err()
    );
}

/// The argument is the host's path of `secret`, which lies beside the source of `/data`.
pub fn outside() {
    let (data, secret) = (mount("/data"), argument(0));
    for (name, text) in [("up", ".."), ("root", "/"), ("direct", secret)] {
        make(data, name, Create::Symlink(bytes(text))).or_fail();
    }
    let through = [format!("root{secret}"), format!("../../../../../../..{secret}"), format!("/proc/1/root{secret}")];
    for base in [fd(data), fd(mount("/fixed"))] {
        ["../secret", "up/secret", secret].iter().for_each(|path| assert_unreachable(base, path));
        through.iter().for_each(|path| assert_unreachable(base, path));
    }
    assert!(host!(__NR_openat, AT_FDCWD, terminated(&through[1]).as_ptr(), O_PATH).is_err());
    assert!(open(data, "direct", Access::Read).is_err());
    assert!(open(&open(data, "direct", Access::Locate).or_fail(), "", Access::Read).is_err());
    if let Ok(parent) = open(data, "..", Access::Locate) {
        assert_unreachable(fd(&parent), "secret");
    }
}

pub fn read_only() {
    let (fixed, data) = (fd(mount("/fixed")), fd(mount("/data")));
    let file = open(mount("/fixed"), "greeting", Access::Read).or_fail();
    let (file, name) = (fd(&file), c"greeting".as_ptr());
    assert!(host!(__NR_openat, fixed, name, O_WRONLY).is_err());
    assert!(host!(__NR_openat, fixed, name, O_RDONLY | O_TRUNC).is_err());
    assert!(host!(__NR_unlinkat, fixed, name).is_err());
    assert!(host!(__NR_ftruncate, file, 0).is_err());
    assert!(host!(__NR_mmap, 0, 4096, PROT_WRITE, MAP_SHARED, file).is_err());
    for (index, (asked, fds)) in [
        (Request::Open(b"", opening(Access::Read, OpenFlags::TRUNCATE, NewFile::No)), &[file][..]),
        (Request::Open(b"", opening(Access::Write, OpenFlags::empty(), NewFile::Unnamed(0o644))), &[fixed]),
        (Request::Make(b"alias", Node::Link), &[data, file]),
        (Request::Rename(b"greeting", b"moved", Existing::Replace), &[fixed, data]),
        (Request::Permissions(0o777), &[file]),
        (Request::Times(NewTime::Now, NewTime::Now), &[file]),
        (Request::SetXattr(b"user.mark", Existing::Replace), &[file]),
        (Request::Resize(Resize::Punch(Extent { offset: 0, len: 1 })), &[file]),
    ]
    .into_iter()
    .enumerate()
    {
        assert!(request(asked, fds).is_err(), "request {index}");
    }
}

/// Standard input is `secret`, open for reading, and standard output another file outside, open for writing.
pub fn inherited_streams() {
    let [input, output] = [0, 1].map(|number| device(Device::Standard(number)).or_fail());
    assert_eq!(content(&open(&input, "", Access::Read).or_fail()), b"secret");
    write_with(&open(&output, "", Access::Write).or_fail(), &Transfer::at(0), b"output").or_fail();
    let located = open(&input, "", Access::Locate).or_fail();
    for stream in [fd(&input), fd(&located)] {
        for how in [
            opening(Access::Write, OpenFlags::empty(), NewFile::No),
            opening(Access::Read, OpenFlags::TRUNCATE, NewFile::No),
        ] {
            assert_eq!(request(Request::Open(b"", how), &[stream]), Err(Errno(EACCES)));
        }
        assert_eq!(request(Request::Permissions(0o777), &[stream]), Err(Errno(EPERM)));
        assert_eq!(request(Request::Make(b"alias", Node::Link), &[fd(mount("/data")), stream]), Err(Errno(EXDEV)));
    }
    open(&output, "", Access::Read).fails_with(Error::Denied);
}

/// The arguments name, as `DEVICE-INODE`, files that the launcher has open or stands in.
pub fn descriptors() {
    fn check() {
        for number in 0..1024 {
            // SAFETY: this is how the PAL writes a stream's handle, and nothing is released.
            let (handle, mut file) =
                (unsafe { Handle::new(mount("/data").value() >> 32 << 32 | number, None) }, Metadata::default());
            if query(&handle, Query::Metadata(&mut file)).is_ok() {
                let name = format!("{}-{}", file.device, file.inode);
                assert!(!config().arguments.contains(&name.into_bytes()), "descriptor {number}");
            }
        }
    }
    check();
    wait(&fresh(|_| check()).process, &FOREVER).or_fail();
}
