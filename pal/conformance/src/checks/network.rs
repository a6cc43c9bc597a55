//! TCP and UDP. The suite runs with no rules, so loopback is the sandbox's own and the rest is denied.

use crate::support::*;
use core::cell::Cell;
use core::net::Ipv4Addr;
use pal_abi::*;

const LOOPBACK: Address = Address::new(core::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

fn stream(protocol: Protocol) -> Handle {
    pal().stream_open(&Uri::Network(protocol, Family::V4)).or_fail().stream
}

fn own(stream: &Handle) -> Address {
    let mut address = Address::default();
    query(stream, Query::OwnAddress(&mut address)).map(|_| address).or_fail()
}

fn peer(stream: &Handle) -> Result<Address> {
    let mut address = Address::default();
    query(stream, Query::PeerAddress(&mut address)).map(|_| address)
}

fn bound(protocol: Protocol) -> (Handle, Address) {
    let stream = stream(protocol);
    assert_eq!(own(&stream), Address::any(Family::V4));
    assert_eq!(change(&stream, Change::Bind(LOOPBACK)), Ok(PRIVATE_ADDRESS));
    let address = own(&stream);
    assert!(address.ip() == LOOPBACK.ip() && address.port != 0);
    (stream, address)
}

/// Connects, and waits for the outcome if it isn't known at once.
fn connect(client: &Handle, to: Address) -> Result<u64> {
    match change(client, Change::Connect(to)) {
        Err(Error::InProgress) => {
            wait(&pal().stream_get_event(client, Readiness::WRITE).or_fail(), &FOREVER).or_fail();
            query(client, Query::Failure)
        }
        outcome => outcome,
    }
}

pub fn connections() {
    let ((server, address), client) = (bound(Protocol::Tcp), stream(Protocol::Tcp));
    change(&client, Change::Bind(address)).fails_with(Error::AddressInUse);
    peer(&client).fails_with(Error::NotConnected);
    connect(&stream(Protocol::Tcp), address).fails_with(Error::Refused);
    change(&server, Change::Option(SocketOption::NoDelay, 1)).or_fail();
    change(&server, Change::Option(SocketOption::AcknowledgeTimeout, 9000)).or_fail();
    assert_eq!(change(&server, Change::Listen(8)), Ok(PRIVATE_ADDRESS));
    change(&client, Change::Mode(StreamMode::NONBLOCKING)).or_fail();
    connect(&client, address).or_fail();

    let near = pal().server_wait_for_client(&server).or_fail();
    assert_eq!([peer(&near), peer(&client)], [Ok(own(&client)), Ok(address)]);
    assert_eq!(query(&near, Query::Option(SocketOption::NoDelay)), Ok(1));
    assert_eq!(query(&near, Query::Option(SocketOption::AcknowledgeTimeout)), Ok(9000));
    let mut status = TcpStatus::default();
    query(&near, Query::Tcp(&mut status)).or_fail();
    assert_eq!(status.state, TcpState::Established);
    change(&server, Change::Mode(StreamMode::NONBLOCKING)).or_fail();
    pal().server_wait_for_client(&server).fails_with(Error::WouldBlock);

    write_with(&client, &Transfer::next(TransferFlags::MORE), b"ab").or_fail();
    write(&client, b"c").or_fail();
    change(&client, Change::Shutdown(Readiness::WRITE)).or_fail();
    assert_eq!(read_with(&near, &Transfer::next(TransferFlags::FILL), 3).or_fail(), b"abc");
    assert_eq!(read(&near).or_fail(), b"");
    change(&client, Change::Mode(StreamMode::empty())).or_fail();
    change(&near, Change::Option(SocketOption::ResetOnClose, 1)).or_fail();
    drop(near);
    read(&client).fails_with(Error::Reset);
}

pub fn datagrams() {
    let ((server, address), client) = (bound(Protocol::Udp), stream(Protocol::Udp));
    let place = Cell::new(Label { hops: 7, ..Label::to(address) });
    let addressed = Transfer { label: Some(&place), ..PLAIN };
    change(&server, Change::Option(SocketOption::Labels, 1)).or_fail();
    assert_eq!(write_with(&client, &addressed, b"question"), Ok(8));
    assert_eq!(read_with(&server, &addressed, 5).or_fail(), b"quest");
    let Label { peer: source, local, hops, .. } = place.get();
    assert_eq!((source.ip(), source.port, local.ip(), hops), (LOOPBACK.ip(), own(&client).port, LOOPBACK.ip(), 7));
    write_with(&server, &addressed, b"answer").or_fail();
    assert_eq!(read(&client).or_fail(), b"answer");

    write(&client, b"x").fails_with(Error::NoDestination);
    change(&client, Change::Connect(address)).or_fail();
    write(&client, b"direct").or_fail();
    assert_eq!(read(&server).or_fail(), b"direct");
    change(&client, Change::Disconnect).or_fail();
    peer(&client).fails_with(Error::NotConnected);
}

pub fn servers_need_a_rule() {
    change(&stream(Protocol::Tcp), Change::Listen(1)).fails_with(Error::Denied);
    for protocol in [Protocol::Tcp, Protocol::Udp] {
        let everywhere = Address { port: 40_000, ..Address::any(Family::V4) };
        change(&stream(protocol), Change::Bind(everywhere)).fails_with(Error::Denied);
    }
}
