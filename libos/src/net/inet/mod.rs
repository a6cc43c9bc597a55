//! TCP and UDP, on the host's `tcp:` and `udp:` streams. docs/network.md has the design.
//!
//! The host keeps a socket's addresses, state and options, so every process that has it sees the same.

mod address;
mod bytes;
mod checkpoint;
mod datagrams;
mod label;
mod options;

pub use options::settable_options;

use super::blocking::Blocking;
use super::{Details, Kind, MessageFlags, Options, Outgoing, Setting, Socket};
use crate::errno::{Errno, Result, ensure};
use crate::host::{self, launcher, pal};
use crate::snapshot::{Save, Saver, saved_by_serde, saved_fields};
use crate::sync::Mutex;
use crate::task::Task;
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use linux_raw_sys::general::CAP_NET_BIND_SERVICE;
use linux_raw_sys::net::*;
use pal_abi::launch::{Report, Use};
use pal_abi::{
    Address, Change, Family, Handle, NAME_SERVER, PRIVATE_ADDRESS, Protocol, Query, Readiness, Sink, TcpState,
    TcpStatus, Uri,
};

/// Linux's usual `ip_unprivileged_port_start`.
const FIRST_FREE_PORT: u16 = 1024;

pub struct InetSocket {
    protocol: Protocol,
    family: Family,
    stream: Handle,
    /// The time-outs, and the options that the host has no part in.
    options: Options,
    /// Of a UDP socket: what `MSG_MORE` has held back, and where it is to go.
    held: Mutex<Option<datagrams::Held>>,
    /// Of a TCP server and its connections: the server's address, since asking the host may be slow.
    server: Mutex<Option<Address>>,
    /// The name server that the guest last wrote to, if the sandbox's own stands in for that.
    name_server: Mutex<Option<Address>>,
}

saved_by_serde!(Protocol, Family, Address, pal_abi::Label);
saved_fields!(InetSocket { protocol, family, stream, options, held, server, name_server });

fn protocol_number(protocol: Protocol) -> u32 {
    (if protocol == Protocol::Tcp { IPPROTO_TCP } else { IPPROTO_UDP }) as u32
}

impl InetSocket {
    pub fn new(family: u32, kind: u32, number: u32) -> Result<Self> {
        ensure!(number < IPPROTO_MAX as u32, EINVAL);
        let protocol = match kind {
            SOCK_STREAM => Protocol::Tcp,
            // Linux's answer where "ping" sockets are off.
            SOCK_DGRAM if number == IPPROTO_ICMP as u32 || number == IPPROTO_ICMPV6 => {
                return Err(Errno::EACCES);
            }
            SOCK_DGRAM => Protocol::Udp,
            SOCK_RAW => return Err(if number == 0 { Errno::EPROTONOSUPPORT } else { Errno::EPERM }),
            _ => return Err(Errno::ESOCKTNOSUPPORT),
        };
        ensure!(number == 0 || number == protocol_number(protocol), EPROTONOSUPPORT);
        let family = if family == AF_INET { Family::V4 } else { Family::V6 };
        let stream = host::open(&Uri::Network(protocol, family))?;
        Ok(Self {
            protocol,
            family,
            stream,
            options: Options::default(),
            held: Mutex::default(),
            server: Mutex::default(),
            name_server: Mutex::default(),
        })
    }

    fn own(&self) -> Result<Address> {
        if let Some(server) = self.server.lock().filter(|server| !server.ip().is_unspecified()) {
            return Ok(server);
        }
        let mut address = Address::default();
        host::query(&self.stream, Query::OwnAddress(&mut address)).map(|_| address)
    }

    fn peer(&self) -> Result<Address> {
        let mut address = Address::default();
        host::query(&self.stream, Query::PeerAddress(&mut address)).map(|_| self.as_guest_knows(address))
    }

    fn status(&self) -> Result<TcpStatus> {
        let mut status = TcpStatus::default();
        host::query(&self.stream, Query::Tcp(&mut status)).map(|_| status)
    }

    fn is_listening(&self) -> Result<bool> {
        Ok(self.protocol == Protocol::Tcp && self.status()?.state == TcpState::Listen)
    }

