//! A guest's TCP or UDP socket, as the monitor handles it. Addresses here are the host's.

use crate::os::lift;
use linux_common::datagram::LABEL_SWITCHES;
use linux_common::network::{self, LEVEL_IP, private::Badge};
use linux_raw_sys::net::{IP_OPTIONS, SO_ATTACH_FILTER, SOL_SOCKET};
use pal_abi::{Address, Family, Protocol, SocketOption, TcpState};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::io::{Errno, Result};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{self, AddressFamily, SocketAddrAny, SocketFlags, SocketType};
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;
use zerocopy::IntoBytes;

pub struct Socket<'a> {
    pub fd: &'a OwnedFd,
    pub family: Family,
    pub protocol: Protocol,
}

pub fn create(protocol: Protocol, family: Family) -> Result<OwnedFd> {
    let kind = if protocol == Protocol::Tcp { SocketType::STREAM } else { SocketType::DGRAM };
    let family = if family == Family::V4 { AddressFamily::INET } else { AddressFamily::INET6 };
    net::socket_with(family, kind, SocketFlags::CLOEXEC, None)
}

fn parse(address: SocketAddrAny) -> Result<Address> {
    Ok(match SocketAddr::try_from(address)? {
        SocketAddr::V6(v6) => Address { scope: v6.scope_id(), ..Address::new((*v6.ip()).into(), v6.port()) },
        v4 => Address::new(v4.ip(), v4.port()),
    })
}

impl<'a> Socket<'a> {
    /// Refuses any other kind of descriptor.
    pub fn of(fd: &'a OwnedFd) -> Result<Self> {
        let family = match sockopt::socket_domain(fd)? {
            AddressFamily::INET => Family::V4,
            AddressFamily::INET6 => Family::V6,
            _ => return Err(Errno::NOTSOCK),
        };
        let protocol = match (sockopt::socket_type(fd)?, sockopt::socket_protocol(fd)?) {
            (SocketType::STREAM, Some(net::ipproto::TCP)) => Protocol::Tcp,
            (SocketType::DGRAM, Some(net::ipproto::UDP)) => Protocol::Udp,
            _ => return Err(Errno::NOTSOCK),
        };
        Ok(Self { fd, family, protocol })
    }

    pub fn encode(&self, address: &Address) -> Result<SocketAddr> {
        match (self.family, address.ip()) {
            (Family::V4, ip @ IpAddr::V4(_)) => Ok(SocketAddr::new(ip, address.port)),
            (Family::V4, IpAddr::V6(_)) => Err(Errno::AFNOSUPPORT),
            (Family::V6, _) => Ok(SocketAddrV6::new(address.octets.into(), address.port, 0, address.scope).into()),
        }
    }

    /// A number that no other socket has had since the host started.
    pub fn id(&self) -> Result<u64> {
        sockopt::socket_cookie(self.fd)
    }

    pub fn address(&self) -> Result<Address> {
        parse(net::getsockname(self.fd)?)
    }

    pub fn badge(&self) -> Option<Badge> {
        network::private::badge_of(self.fd.as_raw_fd())
    }

    pub fn peer(&self) -> Option<Address> {
        network::peer_of(self.fd.as_raw_fd()).ok()
    }

    pub fn state(&self) -> Result<TcpState> {
        Ok(lift(network::tcp_status(self.fd.as_raw_fd()))?.state)
    }

    pub fn is_v6_only(&self) -> Result<bool> {
        Ok(self.family == Family::V6 && sockopt::ipv6_v6only(self.fd)?)
    }

    pub fn bind(&self, address: &Address) -> Result<()> {
        net::bind(self.fd, &self.encode(address)?)
    }

    /// Starts to connect, and waits for nothing, whatever the socket's mode.
    pub fn connect(&self, address: &Address) -> Result<()> {
        let address = self.encode(address)?;
        if self.protocol == Protocol::Udp {
            return net::connect(self.fd, &address);
        }
        // The guest can change the mode meanwhile, but not the time-out.
        sockopt::set_socket_timeout(self.fd, Timeout::Send, Some(Duration::from_micros(1)))?;
        let mode = fcntl_getfl(self.fd)?;
        let outcome = if mode.contains(OFlags::NONBLOCK) {
            net::connect(self.fd, &address)
        } else {
            fcntl_setfl(self.fd, mode | OFlags::NONBLOCK)?;
            // On loopback the outcome is known at once, and a second call collects it.
            let outcome = net::connect(self.fd, &address).or_else(|error| match error {
                Errno::INPROGRESS => net::connect(self.fd, &address),
                _ => Err(error),
            });
            fcntl_setfl(self.fd, mode)?;
            outcome.map_err(|error| if error == Errno::ALREADY { Errno::INPROGRESS } else { error })
        };
        sockopt::set_socket_timeout(self.fd, Timeout::Send, None)?;
        outcome
    }

    /// Puts a badge on the packets that it sends, or takes it off.
    pub fn wear(&self, badge: Option<&Badge>) -> Result<()> {
        self.set((LEVEL_IP, IP_OPTIONS), badge.map_or(&[], |badge| badge))
    }

    pub fn set_filter(&self, program: &[super::filter::Instruction]) -> Result<()> {
        self.set((SOL_SOCKET, SO_ATTACH_FILTER), [program.len(), program.as_ptr().expose_provenance()].as_bytes())
    }

    pub fn set(&self, name: (u32, u32), value: &[u8]) -> Result<()> {
        lift(network::set_option(self.fd.as_raw_fd(), name, value))
    }

    pub fn option(&self, option: SocketOption) -> Result<i32> {
        lift(network::get_number(self.fd.as_raw_fd(), network::option_name(option)))
    }

    pub fn set_option(&self, option: SocketOption, value: i32) -> Result<()> {
        if option == SocketOption::Labels {
            let switches = LABEL_SWITCHES.iter().filter(|(level, _)| *level == LEVEL_IP || self.family == Family::V6);
            return switches.into_iter().try_for_each(|switch| self.set(*switch, value.as_bytes()));
        }
        // The linger time is always 0. Any other would hold up the monitor, if it closed the socket last.
        let len = if option == SocketOption::ResetOnClose { 2 } else { 1 };
        self.set(network::option_name(option), [value, 0][..len].as_bytes())
    }
}
