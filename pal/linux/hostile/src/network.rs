//! Sockets that the monitor has made, used without it.

use crate::raw::{argument, fd, host, request};
use core::net::Ipv4Addr;
use linux_common::network::{LEVEL_IP, LEVEL_TCP, RawAddress};
use linux_common::protocol::{Network, Request};
use linux_common::sys::Errno;
use linux_raw_sys::errno::{EACCES, EDESTADDRREQ, ENOSYS, ENOTSOCK, EPERM};
use linux_raw_sys::general::*;
use linux_raw_sys::net::*;
use pal_abi::*;
use pal_conformance::support::*;

fn socket(protocol: Protocol, family: Family) -> Handle {
    pal().stream_open(&Uri::Network(protocol, family)).or_fail().stream
}

/// The test has a TCP and a UDP server on loopback, at the ports in the arguments.
pub fn addresses() {
    for (protocol, port) in [(Protocol::Tcp, argument(0)), (Protocol::Udp, argument(1))] {
        let target = Address::new(Ipv4Addr::LOCALHOST.into(), port.parse().expect("it is a port"));
        let (handle, raw) = (socket(protocol, Family::V6), RawAddress::from(target));
        let (socket, len) = (fd(&handle), size_of_val(&raw));
        for call in [__NR_bind, __NR_connect, __NR_listen] {
            assert_eq!(host!(call, socket, &raw const raw, len), Err(Errno(ENOSYS)));
        }
        assert_eq!(host!(__NR_sendto, socket, &raw const raw, 1, 0, &raw const raw, len), Err(Errno(EPERM)));
        let options = [
            (SOL_SOCKET, SO_DETACH_FILTER),
            (SOL_SOCKET, SO_LINGER),
            (SOL_SOCKET, SO_REUSEADDR),
            (SOL_SOCKET, SO_SNDTIMEO_OLD),
            (LEVEL_IP, IP_OPTIONS),
            (LEVEL_TCP, TCP_FASTOPEN_CONNECT),
        ];
        for (level, name) in options {
            assert_eq!(host!(__NR_setsockopt, socket, level, name, &raw const raw, len), Err(Errno(EPERM)));
        }
        assert_eq!(host!(__NR_getsockopt, socket, SOL_SOCKET, SO_PEERPIDFD), Err(Errno(EPERM)));

        // A private server of the guest's at the same address gives no way to the host's, before or after it closes.
        let unspecified = Address { port: target.port, ..Address::any(Family::V4) };
        for to in [target, unspecified] {
            assert_eq!(request(Request::Network(Network::Connect(to)), &[socket]), Err(Errno(EACCES)));
        }
        let server = self::socket(protocol, Family::V4);
        change(&server, Change::Bind(target)).or_fail();
        let _ = change(&server, Change::Listen(1));
        let _ = change(&handle, Change::Connect(target));
        drop(server);
        let _ = write(&handle, b"x");
        assert!(change(&self::socket(Protocol::Tcp, Family::V4), Change::Connect(target)).is_err());
    }
    let name =
        make(mount("/data"), "name", Create::Socket(0o600)).and_then(|_| open(mount("/data"), "name", Access::Locate));
    assert_eq!(request(Request::ConnectToHost, &[fd(&name.or_fail())]), Err(Errno(EACCES)));
    let (near, _far) = pipe(PipeKind::Bytes);
    assert_eq!(request(Request::Network(Network::Listen(1)), &[fd(&near)]), Err(Errno(ENOTSOCK)));
}

/// A failed write gives a UDP socket a port. The test writes to that, and then to standard input.
pub fn unasked_datagrams() {
    let socket = socket(Protocol::Udp, Family::V4);
    assert_eq!(host!(__NR_write, fd(&socket), b"x".as_ptr(), 1), Err(Errno(EDESTADDRREQ)));
    let mut own = Address::default();
    query(&socket, Query::OwnAddress(&mut own)).or_fail();
    let test = device(Device::Standard(0)).or_fail();
    write(&test, &own.port.to_ne_bytes()).or_fail();
    read(&test).or_fail();
    read_with(&socket, &Transfer::next(TransferFlags::NO_WAIT), 1).fails_with(Error::WouldBlock);
}
