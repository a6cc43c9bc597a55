//! The sandbox's own sockets that can be reached. Each is watched but not held, so the guest's `close` closes it.

use super::socket::Socket;
use crate::monitor::FD_INFO;
use pal_abi::{Address, Protocol};
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Result;
use std::collections::{BTreeMap, VecDeque};
use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, OwnedFd};

/// Closed sockets are cleared out when there are this many entries, or twice as many as last time.
const FIRST_SWEEP: usize = 64;

/// Who can reach a socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exposure {
    /// The sandbox.
    Private,
    /// Anyone, by a listen rule.
    Public,
    /// Of a UDP socket: the sandbox, and the peers that it has written to.
    Client,
}

pub struct Bound {
    /// As the guest sees it.
    pub address: Address,
    pub exposure: Exposure,
    /// Whether it is at `::`, and takes IPv4 too.
    is_dual: bool,
    /// The peers on the host that its filter admits, latest first.
    pub peers: VecDeque<Address>,
    /// An epoll set with the socket in it. The kernel takes it out at its last `close`.
    watch: OwnedFd,
}

impl Bound {
    /// Whether it is open and, if it is a TCP socket, still listening. One that has stopped polls as hung up.
    fn is_live(&self, protocol: Protocol) -> bool {
        let has_stopped = || {
            let mut events = [MaybeUninit::uninit()];
            let events = epoll::wait(&self.watch, &mut events, Some(&Timespec::default()));
            !events.is_ok_and(|(events, _)| events.is_empty())
        };
        let info = std::fs::read_to_string(format!("{FD_INFO}/{}", self.watch.as_raw_fd()));
        info.is_ok_and(|info| info.contains("\ntfd:")) && (protocol == Protocol::Udp || !has_stopped())
    }

    /// For an address of this machine.
    fn is_reached_at(&self, destination: &Address) -> bool {
        let (own, ip) = (self.address.ip(), destination.ip());
        own == ip || own.is_unspecified() && (own.is_ipv4() == ip.is_ipv4() || self.is_dual)
    }
}

/// The protocol, the guest's port, and the socket's ID.
type Key = (Protocol, u16, u64);

pub struct Table {
    /// The host's addresses, beside loopback.
    local: Vec<IpAddr>,
    sockets: BTreeMap<Key, Bound>,
    after_last_sweep: usize,
}

impl Table {
    pub fn new(local: Vec<IpAddr>) -> Self {
        Self { local, sockets: BTreeMap::new(), after_last_sweep: 0 }
    }

    pub fn add(&mut self, socket: &Socket<'_>, address: Address, exposure: Exposure) -> Result<()> {
        if self.sockets.len() >= FIRST_SWEEP.max(2 * self.after_last_sweep) {
            self.sockets.retain(|(protocol, ..), bound| bound.is_live(*protocol));
            self.after_last_sweep = self.sockets.len();
        }
        let watch = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&watch, socket.fd, EventData::new_u64(0), EventFlags::HUP)?;
        let is_dual = address.ip().is_ipv6() && !socket.is_v6_only()?;
        let bound = Bound { address, exposure, is_dual, peers: VecDeque::new(), watch };
        let id = socket.id()?;
        // It may have had another port, which is the host's again.
        self.sockets.retain(|(.., other), _| *other != id);
        self.sockets.insert((socket.protocol, address.port, id), bound);
        Ok(())
    }

    pub fn get(&mut self, socket: &Socket<'_>, port: u16) -> Result<Option<&mut Bound>> {
        Ok(self.sockets.get_mut(&(socket.protocol, port, socket.id()?)))
    }

    pub fn remove(&mut self, socket: &Socket<'_>, port: u16) -> Result<()> {
        self.sockets.remove(&(socket.protocol, port, socket.id()?));
        Ok(())
    }

    /// Whether an open socket with this exposure is at `destination`.
    pub fn has(&mut self, protocol: Protocol, destination: &Address, exposure: Exposure) -> bool {
        let keys = (protocol, destination.port, 0)..=(protocol, destination.port, u64::MAX);
        // A socket can also be bound to a broadcast or multicast address, which leads to other machines.
        if !destination.ip().is_loopback() && !self.local.contains(&destination.ip()) {
            return false;
        }
        loop {
            let mut sockets = self.sockets.range(keys.clone());
            match sockets.find(|(_, bound)| bound.exposure == exposure && bound.is_reached_at(destination)) {
                Some((_, bound)) if bound.is_live(protocol) => return true,
                Some((&key, _)) => self.sockets.remove(&key),
                None => return false,
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use pal_abi::Family;
    use std::net::Ipv4Addr;

    #[test]
    fn a_socket_has_one_entry_and_none_leads_off_the_machine() {
        let fd = super::super::socket::create(Protocol::Udp, Family::V4).unwrap();
        let (socket, mut table) = (Socket::of(&fd).unwrap(), Table::new(Vec::new()));
        for ip in [Ipv4Addr::BROADCAST, Ipv4Addr::new(239, 1, 1, 1)] {
            let address = Address::new(ip.into(), ip.octets()[0].into());
            table.add(&socket, address, Exposure::Client).unwrap();
            assert!(!table.has(Protocol::Udp, &address, Exposure::Client));
            assert_eq!(table.sockets.keys().map(|(_, port, _)| *port).collect::<Vec<_>>(), [address.port]);
        }
    }
}
