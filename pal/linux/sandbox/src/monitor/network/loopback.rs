//! The sandbox's private loopback, which needs no network namespace.
//!
//! Its addresses lie in a far corner of the host's loopback ([`private`]), on one port that the monitor reserves for
//! each protocol. While it does, no server of the host's can have that port on every address, so whatever the guest
//! sends there reaches the sandbox or nobody.

use super::socket::{self, Socket};
use linux_common::network::LEVEL_IP;
use linux_common::network::private::{self, Badge};
use linux_raw_sys::net::IP_BIND_ADDRESS_NO_PORT;
use pal_abi::{Address, Family, Protocol};
use rustix::io::{Errno, Result};
use rustix::net::sockopt;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, OwnedFd};
use zerocopy::IntoBytes;

/// Linux's usual `ip_local_port_range`.
const EPHEMERAL: RangeInclusive<u16> = 32768..=60999;
/// The most addresses that are remembered after their sockets have closed.
const MAX_REMEMBERED: usize = 1 << 16;

pub struct Loopback {
    pub badge: Badge,
    reservations: BTreeMap<Protocol, (OwnedFd, u16)>,
    /// What has been bound. Such an address refuses connections when nothing is there, and isn't denied.
    used: BTreeSet<(Protocol, Address)>,
    next_port: u16,
}

impl Loopback {
    pub fn new(random: impl AsFd) -> Result<Self> {
        let mut secret = [0; 8];
        if rustix::io::read(random, &mut secret)? != secret.len() {
            return Err(Errno::IO);
        }
        let badge = private::badge(secret);
        Ok(Self { badge, reservations: BTreeMap::new(), used: BTreeSet::new(), next_port: *EPHEMERAL.start() })
    }

    pub fn can_hold(address: &Address) -> bool {
        private::on_host(address, 0).is_some()
    }

    pub fn has_used(&self, protocol: Protocol, address: &Address) -> bool {
        self.used.contains(&(protocol, *address))
    }

    /// Whether the host's `address`, which is in the private range, is this sandbox's.
    pub fn is_own(&self, protocol: Protocol, address: &Address) -> bool {
        self.reservations.get(&protocol).is_some_and(|(_, port)| *port == address.port)
    }

    /// Where the guest's `address` lies on the host.
    pub fn locate(&mut self, protocol: Protocol, address: &Address) -> Result<Address> {
        let (_, port) = match self.reservations.entry(protocol) {
            Entry::Occupied(reservation) => reservation.into_mut(),
            Entry::Vacant(place) => place.insert(reserve(protocol)?),
        };
        private::on_host(address, *port).ok_or(Errno::ACCESS)
    }

    /// Binds `socket` to the guest's `address`, and gives that with its port chosen.
    pub fn bind(&mut self, socket: &Socket<'_>, mut address: Address) -> Result<Address> {
        admit_v4(socket, &address)?;
        if address.port != 0 {
            socket.bind(&self.locate(socket.protocol, &address)?)?;
        } else {
            address.port = self.bind_to_a_free_port(socket, address)?;
        }
        if self.used.len() == MAX_REMEMBERED {
            self.used.pop_last();
        }
        self.used.insert((socket.protocol, address));
        Ok(address)
    }

    fn bind_to_a_free_port(&mut self, socket: &Socket<'_>, address: Address) -> Result<u16> {
        for _ in EPHEMERAL {
            let port = self.next_port;
            self.next_port = if port == *EPHEMERAL.end() { *EPHEMERAL.start() } else { port + 1 };
            let place = self.locate(socket.protocol, &Address { port, ..address })?;
            // A socket that lets its port be shared could land on a taken one, so a plain one tries first.
            let fd = socket::create(socket.protocol, Family::V4)?;
            let outcome = Socket { fd: &fd, family: Family::V4, protocol: socket.protocol }.bind(&place);
            drop(fd);
            match outcome.and_then(|()| socket.bind(&place)) {
                Err(Errno::ADDRINUSE) => {}
                outcome => return outcome.map(|()| port),
            }
        }
        Err(Errno::ADDRINUSE)
    }

    /// Gives an unbound TCP client of the private `::1` an address that its server sees as `::1` too.
    pub fn prepare_client(&mut self, socket: &Socket<'_>, server: &Address) -> Result<()> {
        if server.ip().is_ipv4() || socket.address()? != Address::any(Family::V6) {
            return Ok(());
        }
        admit_v4(socket, server)?;
        socket.set((LEVEL_IP, IP_BIND_ADDRESS_NO_PORT), 1.as_bytes())?;
        socket.bind(&Address { port: 0, ..self.locate(Protocol::Tcp, &Address { port: 0, ..*server })? })
    }
}

/// The private `::1` is an IPv4 address on the host.
fn admit_v4(socket: &Socket<'_>, address: &Address) -> Result<()> {
    if address.ip().is_ipv6() && socket.is_v6_only()? { sockopt::set_ipv6_v6only(socket.fd, false) } else { Ok(()) }
}

fn reserve(protocol: Protocol) -> Result<(OwnedFd, u16)> {
    let fd = socket::create(protocol, Family::V4)?;
    let holder = Socket { fd: &fd, family: Family::V4, protocol };
    if protocol == Protocol::Udp {
        holder.set_filter(super::filter::NOBODY)?;
    }
    holder.bind(&Address::new(private::RESERVATION.into(), 0))?;
    let port = holder.address()?.port;
    Ok((fd, port))
}
