//! TCP and UDP. A guest holds the host's own sockets, but only the monitor can give one an address.
//!
//! docs/network.md has the design. Unless a name says otherwise, an address here is the one that the guest sees.

mod bound;
mod datagrams;
mod filter;
mod loopback;
mod names;
mod sharing;
mod socket;

use super::reply::Reply;
use crate::{Plan, Rules};
use bound::{Exposure, Table};
use linux_common::network::private;
use linux_common::protocol::Network as Request;
use loopback::Loopback;
use names::Names;
use pal_abi::{Address, Family, NAME_SERVER, PRIVATE_ADDRESS, Protocol, SocketOption, TcpState};
use rustix::io::{Errno, Result};
use rustix::net::{self, Shutdown};
use socket::Socket;
use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsFd, OwnedFd};

pub struct Network {
    rules: Rules,
    loopback: Loopback,
    own: Table,
    /// The TCP ports at which the sandbox has served the host.
    served: BTreeSet<u16>,
    names: Names,
    heard: datagrams::Heard,
    /// Room for one that is being received.
    datagram: Vec<u8>,
}

/// Where a destination leads.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Private,
    Host,
    /// To one of the sandbox's UDP clients. Its port is the host's again when it closes.
    OwnClient,
}

pub fn create(protocol: Protocol, family: Family) -> Result<Reply> {
    let fd = socket::create(protocol, family)?;
    if protocol == Protocol::Udp {
        // Even a write that fails gives a UDP socket a port on every address.
        Socket { fd: &fd, family, protocol }.set_filter(filter::NOBODY)?;
    }
    Ok(Reply::fd(fd))
}

fn own_address(socket: &Socket<'_>) -> Result<Address> {
    let own = private::in_guest(socket.address()?);
    // A UDP socket stays at the private `::1` when it turns to an IPv4 peer. glibc does that to rank addresses, and
    // aborts unless the two families match.
    let has_v4_peer = || socket.peer().is_some_and(|peer| private::in_guest(peer).ip().is_ipv4());
    Ok(if own.ip() == Ipv6Addr::LOCALHOST && has_v4_peer() {
        Address::new(Ipv4Addr::LOCALHOST.into(), own.port)
    } else {
        own
    })
}

fn exposed(exposure: Exposure) -> Reply {
    Reply::value(if exposure == Exposure::Private { PRIVATE_ADDRESS } else { 0 })
}

impl Network {
    pub fn new(plan: &Plan, resolver: &OwnedFd, random: impl AsFd) -> Result<Self> {
        let local: Vec<_> = plan.config.interfaces.iter().map(|interface| interface.ip).collect();
        let own = Table::new(local.clone());
        let names = Names::new(rustix::io::fcntl_dupfd_cloexec(resolver, 0)?);
        Ok(Self {
            rules: Rules { local, ..plan.network.clone() },
            names,
            loopback: Loopback::new(random)?,
            own,
            served: BTreeSet::new(),
            heard: Default::default(),
            datagram: Vec::new(),
        })
    }

    pub fn answer(&mut self, request: Request, fd: &OwnedFd, payload: &[u8]) -> Result<Reply> {
        let socket = &Socket::of(fd)?;
        let reply = match (request, socket.protocol) {
            (Request::Bind(address), _) => self.bind(socket, address).map(exposed),
            (Request::Listen(backlog), Protocol::Tcp) => self.listen(socket, backlog).map(exposed),
            (Request::Connect(to), Protocol::Tcp) => self.connect(socket, to.as_destination()).map(Reply::done),
            (Request::Connect(to), Protocol::Udp) => self.aim(socket, to.as_destination()).map(Reply::done),
            (Request::Refresh(port), protocol) => self.names.refresh(protocol, port),
            (Request::Disconnect, _) => self.disconnect(socket).map(Reply::done),
            (Request::SendTo(label), Protocol::Udp) => self.send_to(socket, label, payload),
            (Request::ReceiveFrom(peeks), Protocol::Udp) => self.receive_from(socket, peeks),
            (Request::OwnAddress, _) => Reply::encoded(&own_address(socket)?),
            (Request::Option(option), _) => socket.option(option).map(|value| Reply::value((value as u32).into())),
            (Request::SetOption(option @ (SocketOption::ReuseAddress | SocketOption::ReusePort), 0), Protocol::Udp) => {
                socket.stop_sharing(option).map(Reply::done)
            }
            (Request::SetOption(option, value), _) => socket.set_option(option, value).map(Reply::done),
            _ => Err(Errno::OPNOTSUPP),
        };
        if matches!(reply, Err(Errno::ACCESS)) {
            super::denials::address(&self.rules, request, socket.protocol, socket.address().ok());
        }
        reply
    }

    fn bind(&mut self, socket: &Socket<'_>, address: Address) -> Result<Exposure> {
        socket.encode(&address)?;
        let exposure = if private::is_in_range(&address) {
            return Err(Errno::ADDRNOTAVAIL);
        } else if self.rules.lets_listen(socket.protocol, &address) {
            Exposure::Public
        } else if Loopback::can_hold(&address) {
            Exposure::Private
        } else if address.port == 0 {
            Exposure::Client
        } else {
            return Err(Errno::ACCESS);
        };
        self.bind_as(socket, address, exposure).map(|()| exposure)
    }

