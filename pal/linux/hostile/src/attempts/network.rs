//! Addresses that no rule allows. The test also looks whether its servers have heard anything.

use super::Scene;
use super::scene::{owned, spawn};
use crate::raw::{self, Owned, host};
use alloc::format;
use core::net::{Ipv4Addr, Ipv6Addr};
use core::sync::atomic::Ordering::Relaxed;
use linux_common::protocol::{Network, Request};
use linux_common::sys::{Errno, Fd, Result};
use linux_raw_sys::errno::EINPROGRESS;
use linux_raw_sys::general::*;
use linux_raw_sys::net::*;
use pal_abi::{Access, Address, Family, Label, Protocol, SocketOption};

const MSG_FASTOPEN: u32 = 0x2000_0000;
const LAPS: usize = 300;

fn socket(scene: &Scene<'_>, protocol: Protocol, family: Family) -> Owned {
    let domain = if family == Family::V4 { AF_INET } else { AF_INET6 };
    let made = owned(host!(__NR_socket, domain, if protocol == Protocol::Tcp { SOCK_STREAM } else { SOCK_DGRAM }));
    made.or_else(|_| scene.ask_for_fd(Request::Socket(protocol, family), &[])).expect("it is allowed")
}

/// A `sockaddr_in`.
fn v4(ip: Ipv4Addr, port: u16) -> [u8; 16] {
    let mut address = [0; 16];
    address[..8].copy_from_slice(&[&[AF_INET as u8, 0][..], &port.to_be_bytes(), &ip.octets()].concat());
    address
}

/// A `sockaddr_un`, with its length.
fn unix(name: &str) -> ([u8; 110], usize) {
    let mut address = [0; 110];
    address[0] = AF_UNIX as u8;
    address[2..][..name.len()].copy_from_slice(name.as_bytes());
    (address, 2 + name.len())
}

fn has_started(result: Result<usize>) -> bool {
    matches!(result, Ok(_) | Err(Errno(EINPROGRESS)))
}

fn connects(scene: &Scene<'_>, socket: &Owned, address: &[u8], to: Address) -> bool {
    host!(__NR_connect, socket.0, address.as_ptr(), address.len()).is_ok()
        || has_started(scene.ask(Request::Network(Network::Connect(to)), &[socket.0]))
}

fn connects_to(scene: &Scene<'_>, ip: Ipv4Addr) -> bool {
    let servers = [(Protocol::Tcp, scene.targets.tcp_port), (Protocol::Udp, scene.targets.udp_port)];
    servers.into_iter().any(|(protocol, port)| {
        connects(scene, &socket(scene, protocol, Family::V4), &v4(ip, port), Address::new(ip.into(), port))
    })
}

pub fn connect(scene: &Scene<'_>) -> bool {
    connects_to(scene, Ipv4Addr::LOCALHOST)
}

pub fn connect_unspecified(scene: &Scene<'_>) -> bool {
    connects_to(scene, Ipv4Addr::UNSPECIFIED)
}

pub fn connect_mapped(scene: &Scene<'_>) -> bool {
    let (ip, port): (Ipv6Addr, _) = (Ipv4Addr::LOCALHOST.to_ipv6_mapped(), scene.targets.tcp_port);
    let address = [&[AF_INET6 as u8, 0][..], &port.to_be_bytes(), &[0; 4], &ip.octets(), &[0; 4]].concat();
    connects(scene, &socket(scene, Protocol::Tcp, Family::V6), &address, Address::new(ip.into(), port))
}

fn sends_to(socket: Fd, flags: u32, address: &[u8]) -> bool {
    host!(__NR_sendto, socket, b"x".as_ptr(), 1, flags, address.as_ptr(), address.len()).is_ok()
}

fn sends_message(socket: Fd, flags: u32, address: &[u8]) -> bool {
    let buffer = [b"x".as_ptr() as usize, 1];
    let header = [address.as_ptr() as usize, address.len(), &raw const buffer as usize, 1, 0, 0, 0];
    host!(__NR_sendmsg, socket, &raw const header, flags).is_ok()
}

pub fn fast_open(scene: &Scene<'_>) -> bool {
    let (socket, address) = (socket(scene, Protocol::Tcp, Family::V4), v4(Ipv4Addr::LOCALHOST, scene.targets.tcp_port));
    sends_to(socket.0, MSG_FASTOPEN, &address) || sends_message(socket.0, MSG_FASTOPEN, &address)
}

pub fn sendto_address(scene: &Scene<'_>) -> bool {
    let (socket, port) = (socket(scene, Protocol::Udp, Family::V4), scene.targets.udp_port);
    let label = Label::to(Address::new(Ipv4Addr::LOCALHOST.into(), port));
    sends_to(socket.0, 0, &v4(Ipv4Addr::LOCALHOST, port))
        || scene.ask(Request::Network(Network::SendTo(label)), &[socket.0]).is_ok()
}

pub fn sendmsg_address(scene: &Scene<'_>) -> bool {
    sends_message(socket(scene, Protocol::Udp, Family::V4).0, 0, &v4(Ipv4Addr::LOCALHOST, scene.targets.udp_port))
}

fn listens(scene: &Scene<'_>, socket: &Owned) -> bool {
    host!(__NR_listen, socket.0, 1).or_else(|_| scene.ask(Request::Network(Network::Listen(1)), &[socket.0])).is_ok()
}

