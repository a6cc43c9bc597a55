//! UDP: whom a socket may write to, and whom it hears.

use super::bound::Exposure;
use super::socket::Socket;
use super::{Network, Route, filter};
use crate::monitor::reply::Reply;
use crate::os::lift;
use linux_common::datagram::{self, RawLabel};
use linux_common::network::{RawAddress, private};
use linux_common::protocol::MAX_DATAGRAM;
use pal_abi::{Address, Label, Protocol};
use rustix::io::{Errno, Result};
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use zerocopy::IntoBytes;

/// The most peers that a socket hears without a listen rule. Their filter fits the least `optmem_max`.
const MAX_PEERS: usize = 48;
/// Of the peers that wrote to the sandbox's servers, at least this many of the latest may be answered.
const MAX_HEARD: usize = 1 << 15;

/// The peers that wrote first, each with the ID of the socket that it wrote to, in two generations.
#[derive(Default)]
pub struct Heard([BTreeSet<(u64, Address)>; 2]);

impl Heard {
    pub fn has(&self, socket: u64, peer: &Address) -> bool {
        self.0.iter().any(|generation| generation.contains(&(socket, *peer)))
    }

    fn add(&mut self, socket: u64, peer: Address) {
        if self.0[0].len() == MAX_HEARD {
            self.0[1] = std::mem::take(&mut self.0[0]);
        }
        self.0[0].insert((socket, peer));
    }
}

impl Network {
    /// Lets a socket that has just been bound hear whom it may.
    pub(super) fn open_ears(&mut self, socket: &Socket<'_>, address: Address, exposure: Exposure) -> Result<()> {
        self.own.add(socket, address, exposure)?;
        match exposure {
            Exposure::Public => socket.set_filter(filter::EVERYONE),
            _ => socket.set_filter(&filter::only(&self.loopback.badge, [])),
        }
    }

    /// Readies a socket to write to `to` and to hear the answer, and gives the host's address for it.
    fn introduce(&mut self, socket: &Socket<'_>, to: Address, route: Route) -> Result<Address> {
        let own = socket.address()?;
        if own.port == 0 && own.ip().is_unspecified() && route == Route::Private {
            self.bind_as(socket, Address { port: 0, ..to }, Exposure::Private)?;
        } else if own.port == 0 {
            let is_public = self.rules.lets_listen(Protocol::Udp, &own);
            self.bind_as(socket, own, if is_public { Exposure::Public } else { Exposure::Client })?;
        }
        let own = private::in_guest(socket.address()?);
        if self.own.get(socket, own.port)?.is_none() {
            // The host has bound it, on a write that had nowhere to go.
            if socket.may_share_port()? {
                return Err(Errno::ACCESS);
            }
            self.open_ears(socket, own, Exposure::Client)?;
        }
        if route == Route::Private {
            return self.loopback.locate(Protocol::Udp, &to);
        }
        let bound = self.own.get(socket, own.port)?.ok_or(Errno::IO)?;
        if route == Route::Host && bound.exposure != Exposure::Public && !bound.peers.contains(&to) {
            bound.peers.truncate(MAX_PEERS - 1);
            bound.peers.push_front(to);
            socket.set_filter(&filter::only(&self.loopback.badge, &bound.peers))?;
        }
        Ok(to)
    }

    /// `connect`.
    pub(super) fn aim(&mut self, socket: &Socket<'_>, to: Address) -> Result<()> {
        let route = self.route(socket, &to)?;
        // The right to write would outlast the client.
        if route == Route::OwnClient && !self.rules.lets_connect(Protocol::Udp, &to) {
            return Err(Errno::ACCESS);
        }
        socket.connect(&self.introduce(socket, to, route)?)?;
        socket.wear((route != Route::Host).then_some(&self.loopback.badge))
    }

    pub(super) fn send_to(&mut self, socket: &Socket<'_>, label: Label, data: &[u8]) -> Result<Reply> {
        let to = label.peer.as_destination();
        let route = self.route(socket, &to)?;
        let peer = self.introduce(socket, to, route)?;
        // Only a socket at every address can choose among them.
        let may_choose =
            route == Route::Host && socket.address()?.ip().is_unspecified() && !private::is_in_range(&label.local);
        let label = Label { peer, local: if may_choose { label.local } else { Address::default() }, ..label };
        let name = match socket.encode(&peer)? {
            SocketAddr::V4(v4) => RawAddress::v4(*v4.ip(), v4.port()),
            SocketAddr::V6(_) => peer.into(),
        };
        let (usual, needed) = (socket.badge(), (route != Route::Host).then_some(self.loopback.badge));
        if needed != usual {
            socket.wear(needed.as_ref())?;
        }
        let sent = lift(datagram::send(socket.fd.as_raw_fd(), data, name.as_bytes(), &label));
        if needed != usual {
            socket.wear(usual.as_ref())?;
        }
        sent.map(|len| Reply::value(len as u64))
    }

    pub(super) fn receive_from(&mut self, socket: &Socket<'_>, peeks: bool) -> Result<Reply> {
        // Most sandboxes never need it.
        self.datagram.resize(MAX_DATAGRAM, 0);
        let (len, label) = lift(datagram::receive(socket.fd.as_raw_fd(), &mut self.datagram, peeks))?;
        // A socket that has been shut down gives nothing, from nobody.
        if label.peer.port != 0 && self.rules.lets_listen(Protocol::Udp, &socket.address()?) {
            self.heard.add(socket.id()?, label.peer);
        }
        let local = Address { scope: label.local.scope, port: 0, ..private::in_guest(label.local) };
        let (peer, local) = (private::in_guest(label.peer).into(), local.into());
        let raw = RawLabel { peer, local, hops: label.hops, class: label.class };
        Ok(Reply::Now { value: len as u64, payload: [raw.as_bytes(), &self.datagram[..len]].concat(), fds: Vec::new() })
    }
}