    fn bind_as(&mut self, socket: &Socket<'_>, address: Address, exposure: Exposure) -> Result<()> {
        if address.ip().is_ipv4() && socket.is_v6_only()? {
            return Err(Errno::INVAL);
        }
        let address = match exposure {
            Exposure::Private => self.loopback.bind(socket, address)?,
            Exposure::Client if socket.protocol == Protocol::Udp => socket.bind_alone(&address)?,
            _ => socket.bind(&address).and_then(|()| socket.address())?,
        };
        if socket.protocol == Protocol::Udp { self.open_ears(socket, address, exposure) } else { Ok(()) }
    }

    fn listen(&mut self, socket: &Socket<'_>, backlog: u32) -> Result<Exposure> {
        // A connection that fails takes its socket's address with it, so only a socket without one is judged.
        if !matches!(socket.state()?, TcpState::Closed | TcpState::Listen) {
            return Err(Errno::INVAL);
        }
        let judge = |hosts: Address| match hosts {
            hosts if private::is_in_range(&hosts) => match self.loopback.is_own(Protocol::Tcp, &hosts) {
                true => Ok((private::in_guest(hosts), Exposure::Private)),
                false => Err(Errno::INVAL),
            },
            address if self.rules.lets_listen(Protocol::Tcp, &address) => Ok((address, Exposure::Public)),
            _ => Err(Errno::ACCESS),
        };
        let hosts = socket.address()?;
        let (_, exposure) = judge(hosts)?;
        // A socket that has given its port up still reports it, and `listen` would choose one that no rule covers.
        socket.bind(&hosts).or_else(|error| if error == Errno::INVAL { Ok(()) } else { Err(error) })?;
        socket.wear((exposure == Exposure::Private).then_some(&self.loopback.badge))?;
        net::listen(socket.fd, backlog.try_into().unwrap_or(i32::MAX))?;
        let outcome =
            socket.address().and_then(judge).and_then(|(address, exposure)| self.own.add(socket, address, exposure));
        self.served.extend(socket.address().ok().filter(|_| exposure == Exposure::Public).map(|at| at.port));
        outcome.inspect_err(|_| _ = net::shutdown(socket.fd, Shutdown::Read)).map(|()| exposure)
    }

    fn route(&mut self, socket: &Socket<'_>, to: &Address) -> Result<Route> {
        socket.encode(to)?;
        let protocol = socket.protocol;
        self.names.take_updates();
        if to.ip().is_ipv4() && socket.is_v6_only()? {
            Err(Errno::NETUNREACH)
        } else if private::is_in_range(to) {
            // Other sandboxes are there too.
            Err(Errno::ACCESS)
        } else if self.own.has(protocol, to, Exposure::Private) {
            Ok(Route::Private)
        } else if self.own.has(protocol, to, Exposure::Client) {
            Ok(Route::OwnClient)
        } else if self.rules.lets_connect(protocol, to)
            || self.names.allow(&self.rules, protocol, to)
            || self.own.has(protocol, to, Exposure::Public)
            || protocol == Protocol::Udp && self.heard.has(socket.id()?, to) && !self.rules.denies(protocol, to)
        {
            Ok(Route::Host)
        } else if (protocol, *to) == (Protocol::Udp, NAME_SERVER) {
            self.start_name_server().map(|()| Route::Private)
        } else if self.loopback.has_used(protocol, to) {
            Ok(Route::Private)
        } else if ![0, NAME_SERVER.port].contains(&to.port) && self.rules.names_for(protocol, to.port).next().is_some()
        {
            Err(Errno::STALE)
        } else if protocol == Protocol::Tcp && to.ip().is_loopback() && self.served.contains(&to.port) {
            // Its own server is down, and a client that waits for it expects this.
            Err(Errno::CONNREFUSED)
        } else {
            Err(Errno::ACCESS)
        }
    }

    fn start_name_server(&mut self) -> Result<()> {
        if self.names.has_server {
            return Ok(());
        }
        let fd = socket::create(Protocol::Udp, Family::V4)?;
        let server = Socket::of(&fd)?;
        server.set_filter(&filter::only(&self.loopback.badge, []))?;
        server.wear(Some(&self.loopback.badge))?;
        self.loopback.bind(&server, NAME_SERVER)?;
        self.names.start_server(&fd)
    }

    fn connect(&mut self, socket: &Socket<'_>, to: Address) -> Result<()> {
        if socket.state()? == TcpState::Listen {
            return Err(Errno::ISCONN);
        }
        if self.route(socket, &to)? == Route::Private {
            self.loopback.prepare_client(socket, &to)?;
            socket.wear(Some(&self.loopback.badge))?;
            socket.connect(&self.loopback.locate(Protocol::Tcp, &to)?)
        } else {
            socket.wear(None)?;
            socket.connect(&to)
        }
    }

    fn disconnect(&mut self, socket: &Socket<'_>) -> Result<()> {
        let before = private::in_guest(socket.address()?);
        net::connect_unspec(socket.fd)?;
        // A port that the host chose is given up.
        if socket.protocol == Protocol::Udp && private::in_guest(socket.address()?).port != before.port {
            self.own.remove(socket, before.port)?;
            socket.set_filter(filter::NOBODY)?;
        }
        Ok(())
    }
}