    /// A UDP socket of either family takes an IPv4 address as it is.
    fn parse_destination(&self, bytes: &[u8]) -> Result<Address> {
        let is_v4 = self.protocol == Protocol::Udp && address::family_of(bytes)? == AF_INET;
        address::parse(if is_v4 { Family::V4 } else { self.family }, bytes)
    }

    /// Makes a request that has a destination. The sandbox's name server stands in for any that the rules deny, so a
    /// resolver needs no settings of its own. The launcher hears of other denials, and can say what would allow them.
    fn toward<T>(&self, to: Address, request: impl Fn(Address) -> Result<T>) -> Result<T> {
        match request(to) {
            Err(Errno::EACCES) if self.protocol == Protocol::Udp && to.port == NAME_SERVER.port => {
                request(NAME_SERVER).inspect(|_| *self.name_server.lock() = Some(to))
            }
            Err(Errno::EACCES) => {
                launcher::report(&Report::ConnectDenied(self.protocol, to.as_destination()));
                Err(Errno::EACCES)
            }
            outcome => {
                if host::config().survey {
                    let from = if self.protocol == Protocol::Udp { self.own().map_or(0, |own| own.port) } else { 0 };
                    launcher::report_use(Use::Reach(self.protocol, to.as_destination(), from));
                }
                outcome
            }
        }
    }

    fn as_guest_knows(&self, peer: Address) -> Address {
        if peer == NAME_SERVER { self.name_server.lock().unwrap_or(peer) } else { peer }
    }

    /// Makes a change by which the socket could be reached, and tells the launcher what a user should know.
    fn expose(&self, change: &Change<'_>, serves: bool, address: impl Fn() -> Result<Address>) -> Result<()> {
        let outcome = host::change(&self.stream, change);
        match outcome {
            Err(Errno::EACCES) => {
                // A port of the guest's choice would have been refused at `bind`, so this one was the host's.
                let at =
                    if matches!(change, Change::Listen(_)) { Address { port: 0, ..address()? } } else { address()? };
                launcher::report(&Report::ListenDenied(self.protocol, at));
            }
            Ok(PRIVATE_ADDRESS) if serves => launcher::report(&Report::PrivateServer(self.protocol, address()?)),
            _ => {}
        }
        if host::config().survey && outcome.is_ok() {
            if matches!(change, Change::Bind(at) if at.port != 0) {
                launcher::report_use(Use::Bind(self.protocol, address()?));
            }
            if serves || self.protocol == Protocol::Udp {
                launcher::report_use(Use::Serve(self.protocol, self.own()?));
            }
        }
        outcome.map(drop)
    }
}

impl Socket for InetSocket {
    fn family(&self) -> u32 {
        address::family_number(self.family)
    }

    fn kind(&self) -> Kind {
        if self.protocol == Protocol::Tcp { Kind::Stream } else { Kind::Datagram }
    }

    fn options(&self) -> &Options {
        &self.options
    }

    fn stream(&self) -> &Handle {
        &self.stream
    }

    fn outlet(&self) -> Option<Arc<Handle>> {
        None
    }

    fn bind(&self, task: &Task, bytes: &[u8]) -> Result<()> {
        let address = address::read_as(self.family, bytes)?;
        // Old programs leave out the family of the unspecified address.
        let is_old =
            self.family == Family::V4 && address::family_of(bytes)? == AF_UNSPEC && address.ip().is_unspecified();
        ensure!(is_old || address::family_of(bytes)? == self.family(), EAFNOSUPPORT);
        let first_free =
            host::config().container.as_ref().map_or(FIRST_FREE_PORT, |container| container.first_free_port);
        ensure!(!(1..first_free).contains(&address.port) || task.credentials.can(CAP_NET_BIND_SERVICE), EACCES);
        self.expose(&Change::Bind(address), self.protocol == Protocol::Udp && address.port != 0, || Ok(address))
    }

    fn listen(&self, _task: &Task, backlog: u32) -> Result<()> {
        *self.server.lock() = None;
        self.expose(&Change::Listen(backlog), true, || self.own())
    }