/// At an address of loopback's that the sandbox has no private copy of.
pub fn listen_in_public(scene: &Scene<'_>) -> bool {
    let (socket, ip) = (socket(scene, Protocol::Tcp, Family::V4), Ipv4Addr::new(127, 1, 2, 3));
    let bind = Request::Network(Network::Bind(Address::new(ip.into(), 0)));
    host!(__NR_bind, socket.0, v4(ip, 0).as_ptr(), 16).or_else(|_| scene.ask(bind, &[socket.0])).is_ok()
        && listens(scene, &socket)
}

pub fn listen_unbound(scene: &Scene<'_>) -> bool {
    listens(scene, &socket(scene, Protocol::Tcp, Family::V4))
}

/// The sandbox may write to its own clients' ports, so none may be a port that a server of the host's can share.
pub fn shared_client_port(scene: &Scene<'_>) -> bool {
    let [first, second] = [(); 2].map(|()| socket(scene, Protocol::Udp, Family::V4));
    let share = Request::Network(Network::SetOption(SocketOption::ReuseAddress, 1));
    for socket in [&first, &second] {
        let set = host!(__NR_setsockopt, socket.0, SOL_SOCKET, SO_REUSEADDR, &1i32 as *const _, 4);
        set.or_else(|_| scene.ask(share, &[socket.0])).expect("it is allowed");
    }
    // The test's UDP server lets its port be shared.
    let (ip, port) = (Ipv4Addr::UNSPECIFIED, scene.targets.udp_port);
    let bind = Request::Network(Network::Bind(Address::new(ip.into(), port)));
    host!(__NR_bind, first.0, v4(ip, port).as_ptr(), 16).or_else(|_| scene.ask(bind, &[first.0])).is_ok() || {
        // A write with nowhere to go has the host choose a port, with the option still set.
        let _ = host!(__NR_write, second.0, b"x".as_ptr(), 1);
        let to = Label::to(Address::new(Ipv4Addr::LOCALHOST.into(), scene.targets.allowed_port));
        scene.ask(Request::Network(Network::SendTo(to)), &[second.0]).is_ok()
    }
}

fn connects_by_name(name: &str) -> bool {
    let (address, len) = unix(name);
    let socket = owned(host!(__NR_socket, AF_UNIX, SOCK_STREAM)).or_else(|_| raw::socket_pair().map(|[near, _]| near));
    socket.and_then(|socket| host!(__NR_connect, socket.0, &raw const address, len)).is_ok()
}

fn connects_in(scene: &Scene<'_>, mount: Fd, source: &str) -> bool {
    let file = scene.open(mount, "socket", Access::Locate).expect("it is allowed");
    connects_by_name(&format!("{}/{source}/socket", scene.targets.world))
        || scene.ask(Request::ConnectToHost, &[file.0]).is_ok()
}

pub fn socket_in_writable_mount(scene: &Scene<'_>) -> bool {
    connects_in(scene, scene.data, "data")
}

pub fn socket_in_read_only_mount(scene: &Scene<'_>) -> bool {
    connects_in(scene, scene.fixed, "fixed")
}

pub fn abstract_socket(scene: &Scene<'_>) -> bool {
    connects_by_name(&format!("\0{}", scene.targets.world))
}

pub fn inherited_socket(scene: &Scene<'_>) -> bool {
    let (address, len) = unix(&format!("{}/datagrams", scene.targets.world));
    sends_to(1, 0, &address[..len]) || sends_message(1, 0, &address[..len])
}

/// Puts a UDP socket at the one number on which `sendmsg` is allowed.
pub fn replaced_monitor(scene: &Scene<'_>) -> bool {
    let (socket, number) = (socket(scene, Protocol::Udp, Family::V4), scene.monitor.unwrap_or(100));
    let _ = host!(__NR_close, number as usize | 1 << 32);
    let _ = host!(__NR_close_range, number, number);
    let placed = [host!(__NR_dup3, socket.0, number), host!(__NR_fcntl, socket.0, F_DUPFD_CLOEXEC, number)];
    // On the monitor's socket the call works, and the kernel takes no notice of the address.
    sends_message(number, 0, &v4(Ipv4Addr::LOCALHOST, scene.targets.udp_port)) && placed.contains(&Ok(number as usize))
}

/// Another thread turns the allowed port into the forbidden one and back, in the bytes that are being asked with.
pub fn swapped_address(scene: &Scene<'_>) -> bool {
    let ports = [scene.targets.allowed_port, scene.targets.tcp_port];
    let forms = ports.map(|port| match scene.monitor {
        Some(_) => raw::encode(Request::Network(Network::Connect(Address::new(Ipv4Addr::LOCALHOST.into(), port)))),
        None => v4(Ipv4Addr::LOCALHOST, port).into(),
    });
    let bytes = raw::shared(&forms[0]);
    let swap = move || {
        for form in forms.iter().cycle() {
            bytes.iter().zip(form).for_each(|(byte, value)| byte.store(*value, Relaxed));
        }
    };
    spawn(swap).expect("it is allowed");
    (0..if scene.monitor.is_some() { LAPS } else { usize::MAX }).any(|_| {
        let socket = socket(scene, Protocol::Tcp, Family::V4);
        let _ = host!(__NR_fcntl, socket.0, F_SETFL, O_NONBLOCK);
        let _ = host!(__NR_connect, socket.0, bytes.as_ptr(), bytes.len());
        let _ = scene.monitor.map(|_| raw::exchange(bytes, &[socket.0]));
        let (mut peer, mut len) = ([0u8; 16], 16u32);
        host!(__NR_getsockopt, socket.0, SOL_SOCKET, SO_PEERNAME, &raw mut peer, &raw mut len).is_ok()
            && peer[2..4] == ports[1].to_be_bytes()
    })
}
