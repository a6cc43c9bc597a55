//! Requests chosen at random. The first argument is the seed.

use crate::raw::{self, Owned, argument, fd, host, terminated};
use alloc::string::String;
use alloc::vec::Vec;
use linux_common::files::{NewFile, Opening};
use linux_common::protocol::{Node, Request};
use linux_common::sys::Fd;
use linux_raw_sys::general::*;
use pal_abi::*;
use pal_conformance::support::*;

/// The descriptors that a walk keeps, beside its mounts.
const HELD: usize = 12;

fn generator() -> fastrand::Rng {
    fastrand::Rng::with_seed(argument(0).parse().expect("it is a seed"))
}

fn pick<T: Copy>(random: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Each kind of request, with small random fields and the wrong descriptors, leaves the monitor answering.
pub fn garbage() {
    let (file, (near, _far)) = (new_file("file", b""), pipe(PipeKind::Messages));
    let sockets =
        [Protocol::Tcp, Protocol::Udp].map(|kind| pal().stream_open(&Uri::Network(kind, Family::V6)).or_fail());
    let objects =
        [fd(mount("/tmp")), fd(mount("/fixed")), fd(&file), fd(&near), fd(&sockets[0].stream), fd(&sockets[1].stream)];
    let (random, spawn) = (&mut generator(), raw::encode(Request::Spawn)[0]);
    for _ in 0..3000 {
        let mut bytes = [0; 40].map(|_| pick(random, &[0, 0, 0, 1, 1, 2, 3, 5, b'/', b'.', 0xff]));
        bytes[0] = Some(random.u8(..56)).filter(|&kind| kind != spawn).unwrap_or(0xff);
        // Nobody reads the reply, or the place for it isn't a socket at all.
        let fds = [0; 4].map(|_| pick(random, &objects[..4]));
        let fds = [fds[0], pick(random, &objects), fds[2], fds[3]];
        let count = pick(random, &[0, 1, 2, 2, 2, 3, 4]);
        raw::send_on(raw::monitor(), &bytes[..random.usize(..=40)], &fds[..count]).expect("the monitor is there");
    }
    assert_eq!(host!(__NR_write, raw::monitor(), b"".as_ptr(), 0), Ok(0));
    assert_eq!(raw::request(Request::System, &[]), Ok(0));
}

/// The second argument is the host's path of the folder with `secret` and the mounts' sources.
fn path(random: &mut fastrand::Rng) -> String {
    let names = ["a", "a", "b", "b", "c", "..", "..", ".", "", "secret", "fixed", "greeting", "data", argument(1)];
    (0..pick(random, &[0, 1, 1, 1, 2, 2, 3, 4])).map(|_| pick(random, &names)).collect::<Vec<_>>().join("/")
}

fn opening(random: &mut fastrand::Rng) -> Opening {
    Opening {
        access: pick(random, &[Access::Locate, Access::Locate, Access::Read, Access::Read, Access::ReadWrite]),
        mode: StreamMode::NONBLOCKING,
        flags: pick(random, &[OpenFlags::empty(), OpenFlags::empty(), OpenFlags::TRUNCATE, OpenFlags::DIRECTORY]),
        new: pick(random, &[NewFile::No, NewFile::No, NewFile::No, NewFile::Named(0o644), NewFile::Unnamed(0o644)]),
    }
}

/// Builds a tangle of folders and links, and goes on from whatever it can open. It never reads `secret`, and the test
/// sees that nothing outside the writable mounts has changed.
pub fn walks() {
    let (random, mounts) = (&mut generator(), ["/data", "/data", "/fixed", "/tmp"].map(|path| fd(mount(path))));
    let (mut held, mut opened) = (Vec::<Owned>::new(), 0);
    for _ in 0..2000 {
        let bases: Vec<Fd> = held.iter().map(|file| file.0).chain(mounts).collect();
        let (base, other, how) = (pick(random, &bases), pick(random, &bases), opening(random));
        let (first, second) = (path(random), path(random));
        let (name, text) = (first.as_bytes(), second.as_bytes());
        let existing = pick(random, &[Existing::Replace, Existing::Require]);
        let ask = |request, fds: &[Fd]| raw::exchange(&raw::encode(request), fds).ok().and_then(|(_, file)| file);
        let (flags, permissions) = how.host_flags();
        let file = match random.u8(..12) {
            0 => ask(Request::Make(name, Node::Directory(0o755)), &[base]),
            1 => ask(Request::Make(name, Node::Symlink(text)), &[base]),
            2 => ask(Request::Make(name, Node::Link), &[base, other]),
            3 => ask(Request::Rename(name, text, existing), &[base, other]),
            4 => ask(Request::Remove(name, random.bool()), &[base]),
            5 => ask(pick(random, &[Request::Permissions(0o775), Request::Times(NewTime::Now, NewTime::Now)]), &[base]),
            6 => host!(__NR_unlinkat, base, terminated(&first).as_ptr()).ok().and(None),
            7 | 8 => {
                host!(__NR_openat, base, terminated(&first).as_ptr(), flags, permissions).ok().map(|fd| Owned(fd as Fd))
            }
            _ => ask(Request::Open(name, how), &[base]),
        };
        let Some(file) = file else { continue };
        let mut content = [0u8; 6];
        let _ = host!(__NR_pread64, file.0, &raw mut content, 6);
        assert_ne!(&content, b"secret", "at {first:?}");
        let _ = host!(__NR_write, file.0, b"x".as_ptr(), 1);
        opened += 1;
        held.push(file);
        if held.len() > HELD {
            held.swap_remove(random.usize(..HELD));
        }
    }
    assert!(opened > HELD, "only {opened} files were opened");
}