    fn accept(&self, task: &Task) -> Result<(Box<dyn Socket>, Vec<u8>)> {
        if self.options.get(Setting::ReceiveTimeout) != Options::NO_TIMEOUT && self.is_listening()? {
            Blocking::to_receive(task, self, MessageFlags::empty()).wait_if_blocking(&self.stream)?;
        }
        let stream = task.wait_in_host(|| pal().server_wait_for_client(&self.stream))?;
        let known = *self.server.lock();
        let server = known.map_or_else(|| self.own().inspect(|own| *self.server.lock() = Some(*own)), Ok)?;
        let (options, server) = (self.options.clone(), Mutex::new(Some(server)));
        let socket = Self { stream, options, server, held: Mutex::default(), name_server: Mutex::default(), ..*self };
        let peer = address::encode(self.family, &socket.peer().map_err(|_| Errno::ECONNABORTED)?);
        Ok((Box::new(socket), peer))
    }

    fn connect(&self, task: &Task, bytes: &[u8]) -> Result<()> {
        *self.server.lock() = None;
        if address::family_of(bytes)? == AF_UNSPEC {
            return host::change(&self.stream, &Change::Disconnect).map(drop);
        }
        let to = self.parse_destination(bytes)?;
        let attempt = || self.toward(to, |to| host::change(&self.stream, &Change::Connect(to)).map(drop));
        let (blocking, mut outcome) = (Blocking::to_send(task, self, MessageFlags::empty()), attempt());
        while let Err(pending @ (Errno::EINPROGRESS | Errno::EALREADY)) = outcome {
            blocking.wait(&self.stream).map_err(|errno| if errno == Errno::EAGAIN { pending } else { errno })?;
            // Another thread may have collected the success.
            outcome = attempt().or_else(|errno| if errno == Errno::EISCONN { Ok(()) } else { Err(errno) });
        }
        outcome
    }

    fn shutdown(&self, directions: Readiness) -> Result<()> {
        host::change(&self.stream, &Change::Shutdown(directions)).map(drop)
    }

    fn address(&self) -> Result<Vec<u8>> {
        Ok(address::encode(self.family, &self.own()?))
    }

    fn peer_address(&self) -> Result<Vec<u8>> {
        if self.protocol == Protocol::Tcp {
            ensure!(!matches!(self.status()?.state, TcpState::Closed | TcpState::SynSent), ENOTCONN);
        }
        Ok(address::encode(self.family, &self.peer()?))
    }

    #[inline]
    fn send(&self, task: &Task, message: Outgoing<'_>) -> Result<usize> {
        match self.protocol {
            Protocol::Tcp => self.send_bytes(task, message),
            Protocol::Udp => self.send_datagram(task, message),
        }
    }

    #[inline]
    fn receive(
        &self,
        task: &Task,
        to: &[Sink<'_>],
        flags: MessageFlags,
        details: Option<&mut Details>,
    ) -> Result<usize> {
        // Nothing is ever queued there.
        ensure!(!flags.contains(MessageFlags::MSG_ERRQUEUE), EAGAIN);
        match self.protocol {
            Protocol::Tcp => self.receive_bytes(task, to, flags, details),
            Protocol::Udp => self.receive_datagram(task, to, flags, details),
        }
    }

    fn unread(&self) -> Result<usize> {
        Ok(host::query(&self.stream, Query::Unread)? as usize)
    }

    fn is_at_urgent_byte(&self) -> Result<bool> {
        ensure!(self.protocol == Protocol::Tcp, ENOTTY);
        Ok(host::query(&self.stream, Query::AtUrgentByte)? != 0)
    }

    fn overrides_option(&self, name: u32) -> bool {
        options::is_hosts(name)
    }

    fn option(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        self.read_option(level, name)
    }

    fn set_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()> {
        self.write_option(level, name, value)
    }

    fn prepare_to_share(&self) -> Result<()> {
        Ok(())
    }

    fn save_socket(&self, out: &mut Saver) -> Result<()> {
        self.save(out)
    }
}
